//! The `process_*` series that Prometheus's client libraries have, from Linux's `/proc`.

use std::fmt::Write;
use std::fs::{read_dir, read_to_string};

use rustix::process::{Resource, getrlimit};

/// The unit of the times in `/proc`, which is part of Linux's ABI.
const TICKS_PER_SECOND: f64 = 100.0;

/// Returns the series in Prometheus's text format, without those that this system does not give.
pub fn render() -> String {
    let [stat, status, system] =
        ["/proc/self/stat", "/proc/self/status", "/proc/stat"].map(|file| read_to_string(file).unwrap_or_default());
    // proc(5) numbers the fields from 1. The second is the program's name, which may hold spaces.
    let after_name = stat.rsplit_once(") ").map_or("", |(_, rest)| rest);
    let seconds = |field: usize| Some(after_name.split(' ').nth(field - 3)?.parse::<f64>().ok()? / TICKS_PER_SECOND);
    let sum = |one: Option<f64>, other: Option<f64>| Some(one? + other?);
    let bytes = |name| Some(number_after(&status, name)? * 1024.0);
    // The listing has a descriptor itself.
    let open_files = read_dir("/proc/self/fd").ok().map(|entries| entries.count() as f64 - 1.0);
    let max_files = getrlimit(Resource::Nofile).current.map(|limit| limit as f64);
    let start = sum(number_after(&system, "btime "), seconds(22));
    let mut text = String::new();
    for (name, help, value) in [
        ("process_cpu_seconds_total", "User and system CPU time.", sum(seconds(14), seconds(15))),
        ("process_max_fds", "The limit on open file descriptors.", max_files),
        ("process_open_fds", "Open file descriptors.", open_files),
        ("process_resident_memory_bytes", "Resident memory.", bytes("VmRSS:")),
        ("process_start_time_seconds", "The Unix time at which the process started.", start),
        ("process_threads", "Threads of the operating system.", number_after(&status, "Threads:")),
        ("process_virtual_memory_bytes", "Virtual memory.", bytes("VmSize:")),
    ] {
        let Some(value) = value else { continue };
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}").ok();
    }
    text
}

/// Returns the first number of the line that starts with `name`.
fn number_after(text: &str, name: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

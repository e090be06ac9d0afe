use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::cli::watch::gate::{Gate, Loaded, POLL_INTERVAL, QUIET_TIME};
use crate::config::{Config, Overrides};

const HEAD: &str = "registry.url = 'http://r'\n";
const PIPELINE: &str = "[[pipeline]]\nname = 'p'\non = 'fetch'\ntopics = ['t']\n";
const MASK: &str = "steps = [{ mask = { columns = ['card'], with = 'hmac', key = '${file:key}' } }]\n";

/// A running config, on a clock that only the test moves.
struct Rig {
    folder: tempfile::TempDir,
    gate: Gate,
    in_force: Config,
    now: Instant,
}

fn whole() -> String {
    [HEAD, PIPELINE, MASK].concat()
}

impl Rig {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("proxy.toml");
        fs::write(&path, whole()).unwrap();
        fs::write(folder.path().join("key"), "first and second half").unwrap();
        let mut gate = Gate::new(&path, &[]);
        let in_force = gate.start(|| Config::load(&path, &Overrides::default())).unwrap().unwrap();
        Self { folder, gate, in_force, now: Instant::now() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Writes the start of a file, and leaves it open.
    fn begin(&self, name: &str, text: &str) -> File {
        let mut file = File::create(self.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file
    }

    fn poll(&mut self, is_requested: bool) -> Option<Loaded> {
        let path = self.path("proxy.toml");
        let load = || Config::load(&path, &Overrides::default());
        let reread = || Config::of_files(&self.in_force.sources.texts, &Overrides::default());
        self.gate.poll(self.now, is_requested, &self.in_force, load, reread)
    }

    /// Polls now and after `time`. Returns true if a config was put in force.
    fn reloads_within(&mut self, time: Duration, is_requested: bool) -> bool {
        let loaded = self.poll(is_requested).or_else(|| {
            self.now += time;
            self.poll(is_requested)
        });
        let Some(Loaded { config, .. }) = loaded else { return false };
        self.in_force = config.unwrap();
        self.gate.applied();
        true
    }
}

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_file_that_is_open_for_writing_is_never_loaded() {
    let changed = format!("{PIPELINE}{}", MASK.replace("'card'", "'card', 'iban'"));
    for (name, first, rest) in [("proxy.toml", HEAD, &*changed), ("key", "a new key that is longer", " still")] {
        let mut rig = Rig::new();
        let mut file = rig.begin(name, first);
        assert!(!rig.reloads_within(HOUR, false), "{name}");
        assert!(!rig.reloads_within(HOUR, true), "{name}");
        file.write_all(rest.as_bytes()).unwrap();
        drop(file);
        assert!(rig.reloads_within(POLL_INTERVAL, false), "{name}");
        assert_eq!(rig.in_force.pipelines.len(), 1);
        assert!(!rig.reloads_within(HOUR, false), "{name}");
    }
}

#[test]
fn a_start_waits_for_a_writer_that_came_before_it() {
    for (name, text) in [("proxy.toml", HEAD), ("key", "half")] {
        let rig = Rig::new();
        let file = rig.begin(name, text);
        let _reader = File::open(rig.path(name)).unwrap();
        let mut gate = Gate::new(&rig.path("proxy.toml"), &[]);
        let load = || Config::load(rig.path("proxy.toml"), &Overrides::default());
        assert!(gate.start(load).is_none(), "{name}");
        drop(file);
        assert!(gate.start(load).is_some_and(|config| config.is_ok()), "{name}");
    }
}

#[test]
fn a_file_that_looks_truncated_waits_for_the_quiet_time() {
    let edited = format!("# Edited\n{HEAD}");
    for (name, half) in [("proxy.toml", HEAD), ("proxy.toml", &edited), ("key", "first")] {
        for is_replaced in [false, true] {
            let mut rig = Rig::new();
            if is_replaced {
                fs::remove_file(rig.path(name)).unwrap();
            }
            rig.write(name, half);
            assert!(!rig.reloads_within(QUIET_TIME - POLL_INTERVAL, false), "{half}");
            assert!(rig.reloads_within(POLL_INTERVAL, false), "{half}");
        }
    }
}

#[test]
fn a_closed_file_that_hides_less_waits_unless_a_reload_is_requested() {
    let mut rig = Rig::new();
    rig.write("proxy.toml", &whole().replace("'card'", "'other'"));
    assert!(!rig.reloads_within(QUIET_TIME / 2, false));
    assert!(rig.poll(true).is_some());
}

#[test]
fn a_file_is_loaded_soon_after_its_last_part() {
    let mut rig = Rig::new();
    rig.write("proxy.toml", &format!("# Edited\n{HEAD}"));
    assert!(!rig.reloads_within(QUIET_TIME / 2, false));
    let mut file = File::options().append(true).open(rig.path("proxy.toml")).unwrap();
    file.write_all([PIPELINE, MASK].concat().as_bytes()).unwrap();
    drop(file);
    assert!(rig.reloads_within(POLL_INTERVAL, false));
}

#[test]
fn a_rename_or_a_swap_of_symlinks_is_prompt_whatever_it_brings() {
    let mut rig = Rig::new();
    rig.write("new", HEAD);
    fs::rename(rig.path("new"), rig.path("proxy.toml")).unwrap();
    assert!(rig.reloads_within(POLL_INTERVAL, false));

    for (target, text) in [("one", whole()), ("two", HEAD.to_owned())] {
        rig.write(target, &text);
        symlink(target, rig.path("link")).unwrap();
        fs::rename(rig.path("link"), rig.path("proxy.toml")).unwrap();
        assert!(rig.reloads_within(POLL_INTERVAL, false), "{target}");
    }
    assert!(rig.in_force.pipelines.is_empty());
}

#[test]
fn a_write_during_the_load_discards_it() {
    let mut rig = Rig::new();
    let path = rig.path("proxy.toml");
    let load = || {
        fs::write(&path, HEAD).unwrap();
        let half = Config::load(&path, &Overrides::default());
        fs::write(&path, format!("{}# The end\n", whole())).unwrap();
        half
    };
    assert!(rig.gate.poll(rig.now + HOUR, true, &rig.in_force, load, || unreachable!()).is_none());
}

#[test]
fn a_broken_config_is_refused_once_and_brings_no_half_of_a_key() {
    let mut rig = Rig::new();
    rig.write("proxy.toml", "broken");
    assert!(rig.poll(true).is_some_and(|loaded| loaded.config.is_err() && loaded.renewed.is_none()));
    assert!(!rig.reloads_within(HOUR, false));

    let file = rig.begin("key", "a new key that is longer");
    assert!(rig.poll(true).is_none());
    drop(file);
    assert!(rig.poll(true).is_some_and(|loaded| loaded.renewed.is_some()));
}

#[test]
fn an_included_file_reloads_like_the_config_file() {
    let mut rig = Rig::new();
    fs::create_dir(rig.path("policy")).unwrap();
    let policy = |name: &str| whole().replace(HEAD, "").replace("'p'", name).replace("file:", "file:../");
    rig.write("policy/a.toml", &policy("'a'"));
    rig.write("proxy.toml", &format!("include = 'policy/*.toml'\n{}", whole()));
    assert!(rig.reloads_within(POLL_INTERVAL, false));

    let added = rig.begin("policy/b.toml", &policy("'b'"));
    assert!(!rig.reloads_within(HOUR, false));
    drop(added);
    assert!(rig.reloads_within(POLL_INTERVAL, false));
    assert_eq!(rig.in_force.pipelines.len(), 3);

    rig.write("policy/b.toml", "# The first line of more");
    assert!(!rig.reloads_within(QUIET_TIME - POLL_INTERVAL, false));
    assert!(rig.reloads_within(POLL_INTERVAL, false));
    assert_eq!(rig.in_force.pipelines.len(), 2);

    // With the policy gone, the one in force stays, and still gets its new key.
    fs::remove_dir_all(rig.path("policy")).unwrap();
    fs::create_dir(rig.path("policy")).unwrap();
    rig.write("key", "a new key that is longer");
    let loaded = rig.poll(true).unwrap();
    assert!(loaded.config.is_err());
    assert_eq!(loaded.renewed.unwrap().pipelines.len(), 2);
}

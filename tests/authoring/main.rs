//! What an author of pipelines uses, from outside: the commands that need no broker, and the library's driver.

mod cases;
mod check;
mod connect;
mod debezium;
mod driver;
mod editor;
mod extensions;
mod framings;
mod hiding;
mod init;
mod policy;
mod sql;
mod untyped;
mod values;

use std::path::{Path, PathBuf};
use std::process::Command;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Runs weir, and returns its exit status and all that it printed.
fn weir(folder: &Path, arguments: &[&str]) -> (i32, String) {
    run(Path::new(env!("CARGO_BIN_EXE_weir")), folder, arguments)
}

fn run(program: &Path, folder: &Path, arguments: &[&str]) -> (i32, String) {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(folder).env_clear();
    let output = command.env("SECRET", "hunter2").env("PHRASE", "correct hunter2, staple").output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Returns the folders that have an example `proxy.toml` for weir's own binary.
fn examples() -> Vec<PathBuf> {
    let is_for_weir = |path: &PathBuf| path.is_dir() && !path.join("main.rs").exists();
    entries(&root().join("examples")).into_iter().filter(is_for_weir).chain([root().to_owned()]).collect()
}

/// Copies a folder of text files as Windows would have saved them.
fn copy_as_windows(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for path in entries(from).iter().filter(|path| !path.ends_with("data") && !path.ends_with("__pycache__")) {
        let target = to.join(path.file_name().unwrap());
        if path.is_dir() {
            copy_as_windows(path, &target);
        } else {
            let text = std::fs::read_to_string(path).unwrap().replace('\n', "\r\n");
            std::fs::write(target, format!("\u{feff}{text}\r\n")).unwrap();
        }
    }
}

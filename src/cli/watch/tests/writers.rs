use std::io::Write;

use crate::cli::watch::writers::{State, Writers};

#[test]
fn inotify_alone_sees_a_writer_in_a_new_file_and_across_a_rename() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("proxy.toml");
    std::fs::write(&path, "first").unwrap();
    let mut writers = Writers::new();
    writers.follow(&path);
    let mut is_open = || writers.states_of(&path).contains(&Some(State::Open));
    for name in ["proxy.toml", "other"] {
        std::fs::remove_file(&path).unwrap();
        let mut file = std::fs::File::create(folder.path().join(name)).unwrap();
        file.write_all(b"half").unwrap();
        std::fs::rename(folder.path().join(name), &path).unwrap();
        assert!(is_open(), "{name}");
        drop(file);
        assert!(!is_open(), "{name}");
    }
}

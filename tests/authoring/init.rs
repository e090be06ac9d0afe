//! `weir init` with no broker. `tests/e2e/test_init.py` has it on real topics.

use super::*;

fn read(path: PathBuf) -> String {
    std::fs::read_to_string(path).unwrap()
}

#[test]
fn the_starter_passes_and_says_what_to_run_next() {
    let folder = tempfile::tempdir().unwrap();
    let (status, report) = weir(folder.path(), &["init"]);
    assert!(status == 0 && report.contains("Next:\n  weir test "), "{report}");
    assert!(read(folder.path().join("proxy.toml")).starts_with("#:schema proxy.schema.json\n"));
    assert_eq!(read(folder.path().join("proxy.schema.json")), weir(folder.path(), &["schema"]).1);
    for command in ["check", "test"] {
        let (status, report) = weir(folder.path(), &[command]);
        assert_eq!(status, 0, "{report}");
    }
}

#[test]
fn another_path_gets_its_folder_and_appears_in_the_next_commands() {
    let folder = tempfile::tempdir().unwrap();
    for path in ["my configs/one.toml", "my configs/two.toml"] {
        let (status, report) = weir(folder.path(), &["init", "-c", path]);
        assert!(status == 0 && report.contains(&format!("weir test -c '{path}'")), "{report}");
        assert_eq!(weir(folder.path(), &["test", "-c", path]).0, 0);
    }
    assert_eq!(entries(&folder.path().join("my configs")).len(), 3);
}

#[test]
fn nothing_is_written_if_any_file_exists() {
    for name in ["proxy.toml", "proxy.schema.json"] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, "mine").unwrap();
        let (status, report) = weir(folder.path(), &["init"]);
        assert!(status == 1 && report.contains(&format!("{name} exists, so nothing was written")), "{report}");
        assert_eq!((entries(folder.path()), read(path.clone())), (vec![path], "mine".to_owned()));
    }
}

#[test]
fn a_link_to_nowhere_is_not_written_through() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("elsewhere", folder.path().join("proxy.toml")).unwrap();
    assert_eq!((weir(folder.path(), &["init"]).0, entries(folder.path()).len()), (1, 1));
}

#[test]
fn flags_reach_the_file_but_credentials_do_not() {
    let folder = tempfile::tempdir().unwrap();
    let flags = [
        "init",
        "--bootstrap-servers=a:9092,b:9092",
        "--schema-registry-url=https://hunter1:hunter2@registry/contexts/.staging?token=hunter3",
        "--kafka-config=security.protocol=SASL_SSL",
        "--kafka-config=sasl.mechanism=PLAIN",
        "--kafka-config=sasl.username=hunter4",
        "--kafka-config=sasl.password=hunter5",
        "--kafka-config=sasl.oauthbearer.config=hunter6",
        "--listen=127.0.0.1:29092",
        "--admin=127.0.0.1:29190",
    ];
    let (status, report) = weir(folder.path(), &flags);
    let text = read(folder.path().join("proxy.toml"));
    assert!(status == 0 && report.contains("No login was written"), "{report}");
    assert!(!text.contains("hunter") && !report.contains("hunter"), "{text}{report}");
    for line in [
        r#"bootstrap_servers = ["a:9092", "b:9092"]"#,
        "tls = {}",
        r#""sasl.mechanism" = "PLAIN""#,
        r##"# "sasl.password" = "${KAFKA_SASL_PASSWORD}""##,
        r#"url = "https://registry""#,
        r#"context = ".staging""#,
        r#"bind = "127.0.0.1:29092""#,
        r#"bind = "127.0.0.1:29190""#,
    ] {
        assert!(text.lines().any(|own| own == line), "{line} is not in\n{text}");
    }
    assert_eq!(weir(folder.path(), &["check"]).0, 0);
}

#[test]
fn bad_usage_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    for flag in
        ["--topic=orders-*", "--topic=../orders", "--bootstrap-servers=nowhere", "--schema-registry-url=registry"]
    {
        let (status, report) = weir(folder.path(), &["init", flag]);
        assert_eq!((status, entries(folder.path()).len()), (2, 0), "{report}");
    }
}

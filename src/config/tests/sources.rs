use crate::config::Sources;

#[test]
fn a_section_changes_with_its_values_and_its_files_but_not_with_comments() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
    let sources = |text: &str| Sources::of(text, &folder.path().join("proxy.toml"));
    let text = "[kafka]\ntls.ca_file = 'ca'\n[registry]\ntoken = '${file:token}'\n[limits]\nmax_nesting = 5\n";
    write("ca", "one");
    write("token", "one");
    let first = sources(text);

    assert!(first.changes(&sources(&format!("\u{feff}# A comment\r\n{text}"))).is_empty());
    assert_eq!(first.changes(&sources(&text.replace('5', "6\n[admin]"))), ["limits", "admin"]);
    write("ca", "two");
    assert_eq!(first.changes(&sources(text)), ["kafka"]);
    write("token", "two");
    assert_eq!(first.changes(&sources(text)), ["kafka", "registry"]);
}

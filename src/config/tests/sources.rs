use crate::config::Sources;
use crate::document::files::Files;

#[test]
fn a_section_changes_with_its_values_and_its_files_but_not_with_comments() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name, text| std::fs::write(folder.path().join(name), text).unwrap();
    let sources = |text: &str| Sources::of(Files::gather(text, &folder.path().join("proxy.toml"), &[]));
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

#[test]
fn the_hash_covers_values_but_no_secret_comment_or_test() {
    let hash = |text: &str| Sources::of(Files::gather(text, "proxy.toml".as_ref(), &[])).hashes().config;
    let text = "registry.url = 'http://u:hunter2@r'\nkeys.k.secrets = ['hunter2']\n\
        kafka = { sasl.password = 'hunter2', properties.ssl.key.pem = 'hunter2' }\n\
        [[pipeline]]\nsteps = [{ mask = { columns = ['card'], key = 'hunter2' } }, { encrypt.key = 'k' }]\n";
    let same = format!("\u{feff}# A comment\r\n{}[[test]]", text.replace("hunter2", "other"));
    assert_eq!(hash(&same), hash(text));
    for (old, new) in [("@r", "@s"), ("card", "iban"), ("'k'", "'l'")] {
        assert_ne!(hash(&text.replace(old, new)), hash(text), "{old}");
    }
}

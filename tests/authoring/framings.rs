//! `weir test` and `weir init` under each `registry.framing`.

use weir::Config;
use weir::testing::{Driver, Schema};

use super::*;

const FRAMINGS: [&str; 4] = ["apicurio-4-byte", "apicurio-8-byte", "apicurio-header", "glue"];

fn with_framing(example: &Path, framing: &str) -> String {
    let text = std::fs::read_to_string(example.join("proxy.toml")).unwrap();
    let setting = if framing == "glue" { "glue = {}".to_owned() } else { format!("framing = '{framing}'") };
    text.replace("[registry]", &format!("[registry]\n{setting}"))
}

#[test]
fn the_examples_pass_their_tests_in_every_framing() {
    let copy = tempfile::tempdir().unwrap();
    copy_as_windows(&root().join("examples"), copy.path());
    for name in ["join", "json-to-avro", "protobuf-contract", "revenue"] {
        for framing in FRAMINGS {
            let folder = copy.path().join(name);
            std::fs::write(folder.join("proxy.toml"), with_framing(&root().join("examples").join(name), framing))
                .unwrap();
            let (status, report) = weir(&folder, &["test"]);
            assert_eq!(status, 0, "{name}, {framing}: {report}");
        }
    }
}

#[test]
fn a_test_reads_raw_bytes_in_the_configured_framing() {
    let config = r#"
registry = { url = "${UNSET}", framing = "apicurio-8-byte" }
pipeline = [{ name = "hide", on = "fetch", topics = ["t"], steps = [{ mask = { columns = ["card"] } }] }]

[[test]]
name = "8 bytes"
pipeline = "hide"
schema_file = "card.avsc"
input = ['{"__base64": "AAAAAAAAAAABAjQ="}']
expect = ['{"card": "*"}']
"#;
    let folder = tempfile::tempdir().unwrap();
    let schema = r#"{"type": "record", "name": "Card", "fields": [{"name": "card", "type": "string"}]}"#;
    std::fs::write(folder.path().join("card.avsc"), schema).unwrap();
    std::fs::write(folder.path().join("proxy.toml"), config).unwrap();
    let (status, report) = weir(folder.path(), &["test"]);
    assert_eq!(status, 0, "{report}");
}

#[test]
fn a_key_stays_readable_behind_a_join_which_keeps_no_headers() {
    let example = root().join("examples/join");
    let config = Config::parse(&with_framing(&example, "apicurio-header"), "proxy.toml", &Default::default()).unwrap();
    let avro = Schema::avro(r#"{"type": "record", "name": "Key", "fields": [{"name": "shop", "type": "string"}]}"#);
    let protobuf = Schema::protobuf("syntax = 'proto3'; message Key { string shop = 1; }");
    for key in [avro, protobuf] {
        let mut driver = Driver::topology(&config, "settlement").unwrap();
        driver.write_with("orders", &Schema::load(root().join("examples/order.avsc")).unwrap()).unwrap();
        driver.write_with("payments", &Schema::load(example.join("payment.avsc")).unwrap()).unwrap();
        driver.register("orders-key", &key.unwrap()).unwrap();
        driver.send(r#"{"id": 1, "__key": {"shop": "north"}}"#).unwrap();
        driver.finish().unwrap();
        driver.expect(&[r#"{"id": 1, "__key": {"shop": "north"}, "__topic": "unpaid-orders"}"#]).unwrap();
    }
}

#[test]
fn init_writes_the_framing_that_it_was_given() {
    let folder = tempfile::tempdir().unwrap();
    let (status, report) = weir(folder.path(), &["init", "--framing", "apicurio-header", "--use-id", "contentId"]);
    assert_eq!(status, 0, "{report}");
    let text = std::fs::read_to_string(folder.path().join("proxy.toml")).unwrap();
    assert!(text.contains("8081\"\nframing = \"apicurio-header\"\nuse_id = \"contentId\"\n"), "{text}");
    assert_eq!(weir(folder.path(), &["check"]).0, 0);
}

//! Paths into what no schema declares: the keys of maps, the payload of an `Any`, and JSON text.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::DynamicMessage;
use prost_reflect::prost::Message;

use super::*;
use crate::schema::protobuf::tests::compiled;
use crate::testing::{Driver, Schema};

const KEY: &str = "[keys.k]\nsecrets = ['AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=']";

/// Runs a row through one pipeline for each list of steps. Returns the new row, or its error message.
fn run_through(schema: &Schema, pipelines: &[&str], row: &Json) -> Result<Json, String> {
    let names = &["p0", "p1"][..pipelines.len()];
    let mut toml = format!("registry.url = 'http://r'\n{KEY}\n");
    for (name, steps) in names.iter().zip(pipelines) {
        toml += &format!("[[pipeline]]\nname = '{name}'\non = 'produce'\ntopics = ['t']\nsteps = [{steps}]\n");
    }
    let config = Config::parse(&toml, "test.toml", &Overrides::default()).unwrap_or_else(|error| panic!("{error}"));
    let mut driver = Driver::pipelines(&config, names).unwrap();
    driver.write_with("t", schema).unwrap();
    driver.send(&row.to_string()).unwrap();
    driver.run().unwrap();
    match driver.errors().first() {
        Some(error) => Err(error.clone()),
        None => {
            let mut row: Json = serde_json::from_str(&driver.rows("t")[0]).unwrap();
            row.as_object_mut().unwrap().remove("__timestamp");
            Ok(row)
        }
    }
}

fn avro_of(fields: &[Json]) -> Schema {
    Schema::avro(&record("Row", fields).to_string()).unwrap()
}

fn map_of(values: Json) -> Json {
    json!({ "type": "map", "values": values })
}

fn protobuf_of(body: &str) -> String {
    let imports = ["confluent/meta", "google/protobuf/any", "google/protobuf/struct", "google/protobuf/wrappers"];
    let imports = imports.map(|path| format!("import \"{path}.proto\";")).concat();
    format!("syntax = \"proto3\"; package shop; {imports} {body}")
}

#[track_caller]
fn assert_bad(outcome: Result<Json, String>, reason: &str) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains(reason)), "{outcome:?}");
}

/// Returns an Avro and a Protobuf schema with `email` and with `props`, a map of strings.
fn visits() -> [Schema; 2] {
    let protobuf = protobuf_of("message Visit { string email = 1; map<string, string> props = 2; }");
    let avro = [field("email", json!("string")), field("props", map_of(json!("string")))];
    [avro_of(&avro), Schema::protobuf(&protobuf).unwrap()]
}

#[test]
fn every_step_reaches_the_keys_of_a_map() {
    let row = json!({ "email": "kim", "props": { "email": "ab", "client.ip": "c", "tier": "gold" } });
    let props = |email: &str, ip: &str, tier: &str| {
        let entries = [("email", email), ("client.ip", ip), ("tier", tier)];
        Json::from_iter(entries.into_iter().filter(|(_, value)| !value.is_empty()))
    };
    for schema in visits() {
        for (steps, email, props) in [
            ("{ mask = { columns = ['**.email'] } }", "***", props("**", "c", "gold")),
            ("{ mask = { columns = ['props.email'] } }", "kim", props("**", "c", "gold")),
            ("{ mask = { columns = ['props.*mail', 'props.client.ip'] } }", "kim", props("**", "*", "gold")),
            ("{ mask = { columns = ['props.email'], with = 'null' } }", "kim", props("", "c", "gold")),
            ("{ mask = { except = ['props.tier'] } }", "***", props("**", "*", "gold")),
            ("{ mask = { except = ['**.email'] } }", "kim", props("ab", "*", "****")),
            ("{ drop = ['props.email', '**.ip'] }", "kim", props("", "", "gold")),
            ("{ drop = ['props.*'] }", "kim", props("", "", "")),
            ("{ select = ['email', 'props.tier'] }", "kim", props("", "", "gold")),
            ("{ mask = { columns = ['props.email'] } }, { drop = ['props.tier'] }", "kim", props("**", "c", "")),
        ] {
            assert_eq!(run_through(&schema, &[steps], &row), Ok(json!({ "email": email, "props": props })), "{steps}");
        }
        let encrypt = "{ encrypt = { columns = ['props.email'], key = 'k' } }";
        let encrypted = run_through(&schema, &[encrypt], &row).unwrap();
        assert!(encrypted["props"]["email"].as_str().unwrap().starts_with("weir"));
        let decrypt = "{ decrypt = { columns = ['props.email'], key = 'k', allow_anonymous = true } }";
        assert_eq!(run_through(&schema, &[decrypt], &encrypted), Ok(row.clone()));
        assert_bad(run_through(&schema, &[r#"{ with_columns = { "props.email" = "'x'" } }"#], &row), "is set whole");
    }
}

#[test]
fn a_path_that_the_schema_does_not_declare_must_find_something_in_each_record() {
    let mask = |path: &str| format!("{{ mask = {{ columns = ['{path}'] }} }}");
    let renamed = json!({ "email": "kim", "props": { "mail": "ab" } });
    let empty = json!({ "email": "kim", "props": {} });
    for schema in visits() {
        assert_bad(run_through(&schema, &[&mask("props.email")], &renamed), "has no `props.email`");
        assert_bad(run_through(&schema, &[&mask("**.emial")], &empty), "has no `**.emial`");
        assert_bad(run_through(&schema, &[&mask("*.email")], &empty), "has no `*.email`");
        assert_bad(run_through(&schema, &["{ drop = ['props', '**.emial'] }"], &renamed), "`**.emial`");
        assert_eq!(run_through(&schema, &[&mask("props.email")], &empty), Ok(empty.clone()));
        assert_eq!(run_through(&schema, &[&mask("**.email")], &renamed).unwrap()["email"], "***");
        let optional = "{ mask = { columns = ['props.email'], optional = true } }";
        assert_eq!(run_through(&schema, &[optional], &renamed), Ok(renamed.clone()));
    }
}

#[test]
fn a_null_parent_counts_only_where_a_path_names_it() {
    let image = record("Image", &[field("props", map_of(json!(["null", "string"])))]);
    let schema = avro_of(&[field("before", json!(["null", image])), field("after", json!(["null", "Image"]))]);
    let mask = |path: &str, props: Json| {
        let row = json!({ "before": null, "after": { "props": props } });
        run_through(&schema, &[&format!("{{ mask = {{ columns = ['{path}'] }} }}")], &row)
    };
    assert!(mask("before.props.email", json!({ "mail": "a" })).is_ok());
    assert!(mask("*.props.email", json!({ "email": null })).is_ok());
    assert_bad(mask("*.props.email", json!({ "mail": "a" })), "has no");
    assert_bad(mask("**.email", json!({ "mail": null })), "has no");
}

#[test]
fn a_path_may_name_or_leave_out_the_keys_of_a_map_of_records() {
    let contact = record("Contact", &[field("email", json!("string")), field("kind", json!("string"))]);
    let protobuf = "message Row { map<string, Contact> contacts = 1; } \
                    message Contact { string email = 1; string kind = 2; }";
    let contacts = |home: Json, work: Json| json!({ "contacts": { "home": home, "work": work } });
    let one = |email: &str, kind: &str| json!({ "email": email, "kind": kind });
    let row = contacts(one("a", "b"), one("c", "d"));
    for schema in [avro_of(&[field("contacts", map_of(contact))]), Schema::protobuf(&protobuf_of(protobuf)).unwrap()] {
        for (steps, expected) in [
            ("{ mask = { columns = ['contacts.email'] } }", contacts(one("*", "b"), one("*", "d"))),
            ("{ mask = { columns = ['contacts.*.email'] } }", contacts(one("*", "b"), one("*", "d"))),
            ("{ mask = { columns = ['contacts.home.email'] } }", contacts(one("*", "b"), one("c", "d"))),
            ("{ mask = { except = ['contacts.home.kind'] } }", contacts(one("*", "b"), one("*", "*"))),
            ("{ drop = ['contacts.email'] }", contacts(json!({ "kind": "b" }), json!({ "kind": "d" }))),
            ("{ drop = ['contacts.*.email'] }", contacts(json!({ "kind": "b" }), json!({ "kind": "d" }))),
            ("{ drop = ['contacts.home.email'] }", contacts(one("", "b"), one("c", "d"))),
            ("{ select = ['contacts.kind'] }", contacts(json!({ "kind": "b" }), json!({ "kind": "d" }))),
            ("{ select = ['contacts.home.kind'] }", json!({ "contacts": { "home": { "kind": "b" } } })),
            ("{ select = ['contacts.work'] }", json!({ "contacts": { "work": one("c", "d") } })),
        ] {
            assert_eq!(run_through(&schema, &[steps], &row), Ok(expected), "{steps}");
        }
        let keyed = json!({ "contacts": { "kind": one("a", "b") } });
        let spared = run_through(&schema, &["{ mask = { except = ['contacts.kind'] } }"], &keyed);
        assert_eq!(spared, Ok(json!({ "contacts": { "kind": one("*", "b") } })));
    }
}

#[test]
fn every_step_reaches_into_json_text() {
    let protobuf = |ty: &str| Schema::protobuf(&protobuf_of(&format!("message Change {{ {ty} after = 1; }}"))).unwrap();
    let schemas = [
        avro_of(&[field("after", json!("string"))]),
        avro_of(&[field("after", json!(["null", "string"]))]),
        avro_of(&[field("after", json!(["null", { "type": "string", "connect.name": "io.debezium.data.Json" }]))]),
        protobuf("string"),
        protobuf("google.protobuf.StringValue"),
    ];
    let row = json!({ "after": r#"{"no":3,"email":"kim"}"# });
    for schema in schemas {
        for (steps, expected) in [
            ("{ mask = { columns = ['after.email'] } }", r#"{"no":3,"email":"***"}"#),
            ("{ mask = { columns = ['**.email'] } }", r#"{"no":3,"email":"***"}"#),
            ("{ mask = { columns = ['after.email'], with = 'null' } }", r#"{"no":3,"email":null}"#),
            ("{ mask = { except = ['after.no'] } }", r#"{"no":3,"email":"***"}"#),
            ("{ mask = { except = ['**.no'] } }", r#"{"no":3,"email":"***"}"#),
            ("{ drop = ['after.email'] }", r#"{"no":3}"#),
            ("{ select = ['after.no'] }", r#"{"no":3}"#),
            ("{ mask = { columns = ['after.email'] } }, { drop = ['**.no'] }", r#"{"email":"***"}"#),
        ] {
            assert_eq!(run_through(&schema, &[steps], &row), Ok(json!({ "after": expected })), "{steps}");
        }
        assert_bad(run_through(&schema, &["{ mask = { columns = ['after.mail'] } }"], &row), "has no `after.mail`");
        assert_bad(run_through(&schema, &[r#"{ with_columns = { "after.email" = "'x'" } }"#], &row), "not a record");
    }
}

#[test]
fn broken_text_is_bad_only_where_it_is_declared_as_json() {
    let row = json!({ "after": r#"{"email":"kim"# });
    let steps = ["{ mask = { columns = ['**.email'], optional = true } }"];
    let declared = avro_of(&[field("after", json!({ "type": "string", "connect.name": "io.debezium.data.Json" }))]);
    assert_bad(run_through(&declared, &steps, &row), "is not JSON");
    let plain = avro_of(&[field("after", json!(["null", "string"]))]);
    assert_eq!(run_through(&plain, &steps, &row), Ok(row.clone()));
    let nulled = run_through(&plain, &["{ mask = { except = ['**.no'], with = 'null' } }"], &row);
    assert_eq!(nulled, Ok(json!({ "after": null })));
}

const BOXES: &str = r#"
    message Box { string email = 1; google.protobuf.Any body = 2; string note = 3; }
    message Buyer { string email = 1; string card = 2 [(confluent.field_meta).tags = "PII"]; }
    message Seller { string mail = 1; }"#;

/// Returns a `Box` whose payload is this message, given in Protobuf's text format.
fn boxed(email: &str, name: &str, payload: &str) -> Json {
    let descriptor = compiled(&protobuf_of(BOXES), &[]).get_message_by_name(name).unwrap();
    let payload = DynamicMessage::parse_text_format(descriptor, payload).unwrap().encode_to_vec();
    let body = json!({ "type_url": format!("type.googleapis.com/{name}"), "value": BASE64_STANDARD.encode(payload) });
    json!({ "email": email, "body": body, "note": "" })
}

#[test]
fn every_step_reaches_into_an_any_of_a_declared_type() {
    let schema = Schema::protobuf(&protobuf_of(BOXES)).unwrap();
    let row = boxed("kim", "shop.Buyer", "email: 'ab' card: 'c'");
    for (steps, email, payload) in [
        ("{ mask = { columns = ['**.email'] } }", "***", "email: '**' card: 'c'"),
        ("{ mask = { columns = ['body.email'] } }", "kim", "email: '**' card: 'c'"),
        ("{ mask = { tags = ['PII'] } }", "kim", "email: 'ab' card: '*'"),
        ("{ mask = { except = ['body.card'] } }", "***", "email: '**' card: 'c'"),
        ("{ drop = ['body.email'] }", "kim", "card: 'c'"),
        ("{ select = ['email', 'note', 'body.card'] }", "kim", "card: 'c'"),
    ] {
        assert_eq!(run_through(&schema, &[steps], &row), Ok(boxed(email, "shop.Buyer", payload)), "{steps}");
    }
    let nested = |email: &str| format!("body {{ [type.googleapis.com/shop.Buyer] {{ email: '{email}' }} }}");
    let masked =
        run_through(&schema, &["{ mask = { columns = ['**.email'] } }"], &boxed("", "shop.Box", &nested("ab")));
    assert_eq!(masked, Ok(boxed("", "shop.Box", &nested("**"))));
    let seller = boxed("kim", "shop.Seller", "mail: 'ab'");
    assert_bad(run_through(&schema, &["{ mask = { columns = ['body.email'] } }"], &seller), "has no `body.email`");
    assert_bad(run_through(&schema, &[r#"{ with_columns = { "body.email" = "'x'" } }"#], &row), "is set whole");
}

#[test]
fn a_derived_schema_still_declares_what_an_any_may_hold() {
    let schema = Schema::protobuf(&protobuf_of(BOXES)).unwrap();
    let mut expected = boxed("kim", "shop.Buyer", "card: '*'");
    expected.as_object_mut().unwrap().remove("note");
    let drop = "{ drop = ['note'] }";
    let mask = "{ mask = { tags = ['PII'] } }";
    for pipelines in [&[drop, mask][..], &[&format!("{drop}, {mask}")]] {
        assert_eq!(run_through(&schema, pipelines, &boxed("kim", "shop.Buyer", "card: 'c'")), Ok(expected.clone()));
    }
    let steps = "{ drop = ['email'] }, { mask = { columns = ['**.email'], optional = true } }";
    let left = run_through(&schema, &[steps], &boxed("kim", "shop.Box", "email: 'ab'")).unwrap();
    assert_eq!(left["body"]["value"], "");
}

#[test]
fn an_any_of_an_unknown_type_is_bad_where_a_path_could_match_in_it() {
    let schema = Schema::protobuf(&protobuf_of(BOXES)).unwrap();
    let with_body = |body: Json| json!({ "email": "", "body": body, "note": "" });
    let unknown = |value: &str| with_body(json!({ "type_url": "type.googleapis.com/other.Thing", "value": value }));
    for pick in ["columns = ['**.email']", "columns = ['body.email']", "tags = ['PII']", "except = ['body.card']"] {
        let steps = format!("{{ mask = {{ {pick} }} }}");
        assert_bad(run_through(&schema, &[&steps], &unknown("CgFh")), "do not declare");
        for empty in [with_body(Json::Null), with_body(json!({ "type_url": "", "value": "" }))] {
            assert_eq!(run_through(&schema, &[&steps], &empty), Ok(empty), "{pick}");
        }
    }
    for (pick, value) in [("columns = ['email']", "CgFh"), ("columns = ['body.value']", ""), ("except = ['**.id']", "")]
    {
        assert_eq!(
            run_through(&schema, &[&format!("{{ mask = {{ {pick} }} }}")], &unknown("CgFh")),
            Ok(unknown(value))
        );
    }
}

#[test]
fn hiding_keys_or_text_keeps_the_schemas_id() {
    let schemas = Schemas::of(&[json!([field("props", map_of(json!("string"))), field("doc", json!("string"))])]);
    let row = json!({ "props": { "a": "1", "b": "2" }, "doc": r#"{"a":1,"b":2}"# });
    // This registry registers nothing, so a record that passes has kept its id.
    for steps in ["{ drop = ['**.a'] }", "{ select = ['props.b', 'doc.b'] }"] {
        let expected = json!({ "props": { "b": "2" }, "doc": r#"{"b":2}"# });
        assert_eq!(schemas.run(steps, std::slice::from_ref(&row)), [expected], "{steps}");
    }
}

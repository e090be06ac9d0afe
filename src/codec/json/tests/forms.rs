//! The other forms that a named value takes: inside a string, under a key with dots, and in a wrapper.

use arrow::array::StringArray;
use serde_json::json;

use super::*;
use crate::codec::Scalar;
use crate::codec::json::{Embedded, Scope, starts_as_json};

fn required(paths: &[&str]) -> Selector {
    Selector::Any { paths: patterns(paths), tags: Vec::new(), optional: false }
}

fn nulled(schema: &Arc<Schema>, selector: Selector, datum: &str) -> Result<String, CodecError> {
    edited(schema, vec![selector], datum, |scan, errors| scan.mask(0, &[0], None, errors))
}

fn set(schema: &Arc<Schema>, selector: Selector, datum: &str) -> Result<String, CodecError> {
    written(schema, selector, datum, &StringArray::from(vec!["new"]))
}

/// Returns a datum whose key `after` holds this text.
fn after(text: &str) -> String {
    json!({ "after": text }).to_string()
}

fn missing(path: &str) -> Result<String, CodecError> {
    Err(CodecError::Missing(path.to_owned()))
}

#[test]
fn paths_reach_into_json_text() {
    let datum = after(r#" {"no": 3, "email":"a"}"#);
    for path in ["after.email", "*.email", "**.email", "after.e*"] {
        let selector = || required(&[path]);
        assert_eq!(masked(&schemaless(), selector(), &datum), Ok(after(r#" {"no": 3, "email":"xx"}"#)));
        assert_eq!(nulled(&schemaless(), selector(), &datum), Ok(after(r#" {"no": 3, "email":null}"#)));
        assert_eq!(removed(&schemaless(), selector(), &datum), Ok(after(r#" {"no": 3}"#)));
    }
    let nested =
        |email: &str| after(&json!([after(&json!(json!({ "email": email }).to_string()).to_string())]).to_string());
    assert_gives(masked(&schemaless(), required(&["after.after.email"]), &nested("a")), &nested("xx"));
}

#[test]
fn text_with_nothing_to_hide_keeps_its_bytes() {
    for text in ["[INFO] email", "{not json", r#"{\"email\":\"a"#, r#"{\u0022no\u0022: 3}"#, ""] {
        let datum = format!(r#"{{"after":"{text}"}}"#);
        assert_gives(masked(&schemaless(), any("**.email"), &datum), &datum);
    }
    assert_eq!(masked(&schemaless(), required(&["after.email"]), &after("[INFO] x")), missing("after.email"));
}

#[test]
fn text_that_cannot_be_searched_is_bad() {
    let declared = [
        foreign(json!([{ "name": "after", "type": { "type": "string", "connect.name": "io.debezium.data.Json" } }])),
        native(&json!({ "properties": { "after": { "type": "string", "contentMediaType": "application/json" } } })),
        native(&json!({ "properties": { "after": { "oneOf": [
            { "type": "null" }, { "type": "string", "title": "io.debezium.data.Json" },
        ] } } })),
    ];
    for schema in &declared {
        for text in [r#"{"email":"a"#, "email=a"] {
            assert!(matches!(masked(schema, any("**.email"), &after(text)), Err(CodecError::Undecodable(_))));
            assert!(masked(schema, any("other"), &after(text)).is_ok());
        }
        for text in ["", "null", "__debezium_unavailable_value"] {
            assert_eq!(masked(schema, required(&["after.email"]), &after(text)), Ok(after(text)));
        }
        assert_eq!(masked(schema, required(&["after.email"]), &after("{}")), missing("after.email"));
    }
    let cut = after(r#"{"email":"a","cut":"\ud83d"}"#);
    assert_gives(masked(&schemaless(), any("**.email"), &cut), &after(r#"{"email":"xx","cut":"\ud83d"}"#));
    for datum in [after(&("[".repeat(100) + &"]".repeat(100))), cut.replace(r"\\u", r"\u")] {
        assert!(matches!(masked(&schemaless(), any("**.email"), &datum), Err(CodecError::Undecodable(_))));
    }
}

#[test]
fn an_inverse_step_keeps_only_what_it_names_in_text() {
    let datum = after(r#"{"no":3,"email":"a"}"#);
    for path in ["after.no", "**.no"] {
        let except = Selector::Except(patterns(&[path]));
        let select = Selector::Unselected(patterns(&[path]));
        assert_eq!(masked(&schemaless(), except.clone(), &datum), Ok(after(r#"{"no":3,"email":"xx"}"#)));
        assert_eq!(removed(&schemaless(), select.clone(), &datum), Ok(after(r#"{"no":3}"#)));
        assert_eq!(masked(&schemaless(), except, &after("{a")), Ok(after("xxxx")));
        assert_gives(removed(&schemaless(), select, &after("{a")), "{}");
    }
    assert_eq!(masked(&schemaless(), Selector::Except(patterns(&["**.no"])), &after("[1]")), Ok(after("xxxxxx")));
}

#[test]
fn other_codecs_search_text_with_the_paths_that_are_open() {
    let embedded = Embedded::new(&required(&["after.email", "**.phone"]));
    let scope = Scope { positions: &[(0, 1), (1, 0)].into(), is_declared: false, max_nesting: 3, budget: BUDGET };
    let text = embedded.search(br#"{"a":{"phone":1}}"#, scope).unwrap().unwrap();
    let mut out = Vec::new();
    assert_eq!(text.mask(Some(&Crosses), BUDGET, &mut out), Ok(true));
    assert_eq!(out, br#"{"a":{"phone":0}}"#);
    assert_eq!(Vec::from_iter(text.found()), [1]);
    assert_eq!(Vec::from_iter(embedded.search(b"[]", scope).unwrap().unwrap().found()), [0]);
    assert!(embedded.search(b"[INFO] \xff", scope).unwrap().is_none());
    assert!(embedded.search(b"{\"email\":\"\xff\"}", scope).is_err());
    assert!(embedded.search(b"[[[1]]]", scope).is_err());
}

#[test]
fn a_key_with_dots_is_its_nested_form() {
    let datum = |value: &str| {
        json!({ "a": { "b": { "c": value }, "b.c": value }, "a.b": { "c": value }, "a.b.c": value, "a.bc": 1 })
            .to_string()
    };
    for path in ["a.b.c", "a.b", "**.c", "*.*.c", "a.b.*"] {
        assert_gives(masked(&schemaless(), required(&[path]), &datum("v")), &datum("xx"));
    }
    assert_gives(set(&schemaless(), Selector::FreeForm(pattern("a.b.c")), &datum("v")), &datum("new"));
    let datum = r#"{"client.ip":"a","client.os":"b"}"#;
    assert_gives(masked(&schemaless(), any("client?ip"), datum), r#"{"client.ip":"xx","client.os":"b"}"#);
    assert_gives(removed(&schemaless(), any("client"), datum), "{}");
    let spared = || patterns(&["client.os"]);
    assert_gives(masked(&schemaless(), Selector::Except(spared()), datum), r#"{"client.ip":"xx","client.os":"b"}"#);
    assert_gives(removed(&schemaless(), Selector::Unselected(spared()), datum), r#"{"client.os":"b"}"#);
}

#[test]
fn a_key_with_dots_has_the_tags_of_the_field_that_it_names() {
    let text = json!({ "type": "string" });
    let personal = json!({ "type": "string", "confluent:tags": ["PII"] });
    let nested = native(&json!({ "properties": { "client": { "properties": { "ip": personal, "os": text } } } }));
    let flat = native(&json!({ "properties": { "client.ip": personal, "client.os": text } }));
    for schema in [&nested, &flat] {
        for datum in [r#"{"client.ip":"a","client.os":"b"}"#, r#"{"client":{"ip":"a","os":"b"}}"#] {
            let expected = datum.replace(r#""a""#, r#""xx""#);
            for selector in [tagged("PII"), required(&["client.ip"]), Selector::Except(patterns(&["client.os"]))] {
                assert_gives(masked(schema, selector, datum), &expected);
            }
        }
        let datum = r#"{"client.os":"b","client.new":1,"client":{"os":"b","new":1}}"#;
        let selected = removed(schema, Selector::Unselected(patterns(&["client"])), datum);
        assert_gives(selected, r#"{"client.os":"b","client":{"os":"b"}}"#);
    }
}

#[test]
fn a_column_is_read_and_written_in_any_form() {
    let read = |path, datum: &str| json_of(free_form(&schemaless(), path, datum).unwrap());
    assert_eq!(read("a.b", r#"{"a.b":1,"a":{}}"#), "1");
    assert_eq!(read("a.b", r#"{"a":{"b":2},"a.b":1}"#), "2");
    assert_eq!(read("a", r#"{"a.b":1}"#), "null");
    assert_eq!(read("after.no", &after(r#"{"no":3}"#)), "3");
    let write = |path, datum: &str| set(&schemaless(), Selector::FreeForm(pattern(path)), datum);
    assert_gives(write("a.b", r#"{"a.b":1,"a":{}}"#), r#"{"a.b":"new","a":{}}"#);
    assert_gives(write("a", r#"{"a.b":1}"#), r#"{"a":"new"}"#);
    assert_gives(write("log", r#"{"log":"a","log.level":1}"#), r#"{"log":"new","log.level":1}"#);
    assert_eq!(write("after.no", &after(r#"{"no":3}"#)), Ok(after(r#"{"no":"new"}"#)));
    assert!(matches!(write("a.b", r#"{"a":[{"b":1}]}"#), Err(CodecError::Encode(_))));
}

fn sales() -> Arc<Schema> {
    let buyer = json!({ "type": "record", "name": "Buyer", "namespace": "shop.eu", "fields": [
        { "name": "email", "type": ["null", "string"], "confluent:tags": ["PII"] },
        { "name": "visits", "type": ["null", "long"] },
    ] });
    foreign(json!([
        { "name": "buyer", "type": ["null", buyer], "default": null },
        { "name": "others", "type": ["null", { "type": "array", "items": ["null", "shop.eu.Buyer"] }], "default": null },
        { "name": "labels", "type": ["null", { "type": "map", "values": "string" }], "default": null },
        { "name": "state", "type": ["null", { "type": "enum", "name": "State", "symbols": ["A", "B"] }], "default": null },
    ]))
}

#[test]
fn paths_reach_through_the_wrappers_of_avro_unions() {
    let sale = |buyer: Value| {
        json!({ "buyer": { "shop.eu.Buyer": buyer }, "others": { "array": [{ "Buyer": buyer }, buyer] } }).to_string()
    };
    let with_email = |email: Value| sale(json!({ "email": email, "visits": { "long": 3 } }));
    let datum = with_email(json!({ "string": "a" }));
    assert_eq!(verdict(&sales(), STRICT, &datum), Ok(()));
    for selector in [required(&["buyer.email", "others.email"]), required(&["*.email"]), any("**.email"), tagged("PII")]
    {
        assert_eq!(masked(&sales(), selector.clone(), &datum), Ok(with_email(json!({ "string": "xx" }))));
        assert_eq!(nulled(&sales(), selector.clone(), &datum), Ok(with_email(Value::Null)));
        assert_eq!(removed(&sales(), selector, &datum), Ok(sale(json!({ "visits": { "long": 3 } }))));
    }
    let spared = || patterns(&["*.visits"]);
    assert_eq!(masked(&sales(), Selector::Except(spared()), &datum), Ok(with_email(json!({ "string": "xx" }))));
    assert_eq!(removed(&sales(), Selector::Unselected(spared()), &datum), Ok(sale(json!({ "visits": { "long": 3 } }))));
    for path in ["**.shop", "**.Buyer", "**.array"] {
        assert_gives(masked(&sales(), any(path), &datum), &datum);
    }
    assert_eq!(json_of(column(&sales(), "buyer.visits", &datum).unwrap()), "3");
    let output =
        set(&sales(), Selector::Column(pattern("buyer.email")), r#"{"buyer":{"Buyer":{"email":{"string":"a"}}}}"#);
    assert_gives(output, r#"{"buyer":{"Buyer":{"email":{"string":"new"}}}}"#);
}

#[test]
fn a_wrapper_stays_valid_and_is_told_from_a_map_entry() {
    assert_gives(masked(&sales(), any("state"), r#"{"state":{"State":"B"}}"#), r#"{"state":{"State":"A"}}"#);
    assert_gives(removed(&sales(), any("labels.*"), r#"{"labels":{"map":{"k":"a"}}}"#), r#"{"labels":{"map":{}}}"#);
    assert_gives(removed(&sales(), any("labels.*"), r#"{"labels":{"map":"a"}}"#), r#"{"labels":{}}"#);
}

#[test]
fn a_byte_order_mark_and_numbers_that_are_not_finite_are_json() {
    let datum = "\u{feff}{\"a\":NaN,\"b\":[Infinity,-Infinity],\"c\":\"v\"}";
    assert_gives(masked(&schemaless(), any("c"), datum), &datum.replace("\"v\"", "\"xx\""));
    assert_gives(masked(&schemaless(), any("*"), datum), "\u{feff}{\"a\":0,\"b\":[0,0],\"c\":\"xx\"}");
    let number = json!({ "type": "number" });
    let schema =
        native(&json!({ "properties": { "a": number, "b": { "items": number }, "n": { "type": "integer" } } }));
    assert_eq!(verdict(&schema, STRICT, datum), Ok(()));
    let shown = |array: ArrayRef| arrow::util::display::array_value_to_string(&array, 0).unwrap();
    for read in [column(&schema, "b", datum), free_form(&schemaless(), "b", datum)] {
        assert_eq!(shown(read.unwrap()), "[inf, -inf]");
    }
    assert_eq!(shown(column(&schema, "a", datum).unwrap()), "NaN");
    assert!(column(&schema, "n", r#"{"n":-Infinity}"#).is_err());
    for broken in ["-NaN", "Inf", "nan", "[\u{feff}1]"] {
        assert!(verdict(&schemaless(), LENIENT, broken).is_err(), "{broken}");
    }
    assert!(removed(&schemaless(), Selector::Unselected(patterns(&["a"])), "\u{feff}7").is_err());
}

#[test]
fn what_starts_as_json_is_told_from_plain_text() {
    let json =
        ["{", " {}", "7", "NaN", "\"a\"", "[1, 2", "[[], {\"a", "\u{feff}{\"a\":1} x", "{'a': 1}", "{a: 1}", "[\"a"];
    for text in json {
        assert!(starts_as_json(text.as_bytes()), "{text}");
    }
    for text in ["", "[INFO] started", "[2026-01-02] x", "[1] worker", "[ ] todo", "{not json", "7 days", "\"a\" b"] {
        assert!(!starts_as_json(text.as_bytes()), "{text}");
    }
    assert!(starts_as_json(b"\xff\xfe{\0\"\0"));
}

#[test]
fn a_null_is_found_only_where_a_path_names_it() {
    let found = [
        ("*.email", r#"{"before":null,"after":{"email":null}}"#),
        ("before.email", r#"{"before":[null],"after":{}}"#),
        ("*.address.street", r#"{"before":null,"after":{"address":null}}"#),
        ("a.**.email", r#"{"a":null}"#),
    ];
    for (path, datum) in found {
        assert_gives(masked(&schemaless(), required(&[path]), datum), datum);
    }
    let absent = [
        ("*.email", r#"{"before":null,"after":{"mail":"a"}}"#),
        ("**.emial", r#"{"tags":[],"email":"a"}"#),
        ("a.**.email", r#"{"a":{"b":null,"mail":"a"}}"#),
        ("a.email", r#"{"a":[null,{"mail":"a"}]}"#),
        ("*.address.street", r#"{"before":{"address":null},"after":{"address":{"road":"a"}}}"#),
    ];
    for (path, datum) in absent {
        assert_eq!(masked(&schemaless(), required(&[path]), datum), missing(path), "{datum}");
    }
}

#[test]
fn a_path_is_found_inside_what_another_hides_only_if_it_is_there() {
    let mask = |datum| masked(&schemaless(), required(&["card", "**.email"]), datum);
    assert_eq!(mask(r#"{"card":"1","mail":"a"}"#), missing("**.email"));
    assert_gives(mask(r#"{"card":{"email":"a"}}"#), r#"{"card":{"email":"xx"}}"#);
}

#[test]
fn hidden_values_are_listed_and_counted() {
    let selector = Selector::Any { paths: patterns(&["buyer", "**.email"]), tags: vec!["PII".into()], optional: true };
    let datum = json!({
        "buyer": { "Buyer": { "email": { "string": "a\n" }, "visits": { "long": 3 } } },
        "others": [{ "email": null }],
        "extra": json!({ "email": [true, 1.5] }).to_string(),
    });
    let (leaves, counts) = with_scan(&sales(), vec![selector], &datum.to_string(), |scan, _| {
        let mut leaves = Vec::new();
        scan.leaves(0, &[0], &mut |leaf| leaves.push(format!("{} {:?}", leaf.name, leaf.value)));
        let mut counts = [0; 3];
        scan.count_found(0, &[0], &mut counts);
        (leaves, counts)
    })
    .unwrap();
    let expected = [
        ("email", Scalar::Text(b"a\n")),
        ("visits", Scalar::Integer(3)),
        ("email", Scalar::Boolean(true)),
        ("email", Scalar::Float(1.5)),
    ];
    assert_eq!(leaves, expected.map(|(name, value)| format!("{name} {value:?}")));
    assert_eq!(counts[..2], [1, 2]);
    assert!(counts[2] > 0);
}

//! Values with no schema prefix: plain JSON and plain bytes.

use super::library::{Library, ORDERS, orders};
use super::*;

pub fn texts(keys: &str, values: &[&str]) -> Vec<String> {
    let values: Vec<_> = values.iter().map(|value| value.as_bytes().to_vec()).collect();
    let text = |value: Option<Vec<u8>>| String::from_utf8(value.unwrap_or_default()).unwrap();
    Library::default()
        .outcomes(keys, batch_of(&values))
        .into_iter()
        .map(|outcome| outcome.map_or_else(|reason| reason, text))
        .collect()
}

pub fn json_steps(steps: &str, values: &[&str]) -> Vec<String> {
    texts(&format!("input.format = 'json'\nsteps = [{steps}]"), values)
}

#[test]
fn each_value_has_its_own_type() {
    let values = [r#"{"n": 5}"#, r#"{"n": 5.0}"#, r#"{"n": 4}"#, r#"{"n": null}"#, r#"{"n": [1]}"#, r#"{"n": 1e3}"#];
    let mistyped = "the condition cannot be computed from values of the types that this record has";
    let expected = [values[0], values[1], "", "", mistyped, values[5]];
    assert_eq!(json_steps("{ filter = 'n / 2 > 2' }", &values), expected);
    for (value, expected) in values.iter().zip(expected) {
        assert_eq!(json_steps("{ filter = 'n / 2 > 2' }", &[value]), [expected]);
    }
    let nested = [r#"{"a": {"items": [{"sku": "x"}]}}"#, r#"{"a": {"items": []}}"#, r#"{"a": null}"#];
    assert_eq!(json_steps("{ filter = \"a.items[1].sku = 'x'\" }", &nested), [nested[0], "", ""]);
}

#[test]
fn every_step_works_with_no_schema_and_leaves_the_rest_as_it_came() {
    let steps = "{ with_columns = { n = 'n + 1', name = 'upper(left(user.name, 1))' } }, { drop = ['user.ssn'] }, \
        { mask = { columns = ['user.name'] } }";
    let value = r#"{"z":1.10,"user":{"ssn":"1","name":"ann"},"n":1}"#;
    assert_eq!(json_steps(steps, &[value]), [r#"{"z":1.10,"user":{"name":"***"},"n":2,"name":"A"}"#]);
    assert_eq!(json_steps("{ select = ['z', 'user.name'] }", &[value]), [r#"{"z":1.10,"user":{"name":"ann"}}"#]);
    let missing = "card cannot be masked: the value has no `card` (optional = true allows that)";
    assert!(json_steps("{ mask = { columns = ['card'] } }", &[value])[0].ends_with(&missing[22..]));
}

#[test]
fn formats_are_tried_in_turn() {
    let library = Library::of(&ORDERS[..1]);
    let values = [library.encode(1, &orders()[0]), br#"{"id": 7, "x": 1}"#.to_vec(), b"{broken".to_vec()];
    let outcomes =
        library.run_batch("input.format = ['registry', 'json']\nsteps = [{ select = ['id'] }]", batch_of(&values));
    assert_eq!(outcomes[..2], [json!({ "id": 1 }), json!({ "id": 7 })]);
    assert!(outcomes[2].as_str().unwrap().starts_with("the value does not decode"));
    let keys = "input.format = ['json', 'bytes']\nsteps = [{ with_columns = { value = \"'seen'\" } }]";
    assert_eq!(texts(keys, &["{}", "{broken"]), [r#"{"value":"seen"}"#, "seen"]);
}

#[test]
fn json_with_no_schema_converts_to_a_registered_one() {
    let mut values = orders().map(|order| order.to_string().into_bytes()).to_vec();
    values.push(br#"{"id": "secret", "amount": 1, "items": []}"#.to_vec());
    for schema in ORDERS {
        for keys in [
            "input.format = 'json'\noutput = { strategy = 'topic', register = 'latest' }",
            "input = { format = 'json', subject = 'orders-value' }\noutput.format = 'avro'",
        ] {
            let outcomes = Library::of(&[schema]).run_batch(keys, batch_of(&values));
            assert_eq!(outcomes[..2], orders(), "{:?}: {keys}", schema.0);
            assert!(!outcomes[2].as_str().unwrap().contains("secret"));
        }
    }
}

#[test]
fn a_schema_file_types_and_validates_json() {
    let folder = tempfile::tempdir().unwrap();
    for ((_, text), name) in ORDERS.iter().zip(["order.avsc", "order.proto", "order.json"]) {
        let path = folder.path().join(name);
        std::fs::write(&path, format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))).unwrap();
        let run = |step: &str, value: &str| {
            texts(&format!("input = {{ format = 'json', schema_file = {path:?} }}\nsteps = [{step}]"), &[value])
                .remove(0)
        };
        let order = orders()[0].to_string();
        assert_eq!(run("{ validate = true }", &order), order);
        assert!(run("{ validate = true }", &order.replace("10.5", "true")).starts_with("the value does not decode"));
        assert!(run("{ filter = 'amont > 0' }", &order).contains("did you mean `amount`"));
    }
}

#[test]
fn a_protobuf_field_is_found_under_its_json_name() {
    let proto = "syntax = 'proto3'; message M { string card_number = 1; string tax_id = 2 [json_name = 'TIN']; }";
    let library = Library::of(&[(Format::Protobuf, proto)]);
    let value = br#"{"cardNumber":"4111","TIN":"7"}"#;
    let run = |keys: &str| {
        let keys = format!("input = {{ format = 'json', subject = 'orders-value' }}\n{keys}");
        library.run_batch(&keys, batch_of(&[value.to_vec()])).remove(0)
    };
    let hiding = "steps = [{ filter = \"tax_id = '7'\" }, { mask.columns = ['card_number'] }, { drop = ['tax_id'] }]";
    assert_eq!(run(hiding), json!({ "cardNumber": "****" }));
    let converting = "output = { strategy = 'topic', register = 'latest' }";
    assert_eq!(run(converting), json!({ "card_number": "4111", "tax_id": "7" }));
}

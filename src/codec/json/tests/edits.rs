//! Masks, removals and writes, on the JSON that schemas do not foresee.

use arrow::array::{Float64Array, Int64Array, NullArray, StringArray};
use serde_json::json;

use super::*;

fn orders() -> Arc<Schema> {
    let text = json!({ "type": "string" });
    let customer = json!({ "type": "object", "properties": { "name": text, "email": { "type": "string", "confluent:tags": ["PII"] } } });
    native(&json!({
        "properties": {
            "id": { "type": "integer" },
            "note": { "type": ["string", "null"] },
            "customer": customer,
            "others": { "type": "array", "items": customer },
            "labels": { "type": "object", "additionalProperties": text },
            "meta": { "type": "object" },
        },
        "required": ["id"],
    }))
}

#[test]
fn repeated_and_escaped_keys_are_masked_and_the_rest_keeps_its_bytes() {
    let datum = r#" { "n\u006fte" : "a", "id":1.50e0 ,"note":"\u00e9\n"} "#;
    assert_gives(masked(&orders(), any("note"), datum), r#" { "n\u006fte" : "xx", "id":1.50e0 ,"note":"xxxx"} "#);
}

#[test]
fn a_value_of_another_type_is_masked_by_what_it_is() {
    assert_gives(
        masked(&orders(), any("id"), r#"{"id":{"a": [7, true, null, "b"]}}"#),
        r#"{"id":{"a": [0, false, null, "xx"]}}"#,
    );
}

#[test]
fn characters_that_a_mask_keeps_are_escaped_again() {
    let mask = crate::steps::mask::Mask::Stars { keep_first: 1, keep_last: 1 };
    let output = edited(&orders(), vec![any("note")], r#"{"note":"\"ab\u000a"}"#, |scan, errors| {
        scan.mask(0, &[0], Some(&mask), errors)
    });
    assert_gives(output, r#"{"note":"\"**\n"}"#);
}

#[test]
fn an_unexpected_shape_does_not_slip_past() {
    for selector in [any("*.email"), any("**.email"), tagged("PII")] {
        let mask = |datum| masked(&orders(), selector.clone(), datum);
        assert_gives(
            mask(r#"{"customer":[[{"email":"a","name":"b"}]]}"#),
            r#"{"customer":[[{"email":"xx","name":"b"}]]}"#,
        );
        assert_gives(mask(r#"{"others":{"email":"a"}}"#), r#"{"others":{"email":"xx"}}"#);
        assert_gives(mask(r#"{"customer":"a","others":[1]}"#), r#"{"customer":"xx","others":[0]}"#);
    }
    assert_gives(masked(&orders(), any("**.email"), r#"{"note":{"email":"a"}}"#), r#"{"note":{"email":"xx"}}"#);
    assert!(matches!(removed(&orders(), any("customer.email"), r#"{"customer":"a"}"#), Err(CodecError::Encode(_))));
    let email = Selector::Column(pattern("customer.email"));
    let value = StringArray::from(vec!["b"]);
    assert!(matches!(written(&orders(), email, r#"{"customer":[{"email":"a"}]}"#, &value), Err(CodecError::Encode(_))));
}

#[test]
fn undeclared_keys_are_hidden_unless_kept_whole() {
    let datum = r#"{"id":1,"new":{"id":2},"customer":{"name":"a","new":3},"labels":{"k":"b"},"meta":{"k":4}}"#;
    assert_gives(
        masked(&orders(), Selector::Except(patterns(&["id", "*.name", "meta.k"])), datum),
        r#"{"id":1,"new":{"id":0},"customer":{"name":"a","new":0},"labels":{"k":"xx"},"meta":{"k":4}}"#,
    );
    let select = |paths| removed(&orders(), Selector::Unselected(patterns(paths)), datum);
    assert_gives(select(&["*"]), r#"{"id":1,"customer":{"name":"a"},"labels":{"k":"b"},"meta":{"k":4}}"#);
    assert_gives(select(&["meta.other"]), r#"{"meta":{}}"#);
    assert_gives(removed(&orders(), any("**.ne?"), r#"{"new":1,"customer":{"net":2}}"#), r#"{"customer":{}}"#);
}

#[test]
fn a_selection_removes_scalars_that_block_its_paths() {
    let select = |datum| removed(&schemaless(), Selector::Unselected(patterns(&["a.b"])), datum);
    assert_gives(select(r#"{"a":[1, {"b":2,"c":3}, "d", null],"a":"e"}"#), r#"{"a":[{"b":2}, null]}"#);
    assert!(matches!(select(r#" "secret" "#), Err(CodecError::Encode(_))));
    assert_gives(masked(&schemaless(), Selector::Except(patterns(&["a"])), r#""b""#), r#""xx""#);
}

#[test]
fn tags_on_undeclared_keys_select_them() {
    let schema = native(
        &json!({ "properties": { "id": {}, "x-a": {} }, "patternProperties": { "^x-": { "confluent:tags": ["PII"] } } }),
    );
    assert_gives(masked(&schema, tagged("PII"), r#"{"id":1,"x-a":2,"x-b":3}"#), r#"{"id":1,"x-a":0,"x-b":0}"#);
}

#[test]
fn a_path_into_free_form_json_must_find_something() {
    let mask = |schema: &Arc<Schema>, path, datum| {
        masked(schema, Selector::Any { paths: patterns(&[path]), tags: Vec::new(), optional: false }, datum).map(drop)
    };
    for datum in [r#"{"a":{"b":1}}"#, r#"{"a":null}"#, r#"{"a":[]}"#, r#"{"a":[{},{"b":null}]}"#] {
        assert_eq!(mask(&schemaless(), "a.b", datum), Ok(()));
    }
    for datum in ["{}", "7", r#"{"a":{"c":1}}"#, r#"{"a":"b"}"#, r#"{"a":[{}],"c":null}"#] {
        assert_eq!(mask(&schemaless(), "a.b", datum), Err(CodecError::Missing("a.b".to_owned())));
    }
    assert_eq!(mask(&orders(), "meta.b", r#"{"meta":{}}"#), Err(CodecError::Missing("meta.b".to_owned())));
    assert_eq!(mask(&orders(), "meta.b", "{}"), Ok(()));
    assert_eq!(mask(&orders(), "**.email", r#"{"meta":{}}"#), Ok(()));
}

#[test]
fn null_leaves_out_a_key_that_may_not_be_null() {
    let datum = r#"{"note":"a", "customer":{"name":"b"}}"#;
    let output = edited(&orders(), vec![any("**.n*")], datum, |scan, errors| scan.mask(0, &[0], None, errors));
    assert_gives(output, r#"{"note":null, "customer":{}}"#);
    let selectors = ["customer.email", "customer.name"].map(|path| Selector::Column(pattern(path))).to_vec();
    let output = edited(&orders(), selectors, datum, |scan, errors| {
        scan.write(0, &[0], &StringArray::from(vec!["c"]), errors);
        scan.write(1, &[0], &StringArray::new_null(1), errors);
    });
    assert_gives(output, r#"{"note":"a", "customer":{"email":"c"}}"#);
}

#[test]
fn a_key_is_added_only_where_its_object_is() {
    let write = |datum| written(&schemaless(), Selector::FreeForm(pattern("a.b")), datum, &Int64Array::from(vec![1]));
    assert_gives(write(r#"{"a":{ },"a":{"c":2 }}"#), r#"{"a":{"b":1 },"a":{"c":2,"b":1 }}"#);
    for datum in ["{}", r#"{"a":null}"#, r#"{"a":[{}]}"#] {
        assert_gives(write(datum), datum);
    }
    let added = || Selector::Added { path: pattern("a"), output: schemaless() };
    assert_gives(written(&schemaless(), added(), "{}", &NullArray::new(1)), r#"{"a":null}"#);
    assert_gives(written(&schemaless(), added(), "{}", &Float64Array::from(vec![f64::NAN])), r#"{"a":"NaN"}"#);
}

#[test]
fn free_form_json_read_whole_is_its_text() {
    assert_eq!(column(&orders(), "meta", r#"{"meta":{ "a":1.0 }}"#).map(json_of).unwrap(), r#""{ \"a\":1.0 }""#);
    let write = |text| written(&orders(), Selector::Column(pattern("meta")), "{}", &StringArray::from(vec![text]));
    assert_gives(write("{ }"), r#"{"meta":{ }}"#);
    assert_eq!(write(r#"1,"id":2"#), Err(CodecError::Encode("it is not JSON")));
}

#[test]
fn a_mask_keeps_foreign_types_readable() {
    let schema = foreign(json!([
        { "name": "at", "type": { "type": "long", "logicalType": "timestamp-millis" } },
        { "name": "state", "type": { "type": "enum", "name": "State", "symbols": ["A", "B"] }, "aliases": ["was"] },
        { "name": "blob", "type": "bytes" },
    ]));
    assert_gives(
        masked(&schema, any("*"), r#"{"at":"2026-01-02T03:04:05Z","at":5,"at":"no","was":"B","blob":"AQID"}"#),
        r#"{"at":"1970-01-01T00:00:00Z","at":0,"at":"xxxx","was":"A","blob":""}"#,
    );
}

#[test]
fn ever_new_keys_are_all_judged() {
    let scanner = scanner(&schemaless(), &mut [FieldSelector::new(any("*5"))], LENIENT).unwrap();
    let object =
        |value: fn(u32) -> u32| (0..5000).map(|key| (format!("k{key}"), value(key))).collect::<Value>().to_string();
    let datum = object(|_| 1);
    let expected = object(|key| u32::from(key % 10 != 5));
    let datums = [datum.as_bytes(); 2];
    let mut out = Vec::new();
    let mut scan = scanner.scan(&datums, &[0, 1], BUDGET, &mut Vec::new());
    scan.mask(0, &[0, 1], Some(&Crosses), &mut Vec::new());
    assert!(scan.splice(0, &mut out) && scan.splice(1, &mut out));
    assert_eq!(out, expected.repeat(2).as_bytes());
}

#[test]
fn the_budget_bounds_spans_masks_and_columns() {
    let schema =
        native(&json!({ "properties": { "a": { "type": "array", "items": { "type": "integer" } }, "b": {} } }));
    let datum = json!({ "a": vec![0; 500], "b": "b".repeat(600) }).to_string();
    let mut selectors =
        [Selector::Column(pattern("a")), any("b"), Selector::Except(patterns(&["a", "b.c.d"]))].map(FieldSelector::new);
    let scanner = scanner(&schema, &mut selectors, LENIENT).unwrap();
    let datums = [datum.as_bytes()];
    let mut errors = RowErrors::new();
    scanner.scan(&datums, &[0], 100, &mut errors);
    let mut scan = scanner.scan(&datums, &[0], 1000, &mut errors);
    assert!(
        scan.column(
            0,
            &arrow::datatypes::DataType::new_list(arrow::datatypes::DataType::Int64, true),
            &[0],
            &mut errors
        )
        .is_none()
    );
    scan.mask(1, &[0], Some(&Crosses), &mut errors);
    assert_eq!(errors, vec![(0, CodecError::OutOfMemory); 3]);
}

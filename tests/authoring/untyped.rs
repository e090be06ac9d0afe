//! Values that no Arrow type holds: items of several types, records inside themselves, `Struct` and `Any`.

use serde_json::{Value, json};

use super::connect::check;

const LOG: &str = r#"syntax = "proto3";
import "google/protobuf/any.proto";
import "google/protobuf/struct.proto";
import "confluent/meta.proto";
message Log {
  google.protobuf.Struct request = 1;
  google.protobuf.Value verdict = 2;
  repeated Attribute attributes = 3;
  google.protobuf.Any detail = 4;
}
message Attribute { string key = 1; AnyValue value = 2; }
message AnyValue { oneof value { string text = 1; Attributes nested = 2; } }
message Attributes { repeated Attribute values = 1; }
message Login { string user_email = 1 [(confluent.field_meta).tags = "PII"]; string host = 2; }"#;

const NAMES: &str = r#"{"type": "object", "required": ["+1"],
    "properties": {"+1": {"type": "integer"}, "-1": {"type": "integer"}, "_u002b1": {"type": "integer"}}}"#;

const FILES: [(&str, &str); 2] = [("log.proto", LOG), ("names.json", NAMES)];

#[track_caller]
fn schemaless(steps: &str, input: Value, expect: Value) {
    check(&["input.format = 'json'", &format!("steps = [{steps}]")], "", &[], &[input], &[expect], &[]);
}

fn computed(sql: &str) -> String {
    format!("{{ with_columns = {{ r = {} }} }}", json!(sql))
}

fn log() -> Value {
    let inner = json!({ "key": "e", "value": { "text": "x" } });
    json!({
        "request": { "email": "a@b.example", "n": [1, 2] },
        "verdict": "ok",
        "attributes": [{ "key": "a", "value": { "nested": { "values": [inner] } } }],
    })
}

#[track_caller]
fn on_log(sql: &str, expect: Result<Value, &str>) {
    let steps = format!("steps = [{}]", computed(sql));
    let rows = Vec::from_iter(expect.iter().map(|value| json!({ "r": value })));
    check(&[&steps], "schema_file = 'log.proto'", &FILES, &[log()], &rows, expect.err().as_slice());
}

#[test]
fn a_struct_and_a_value_are_plain_json_in_sql() {
    on_log("CAST(request.email AS VARCHAR)", Ok(json!("a@b.example")));
    on_log("request ->> 'email'", Ok(json!("a@b.example")));
    on_log("verdict = 'ok' AND request.n[2] = 2 AND request.absent IS NULL", Ok(json!(true)));
    on_log("to_json(request) -> 'n'", Ok(json!("[1,2]")));
    on_log("request.fields.email.string_value", Err("reads as plain JSON"));
}

#[test]
fn a_record_inside_itself_is_read_with_a_json_path_and_never_as_null() {
    on_log("attributes ->> '$[0].value.nested.values[0].key'", Ok(json!("e")));
    on_log("array_any_match(attributes, a -> a.key = 'a' AND a.value.text IS NULL)", Ok(json!(true)));
    for sql in [
        "attributes[1].value.nested.values[1].key",
        "array_any_match(attributes, a -> array_any_match(a.value.nested.values, k -> k.key = 'e'))",
        "to_json(attributes[1])",
    ] {
        on_log(sql, Err("a record inside itself"));
    }
}

#[test]
fn a_tag_reaches_into_the_json_of_an_any() {
    let input = "input = { format = 'json', schema_file = 'log.proto' }";
    let login = |email| json!({ "detail": { "userEmail": email, "host": "h", "@type": "type.googleapis.com/Login" } });
    check(&[input, "steps = [{ mask = { tags = ['PII'] } }]"], "", &FILES, &[login("a@b")], &[login("***")], &[]);
}

#[test]
fn items_of_several_types_are_compared_by_value_and_written_as_they_came() {
    let kept = json!([{ "k": "a", "v": "prod" }, { "k": "b", "v": 80 }, { "k": "c", "v": { "x": [true] } }]);
    let all = [kept.as_array().unwrap().clone(), vec![json!({ "k": "d", "v": 1.5 })]].concat();
    let steps = "{ filter = \"array_any_match(l, x -> x.v = 'prod')\" }, \
                 { with_columns = { l = \"array_filter(l, x -> x.k <> 'd')\" } }";
    schemaless(steps, json!({ "l": all }), json!({ "l": kept }));

    let numbers = json!([9_007_199_254_740_993_u64, 1.5]);
    schemaless(&computed("array_filter(l, x -> x > 1)"), json!({ "l": numbers }), json!({ "r": numbers }));
}

#[test]
fn a_key_that_an_object_lacks_is_null_behind_a_subscript() {
    for (object, expected) in [(json!({ "k": "v" }), "v"), (json!({ "j": "v" }), "d"), (json!({}), "d")] {
        schemaless(&computed("coalesce(m['k'], 'd')"), json!({ "m": object }), json!({ "r": expected }));
    }
}

#[test]
fn an_array_with_no_schema_is_the_column_value() {
    let gives = |steps, expect: Value| {
        let steps = format!("steps = [{steps}]");
        let input = json!({ "__value": [{ "ip": "10", "p": 2 }, { "ip": "11", "p": 7 }] });
        check(&["input.format = 'json'", &steps], "exact = true", &[], &[input], &[json!({ "__value": expect })], &[]);
    };
    for steps in ["{ select = ['value.p'] }", "{ select = ['p'] }", "{ drop = ['value.ip'] }", "{ drop = ['ip'] }"] {
        gives(steps, json!([{ "p": 2 }, { "p": 7 }]));
    }
    gives("{ with_columns = { value = 'array_filter(value, x -> x.p > 5)' } }", json!([{ "ip": "11", "p": 7 }]));
    gives("{ rename = { 'value.ip' = 'at' } }", json!([{ "at": "10", "p": 2 }, { "at": "11", "p": 7 }]));
    schemaless(
        "{ mask = { columns = ['**'] } }",
        json!({ "__value": ["a@b", ["c"]] }),
        json!({ "__value": ["***", ["*"]] }),
    );
}

#[test]
fn json_that_a_function_gives_nests_in_other_json() {
    let sql =
        "json_object('a', j -> 'a', 'b', json_array(json_object('c', 1), 'x', NULL), 'd', json_value(j, 'lax $.s'))";
    let expected = r#"{"a":[1],"b":[{"c":1},"x",null],"d":"t"}"#;
    schemaless(&computed(sql), json!({ "j": r#"{"a": [1], "s": "t"}"# }), json!({ "r": expected }));
}

#[test]
fn from_unixtime_takes_a_date_pattern() {
    schemaless(
        &computed("from_unixtime(t, 'yyyy-MM-dd')"),
        json!({ "t": 1_709_249_415 }),
        json!({ "r": "2024-02-29" }),
    );
}

#[test]
fn a_conversion_keeps_each_of_two_colliding_names_and_names_a_missing_field() {
    let input = [json!({ "+1": 1, "-1": 2, "_u002b1": 3 }), json!({ "-1": 2 })];
    let expect = json!({ "_u002b1": 1, "_u002d1": 2, "_u005fu002b1": 3 });
    check(
        &["output.format = 'avro'"],
        "schema_file = 'names.json'",
        &FILES,
        &input,
        &[expect],
        &["`_u002b1` is null or absent"],
    );
}

//! Conversions between formats, and to a subject's latest schema.

use super::library::{Library, ORDERS, orders};
use super::*;

#[test]
fn every_format_converts_to_every_other() {
    for schema in ORDERS {
        for (name, format) in [("avro", Format::Avro), ("protobuf", Format::Protobuf), ("json-schema", Format::Json)] {
            let library = Library::of(&[schema]);
            assert_eq!(
                library.run(&format!("output.format = '{name}'"), &orders()),
                orders(),
                "{:?} to {name}",
                schema.0
            );
            let formats: Vec<_> = library.versions().iter().skip(1).map(|version| version.format).collect();
            assert_eq!(formats, Vec::from_iter((format != schema.0).then_some(format)));
        }
        let library = Library::of(&[schema]);
        let value = library.encode(1, &orders()[0]);
        let plain =
            library.outcomes("output.format = 'json'\nsteps = [{ select = ['id', 'amount'] }]", batch_of(&[value]));
        assert_eq!((plain, library.versions().len()), (vec![Ok(Some(br#"{"id":1,"amount":10.5}"#.to_vec()))], 1));
    }
}

const TO_LATEST: &str = "output = { subject = 'contract', register = 'latest' }";

#[test]
fn every_format_converts_to_the_latest_schema_of_every_other() {
    for schema in ORDERS {
        for (format, text) in ORDERS {
            let library = Library::of(&[schema]);
            let id = library.add("contract", format, text);
            let values = orders().map(|order| library.encode(1, &order));
            for (outcome, order) in library.outcomes(TO_LATEST, batch_of(&values)).into_iter().zip(orders()) {
                let value = outcome.unwrap().unwrap();
                assert_eq!((u32::from(value[4]), library.decode(&value)), (id, order), "{:?} to {format:?}", schema.0);
            }
        }
    }
}

#[test]
fn conversion_fills_defaults_and_refuses_each_value_that_does_not_fit() {
    let numbers = |ty: &str| field("numbers", json!({ "type": "array", "items": ty }));
    let library =
        Library::of(&[(Format::Avro, &record("Row", &[numbers("long"), field("gone", json!("string"))]).to_string())]);
    let tier = json!({ "name": "tier", "type": "string", "default": "basic" });
    library.add("contract", Format::Avro, &record("Row", &[tier, numbers("int")]).to_string());
    let rows = [1, 1 << 40, 3].map(|number: i64| json!({ "numbers": [0, number], "gone": "x" }));
    let does_not_fit =
        json!("the value does not fit the output schema: `numbers` has a value that its new type cannot hold");
    let converted = |number| json!({ "tier": "basic", "numbers": [0, number] });
    assert_eq!(library.run(TO_LATEST, &rows), [converted(1), does_not_fit, converted(3)]);

    library.add("contract", Format::Avro, &record("Row", &[field("needed", json!("int"))]).to_string());
    let message = "the value cannot be converted: `needed` has no default, and the value lacks it";
    assert_eq!(library.run(&format!("on_error = 'skip'\n{TO_LATEST}"), &rows[..1]), [message]);
}

#[test]
fn a_converted_value_must_pass_the_latest_json_schema() {
    let library = Library::of(&ORDERS[..1]);
    let [mut refund, _] = orders();
    library.add("contract", ORDERS[2].0, ORDERS[2].1);
    refund["amount"] = json!(-12345.5);
    let message = library.run(TO_LATEST, &[refund]).remove(0).to_string();
    assert!(message.contains("minimum") && !message.contains("12345"), "{message}");
}

#[test]
fn unions_convert_branch_by_branch() {
    let row = |ty: Json| record("Row", &[field("v", ty)]).to_string();
    let library = Library::of(&[(Format::Avro, &row(json!(["null", "string", "long"])))]);
    let rows = [json!({ "v": "text" }), json!({ "v": 1_i64 << 40 }), json!({ "v": null })];
    library.add("contract", Format::Avro, &row(json!(["long", "boolean", "null", "string"])));
    for keys in [TO_LATEST, "output.format = 'json'", "output.format = 'json-schema'"] {
        assert_eq!(library.run(keys, &rows), rows, "{keys}");
    }
    assert_eq!(library.run("output.format = 'protobuf'", &rows)[0], json!({ "v": { "string": "text", "long": null } }));
}

#[test]
fn a_recursive_value_converts_whole() {
    let node = record("Node", &[field("id", json!("long")), field("next", json!(["null", "Node"]))]);
    let library = Library::of(&[(Format::Avro, &node.to_string())]);
    let rows = [json!({ "id": 1, "next": { "id": 2, "next": null } }), json!({ "id": 3, "next": null })];
    assert_eq!(library.run("output.format = 'json'", &rows), rows);
    assert_eq!(library.run("output.format = 'json'\nsteps = [{ drop = ['next'] }]", &rows[..1]), [json!({ "id": 1 })]);
}

#[test]
fn a_recursive_value_converts_to_the_latest_version_at_every_depth() {
    let node = |first: Json| record("Node", &[first, field("next", json!(["null", "Node"]))]).to_string();
    let library = Library::of(&[(Format::Avro, &node(field("id", json!("long"))))]);
    library.add("contract", Format::Avro, &node(field("id", json!("int"))));
    let row = |id: i64| json!({ "id": 1, "next": { "id": 2, "next": { "id": id, "next": null } } });
    let refusal = "the value does not fit the output schema: `id` has a value that its new type cannot hold";
    assert_eq!(library.run(TO_LATEST, &[row(3), row(1 << 40), row(4)]), [row(3), json!(refusal), row(4)]);
}

#[test]
fn a_message_that_nests_too_deep_is_bad_by_itself() {
    let library = Library::of(&[(Format::Protobuf, "syntax = 'proto3'; message Node { Node next = 1; }")]);
    let nested = |levels| {
        let datum = (1..levels).fold(Vec::new(), |inner: Vec<u8>, _| {
            let mut outer = vec![0x0a];
            crate::wire::varint::write_unsigned(&mut outer, inner.len() as u64);
            [outer, inner].concat()
        });
        [vec![0, 0, 0, 0, 1, 0], datum].concat()
    };
    let outcomes = library.outcomes("output.format = 'json'", batch_of(&[nested(100), nested(101), nested(5000)]));
    let whole = format!("{}null{}", r#"{"next":"#.repeat(100), "}".repeat(100));
    let refusal = "the value does not fit the output schema: in `Node`, it nests deeper than limits.max_nesting";
    assert_eq!(outcomes, [Ok(Some(whole.into_bytes())), Err(refusal.to_owned()), Err(refusal.to_owned())]);
}

#[test]
fn keys_that_are_no_names_find_their_fields_in_the_latest_version() {
    let integer = json!({ "type": "integer" });
    let schema = json!({ "type": "object", "properties": { "+1": integer, "-1": integer, "a-b": integer } });
    let library = Library::of(&[(Format::Json, &schema.to_string())]);
    let fields = ["_u002d1", "_u002b1", "a_b"].map(|name| field(name, json!("long")));
    library.add("contract", Format::Avro, &record("Votes", &fields).to_string());
    let converted = library.run(TO_LATEST, &[json!({ "+1": 1, "-1": 2, "a-b": 3 })]);
    assert_eq!(converted, [json!({ "_u002d1": 2, "_u002b1": 1, "a_b": 3 })]);
}

#[test]
fn a_branch_that_must_widen_does_not_displace_another() {
    let row = |ty: Json| record("Row", &[field("v", ty)]).to_string();
    let library = Library::of(&[(Format::Avro, &row(json!(["int", "string"])))]);
    library.add("contract", Format::Avro, &row(json!(["string", "long"])));
    let rows = [json!({ "v": 5 }), json!({ "v": "123" })];
    assert_eq!(library.run(TO_LATEST, &rows), rows);
}

#[test]
fn an_added_column_finds_its_protobuf_field_by_name() {
    let library = Library::of(&ORDERS[1..2]);
    library.add(
        "contract",
        Format::Protobuf,
        "syntax = 'proto3'; package shop; message Order { int64 key = 1; double gross = 7; }",
    );
    let keys = format!("{TO_LATEST}\nsteps = [{{ with_columns.gross = 'amount * 2' }}]");
    assert_eq!(library.run(&keys, &orders()[..1]), [json!({ "key": 1, "gross": 21.0 })]);
}

#[test]
fn json_that_was_read_under_avro_is_made_to_fit_its_json_schema() {
    let mut order = orders()[1].clone();
    order["undeclared"] = json!(1);
    let keys = "input = { format = 'json', subject = 'orders-value' }\noutput.format = 'json-schema'";
    assert_eq!(Library::of(&ORDERS[..1]).run_batch(keys, batch_of(&[order.to_string().into_bytes()])), orders()[1..]);
}

#[test]
fn a_value_of_the_latest_schema_also_loses_what_that_does_not_declare() {
    let schema = json!({ "type": "object", "properties": { "id": { "type": "integer" } } }).to_string();
    let library = Library::of(&[(Format::Json, &schema)]);
    let keys = "output = { strategy = 'topic', register = 'latest' }";
    assert_eq!(library.run(keys, &[json!({ "id": 1, "ssn": "7" })]), [json!({ "id": 1 })]);
}

#[test]
fn the_fields_of_another_message_are_matched_by_name() {
    let order = "syntax = 'proto3'; message Order { int64 id = 1; string card = 2; string status = 3; }";
    let library = Library::of(&[(Format::Protobuf, order)]);
    library.add("contract", Format::Protobuf, "syntax = 'proto3'; message Public { int64 id = 1; string status = 2; }");
    let row = json!({ "id": 1, "card": "4111", "status": "PAID" });
    assert_eq!(library.run(TO_LATEST, &[row]), [json!({ "id": 1, "status": "PAID" })]);
}

#[test]
fn the_latest_json_schema_gets_exact_numbers_and_base64() {
    let fields = [field("numbers", json!({ "type": "array", "items": "long" })), field("blob", json!("bytes"))];
    let library = Library::of(&[(Format::Avro, &record("Row", &fields).to_string())]);
    let properties =
        json!({ "numbers": { "type": "array", "items": { "type": "number" } }, "blob": { "type": "string" } });
    library.add("contract", Format::Json, &json!({ "type": "object", "properties": properties }).to_string());
    let numbers = [(1_i64 << 53) + 1];
    let converted = library.run(TO_LATEST, &[json!({ "numbers": numbers, "blob": "abc" })]);
    assert_eq!(converted, [json!({ "numbers": numbers, "blob": "YWJj" })]);
}

#[test]
fn rows_with_far_times_keep_their_places_in_a_batch() {
    let plan = "syntax = 'proto3'; import 'google/protobuf/timestamp.proto'; \
        message Plan { google.protobuf.Timestamp ends = 1; }";
    let library = Library::of(&[(Format::Protobuf, plan)]);
    let message = |ends: &[u8]| [&[0, 0, 0, 0, 1, 0, 0x0a, ends.len() as u8], ends].concat();
    let [near, far] = [&b"\x10\x01"[..], b"\x08\xff\x82\xd1\xff\xaf\x07"].map(message);
    let malformed = message(b"\x10\xff\xff\xff\xff\x07");
    let outcomes =
        library.outcomes("output.format = 'json'", batch_of(&[far.clone(), near.clone(), malformed, far, near]));
    let [near, far] = ["1970-01-01T00:00:00.000000001Z", "9999-12-31T23:59:59Z"]
        .map(|ends| Some(json!({ "ends": ends }).to_string().into_bytes()));
    let values = Vec::from_iter(outcomes.into_iter().map(|fate| fate.ok().flatten()));
    assert_eq!(values, [far.clone(), near.clone(), None, far, near]);
}

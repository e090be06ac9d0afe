//! Steps that change the schema, in each format.

use super::library::{Library, ORDERS, orders};
use super::*;

fn in_each_format(steps: &str, expected: [Json; 2]) {
    for schema in ORDERS {
        assert_eq!(Library::of(&[schema]).run(&format!("steps = [{steps}]"), &orders()), expected, "{:?}", schema.0);
    }
}

#[test]
fn drop_reaches_through_records_and_arrays() {
    let first = json!({ "id": 1, "customer": { "name": "Ann" }, "items": [{ "count": 2 }, { "count": 0 }] });
    let second = json!({ "id": 2, "customer": null, "items": [] });
    in_each_format("{ drop = ['amount', '*.email', 'items.sku'] }", [first, second]);
}

#[test]
fn select_keeps_the_named_columns_and_their_parents() {
    let first = json!({ "id": 1, "items": [{ "sku": "a" }, { "sku": "bb" }] });
    in_each_format("{ select = ['items.sku', 'id'] }", [first, json!({ "id": 2, "items": [] })]);
}

#[test]
fn added_columns_can_be_read_by_later_steps() {
    let steps = "{ drop = ['items'] }, \
        { with_columns = { gross = 'amount * 2', id = 'id + 10', customer.initial = 'left(customer.name, 1)', old = 'id' } }, \
        { mask = { columns = ['customer.email'] } }, { require = 'gross > 20' }";
    let customer = json!({ "name": "Ann", "email": "***************", "initial": "A" });
    let first = json!({ "id": 11, "amount": 10.5, "customer": customer, "gross": 21.0, "old": 1 });
    in_each_format(steps, [first, json!({ "id": 12, "amount": 200.25, "customer": null, "gross": 400.5, "old": 2 })]);
}

#[test]
fn new_fields_of_a_last_record_come_before_those_around_it() {
    let steps = "{ select = ['customer.name'] }, { with_columns = { outer = \"'o'\", customer.inner = \"'i'\" } }";
    let first = json!({ "customer": { "name": "Ann", "inner": "i" }, "outer": "o" });
    in_each_format(steps, [first, json!({ "customer": null, "outer": "o" })]);
}

#[test]
fn a_typo_fails_and_an_unchanged_shape_keeps_its_id() {
    for schema in ORDERS {
        let library = Library::of(&[schema]);
        let order = &orders()[..1];
        for (step, message) in [
            ("drop = ['amont']", "the schema has no column or tag `amont` to drop (did you mean `amount`?)"),
            ("select = ['id', 'amont']", "the schema has no column `amont` (did you mean `amount`?)"),
            ("drop = ['amount'] }, { filter = 'amount IS NULL'", "an earlier step has removed `amount`"),
            ("with_columns = { buyer.vip = 'true' }", "the schema has no column `buyer`"),
            ("with_columns = { id.vip = 'true' }", "`id` is not a record, so it cannot get a field"),
        ] {
            assert_eq!(library.run(&format!("steps = [{{ {step} }}]"), order), [message]);
        }
        let value = library.encode(1, &order[0]);
        let steps = "steps = [{ drop = ['amont'], optional = true }, { select = ['*'] }]";
        assert_eq!(library.outcomes(steps, batch_of(std::slice::from_ref(&value))), [Ok(Some(value))]);
        assert_eq!(library.versions().len(), 1);
    }
}

#[test]
fn a_derived_schema_keeps_names_docs_defaults_and_shared_types() {
    let row = json!({ "type": "record", "name": "Value", "doc": "A row", "connect.name": "db.Value", "fields": [
        { "name": "at", "type": { "type": "long", "logicalType": "timestamp-millis" }, "doc": "When", "default": 0 },
        { "name": "ssn", "type": "string" },
    ]});
    let envelope = |before: &Json, after: Json| {
        let images = [("before", before.clone()), ("after", after)];
        let fields = images.map(|(name, ty)| json!({ "name": name, "type": ["null", ty], "default": null }));
        json!({ "type": "record", "name": "Envelope", "namespace": "db", "fields": fields })
    };
    let mut without = row.clone();
    without["fields"].as_array_mut().unwrap().pop();
    let mut renamed = without.clone();
    renamed["name"] = json!("Value_2");
    renamed["connect.name"] = json!("db.Value_2");
    for (columns, mut expected) in
        [("'before.ssn', 'after.ssn'", envelope(&without, json!("db.Value"))), ("'after.ssn'", envelope(&row, renamed))]
    {
        let library = Library::of(&[(Format::Avro, &envelope(&row, json!("Value")).to_string())]);
        library.run(&format!("steps = [{{ drop = [{columns}] }}]"), &[json!({ "before": null, "after": null })]);
        let derived = &library.versions()[1];
        expected["weir.derived"] = json!(true);
        assert_eq!(
            (&*derived.subject, serde_json::from_str::<Json>(&derived.text).unwrap()),
            ("orders-p-value", expected)
        );
    }
}

#[test]
fn a_recursive_type_loses_a_field_at_every_depth() {
    let node = record("Node", &[field("secret", json!("string")), field("next", json!(["null", "Node"]))]);
    let row = json!({ "secret": "a", "next": { "secret": "b", "next": { "secret": "c", "next": null } } });
    let library = Library::of(&[(Format::Avro, &node.to_string())]);
    let outcomes = library.run("steps = [{ drop = ['**.secret'] }]", std::slice::from_ref(&row));
    assert_eq!(outcomes, [json!({ "next": { "next": { "next": null } } })]);
    assert_eq!(
        library.run("steps = [{ drop = ['secret'] }]", std::slice::from_ref(&row)),
        [json!({ "next": row["next"] })]
    );
}

#[test]
fn steps_follow_renamed_fields_into_older_records() {
    let avro = |fields: Json| record("Row", fields.as_array().unwrap()).to_string();
    let old = avro(json!([field("mail", json!("string")), field("x", json!("long"))]));
    let new = avro(json!([{ "name": "email", "type": "string", "aliases": ["mail"] }, field("tier", json!("long"))]));
    let protobuf = ["string mail = 1; int64 x = 2;", "string email = 1; int64 tier = 3;"];
    let protobuf = protobuf.map(|fields| format!("syntax = 'proto3'; message Row {{ {fields} }}"));
    for (format, [old, new]) in [(Format::Avro, [old, new]), (Format::Protobuf, protobuf)] {
        let steps = "steps = [{ with_columns = { email = 'upper(email)' } }, { select = ['email', 'tier'] }]";
        let outcomes = Library::of(&[(format, &old), (format, &new)]).run(steps, &[json!({ "mail": "a", "x": 1 })]);
        assert_eq!(outcomes, [json!({ "mail": "A" })], "{format:?}");
    }
}

#[test]
fn only_auto_registers_and_no_policy_discards_what_the_registry_refuses() {
    let mut library = Library::of(&ORDERS[..1]);
    let order = &orders()[..1];
    let steps = "on_error = 'skip'\nsteps = [{ select = ['id'] }]";
    let lookup = format!("output = {{ register = 'lookup', strategy = 'topic-record' }}\n{steps}");
    let absent = "the output schema is not registered under orders-shop.Order; `weir check --online` prints it";
    assert_eq!(library.run(&lookup, order), [absent]);
    assert_eq!(library.run(&format!("mode = 'observe'\n{steps}"), order), order);
    library.is_read_only = true;
    assert_eq!(library.run(steps, order), ["the registry refuses the output schema: 403 Forbidden"]);
    assert_eq!(library.versions().len(), 1);
    library.is_read_only = false;
    assert_eq!(library.run(&lookup.replace("lookup", "auto"), order), [json!({ "id": 1 })]);
    assert_eq!(library.run(&lookup, order), [json!({ "id": 1 })]);
}

#[test]
fn a_later_pipeline_takes_the_derived_schema_and_validate_accepts_it() {
    let next = PIPELINE.replace("'p'", "'q'");
    let keys =
        format!("steps = [{{ select = ['id'] }}]\n{next}steps = [{{ validate = true }}, {{ filter = 'id = 2' }}]");
    for schema in ORDERS {
        assert_eq!(Library::of(&[schema]).run(&keys, &orders()), [Json::Null, json!({ "id": 2 })]);
    }
}

#[test]
fn a_schema_guid_in_a_header_stays_until_the_shape_changes() {
    for schema in ORDERS {
        let library = Library::of(&[schema]);
        let prefixed = library.encode(1, &orders()[0]);
        let (indexes, datum) = prefixed[5..].split_at(usize::from(schema.0 == Format::Protobuf));
        let guid = [&[1; 17][..], indexes].concat();
        let headers = encode_headers(&[(b"trace", Some(b"t")), (b"__value_schema_id", Some(&guid))]);
        let record = Record { value: Some(datum), headers: Headers::parse(&headers).unwrap(), ..Record::default() };
        let run = |step: &str| {
            let output =
                library.rewrite(&chain(&format!("steps = [{step}]")), batch_of_records(vec![record]), Mode::Produce);
            map_records(output.batch.as_ref(), |_, record| {
                (record.headers.iter().count(), record.value.unwrap().to_vec())
            })
            .remove(0)
        };
        let (headers, masked) = run("{ mask = { columns = ['customer.name'] } }");
        let masked = library.decode(&[&prefixed[..5], indexes, &masked].concat());
        assert_eq!((headers, &masked["customer"]["name"]), (2, &json!("***")));
        let (headers, selected) = run("{ select = ['id'] }");
        assert_eq!((headers, library.decode(&selected)), (1, json!({ "id": 1 })));
    }
}

#[test]
fn keys_are_decoded_under_their_own_schemas() {
    let library = Library::of(&ORDERS[..1]);
    let schemas = ORDERS.map(|(format, text)| library.add("orders-key", format, text));
    let [one, two] = orders();
    let mut keys: Vec<_> =
        schemas.iter().flat_map(|id| [&one, &two].map(|key| Some(library.encode(*id, key)))).collect();
    keys.extend([None, Some(b"plain".to_vec())]);
    let value = library.encode(1, &one);
    let records = keys.iter().map(|key| Record { key: key.as_deref(), value: Some(&value), ..Record::default() });
    let steps = "input.key = 'registry'\nsteps = [{ filter = '__key.id = 2' }, { select = ['id'] }, { with_columns = { id = '__key.id' } }]";
    let mut outcomes = library.run_batch(steps, batch_of_records(records.collect()));
    assert!(outcomes.pop().unwrap().as_str().unwrap().starts_with("the key cannot be read"));
    assert_eq!(Json::from(outcomes), json!([null, { "id": 2 }, null, { "id": 2 }, null, { "id": 2 }, null]));

    let bare = library.encode(library.add("orders-key", Format::Avro, "\"string\""), &json!("k"));
    for (format, key) in [("registry", &bare[..]), ("string", b"k")] {
        let batch = batch_of_records(vec![Record { key: Some(key), value: Some(&value), ..Record::default() }]);
        let outcomes = library
            .run_batch(&format!("input.key = '{format}'\nsteps = [{{ filter = \"upper(__key) = 'K'\" }}]"), batch);
        assert_eq!(outcomes, std::slice::from_ref(&one));
    }
}

//! Schema evolution, lookups that are pending, and unusual schemas.

use super::*;

fn evolved() -> Schemas {
    let address = |fields: &[Json]| field("address", json!(["null", record("Address", fields)]));
    let city = field("city", json!("string"));
    let zip = json!({ "name": "zip", "type": "string", "default": "none" });
    Schemas::of(&[
        json!([field("mail", json!("string")), address(std::slice::from_ref(&city))]),
        json!([{ "name": "tier", "type": "int", "default": 3 }, { "name": "email", "type": "string", "aliases": ["mail"] }, address(&[city, zip])]),
    ])
}

#[test]
fn a_column_that_the_writer_lacks_follows_the_latest_schema() {
    let rows = [json!({ "mail": "a", "address": { "city": "Ulm" } }), json!({ "mail": "b", "address": null })];
    for condition in ["tier = 3 AND email = 'a'", "address.zip = 'none'"] {
        assert_eq!(
            evolved().run(&format!("{{ filter = \"{condition}\" }}"), &rows),
            [rows[0].clone(), Json::Null],
            "{condition}"
        );
    }
    assert_eq!(
        evolved().run("{ filter = 'maill IS NULL' }", &rows[..1]),
        ["the schema has no column `maill` (did you mean `mail`?)"]
    );
}

#[test]
fn mixed_schemas_keep_their_order_and_a_mask_follows_aliases() {
    let schemas = evolved();
    let row = |id, mail: &str| {
        if id == 1 {
            json!({ "mail": mail, "address": null })
        } else {
            json!({ "tier": 1, "email": mail, "address": null })
        }
    };
    let values = [(1, "a"), (2, "bb"), (2, "ccc"), (1, "dddd")].map(|(id, mail)| schemas.encode(id, row(id, mail)));
    assert_eq!(
        schemas.run_encoded("{ mask = { columns = ['mail'] } }", &values),
        [row(1, "*"), row(2, "**"), row(2, "***"), row(1, "****")]
    );
}

#[test]
fn records_wait_for_the_registry_and_never_become_bad() {
    let mut schemas = evolved();
    let chain = chain("on_error = 'skip'\nsteps = [{ validate = true }, { filter = 'tier > 0' }]");
    let input =
        BatchInput::new(batch_of(&[schemas.encode(1, json!({ "mail": "a", "address": null }))]), 0, Mode::Produce);
    let subject = || "orders-value".into();
    for lookup in [
        Lookup::Schema(SchemaRef::Id(1), Some(subject())),
        Lookup::Latest(subject()),
        Lookup::Under(SchemaRef::Id(1), subject()),
    ] {
        schemas.unresolved = vec![lookup.clone()];
        let mut result = schemas.rewrite_all(&chain, std::slice::from_ref(&input));
        assert_eq!(result.lookups, schemas.unresolved);
        assert_eq!(
            result.outputs.remove(0).unwrap().blocked,
            [BlockedRecord { position: 0, reason: BlockReason::Waiting(lookup) }]
        );
    }
}

#[test]
fn validate_checks_all_text_and_the_subject() {
    let mut schemas = numbered();
    let step = "{ validate = true }";
    let values = [number(&schemas, 1), vec![0, 0, 0, 0, 1, 2, 2, 0xff]];
    let not_text = json!("the value does not decode under its schema: a string is not UTF-8");
    assert_eq!(schemas.run_encoded(step, &values), [schemas.decode(&values[0]), not_text]);
    schemas.unregistered = vec![1];
    assert_eq!(schemas.run_encoded(step, &values[..1]), ["schema 1 is not registered under the subject orders-value"]);
}

#[test]
fn a_value_that_is_not_a_record_is_read_as_the_column_value() {
    let mut schemas = Schemas::default();
    for (id, text) in [(1, "\"string\""), (2, "\"bytes\"")] {
        schemas.registered.insert(id, avro(id, text));
    }
    // Top-level bytes have no length.
    let batch = batch_of(&[b"\0\0\0\0\x01\x04ab".to_vec(), b"\0\0\0\0\x02ab".to_vec()]);
    let chain = chain("steps = [{ with_columns = { value = \"upper(CAST(value AS VARCHAR)) || '!'\" } }]");
    let expected = [(0, Some(b"\0\0\0\0\x01\x06AB!".to_vec())), (1, Some(b"\0\0\0\0\x02AB!".to_vec()))];
    assert_eq!(values_of(schemas.rewrite(&chain, batch, Mode::Produce).batch.as_ref()), expected);
}

#[test]
fn a_format_that_weir_cannot_read_fails_whatever_the_policy() {
    let mut schemas = Schemas::default();
    schemas.registered.insert(1, Registered::new(Some(1), Err("its type is THRIFT".to_owned())));
    let chain = chain("on_error = 'skip'\nsteps = [{ filter = 'n > 0' }]");
    assert_eq!(schemas.rewrite(&chain, batch_of(&[vec![0, 0, 0, 0, 1, 0]]), Mode::Produce).blocked.len(), 1);
}

#[test]
fn one_field_cannot_be_set_under_two_names() {
    let schemas = evolved();
    let row = json!({ "tier": 1, "email": "a", "address": null });
    let outcomes =
        schemas.run_encoded("{ with_columns = { email = 'tier', mail = 'tier + 1' } }", &[schemas.encode(2, row)]);
    assert_eq!(outcomes, ["`email` is set twice, once under an alias"]);
}

#[test]
fn select_takes_a_column_by_its_alias() {
    let schemas = evolved();
    let value = schemas.encode(2, json!({ "tier": 1, "email": "a", "address": null }));
    assert_eq!(
        schemas.run_encoded("{ select = ['tier', 'mail', 'address'] }", std::slice::from_ref(&value)),
        [schemas.decode(&value)]
    );
}

#[test]
fn a_record_that_expands_when_read_or_masked_is_held_to_the_limit() {
    let wide = record("Wide", &(0..20).map(|index| field(&format!("f{index}"), json!("long"))).collect::<Vec<_>>());
    let item = record("Item", &[field("sku", json!("string")), field("wide", json!(["null", wide]))]);
    let schemas = Schemas::of(&[json!([field("items", json!({ "type": "array", "items": item }))])]);
    let input = |items: usize| {
        let mut value = vec![0, 0, 0, 0, 1];
        crate::wire::varint::write(&mut value, items as i64);
        value.resize(value.len() + items * 2 + 1, 0);
        BatchInput::new(batch_of(&[value]), 0, Mode::Produce)
    };
    let context = RequestContext { catalog: &schemas, client_id: b"", now: 0 };
    for step in [
        "mask = { columns = ['items'], with = 'hmac', key = 'k' }",
        "mask = { columns = ['items.sku'] }",
        "filter = 'items IS NULL'",
    ] {
        let chain = chain(&format!("steps = [{{ {step} }}]"));
        let inputs = [input(1), input(10_000)];
        let errors = |inputs: &[BatchInput], total| {
            let outputs = chain.rewrite(inputs, context, Budget { total, batch_limit: 1 << 16 }).outputs;
            outputs.into_iter().map(|output| output.err()).collect::<Vec<_>>()
        };
        assert_eq!(errors(&inputs, 1 << 15), [], "{step}");
        assert_eq!(errors(&inputs, 1 << 16), [None], "{step}");
        assert_eq!(errors(&inputs[1..], 1 << 16), [Some(crate::wire::batch::BatchError::TooLarge)], "{step}");
    }
}

#[test]
fn a_waiting_record_counts_in_no_pipeline() {
    let mut schemas = numbered();
    schemas.unresolved = vec![Lookup::Schema(SchemaRef::Id(1), Some("orders-value".into()))];
    let chain = chain(&format!(
        "mode = 'observe'\nsteps = [{{ filter = 'false' }}]\n{}steps = [{{ filter = 'n > 0' }}]",
        PIPELINE.replace("'p'", "'q'")
    ));
    let counts = schemas.rewrite(&chain, batch_of(&[number(&schemas, 1)]), Mode::Fetch { from: 0 }).counts;
    assert_eq!((counts.entered, counts.rejected.len()), (0, 0));
}

#[test]
fn a_short_schema_cannot_fill_memory_with_names_or_tags() {
    let tagged = json!({ "type": "record", "name": "R", "confluent:tags": Vec::from_iter((0..65).map(|tag| tag.to_string())), "fields": [field("f", json!("int"))] });
    for text in [tagged, record(&"n".repeat(1025), &[])] {
        assert!(avro(1, &text.to_string()).parsed.is_err());
    }
}

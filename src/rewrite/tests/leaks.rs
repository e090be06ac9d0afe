//! Hidden values that stay in a key or a header.

use super::keys::{HMAC, KIM, bytes, driver, hmac, json_pipeline, key_schemas, parse, send, send_to, with_steps};
use super::*;
use crate::testing::{Driver, Schema};

const MASK: &str = "{ mask.columns = 'email' }";

fn leaks(result: Result<Json, String>) -> bool {
    result.inspect_err(|error| assert!(error.contains("is still in") && !error.contains(KIM), "{error}")).is_err()
}

#[test]
fn every_hiding_step_in_every_format_rejects_a_copy_in_the_key_or_a_header() {
    for step in [MASK, "{ drop = 'email' }", "{ encrypt = { columns = 'email', key = 'k' } }", "{ mask.except = 'id' }"]
    {
        for schema in key_schemas() {
            let mut driver = driver(&format!("{PIPELINE}steps = [{step}]"));
            driver.write_with("orders", &schema).unwrap();
            let in_key = send(&mut driver, json!({ "email": KIM, "id": 1, "__key": format!("eu/{KIM}") })).unwrap_err();
            assert!(in_key.contains("`__key`") && in_key.contains("allow_clear"), "{in_key}");
            let headers = json!({ "old-key": r#"{"email":"kim\u0040example.org"}"# });
            let in_header = send(&mut driver, json!({ "email": KIM, "id": 1, "__headers": headers })).unwrap_err();
            assert!(in_header.contains("`__headers.old-key`") && in_header.contains("select_headers"), "{in_header}");
            assert!(!leaks(send(&mut driver, json!({ "email": KIM, "id": 1, "__key": "order-7" }))));
        }
    }
    assert!(!leaks(send(
        &mut with_steps("produce", "{ select = 'id' }"),
        json!({ "email": KIM, "id": 1, "__key": KIM })
    )));
}

#[test]
fn short_values_leak_only_under_their_own_name() {
    for schema in key_schemas() {
        let mut driver =
            with_steps("produce", "{ mask = { columns = ['id', 'pin', 'vip', 'email'], optional = true } }");
        driver.register("orders-key", &schema).unwrap();
        for (mut row, expected) in [
            (json!({ "id": 7 }), true),
            (json!({ "id": "7" }), true),
            (json!({ "email": "a@b.c" }), true),
            (json!({ "id": 8, "pin": 7, "email": "a@b" }), false),
            (json!({ "pin": 12, "__headers": { "pin": "12" } }), true),
            (json!({ "pin": 12, "__headers": { "retries": "12" } }), false),
            (json!({ "vip": true, "__headers": { "old": r#"{"vip":true}"# } }), true),
            (json!({ "vip": true, "__headers": { "sampled": "true" } }), false),
        ] {
            row["__key"] = json!({ "email": "a@b.c", "id": 7 });
            assert_eq!(leaks(send(&mut driver, row.clone())), expected, "{row}");
        }
    }
}

#[test]
fn a_long_number_is_found_in_a_binary_or_prefixed_key_under_any_name() {
    let row = |key: Json| json!({ "account": 987_654_321, "__key": key });
    let mut driver = with_steps("produce", "{ drop = 'account' }");
    assert!(leaks(send(&mut driver, row(bytes(987_654_321_i64.to_be_bytes())))));
    assert!(!leaks(send(&mut driver, row(bytes(987_654_322_i64.to_be_bytes())))));
    for schema in key_schemas() {
        driver.register("orders-key", &schema).unwrap();
        assert!(leaks(send(&mut driver, row(json!({ "email": "", "id": 987_654_321 })))));
    }
}

#[test]
fn what_a_mask_leaves_as_it_is_does_not_leak() {
    let status = json!({ "type": "enum", "name": "Status", "symbols": ["UNKNOWN", "VIP"] });
    let fields = [field("card", json!("string")), field("n", json!("int")), field("status", status)];
    let schema = Schema::avro(&record("Row", &fields).to_string()).unwrap();
    let mut driver = driver(&format!("{PIPELINE}steps = [{{ mask = {{ except = [], keep_last = 4 }} }}]"));
    driver.write_with("orders", &schema).unwrap();
    driver.register("orders-key", &schema).unwrap();
    for (status, expected) in [("UNKNOWN", false), ("VIP", true)] {
        let mut row = json!({ "card": "************1111", "n": 0, "status": status });
        row["__key"] = row.clone();
        assert_eq!(leaks(send(&mut driver, row)), expected);
    }
}

#[test]
fn allow_clear_covers_only_the_paths_that_it_names_and_its_own_step() {
    let run = |step: &str, mut row: Json| {
        row["email"] = json!(KIM);
        leaks(send(&mut with_steps("produce", step), row))
    };
    for step in [
        "{ mask = { columns = 'email', allow_clear = ['__key', '__headers.a.*'] } }",
        "{ drop = 'email', allow_clear = ['__key', '__headers.a.*'] }",
    ] {
        assert!(!run(step, json!({ "__key": KIM, "__headers": { "a.b": KIM } })));
        assert!(run(step, json!({ "__headers": { "b": KIM } })));
    }
    assert!(run("{ drop = 'copy', allow_clear = '__key' }, { drop = 'email' }", json!({ "copy": KIM, "__key": KIM })));
    let step = "{ drop = 'email', allow_clear = '__key.email' }";
    assert!(!run(step, json!({ "__key": { "email": KIM } })));
    assert!(!run(step, json!({ "__key": { "schema": { "name": KIM }, "payload": { "email": KIM } } })));
    assert!(run(step, json!({ "__key": { "email": KIM, "copy": KIM } })));
    assert!(run(step, json!({ "__key": KIM })));
    for schema in key_schemas() {
        for (allowed, expected) in [("__key.email", false), ("__key.id", true)] {
            let mut driver = with_steps("produce", &format!("{{ drop = 'email', allow_clear = '{allowed}' }}"));
            driver.register("orders-key", &schema).unwrap();
            assert_eq!(leaks(send(&mut driver, json!({ "email": KIM, "__key": { "email": KIM, "id": 1 } }))), expected);
        }
    }
}

#[test]
fn records_are_checked_for_leaks_at_the_end_of_the_chain() {
    let row = || json!({ "email": KIM, "__key": KIM });
    let mask = json_pipeline("p", "produce", &format!("steps = [{MASK}]"));
    let hash = format!("steps = [{{ mask = {{ columns = '__key', {HMAC} }} }}]");
    let then = |on: &str, rest: &str| driver(&format!("{mask}{}", json_pipeline("q", on, rest)));
    assert_eq!(send(&mut then("produce", &hash), row()).unwrap()["__key"], hmac(KIM));
    assert!(
        send(&mut then("produce", &format!("mode = 'observe'\n{hash}")), row()).unwrap_err().contains("pipeline p,")
    );
    assert!(leaks(send(&mut then("fetch", &hash), row())));

    let keyless = || json!({ "email": KIM, "login": KIM });
    assert!(leaks(send(&mut then("produce", "steps = [{ set_headers.to = 'login' }]"), keyless())));
    let copied = format!("{{ set_headers.to = 'email' }}, {MASK}");
    assert!(leaks(send(&mut with_steps("produce", &copied), keyless())));
    assert!(!leaks(send(&mut with_steps("produce", &format!("{copied}, {{ select_headers = [] }}")), keyless())));
}

#[test]
fn side_outputs_are_checked_for_leaks_as_they_are_written() {
    let row = || json!({ "email": KIM, "__key": KIM });
    let hash = format!("{{ mask = {{ columns = '__key', {HMAC} }} }}");
    let divert = "{ divert = { when = 'true', topic = 'other' } }";
    assert!(send_to(&mut with_steps("produce", &format!("{MASK}, {hash}, {divert}")), "other", row()).is_ok());
    let mut early = with_steps("produce", &format!("{MASK}, {divert}"));
    assert!(leaks(send_to(&mut early, "other", row())) && early.rows("other").is_empty());

    let mask = json_pipeline("p", "produce", &format!("steps = [{MASK}]"));
    for (raw, dead_letters) in [(false, 0), (true, 1)] {
        let rest = format!(
            "on_error = 'dead-letter'\ndead_letter_topic = 'dead'\ndead_letter_raw = {raw}\nsteps = [{{ require = 'false' }}]"
        );
        let mut driver = driver(&format!("{mask}{}", json_pipeline("q", "produce", &rest)));
        assert_eq!(send(&mut driver, row()).unwrap_err().contains("is still in"), !raw);
        assert_eq!(driver.rows("dead").len(), dead_letters);
    }
}

#[test]
fn a_leak_follows_the_hiding_steps_policy_and_counts_in_its_pipeline_alone() {
    let schemas = numbered();
    let values =
        ["4111222233334444", "5111222233334444"].map(|card| schemas.encode(1, json!({ "n": 1, "card": card })));
    let records =
        values.iter().map(|value| Record { key: Some(b"4111222233334444"), value: Some(value), ..Record::default() });
    let batch = batch_of_records(records.collect());
    let later = format!("{}mode = 'observe'\nsteps = [{{ filter = 'false' }}]", PIPELINE.replace("'p'", "'q'"));
    for (settings, kept) in [("", 1), ("mode = 'observe'", 2)] {
        let own = "dead_letter_topic = 'dead'\ndead_letter_raw = true\nsteps = [{ mask.columns = 'card', on_error = 'dead-letter' }]";
        let (all, metrics) = pipelines(&format!("{PIPELINE}{settings}\n{own}\n{later}"));
        let chain = all.chain("app", Direction::Produce, &"orders".into(), None).unwrap();
        let output = schemas.rewrite(&chain, batch.clone(), Mode::Produce);
        assert_eq!(values_of(output.batch.as_ref()).len(), kept);
        let dead_letters: Vec<_> = output.side.iter().map(|side| side.record().value.unwrap()).collect();
        assert_eq!(dead_letters, values[..2 - kept]);
        chain.count(&output.counts);
        let count = |pipeline, outcome| metrics.records.with_label_values(&[pipeline, outcome]).get();
        assert_eq!([count("p", "dead_lettered"), count("p", "kept"), count("q", "dropped")], [1, 1, kept as u64]);
    }
}

#[test]
fn debeziums_other_key_leaks_where_the_key_is_hidden() {
    let mask = format!("{{ mask = {{ columns = ['after.email', '__key.email'], {HMAC} }} }}");
    let row = |old: &str| json!({ "after": { "email": KIM }, "__key": { "email": KIM }, "__headers": { "__debezium.oldkey": old } });
    assert!(leaks(send(&mut with_steps("produce", &mask), row(r#"{"email":"old@example.org"}"#))));
    assert!(!leaks(send(&mut with_steps("produce", &mask), row(r#"{"id":1}"#))));
    let mut dropping = with_steps("produce", &format!("{mask}, {{ drop = '__headers.__debezium.*' }}"));
    assert!(!leaks(send(&mut dropping, row(r#"{"email":"old@example.org"}"#))));
}

#[test]
fn arrow_streams_carry_no_hidden_value_in_or_out() {
    let [schema, ..] = key_schemas();
    let hashed = format!("{{ mask = {{ columns = ['email', '__key'], {HMAC} }} }}");
    for (on, formats) in [
        ("fetch", "output.format = 'arrow'"),
        ("fetch", "input.format = 'arrow'"),
        ("produce", "input.format = 'arrow'\noutput.format = 'json'"),
    ] {
        for (step, expected) in [(MASK, true), (&hashed, false)] {
            let mut driver = driver(&format!("{}{formats}\nsteps = [{step}]", PIPELINE.replace("produce", on)));
            driver.write_with("orders", &schema).unwrap();
            assert_eq!(leaks(send(&mut driver, json!({ "email": KIM, "id": 1, "__key": KIM }))), expected, "{formats}");
        }
    }
}

#[test]
fn a_topology_is_checked_for_leaks_in_what_it_writes() {
    let run = |steps: &str, middle: &str| {
        let source =
            format!("{{ name = 'a', source = {{ topics = 'orders', input.format = 'json' }}, steps = [{steps}] }}");
        let sink = "{ name = 'c', from = 'b', sink = { topic = 'out', format = 'json' } }";
        let nodes = format!("{source}, {{ name = 'b', from = 'a', {middle} }}, {sink}");
        let config = parse(&format!("[[topology]]\nname = 't'\non_error = 'skip'\nnode = [{nodes}]")).unwrap();
        send_to(&mut Driver::topology(&config, "t").unwrap(), "out", json!({ "email": KIM, "__key": KIM }))
    };
    assert!(leaks(run(MASK, "steps = [{ filter = 'true' }]")));
    let hashed = run(MASK, &format!("steps = [{{ mask = {{ columns = '__key', {HMAC} }} }}]"));
    assert_eq!(hashed.unwrap()["__key"], hmac(KIM));
    assert!(!leaks(run(MASK, "group_by = { keys = { all = '1' }, aggregates.n = 'count(*)' }")));
}

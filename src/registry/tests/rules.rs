//! No clear text is written under a schema whose rules promise ciphertext.

use super::served::{RecordResult, row, run, strings};
use super::*;
use crate::rewrite::tests::pipelines;

fn encrypting() -> Value {
    json!({ "domainRules": [{ "name": "seal", "type": "ENCRYPT", "mode": "WRITEREAD", "tags": ["PII"] }] })
}

fn encrypting_payload() -> Value {
    json!({ "encodingRules": [{ "name": "seal", "type": "ENCRYPT_PAYLOAD", "mode": "WRITEREAD" }] })
}

/// Starts a registry whose id 1 has `note`, and `card` with the tag `PII`.
async fn with_orders(rules: Value) -> MemoryRegistry {
    let server = MemoryRegistry::start().await.unwrap();
    post(&server, "orders-value", json!({ "schema": strings(&["note", "card!"]), "ruleSet": rules })).await;
    server
}

async fn order(server: &MemoryRegistry, keys: &str) -> RecordResult {
    run(&client(&server.url()).0, keys, &row(1, &["a", "b"])).await
}

#[track_caller]
fn assert_refused(result: RecordResult, part: &str) {
    assert!(result.as_ref().is_err_and(|message| message.contains(part)), "{result:?}");
}

#[tokio::test]
async fn a_field_that_the_producer_encrypted_is_not_overwritten() {
    let server = with_orders(encrypting()).await;
    let key = "[keys.k]\nsecrets = 'AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8='";
    for step in [
        "mask = { columns = ['card'] }",
        "mask = { tags = ['PII'], with = 'hmac', key = 'k' }",
        "mask = { except = ['note'] }",
        "with_columns = { card = 'note' }",
        "encrypt = { columns = ['c*'], key = 'k' }",
    ] {
        let keys = format!("steps = [{{ {step} }}]\n{key}");
        assert_refused(order(&server, &keys).await, "promises ciphertext in `card`, which a step overwrites");
    }
    let diverts = "steps = [{ mask = { columns = ['card'] } }, { divert = { when = 'true', topic = 'aside' } }]";
    assert_refused(order(&server, diverts).await, "which a step overwrites");
}

#[tokio::test]
async fn ciphertext_passes_unchanged_or_leaves_the_rule_behind() {
    let server = with_orders(encrypting()).await;
    let in_subject = "output.subject = 'orders-value'";
    for (keys, expected) in [
        ("steps = [{ mask = { columns = ['note'] } }]".to_owned(), row(1, &["*", "b"])),
        ("output.register = 'latest'\noutput.strategy = 'topic'".to_owned(), row(1, &["a", "b"])),
        (format!("{in_subject}\nsteps = [{{ drop = ['note'] }}]"), row(2, &["b"])),
        (format!("{in_subject}\nsteps = [{{ drop = ['card'] }}]"), row(3, &["a"])),
        ("steps = [{ drop = ['note'] }, { mask = { columns = ['card'] } }]".to_owned(), row(4, &["*"])),
    ] {
        assert_eq!(order(&server, &keys).await, Ok(expected), "{keys}");
    }
    let masks = format!("{in_subject}\nsteps = [{{ drop = ['note'] }}, {{ mask = {{ columns = ['card'] }} }}]");
    assert_refused(order(&server, &masks).await, "which a step overwrites");
}

#[tokio::test]
async fn a_rule_that_does_not_run_promises_nothing() {
    let mut disabled = encrypting();
    disabled["domainRules"][0]["disabled"] = true.into();
    let mut nowhere = encrypting();
    nowhere["enableAt"] = "NONE".into();
    for rules in [disabled, nowhere, json!({ "domainRules": [{ "name": "check", "type": "CEL" }] })] {
        let server = with_orders(rules).await;
        assert_eq!(order(&server, "steps = [{ mask = { tags = ['PII'] } }]").await, Ok(row(1, &["a", "*"])));
    }
}

#[tokio::test]
async fn a_rule_with_no_tags_covers_all_text() {
    let server = with_orders(json!({ "domainRules": [{ "name": "seal", "type": "ENCRYPT" }] })).await;
    assert_refused(order(&server, "steps = [{ mask = { columns = ['note'] } }]").await, "ciphertext in `note`");
}

#[tokio::test]
async fn a_payload_that_is_ciphertext_is_not_read() {
    let server = with_orders(encrypting_payload()).await;
    assert_refused(order(&server, "steps = [{ filter = \"note = 'a'\" }]").await, "ENCRYPT_PAYLOAD");
}

#[tokio::test]
async fn nested_fields_are_covered_in_protobuf_and_json() {
    let proto = "syntax = 'proto3'; message R { C c = 1; string note = 2; } message C { string card = 1; }";
    let text = json!({ "type": "string" });
    let inner = json!({ "type": "object", "properties": { "card": text } });
    let json = json!({ "type": "object", "properties": { "c": inner, "note": text } }).to_string();
    for (format, schema, datum) in [
        ("PROTOBUF", proto, &b"\0\x0a\x03\x0a\x01b\x12\x01a"[..]),
        ("JSON", &json, br#"{"c":{"card":"b"},"note":"a"}"#),
    ] {
        let server = MemoryRegistry::start().await.unwrap();
        let metadata = json!({ "tags": { "**.card": ["PII"] } });
        let body = json!({ "schemaType": format, "schema": schema, "metadata": metadata, "ruleSet": encrypting() });
        post(&server, "orders-value", body).await;
        let registry = client(&server.url()).0;
        let value = [&row(1, &[])[..], datum].concat();
        let mask = async |column: &str| {
            run(&registry, &format!("steps = [{{ mask = {{ columns = ['{column}'] }} }}]"), &value).await
        };
        for column in ["c", "c.card", "**.card"] {
            assert_refused(mask(column).await, "ciphertext in `card`");
        }
        assert!(mask("note").await.is_ok_and(|masked| masked.contains(&b'*')), "{format}");
    }
}

/// Returns what `weir check --online` says of the pipeline, if anything.
async fn predicted_problem(server: &MemoryRegistry, keys: &str) -> Option<Arc<str>> {
    let registry = client(&server.url()).0;
    let (pipelines, _) = pipelines(&format!("[[pipeline]]\nname = 'p'\non = 'produce'\ntopics = ['orders']\n{keys}"));
    let pipeline = pipelines.iter().next().unwrap();
    loop {
        let mut description = pipeline.describe("orders", None, &registry);
        if registry.resolve(&description.lookups, true).await {
            continue;
        }
        let Some(derived) = description.derived.pop() else { return description.problems.pop().map(|(_, why)| why) };
        return derived.refusal(&found(registry.preview(&derived.source, &derived.subject, 99).await));
    }
}

#[tokio::test]
async fn clear_text_never_gets_an_id_that_inherits_a_rule() {
    let drops = "output.subject = 'out'\nsteps = [{ drop = ['note'] }]";
    let looks_up = format!("output.register = 'lookup'\n{drops}");
    let converts = "output = { subject = 'out', register = 'latest' }";
    for (rules, part) in
        [(encrypting(), "ciphertext in `card`, and the record brings none"), (encrypting_payload(), "ENCRYPT_PAYLOAD")]
    {
        for (method, path, body) in [
            (Method::POST, "/subjects/out/versions", json!({ "schema": strings(&["other"]), "ruleSet": rules })),
            (Method::PUT, "/config/out", json!({ "defaultRuleSet": rules })),
            (Method::PUT, "/config", json!({ "overrideRuleSet": rules })),
        ] {
            let server = with_orders(Value::Null).await;
            assert_eq!(predicted_problem(&server, drops).await, None);
            assert_eq!(call(&server, method, path, body).await.0, 200);
            for keys in [drops, &looks_up, converts] {
                assert!(predicted_problem(&server, keys).await.is_some_and(|why| why.contains(part)), "{path}: {keys}");
                assert_refused(order(&server, keys).await, part);
            }
        }
    }
}

#[tokio::test]
async fn an_added_column_is_clear_text_but_one_that_stays_null_is_not() {
    let server = with_orders(Value::Null).await;
    let iban = json!({ "name": "iban", "type": ["null", "string"], "default": null, "confluent:tags": ["PII"] });
    let schema = json!({ "type": "record", "name": "Row", "fields": [{ "name": "note", "type": "string" }, iban] });
    post(&server, "out", json!({ "schema": schema.to_string(), "ruleSet": encrypting() })).await;
    let converts = "output = { subject = 'out', register = 'latest' }";
    assert_eq!(order(&server, converts).await, Ok([row(2, &["a"]), vec![0]].concat()));
    let adds = format!("{converts}\nsteps = [{{ with_columns = {{ iban = 'card' }} }}]");
    assert_refused(order(&server, &adds).await, "ciphertext in `iban`");
}

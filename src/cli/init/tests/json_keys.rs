use serde_json::json;

use super::*;

#[test]
fn keys_are_inferred_and_values_stay_out() {
    let draft = draft_of_sample(&[
        json!({ "id": 987654, "user": { "name": "Quentin", "tier": "gold" }, "items": [{ "sku": "K-9" }], "note": null }),
        json!({ "id": 987655, "user": { "name": "Quentin", "tier": "gold" }, "items": [], "clientIp": "10.1.2.3" }),
    ]);
    assert_eq!(listed(&draft), ["id", "user", "user.name", "user.tier", "items", "items.sku", "note", "clientIp"]);
    for value in ["98765", "Quentin", "gold", "K-9", "10.1.2.3"] {
        assert!(!draft.text.contains(value), "{}", draft.text);
    }
    assert!(draft.schema_files.is_empty());
    // A record need not have every key that the sample had.
    assert_eq!(output(&draft, None, json!({ "clientIp": "::1" })), json!({ "clientIp": "***" }));
}

#[test]
fn keys_that_are_data_become_a_wildcard() {
    let entry = json!({ "phone": "555" });
    let samples = [
        vec![json!({ "m": { "quentin@example.com": entry } })],
        vec![json!({ "m": { "quentin-48213": entry, "quentin": { "phone": "555", "vip": true } } })],
        vec![json!({ "m": { "Quentin Roe": entry } })],
        vec![json!({ "m": { "quentin": entry, "quentina": entry } })],
        vec![json!({ "m": { "quentin": entry } }), json!({ "m": { "quentina": entry } })],
        vec![json!({ "m": { "quentin": entry }, "who": "quentin" })],
    ];
    for sample in samples {
        let draft = draft_of_sample(&sample);
        assert!(!draft.text.to_lowercase().contains("quentin"), "{}", draft.text);
        let row = |phone| json!({ "m": { "zoe": { "phone": phone } } });
        assert_eq!(output(&draft, None, row("555")), row("***"));
    }
}

#[test]
fn data_keys_of_plain_values_and_of_whole_records_stay_out_too() {
    let many: Vec<_> = ('a'..='z')
        .flat_map(|first| ["x", "y"].map(|last| json!({ "kind": "count", format!("quentin{first}{last}"): 1 })))
        .collect();
    let samples = [
        vec![json!({ "totals_by_user": { "quentin": 1 } })],
        vec![json!({ "scores": { "quentin": 1, "quentina": 2 } }), json!({ "scores": { "quentino": 3 } })],
        vec![json!({ "quentin@example.com": 1, "id": 2 })],
        vec![json!({ "quentin": 1 }), json!({ "quentina": "2" })],
        many,
    ];
    for sample in samples {
        let draft = draft_of_sample(&sample);
        assert!(!draft.text.contains("quentin"), "{}", draft.text);
    }
}

#[test]
fn debeziums_json_keeps_its_column_names() {
    let row = json!({ "sku": "a", "email": "b" });
    let schema = json!({ "fields": [{ "field": "sku" }, { "field": "email" }], "name": "shop.Envelope" });
    let event = |before: &Value| json!({ "schema": schema, "payload": { "before": before, "after": row, "op": "u" } });
    let draft = draft_of_sample(&[event(&row), event(&Value::Null)]);
    assert_eq!(draft.summary, "masks payload.before.email, payload.after.email");
    assert!(listed(&draft).contains(&"payload.after.sku"));
}

#[test]
fn a_value_may_be_a_list() {
    let draft = draft_of_sample(&[json!([{ "email": "a@b" }])]);
    assert_eq!(test_rows(&draft)[1], json!({ "__value": [{ "email": "***********************" }] }));
}

#[test]
fn plain_json_under_a_subject_gets_its_tags_and_its_undeclared_keys() {
    let schema = json!({ "properties": { "note": { "type": "string", "confluent:tags": ["PII"] } } }).to_string();
    let sample = crate::cli::init::json_keys::infer_schema(&[json!({ "note": "a", "email": "b" })]);
    let survey = Survey { plain_json: Some(sample), ..empty_survey() };
    let draft = draft_with_subject(survey, registered(Format::Json, &schema, &[]));
    assert!(draft.text.contains(r#"input = { format = ["registry", "json"], subject = "orders-value" }"#));
    assert_eq!(draft.summary, "masks email, the tag PII");
}

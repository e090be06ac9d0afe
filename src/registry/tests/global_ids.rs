//! Apicurio's global ids, which differ from those of its Confluent API.

use super::*;

const OWN: &str = "GET /apis/registry/v2";

/// Starts an Apicurio in which version 3 of `orders-value` has the content id 1 and the global id 7.
async fn apicurio(references: Value) -> (Scripted, Registry) {
    let server = Scripted::start(move |request| {
        let version = json!({ "subject": "orders-value", "version": 3, "id": 1, "schema": LONG });
        let body = match request.line.strip_prefix(OWN).unwrap_or(&request.line) {
            "/search/artifacts" if request.query == "globalId=7" => {
                json!({ "artifacts": [{ "id": "orders-value", "type": "AVRO" }] })
            }
            "/search/artifacts" => json!({ "artifacts": [] }),
            "/ids/globalIds/7" => json!("long"),
            "/ids/globalIds/7/references" => references.clone(),
            "/groups/default/artifacts/orders-value/versions/3/meta" => json!({ "globalId": 7, "contentId": 1 }),
            "GET /apis/ccompat/v7/subjects/orders-value/versions/latest" => version,
            "POST /apis/ccompat/v7/subjects/orders-value" => version,
            _ => return Some((404, Value::Null)),
        };
        Some((200, body))
    });
    let server = server.await;
    let registry = configured(&format!("{}/apis/ccompat/v7", server.url), "framing = 'apicurio-header'");
    (server, registry)
}

#[tokio::test]
async fn every_lookup_goes_by_the_global_id() {
    let (_server, registry) = apicurio(json!([])).await;
    let subject: Arc<str> = "orders-value".into();
    let lookups = [
        schema(7),
        Lookup::Under(SchemaRef::Id(7), subject.clone()),
        Lookup::Latest(subject.clone()),
        Lookup::Register { source: source(LONG), subject, is_own: false, for_connect: None },
    ];
    for lookup in lookups {
        let registered = found(registry.fetch(&lookup).await);
        assert!(registered.id == Some(7) && registered.parsed.is_ok(), "{lookup:?}");
    }
    assert!(matches!(registry.fetch(&schema(1)).await, Ok(LookupResult::Unknown)));
}

#[tokio::test]
async fn a_reference_into_another_group_is_not_taken_for_a_subject() {
    let reference = json!({ "name": "Other", "groupId": "shop", "artifactId": "orders-value", "version": "3" });
    let (_server, registry) = apicurio(json!([reference])).await;

    let why = found(registry.fetch(&schema(7)).await).parsed.clone().unwrap_err();

    assert_eq!(why, "its reference Other is no numbered version in the default group");
}

#[test]
fn only_apicurio_has_a_choice_of_ids() {
    let has_global_ids = |keys| config("http://r", keys, "test.toml").map(|config| config.has_global_ids);
    assert_eq!(has_global_ids("framing = 'apicurio-8-byte'"), Ok(true));
    assert_eq!(has_global_ids("framing = 'apicurio-8-byte'\nuse_id = 'contentId'"), Ok(false));
    assert_eq!(has_global_ids("framing = 'apicurio-4-byte'"), Ok(false));
    assert!(has_global_ids("use_id = 'globalId'").unwrap_err().contains("set `framing` too"));
}

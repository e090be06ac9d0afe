use super::*;

#[tokio::test]
async fn many_waiting_requests_cost_one_fetch() {
    let server = MemoryRegistry::start().await.unwrap();
    let (registry, metrics) = client(&server.url());
    let lookups = [schema(server.register("s", "\"long\""))];
    let resolved = futures_util::future::join_all((0..50).map(|_| registry.resolve(&lookups, true))).await;
    assert_eq!(resolved, [true; 50]);
    assert_eq!(metrics.registry_requests.with_label_values(&["found"]).get(), 1);
    drop(server);
    assert!(matches!(registry.result(&lookups[0]), Some(LookupResult::Found(_))));
}

#[tokio::test]
async fn only_the_registrys_own_word_makes_a_schema_unknown() {
    let server = MemoryRegistry::start().await.unwrap();
    assert!(matches!(client(&server.url()).0.fetch(&schema(9)).await, Ok(LookupResult::Unknown)));
    let (misdirected, _) = client(&format!("{}/wrong/path", server.url()));
    assert!(!misdirected.resolve(&[schema(9)], true).await);
}

#[tokio::test]
async fn the_next_url_is_tried_and_no_password_reaches_the_message() {
    let server = MemoryRegistry::start().await.unwrap();
    let wrong = format!("{}/wrong", server.url().replace("//", "//weir:hunter2@"));
    let (registry, _) = client(&format!("{wrong},{}", server.url()));
    assert!(matches!(registry.fetch(&schema(server.register("s", "\"long\""))).await, Ok(LookupResult::Found(_))));
    let message = client(&wrong).0.fetch(&schema(1)).await.unwrap_err().to_string();
    assert!(message.contains("404") && !message.contains("hunter2"), "{message}");
}

#[tokio::test]
async fn references_tags_and_subjects_are_followed() {
    let server = MemoryRegistry::start().await.unwrap();
    let (registry, _) = client(&server.url());
    let reference = |subject: &str| json!([{ "name": subject, "subject": subject, "version": 1 }]);
    server.register("types/a b?", &record("shop.A", "string"));
    post(&server, "b", json!({ "schema": record("shop.B", "A"), "references": reference("types/a b?") })).await;
    let tags = json!({ "tags": { "**.A.x": ["PII"], "*.x": ["NEVER"] } });
    post(&server, "c", json!({ "schema": record("C", "shop.B"), "references": reference("b"), "metadata": tags }))
        .await;

    let Ok(LookupResult::Found(latest)) = registry.fetch(&Lookup::Latest("c".into())).await else { panic!() };
    assert_eq!(
        latest.parsed.as_ref().unwrap().at(&[]).unwrap().resolve(&["x", "x", "x"].map(String::from))[2][0].tags,
        ["PII".into()]
    );
    assert!(matches!(registry.fetch(&Lookup::Under(SchemaRef::Id(3), "c".into())).await, Ok(LookupResult::Found(_))));
    assert!(matches!(registry.fetch(&Lookup::Under(SchemaRef::Id(3), "b".into())).await, Ok(LookupResult::Unknown)));
}

#[tokio::test]
async fn a_rule_that_encrypts_the_payload_is_noted() {
    let server = MemoryRegistry::start().await.unwrap();
    let rules = json!({ "encodingRules": [{ "name": "seal", "type": "ENCRYPT_PAYLOAD" }] });
    post(&server, "s", json!({ "schema": LONG, "ruleSet": rules })).await;
    let sealed = found(client(&server.url()).0.fetch(&schema(1)).await);
    assert!(sealed.encryption.of_payload);
}

#[tokio::test]
async fn ids_subjects_guids_and_references_stay_in_their_context() {
    let server = MemoryRegistry::start().await.unwrap();
    let outer = json!({ "schema": record("B", "A"), "references": [{ "name": "A", "subject": "a", "version": 1 }] });
    let mut guids = Vec::new();
    for (prefix, ty) in [("", "long"), (":.eu:", "string")] {
        guids.push(guid(&post(&server, &format!("{prefix}a"), json!({ "schema": record("A", ty) })).await));
        guids.push(guid(&post(&server, &format!("{prefix}b"), outer.clone()).await));
    }
    let by_key = configured(&server.url(), "context = '.eu'");
    for registry in [by_key, client(&format!("{}/contexts/.eu", server.url())).0] {
        let under = |schema| Lookup::Under(schema, "b".into());
        let latest = Lookup::Latest("b".into());
        for lookup in [schema(2), latest, Lookup::Schema(guids[3], None), under(SchemaRef::Id(2)), under(guids[3])] {
            let read = found(registry.fetch(&lookup).await).parsed.as_ref().unwrap().at(&[]).unwrap();
            assert_eq!(read[read.resolve(&["x", "x"].map(String::from))[1][0].ty].name, "string", "{lookup:?}");
        }
        for lookup in [Lookup::Schema(guids[0], None), under(guids[2]), Lookup::Under(SchemaRef::Id(2), ":.:b".into())]
        {
            assert!(matches!(registry.fetch(&lookup).await, Ok(LookupResult::Unknown)), "{lookup:?}");
        }
    }
}

#[tokio::test]
async fn a_registry_without_contexts_does_not_pass_its_own_schema_off() {
    let server = Scripted::start(|request| {
        if request.line.contains("/versions") {
            Some((200, json!([{ "subject": "s", "version": 1 }])))
        } else {
            Some((200, json!({ "schema": LONG })))
        }
    })
    .await;
    let registry = configured(&server.url, "context = '.eu'");
    for lookup in [schema(1), Lookup::Under(SchemaRef::Id(1), "s".into())] {
        assert!(registry.fetch(&lookup).await.unwrap_err().to_string().contains("remove `context`"));
    }
}

#[tokio::test]
async fn a_namesake_in_another_context_is_not_the_subject() {
    let server = Scripted::start(|_| Some((200, json!({ "schema": LONG, "id": 1, "subject": ":.eu:s" })))).await;
    for lookup in [Lookup::Latest("s".into()), Lookup::Version(source(LONG), "s".into())] {
        assert!(matches!(client(&server.url).0.fetch(&lookup).await, Ok(LookupResult::Unknown)));
    }
}

#[tokio::test]
async fn a_guid_is_unknown_to_a_registry_without_them_but_not_to_a_wrong_url() {
    let server =
        Scripted::start(|request| request.line.contains("guids").then(|| (404, json!({ "error_code": 0 })))).await;
    let guid = SchemaRef::Guid([7; 16]);
    for lookup in [Lookup::Schema(guid, None), Lookup::Under(guid, "s".into())] {
        assert!(matches!(client(&server.url).0.fetch(&lookup).await, Ok(LookupResult::Unknown)));
        assert!(client(&format!("{}/wrong", server.url)).0.fetch(&lookup).await.is_err());
    }
}

#[tokio::test]
async fn protobuf_text_is_served_as_a_descriptor_on_request() {
    use base64::Engine;
    use prost_reflect::prost::Message;

    let server = MemoryRegistry::start().await.unwrap();
    post(&server, "a", json!({ "schemaType": "PROTOBUF", "schema": "syntax = 'proto3'; message A {}" })).await;
    for (id, import) in [(2, ""), (3, "import 'confluent/meta.proto';")] {
        let text = format!(
            "syntax = 'proto3'; import 'a.proto'; {import} message B {{ map<string, A> m = 1; message C {{}} }}"
        );
        let references = json!([{ "name": "a.proto", "subject": "a", "version": 1 }]);
        post(&server, "b", json!({ "schemaType": "PROTOBUF", "schema": text, "references": references })).await;
        let response = call(&server, Method::GET, &format!("/schemas/ids/{id}?format=serialized"), Value::Null).await.1;
        let bytes = base64::prelude::BASE64_STANDARD.decode(response["schema"].as_str().unwrap()).unwrap();
        let file = prost_reflect::prost_types::FileDescriptorProto::decode(&*bytes).unwrap();
        assert_eq!(
            Vec::from_iter(file.message_type[0].nested_type.iter().map(|nested| nested.name())),
            ["C", "MEntry"]
        );
    }
}

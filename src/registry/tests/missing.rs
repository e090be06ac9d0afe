//! Registries whose "not found" is not the last word.

use super::*;

const CREDENTIALS: &str = "username = 'u'\npassword = 'p'";

fn not_found(code: u32) -> Option<(u16, Value)> {
    Some((404, json!({ "error_code": code })))
}

fn of_subject(id: u32) -> Lookup {
    Lookup::Schema(SchemaRef::Id(id), Some("s".into()))
}

async fn resolved(registry: &Registry, lookup: &Lookup) -> Option<LookupResult> {
    registry.resolve(std::slice::from_ref(lookup), true).await;
    registry.result(lookup)
}

#[tokio::test]
async fn a_node_that_is_behind_makes_nothing_unknown() {
    for lookup in [of_subject(1), Lookup::Latest("s".into()), Lookup::Under(SchemaRef::Id(1), "s".into())] {
        let first_request = std::sync::OnceLock::new();
        let is_behind = move || first_request.get_or_init(Instant::now).elapsed() < Duration::from_millis(300);
        let server = Scripted::start(move |_| not_found(40403).filter(|_| is_behind())).await;
        server.registry.register("s", LONG);
        assert!(matches!(resolved(&client(&server.url).0, &lookup).await, Some(LookupResult::Found(_))), "{lookup:?}");
    }
}

#[tokio::test]
async fn a_flood_of_made_up_ids_is_looked_up_once_each_but_a_new_id_is_still_waited_for() {
    let server =
        Scripted::start(|seen| not_found(40403).filter(|_| seen.line.ends_with("/2") && seen.repeats == 0)).await;
    server.registry.register("s", LONG);
    server.registry.register("t", "\"int\"");
    let (registry, _) = client(&server.url);
    assert!(registry.resolve(&Vec::from_iter((1000..1010).map(schema)), true).await);
    assert!(matches!(resolved(&registry, &schema(5000)).await, Some(LookupResult::Unknown)));
    assert_eq!(server.lines().iter().filter(|line| line.ends_with("/5000")).count(), 1);
    assert!(matches!(resolved(&registry, &schema(2)).await, Some(LookupResult::Found(_))));
}

#[tokio::test]
async fn a_404_counts_only_if_the_user_can_read_the_subject_as_with_karapace() {
    let karapace = |may_read: bool| {
        move |seen: &scripted::SeenRequest| match seen.line.as_str() {
            "GET /contexts" => Some((404, json!({ "detail": "Not Found" }))),
            "GET /subjects" if !may_read => Some((200, json!([]))),
            _ => not_found(40401).filter(|_| !may_read),
        }
    };
    for (may_read, lookup) in [(false, of_subject(1)), (false, schema(1)), (true, of_subject(9))] {
        let server = Scripted::start(karapace(may_read)).await;
        server.registry.register("s", LONG);
        let result = resolved(&configured(&server.url, CREDENTIALS), &lookup).await;
        assert_eq!(
            result.map(|result| matches!(result, LookupResult::Unknown)),
            may_read.then_some(true),
            "{lookup:?}"
        );
    }
}

#[tokio::test]
async fn a_403_is_unknown_if_the_subject_lacks_the_id_and_is_never_an_outage_as_with_redpanda() {
    let server = Scripted::start(|seen| seen.line.contains("/schemas/ids/").then_some((403, Value::Null))).await;
    server.registry.register("s", LONG);
    let registry = configured(&server.url, CREDENTIALS);
    assert!(matches!(resolved(&registry, &of_subject(9)).await, Some(LookupResult::Unknown)));
    assert!(resolved(&registry, &of_subject(1)).await.is_none());
    assert!(!registry.0.in_flight.is_down());
}

#[tokio::test]
async fn a_reference_that_may_not_be_read_makes_no_schema_unknown() {
    let server = Scripted::start(|seen| seen.line.contains("/subjects/a/").then_some((403, Value::Null))).await;
    server.registry.register("a", &record("A", "long"));
    let references = json!([{ "name": "A", "subject": "a", "version": 1 }]);
    post(&server.registry, "b", json!({ "schema": record("B", "A"), "references": references })).await;
    server.registry.register("s", LONG);
    assert!(resolved(&client(&server.url).0, &of_subject(2)).await.is_none());
}

#[tokio::test]
async fn a_reference_is_fetched_once_for_all_schemas_that_have_it() {
    let server = Scripted::start(|_| None).await;
    server.registry.register("a", &record("A", "long"));
    let registry = client(&server.url).0;
    let references = json!([{ "name": "A", "subject": "a", "version": 1 }]);
    for (name, id) in [("B", 2), ("C", 3)] {
        post(&server.registry, name, json!({ "schema": record(name, "A"), "references": references })).await;
        found(registry.fetch(&schema(id)).await);
    }
    assert_eq!(server.lines().iter().filter(|line| line.contains("/subjects/a/")).count(), 1);
}

#[tokio::test]
async fn a_schema_is_under_its_subject_after_a_soft_delete_and_under_an_alias() {
    let server = Scripted::start(|seen| match seen.line.as_str() {
        "GET /schemas/ids/1/versions" if !seen.query.contains("deleted=true") => Some((200, json!([]))),
        "GET /subjects/alias/versions/latest" => Some((200, json!({ "subject": "s", "id": 1, "schema": LONG }))),
        _ => None,
    })
    .await;
    server.registry.register("s", LONG);
    for subject in ["s", "alias"] {
        found(client(&server.url).0.fetch(&Lookup::Under(SchemaRef::Id(1), subject.into())).await);
    }
}

#[tokio::test]
async fn a_404_for_a_registration_is_a_refusal_as_with_karapace() {
    let server = Scripted::start(|_| not_found(40401)).await;
    let lookup = Lookup::Register { source: source(LONG), subject: "s".into(), is_own: false, for_connect: None };
    let result = client(&server.url).0.fetch(&lookup).await;
    assert!(matches!(result, Ok(LookupResult::Refused(why)) if why.contains("right to write")));
}

use super::*;

const DELETE: &str = "DELETE /subjects/t-value/versions/2";

fn derived() -> Arc<Source> {
    source(&record("Row", "int")).marked().unwrap()
}

/// Registers a derived schema for a topic whose producer has one version. Returns that version's id.
async fn register(server: &Scripted) -> u32 {
    let own = server.registry.register("t-value", &record("Row", "long"));
    let for_connect = Some("t-value".into());
    let lookup = Lookup::Register { source: derived(), subject: "t-p-value".into(), is_own: true, for_connect };
    for _ in 0..2 {
        assert_ne!(found(client(&server.url).0.fetch(&lookup).await).id, Some(own));
    }
    own
}

/// Returns the status of the request that Confluent's converters make for each schema.
async fn converter_lookup(server: &Scripted) -> u16 {
    let body = json!({ "schema": derived().text });
    call(&server.registry, Method::POST, "/subjects/t-value?deleted=true", body).await.0
}

async fn versions(server: &Scripted) -> Value {
    call(&server.registry, Method::GET, "/subjects/t-value/versions", Value::Null).await.1
}

#[tokio::test]
async fn a_converter_finds_the_derived_schema_and_the_producer_s_stays_the_latest() {
    let server = Scripted::start(|_| None).await;
    register(&server).await;
    assert_eq!(converter_lookup(&server).await, 200);
    assert_eq!(versions(&server).await, json!([1]));
    assert_eq!(server.lines().iter().filter(|line| *line == DELETE).count(), 1);
}

#[tokio::test]
async fn a_version_that_cannot_be_deleted_never_stands_in_for_the_producer_s() {
    let server =
        Scripted::start(|request| (request.line == DELETE).then(|| (403, json!({ "error_code": 40301 })))).await;
    let own = register(&server).await;
    assert_eq!(converter_lookup(&server).await, 200);
    assert_eq!(versions(&server).await, json!([1, 2]));
    for lookup in [Lookup::Latest("t-value".into()), Lookup::Tags("t-value".into())] {
        assert_eq!(found(client(&server.url).0.fetch(&lookup).await).id, Some(own));
    }
}

#[tokio::test]
async fn a_subject_that_refuses_the_schema_stops_no_record() {
    let refuses = |request: &scripted::SeenRequest| {
        (request.line == "POST /subjects/t-value/versions").then(|| (409, json!({ "error_code": 409 })))
    };
    let server = Scripted::start(refuses).await;
    register(&server).await;
    assert_eq!(converter_lookup(&server).await, 404);
}

use super::*;
use crate::schema::{Annotations, Reference, avro};

fn register(text: &str, is_own: bool) -> Lookup {
    Lookup::Register { source: source(text), subject: "s".into(), is_own, for_connect: None }
}

const LOOK_UP: &str = "POST /subjects/s";
const RELAX: &str = "PUT /config/s";
const REGISTER: &str = "POST /subjects/s/versions";
const READ_BACK: &str = "GET /schemas/ids/1";

#[tokio::test]
async fn only_weirs_own_subject_is_configured_and_only_a_new_schema_is_written() {
    for (is_own, expected) in
        [(true, &[LOOK_UP, RELAX, REGISTER, READ_BACK, LOOK_UP][..]), (false, &[LOOK_UP, REGISTER, READ_BACK, LOOK_UP])]
    {
        let server = Scripted::start(|_| None).await;
        for _ in 0..2 {
            assert_eq!(found(client(&server.url).0.fetch(&register(LONG, is_own)).await).id, Some(1));
        }
        assert_eq!(server.lines(), expected);
        let settings = call(&server.registry, Method::GET, "/config/s", Value::Null).await.1;
        assert_eq!(settings["compatibilityLevel"] == "NONE", is_own);
    }
}

#[tokio::test]
async fn a_subject_that_must_exist_first_is_configured_afterwards() {
    for code in [40401, 0] {
        let script = move |request: &scripted::SeenRequest| {
            (request.line == RELAX && request.repeats == 0).then(|| (404, json!({ "error_code": code })))
        };
        let server = Scripted::start(script).await;
        found(client(&server.url).0.fetch(&register(LONG, true)).await);
        assert_eq!(server.lines(), [LOOK_UP, RELAX, REGISTER, RELAX, READ_BACK]);
    }
}

#[tokio::test]
async fn no_subject_name_reaches_the_settings_of_others() {
    let server = Scripted::start(|_| None).await;
    for subject in ["", ".", "..", ":.eu:", ".\t."] {
        let lookup =
            Lookup::Register { source: source(LONG), subject: subject.into(), is_own: true, for_connect: None };
        assert!(matches!(client(&server.url).0.fetch(&lookup).await, Ok(LookupResult::Refused(_))));
    }
    assert!(server.lines().is_empty());
}

#[tokio::test]
async fn a_schema_is_registered_in_the_context_with_its_references_and_outlasts_an_outage() {
    let server = Scripted::start(|_| None).await;
    server.registry.register(":.eu:a", &record("A", "long"));
    let references = vec![Reference { name: "A".into(), subject: "a".into(), version: 1 }];
    let source = Source::new(Format::Avro, record("B", "A"), references);
    let registry = configured(&server.url, "context = '.eu'");
    let lookup = Lookup::Version(source.clone(), "s".into());
    assert!(matches!(registry.fetch(&lookup).await, Ok(LookupResult::Unknown)));
    let lookups = [Lookup::Register { source, subject: "s".into(), is_own: true, for_connect: None }, lookup];
    for lookup in lookups.chunks(1) {
        assert!(registry.resolve(lookup, true).await);
    }
    assert!(server.lines().contains(&"PUT /config/:.eu:s".to_owned()));
    drop(server);
    for lookup in lookups {
        let registered = found(Ok(registry.result(&lookup).unwrap()));
        assert!(registered.id == Some(2) && registered.parsed.is_ok());
    }
}

#[tokio::test]
async fn a_verdict_on_a_write_is_a_short_refusal_and_a_server_error_is_an_outage() {
    for status in [401, 403, 409, 422, 500] {
        let error_body = json!({ "error_code": status, "message": "why\n".repeat(10_000) });
        let server =
            Scripted::start(move |request| (request.line != LOOK_UP).then(|| (status, error_body.clone()))).await;
        match configured(&server.url, "retries = 0").fetch(&register(LONG, true)).await {
            Ok(LookupResult::Refused(reason)) => {
                assert!(status < 500 && reason.len() < 600 && !reason.contains('\n'), "{reason}");
                assert_eq!(reason.contains("why"), status > 403);
            }
            other => assert!(status == 500 && other.is_err(), "{other:?}"),
        }
    }
}

#[tokio::test]
async fn a_read_only_user_works_soon_after_someone_else_has_registered() {
    let server =
        Scripted::start(|request| [RELAX, REGISTER].contains(&&*request.line).then_some((403, Value::Null))).await;
    let registry = client(&server.url).0;
    let lookups = [register(LONG, true)];
    registry.resolve(&lookups, true).await;
    assert!(matches!(registry.result(&lookups[0]), Some(LookupResult::Refused(_))));
    server.registry.register("s", LONG);
    until(async || {
        registry.resolve(&lookups, true).await && matches!(registry.result(&lookups[0]), Some(LookupResult::Found(_)))
    })
    .await;
}

#[tokio::test]
async fn compatibility_follows_the_level_and_only_reads() {
    let server = Scripted::start(|_| None).await;
    let registry = client(&server.url).0;
    let new = avro::parse(&record("R", "long"), &Annotations::default()).unwrap();
    assert!(registry.compatibility("s", &new).await.unwrap().is_none());
    for ty in ["string", "int"] {
        server.registry.register("s", &record("R", ty));
    }
    let judge = async || registry.compatibility("s", &new).await.unwrap().unwrap();
    let verdict = judge().await;
    assert_eq!((&*verdict.level, verdict.violations().len()), ("BACKWARD", 0));
    assert_eq!(verdict.forward, ["version 2 cannot read it: `x`: long cannot be read as int"]);
    for (path, level, violations) in [
        ("/config", "FORWARD", 1),
        ("/config/s", "BACKWARD_TRANSITIVE", 1),
        ("/config/s", "FULL_TRANSITIVE", 3),
        ("/config/s", "NONE", 0),
    ] {
        call(&server.registry, Method::PUT, path, json!({ "compatibility": level })).await;
        let verdict = judge().await;
        assert_eq!((&*verdict.level, verdict.violations().len()), (level, violations));
    }
    assert!(server.lines().iter().all(|line| line.starts_with("GET")));
}

//! What Glue does and moto does not: versions that are pending or have failed, races, refusals and throttling.

use super::*;

const ID: &str = "58a74bda-2d87-4623-b1d7-e127800b5548";

/// Starts a mock whose script gets each operation, its body, and how many requests have come before.
async fn glue(script: impl Fn(&str, &Value, usize) -> (u16, Value) + Send + Sync + 'static) -> (Scripted, Registry) {
    let server = Scripted::start(move |seen| {
        Some(script(seen.header("x-amz-target").strip_prefix("AWSGlue.")?, &seen.body.parse().ok()?, seen.repeats))
    })
    .await;
    let text = format!("registry.glue = {{ registry = 'shop', region = 'eu-west-1', endpoint = '{}' }}", server.url);
    let mut config = Config::parse(&text, "test.toml", &Overrides::default()).unwrap().registry.unwrap();
    config.glue.as_mut().unwrap().aws = crate::aws::tests::served_by(&server, "glue");
    let registry = Registry::new(&config, &Metrics::default()).unwrap();
    (server, registry)
}

fn version(number: i64, status: &str, text: &str) -> (u16, Value) {
    let arn = "arn:aws:glue:eu-west-1:1:schema/shop/orders";
    let version = json!({
        "SchemaVersionId": ID, "SchemaDefinition": text, "DataFormat": "AVRO", "SchemaArn": arn,
        "VersionNumber": number, "Status": status,
    });
    (200, version)
}

fn error(code: &str) -> (u16, Value) {
    (400, json!({ "__type": code, "Message": "Glue's own words" }))
}

fn named() -> SchemaRef {
    SchemaRef::Guid(uuid::Uuid::try_parse(ID).unwrap().into_bytes())
}

fn registration() -> Lookup {
    Lookup::Register { source: source(LONG), subject: "orders".into(), is_own: true, for_connect: None }
}

async fn refusal(registry: &Registry, lookup: &Lookup) -> String {
    match registry.fetch(lookup).await {
        Ok(LookupResult::Refused(reason)) => reason.to_string(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn registering_survives_a_race_and_throttling_and_waits_until_the_version_is_available() {
    let (server, registry) = glue(|_, _, before| match before {
        0 | 1 => error("EntityNotFoundException"),
        2 => error("AlreadyExistsException"),
        3 => error("ThrottlingException"),
        4 | 5 => version(2, "PENDING", LONG),
        _ => version(2, "AVAILABLE", LONG),
    })
    .await;
    assert_eq!(found(registry.fetch(&registration()).await).name(), Some(named()));
    let operations =
        server.seen().iter().map(|seen| seen.header("x-amz-target").replace("AWSGlue.", " ")).collect::<String>();
    let expected = " GetSchemaByDefinition RegisterSchemaVersion CreateSchema RegisterSchemaVersion \
                    RegisterSchemaVersion GetSchemaVersion GetSchemaVersion";
    assert_eq!(operations, expected);
}

#[tokio::test]
async fn a_failed_version_is_refused_and_is_neither_the_latest_nor_valid() {
    let (_server, registry) = glue(|operation, body, _| match body["SchemaVersionNumber"]["VersionNumber"].as_i64() {
        _ if operation == "GetSchema" => (200, json!({ "Compatibility": "BACKWARD_ALL" })),
        Some(3) => error("EntityNotFoundException"),
        Some(number) => version(number, "AVAILABLE", if number == 1 { "\"string\"" } else { "\"int\"" }),
        None => version(4, "FAILURE", LONG),
    })
    .await;
    assert!(refusal(&registry, &registration()).await.ends_with("the failed version 4"));
    assert!(matches!(registry.fetch(&Lookup::Under(named(), "orders".into())).await, Ok(LookupResult::Unknown)));

    let latest = found(registry.fetch(&Lookup::Latest("orders".into())).await);
    let int = latest.parsed.as_ref().unwrap().at(&[]).unwrap();
    let verdict = registry.compatibility("orders", &int).await.unwrap().unwrap();
    assert!(matches!(verdict.violations()[..], [only] if only.starts_with("it cannot read version 1")), "{verdict:?}");
    assert_eq!(verdict.forward.len(), 1, "the latest is version 2");
}

#[tokio::test]
async fn a_version_is_under_its_own_schema_alone() {
    let (_server, registry) = glue(|_, _, _| version(1, "AVAILABLE", LONG)).await;
    for (subject, is_under) in [("orders", true), ("ders", false), ("orders-value", false)] {
        let result = registry.fetch(&Lookup::Under(named(), subject.into())).await.unwrap();
        assert_eq!(matches!(result, LookupResult::Found(_)), is_under);
    }
}

#[tokio::test]
async fn only_a_write_can_be_refused_and_any_other_error_is_an_outage() {
    let (_server, registry) = glue(|operation, _, _| match operation {
        "GetSchemaByDefinition" => error("EntityNotFoundException"),
        _ => error("AccessDeniedException"),
    })
    .await;
    assert!(refusal(&registry, &registration()).await.ends_with("lacks glue:RegisterSchemaVersion"));
    assert!(registry.fetch(&Lookup::Schema(named(), None)).await.is_err());
    let tagged = Source::new(Format::Protobuf, "import \"confluent/meta.proto\";".to_owned(), Vec::new());
    assert!(refusal(&registry, &Lookup::Version(tagged, "orders".into())).await.contains("Confluent's imports"));

    for response in [error("ExpiredTokenException"), error("InvalidSignatureException"), (404, json!("a page"))] {
        let (_server, registry) = glue(move |_, _, _| response.clone()).await;
        for lookup in [Lookup::Schema(named(), None), Lookup::Latest("orders".into()), registration()] {
            assert!(!registry.fetch(&lookup).await.unwrap_err().to_string().contains("own words"));
        }
    }
}

//! The freshness of the tags of a subject's latest version.

use std::sync::atomic::{AtomicBool, Ordering};

use super::served::{age, row, run, strings, try_record};
use super::*;
use crate::wire::record::Record;

const MASK: &str = "steps = [{ mask = { tags = ['PII'], optional = true } }]";

fn tags() -> Lookup {
    Lookup::Tags("orders-value".into())
}

#[tokio::test]
async fn no_record_passes_under_tags_that_are_over_a_minute_old() {
    let server = MemoryRegistry::start().await.unwrap();
    let registry = client(&server.url()).0;
    let value = row(1, &["a", "b", "c"]);
    let schema = strings(&["email!", "phone", "card"]);
    server.register("orders-value", &schema);
    assert_eq!(run(&registry, MASK, &value).await, Ok(row(1, &["*", "b", "c"])));

    server.register("orders-value", &strings(&["email!", "phone!", "card"]));
    age(&registry, &tags(), 60);
    assert_eq!(run(&registry, MASK, &value).await, Ok(row(1, &["*", "*", "c"])));

    post(&server, "orders-value", json!({ "schema": schema, "metadata": { "tags": { "**.card": ["PII"] } } })).await;
    age(&registry, &tags(), 45);
    assert!(registry.result(&tags()).is_some());
    until(async || run(&registry, MASK, &value).await == Ok(row(1, &["*", "b", "*"]))).await;
}

#[tokio::test]
async fn records_wait_while_the_tags_cannot_be_renewed() {
    let is_down = Arc::new(AtomicBool::new(false));
    let outage = is_down.clone();
    let server = Scripted::start(move |_| outage.load(Ordering::Relaxed).then_some((500, Value::Null))).await;
    server.registry.register("orders-value", &strings(&["email!"]));
    let registry = configured(&server.url, "retries = 0");
    let value = row(1, &["a"]);
    let record = Record { value: Some(&value), ..Record::default() };
    let masked = Some(Ok(row(1, &["*"])));
    assert_eq!(try_record(&registry, MASK, record).await, masked);

    is_down.store(true, Ordering::Relaxed);
    assert_eq!(try_record(&registry, MASK, record).await, masked);
    age(&registry, &tags(), 60);
    assert_eq!(try_record(&registry, MASK, record).await, None);
    assert_eq!(try_record(&registry, "steps = [{ mask = { columns = ['email'] } }]", record).await, masked);

    is_down.store(false, Ordering::Relaxed);
    until(async || try_record(&registry, MASK, record).await == masked).await;
}

#[tokio::test]
async fn a_subject_that_does_not_exist_is_not_looked_up_more_often() {
    let server = Scripted::start(|_| None).await;
    server.registry.register("other-value", &strings(&["email!"]));
    let registry = client(&server.url).0;
    assert_eq!(run(&registry, MASK, &row(1, &["a"])).await, Ok(row(1, &["*"])));
    let requests = server.lines().len();
    age(&registry, &tags(), 30);
    assert_eq!(run(&registry, MASK, &row(1, &["a"])).await, Ok(row(1, &["*"])));
    assert_eq!(server.lines().len(), requests);
}

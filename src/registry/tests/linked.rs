//! One id means several schemas where contexts are linked.

use super::served::{age, row, run, strings, try_record};
use super::*;
use crate::wire::record::Record;

const MASK: &str = "steps = [{ mask = { columns = ['card'] } }]";

fn under(id: u32, subject: &str) -> Lookup {
    Lookup::Schema(SchemaRef::Id(id), Some(subject.into()))
}

/// Registers id 1 with its columns in one order in the default context, and in the other in `.eu`.
fn register_both(server: &MemoryRegistry, linked_subject: &str) {
    server.register("other-value", &strings(&["card", "note"]));
    server.register(&format!(":.eu:{linked_subject}"), &strings(&["note", "card"]));
}

#[tokio::test]
async fn an_id_is_read_as_its_subject_has_it() {
    let server = MemoryRegistry::start().await.unwrap();
    register_both(&server, "orders-value");
    let registry = client(&server.url()).0;
    let value = row(1, &["a", "b"]);
    let of_other = format!("input.subject = 'other-value'\n{MASK}");
    for _ in 0..2 {
        assert_eq!(run(&registry, MASK, &value).await, Ok(row(1, &["a", "*"])));
        assert_eq!(run(&registry, &of_other, &value).await, Ok(row(1, &["*", "b"])));
    }
    assert_eq!(run(&registry, "steps = [{ validate = true }]", &value).await, Ok(value));
}

#[tokio::test]
async fn a_key_is_read_under_the_subject_of_keys() {
    let server = MemoryRegistry::start().await.unwrap();
    register_both(&server, "orders-key");
    let key = row(1, &["a", "b"]);
    let record = Record { key: Some(&key), value: Some(b"kept"), ..Record::default() };
    let keys = "input.key = 'registry'\nsteps = [{ require = \"__key.card = 'b'\" }]";
    assert_eq!(try_record(&client(&server.url()).0, keys, record).await, Some(Ok(b"kept".to_vec())));
}

#[tokio::test]
async fn a_subject_that_is_named_after_the_record_is_looked_up_second() {
    let server = MemoryRegistry::start().await.unwrap();
    register_both(&server, "orders-Row");
    let keys = format!("input.strategy = 'topic-record'\n{MASK}");
    assert_eq!(run(&client(&server.url()).0, &keys, &row(1, &["a", "b"])).await, Ok(row(1, &["a", "*"])));
}

#[tokio::test]
async fn references_and_later_tags_come_from_the_linked_context() {
    let server = Arc::new(MemoryRegistry::start().await.unwrap());
    let references = json!([{ "name": "Row", "subject": "row", "version": 1 }]);
    server.register("row", &strings(&["card", "note"]));
    server.register("other-value", LONG);
    server.register("orders-value", &strings(&["unrelated!"]));
    server.register(":.eu:row", &strings(&["note", "card"]));
    let outer = json!({ "schema": record("Outer", "Row"), "references": references });
    let first = post(&server, ":.eu:orders-value", outer.clone()).await;
    let mut tagged = outer;
    tagged["metadata"] = json!({ "tags": { "Row.card": ["PII"] } });
    post(&server, ":.eu:orders-value", tagged).await;

    // An older registry does not say under which subject it found an id.
    let mut unnamed = call(&server, Method::GET, "/schemas/ids/2?subject=orders-value", Value::Null).await.1;
    unnamed.as_object_mut().unwrap().shift_remove("subject").unwrap();
    let older = Scripted::before(server.clone(), move |request| {
        (request.line == "GET /schemas/ids/2").then(|| (200, unnamed.clone()))
    })
    .await;

    let SchemaRef::Guid(guid) = guid(&first) else { panic!() };
    let by_guid = |texts| [&[1][..], &guid, &row(0, texts)[5..]].concat();
    let keys = "steps = [{ mask = { tags = ['PII'] } }]";
    for url in [server.url(), older.url.clone()] {
        let registry = client(&url).0;
        assert_eq!(run(&registry, keys, &row(2, &["a", "b"])).await, Ok(row(2, &["a", "*"])));
        assert_eq!(run(&registry, keys, &by_guid(&["a", "b"])).await, Ok(by_guid(&["a", "*"])));
    }
}

#[tokio::test]
async fn a_configured_context_is_never_left() {
    let server = MemoryRegistry::start().await.unwrap();
    server.register("orders-value", &strings(&["card", "note"]));
    server.register(":.eu:other-value", &strings(&["note", "card"]));
    let registry = configured(&server.url(), "context = '.eu'");
    assert_eq!(run(&registry, MASK, &row(1, &["a", "b"])).await, Ok(row(1, &["a", "*"])));
}

#[tokio::test]
async fn an_id_of_another_subject_is_found_where_the_subject_is_a_condition() {
    let absent = json!({ "error_code": 40403 });
    let server =
        Scripted::start(move |request| request.query.contains("subject=").then(|| (404, absent.clone()))).await;
    server.registry.register("orders-p-value", &strings(&["card"]));
    assert_eq!(run(&client(&server.url).0, MASK, &row(1, &["a"])).await, Ok(row(1, &["*"])));
}

#[tokio::test]
async fn a_user_that_may_not_list_an_ids_subjects_still_reads_it() {
    let server = Scripted::start(|request| request.line.ends_with("/1/versions").then_some((403, Value::Null))).await;
    server.registry.register("other-value", &strings(&["card"]));
    assert_eq!(run(&client(&server.url).0, MASK, &row(1, &["a"])).await, Ok(row(1, &["*"])));
}

#[tokio::test]
async fn subjects_that_share_a_schema_cost_one_request_each_and_share_its_plans() {
    let server = Scripted::start(|_| None).await;
    let registry = client(&server.url).0;
    let mut serials = Vec::new();
    for subject in ["a", "b", "a", "b"] {
        let lookup = under(server.registry.register(subject, LONG), subject);
        registry.resolve(std::slice::from_ref(&lookup), true).await;
        serials.push(found(Ok(registry.result(&lookup).unwrap())).serial);
    }
    serials.dedup();
    assert_eq!((serials.len(), server.lines().len()), (1, 2));
}

#[tokio::test]
async fn an_id_that_is_linked_later_is_noticed() {
    let server = MemoryRegistry::start().await.unwrap();
    let registry = client(&server.url()).0;
    let value = row(1, &["a", "b"]);
    server.register("other-value", &strings(&["card", "note"]));
    assert_eq!(run(&registry, MASK, &value).await, Ok(row(1, &["*", "b"])));
    register_both(&server, "orders-value");
    age(&registry, &under(1, "orders-value"), 60);
    until(async || run(&registry, MASK, &value).await == Ok(row(1, &["a", "*"]))).await;
}

#[tokio::test]
async fn no_output_gets_an_id_that_readers_would_find_in_a_linked_context() {
    let server = MemoryRegistry::start().await.unwrap();
    register_both(&server, "orders-value");
    let second = "[[pipeline]]\nname = 'q'\non = 'produce'\ntopics = ['orders']";
    let keys = format!("steps = [{{ drop = ['note'] }}]\n{second}\n{MASK}");
    let value = row(1, &["a", "b"]);
    assert_eq!(run(&client(&server.url()).0, &keys, &value).await, Ok(row(2, &["*"])));

    server.register(":.eu:orders-value", &strings(&["note"]));
    let refusal = run(&client(&server.url()).0, &keys, &value).await.unwrap_err();
    assert!(refusal.contains("id 2 for that of :.eu:orders-value"), "{refusal}");
}

mod cache;
mod client;
mod connect;
mod contracts;
mod global_ids;
mod glue;
mod linked;
mod missing;
mod reading;
mod rules;
pub mod scripted;
mod served;
mod tags;
mod tls;
mod writing;

use reqwest::Method;
use serde_json::{Value, json};

use super::*;
use crate::config::{Config, Overrides};
use crate::schema::{Format, Registered, SchemaRef, Source};
use crate::testing::MemoryRegistry;
use scripted::{Scripted, call};

const LONG: &str = "\"long\"";

fn config(url: &str, keys: &str, path: impl AsRef<std::path::Path>) -> Result<RegistryConfig, String> {
    let config = Config::parse(&format!("[registry]\nurl = '{url}'\n{keys}"), path, &Overrides::default());
    config.map(|config| config.registry.unwrap()).map_err(|error| error.to_string())
}

fn client(url: &str) -> (Registry, Metrics) {
    let metrics = Metrics::default();
    (Registry::new(&config(url, "", "test.toml").unwrap(), &metrics).unwrap(), metrics)
}

fn configured(url: &str, keys: &str) -> Registry {
    Registry::new(&config(url, keys, "test.toml").unwrap(), &Metrics::default()).unwrap()
}

fn schema(id: u32) -> Lookup {
    Lookup::Schema(SchemaRef::Id(id), None)
}

fn source(text: &str) -> Arc<Source> {
    Source::new(Format::Avro, text.to_owned(), Vec::new())
}

fn record(name: &str, ty: &str) -> String {
    json!({ "type": "record", "name": name, "fields": [{ "name": "x", "type": ty }] }).to_string()
}

#[track_caller]
fn found(result: Result<LookupResult, Unavailable>) -> Arc<Registered> {
    match result {
        Ok(LookupResult::Found(registered)) => registered,
        other => panic!("{other:?}"),
    }
}

async fn post(server: &MemoryRegistry, subject: &str, body: Value) -> Value {
    let (status, response) = call(server, Method::POST, &format!("/subjects/{subject}/versions"), body).await;
    assert_eq!(status, 200, "{response}");
    response
}

fn guid(response: &Value) -> SchemaRef {
    SchemaRef::Guid(uuid::Uuid::parse_str(response["guid"].as_str().unwrap()).unwrap().into_bytes())
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds().await {
        assert!(Instant::now() < deadline, "the condition never held");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

//! A schema registry in memory.

mod deks;
mod descriptor;
mod store;

use std::net::SocketAddr;
use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::admin;
use store::{ApiResult, DEFAULT_CONTEXT, Name, Store};

const MAX_BODY: usize = 4 << 20;

/// Serves the calls of Confluent's API that serializers and weir make: schemas by id and by GUID,
/// subjects and their versions, lookup, registration, soft deletes, references, linked contexts, compatibility levels, and the
/// rules and metadata that a new version inherits. It also has a DEK registry.
/// It checks neither schemas nor their compatibility, and stops when it is dropped.
pub struct MemoryRegistry {
    address: SocketAddr,
    store: Arc<Mutex<Store>>,
    _serving: AbortOnDropHandle<()>,
}

impl MemoryRegistry {
    /// Starts on a free loopback port, on the current Tokio runtime.
    pub async fn start() -> std::io::Result<Self> {
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let address = socket.local_addr()?;
        let store = Arc::<Mutex<Store>>::default();
        let served = store.clone();
        let serving = tokio::spawn(admin::serve_http(socket, move |request| {
            let store = served.clone();
            async move {
                let (status, body) = match respond(&store, request).await {
                    Ok(body) => (StatusCode::OK, body),
                    Err((code, message)) => {
                        let status = StatusCode::from_u16((code / 100) as u16).unwrap_or(StatusCode::NOT_FOUND);
                        (status, json!({ "error_code": code, "message": message }))
                    }
                };
                admin::response_with_body(status, "application/vnd.schemaregistry.v1+json", body.to_string())
            }
        }));
        Ok(Self { address, store, _serving: AbortOnDropHandle::new(serving) })
    }

    /// Returns the URL to give to weir and to serializers.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns the text of a schema in the default context.
    pub(crate) fn schema_text(&self, id: u32) -> Option<String> {
        Some(self.store.lock().by_id(".", &id.to_string(), false).ok()?["schema"].as_str()?.to_owned())
    }

    /// Registers an Avro schema under a subject, and returns its id. `:.staging:orders` is in a context.
    pub fn register(&self, subject: &str, schema: &str) -> u32 {
        self.store.lock().register(&Name::new(subject, DEFAULT_CONTEXT), json!({ "schema": schema })) as u32
    }
}

async fn respond(store: &Mutex<Store>, request: Request<Incoming>) -> ApiResult {
    let decode = |part: &str| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_BODY).collect().await.map_err(|_| (42209, "Schema too large"))?.to_bytes();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let parameter = |key: &str| {
        let mut pairs = head.uri.query()?.split('&').filter_map(|pair| pair.split_once('='));
        pairs.find(|(name, _)| *name == key).map(|(_, value)| decode(&value.replace('+', " ")))
    };
    let path: Vec<String> = head.uri.path().trim_matches('/').split('/').map(decode).collect();
    let path: Vec<&str> = path.iter().map(String::as_str).collect();
    let (context, path) = match &path[..] {
        ["contexts", context, rest @ ..] => (*context, rest),
        path => (DEFAULT_CONTEXT, path),
    };
    let name = |subject: &str| Name::new(subject, context);
    let reader = name(&parameter("subject").unwrap_or_default());
    let serialized = parameter("format").is_some_and(|format| format == "serialized");
    let is_set = |key| parameter(key).is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    let mut store = store.lock();
    match (head.method.as_str(), path) {
        ("GET", ["subjects"]) => Ok(store.subjects()),
        ("POST", ["subjects", subject]) => store.look_up(&name(subject), &schema(body)?, is_set("deleted")),
        ("POST", ["subjects", subject, "versions"]) => {
            let schema = schema(body)?;
            store.check_references(&schema, &name(subject).context)?;
            if store.look_up(&name(subject), &schema, false).is_err() {
                let inheriting = store.inheriting(&name(subject), schema.clone());
                store.register(&name(subject), inheriting);
            }
            store.look_up(&name(subject), &schema, false)
        }
        ("GET", ["subjects", subject, "versions"]) => store.version_numbers(&name(subject)),
        ("GET", ["subjects", subject, "versions", version]) => store.version(&name(subject), version, serialized),
        ("DELETE", ["subjects", subject, "versions", version]) => store.soft_delete(&name(subject), version),
        ("GET", ["schemas", "ids", id]) => store.by_id_under(&reader, id, serialized),
        ("GET", ["schemas", "ids", id, "versions"]) => store.uses(&reader, id),
        ("GET", ["schemas", "guids", guid]) => store.by_guid(guid, serialized),
        ("GET", ["schemas", "guids", guid, "ids"]) => Ok(store.ids(guid)),
        ("GET", ["config"]) => store.settings(&name(""), true),
        ("GET", ["config", subject]) => store.settings(&name(subject), is_set("defaultToGlobal")),
        ("PUT", ["config"]) => store.configure(name(""), &body),
        ("PUT", ["config", subject]) => store.configure(name(subject), &body),
        (method, ["dek-registry", "v1", "keks", rest @ ..]) => {
            store.deks.respond(method, rest, parameter("algorithm").as_deref(), body)
        }
        ("GET", ["associations", "resources", ..]) => Ok(json!([])),
        ("GET", _) => Err((404, "HTTP 404 Not Found")),
        _ => Err((40500, "Method not allowed")),
    }
}

/// Returns the members that make two schemas the same, in one order and without those that have their default.
fn schema(posted: Value) -> ApiResult {
    let is_default = |value: &Value| value.is_null() || *value == "AVRO" || *value == json!([]);
    let members = store::MEMBERS.map(|key| (key, &posted[key]));
    let schema: Value =
        members.into_iter().filter(|(_, value)| !is_default(value)).map(|(key, value)| (key, value.clone())).collect();
    if schema["schema"].is_string() { Ok(schema) } else { Err(store::INVALID_SCHEMA) }
}

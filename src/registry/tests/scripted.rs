//! A server that notes requests, responds to those that a script picks, and leaves the rest to a registry.

use http_body_util::BodyExt;
use hyper::{HeaderMap, StatusCode};
use tokio_util::task::AbortOnDropHandle;

use parking_lot::Mutex;

use super::*;
use crate::admin;
use crate::http::transport;

#[derive(Clone)]
pub struct SeenRequest {
    /// The method and the path, as in `GET /config`.
    pub line: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: String,
    /// The number of requests that came before it with the same line.
    pub repeats: usize,
}

impl SeenRequest {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

pub struct Scripted {
    pub url: String,
    pub registry: Arc<MemoryRegistry>,
    seen: Arc<Mutex<Vec<SeenRequest>>>,
    _serving: AbortOnDropHandle<()>,
}

impl Scripted {
    /// Starts a server. The script gives a status and a body, or for a redirect its target.
    /// A body's `retry_after` becomes that header.
    pub async fn start(script: impl Fn(&SeenRequest) -> Option<(u16, Value)> + Send + Sync + 'static) -> Self {
        Self::before(Arc::new(MemoryRegistry::start().await.unwrap()), script).await
    }

    pub async fn before(
        registry: Arc<MemoryRegistry>,
        script: impl Fn(&SeenRequest) -> Option<(u16, Value)> + Send + Sync + 'static,
    ) -> Self {
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        let seen = Arc::<Mutex<Vec<SeenRequest>>>::default();
        let shared = (Arc::new(script), registry.clone(), seen.clone());
        let serving = tokio::spawn(admin::serve_http(socket, move |request| {
            let (script, registry, seen) = shared.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
                let line = format!("{} {}", head.method, head.uri.path());
                let json = body.parse().unwrap_or_default();
                let repeats = seen.lock().iter().filter(|earlier| earlier.line == line).count();
                let request = SeenRequest {
                    line,
                    query: head.uri.query().unwrap_or_default().to_owned(),
                    headers: head.headers,
                    body,
                    repeats,
                };
                seen.lock().push(request.clone());
                let (status, response_body) = match script(&request) {
                    Some(scripted) => scripted,
                    None => call(&registry, head.method, &head.uri.to_string(), json).await,
                };
                let mut response = admin::response_with_body(
                    StatusCode::from_u16(status).unwrap(),
                    "application/json",
                    response_body.to_string(),
                );
                if response.status().is_redirection() {
                    response.headers_mut().insert("location", response_body.as_str().unwrap().parse().unwrap());
                }
                if let Some(pause) = response_body["retry_after"].as_str() {
                    response.headers_mut().insert("retry-after", pause.parse().unwrap());
                }
                response
            }
        }));
        Self { url, registry, seen, _serving: AbortOnDropHandle::new(serving) }
    }

    pub fn seen(&self) -> Vec<SeenRequest> {
        self.seen.lock().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.seen().into_iter().map(|request| request.line).collect()
    }
}

pub async fn call(server: &MemoryRegistry, method: Method, path: &str, body: Value) -> (u16, Value) {
    let config = config(&server.url(), "", "test.toml").unwrap();
    let client =
        transport::client(&config.tls, config.timeout, &config.urls, transport::Trust::OnlyConfigured).unwrap();
    let request = client.request(method, format!("{}{path}", server.url())).body(body.to_string());
    let response = transport::exchange(request).await.unwrap();
    (response.status.as_u16(), serde_json::from_slice(&response.body).unwrap())
}

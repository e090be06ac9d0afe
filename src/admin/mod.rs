//! `/metrics`, `/healthz`, `/readyz`, `/status` and the status page.

mod page;
mod status;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::RwLock;
pub use status::{Section, Status};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::config::ListenerConfig;
use crate::proxy::Proxy;
use crate::topology::Topologies;

const MAX_CONNECTIONS: usize = 256;

/// No connection lasts longer, so that none can keep the probes out.
const CONNECTION_TIME: Duration = Duration::from_secs(30);

/// The status must come also while brokers do not answer.
const READINESS_TIME: Duration = Duration::from_secs(2);

/// What runs under the config that is in force.
#[derive(Clone)]
pub struct View {
    pub proxy: Arc<Proxy>,
    pub topologies: Arc<Topologies>,
    /// With the ports that were bound.
    pub listeners: Vec<ListenerConfig>,
    pub stale_config: Option<String>,
}

impl View {
    async fn status(self) -> Status {
        let unready = tokio::time::timeout(READINESS_TIME, self.proxy.unready()).await;
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            unready: unready.unwrap_or_else(|_| Some("no broker has answered in 2 s".to_owned())),
            stale_config: self.stale_config,
            proxy: self.proxy.status(&self.listeners),
            topologies: self.topologies.status(),
        }
    }
}

pub fn answer(status: StatusCode, content_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Serves HTTP/1, one request a connection, until the future is dropped.
pub async fn serve_http<F>(socket: TcpListener, handle: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static)
where
    F: Future<Output = Response<Full<Bytes>>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = socket.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let handle = handle.clone();
        let service = hyper::service::service_fn(move |request| {
            let response = handle(request);
            async { Ok::<_, Infallible>(response.await) }
        });
        let connection = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        connections.spawn(tokio::time::timeout(CONNECTION_TIME, connection));
    }
}

pub async fn serve(socket: TcpListener, view: Arc<RwLock<View>>) {
    serve_http(socket, move |request| respond(view.read().clone(), request)).await;
}

async fn respond(view: View, request: Request<Incoming>) -> Response<Full<Bytes>> {
    let text = |status, line: &str| answer(status, "text/plain; charset=utf-8", format!("{line}\n"));
    match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            text(StatusCode::METHOD_NOT_ALLOWED, "use GET")
        }
        "/metrics" => {
            let metrics = &view.proxy.metrics;
            view.topologies.status().report(metrics);
            metrics.config_stale.with_label_values::<&str>(&[]).set(view.stale_config.is_some().into());
            answer(StatusCode::OK, prometheus::TEXT_FORMAT, view.proxy.render_metrics())
        }
        "/status" => {
            let json = serde_json::to_string_pretty(&view.status().await).unwrap_or_default();
            answer(StatusCode::OK, "application/json", json)
        }
        "/" => {
            let mut page = answer(StatusCode::OK, "text/html; charset=utf-8", page::render(&view.status().await));
            page.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(page::POLICY));
            page
        }
        "/healthz" => text(StatusCode::OK, "ok"),
        "/readyz" => match view.proxy.unready().await {
            None => text(StatusCode::OK, "ready"),
            Some(why) => text(StatusCode::SERVICE_UNAVAILABLE, &why),
        },
        _ => text(StatusCode::NOT_FOUND, "there are /, /metrics, /healthz, /readyz and /status"),
    }
}

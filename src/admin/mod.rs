//! `/metrics`, `/healthz`, `/readyz`, `/status` and the status page.

mod http;
mod page;
mod process;
mod status;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub use http::{response_with_body, serve_http};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_SECURITY_POLICY, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use parking_lot::RwLock;
pub use status::{Section, Status};
use tokio::net::TcpListener;

use crate::config::{Hashes, ListenerConfig};
use crate::proxy::{Proxy, ProxyStatus};
use crate::topology::Topologies;

/// How long `/status` waits for the readiness check. It must come also while brokers do not respond.
const READINESS_TIME: Duration = Duration::from_secs(2);

/// What runs under the config that is in force.
#[derive(Clone)]
pub struct View {
    pub proxy: Arc<Proxy>,
    pub topologies: Arc<Topologies>,
    /// The listeners' configs, with the ports that were bound.
    pub listeners: Vec<ListenerConfig>,
    /// Why the config on disk is not all in force.
    pub stale_config: Option<String>,
    pub hashes: Hashes,
}

impl View {
    /// Shows the hashes in `weir_config_info`, in place of any earlier ones.
    pub fn report_hashes(&self) {
        let Hashes { config, policy } = &self.hashes;
        let info = &self.proxy.metrics.config_info;
        info.reset();
        info.with_label_values(&[config.as_str(), policy.as_deref().unwrap_or("none")]).set(1);
    }

    async fn status(self) -> Status {
        let unready = tokio::time::timeout(READINESS_TIME, self.proxy.unready()).await;
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            unready: unready.unwrap_or_else(|_| Some("no broker has answered in 2 s".to_owned())),
            stale_config: self.stale_config,
            hashes: self.hashes,
            proxy: ProxyStatus::of(&self.proxy, &self.listeners),
            topologies: self.topologies.status(),
        }
    }
}

pub async fn serve(socket: TcpListener, view: Arc<RwLock<View>>) {
    serve_http(socket, move |request| respond(view.read().clone(), request)).await;
}

async fn respond(view: View, request: Request<Incoming>) -> Response<Full<Bytes>> {
    let text = |status, line: &str| response_with_body(status, "text/plain; charset=utf-8", format!("{line}\n"));
    match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            text(StatusCode::METHOD_NOT_ALLOWED, "use GET")
        }
        "/metrics" => {
            let metrics = &view.proxy.metrics;
            view.topologies.status().report(metrics);
            metrics.config_stale.with_label_values::<&str>(&[]).set(view.stale_config.is_some().into());
            view.proxy.refresh_gauges();
            response_with_body(StatusCode::OK, prometheus::TEXT_FORMAT, metrics.render() + &process::render())
        }
        "/status" => {
            let json = serde_json::to_string_pretty(&view.status().await).unwrap_or_default();
            response_with_body(StatusCode::OK, "application/json", json)
        }
        "/" => {
            let mut page =
                response_with_body(StatusCode::OK, "text/html; charset=utf-8", page::render(&view.status().await));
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

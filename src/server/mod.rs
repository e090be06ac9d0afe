//! Builds everything from a config, runs it, and drains it.

mod reload;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::RwLock;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use crate::admin::{self, View};
use crate::config::Config;
use crate::erasure::Access;
use crate::followers::{self, Followers};
use crate::proxy::{self, CurrentListener, Listener, Ports, Proxy};
use crate::topology::Topologies;

/// A running proxy. Dropping it ends its connections at once; [`Server::stop`] drains them.
pub struct Server {
    config: Config,
    view: Arc<RwLock<View>>,
    listeners: Vec<Arc<CurrentListener>>,
    admin: SocketAddr,
    connections: TaskTracker,
    background: TaskTracker,
    followers: Followers,
}

/// Why a server could not start: a port or `data_dir` that it cannot have, mostly.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct StartError(pub(crate) anyhow::Error);

impl Server {
    /// Binds every port and starts to serve, on the current Tokio runtime. It does not wait for
    /// brokers or the registry, except for a few seconds to make the topics of views.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        Self::bind(config).await.map_err(StartError)
    }

    async fn bind(mut config: Config) -> anyhow::Result<Self> {
        // Another server may run on a clone of the config.
        config.make_table_rows(false);
        followers::preload(&config);
        let ports: Vec<_> = config.listeners.iter().map(Ports::bind).collect::<Result<_, _>>()?;
        let admin =
            proxy::bind(config.admin).with_context(|| format!("cannot bind the admin address {}", config.admin))?;
        let bound: Vec<_> = ports.iter().map(|ports| ports.config.clone()).collect();
        let proxy = Arc::new(Proxy::new(&config, &bound)?);
        proxy.views.start().await?;
        for outcome in ["applied", "failed"] {
            proxy.metrics.reloads.with_label_values(&[outcome]);
        }
        let listeners =
            bound.iter().map(|listener| Listener::new(listener.clone(), proxy.clone()).map(CurrentListener::new));
        let listeners = listeners.collect::<Result<_, _>>()?;
        let topologies = Arc::new(Topologies::start(&config, &proxy.metrics, proxy.registry.clone())?);
        let hashes = config.sources.hashes();
        let server = Self {
            followers: Followers::start(&config, &proxy.brokers.connector, &proxy.metrics, Access::ReadWrite),
            config,
            view: Arc::new(RwLock::new(View {
                proxy: proxy.clone(),
                topologies,
                listeners: bound,
                stale_config: None,
                hashes,
            })),
            listeners,
            admin: admin.local_addr()?,
            connections: TaskTracker::new(),
            background: TaskTracker::new(),
        };
        server.view.read().report_hashes();
        let config = &server.config;
        let registry_urls = config.registry.iter().flat_map(|registry| &registry.urls);
        let registry = registry_urls.map(ToString::to_string).collect::<Vec<_>>().join(",");
        let brokers = config.kafka.bootstrap_servers.join(",");
        info!(version = env!("CARGO_PKG_VERSION"), brokers, registry, pipelines = config.pipelines.len(), admin = %server.admin, "weir is starting");
        for (ports, current) in ports.into_iter().zip(&server.listeners) {
            let listener = &ports.config;
            info!(listener = listener.name, bootstrap = %listener.bind, advertised_host = listener.advertised_host, "listening");
            ports.serve(current, &server.connections);
        }
        let serving = admin::serve(admin, server.view.clone());
        server.background.spawn(proxy.lifecycle.stopped.clone().run_until_cancelled_owned(serving));
        // A first readiness check makes the log say at once if no broker can be reached.
        server.background.spawn(async move { proxy.unready().await });
        Ok(server)
    }

    /// Returns the address that clients of a listener bootstrap from.
    pub fn bootstrap_address(&self, listener: &str) -> Option<SocketAddr> {
        self.view.read().listeners.iter().find(|bound| bound.name == listener).map(|bound| bound.bind)
    }

    /// Returns the address of `/metrics`, `/healthz`, `/readyz` and `/status`.
    pub fn admin_address(&self) -> SocketAddr {
        self.admin
    }

    /// Takes no more connections or requests, responds to those under way, commits and hands over the topologies'
    /// slots, and releases every port. It takes at most the config's `drain_timeout`.
    pub async fn stop(self) {
        let View { proxy, topologies, .. } = self.view.read().clone();
        proxy.lifecycle.draining.cancel();
        self.connections.close();
        topologies.begin_stop();
        let deadline = Instant::now() + self.config.drain_timeout;
        if timeout_at(deadline, self.connections.wait()).await.is_err() {
            warn!(connections = self.connections.len(), "some requests are still unanswered; their clients will retry");
        }
        wait_for_topologies(&topologies, deadline).await;
        proxy.lifecycle.stopped.cancel();
        self.background.close();
        tokio::join!(self.connections.wait(), self.background.wait());
    }
}

async fn wait_for_topologies(topologies: &Topologies, deadline: Instant) {
    while !topologies.has_stopped() {
        if Instant::now() >= deadline {
            return warn!("some slots are not handed over within drain_timeout; their leases will run out");
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let view = self.view.read();
        view.topologies.begin_stop();
        view.proxy.lifecycle.draining.cancel();
        view.proxy.lifecycle.stopped.cancel();
    }
}

//! A listener under one config.

mod metrics;

use std::borrow::Cow;
use std::sync::Arc;

use metrics::ListenerMetrics;
use parking_lot::RwLock;
use tokio_rustls::TlsAcceptor;

use super::auth::Audit;
use super::state::Proxy;
use super::versions::VersionPolicy;
use crate::config::{Direction, ListenerConfig};
use crate::kafka::tls;
use crate::wire::endpoints::{Advertise, Endpoint};
use crate::wire::{self, Malformed};

/// A listener under the config that is in force.
pub struct CurrentListener(RwLock<Arc<Listener>>);

impl CurrentListener {
    pub fn new(listener: Listener) -> Arc<Self> {
        Arc::new(Self(RwLock::new(Arc::new(listener))))
    }

    pub fn get(&self) -> Arc<Listener> {
        self.0.read().clone()
    }

    /// Replaces the listener. Open connections follow when the old listener's proxy is retired.
    pub fn replace(&self, listener: Listener) {
        *self.0.write() = Arc::new(listener);
    }
}

pub struct Listener {
    pub proxy: Arc<Proxy>,
    pub config: ListenerConfig,
    pub version_policy: VersionPolicy,
    pub tls: Option<TlsAcceptor>,
    pub metrics: ListenerMetrics,
    pub audit: Audit,
}

impl Listener {
    /// Makes a listener from a `config` that has the ports that were bound.
    pub fn new(config: ListenerConfig, proxy: Arc<Proxy>) -> anyhow::Result<Self> {
        let pipelines = |direction| proxy.pipelines.on(&config.name, direction);
        let version_policy = VersionPolicy {
            reads_produce: pipelines(Direction::Produce).next().is_some() || !proxy.views.is_empty(),
            drops_on_produce: pipelines(Direction::Produce).any(|pipeline| pipeline.config.can_drop()),
            reads_fetch: pipelines(Direction::Fetch).next().is_some(),
        };
        let tls = config.tls.as_ref().map(tls::acceptor).transpose()?;
        let metrics = ListenerMetrics::new(&config.name, &proxy.metrics);
        let audit = Audit::new(&config.name, &proxy.metrics, &proxy.log_throttle);
        Ok(Self { proxy, config, version_policy, tls, metrics, audit })
    }

    /// Returns whether Produce requests are intercepted, for a pipeline or for a producer that once had one.
    pub fn intercepts_produce(&self) -> bool {
        self.version_policy.reads_produce || self.proxy.producers.has_inherited
    }
}

impl Advertise for Listener {
    fn advertise(&self, broker: &Endpoint) -> wire::Result<(Cow<'_, str>, u16)> {
        let ListenerConfig { name, bind, advertised_host, broker_hosts, .. } = &self.config;
        let port = self.proxy.brokers.cluster.addresses.learn_port(name, broker);
        Ok(match broker_hosts {
            Some(hosts) => (hosts.host(broker.node_id).into(), hosts.port.unwrap_or(bind.port())),
            None => (advertised_host.into(), port.ok_or(Malformed::TooManyBrokers)?),
        })
    }
}

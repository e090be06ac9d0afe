//! A listener under one config.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio_rustls::TlsAcceptor;

use super::Proxy;
use super::meters::Meters;
use super::versions::Offer;
use crate::config::{Direction, ListenerConfig};
use crate::kafka::tls;
use crate::wire::endpoints::{Advertise, Endpoint};
use crate::wire::{self, Malformed};

/// A listener under the config that is in force.
pub struct Current(RwLock<Arc<Listener>>);

impl Current {
    pub fn new(listener: Listener) -> Arc<Self> {
        Arc::new(Self(RwLock::new(Arc::new(listener))))
    }

    pub fn get(&self) -> Arc<Listener> {
        self.0.read().clone()
    }

    /// Open connections follow when the old listener's proxy is retired.
    pub fn replace(&self, listener: Listener) {
        *self.0.write() = Arc::new(listener);
    }
}

pub struct Listener {
    pub proxy: Arc<Proxy>,
    pub config: ListenerConfig,
    pub(super) offer: Offer,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) meters: Meters,
}

impl Listener {
    /// `config` must have the ports that were bound.
    pub fn new(config: ListenerConfig, proxy: Arc<Proxy>) -> anyhow::Result<Self> {
        let pipelines = |direction| proxy.pipelines.on(&config.name, direction);
        let offer = Offer {
            reads_produce: pipelines(Direction::Produce).next().is_some(),
            drops_on_produce: pipelines(Direction::Produce).any(|pipeline| pipeline.config.can_drop()),
            reads_fetch: pipelines(Direction::Fetch).next().is_some(),
        };
        let tls = config.tls.as_ref().map(tls::acceptor).transpose()?;
        Ok(Self { offer, tls, meters: Meters::new(&config.name, &proxy.metrics), config, proxy })
    }

    /// Whether Produce requests are looked into, for a pipeline or for a producer that once had one.
    pub(super) fn holds_produce(&self) -> bool {
        self.offer.reads_produce || self.proxy.inherits_producers
    }
}

impl Advertise for Listener {
    fn advertise(&self, broker: &Endpoint) -> wire::Result<(Cow<'_, str>, u16)> {
        let ListenerConfig { name, bind, advertised_host, broker_hosts, .. } = &self.config;
        // This also notes where the broker really is.
        let port = self.proxy.cluster.addresses.port(name, broker);
        Ok(match broker_hosts {
            Some(hosts) => (hosts.host(broker.id).into(), hosts.port.unwrap_or(bind.port())),
            None => (advertised_host.into(), port.ok_or(Malformed::TooManyBrokers)?),
        })
    }
}

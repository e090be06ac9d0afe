//! Connects to brokers, and discovers their addresses when no client's Metadata request has shown them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tracing::debug;

use super::addresses::Addresses;
use crate::kafka::link::Transport;
use crate::kafka::{Connection, Connector};
use crate::proxy::close::{CloseReason, Result};
use crate::wire::api::RequestHeader;
use crate::wire::metadata;
use crate::wire::writer::Frame;

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);

/// How long the result of a readiness check or a discovery is reused.
pub const RESULT_TTL: Duration = Duration::from_millis(500);

pub struct Cluster {
    pub addresses: Addresses,
    bootstrap_servers: Vec<String>,
    rotation: AtomicUsize,
    last_discovery: Mutex<Option<Discovery>>,
}

/// An attempt to learn the brokers' addresses with a Metadata request of weir's own.
struct Discovery {
    at: Instant,
    has_succeeded: bool,
}

/// Every broker has failed. It has the address and the cause of each failure.
#[derive(Debug, thiserror::Error)]
#[error("no broker can be reached ({})", .0.join("; "))]
pub struct NoBrokerReachable(Vec<String>);

/// The broker that a client has dialled.
pub enum Target {
    Any,
    /// A port of this listener.
    Port(String, u16),
    Broker(i32),
}

/// A connection to a broker, and the address that was dialled.
pub struct DialedBroker {
    pub socket: Transport,
    pub address: String,
}

impl Cluster {
    pub fn new(addresses: Addresses, bootstrap_servers: Vec<String>) -> Self {
        Self { addresses, bootstrap_servers, rotation: AtomicUsize::new(0), last_discovery: Mutex::default() }
    }

    /// Returns the addresses to try: the bootstrap servers in turn, then the brokers that they once named.
    fn candidates(&self) -> Vec<String> {
        let mut candidates = self.bootstrap_servers.clone();
        candidates.rotate_left(self.rotation.fetch_add(1, Ordering::Relaxed) % self.bootstrap_servers.len());
        let named = self.addresses.live_brokers().into_iter().map(|(_, address)| address);
        candidates.extend(named.filter(|address| !self.bootstrap_servers.contains(address)));
        candidates
    }

    /// Tries `attempt` on one broker after another, and returns the first success.
    pub async fn try_each<T, F: Future<Output = anyhow::Result<T>>>(
        &self,
        attempt: impl Fn(String) -> F,
    ) -> Result<T, NoBrokerReachable> {
        let mut causes = Vec::new();
        for address in self.candidates() {
            match attempt(address.clone()).await {
                Ok(result) => return Ok(result),
                Err(cause) => causes.push(format!("{address}: {cause:#}")),
            }
        }
        Err(NoBrokerReachable(causes))
    }

    pub fn address_of(&self, target: &Target) -> Option<String> {
        match target {
            Target::Any => None,
            Target::Port(listener, port) => self.addresses.address_behind(listener, *port),
            Target::Broker(id) => self.addresses.address_of(*id),
        }
    }

    pub async fn dial(&self, connector: &Connector, target: &Target) -> Result<DialedBroker> {
        let dial = |address: String| async {
            Ok(DialedBroker { socket: connector.connect_unauthenticated(&address).await?.into_transport(), address })
        };
        let dial_any = async || self.try_each(dial).await.map_err(|error| CloseReason::Unreachable(error.to_string()));
        let mut cause = match target {
            Target::Any => return dial_any().await,
            Target::Port(_, port) => format!("no broker is behind port {port}"),
            Target::Broker(id) => format!("there is no broker {id}"),
        };
        let known = self.address_of(target);
        if let Some(address) = &known {
            match dial(address.clone()).await {
                Ok(broker) => return Ok(broker),
                Err(error) => cause = format!("cannot reach the broker at {address}: {error:#}"),
            }
        }
        let discovered = self.discover(connector).await;
        match self.address_of(target) {
            Some(address) if Some(&address) != known.as_ref() => {
                dial(address).await.map_err(|error| CloseReason::Unreachable(format!("{error:#}")))
            }
            // Brokers that require authentication tell a weir with no credentials nothing. The client's own Metadata
            // request will, and this connection then closes if it has reached the wrong broker.
            None if !discovered => dial_any().await,
            _ => Err(CloseReason::Unreachable(cause)),
        }
    }

    /// Learns the brokers' addresses, and returns whether that worked.
    async fn discover(&self, connector: &Connector) -> bool {
        let mut last = self.last_discovery.lock().await;
        if let Some(discovery) = last.as_ref().filter(|discovery| discovery.at.elapsed() < RESULT_TTL) {
            return discovery.has_succeeded;
        }
        let result = self.try_each(|address| self.request_brokers(connector, address)).await;
        if let Err(cause) = &result {
            debug!(cause = cause.to_string(), "discovery failed");
        }
        *last = Some(Discovery { at: Instant::now(), has_succeeded: result.is_ok() });
        result.is_ok()
    }

    async fn request_brokers(&self, connector: &Connector, address: String) -> anyhow::Result<()> {
        let (header, request) = metadata::brokers_request(*metadata::BROKERS_VERSIONS.end());
        let response = exchange(connector.connect(&address).await?, header, request).await?;
        self.addresses.learn_cluster(&metadata::Response::parse(header, &response)?.brokers);
        Ok(())
    }
}

/// Sends one request on a connection of weir's own, and returns the response.
pub async fn exchange(
    mut connection: Connection,
    header: RequestHeader,
    request: Frame,
) -> anyhow::Result<bytes::Bytes> {
    timeout(RESPONSE_TIMEOUT, connection.send_request(header, request)).await.context("no answer in 3 s")?
}

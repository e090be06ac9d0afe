//! Connects to brokers, and asks them what weir needs to know when no client has asked.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tracing::debug;

use super::addresses::Addresses;
use super::closed::{Closed, Flow};
use crate::kafka::link::Link;
use crate::kafka::{Connection, Connector};
use crate::wire::api::Call;
use crate::wire::metadata;
use crate::wire::writer::Frame;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// How long the result of a check or a discovery stands, however many ask.
pub const RESULT_HOLDS: Duration = Duration::from_millis(500);

pub struct Cluster {
    pub addresses: Addresses,
    bootstrap_servers: Vec<String>,
    rotation: AtomicUsize,
    last_discovery: Mutex<Option<(Instant, bool)>>,
}

/// The broker that a client has dialled.
pub enum Target {
    Any,
    /// A port of this listener.
    Port(String, u16),
    Broker(i32),
}

/// A connection to a broker, and the address that was dialled.
pub struct Upstream {
    pub link: Link,
    pub address: String,
}

impl Cluster {
    pub fn new(addresses: Addresses, bootstrap_servers: Vec<String>) -> Self {
        Self { addresses, bootstrap_servers, rotation: AtomicUsize::new(0), last_discovery: Mutex::default() }
    }

    /// The bootstrap servers in turn, then the brokers that they once named.
    fn candidates(&self) -> Vec<String> {
        let mut candidates = self.bootstrap_servers.clone();
        candidates.rotate_left(self.rotation.fetch_add(1, Ordering::Relaxed) % self.bootstrap_servers.len());
        let named = self.addresses.live_brokers().into_iter().map(|(_, address)| address);
        candidates.extend(named.filter(|address| !self.bootstrap_servers.contains(address)));
        candidates
    }

    pub async fn first_to<T, F: Future<Output = anyhow::Result<T>>>(
        &self,
        attempt: impl Fn(String) -> F,
    ) -> Result<T, String> {
        let mut causes = Vec::new();
        for address in self.candidates() {
            match attempt(address.clone()).await {
                Ok(result) => return Ok(result),
                Err(cause) => causes.push(format!("{address}: {cause:#}")),
            }
        }
        Err(format!("no broker can be reached ({})", causes.join("; ")))
    }

    pub fn address_of(&self, target: &Target) -> Option<String> {
        match target {
            Target::Any => None,
            Target::Port(listener, port) => self.addresses.behind(listener, *port),
            Target::Broker(id) => self.addresses.of(*id),
        }
    }

    pub async fn dial(&self, connector: &Connector, target: &Target) -> Flow<Upstream> {
        let dial =
            |address: String| async { Ok(Upstream { link: connector.dial(&address).await?.into_link(), address }) };
        let dial_any = async || self.first_to(dial).await.map_err(Closed::Unreachable);
        let mut cause = match target {
            Target::Any => return dial_any().await,
            Target::Port(_, port) => format!("no broker is behind port {port}"),
            Target::Broker(id) => format!("there is no broker {id}"),
        };
        let known = self.address_of(target);
        if let Some(address) = &known {
            match dial(address.clone()).await {
                Ok(upstream) => return Ok(upstream),
                Err(error) => cause = format!("cannot reach the broker at {address}: {error:#}"),
            }
        }
        let discovered = self.discover(connector).await;
        match self.address_of(target) {
            Some(address) if Some(&address) != known.as_ref() => {
                dial(address).await.map_err(|error| Closed::Unreachable(format!("{error:#}")))
            }
            // Brokers that want a login tell a weir that has none nothing. The client's own Metadata
            // request will, and this connection then closes if it has reached the wrong broker.
            None if !discovered => dial_any().await,
            _ => Err(Closed::Unreachable(cause)),
        }
    }

    async fn discover(&self, connector: &Connector) -> bool {
        let mut last = self.last_discovery.lock().await;
        if let Some((_, discovered)) = last.filter(|(at, _)| at.elapsed() < RESULT_HOLDS) {
            return discovered;
        }
        let discovered = self.first_to(|address| self.ask_for_brokers(connector, address)).await;
        last.insert((Instant::now(), discovered.inspect_err(|cause| debug!(cause, "discovery failed")).is_ok())).1
    }

    async fn ask_for_brokers(&self, connector: &Connector, address: String) -> anyhow::Result<()> {
        let (call, request) = metadata::ask_brokers(*metadata::FOR_BROKERS.end());
        let answer = ask(connector.connect(&address).await?, call, request).await?;
        self.addresses.learn_cluster(&metadata::Response::parse(call, &answer)?.brokers);
        Ok(())
    }
}

pub async fn ask(mut connection: Connection, call: Call, request: Frame) -> anyhow::Result<bytes::Bytes> {
    timeout(ANSWER_TIMEOUT, connection.ask(call, request)).await.context("no answer in 3 s")?
}

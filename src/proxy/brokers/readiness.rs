//! Checks that clients can be served: a broker responds, and accepts weir's credentials if clients rely on them.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::time::timeout;
use tracing::{info, warn};

use super::cluster::{Cluster, NoBrokerReachable, RESULT_TTL, exchange};
use crate::kafka::{Connection, Connector};
use crate::wire::api_versions;

/// How long the broker that responded last is tried before the others are.
const LAST_BROKER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Readiness {
    /// Whether weir authenticates on behalf of some listener's clients.
    authenticates_for_clients: bool,
    last: Mutex<Option<Check>>,
}

struct Check {
    at: Instant,
    /// The address of the broker that responded, or why none did.
    outcome: Result<String, NoBrokerReachable>,
}

impl Check {
    fn problem(&self) -> Option<String> {
        self.outcome.as_ref().err().map(ToString::to_string)
    }
}

impl Readiness {
    pub fn new(authenticates_for_clients: bool) -> Self {
        Self { authenticates_for_clients, last: Mutex::default() }
    }

    /// Returns why clients cannot be served, or `None` if they can.
    pub async fn check(&self, cluster: &Cluster, connector: &Connector) -> Option<String> {
        let mut last = self.last.lock().await;
        if let Some(check) = last.as_ref().filter(|check| check.at.elapsed() < RESULT_TTL) {
            return check.problem();
        }
        let last_broker = last.as_ref().and_then(|check| check.outcome.as_ref().ok());
        let was_failing = last.as_ref().is_some_and(|check| check.outcome.is_err());
        // Authentication that has worked is not repeated with every probe.
        let authenticates = self.authenticates_for_clients && last_broker.is_none();
        let try_broker = |address: String| async move {
            let connection: Connection = if authenticates {
                connector.connect(&address).await
            } else {
                connector.connect_unauthenticated(&address).await
            }?;
            // ApiVersions is the one request that needs no authentication.
            exchange(connection, api_versions::OLDEST, api_versions::OLDEST.start_request().into_frame())
                .await
                .map(|_| address)
        };
        // The last broker goes first, or one broker that is gone would hold up every few probes.
        let try_last_broker = async {
            let attempt = try_broker(last_broker?.clone());
            timeout(LAST_BROKER_TIMEOUT, attempt).await.ok()?.ok()
        };
        let outcome = match try_last_broker.await {
            Some(address) => Ok(address),
            None => cluster.try_each(try_broker).await,
        };
        match &outcome {
            Ok(_) if was_failing => info!("a broker can be reached again"),
            Err(cause) if !was_failing => warn!("{cause}"),
            _ => {}
        }
        last.insert(Check { at: Instant::now(), outcome }).problem()
    }
}

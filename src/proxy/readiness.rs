//! Whether clients can be served: a broker answers, and if weir lends its login, that works.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::time::timeout;
use tracing::{info, warn};

use super::cluster::{Cluster, RESULT_HOLDS, ask};
use crate::kafka::{Connection, Connector};
use crate::wire::versions;

/// After this, the broker that answered last is no longer preferred.
const KEPT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Readiness {
    lends_login: bool,
    last: Mutex<Option<Check>>,
}

struct Check {
    at: Instant,
    /// The broker that answered, or why none did.
    outcome: Result<String, String>,
}

impl Readiness {
    pub fn new(lends_login: bool) -> Self {
        Self { lends_login, last: Mutex::default() }
    }

    /// Why not, if there is a reason.
    pub async fn check(&self, cluster: &Cluster, connector: &Connector) -> Option<String> {
        let mut last = self.last.lock().await;
        if let Some(check) = last.as_ref().filter(|check| check.at.elapsed() < RESULT_HOLDS) {
            return check.outcome.clone().err();
        }
        let before = last.as_ref().map(|check| check.outcome.as_ref().ok());
        // A login that has worked is not tried with every probe.
        let logs_in = self.lends_login && before.flatten().is_none();
        let try_broker = |address: String| async move {
            let connection: Connection =
                if logs_in { connector.connect(&address).await } else { connector.dial(&address).await }?;
            // The one request that needs no authentication.
            ask(connection, versions::OLDEST, versions::OLDEST.start_request().into_frame()).await.map(|_| address)
        };
        // Or one broker that is gone would hold up every few probes.
        let again = async { timeout(KEPT_TIMEOUT, try_broker(before.flatten()?.clone())).await.ok()?.ok() };
        let outcome = match again.await {
            Some(address) => Ok(address),
            None => cluster.first_to(try_broker).await,
        };
        match (&outcome, before) {
            (Ok(_), Some(None)) => info!("a broker can be reached again"),
            (Err(cause), None | Some(Some(_))) => warn!("{cause}"),
            _ => {}
        }
        last.insert(Check { at: Instant::now(), outcome }).outcome.clone().err()
    }
}

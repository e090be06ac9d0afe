//! The tasks that keep topics in memory for the steps of one config.

mod tables;

pub use tables::preload;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::erasure::{self, Access};
use crate::kafka::Connector;
use crate::metrics::Metrics;

/// The top-level keys of a config that the tasks depend on.
pub const SECTIONS: &[&str] = &["kafka", "keys", "table", "registry"];

/// The running tasks. They end when this is dropped, and what they have kept is then soon out of date.
pub struct Followers(JoinSet<()>);

impl Followers {
    pub fn start(config: &Config, connector: &Connector, metrics: &Metrics, access: Access) -> Self {
        let mut tasks = JoinSet::new();
        erasure::serve(config, connector, metrics, access, &mut tasks);
        tables::serve(config, connector, metrics, &mut tasks);
        Self(tasks)
    }

    /// Ends the tasks, and waits for that, so that others can take over what they have kept.
    pub async fn stop(&mut self) {
        self.0.shutdown().await;
    }
}

//! The brokers behind the proxy: where they are, and whether they can be reached.

mod addresses;
mod cluster;
mod readiness;

#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use addresses::Addresses;
pub use cluster::{Cluster, Target};
use moka::sync::Cache;
pub use readiness::Readiness;

use crate::kafka::Connector;
use crate::wire::TopicId;

/// What weir knows of the cluster, and how it connects to it. Clones share all of it.
#[derive(Clone)]
pub struct Brokers {
    pub cluster: Arc<Cluster>,
    pub connector: Connector,
    pub readiness: Arc<Readiness>,
    pub topic_names: Cache<TopicId, Arc<str>>,
}

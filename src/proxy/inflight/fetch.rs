//! What weir remembers of a Fetch request until its response comes.

use std::collections::HashMap;

use bytes::Bytes;

use crate::proxy::route::Route;
use crate::wire::TopicRef;
use crate::wire::api::RequestHeader;
use crate::wire::fetch::FetchPartition;

/// Roughly the bytes that a topic's name and route take.
const TOPIC_SIZE: usize = 400;

pub struct InFlightFetch {
    pub header: RequestHeader,
    pub client_id: Bytes,
    pub max_bytes: usize,
    pub read_committed: bool,
    /// Each topic's route, and its requested partitions by index.
    pub topics: HashMap<TopicRef, (Route, HashMap<i32, FetchPartition>)>,
}

impl InFlightFetch {
    /// Returns roughly how many bytes this keeps in memory.
    pub fn memory_size(&self) -> usize {
        self.topics.values().map(|(_, partitions)| TOPIC_SIZE + partitions.len() * size_of::<FetchPartition>()).sum()
    }
}

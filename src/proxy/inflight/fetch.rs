//! What weir remembers of a Fetch request until its response comes.

use std::collections::HashMap;

use bytes::Bytes;
use tokio::sync::oneshot;

use crate::proxy::route::Route;
use crate::wire::TopicRef;
use crate::wire::api::RequestHeader;
use crate::wire::fetch::FetchPartition;

/// Roughly the bytes that a topic's entry and route take.
const TOPIC_SIZE: usize = 400;

pub struct InFlightFetch {
    pub header: RequestHeader,
    pub client_id: Bytes,
    pub max_bytes: usize,
    pub read_committed: bool,
    pub wanted: WantedTopics,
    /// Gives `wanted` back to the request half with the session's id, if the request is one of a fetch session.
    pub session: Option<oneshot::Sender<(i32, WantedTopics)>>,
}

/// All that a response may have records of: what a full request lists, or what a fetch session holds.
#[derive(Default)]
pub struct WantedTopics {
    pub topics: HashMap<TopicRef, WantedTopic>,
    /// Whether weir must look inside the responses. Once a session has had a topic with pipelines, it always does.
    pub is_inspected: bool,
    /// Whether a partition is held, or may have to be after the last response.
    pub has_waits: bool,
}

pub struct WantedTopic {
    pub route: Route,
    pub partitions: HashMap<i32, WantedPartition>,
}

pub struct WantedPartition {
    /// The partition as the client has last listed it.
    pub listed: FetchPartition,
    /// Whether the broker has it with a `max_bytes` of 0.
    pub is_held: bool,
}

impl WantedTopics {
    /// Returns roughly how many bytes this keeps in memory.
    pub fn memory_size(&self) -> usize {
        let size = |(name, topic): (&TopicRef, &WantedTopic)| {
            let name = if let TopicRef::Name(name) = name { name.len() } else { 0 };
            TOPIC_SIZE + name + topic.partitions.capacity() * size_of::<(i32, WantedPartition)>()
        };
        self.topics.iter().map(size).sum()
    }
}

impl InFlightFetch {
    /// Lets the fetch session go on, now that the broker has accepted the request under this id.
    pub fn confirm_session(self, id: i32) {
        if let Some(session) = self.session {
            session.send((id, self.wanted)).ok();
        }
    }
}

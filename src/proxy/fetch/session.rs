//! A connection's copy of the broker's fetch session (KIP-227).
//!
//! An incremental request lists only the partitions that have changed, but pipelines need the topic and the offset of
//! each one in the response. The copy goes with a request to the response half, and comes back only if the broker has
//! accepted that request. Any request that weir has not seen moves the broker's epoch on, so a copy that comes back is
//! whole.

use std::collections::HashSet;

use tokio::sync::oneshot;

use crate::proxy::inflight::{WantedPartition, WantedTopic, WantedTopics};
use crate::proxy::route::Route;
use crate::proxy::state::Consumers;
use crate::wire::code;
use crate::wire::fetch::{FINAL_EPOCH, FetchPartition, INITIAL_EPOCH, INVALID_SESSION_ID, Request};
use crate::wire::partitions::ByTopic;

/// The most bytes that the copy of a session may take, which is about 50,000 partitions.
pub const MAX_SESSION_SIZE: usize = 4 << 20;

#[derive(Default)]
pub struct FetchSession {
    /// The epoch of the last request, and what the response to that brings back.
    last: Option<(i32, oneshot::Receiver<(i32, WantedTopics)>)>,
}

impl FetchSession {
    /// Returns what the response to a request may hold, or `None` if the request is of a session that weir does not know.
    pub async fn apply(&mut self, request: &Request) -> Option<WantedTopics> {
        let mut wanted = WantedTopics::default();
        if request.is_incremental() {
            let (epoch, confirmed) = self.last.take()?;
            let (id, known) = confirmed.await.ok()?;
            if id != request.session_id || epoch.checked_add(1).unwrap_or(1) != request.session_epoch {
                return None;
            }
            wanted = known;
        } else if request.session_id != INVALID_SESSION_ID || request.session_epoch == INITIAL_EPOCH {
            self.last = None;
        }
        for (name, partitions) in &request.topics {
            let new = || WantedTopic { route: Route::Unknown(code::NONE), partitions: Default::default() };
            let known = &mut wanted.topics.entry(name.clone()).or_insert_with(new).partitions;
            known.extend(partitions.iter().map(|&listed| (listed.index, WantedPartition { listed, is_held: false })));
        }
        // A broker too forgets after it has added, and only in an incremental request.
        for (name, indexes) in request.forgotten_topics.iter().filter(|_| request.is_incremental()) {
            let Some(topic) = wanted.topics.get_mut(name) else { continue };
            for index in indexes {
                topic.partitions.remove(index);
            }
            if topic.partitions.is_empty() {
                wanted.topics.remove(name);
            }
        }
        Some(wanted)
    }

    /// Notes a request that goes to the broker, and returns the sender that brings its session back.
    pub fn await_response(&mut self, epoch: i32) -> Option<oneshot::Sender<(i32, WantedTopics)>> {
        if epoch == FINAL_EPOCH {
            return None;
        }
        let (sender, confirmed) = oneshot::channel();
        self.last = Some((epoch, confirmed));
        Some(sender)
    }
}

/// Gives each partition that has just had to wait a `max_bytes` of 0, and the others their own again. Returns the
/// partitions that this changes and the request does not list.
pub fn hold_waiting(
    consumers: &Consumers,
    request: &mut Request,
    wanted: &mut WantedTopics,
) -> ByTopic<FetchPartition> {
    let is_waiting = |route: &Route, partition: &FetchPartition| {
        matches!(route, Route::Through(chain)
            if consumers.waiting_fetches.contains_key(&(chain.topic().clone(), partition.index, partition.fetch_offset)))
    };
    let mut added = ByTopic::new();
    let had_waits = std::mem::take(&mut wanted.has_waits);
    let mut listed = HashSet::new();
    for (name, partitions) in &mut request.topics {
        let Some(topic) = wanted.topics.get_mut(name) else { continue };
        for partition in partitions {
            if had_waits {
                listed.insert((name.clone(), partition.index));
            }
            if is_waiting(&topic.route, partition)
                && let Some(known) = topic.partitions.get_mut(&partition.index)
            {
                partition.max_bytes = 0;
                known.is_held = true;
                wanted.has_waits = true;
            }
        }
    }
    for (name, topic) in wanted.topics.iter_mut().filter(|_| had_waits) {
        let mut changed = Vec::new();
        for known in topic.partitions.values_mut().filter(|known| !listed.contains(&(name.clone(), known.listed.index)))
        {
            let is_held = is_waiting(&topic.route, &known.listed);
            wanted.has_waits |= is_held;
            if std::mem::replace(&mut known.is_held, is_held) != is_held {
                changed.push(FetchPartition {
                    max_bytes: if is_held { 0 } else { known.listed.max_bytes },
                    ..known.listed
                });
            }
        }
        if !changed.is_empty() {
            added.push((name.clone(), changed));
        }
    }
    added
}

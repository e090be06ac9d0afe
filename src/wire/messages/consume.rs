//! The Fetch and Metadata requests with which weir reads topics itself.

use std::time::Duration;

use super::api::{self, RequestHeader};
use crate::wire::primitives::TopicRef;
use crate::wire::primitives::writer::Frame;

/// Fetch v11 (Kafka 2.3), the first version that names a replica to read from (KIP-392).
pub const FETCH: RequestHeader = RequestHeader { api_key: api::FETCH, api_version: 11, correlation_id: 0 };

/// Metadata v8, for the leaders of partitions.
pub const LEADERS: RequestHeader = RequestHeader { api_key: api::METADATA, api_version: 8, correlation_id: 0 };

/// Fetch v13 (Kafka 3.1). It names topics by id, so it never reads one that was made again under the name (KIP-516).
pub const FETCH_BY_ID: RequestHeader = RequestHeader { api_version: 13, ..FETCH };

/// Metadata v10 (Kafka 2.8), the first version that reports topic ids.
pub const TOPIC_IDS: RequestHeader = RequestHeader { api_key: api::METADATA, api_version: 10, correlation_id: 0 };

const REPLICA_ID: i32 = -1;
const MAX_WAIT_MS: i32 = 250;
const MIN_BYTES: i32 = 1;
const LINGERING_MIN_BYTES: i32 = 512 << 10;
const MAX_BYTES: i32 = 4 << 20;
const READ_COMMITTED: i8 = 1;
const NO_SESSION_ID: i32 = 0;
const NO_SESSION_EPOCH: i32 = -1;
const PARTITION_MAX_BYTES: i32 = 1 << 20;

/// A partition to fetch, and the offset to fetch it from.
pub struct PartitionFetch {
    pub topic: TopicRef,
    pub partition: i32,
    pub leader_epoch: i32,
    pub offset: i64,
}

/// Returns whether a Fetch response has a throttle time.
pub fn is_throttled(header: RequestHeader, response: &[u8]) -> bool {
    header.response_body(response).and_then(|mut body| body.i32()).is_ok_and(|milliseconds| milliseconds > 0)
}

/// Builds a Fetch request for committed records, with no session. Only the first partition that has any is sure to
/// return a whole batch. With a `linger`, the broker gathers records for that long, and does not respond to the first.
pub fn fetch_request(
    header: RequestHeader,
    client_id: &str,
    rack: &str,
    linger: Option<Duration>,
    wanted: &[PartitionFetch],
) -> Frame {
    let (max_wait, min_bytes) =
        linger.map_or((MAX_WAIT_MS, MIN_BYTES), |it| (it.as_millis() as i32, LINGERING_MIN_BYTES));
    // Brokers apply quotas by the client id.
    let mut writer = header.start_request_as(client_id);
    writer.i32(REPLICA_ID).i32(max_wait).i32(min_bytes).i32(MAX_BYTES);
    writer.i8(READ_COMMITTED).i32(NO_SESSION_ID).i32(NO_SESSION_EPOCH);
    let topics = || wanted.chunk_by(|one, next| one.topic == next.topic);
    writer.length(topics().count());
    for partitions in topics() {
        writer.topic(&partitions[0].topic).length(partitions.len());
        for wanted in partitions {
            writer.i32(wanted.partition).i32(wanted.leader_epoch).i64(wanted.offset);
            if header == FETCH_BY_ID {
                // LastFetchedEpoch.
                writer.i32(-1);
            }
            writer.i64(-1).i32(PARTITION_MAX_BYTES).no_tags();
        }
        writer.no_tags();
    }
    writer.length(0).string(rack).no_tags();
    writer.into_frame()
}

/// Builds a Metadata request that creates no topic. `header` is [`LEADERS`] or [`TOPIC_IDS`].
pub fn metadata_request(header: RequestHeader, topics: &[impl AsRef<str>]) -> Frame {
    let mut writer = header.start_request();
    writer.length(topics.len());
    for topic in topics {
        if header == TOPIC_IDS {
            // TopicId.
            writer.raw(&[0; 16]);
        }
        writer.string(topic.as_ref()).no_tags();
    }
    writer.i8(0).i8(0).i8(0).no_tags();
    writer.into_frame()
}

//! The requests with which weir reads topics itself.

use super::TopicRef;
use super::api::{self, Call};
use super::writer::Frame;

/// From Kafka 2.3 on: the first that names a replica to read from (KIP-392).
pub const FETCH: Call = Call { key: api::FETCH, version: 11, correlation_id: 0 };
pub const LEADERS: Call = Call { key: api::METADATA, version: 8, correlation_id: 0 };

/// From Kafka 3.1 on. It names topics by id, so it never reads one that was made again under the name (KIP-516).
pub const FETCH_BY_ID: Call = Call { version: 13, ..FETCH };

/// From Kafka 2.8 on.
pub const TOPIC_IDS: Call = Call { key: api::METADATA, version: 10, correlation_id: 0 };

const WAIT_MS: i32 = 250;
const MAX_BYTES: i32 = 4 << 20;
const PARTITION_MAX_BYTES: i32 = 1 << 20;

pub struct Wanted {
    pub topic: TopicRef,
    pub partition: i32,
    pub leader_epoch: i32,
    pub offset: i64,
}

/// Of the response to a fetch.
pub fn is_throttled(call: Call, answer: &[u8]) -> bool {
    call.response_body(answer).and_then(|mut body| body.i32()).is_ok_and(|milliseconds| milliseconds > 0)
}

/// Asks for committed records, with no session. Only the first partition that has any is sure to give a whole batch.
pub fn ask_records(call: Call, client_id: &str, rack: &str, wanted: &[Wanted]) -> Frame {
    // Brokers apply quotas by the client id.
    let mut writer = call.start_request_as(client_id);
    let (replica, fewest_bytes, read_committed, session, session_epoch) = (-1, 1, 1, 0, -1);
    writer
        .i32(replica)
        .i32(WAIT_MS)
        .i32(fewest_bytes)
        .i32(MAX_BYTES)
        .i8(read_committed)
        .i32(session)
        .i32(session_epoch);
    let topics = || wanted.chunk_by(|one, next| one.topic == next.topic);
    writer.length(topics().count());
    for partitions in topics() {
        writer.topic(&partitions[0].topic).length(partitions.len());
        for wanted in partitions {
            writer.i32(wanted.partition).i32(wanted.leader_epoch).i64(wanted.offset);
            if call == FETCH_BY_ID {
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

/// `call` is `LEADERS` or `TOPIC_IDS`. No topic is created.
pub fn ask_topics(call: Call, topics: &[impl AsRef<str>]) -> Frame {
    let mut writer = call.start_request();
    writer.length(topics.len());
    for topic in topics {
        writer.raw(if call == TOPIC_IDS { &[0; 16] } else { &[] }).string(topic.as_ref()).no_tags();
    }
    writer.i8(0).i8(0).i8(0).no_tags();
    writer.into_frame()
}

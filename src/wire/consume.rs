//! The requests with which weir reads topics itself.

use super::api::{self, Call};
use super::writer::{Frame, Writer};
use super::{Result, code};

/// From Kafka 2.3 on: the first that names a replica to read from (KIP-392).
pub const FETCH: Call = Call { key: api::FETCH, version: 11, correlation_id: 0 };
pub const LEADERS: Call = Call { key: api::METADATA, version: 8, correlation_id: 0 };

/// From Kafka 2.8 on.
pub const TOPIC_IDS: Call = Call { key: api::METADATA, version: 10, correlation_id: 0 };
pub const VERSIONS: Call = Call { key: api::API_VERSIONS, version: 0, correlation_id: 0 };

const WAIT_MS: i32 = 250;
const MAX_BYTES: i32 = 4 << 20;
const PARTITION_MAX_BYTES: i32 = 1 << 20;

pub struct Wanted<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub leader_epoch: i32,
    pub offset: i64,
}

/// Of an answer to [`FETCH`].
pub fn is_throttled(answer: &[u8]) -> bool {
    FETCH.response_body(answer).and_then(|mut body| body.i32()).is_ok_and(|milliseconds| milliseconds > 0)
}

/// Asks for committed records, with no session. Only the first partition that has any is sure to give a whole batch.
pub fn ask_records(client_id: &str, rack: &str, wanted: &[Wanted]) -> Frame {
    let mut writer = Writer::new(false);
    // Brokers apply quotas by the client id.
    writer.i16(FETCH.key).i16(FETCH.version).i32(FETCH.correlation_id).string(client_id);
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
        writer.string(partitions[0].topic).length(partitions.len());
        for wanted in partitions {
            writer.i32(wanted.partition).i32(wanted.leader_epoch).i64(wanted.offset).i64(-1).i32(PARTITION_MAX_BYTES);
        }
    }
    writer.length(0).string(rack);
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

/// Whether the answer to `VERSIONS` offers all of these.
pub fn offers(response: &[u8], calls: &[Call]) -> Result<bool> {
    let mut body = VERSIONS.response_body(response)?;
    let is_answered = body.i16()? == code::NONE;
    let apis = body.structs(|api| Ok((api.i16()?, api.i16()?..=api.i16()?)))?;
    let is_offered =
        |call: &Call| apis.iter().any(|(key, versions)| *key == call.key && versions.contains(&call.version));
    Ok(is_answered && calls.iter().all(is_offered))
}

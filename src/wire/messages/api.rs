//! API keys, the versions that weir knows, and message headers.

use crate::wire::primitives::Result;
use crate::wire::primitives::reader::Reader;
use crate::wire::primitives::writer::Writer;

pub const PRODUCE: i16 = 0;
pub const FETCH: i16 = 1;
pub const LIST_OFFSETS: i16 = 2;
pub const METADATA: i16 = 3;
pub const FIND_COORDINATOR: i16 = 10;
pub const SASL_HANDSHAKE: i16 = 17;
pub const API_VERSIONS: i16 = 18;
pub const DELETE_RECORDS: i16 = 21;
pub const INIT_PRODUCER_ID: i16 = 22;
pub const OFFSET_FOR_LEADER_EPOCH: i16 = 23;
pub const DESCRIBE_CONFIGS: i16 = 32;
pub const SASL_AUTHENTICATE: i16 = 36;
pub const DESCRIBE_QUORUM: i16 = 55;
pub const DESCRIBE_CLUSTER: i16 = 60;
pub const DESCRIBE_PRODUCERS: i16 = 61;
pub const DESCRIBE_TOPIC_PARTITIONS: i16 = 75;
pub const SHARE_GROUP_HEARTBEAT: i16 = 76;
pub const SHARE_FETCH: i16 = 78;
pub const SHARE_ACKNOWLEDGE: i16 = 79;

pub const KEYS: usize = 95;
pub const NEWEST_API_VERSIONS: i16 = NEWEST[API_VERSIONS as usize];

/// The newest version of each API in Kafka 4.4, by key, or -1 where clients have no use for the API. Anything newer
/// might carry records or addresses in a field that weir does not read (KIP-951 added some to Produce), so it is
/// neither offered nor forwarded. ApiVersions stays at 4.
#[rustfmt::skip]
const NEWEST: [i16; KEYS] = [
    13, 18, 11, 13, -1, -1, -1, -1, 10, 10,
     6,  9,  4,  5,  5,  6,  5,  1,  4,  7,
     6,  2,  5,  4,  5,  4,  5,  2,  6,  3,
     3,  3,  4,  2,  2,  5,  2,  3,  3,  2,
     2,  3,  3,  2,  1,  1,  0,  0,  1,  1,
     0,  0, -1, -1, -1,  2, -1,  2, -1, -1,
     2,  0, -1, -1,  0,  0,  2, -1,  1,  1,
    -1,  0,  0, -1,  1,  0,  1,  1,  2,  2,
     1,  0, -1,  0,  0,  1,  0,  1,  1,  1,
     1,  0,  0,  0,  0,
];

pub fn newest_version(key: i16) -> Option<i16> {
    NEWEST.get(usize::try_from(key).ok()?).copied().filter(|newest| *newest >= 0)
}

/// Returns the name of an API that applications use all the time, and "other" for the rest, which are mostly for
/// administration.
pub fn name(key: i16) -> &'static str {
    match key {
        PRODUCE => "Produce",
        FETCH => "Fetch",
        LIST_OFFSETS => "ListOffsets",
        METADATA => "Metadata",
        8 => "OffsetCommit",
        9 => "OffsetFetch",
        FIND_COORDINATOR => "FindCoordinator",
        11 => "JoinGroup",
        12 => "Heartbeat",
        13 => "LeaveGroup",
        14 => "SyncGroup",
        SASL_HANDSHAKE => "SaslHandshake",
        API_VERSIONS => "ApiVersions",
        19 => "CreateTopics",
        20 => "DeleteTopics",
        INIT_PRODUCER_ID => "InitProducerId",
        OFFSET_FOR_LEADER_EPOCH => "OffsetForLeaderEpoch",
        24 => "AddPartitionsToTxn",
        25 => "AddOffsetsToTxn",
        26 => "EndTxn",
        28 => "TxnOffsetCommit",
        SASL_AUTHENTICATE => "SaslAuthenticate",
        68 => "ConsumerGroupHeartbeat",
        SHARE_GROUP_HEARTBEAT => "ShareGroupHeartbeat",
        SHARE_FETCH => "ShareFetch",
        SHARE_ACKNOWLEDGE => "ShareAcknowledge",
        88 => "StreamsGroupHeartbeat",
        _ => "other",
    }
}

/// The fixed fields of a request's header. They are also needed to read its response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RequestHeader {
    pub api_key: i16,
    pub api_version: i16,
    pub correlation_id: i32,
}

impl RequestHeader {
    pub const SIZE: usize = 8;

    pub fn parse(request: &[u8]) -> Result<Self> {
        let mut reader = Reader::new(request, false);
        Ok(Self { api_key: reader.i16()?, api_version: reader.i16()?, correlation_id: reader.i32()? })
    }

    /// Returns whether this is a flexible version (KIP-482). It is correct only for the APIs that weir parses.
    pub fn is_flexible(&self) -> bool {
        let first_flexible_version = match self.api_key {
            PRODUCE | METADATA => 9,
            FETCH => 12,
            FIND_COORDINATOR | API_VERSIONS => 3,
            INIT_PRODUCER_ID | SASL_AUTHENTICATE | DELETE_RECORDS => 2,
            DESCRIBE_CONFIGS | OFFSET_FOR_LEADER_EPOCH => 4,
            LIST_OFFSETS => 6,
            SASL_HANDSHAKE => i16::MAX,
            _ => 0,
        };
        self.api_version >= first_flexible_version
    }

    /// Returns the client id of a request, and a reader at the start of its body.
    pub fn request_body<'a>(&self, request: &'a [u8]) -> Result<(&'a [u8], Reader<'a>)> {
        // The client id keeps its two-byte length in flexible versions too.
        let mut header = Reader::new(request, false).starting_at(Self::SIZE);
        let client_id = header.raw_string()?.unwrap_or_default();
        let mut body = Reader::new(request, self.is_flexible())
            .starting_at(header.position())
            .with_entry_limit(MAX_REQUEST_ENTRIES);
        body.skip_tags()?;
        Ok((client_id, body))
    }

    pub fn response_body<'a>(&self, response: &'a [u8]) -> Result<Reader<'a>> {
        let mut body = Reader::new(response, self.is_flexible());
        body.skip(4)?;
        // A client must be able to read this one response before it knows the broker's versions.
        if self.api_key != API_VERSIONS {
            body.skip_tags()?;
        }
        Ok(body)
    }

    /// Starts a request of weir's own.
    pub fn start_request(&self) -> Writer {
        self.start_request_as("weir")
    }

    pub fn start_request_as(&self, client_id: &str) -> Writer {
        let mut writer = Writer::new(self.is_flexible());
        self.write(client_id, &mut writer);
        writer
    }

    /// Writes the whole header of a request.
    pub fn write(&self, client_id: &str, writer: &mut Writer) {
        let client_id = &client_id[..client_id.floor_char_boundary(i16::MAX as usize)];
        writer.i16(self.api_key).i16(self.api_version).i32(self.correlation_id);
        writer.i16(client_id.len() as i16).raw(client_id.as_bytes()).no_tags();
    }

    pub fn start_response(&self) -> Writer {
        let mut writer = Writer::new(self.is_flexible());
        writer.i32(self.correlation_id);
        if self.api_key != API_VERSIONS {
            writer.no_tags();
        }
        writer
    }
}

/// The most topics and partitions that weir reads from one request.
pub const MAX_REQUEST_ENTRIES: usize = 200_000;

//! Where clients must be told different things. Each difference was seen on real clients.

use std::time::Duration;

use crate::wire::code;

/// For this long after a forced abort, the producer's other batches get the same error in place of
/// "try again". librdkafka purges its queues once, and a batch that it requeues after that is never
/// sent. It must end, as kafkajs and aiokafka go on in the same epoch.
pub const FORCED_ABORT_PERIOD: Duration = Duration::from_secs(2);

/// What one producer must be told differently from another.
#[derive(Debug, Clone, Copy)]
pub struct ProducerQuirks {
    /// The error that makes it abort its transaction and go on. UNKNOWN_PRODUCER_ID hangs Java and leaves
    /// Kafka Streams running with no output, while INVALID_PRODUCER_EPOCH is fatal to librdkafka.
    pub abort_error: i16,
    /// The base offset for records whose offsets are not known. To Java, and so to MirrorMaker 2, only -1 means
    /// that. librdkafka, sarama and aiokafka add each record's index to any base, and would count up from it.
    pub unknown_offset: i64,
}

impl ProducerQuirks {
    pub fn of(software_name: &str) -> Self {
        if software_name == "apache-kafka-java" {
            Self { abort_error: code::INVALID_PRODUCER_EPOCH, unknown_offset: -1 }
        } else {
            Self { abort_error: code::UNKNOWN_PRODUCER_ID, unknown_offset: i32::MIN.into() }
        }
    }
}

/// How a consumer is moved past dropped records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MarkerForm {
    /// A commit marker at the last dropped offset.
    AtLastDropped,
    /// A marker whose record lies below the fetch offset, in a batch that reaches the last dropped offset. It is sent
    /// only where nothing is kept.
    BelowFetchOffset,
}

/// Picks the marker form for a consumer. kafka-go hands markers to the application unless they lie below the fetch
/// offset. But that form makes sarama and kafkajs crawl one offset per fetch, so it is for kafka-go alone, whose Reader
/// always sends v10 and never names a leader epoch. Old releases of sarama do the same.
pub fn marker_form(fetch_version: i16, leader_epoch: i32, client_id: &[u8]) -> MarkerForm {
    let is_kafka_go = fetch_version == 10 && leader_epoch == -1 && client_id != b"sarama";
    if is_kafka_go { MarkerForm::BelowFetchOffset } else { MarkerForm::AtLastDropped }
}

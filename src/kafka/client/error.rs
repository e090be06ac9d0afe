//! The errors of librdkafka's clients.

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;

/// An error of a librdkafka client, with librdkafka's message.
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct ClientError(pub(super) KafkaError);

/// The kinds of error that callers tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientErrorKind {
    /// The consumer has reached the end of this partition. Only `enable.partition.eof` reports that.
    EndOfPartition(i32),
    /// The broker does not have the offset, and `auto.offset.reset` is `error`.
    OffsetOutOfRange,
    /// The client's metadata does not have the partition.
    UnknownPartition,
    /// The connection to a broker, or to all of them, is lost.
    Disconnected,
    Other,
}

impl ClientError {
    pub fn kind(&self) -> ClientErrorKind {
        if let KafkaError::PartitionEOF(partition) = self.0 {
            return ClientErrorKind::EndOfPartition(partition);
        }
        match self.0.rdkafka_error_code() {
            Some(RDKafkaErrorCode::AutoOffsetReset) => ClientErrorKind::OffsetOutOfRange,
            Some(RDKafkaErrorCode::UnknownPartition) => ClientErrorKind::UnknownPartition,
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::BrokerTransportFailure) => {
                ClientErrorKind::Disconnected
            }
            _ => ClientErrorKind::Other,
        }
    }

    /// Returns whether the consumer that reported this error must be replaced.
    pub fn is_fatal_to_consumer(&self) -> bool {
        matches!(self.0, KafkaError::MessageConsumptionFatal(_))
    }
}

/// The error that a Metadata response has for a topic.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct TopicError(pub(super) RDKafkaErrorCode);

impl TopicError {
    pub fn is_unknown_topic(&self) -> bool {
        self.0 == RDKafkaErrorCode::UnknownTopicOrPartition
    }
}

/// Returns the name and the meaning of one of Kafka's error codes.
pub fn describe_error_code(code: i16) -> String {
    match RDKafkaRespErr::try_from(i32::from(code)) {
        Ok(known) => RDKafkaErrorCode::from(known).to_string(),
        Err(_) => format!("error {code}"),
    }
}

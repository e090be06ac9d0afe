//! Keeps a client from logging what its calls report anyway.

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use tracing::debug;

/// Logs librdkafka's messages at debug level. Every client would otherwise repeat each lost connection.
pub struct DebugLogContext;

impl ClientContext for DebugLogContext {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        debug!(target: "librdkafka", "{facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        debug!(target: "librdkafka", "{error}: {reason}");
    }
}

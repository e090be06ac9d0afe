//! The producer of the lease topic's heartbeats, which writes outside any transaction and does not wait.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use super::error::ClientError;
use super::login::WithLogin;
use super::settings::ClientSettings;
use crate::config::Config;

pub struct HeartbeatProducer {
    producer: BaseProducer<WithLogin<DeliveryReports>>,
    topic: String,
}

impl HeartbeatProducer {
    /// Makes a producer that calls `on_error` for the first of each run of failed writes.
    pub fn new(config: &Config, on_error: fn(&ClientError)) -> Result<Self, ClientError> {
        let defaults = [("message.timeout.ms", "10000"), ("reconnect.backoff.max.ms", "1000")];
        let mut settings = ClientSettings::new(config, &defaults);
        // One request at a time keeps a member's tombstone behind its last heartbeat, without the fatal errors
        // of an idempotent producer.
        settings.set("enable.idempotence", "false").set("max.in.flight", "1").set("acks", "all").set("linger.ms", "0");
        settings.set("allow.auto.create.topics", "false");
        let reports = DeliveryReports { is_failing: AtomicBool::new(false), on_error };
        let producer = settings.create(reports).map_err(ClientError)?;
        Ok(Self { producer, topic: config.lease.topic.clone() })
    }

    /// Finds the topic's leaders now, which librdkafka may leave to a timer.
    pub fn prepare(&self) {
        // This gets it a token, if it needs one.
        self.producer.poll(Duration::ZERO);
        let _ = self.producer.client().fetch_metadata(Some(&self.topic), Duration::from_secs(1));
    }

    /// Queues a record. The next heartbeat makes up for one that is lost.
    pub fn send(&self, partition: i32, key: &[u8], value: Option<&[u8]>) {
        let mut record = BaseRecord::<[u8], [u8]>::to(&self.topic).partition(partition).key(key);
        record.payload = value;
        if let Err((error, _)) = self.producer.send(record) {
            self.producer.context().report_error(&error);
        }
    }

    /// Takes librdkafka's delivery reports, until nothing is in flight or the time is up.
    pub fn flush(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        while self.producer.in_flight_count() > 0 {
            self.producer.poll(Duration::from_millis(2));
            if Instant::now() >= deadline {
                break;
            }
        }
    }
}

struct DeliveryReports {
    is_failing: AtomicBool,
    on_error: fn(&ClientError),
}

impl DeliveryReports {
    fn report_error(&self, error: &KafkaError) {
        if !self.is_failing.swap(true, Ordering::Relaxed) {
            (self.on_error)(&ClientError(error.clone()));
        }
    }
}

impl ClientContext for DeliveryReports {}

impl ProducerContext for DeliveryReports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(_) => self.is_failing.store(false, Ordering::Relaxed),
            Err((error, _)) => self.report_error(error),
        }
    }
}

//! The producer of one role. Brokers refuse it once a later producer has taken the role.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Message};
use tracing::debug;

use crate::config::Config;
use crate::wire::record::Headers;

const DEFAULTS: [(&str, &str); 8] = [
    // Java's partitioner, so that a key lands where an application would have put it.
    ("partitioner", "murmur2_random"),
    ("compression.type", "lz4"),
    // Every commit waits this long for its last batch.
    ("linger.ms", "10"),
    ("message.max.bytes", "16777216"),
    ("queue.buffering.max.kbytes", "32768"),
    ("allow.auto.create.topics", "false"),
    // Call a missing topic missing before the transaction times out.
    ("topic.metadata.propagation.max.ms", "5000"),
    ("reconnect.backoff.max.ms", "1000"),
];

/// rdkafka's poll always lasts its whole timeout, so waiting is done in short ones.
const POLL: Duration = Duration::from_millis(2);
const RECORDS_PER_POLL: usize = 64;
const METADATA_TIMEOUT: Duration = Duration::from_secs(2);
const FENCING_SLICE: Duration = Duration::from_millis(250);

pub struct Outgoing<'a> {
    pub topic: &'a str,
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// `None` is the time of writing, and so is 0 to librdkafka.
    pub timestamp: Option<i64>,
    pub headers: Headers<'a>,
}

impl<'a> Outgoing<'a> {
    pub fn keyed(topic: &'a str, partition: i32, key: &'a [u8], value: Option<&'a [u8]>) -> Self {
        Self { topic, partition: Some(partition), key: Some(key), value, timestamp: None, headers: Headers::default() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TransactionError {
    #[error("the producer was fenced: its role has a later owner, or its transaction timed out")]
    Fenced,
    #[error("{0}")]
    Failed(String),
}

pub struct TransactionalProducer {
    producer: BaseProducer<Reports>,
    timeout: Duration,
    is_open: bool,
    /// Once a record is lost, its transaction must never commit.
    failure: Option<TransactionError>,
    known_topics: Vec<String>,
    tracked: Option<String>,
    sent: usize,
}

impl TransactionalProducer {
    /// Fences nobody yet.
    pub fn new(config: &Config, role: &str) -> Result<Self, TransactionError> {
        // A successor aborts what is open after one lease anyway. The lower bound outlasts a change
        // of leader, and the upper one is the most that a broker allows by default.
        let timeout = config.lease.duration.clamp(Duration::from_secs(15), Duration::from_secs(900));
        let mut client = super::client_config(config, &DEFAULTS);
        // librdkafka derives these from the transaction's timeout, and refuses longer ones.
        client.remove("message.timeout.ms").remove("delivery.timeout.ms").remove("socket.timeout.ms");
        client.remove("request.required.acks").set("acks", "all").set("enable.idempotence", "true");
        client.set("transactional.id", role).set("transaction.timeout.ms", timeout.as_millis().to_string());
        // Only statistics tell the producer id. They are costly, and cannot be switched off later.
        let statistics_interval = (config.lease.renew_interval / 2).max(Duration::from_secs(1));
        client.set("statistics.interval.ms", statistics_interval.as_millis().to_string());
        client.set("delivery.report.only.error", "false");
        let producer = client.create_with_context(Reports::default());
        let producer =
            producer.map_err(|error| TransactionError::Failed(format!("cannot make a producer: {error}")))?;
        Ok(Self { producer, timeout, is_open: false, failure: None, known_topics: Vec::new(), tracked: None, sent: 0 })
    }

    /// Takes the role at once.
    pub fn fencing(config: &Config, role: &str) -> Result<Self, TransactionError> {
        let mut producer = Self::new(config, role)?;
        producer.prepare(&config.lease.topic);
        producer.fence(|| true).map(|_| producer)
    }

    /// Connects and finds the topic's leaders now, which librdkafka may leave to a timer.
    pub fn prepare(&mut self, topic: &str) {
        if !self.known_topics.iter().any(|known| known == topic) {
            self.known_topics.push(topic.to_owned());
            // A lasting problem comes back as a failed delivery.
            let _ = self.producer.client().fetch_metadata(Some(topic), METADATA_TIMEOUT);
        }
    }

    /// Fences the role's earlier producers, and ends the transaction they left open.
    /// Gives false if `is_wanted` turned false first.
    pub fn fence(&mut self, is_wanted: impl Fn() -> bool) -> Result<bool, TransactionError> {
        let deadline = Instant::now() + self.timeout;
        while is_wanted() {
            match self.producer.init_transactions(FENCING_SLICE) {
                Ok(()) => return Ok(true),
                Err(error) if is_retriable(&error) && Instant::now() < deadline => self.producer.poll(POLL),
                Err(error) => return Err(self.fail("cannot take the transactional id", &error)),
            }
        }
        Ok(false)
    }

    /// The producer id and epoch, once librdkafka has reported them.
    pub fn identity(&self) -> Option<(i64, i16)> {
        self.producer.poll(POLL);
        self.producer.context().identity.get().copied()
    }

    /// Begins a transaction if none is open, and waits while the queue is full.
    pub fn send(&mut self, record: Outgoing) -> Result<(), TransactionError> {
        if !self.is_open || self.failure.is_some() {
            self.begin()?;
        }
        self.prepare(record.topic);
        let mut queued = BaseRecord {
            topic: record.topic,
            partition: record.partition,
            key: record.key,
            payload: record.value,
            timestamp: record.timestamp,
            headers: owned(record.headers),
            delivery_opaque: usize::from(self.tracked.as_deref() == Some(record.topic)),
        };
        let mut full_since = None;
        while let Err((error, returned)) = self.producer.send(queued) {
            let is_full = error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull);
            if !is_full || full_since.get_or_insert_with(Instant::now).elapsed() > self.timeout {
                return Err(self.fail(&format!("cannot write to topic {}", record.topic), &error));
            }
            self.producer.poll(POLL);
            queued = returned;
        }
        self.sent += 1;
        if self.sent.is_multiple_of(RECORDS_PER_POLL) {
            self.producer.poll(Duration::ZERO);
            self.check()?;
        }
        Ok(())
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// After an error the transaction may yet have committed. The next owner's fence settles it.
    pub fn commit(&mut self) -> Result<(), TransactionError> {
        self.commit_by(Instant::now() + self.timeout)
    }

    pub fn commit_by(&mut self, deadline: Instant) -> Result<(), TransactionError> {
        self.check()?;
        if !self.is_open {
            return Ok(());
        }
        self.deliver(deadline);
        self.check()?;
        self.end("cannot commit", deadline, |producer, left| producer.commit_transaction(left))
    }

    pub fn abort_by(&mut self, deadline: Instant) -> Result<(), TransactionError> {
        if !self.is_open {
            return Ok(());
        }
        // librdkafka's abort waits for delivery reports that only this thread can take.
        self.deliver(deadline);
        self.failure = None;
        self.producer.context().undelivered.lock().take();
        self.end("cannot abort", deadline, |producer, left| producer.abort_transaction(left))
    }

    /// Has `tracked_end` follow the records sent to this topic from now on.
    pub fn track(&mut self, topic: &str) {
        self.tracked = Some(topic.to_owned());
        self.producer.context().tracked_end.store(0, Ordering::Relaxed);
    }

    /// One past the highest offset delivered to the tracked topic.
    pub fn tracked_end(&self) -> Option<i64> {
        Some(self.producer.context().tracked_end.load(Ordering::Relaxed)).filter(|end| *end > 0)
    }

    fn begin(&mut self) -> Result<(), TransactionError> {
        self.check()?;
        self.producer.begin_transaction().map_err(|error| self.fail("cannot begin a transaction", &error))?;
        self.is_open = true;
        Ok(())
    }

    /// rdkafka's own flush would round the wait up to 100 ms.
    fn deliver(&self, deadline: Instant) {
        while self.producer.in_flight_count() > 0 && Instant::now() < deadline {
            self.producer.poll(POLL);
        }
    }

    fn end(
        &mut self,
        action: &str,
        deadline: Instant,
        call: impl Fn(&BaseProducer<Reports>, Duration) -> KafkaResult<()>,
    ) -> Result<(), TransactionError> {
        while let Err(error) = call(&self.producer, deadline.saturating_duration_since(Instant::now()).max(POLL)) {
            if !is_retriable(&error) || Instant::now() >= deadline {
                return Err(self.fail(action, &error));
            }
            self.producer.poll(10 * POLL);
        }
        self.is_open = false;
        Ok(())
    }

    fn check(&mut self) -> Result<(), TransactionError> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let undelivered = self.producer.context().undelivered.lock().clone();
        undelivered.map_or(Ok(()), |(action, error)| Err(self.fail(&action, &error)))
    }

    /// Looks for the first cause: after it, librdkafka only says "purged" or "erroneous state".
    fn fail(&mut self, action: &str, error: &KafkaError) -> TransactionError {
        use RDKafkaErrorCode::*;
        self.producer.poll(POLL);
        let undelivered = self.producer.context().undelivered.lock().clone();
        let (action, error) = undelivered.as_ref().map_or((action, error), |(action, error)| (action.as_str(), error));
        let (mut code, mut cause) = match error {
            KafkaError::Transaction(error) => (error.code(), error.string()),
            error => error.rdkafka_error_code().map_or((Fail, error.to_string()), |code| (code, code.to_string())),
        };
        if let Some(fatal) = self.producer.client().fatal_error() {
            (code, cause) = fatal;
        } else if self.is_open
            && matches!(code, PurgeQueue | PurgeInflight | State)
            // This cannot succeed inside a transaction, and its refusal tells what spoilt it.
            && let Err(KafkaError::Transaction(spoilt)) = self.producer.begin_transaction()
            && spoilt.txn_requires_abort()
        {
            (code, cause) = (spoilt.code(), spoilt.string());
        }
        let failure = match code {
            Fenced | ProducerFenced | InvalidProducerEpoch => TransactionError::Fenced,
            MessageSizeTooLarge => {
                TransactionError::Failed(format!("{action}: {cause}; raise the topic's max.message.bytes"))
            }
            _ => TransactionError::Failed(format!("{action}: {cause}")),
        };
        self.failure.insert(failure).clone()
    }
}

fn is_retriable(error: &KafkaError) -> bool {
    matches!(error, KafkaError::Transaction(error) if error.is_retriable())
}

fn owned(headers: Headers) -> Option<OwnedHeaders> {
    headers.iter().fold(None, |owned: Option<OwnedHeaders>, (key, value)| {
        Some(owned.unwrap_or_default().insert(Header { key: &String::from_utf8_lossy(key), value }))
    })
}

/// What librdkafka tells the thread that polls it.
#[derive(Default)]
struct Reports {
    undelivered: Mutex<Option<(String, KafkaError)>>,
    tracked_end: AtomicI64,
    identity: OnceLock<(i64, i16)>,
}

impl ClientContext for Reports {
    // Every slot would repeat each lost connection. What matters comes back from a call.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        debug!(target: "librdkafka", "{facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        debug!(target: "librdkafka", "{error}: {reason}");
    }

    fn stats_raw(&self, json: &[u8]) {
        if self.identity.get().is_none()
            && let Ok(statistics) = serde_json::from_slice::<serde_json::Value>(json)
            && let Some(id @ 0..) = statistics["eos"]["producer_id"].as_i64()
            && let Some(Ok(epoch @ 0..)) = statistics["eos"]["producer_epoch"].as_i64().map(i16::try_from)
        {
            let _ = self.identity.set((id, epoch));
        }
    }
}

impl ProducerContext for Reports {
    /// 1 for a record of the tracked topic.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, is_tracked: usize) {
        match result {
            Ok(record) if is_tracked == 1 => {
                self.tracked_end.fetch_max(record.offset().saturating_add(1), Ordering::Relaxed);
            }
            Ok(_) => {}
            Err((error, record)) => {
                let first = || (format!("cannot write to topic {}", record.topic()), error.clone());
                self.undelivered.lock().get_or_insert_with(first);
            }
        }
    }
}

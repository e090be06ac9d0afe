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

use super::context::DebugLogContext;
use super::login::WithLogin;
use super::settings::ClientSettings;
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

pub struct OutgoingRecord<'a> {
    pub topic: &'a str,
    pub partition: Option<i32>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The timestamp, or `None` for the time of writing. librdkafka also takes 0 for that.
    pub timestamp: Option<i64>,
    pub headers: Headers<'a>,
}

impl<'a> OutgoingRecord<'a> {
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
    producer: BaseProducer<WithLogin<DeliveryReports>>,
    timeout: Duration,
    is_open: bool,
    /// The first error. Once a record is lost, its transaction must never commit.
    failure: Option<TransactionError>,
    known_topics: Vec<String>,
    /// The topic whose delivered offsets `tracked_end` follows.
    tracked: Option<String>,
    sent: usize,
}

impl TransactionalProducer {
    /// Makes a producer for `role`, which fences nobody yet.
    pub fn new(config: &Config, role: &str) -> Result<Self, TransactionError> {
        // A successor aborts what is open after one lease anyway. The lower bound outlasts a change
        // of leader, and the upper one is the most that a broker allows by default.
        let timeout = config.lease.duration.clamp(Duration::from_secs(15), Duration::from_secs(900));
        let mut client = ClientSettings::new(config, &DEFAULTS);
        // librdkafka derives these from the transaction's timeout, and refuses longer ones.
        client.remove("message.timeout.ms").remove("delivery.timeout.ms").remove("socket.timeout.ms");
        client.remove("request.required.acks").set("acks", "all").set("enable.idempotence", "true");
        client.set("transactional.id", role).set("transaction.timeout.ms", timeout.as_millis().to_string());
        // Only statistics tell the producer id. They are costly, and cannot be switched off later.
        let statistics_interval = (config.lease.renew_interval / 2).max(Duration::from_secs(1));
        client.set("statistics.interval.ms", statistics_interval.as_millis().to_string());
        client.set("delivery.report.only.error", "false");
        let producer = client.create(DeliveryReports::default());
        let producer =
            producer.map_err(|error| TransactionError::Failed(format!("cannot make a producer: {error}")))?;
        Ok(Self { producer, timeout, is_open: false, failure: None, known_topics: Vec::new(), tracked: None, sent: 0 })
    }

    /// Makes a producer, and takes the role at once.
    pub fn fencing(config: &Config, role: &str) -> Result<Self, TransactionError> {
        let mut producer = Self::new(config, role)?;
        producer.prepare(&config.lease.topic);
        producer.fence(|| true).map(|_| producer)
    }

    /// Connects and finds the topic's leaders now, which librdkafka may leave to a timer.
    pub fn prepare(&mut self, topic: &str) {
        if !self.known_topics.iter().any(|known| known == topic) {
            self.known_topics.push(topic.to_owned());
            // This gets it a token, if it needs one.
            self.producer.poll(Duration::ZERO);
            // A lasting problem comes back as a failed delivery.
            let _ = self.producer.client().fetch_metadata(Some(topic), METADATA_TIMEOUT);
        }
    }

    /// Fences the role's earlier producers, and ends the transaction they left open.
    /// Returns false if `is_wanted` turned false first.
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

    /// Returns the producer id and epoch, once librdkafka has reported them.
    pub fn identity(&self) -> Option<(i64, i16)> {
        self.producer.poll(POLL);
        self.producer.context().identity.get().copied()
    }

    /// Queues a record. It begins a transaction if none is open, and waits while the queue is full.
    pub fn send(&mut self, record: OutgoingRecord) -> Result<(), TransactionError> {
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
            headers: owned_headers(record.headers),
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

    /// Commits the open transaction. After an error it may yet have committed: the next owner's fence decides that.
    pub fn commit(&mut self) -> Result<(), TransactionError> {
        self.commit_by(Instant::now() + self.timeout)
    }

    pub fn commit_by(&mut self, deadline: Instant) -> Result<(), TransactionError> {
        self.check()?;
        if !self.is_open {
            return Ok(());
        }
        self.flush(deadline);
        self.check()?;
        self.end("cannot commit", deadline, |producer, timeout| producer.commit_transaction(timeout))
    }

    pub fn abort_by(&mut self, deadline: Instant) -> Result<(), TransactionError> {
        if !self.is_open {
            return Ok(());
        }
        // librdkafka's abort waits for delivery reports that only this thread can take.
        self.flush(deadline);
        self.failure = None;
        self.producer.context().undelivered.lock().take();
        self.end("cannot abort", deadline, |producer, timeout| producer.abort_transaction(timeout))
    }

    /// Has `tracked_end` follow the records sent to this topic from now on.
    pub fn track(&mut self, topic: &str) {
        self.tracked = Some(topic.to_owned());
        self.producer.context().tracked_end.store(0, Ordering::Relaxed);
    }

    /// Returns one past the highest offset delivered to the tracked topic.
    pub fn tracked_end(&self) -> Option<i64> {
        Some(self.producer.context().tracked_end.load(Ordering::Relaxed)).filter(|end| *end > 0)
    }

    fn begin(&mut self) -> Result<(), TransactionError> {
        self.check()?;
        self.producer.begin_transaction().map_err(|error| self.fail("cannot begin a transaction", &error))?;
        self.is_open = true;
        Ok(())
    }

    /// Waits for all delivery reports. rdkafka's own flush would round the wait up to 100 ms.
    fn flush(&self, deadline: Instant) {
        while self.producer.in_flight_count() > 0 && Instant::now() < deadline {
            self.producer.poll(POLL);
        }
    }

    fn end(
        &mut self,
        action: &str,
        deadline: Instant,
        call: impl Fn(&BaseProducer<WithLogin<DeliveryReports>>, Duration) -> KafkaResult<()>,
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
        match undelivered {
            Some((action, error)) => Err(self.fail(&action, &error)),
            None => Ok(()),
        }
    }

    /// Records the failure, by its first cause: after that, librdkafka only says "purged" or "erroneous state".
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
            // This cannot succeed inside a transaction, and its refusal tells what made it abortable.
            && let Err(KafkaError::Transaction(abortable)) = self.producer.begin_transaction()
            && abortable.txn_requires_abort()
        {
            code = abortable.code();
            cause = abortable.string();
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

fn owned_headers(headers: Headers) -> Option<OwnedHeaders> {
    let mut owned = None::<OwnedHeaders>;
    for (key, value) in headers.iter() {
        owned = Some(owned.unwrap_or_default().insert(Header { key: &String::from_utf8_lossy(key), value }));
    }
    owned
}

/// What librdkafka tells the thread that polls it.
#[derive(Default)]
struct DeliveryReports {
    undelivered: Mutex<Option<(String, KafkaError)>>,
    tracked_end: AtomicI64,
    identity: OnceLock<(i64, i16)>,
}

impl ClientContext for DeliveryReports {
    // Every slot would repeat each lost connection. What matters comes back from a call.
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        DebugLogContext.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        DebugLogContext.error(error, reason);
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

impl ProducerContext for DeliveryReports {
    /// The opaque is 1 for a record of the tracked topic, and otherwise 0.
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

//! Writes dead letters and diverted records, at least once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use moka::future::Cache;
use parking_lot::Mutex;
use rdkafka::client::DefaultClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};
use tokio::time::timeout;

use super::error::ClientError;
use super::login::WithLogin;
use super::settings::ClientSettings;
use crate::config::Config;
use crate::kafka::transport::Connector;
use crate::wire::record::{self, Record};
use crate::wire::{api, describe_configs};

/// The most records of one call that wait in librdkafka's queue at a time.
const MAX_QUEUED: usize = 4096;

/// Batch sizes are powers of two, so that few producers serve all topics. This one fits a broker's default limit.
const LARGEST_BATCH: usize = 512 * 1024;

/// The batch size of the producer that sends each record by itself, and so learns whether the broker accepts it.
const UNBATCHED: usize = 1;

/// The most bytes that a record takes in a batch beside its key, value and headers.
const RECORD_OVERHEAD: usize = 128;

const BATCH_SIZE_TTL: Duration = Duration::from_secs(300);
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(2);

const DEFAULTS: [(&str, &str); 9] = [
    ("enable.idempotence", "true"),
    // Java's partitioner, so that a key lands where the application would have put it.
    ("partitioner", "murmur2_random"),
    ("linger.ms", "1"),
    // Well inside the 30 s after which a client gives up on the request that waits for this.
    ("message.timeout.ms", "10000"),
    // The topic's own limit decides, not the client's.
    ("message.max.bytes", "1000000000"),
    ("queue.buffering.max.kbytes", "131072"),
    // A topic made by a typo would have nobody's retention or ACLs.
    ("allow.auto.create.topics", "false"),
    // Call a missing topic missing before the timeout does, and notice soon when it is created.
    ("topic.metadata.propagation.max.ms", "2000"),
    ("topic.metadata.refresh.interval.ms", "3000"),
];

type OwnProducer = FutureProducer<WithLogin<DefaultClientContext>>;

/// A dead letter or a diverted record.
pub trait SideOutputRecord {
    fn topic(&self) -> &str;
    fn record(&self) -> Record<'_>;
    /// Returns the timestamp, or `None` for the time of writing.
    fn timestamp(&self) -> Option<i64>;
    fn headers(&self, header: impl FnMut(record::Header));
}

#[derive(Debug)]
pub enum SideOutputError {
    /// The record at this index was not written, and a later try may work.
    Retriable(usize, ClientError),
    /// The records at these indexes can never be written, and the rest were.
    Fatal(Vec<usize>, ClientError),
}

pub struct SideOutputProducer {
    settings: ClientSettings,
    /// The connector for reading the topics' configs. There is none if only librdkafka can reach the brokers.
    connector: Option<Connector>,
    bootstrap_servers: Vec<String>,
    /// The producers, by batch size. librdkafka has one size for all topics, and never splits a batch that is refused.
    producers: Mutex<HashMap<usize, Arc<OwnProducer>>>,
    batch_sizes: Cache<String, usize>,
}

/// What a delivery report says of a record.
enum DeliveryReport {
    Written,
    /// The broker has refused its batch, perhaps for another record.
    BatchRefused(KafkaError),
    TopicRefused(KafkaError),
    Failed(KafkaError),
}

impl SideOutputProducer {
    pub fn new(config: &Config, connector: &Connector) -> Result<Self, ClientError> {
        let mut client = ClientSettings::new(config, &DEFAULTS);
        // The client is acknowledged on the strength of this write.
        client.set("acks", "all");
        let producer = Self {
            settings: client,
            connector: (!config.kafka.is_secured_by_properties()).then(|| connector.clone()),
            bootstrap_servers: config.kafka.bootstrap_servers.clone(),
            producers: Mutex::default(),
            batch_sizes: Cache::builder().time_to_live(BATCH_SIZE_TTL).build(),
        };
        producer.producer(LARGEST_BATCH).map_err(ClientError)?;
        Ok(producer)
    }

    pub async fn write(&self, records: &[impl SideOutputRecord]) -> Result<(), SideOutputError> {
        let mut indexes: Vec<_> = (0..records.len()).collect();
        indexes.sort_by_key(|index| records[*index].topic());
        let mut refused = Vec::new();
        for of_topic in indexes.chunk_by(|one, next| records[*one].topic() == records[*next].topic()) {
            self.write_topic(records, of_topic, &mut refused).await?;
        }
        refused.sort_by_key(|(index, _)| *index);
        let Some((_, cause)) = refused.last().cloned() else { return Ok(()) };
        Err(SideOutputError::Fatal(refused.into_iter().map(|(index, _)| index).collect(), ClientError(cause)))
    }

    /// Writes the records at `indexes`, which have one topic, and adds those that it will never take to `refused`.
    async fn write_topic(
        &self,
        records: &[impl SideOutputRecord],
        mut indexes: &[usize],
        refused: &mut Vec<(usize, KafkaError)>,
    ) -> Result<(), SideOutputError> {
        let topic = records[indexes[0]].topic();
        while let Some(first) = indexes.first() {
            let batch_size = self.batch_sizes.get_with_by_ref(topic, self.described_batch_size(topic)).await;
            // A larger record may have to be sent again, and none may overtake it.
            let small =
                indexes.iter().take(MAX_QUEUED).take_while(|index| size(&records[**index]) <= batch_size).count();
            let (window, rest) = indexes.split_at(small.max(1));
            indexes = rest;
            let producer =
                self.producer(batch_size).map_err(|error| SideOutputError::Retriable(*first, ClientError(error)))?;
            let deliveries: Vec<_> = window.iter().map(|index| send(&producer, &records[*index])).collect();
            let mut bytes_in_oversized_batches = 0;
            for (index, delivery) in window.iter().copied().zip(deliveries) {
                let mut report = report(delivery).await;
                if let DeliveryReport::BatchRefused(cause) = report {
                    report = self.write_unbatched(&records[index]).await;
                    if is_too_large(&cause) && matches!(report, DeliveryReport::Written) && small > 1 {
                        bytes_in_oversized_batches += size(&records[index]);
                    }
                }
                match report {
                    DeliveryReport::Written => {}
                    DeliveryReport::BatchRefused(cause) | DeliveryReport::TopicRefused(cause) => {
                        refused.push((index, cause))
                    }
                    DeliveryReport::Failed(cause) => return Err(SideOutputError::Retriable(index, ClientError(cause))),
                }
            }
            if bytes_in_oversized_batches > 0 {
                self.batch_sizes
                    .insert(topic.to_owned(), batch_size_within(bytes_in_oversized_batches.min(batch_size) / 4))
                    .await;
            }
        }
        Ok(())
    }

    async fn write_unbatched(&self, record: &impl SideOutputRecord) -> DeliveryReport {
        report(self.producer(UNBATCHED).and_then(|producer| send(&producer, record))).await
    }

    /// Returns the batch size for the topic's `max.message.bytes`, if weir may read that.
    async fn described_batch_size(&self, topic: &str) -> usize {
        let describe = async |address| {
            let mut connection = self.connector.as_ref()?.connect(address).await.ok()?;
            let version =
                connection.versions().await.ok()?.newest(api::DESCRIBE_CONFIGS, describe_configs::VERSIONS)?;
            let (call, request) = describe_configs::request(version, topic);
            describe_configs::topic_config(call, &connection.send_request(call, request).await.ok()?).ok()
        };
        let from_any_broker = async {
            for address in &self.bootstrap_servers {
                if let Some(config) = describe(address).await {
                    return config;
                }
            }
            None
        };
        let config = timeout(DESCRIBE_TIMEOUT, from_any_broker).await.ok().flatten();
        config.map_or(LARGEST_BATCH, |config| batch_size_within(config.max_message_bytes))
    }

    fn producer(&self, batch_size: usize) -> Result<Arc<OwnProducer>, KafkaError> {
        let mut producers = self.producers.lock();
        // After a fatal error, an idempotent producer refuses everything and must be replaced.
        if let Some(producer) = producers.get(&batch_size).filter(|producer| producer.client().fatal_error().is_none())
        {
            return Ok(producer.clone());
        }
        let mut settings = self.settings.clone();
        let config = &mut settings.properties;
        if batch_size < LARGEST_BATCH || config.get("batch.size").is_none() {
            config.set("batch.size", batch_size.to_string());
        }
        if batch_size == UNBATCHED {
            // An idempotent producer pauses after each refusal, to start a new epoch.
            config.set("enable.idempotence", "false").set("linger.ms", "0");
            // A record that came compressed may fit only so, and gzip is the one codec that every client reads.
            if config.get("compression.type").or(config.get("compression.codec")).is_none() {
                config.set("compression.type", "gzip");
            }
        }
        let producer = Arc::<OwnProducer>::new(settings.create(DefaultClientContext)?);
        producers.insert(batch_size, producer.clone());
        Ok(producer)
    }
}

fn batch_size_within(limit: usize) -> usize {
    1 << limit.clamp(512, LARGEST_BATCH).ilog2()
}

fn size(record: &impl SideOutputRecord) -> usize {
    let Record { key, value, .. } = record.record();
    let mut size = RECORD_OVERHEAD + key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len);
    record.headers(|(key, value)| size += key.len() + value.map_or(0, <[u8]>::len));
    size
}

fn send(producer: &OwnProducer, record: &impl SideOutputRecord) -> Result<DeliveryFuture, KafkaError> {
    let mut headers = Some(OwnedHeaders::new());
    record.headers(|(key, value)| {
        headers = headers.take().map(|headers| headers.insert(Header { key: &String::from_utf8_lossy(key), value }));
    });
    let Record { key, value, .. } = record.record();
    let record = FutureRecord {
        topic: record.topic(),
        partition: None,
        key,
        payload: value,
        timestamp: record.timestamp(),
        headers,
    };
    producer.send_result(record).map_err(|(error, _)| error)
}

async fn report(delivery: Result<DeliveryFuture, KafkaError>) -> DeliveryReport {
    use RDKafkaErrorCode::*;
    let error = match delivery {
        Ok(delivery) => match delivery.await {
            Ok(Ok(_)) => return DeliveryReport::Written,
            Ok(Err((error, _))) => error,
            Err(_) => KafkaError::Canceled,
        },
        Err(error) => error,
    };
    match error.rdkafka_error_code() {
        _ if is_too_large(&error) => DeliveryReport::BatchRefused(error),
        Some(InvalidRecord | InvalidDifferentRecord | InvalidTimestamp) => DeliveryReport::BatchRefused(error),
        Some(
            UnknownTopic
            | UnknownTopicOrPartition
            | InvalidTopic
            | TopicAuthorizationFailed
            | ClusterAuthorizationFailed,
        ) => DeliveryReport::TopicRefused(error),
        _ => DeliveryReport::Failed(error),
    }
}

fn is_too_large(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::{MessageBatchTooLarge, MessageSizeTooLarge};
    matches!(error.rdkafka_error_code(), Some(MessageSizeTooLarge | MessageBatchTooLarge))
}

//! Reads through librdkafka, and puts the records that it gives back into batches.

use std::time::Duration;

use tracing::debug;

use super::delivery::{Delivery, ReadError, TopicPartition};
use crate::kafka::client::{ClientError, ClientErrorKind, ConsumedRecord, Consumer};
use crate::wire::batch::{Batch, BatchHeader, HEADER_SIZE};
use crate::wire::record::{Headers, Record};

const MAX_POLLED_RECORDS: usize = 1024;
const MAX_POLLED_BYTES: usize = 4 << 20;

/// The widest gap between two records of a batch, whose offsets must differ by less than 2³¹.
const WIDEST_GAP: i64 = i32::MAX as i64 / MAX_POLLED_RECORDS as i64;

/// Does the work of `Fetcher` where only librdkafka can reach the brokers or read the message format.
#[derive(Default)]
pub struct FallbackFetcher {
    partitions: Vec<AssignedPartition>,
}

struct AssignedPartition {
    topic_partition: TopicPartition,
    next_offset: i64,
    /// librdkafka may still report this position from an earlier assignment, past records that were not processed.
    stale_position: Option<i64>,
}

impl AssignedPartition {
    fn deliver(&mut self, batches: Vec<Batch>, next_offset: i64) -> Delivery {
        self.next_offset = next_offset;
        self.stale_position = None;
        Delivery { topic_partition: self.topic_partition.clone(), topic_id: None, batches, next_offset, error: None }
    }
}

impl FallbackFetcher {
    pub fn assign(
        &mut self,
        consumer: &Consumer,
        topic: &str,
        partition: i32,
        next_offset: i64,
    ) -> Result<(), ClientError> {
        consumer.assign_partition(topic, partition, next_offset)?;
        let positions = consumer.positions().inspect_err(|_| self.unassign(consumer, topic, partition))?;
        self.partitions.push(AssignedPartition {
            topic_partition: TopicPartition::new(topic, partition),
            next_offset,
            stale_position: positions.get(topic, partition),
        });
        Ok(())
    }

    pub fn unassign(&mut self, consumer: &Consumer, topic: &str, partition: i32) {
        self.partitions.retain(|assigned| !assigned.topic_partition.is(topic, partition));
        consumer.unassign_partition(topic, partition).ok();
    }

    /// Waits for records, and passes to `warn` an error that librdkafka is retrying.
    pub fn poll(&mut self, consumer: &Consumer, wait: Duration, warn: impl Fn(&str)) -> Vec<Delivery> {
        let mut records = Vec::new();
        let mut bytes = 0;
        let mut has_gap = false;
        while records.len() < MAX_POLLED_RECORDS && bytes < MAX_POLLED_BYTES {
            match consumer.poll(if records.is_empty() { wait } else { Duration::ZERO }) {
                Some(Ok(record)) => {
                    bytes += record.value().map_or(0, <[u8]>::len);
                    records.push(record);
                }
                None => break,
                // librdkafka retries all but a gap by itself.
                Some(Err(error)) => {
                    match error.kind() {
                        ClientErrorKind::OffsetOutOfRange => has_gap = true,
                        ClientErrorKind::Disconnected => debug!(%error, "cannot read"),
                        _ => warn(&error.to_string()),
                    }
                    break;
                }
            }
        }
        let mut deliveries = Vec::new();
        for run in records.chunk_by(|one, next| {
            one.has_same_partition(next) && (1..WIDEST_GAP).contains(&(next.offset() - one.offset()))
        }) {
            let first = &run[0];
            let assigned =
                self.partitions.iter_mut().find(|each| each.topic_partition.is(first.topic(), first.partition()));
            if let Some(assigned) = assigned {
                let batch = batch(run);
                let next_offset = batch.header.last_offset() + 1;
                deliveries.push(assigned.deliver(vec![batch], next_offset));
            }
        }
        // A consumer's position also passes transaction markers and aborted records.
        let positions = if records.len() < MAX_POLLED_RECORDS {
            consumer.positions().unwrap_or_default()
        } else {
            Default::default()
        };
        for assigned in &mut self.partitions {
            let TopicPartition { topic, partition } = &assigned.topic_partition;
            if let Some(position) = positions.get(topic, *partition)
                && Some(position) != assigned.stale_position
                && position > assigned.next_offset
            {
                deliveries.push(assigned.deliver(Vec::new(), position));
            }
            // The error does not say which partition has the gap.
            if has_gap {
                deliveries.push(Delivery::failed(
                    assigned.topic_partition.clone(),
                    assigned.next_offset,
                    ReadError::OutOfRange,
                ));
            }
        }
        deliveries
    }
}

fn batch(run: &[ConsumedRecord]) -> Batch {
    let base_offset = run[0].offset();
    let mut headers = Vec::new();
    let mut bytes = vec![0; HEADER_SIZE];
    let mut header = BatchHeader { base_offset, ..BatchHeader::plain(run.len() as i32, 0) };
    for consumed in run {
        header.last_offset_delta = (consumed.offset() - base_offset) as i32;
        headers.clear();
        Headers::encode(consumed.headers().into_iter(), &mut headers);
        let record = Record {
            timestamp_delta: consumed.timestamp(),
            offset_delta: header.last_offset_delta,
            key: consumed.key(),
            value: consumed.value(),
            headers: Headers::parse(&headers).unwrap_or_default(),
            ..Record::default()
        };
        record.write(&mut bytes);
    }
    header.seal(bytes)
}

//! Reads through librdkafka, and makes batches again of the messages that it gives.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers as _};
use rdkafka::{Message, Offset, TopicPartitionList};
use tracing::debug;
use typed_arena::Arena;

use super::inputs::Client;
use super::runner::Running;
use crate::kafka::{Delivery, Problem};
use crate::pipeline::Row;
use crate::wire::batch::{Batch, BatchHeader, HEADER_SIZE};
use crate::wire::record::{Headers, Record};

const POLLED_RECORDS: usize = 1024;
const POLLED_BYTES: usize = 4 << 20;

/// The widest gap between two records of a batch, whose offsets must differ by less than 2³¹.
const WIDEST_GAP: i64 = i32::MAX as i64 / POLLED_RECORDS as i64;

#[derive(Default)]
pub struct Messages(Vec<Assigned>);

struct Assigned {
    place: (Arc<str>, i32),
    next: i64,
    /// librdkafka may still report this position from an earlier assignment, past records that were not taken.
    stale_position: Option<i64>,
}

impl Assigned {
    fn is(&self, topic: &str, partition: i32) -> bool {
        (&*self.place.0, self.place.1) == (topic, partition)
    }

    fn position(&self, positions: &TopicPartitionList) -> Option<i64> {
        positions.find_partition(&self.place.0, self.place.1)?.offset().to_raw().filter(|offset| *offset >= 0)
    }

    fn deliver(&mut self, batches: Vec<Batch>, next: i64) -> Delivery {
        (self.next, self.stale_position) = (next, None);
        Delivery { place: self.place.clone(), topic_id: None, batches, next, problem: None }
    }
}

impl Messages {
    pub fn assign(&mut self, client: &Client, topic: &str, partition: i32, next: i64) -> KafkaResult<()> {
        client.incremental_assign(&list(topic, partition, Offset::Offset(next)))?;
        let positions = client.position().inspect_err(|_| self.unassign(client, topic, partition))?;
        let assigned = Assigned { place: (topic.into(), partition), next, stale_position: None };
        self.0.push(Assigned { stale_position: assigned.position(&positions), ..assigned });
        Ok(())
    }

    pub fn unassign(&mut self, client: &Client, topic: &str, partition: i32) {
        self.0.retain(|assigned| !assigned.is(topic, partition));
        client.incremental_unassign(&list(topic, partition, Offset::Invalid)).ok();
    }

    pub fn poll(&mut self, client: &Client, wait: Duration, running: &Running) -> Vec<Delivery> {
        use RDKafkaErrorCode::{AllBrokersDown, AutoOffsetReset, BrokerTransportFailure};
        let (mut records, mut bytes, mut has_gap, mut deliveries) = (Vec::new(), 0, false, Vec::new());
        while records.len() < POLLED_RECORDS && bytes < POLLED_BYTES {
            match client.poll(if records.is_empty() { wait } else { Duration::ZERO }) {
                Some(Ok(record)) => {
                    bytes += record.payload_len();
                    records.push(record);
                }
                None => break,
                // librdkafka retries all but a gap by itself.
                Some(Err(error)) => {
                    match error.rdkafka_error_code() {
                        Some(AutoOffsetReset) => has_gap = true,
                        Some(AllBrokersDown | BrokerTransportFailure) => debug!(%error, "cannot read"),
                        _ => running.note_read_trouble(&error.to_string()),
                    }
                    break;
                }
            }
        }
        let follows = |one: &BorrowedMessage, next: &BorrowedMessage| {
            (one.partition(), one.topic_ptr()) == (next.partition(), next.topic_ptr())
                && (1..WIDEST_GAP).contains(&(next.offset() - one.offset()))
        };
        for run in records.chunk_by(follows) {
            let (batch, assigned) =
                (batch(run), self.0.iter_mut().find(|each| each.is(run[0].topic(), run[0].partition())));
            let next = batch.header.last_offset() + 1;
            deliveries.extend(assigned.map(|assigned| assigned.deliver(vec![batch], next)));
        }
        // A consumer's position also passes transaction markers and aborted records.
        let positions = (records.len() < POLLED_RECORDS).then(|| client.position().ok()).flatten().unwrap_or_default();
        for assigned in &mut self.0 {
            let position = assigned.position(&positions).filter(|position| Some(*position) != assigned.stale_position);
            let beyond = position.filter(|position| *position > assigned.next);
            deliveries.extend(beyond.map(|next| assigned.deliver(Vec::new(), next)));
            // The error does not say where the gap is.
            deliveries
                .extend(has_gap.then(|| Delivery::stopped(assigned.place.clone(), assigned.next, Problem::OutOfRange)));
        }
        deliveries
    }
}

fn list(topic: &str, partition: i32, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, partition, offset).ok();
    list
}

fn batch(run: &[BorrowedMessage]) -> Batch {
    /// One header whose name is not UTF-8, to stand for those that librdkafka cannot give.
    const LOST_HEADERS: &[u8] = b"\x02\x02\xff\x01";
    let (base_offset, mut draft, arena) = (run[0].offset(), vec![0; HEADER_SIZE], Arena::new());
    let mut header = BatchHeader { base_offset, ..BatchHeader::plain(run.len() as i32, 0) };
    for message in run {
        let Row { record, timestamp, has_lost_headers, .. } = row(message, &arena);
        let headers = has_lost_headers.then(|| Headers::parse(LOST_HEADERS)).flatten().unwrap_or(record.headers);
        header.last_offset_delta = (message.offset() - base_offset) as i32;
        Record { timestamp_delta: timestamp, offset_delta: header.last_offset_delta, headers, ..record }
            .write(&mut draft);
    }
    header.seal(draft)
}

pub fn row<'a>(message: &'a BorrowedMessage, arena: &'a Arena<Vec<u8>>) -> Row<'a> {
    let headers = message.headers().map(|headers| {
        let encoded = arena.alloc(Vec::new());
        // rdkafka panics at a name that is not UTF-8.
        let all = catch_unwind(AssertUnwindSafe(|| {
            Vec::from_iter(headers.iter().map(|header| (header.key.as_bytes(), header.value)))
        }));
        Headers::encode(all.ok()?.into_iter(), encoded);
        Headers::parse(encoded)
    });
    Row {
        record: Record {
            key: message.key(),
            value: message.payload(),
            headers: headers.flatten().unwrap_or_default(),
            ..Record::default()
        },
        timestamp: message.timestamp().to_millis().unwrap_or(-1),
        offset: Some(message.offset()),
        partition: message.partition(),
        has_lost_headers: headers == Some(None),
        ..Row::default()
    }
}

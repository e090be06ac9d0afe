//! Idempotent producers, each with its own style of retrying.

use std::collections::{HashSet, VecDeque};

use fastrand::Rng;

use super::{PARTITIONS, RECORDS};
use crate::proxy::sequence::advance;
use crate::wire::code;

pub const MAX_IN_FLIGHT: usize = 5;
pub const MAX_BATCH: usize = 8;
const TRANSACTION: u32 = 15;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Retries one batch at a time, splits large ones, and raises its epoch after a refusal. The
    /// first batch that it sends in the new epoch may be a later one.
    Java,
    /// Takes a success as proof for all earlier batches, and raises its epoch after a refusal.
    Librdkafka,
    /// May resend later batches first, and heeds responses only in order. After a refusal it fails all it has, and reuses the range.
    FranzGo,
    /// One batch in flight; reuses a refused range.
    Kafkajs,
    /// One batch in flight; skips a refused range.
    Aiokafka,
}

impl Style {
    pub const ALL: [Self; 5] = [Self::Java, Self::Librdkafka, Self::FranzGo, Self::Kafkajs, Self::Aiokafka];
}

#[derive(Clone)]
pub struct Sent {
    pub attempt: u64,
    pub partition: usize,
    pub epoch: i16,
    pub first: i32,
    pub records: Vec<u32>,
}

pub struct PartitionResponse {
    pub attempt: u64,
    pub partition: usize,
    pub error: i16,
}

struct Batch {
    first: i32,
    records: Vec<u32>,
    in_flight: Option<u64>,
}

#[derive(Default)]
pub struct Partition {
    epoch: i16,
    next_sequence: i32,
    next_record: u32,
    batches: VecDeque<Batch>,
    /// After an error, nothing is sent until every response is in.
    draining: bool,
    raises_epoch: bool,
    oldest_goes_last: bool,
    uncommitted: Vec<u32>,
    pub acknowledged: HashSet<u32>,
}

pub struct Client {
    style: Style,
    transactional: bool,
    /// Records below this are in the open transaction or an earlier one.
    limit: u32,
    must_abort: bool,
    attempts: u64,
    pub partitions: [Partition; PARTITIONS],
}

impl Client {
    pub fn new(style: Style, transactional: bool, next_sequence: i32) -> Self {
        let partitions = std::array::from_fn(|_| Partition { next_sequence, ..Partition::default() });
        Self {
            style,
            transactional,
            limit: if transactional { TRANSACTION } else { RECORDS },
            must_abort: false,
            attempts: 0,
            partitions,
        }
    }

    pub fn is_done(&self) -> bool {
        self.partitions.iter().all(|partition| partition.next_record >= RECORDS && partition.batches.is_empty())
    }

    pub fn has_raised_epoch(&self) -> bool {
        self.partitions.iter().any(|partition| partition.epoch > 0)
    }

    pub fn disconnected(&mut self) {
        for partition in &mut self.partitions {
            for batch in &mut partition.batches {
                batch.in_flight = None;
            }
            partition.oldest_goes_last = self.style == Style::FranzGo;
        }
    }

    /// Returns a request with at most one batch for each partition.
    pub fn send(&mut self, rng: &mut Rng) -> Option<Vec<Sent>> {
        let mut request = Vec::new();
        for (index, partition) in self.partitions.iter_mut().enumerate() {
            let Some(position) = rng.bool().then(|| partition.next_batch(self.style, self.limit, rng)).flatten() else {
                continue;
            };
            self.attempts += 1;
            let batch = &mut partition.batches[position];
            batch.in_flight = Some(self.attempts);
            request.push(Sent {
                attempt: self.attempts,
                partition: index,
                epoch: partition.epoch,
                first: batch.first,
                records: batch.records.clone(),
            });
        }
        (!request.is_empty()).then_some(request)
    }

    pub fn receive(&mut self, PartitionResponse { attempt, partition, error }: PartitionResponse) {
        let partition = &mut self.partitions[partition];
        let Some(position) = partition.batches.iter().position(|batch| batch.in_flight == Some(attempt)) else {
            return;
        };
        let batch = &mut partition.batches[position];
        batch.in_flight = None;
        partition.draining |= error != code::NONE;
        partition.oldest_goes_last &= error == code::NONE;
        match (error, self.style) {
            (_, Style::FranzGo) if position > 0 && !self.transactional => {
                partition.draining = true;
                partition.oldest_goes_last = false;
            }
            (code::NONE, style) => {
                let proved = partition.batches.drain(if style == Style::Librdkafka { 0 } else { position }..=position);
                let records = proved.flat_map(|batch| batch.records);
                if self.transactional {
                    partition.uncommitted.extend(records)
                } else {
                    partition.acknowledged.extend(records)
                }
            }
            (code::NOT_ENOUGH_REPLICAS | code::NOT_LEADER_OR_FOLLOWER, _) => {}
            // A broker says so of any batch behind one that has failed.
            (code::OUT_OF_ORDER_SEQUENCE_NUMBER, _) if position > 0 => {}
            (code::MESSAGE_TOO_LARGE, Style::Java) => {
                let records = batch.records.split_off(batch.records.len() / 2);
                let first = advance(batch.first, batch.records.len() as i32);
                partition.batches.insert(position + 1, Batch { first, records, in_flight: None });
            }
            _ if self.transactional => self.must_abort = true,
            (code::MESSAGE_TOO_LARGE | code::INVALID_RECORD, Style::FranzGo | Style::Kafkajs) => {
                partition.next_sequence = partition.batches[0].first;
                partition.batches.clear();
            }
            (code::MESSAGE_TOO_LARGE | code::INVALID_RECORD, style) => {
                partition.batches.remove(position);
                partition.raises_epoch = style != Style::Aiokafka;
            }
            _ => panic!("error {error} is fatal to some clients"),
        }
    }

    /// Returns whether the open transaction commits, if it ends now.
    pub fn end_transaction(&mut self) -> Option<bool> {
        let is_complete =
            self.partitions.iter().all(|partition| partition.next_record >= self.limit && partition.batches.is_empty());
        if !self.transactional || !(is_complete || self.must_abort) {
            return None;
        }
        let commit = !std::mem::take(&mut self.must_abort);
        for partition in &mut self.partitions {
            let mut acknowledged = std::mem::take(&mut partition.acknowledged);
            if commit {
                acknowledged.extend(partition.uncommitted.drain(..));
                partition.acknowledged = acknowledged;
            } else {
                *partition = Partition {
                    epoch: partition.epoch + 1,
                    next_record: self.limit,
                    acknowledged,
                    ..Partition::default()
                };
            }
        }
        self.limit = (self.limit + TRANSACTION).min(RECORDS);
        Some(commit)
    }
}

impl Partition {
    fn next_batch(&mut self, style: Style, limit: u32, rng: &mut Rng) -> Option<usize> {
        self.draining &= self.batches.iter().any(|batch| batch.in_flight.is_some());
        if self.draining {
            return None;
        }
        if std::mem::take(&mut self.raises_epoch) {
            self.epoch += 1;
            self.next_sequence = 0;
            self.oldest_goes_last = style == Style::Java;
            for batch in &mut self.batches {
                batch.first = self.next_sequence;
                self.next_sequence += batch.records.len() as i32;
            }
        }
        let waiting = |from| (from..self.batches.len()).find(|position| self.batches[*position].in_flight.is_none());
        if let Some(later) = waiting(1).filter(|_| self.oldest_goes_last) {
            return Some(later);
        }
        self.oldest_goes_last = false;
        if let Some(position) = waiting(0) {
            return (style != Style::Java || position == 0).then_some(position);
        }
        let window = if matches!(style, Style::Kafkajs | Style::Aiokafka) { 1 } else { MAX_IN_FLIGHT };
        if self.batches.len() >= window || self.next_record >= limit {
            return None;
        }
        let records: Vec<u32> = (self.next_record..limit).take(rng.usize(1..=MAX_BATCH)).collect();
        self.next_record += records.len() as u32;
        let first = self.next_sequence;
        self.next_sequence = advance(first, records.len() as i32);
        self.batches.push_back(Batch { first, records, in_flight: None });
        Some(self.batches.len() - 1)
    }
}

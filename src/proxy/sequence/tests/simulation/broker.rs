//! A partition leader's checks on sequences, as Kafka makes them.

use std::collections::{HashMap, VecDeque};

use fastrand::Rng;

use super::{PARTITIONS, Scenario};
use crate::proxy::sequence::advance;
use crate::wire::batch::ProducerIdAndEpoch;
use crate::wire::code;
use crate::wire::describe_producers::ProducerState;

pub const CLIENT_ID: i64 = 1;
const LARGEST_BATCH: usize = 5;

/// The limit where records grow. Most batches are then split, some into more parts than a broker remembers.
pub const MAX_SIZE: usize = 5;

/// Returns the size that records have once they have grown.
pub fn size(records: &[u32]) -> usize {
    records.iter().map(|record| if is_oversized(*record) { MAX_SIZE + 1 } else { 1 + *record as usize / 16 % 4 }).sum()
}

pub fn is_oversized(record: u32) -> bool {
    record % 61 == 30
}

pub struct Write {
    pub partition: usize,
    pub producer: ProducerIdAndEpoch,
    pub first: i32,
    pub records: Vec<u32>,
}

#[derive(Default)]
struct Known {
    epoch: i16,
    /// The first and last sequence and the offset of the last five batches.
    recent: VecDeque<(i32, i32, i64)>,
}

#[derive(Default)]
struct Partition {
    log: Vec<u32>,
    /// How much of the log is not in an open transaction.
    stable: usize,
    producers: HashMap<i64, Known>,
}

pub struct Broker {
    scenario: Scenario,
    partitions: [Partition; PARTITIONS],
    last_id: i64,
    pub transactional: ProducerIdAndEpoch,
}

impl Broker {
    pub fn new(scenario: Scenario) -> Self {
        Self {
            scenario,
            partitions: Default::default(),
            last_id: CLIENT_ID,
            transactional: ProducerIdAndEpoch { id: CLIENT_ID, epoch: 0 },
        }
    }

    /// Kafka lets a producer that it does not know start anywhere, with or without weir.
    pub fn introduce_client(&mut self, next_sequence: i32) {
        let last = advance(next_sequence, -1);
        for partition in &mut self.partitions {
            partition.producers.insert(CLIENT_ID, Known { epoch: 0, recent: [(last, last, -1)].into() });
        }
    }

    pub fn new_identity(&mut self) -> ProducerIdAndEpoch {
        self.last_id += 1;
        ProducerIdAndEpoch { id: self.last_id, epoch: 0 }
    }

    pub fn produce(&mut self, writes: &[Write], mut faults: Option<&mut Rng>) -> Vec<(i16, i64)> {
        let response = |write| match faults.as_mut().map(|rng| rng.u32(0..40)) {
            Some(0) => (code::NOT_ENOUGH_REPLICAS, -1),
            Some(1) => (code::NOT_LEADER_OR_FOLLOWER, -1),
            Some(2) => (self.append(write).map_or_else(|error| error, |_| code::NOT_LEADER_OR_FOLLOWER), -1),
            _ => self.append(write).map_or_else(|error| (error, -1), |offset| (code::NONE, offset)),
        };
        writes.iter().map(response).collect()
    }

    fn append(&mut self, write: &Write) -> Result<i64, i16> {
        assert!(!write.records.is_empty(), "brokers refuse empty batches");
        if self.scenario.refusals && write.records.len() > LARGEST_BATCH {
            return Err(code::MESSAGE_TOO_LARGE);
        }
        // A pipeline that drops nothing would refuse an oversized record, so there these just fit.
        let may_fit = self.scenario.untouched && write.records.len() == 1;
        if self.scenario.grows && size(&write.records) > MAX_SIZE && !may_fit {
            return Err(code::MESSAGE_TOO_LARGE);
        }
        if self.scenario.refusals && write.records.iter().any(|record| record % 149 == 77) {
            return Err(code::INVALID_RECORD);
        }
        let partition = &mut self.partitions[write.partition];
        let last = advance(write.first, write.records.len() as i32 - 1);
        match partition.producers.get(&write.producer.id) {
            // A producer that is not known may start anywhere.
            None => {}
            Some(known) if known.epoch > write.producer.epoch => return Err(code::INVALID_PRODUCER_EPOCH),
            Some(known) if known.epoch < write.producer.epoch && write.first == 0 => {}
            Some(known) if known.epoch < write.producer.epoch => return Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER),
            Some(known) => {
                // Contents are not compared.
                if let Some((.., offset)) = known.recent.iter().find(|batch| (batch.0, batch.1) == (write.first, last))
                {
                    return Ok(*offset);
                }
                if write.first != known.recent.back().map_or(0, |batch| advance(batch.1, 1)) {
                    return Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER);
                }
            }
        }
        let known = partition.producers.entry(write.producer.id).or_default();
        let offset = partition.log.len() as i64;
        if known.epoch != write.producer.epoch {
            *known = Known { epoch: write.producer.epoch, ..Known::default() };
        }
        known.recent.push_back((write.first, last, offset));
        known.recent.drain(..known.recent.len().saturating_sub(5));
        partition.log.extend(&write.records);
        if !self.scenario.transactional {
            partition.stable = partition.log.len();
        }
        Ok(offset)
    }

    /// An abort raises the epoch, as clients have it do after an error.
    pub fn end_transaction(&mut self, commit: bool) {
        self.transactional.epoch += i16::from(!commit);
        for partition in &mut self.partitions {
            if commit {
                partition.stable = partition.log.len();
            } else {
                partition.log.truncate(partition.stable);
                partition.producers.insert(CLIENT_ID, Known { epoch: self.transactional.epoch, ..Known::default() });
            }
        }
    }

    pub fn describe(&self, partition: usize) -> Option<ProducerState> {
        let partition = &self.partitions[partition];
        let known = partition.producers.get(&CLIENT_ID)?;
        let last_sequence = known.recent.back().map_or(-1, |batch| batch.1);
        Some(ProducerState {
            epoch: known.epoch,
            last_sequence,
            in_transaction: partition.log.len() > partition.stable,
        })
    }

    pub fn visible(&self, partition: usize) -> &[u32] {
        &self.partitions[partition].log[..self.partitions[partition].stable]
    }
}

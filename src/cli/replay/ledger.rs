//! The topic that holds the ids of a pipeline's replayed letters.
//!
//! A record's key is the letter's `weir.error.id`, and its value is the format's version. Each pipeline has its own
//! topic, since a transaction that another replay had open would hide the records behind it.

use std::collections::HashSet;
use std::ops::ControlFlow;

use anyhow::{Context, Result};

use crate::cli::common::Progress;
use crate::config::Config;
use crate::kafka::{OutgoingRecord, PartitionReader, TransactionError, TransactionalProducer};

const VERSION: &[u8] = b"1";

pub const SETTINGS: [(&str, &str); 1] = [("cleanup.policy", "compact")];

pub struct Ledger {
    /// The topic's name, which is also the transactional id and the group of a replay.
    pub name: String,
    pub ids: HashSet<u128>,
    next_offset: i64,
}

impl Ledger {
    pub fn new(config: &Config, pipeline: &str) -> Self {
        Self { name: format!("{}-replay-{pipeline}", config.namespace), ids: HashSet::new(), next_offset: 0 }
    }

    /// Reads the ids that have been committed since the last call.
    pub fn catch_up(&mut self, config: &Config, progress: &Progress) -> Result<()> {
        let Self { name, ids, next_offset } = self;
        PartitionReader::new(config, name)?.read(name, 0, *next_offset, |record| {
            let id = decode(record.key(), record.value());
            ids.insert(id.with_context(|| format!("{name} is damaged, or is from a newer weir"))?);
            *next_offset = record.offset() + 1;
            if ids.len().is_multiple_of(1024) {
                progress.set(format!("read the ids of {} letters that were replayed before", ids.len()));
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Adds an id in the producer's transaction.
    pub fn send(&self, id: u128, producer: &mut TransactionalProducer) -> Result<(), TransactionError> {
        producer.send(OutgoingRecord::keyed(&self.name, 0, format!("{id:032x}").as_bytes(), Some(VERSION)))
    }
}

pub fn decode(key: Option<&[u8]>, value: Option<&[u8]>) -> Option<u128> {
    u128::from_str_radix(str::from_utf8(key?).ok()?, 16).ok().filter(|_| value == Some(VERSION))
}

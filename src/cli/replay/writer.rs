//! Writes what letters have become, each in one transaction with its id in the ledger.

use anyhow::{Context, Result, bail};

use super::ledger::{self, Ledger};
use super::outcome::{Settled, Tally};
use crate::cli::common::Progress;
use crate::config::Config;
use crate::kafka::{Admin, OutgoingRecord, TransactionError, TransactionalProducer};
use crate::wire::record::Record;

pub struct Writer<'w> {
    config: &'w Config,
    progress: &'w Progress,
    producer: TransactionalProducer,
}

impl<'w> Writer<'w> {
    /// Fences any other replay of the pipeline, and only then reads the ledger, so that it is complete and stays so.
    pub fn start(config: &'w Config, ledger: &mut Ledger, progress: &'w Progress) -> Result<Self> {
        Admin::new(config)?.ensure_topic(&ledger.name, 1, &ledger::SETTINGS)?;
        let mut producer = TransactionalProducer::new(config, &ledger.name)?;
        producer.prepare(&ledger.name);
        producer.fence(|| true).with_context(|| format!("cannot write as {}", ledger.name))?;
        ledger.catch_up(config, progress)?;
        Ok(Self { config, progress, producer })
    }

    /// Commits the letters. If that fails it commits each half, so that a record which the brokers refuse stays alone.
    pub fn write(&mut self, letters: &[Settled], ledger: &mut Ledger, tally: &mut Tally) -> Result<()> {
        let cause = match self.commit(letters, ledger) {
            Ok(()) => None,
            Err(TransactionError::Fenced) => {
                bail!("another replay of this pipeline has taken over, or a transaction timed out; nothing is lost")
            }
            Err(TransactionError::Failed(cause)) => {
                // The commit may have happened all the same. The ledger tells, once the transaction has ended.
                *self = Self::start(self.config, ledger, self.progress).context(cause.clone())?;
                Some(cause).filter(|_| letters.iter().any(|letter| !ledger.ids.contains(&letter.id)))
            }
        };
        match (cause, letters.len()) {
            (None, _) => letters.iter().for_each(|letter| tally.add_settled(letter)),
            (Some(cause), 1) => tally.add_refused(cause),
            (Some(_), count) => {
                self.write(&letters[..count / 2], ledger, tally)?;
                self.write(&letters[count / 2..], ledger, tally)?;
            }
        }
        Ok(())
    }

    fn commit(&mut self, letters: &[Settled], ledger: &Ledger) -> Result<(), TransactionError> {
        for letter in letters.iter().filter(|letter| !ledger.ids.contains(&letter.id)) {
            for record in &letter.records {
                let Record { key, value, headers, .. } = record.record();
                let Settled { topic, partition, .. } = letter;
                let timestamp = record.timestamp.filter(|time| *time > 0);
                self.producer.send(OutgoingRecord { topic, partition: *partition, key, value, timestamp, headers })?;
            }
            ledger.send(letter.id, &mut self.producer)?;
        }
        self.producer.commit()
    }
}

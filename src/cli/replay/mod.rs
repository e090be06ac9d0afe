//! `weir replay`: sends a pipeline's dead letters through today's config again.
//!
//! `chain` chooses the pipelines, and `judge` runs each `letter` through them. The `writer` commits the results
//! together with the letters' ids in the `ledger`, which is what keeps a letter from being written twice.

mod chain;
mod judge;
mod ledger;
mod letter;
mod outcome;
mod writer;

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::ops::ControlFlow;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tokio::runtime::Handle;

use self::judge::Judge;
use self::ledger::Ledger;
use self::letter::{Letter, NotReplayable};
use self::outcome::{Settled, Tally};
use self::writer::Writer;
use super::common::sample::{self, SampledRecord};
use super::common::{Options, Progress, print};
use crate::config::Config;
use crate::kafka::{Admin, ConsumedRecord, PartitionReader};

/// These keep a transaction short, as `read_committed` consumers of the topic wait for its end.
const LETTERS_PER_COMMIT: usize = 1000;
const BYTES_PER_COMMIT: usize = 4 << 20;

#[derive(Args)]
pub struct Replay {
    /// The name of the pipeline that wrote the letters
    pipeline: String,
    /// Do it. Without this, only show what would happen
    #[arg(long)]
    yes: bool,
    /// The topic that has the letters [default: the pipeline's dead_letter_topic]
    #[arg(long, value_name = "TOPIC")]
    from: Option<String>,
    #[command(flatten)]
    producer: chain::Producer,
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
}

/// One pass over the dead-letter topic.
struct Run<'r> {
    pipeline: &'r str,
    judge: Judge<'r>,
    ledger: Ledger,
    /// There is none without `--yes`.
    writer: Option<Writer<'r>>,
    seen: HashSet<u128>,
    pending: Vec<Settled>,
    pending_bytes: usize,
    tally: Tally,
}

impl Replay {
    pub async fn run(self, options: &Options) -> Result<()> {
        let config = options.load()?;
        let remaining = chain::remaining(&config, &self.pipeline, &self.producer)?;
        let Some(source) = self.from.as_ref().or(config.pipelines[remaining[0]].dead_letter_topic.as_ref()) else {
            let message = format!("pipeline `{}` has no dead_letter_topic", self.pipeline);
            return Err(chain::refuse(message, "name the topic that has its letters with --from").into());
        };
        sample::reach(&config.kafka).await?;
        let tally = tokio::task::block_in_place(|| self.replay(&config, remaining, source))?;
        print(if self.json { serde_json::to_string_pretty(&tally)? + "\n" } else { tally.text(source) })?;
        ensure!(tally.refused == 0, "the brokers have refused the records of {} letter(s)", tally.refused);
        Ok(())
    }

    fn replay(&self, config: &Config, remaining: Vec<usize>, source: &str) -> Result<Tally> {
        let progress = Progress::start("looking for letters that were replayed before");
        let admin = Admin::new(config)?;
        let partitions =
            admin.partition_count(source)?.with_context(|| format!("the topic {source} does not exist"))?;
        let judge = Judge::new(config, remaining, &self.producer, &admin, self.yes)?;
        let mut ledger = Ledger::new(config, &self.pipeline);
        let writer = self.yes.then(|| Writer::start(config, &mut ledger, &progress)).transpose()?;
        if !self.yes && admin.partition_count(&ledger.name)?.is_some() {
            ledger.catch_up(config, &progress)?;
        }
        let reader = PartitionReader::new(config, &ledger.name)?;
        // Letters that come meanwhile are left for the next run, so that this one ends.
        let extents = (0..partitions).map(|partition| reader.offsets(source, partition)).collect::<Result<Vec<_>>>()?;
        let total = extents.iter().map(|offsets| offsets.end - offsets.start).sum();
        let mut run = Run {
            pipeline: &self.pipeline,
            judge,
            ledger,
            writer,
            seen: HashSet::new(),
            pending: Vec::new(),
            pending_bytes: 0,
            tally: Tally { applied: self.yes, ..Tally::default() },
        };
        for (partition, offsets) in (0..).zip(extents) {
            reader.read(source, partition, offsets.start, |record| {
                if record.offset() >= offsets.end {
                    return Ok(ControlFlow::Break(()));
                }
                progress.set(run.tally.progress(total));
                run.take(record).map(ControlFlow::Continue)
            })?;
        }
        run.commit()?;
        Ok(run.tally)
    }
}

impl Run<'_> {
    fn take(&mut self, consumed: &ConsumedRecord) -> Result<()> {
        let SampledRecord { record, .. } = SampledRecord::new(consumed);
        self.tally.read += 1;
        match Letter::parse(record.record(), consumed.timestamp(), self.pipeline) {
            Err(NotReplayable::Foreign) => self.tally.foreign += 1,
            Err(NotReplayable::FromFetch) => self.tally.from_fetch += 1,
            Ok(letter) if !self.seen.insert(letter.id) => self.tally.repeats += 1,
            Ok(letter) if self.ledger.ids.contains(&letter.id) => self.tally.replayed_before += 1,
            Ok(letter) => match Handle::current().block_on(self.judge.judge(letter))? {
                Ok(settled) => {
                    self.pending_bytes += settled.size();
                    self.pending.push(settled);
                }
                Err(reason) => self.tally.add_failing(reason),
            },
        }
        if self.pending.len() >= LETTERS_PER_COMMIT || self.pending_bytes >= BYTES_PER_COMMIT {
            self.commit()?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let letters = std::mem::take(&mut self.pending);
        self.pending_bytes = 0;
        match &mut self.writer {
            Some(writer) => writer.write(&letters, &mut self.ledger, &mut self.tally)?,
            None => letters.iter().for_each(|letter| self.tally.add_settled(letter)),
        }
        Ok(())
    }
}

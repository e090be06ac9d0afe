//! Follows single records through a chain, for tests and previews. They take the path that a client's batches take.

use std::sync::Arc;

use super::chain::Chain;
use super::input::{BatchInput, Budget, Mode};
use super::output::{BatchOutput, BlockReason, SideRecord, StepName};
use crate::config::Direction;
use crate::engine::context::RequestContext;
use crate::engine::effects::Effects;
use crate::engine::errors::Outcome;
use crate::engine::record::OwnedRecord;
use crate::limits::Limits;
use crate::schema::Lookup;
use crate::wire::batch::{Batch, BatchError, BatchHeader};
use crate::wire::compression::Codec;
use crate::wire::record::Record;

/// The outcome of one record.
#[derive(Debug, Default)]
pub struct Trace {
    /// The records that came out. An Arrow stream can become several.
    pub passed: Vec<OwnedRecord>,
    /// Its dead letter or diverted copy, with the topic.
    pub side: Option<(Arc<str>, OwnedRecord)>,
    pub stop: Option<Stop>,
}

/// Where and why a record did not pass.
#[derive(Debug)]
pub struct Stop {
    pub outcome: Outcome,
    pub pipeline: Arc<str>,
    pub step: Arc<str>,
    pub why: String,
}

impl Stop {
    pub fn is_error(&self) -> bool {
        !matches!(self.outcome, Outcome::Dropped | Outcome::Diverted)
    }
}

/// A chain of pipelines of one direction.
pub struct Tracer {
    chain: Chain,
    budget: Budget,
}

impl Tracer {
    pub fn new(chain: Chain, limits: &Limits) -> Self {
        Self { chain, budget: Budget { total: limits.max_decompressed, batch_limit: limits.max_decompressed } }
    }

    /// Returns whether the chain has a pipeline. If not, every record passes as it is.
    pub fn applies(&self) -> bool {
        !self.chain.is_empty()
    }

    /// Runs a record in a batch of its own. The error is a lookup that needs its result first.
    pub fn trace(
        &self,
        record: &OwnedRecord,
        (partition, offset): (i32, i64),
        request: RequestContext,
        is_unwritable: impl Fn(&str) -> bool,
    ) -> Result<Trace, Lookup> {
        let is_fetch = self.chain.pipelines.iter().any(|pipeline| pipeline.config.direction == Direction::Fetch);
        let (mode, base_offset) = if is_fetch { (Mode::Fetch { from: offset }, offset) } else { (Mode::Produce, 0) };
        let header = BatchHeader { base_offset, ..BatchHeader::plain(1, record.timestamp.unwrap_or(-1)) };
        let rewrite = |unwritable| {
            let batch = header.with_records(Codec::None, [record.record()])?;
            let input = BatchInput { unwritable, ..BatchInput::new(batch, partition, mode.clone()) };
            self.chain.rewrite(&[input], request, self.budget).outputs.pop().unwrap_or(Err(BatchError::TooLarge))
        };
        let output = match rewrite(Vec::new()) {
            Ok(first) if first.side.iter().any(|side| is_unwritable(&side.topic)) => rewrite(vec![base_offset]),
            first => first,
        };
        match output {
            Ok(BatchOutput { batch: Some(batch), .. }) => Ok(Trace { passed: records(&batch), ..Trace::default() }),
            Ok(output) => {
                let side = output.side.first().map(|side| (side.topic.clone(), with_all_headers(side)));
                Ok(Trace { passed: Vec::new(), side, stop: self.stop(&output)? })
            }
            Err(error) => {
                let pipeline = self.chain.pipelines.last().map_or("", |last| &last.config.name).into();
                let stop = Stop { outcome: Outcome::Failed, pipeline, step: "output".into(), why: error.to_string() };
                Ok(Trace { stop: Some(stop), ..Trace::default() })
            }
        }
    }

    fn stop(&self, output: &BatchOutput) -> Result<Option<Stop>, Lookup> {
        let blocked = output.blocked.first().map(|blocked| &blocked.reason);
        if let Some(BlockReason::Waiting(lookup)) = blocked {
            return Err(lookup.clone());
        }
        let Some((at, outcome, _)) = output.counts.rejected.last().copied() else { return Ok(None) };
        let pipeline = &self.chain.pipelines[at.pipeline];
        let effects = pipeline.config.steps.get(at.step).map(|step| &*step.effects);
        let why = match (blocked, &output.last_error, effects) {
            (Some(BlockReason::Unwritable(_, topic)), ..) => format!("the record cannot be written to {topic}"),
            (Some(BlockReason::Bad(_, error)), ..) | (_, Some(error), _) => error.message.to_string(),
            (_, _, Some(effects)) if outcome == Outcome::Diverted => format!("{} is true", condition(effects)),
            (_, _, Some(effects)) => format!("{} is not true", condition(effects)),
            (_, _, None) => "it has no value".to_owned(),
        };
        let StepName { pipeline, step } = pipeline.step_names[at.step].clone();
        Ok(Some(Stop { outcome, pipeline, step, why }))
    }
}

/// Names a step's condition by the columns that it reads.
fn condition(effects: &Effects) -> String {
    let inputs: Vec<_> = effects.inputs().map(|input| format!("`{input}`")).collect();
    if inputs.is_empty() { "the condition".to_owned() } else { format!("the condition on {}", inputs.join(", ")) }
}

fn records(batch: &Batch) -> Vec<OwnedRecord> {
    let payload = batch.records(usize::MAX).unwrap_or_default();
    let mut at = 0;
    let records = std::iter::from_fn(|| Record::read(&payload, &mut at));
    records.map(|record| OwnedRecord::new(record, Some(batch.header.timestamp_of(&record)))).collect()
}

/// Returns a side record with its own headers and those of a dead letter.
fn with_all_headers(side: &SideRecord) -> OwnedRecord {
    let mut headers = Vec::new();
    side.headers(|(name, value)| headers.push((name.to_vec(), value.map(Vec::from))));
    let headers: Vec<_> = headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect();
    OwnedRecord::new(side.record(), Some(side.timestamp)).with_headers(&headers)
}

//! Feeds the records of several batches through a chain together.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::builder::BatchBuilder;
use super::chunk::{Chunk, Cursor};
use super::input::{BatchInput, Budget, Mode};
use super::output::BatchOutput;
use super::pipeline::Pipeline;
use crate::engine;
use crate::engine::context::RequestContext;
use crate::engine::errors::OutOfMemory;
use crate::schema::Lookup;
use crate::wire::batch::BatchError;
use crate::wire::share::AcquiredRecords;

#[derive(Default)]
pub struct RewriteResult {
    /// The outputs of the first batches, as many as fit the budget. That can be none.
    pub outputs: Vec<Result<BatchOutput, BatchError>>,
    /// The lookups that need results before a second try can do better.
    pub lookups: Vec<Lookup>,
}

/// One call to rewrite some batches.
pub struct Rewrite<'a> {
    pub engine: &'a engine::Chain,
    pub pipelines: &'a [Arc<Pipeline>],
    pub request: RequestContext<'a>,
    pub budget: Budget,
}

impl Rewrite<'_> {
    pub fn run(&self, inputs: &[BatchInput]) -> RewriteResult {
        match self.try_run(inputs) {
            Ok(mut result) => {
                for (input, output) in inputs.iter().zip(&mut result.outputs) {
                    if let Ok(output) = output {
                        self.recount_before_blocked(input, output);
                    }
                }
                result
            }
            // The caller has a larger budget to give.
            Err(OutOfMemory) if self.budget.total < self.budget.batch_limit => RewriteResult::default(),
            Err(OutOfMemory) if inputs.len() > 1 => self.run(&inputs[..inputs.len() / 2]),
            Err(OutOfMemory) => RewriteResult { outputs: vec![Err(BatchError::TooLarge)], lookups: Vec::new() },
        }
    }

    /// A fetch ends at a blocked record, and the next one starts there. Hidden values are counted for a whole batch,
    /// so the records before it run again for their own count.
    fn recount_before_blocked(&self, input: &BatchInput, output: &mut BatchOutput) {
        let (Mode::Fetch { from }, Some(blocked)) = (&input.mode, output.blocked.first()) else { return };
        let counted = std::mem::take(&mut output.counts.hidden);
        if blocked.position <= input.batch.header.base_offset.max(*from) || counted.iter().all(|count| *count == 0) {
            return;
        }
        let acquired =
            [AcquiredRecords { first_offset: *from, last_offset: blocked.position - 1, delivery_count: 0 }].into();
        let before = BatchInput { mode: Mode::Share { acquired }, ..input.clone() };
        if let Ok(Some(Ok(before))) = self.try_run(&[before]).map(|mut result| result.outputs.pop()) {
            output.counts.hidden = before.counts.hidden;
        }
    }

    fn try_run(&self, inputs: &[BatchInput]) -> Result<RewriteResult, OutOfMemory> {
        let payloads = decompress(inputs, self.budget);
        let topic = &self.engine.info.topic;
        let builder =
            |(input, payload)| BatchBuilder::new(self.pipelines, topic, input, payload, self.budget.batch_limit);
        let mut builders: Vec<_> = inputs.iter().zip(&payloads).map(builder).collect();
        let mut chunk = Chunk::default();
        for (index, input) in inputs.iter().enumerate().take(payloads.len()) {
            let Some(payload) = builders[index].payload() else { continue };
            let count = input.batch.header.records_count;
            let mut cursor = Cursor::default();
            while cursor.records < count {
                // Chunks end with a batch where they can, and so do the Arrow streams made of them.
                if (count - cursor.records) as usize > chunk.free_rows() {
                    chunk.flush(self.engine, self.request, self.budget, &mut builders)?;
                }
                if chunk.fill(index, input, &mut builders[index], &mut cursor).is_err() {
                    break;
                }
            }
            if cursor.records != count || cursor.bytes != payload.len() {
                builders[index].fail(BatchError::Records);
            }
        }
        chunk.flush(self.engine, self.request, self.budget, &mut builders)?;
        let outputs: Vec<_> = builders.into_iter().map(BatchBuilder::finish).collect();
        // Rows that are carried on to, or past, a batch that cannot be read would never be delivered.
        let mut is_carried = false;
        for (index, output) in outputs.iter().enumerate() {
            match output {
                Ok(output) => is_carried = output.is_carried_on.unwrap_or(is_carried),
                Err(_) if is_carried => return self.try_run(&inputs[..index]),
                Err(_) => {}
            }
        }
        Ok(RewriteResult { outputs, lookups: chunk.lookups })
    }
}

/// Returns the records of the first batches, as many as fit the budget.
fn decompress(inputs: &[BatchInput], budget: Budget) -> SmallVec<[Result<Cow<'_, [u8]>, BatchError>; 1]> {
    let mut payloads = SmallVec::new();
    let mut left = budget.total;
    for input in inputs {
        match input.batch.records(left.min(budget.batch_limit)) {
            Err(BatchError::TooLarge) if left < budget.batch_limit => break,
            payload => {
                if let Ok(Cow::Owned(bytes)) = &payload {
                    left = left.saturating_sub(bytes.capacity());
                }
                payloads.push(payload);
            }
        }
    }
    payloads
}

//! The physical steps that run a contract. Each has a pass to itself, and replaces whole values.

use std::ops::Range;
use std::sync::{Arc, Once};

use tracing::warn;

use crate::codec::{Leaf, Scalar};
use crate::engine::context::{ExecContext, HiddenSource};
use crate::engine::effects::Effects;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::hiding::Tracker;
use crate::engine::step::{PhysicalStep, StepContext};
use crate::framing::Part;
use crate::rules::{Contract, Failure, FailureKind, Keys, Outcome, Run};
use crate::schema::rules::Mode;

pub struct RunRules {
    pub contract: Arc<Contract>,
    pub hider: Hider,
}

pub struct OpenPayload(pub Arc<Contract>);

pub struct SealPayload(pub Arc<Contract>);

pub struct WarnOfAnonymous(pub Once);

/// Runs rules on a datum, and looks for what they encrypt in the key and headers.
pub struct Hider {
    tracker: Option<Tracker>,
    source: HiddenSource,
}

/// The plaintext of a value that a rule has encrypted.
struct Hidden {
    name: String,
    bytes: Vec<u8>,
    is_text: bool,
}

/// Starts a run under the DEKs of a subject.
pub fn start<'c, 'r: 'c>(
    contract: &'c Contract,
    exec: &ExecContext<'r, '_>,
    subject: Arc<str>,
    keeps_schema: bool,
) -> Run<'c> {
    let pipeline = exec.pipeline();
    let keys = Keys::new(exec.catalog(), subject, pipeline.options.observe);
    Run::new(contract, keys, pipeline.environment.max_nesting, exec.scope.request.now, keeps_schema)
}

fn start_on_values<'c, 'r: 'c>(contract: &'c Contract, exec: &ExecContext<'r, '_>) -> Run<'c> {
    let named = || exec.subject(&exec.pipeline().options.input.subject_strategy, &contract.record_name());
    let keeps_schema = !exec.chain.pipelines[exec.index..].iter().any(|pipeline| pipeline.may_reshape());
    start(contract, exec, exec.value_subject().cloned().unwrap_or_else(named), keeps_schema)
}

pub fn reason(failure: Failure) -> Reason {
    match failure {
        Failure::Waiting(lookup) => Reason::Waiting(lookup),
        Failure::Bad(kind, message) => {
            let class = match kind {
                FailureKind::Condition => ErrorClass::Require,
                FailureKind::Expression => ErrorClass::Expression,
                FailureKind::Decrypt => ErrorClass::Decrypt,
                FailureKind::Decode => ErrorClass::Decode,
                FailureKind::Unsupported => ErrorClass::Unsupported,
            };
            Reason::error(class, message)
        }
    }
}

/// The new values of some rows, each behind the schema prefix that it had.
#[derive(Default)]
struct NewValues {
    encoded: Vec<u8>,
    spans: Vec<(u32, Range<usize>)>,
}

impl NewValues {
    /// Takes a row's new datum, or rejects the row.
    fn add(&mut self, context: &mut StepContext, row: u32, outcome: Outcome) -> Result<(), OutOfMemory> {
        match outcome {
            Ok(None) => {}
            Ok(Some(datum)) => {
                let old = context.exec.row(row);
                let start = self.encoded.len();
                self.encoded.extend_from_slice(&old.value()[..old.prefix_len.into()]);
                self.encoded.extend(datum);
                self.spans.push((row, start..self.encoded.len()));
            }
            Err(failure) => context.reject(row, reason(failure)),
        }
        OutOfMemory::check(self.encoded.len(), context.exec.scope.budget)
    }

    fn store(self, exec: &mut ExecContext) {
        exec.replace(Part::Value, self.encoded, self.spans);
    }
}

impl PhysicalStep for RunRules {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let mut run = start_on_values(&self.contract, context.exec);
        let mut values = NewValues::default();
        for index in context.selection {
            let row = *context.exec.row(*index);
            let outcome = self.hider.run(context, &mut run, *index, row.datum(), row.has_passed_rules)?;
            context.exec.rows[*index as usize].has_passed_rules = self.contract.mode == Mode::Write;
            values.add(context, *index, outcome)?;
        }
        values.store(context.exec);
        Ok(())
    }
}

impl Hider {
    pub fn new(effects: &Effects, source: HiddenSource) -> Self {
        Self { tracker: Tracker::new(effects, None), source }
    }

    /// Calls [`Run::record`]. Counts the values that it encrypts, and notes those that the key or headers may hold.
    pub fn run(
        &self,
        context: &mut StepContext,
        run: &mut Run,
        row: u32,
        datum: &[u8],
        is_repeat: bool,
    ) -> Result<Outcome, OutOfMemory> {
        let exec = &mut *context.exec;
        let record = exec.row(row).record;
        let may_leak = record.key.is_some()
            || !record.headers.is_empty()
            || exec.chain.writes_metadata_from(exec.index, context.step);
        let mut hidden = Vec::new();
        let mut count = 0;
        let outcome = run.record(datum, is_repeat, &mut |name, value| {
            count += 1;
            if let (true, Scalar::Text(bytes) | Scalar::Bytes(bytes)) = (may_leak, value) {
                let is_text = matches!(value, Scalar::Text(_));
                hidden.push(Hidden { name: name.to_owned(), bytes: bytes.to_vec(), is_text });
            }
        });
        if let Some(tracker) = self.tracker.as_ref().filter(|_| outcome.is_ok() && count > 0) {
            let columns = exec.pipeline().steps[context.step].hidden_columns.value.clone();
            exec.count_hidden(columns, &[row], |_, counts| counts[0] += count);
            tracker.track(exec, context.step, self.source, |visit| {
                for Hidden { name, bytes, is_text } in &hidden {
                    visit(Leaf { row, name, value: if *is_text { Scalar::Text(bytes) } else { Scalar::Bytes(bytes) } });
                }
            })?;
        }
        Ok(outcome)
    }
}

impl PhysicalStep for OpenPayload {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let mut run = start_on_values(&self.0, context.exec);
        let mut values = NewValues::default();
        for row in context.selection {
            let outcome = run.open_payload(context.exec.row(*row).datum());
            values.add(context, *row, outcome)?;
        }
        let exec = &mut *context.exec;
        let sealed = Vec::from_iter(values.spans.iter().map(|(row, _)| (*row, exec.row(*row).value())));
        values.store(exec);
        exec.opened_payloads = sealed.into_iter().map(|(row, sealed)| (row, sealed, exec.row(row).value())).collect();
        Ok(())
    }
}

impl PhysicalStep for SealPayload {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let mut run = start_on_values(&self.0, context.exec);
        let mut values = NewValues::default();
        let opened = std::mem::take(&mut context.exec.opened_payloads);
        for index in context.selection {
            let row = *context.exec.row(*index);
            match opened.binary_search_by_key(index, |(row, ..)| *row).map(|position| opened[position]) {
                Ok((_, sealed, plain)) if plain == row.value() => {
                    context.exec.rows[*index as usize].record.value = Some(sealed);
                }
                _ => values.add(context, *index, run.seal_payload(row.datum()).map(Some))?,
            }
        }
        values.store(context.exec);
        Ok(())
    }
}

impl PhysicalStep for WarnOfAnonymous {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        self.0.call_once(|| {
            let pipeline = &*context.exec.pipeline().options.name;
            warn!(pipeline, "rules decrypt nothing for a client that has not logged in; see allow_anonymous");
        });
        Ok(())
    }
}

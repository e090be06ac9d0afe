//! The physical steps that run a contract. Each has a pass to itself, and replaces whole values.

use std::ops::Range;
use std::sync::{Arc, Once};

use tracing::warn;

use crate::codec::{Leaf, Scalar};
use crate::engine::context::{ExecContext, HiddenSource};
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::hiding::Tracker;
use crate::engine::input::keys::KeyFormats;
use crate::engine::step::{PhysicalStep, StepContext};
use crate::framing::Part;
use crate::rules::{Contract, Failure, FailureKind, Keys, Run};
use crate::schema::rules::Mode;
use crate::schema::{Parsed, Registered};

pub struct RunRules {
    pub contract: Arc<Contract>,
    /// Looks for encrypted values in the key and headers.
    pub tracker: Option<Tracker>,
}

pub struct OpenPayload(pub Arc<Contract>);

pub struct SealPayload(pub Arc<Contract>);

pub struct WarnOfAnonymous(pub Once);

/// Fails the records whose key's schema has a rule for this mode, as weir runs only those of values.
pub struct RefuseKeyRules(pub Mode);

/// The plaintext of a value that a rule has encrypted.
struct Hidden {
    name: String,
    bytes: Vec<u8>,
    is_text: bool,
}

fn start<'c, 'r: 'c>(contract: &'c Contract, exec: &ExecContext<'r, '_>) -> Run<'c> {
    let pipeline = exec.pipeline();
    let named = || exec.subject(&pipeline.options.input.subject_strategy, &contract.record_name());
    let keys = Keys::new(exec.catalog(), exec.value_subject().cloned().unwrap_or_else(named), pipeline.options.observe);
    Run::new(contract, keys, pipeline.environment.max_nesting, exec.scope.request.now)
}

fn reason(failure: Failure) -> Reason {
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
    fn add(
        &mut self,
        context: &mut StepContext,
        row: u32,
        outcome: Result<Option<Vec<u8>>, Failure>,
    ) -> Result<(), OutOfMemory> {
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
        let mut run = start(&self.contract, context.exec);
        let mut values = NewValues::default();
        let writes_metadata = context.exec.chain.writes_metadata_from(context.exec.index, context.step);
        for index in context.selection {
            let row = *context.exec.row(*index);
            let may_leak = writes_metadata || row.record.key.is_some() || !row.record.headers.is_empty();
            let mut hidden = Vec::new();
            let mut count = 0;
            let outcome = run.record(row.datum(), row.has_passed_rules, &mut |name, value| {
                count += 1;
                if let (true, Scalar::Text(bytes) | Scalar::Bytes(bytes)) = (may_leak, value) {
                    let is_text = matches!(value, Scalar::Text(_));
                    hidden.push(Hidden { name: name.to_owned(), bytes: bytes.to_vec(), is_text });
                }
            });
            if outcome.is_ok() && count > 0 {
                self.track(context, *index, count, &hidden)?;
            }
            context.exec.rows[*index as usize].has_passed_rules = self.contract.mode == Mode::Write;
            values.add(context, *index, outcome)?;
        }
        values.store(context.exec);
        Ok(())
    }
}

impl RunRules {
    /// Counts the values that were encrypted in a row, and notes those that its key or headers may hold.
    fn track(&self, context: &mut StepContext, row: u32, count: u64, hidden: &[Hidden]) -> Result<(), OutOfMemory> {
        let Some(tracker) = &self.tracker else { return Ok(()) };
        let columns = context.exec.pipeline().steps[context.step].hidden_columns.value.clone();
        context.exec.count_hidden(columns, &[row], |_, counts| counts[0] += count);
        tracker.track(context.exec, context.step, HiddenSource::Field, |visit| {
            for Hidden { name, bytes, is_text } in hidden {
                visit(Leaf { row, name, value: if *is_text { Scalar::Text(bytes) } else { Scalar::Bytes(bytes) } });
            }
        })
    }
}

impl PhysicalStep for OpenPayload {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let mut run = start(&self.0, context.exec);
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
        let mut run = start(&self.0, context.exec);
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

/// Returns why no record can pass whose key has this schema.
pub fn key_refusal(key: &Registered, mode: Mode) -> Option<String> {
    if mode == Mode::Write && key.parsed.as_ref().is_ok_and(Parsed::has_inline_rules) {
        return Some("the rules inside the text of the key's schema cannot be run".to_owned());
    }
    let rule = key.rules.as_ref()?.all().into_iter().find(|rule| rule.runs_on(mode))?;
    Some(format!("the rule `{}` cannot be run: it is for the key, and weir runs only the rules of values", rule.name()))
}

impl PhysicalStep for RefuseKeyRules {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let has_key = |row: &u32| context.exec.row(*row).record.key.is_some();
        let with_key = Vec::from_iter(context.selection.iter().copied().filter(has_key));
        let keys = KeyFormats::new(context.exec, false).sort(context.exec, &with_key);
        for (row, reason) in keys.rejected {
            context.reject(row, reason);
        }
        for group in keys.groups {
            if let Some(why) = group.registered.and_then(|key| key_refusal(&key, self.0)) {
                context.exec.reject_all(&group.rows, context.step, &Reason::error(ErrorClass::Unsupported, why));
            }
        }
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

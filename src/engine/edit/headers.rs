//! Edits headers. Those that name a schema always stay as they are.

use super::apply::{EditKind, LabelledEdit, plain_scalar, redact_plain};
use crate::codec::{CodecError, Leaf, Redact, RedactResult};
use crate::engine::context::{ExecContext, HiddenSource};
use crate::engine::effects::MetadataPaths;
use crate::engine::errors::OutOfMemory;
use crate::engine::hiding::Tracker;
use crate::engine::step::{PhysicalStep, StepContext};
use crate::framing::Framing;
use crate::wire::record::Headers;
use crate::wire::varint;

pub struct EditHeaders {
    pub edit: LabelledEdit,
    pub paths: MetadataPaths,
    pub framing: Framing,
    pub tracker: Option<Tracker>,
}

impl PhysicalStep for EditHeaders {
    /// A record that lacks the headers passes: no schema promises a header.
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let StepContext { exec, step, selection, .. } = context;
        let all = selection.iter().map(|row| (*row, exec.row(*row).record.headers));
        let named: Vec<_> = all.filter(|(_, headers)| headers.iter().any(|(name, _)| self.names(name))).collect();
        if named.is_empty() {
            return Ok(());
        }
        let rows: Vec<_> = named.iter().map(|(row, _)| *row).collect();
        let budget = exec.scope.budget;
        let mut encoded = Vec::new();
        let mut spans = Vec::with_capacity(rows.len());
        self.edit.run(exec, *step, &rows, &mut |redact, errors| {
            let mut scratch = Vec::new();
            for (row, headers) in &named {
                redact.inspect(|redact| redact.start_row(*row));
                let start = encoded.len();
                match self.encode(*headers, redact, &mut scratch, &mut encoded) {
                    Ok(()) if encoded.len() > budget => return errors.push((*row, CodecError::OutOfMemory)),
                    Ok(()) => spans.push((*row, start..encoded.len())),
                    Err(error) => errors.push((*row, CodecError::Cipher(error))),
                }
            }
        })?;
        exec.replace_headers(encoded, spans);
        self.track(exec, *step, &rows, &named)
    }
}

impl EditHeaders {
    fn names(&self, header: &[u8]) -> bool {
        self.paths.names_header(header) && !self.framing.names_schema(header)
    }

    fn encode(
        &self,
        headers: Headers,
        redact: Option<&dyn Redact>,
        scratch: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> RedactResult {
        let Some(redact) = redact else {
            let removes = self.edit.edit.kind() == EditKind::Remove;
            let kept = headers.iter().filter(|(name, _)| !(removes && self.names(name)));
            Headers::encode(kept.map(|(name, value)| (name, value.filter(|_| !self.names(name)))), out);
            return Ok(());
        };
        varint::write(out, headers.iter().count() as i64);
        for (name, value) in headers.iter() {
            varint::write_prefixed(out, name);
            match value {
                Some(value) if self.names(name) => {
                    scratch.clear();
                    redact_plain(redact, value, scratch)?;
                    if scratch.is_empty() && redact.take_erased() {
                        varint::write(out, -1);
                    } else {
                        varint::write_prefixed(out, scratch);
                    }
                }
                Some(value) => varint::write_prefixed(out, value),
                None => varint::write(out, -1),
            }
        }
        Ok(())
    }

    /// Counts and notes the hidden values. `before` has each of the rows with the headers that it had.
    fn track(
        &self,
        context: &mut ExecContext,
        step: usize,
        rows: &[u32],
        before: &[(u32, Headers)],
    ) -> Result<(), OutOfMemory> {
        let Some(tracker) = &self.tracker else { return Ok(()) };
        let columns = context.pipeline().steps[step].hidden_columns.headers.clone();
        let mut uncounted = before.iter();
        context.count_hidden(columns, rows, |rows, counts| {
            let headers = uncounted.by_ref().take(rows.len()).flat_map(|(_, headers)| headers.iter());
            for (name, _) in headers.filter(|(name, value)| value.is_some() && !self.framing.names_schema(name)) {
                for (count, pattern) in counts.iter_mut().zip(&self.paths.headers) {
                    *count += u64::from(pattern.matches(name));
                }
            }
        });
        tracker.track(context, step, HiddenSource::Field, |visit| {
            for (row, headers) in before {
                for (name, value) in headers.iter().filter(|(name, _)| self.names(name)) {
                    let Some(value) = value else { continue };
                    let name = str::from_utf8(name).unwrap_or_default();
                    visit(Leaf { row: *row, name, value: plain_scalar(value) });
                }
            }
        })
    }
}

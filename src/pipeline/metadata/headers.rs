//! Rewrites and removes headers. Those that name a schema always stay as they are.

use std::ops::Range;

use super::{MetadataEdit, plain_scalar, redact_plain};
use crate::codec::{CodecError, Leaf, Redact, Redacted};
use crate::config::{HeaderPattern, names_schema};
use crate::pipeline::hidden::Source;
use crate::pipeline::run::Run;
use crate::wire::record::Headers;
use crate::wire::varint;

pub fn select_headers(run: &mut Run, alive: &[u32], patterns: &[HeaderPattern]) {
    let is_kept = |name: &[u8]| names_schema(name) || patterns.iter().any(|pattern| pattern.matches(name));
    let mut encoded = Vec::new();
    let mut spans = Vec::new();
    for row in alive {
        let headers = run.rows[*row as usize].record.headers;
        if !headers.iter().all(|(name, _)| is_kept(name)) {
            let start = encoded.len();
            Headers::encode(headers.iter().filter(|(name, _)| is_kept(name)), &mut encoded);
            spans.push((*row, start..encoded.len()));
        }
    }
    replace_headers(run, encoded, spans);
}

fn replace_headers(run: &mut Run, encoded: Vec<u8>, spans: Vec<(u32, Range<usize>)>) {
    let encoded = &*run.arena.alloc(encoded);
    for (row, span) in spans {
        let row = &mut run.rows[row as usize];
        row.record.headers = Headers::parse(&encoded[span]).unwrap_or_default();
        row.changed = true;
    }
}

impl MetadataEdit {
    fn names(&self, header: &[u8]) -> bool {
        self.paths.names_header(header) && !names_schema(header)
    }

    /// A record that lacks the headers passes: no schema promises a header.
    pub(super) fn edit_headers(&self, run: &mut Run, step: usize, alive: &[u32]) {
        let all = alive.iter().map(|row| (*row, run.rows[*row as usize].record.headers));
        let named: Vec<_> = all.filter(|(_, headers)| headers.iter().any(|(name, _)| self.names(name))).collect();
        if named.is_empty() {
            return;
        }
        let rows: Vec<_> = named.iter().map(|(row, _)| *row).collect();
        let room = run.room;
        let mut encoded = Vec::new();
        let mut spans = Vec::with_capacity(rows.len());
        self.redact(run, step, &rows, |how, errors| {
            let mut scratch = Vec::new();
            for (row, headers) in &named {
                let start = encoded.len();
                match self.encode(*headers, how, &mut scratch, &mut encoded) {
                    Ok(()) if encoded.len() > room => return errors.push((*row, CodecError::OutOfMemory)),
                    Ok(()) => spans.push((*row, start..encoded.len())),
                    Err(refusal) => errors.push((*row, CodecError::Refused(refusal))),
                }
            }
        });
        replace_headers(run, encoded, spans);
        self.track_headers(run, step, &rows, &named);
    }

    fn encode(&self, headers: Headers, how: Option<&dyn Redact>, scratch: &mut Vec<u8>, out: &mut Vec<u8>) -> Redacted {
        if how.is_none() {
            let kept = headers.iter().filter(|(name, _)| !(self.removes() && self.names(name)));
            Headers::encode(kept.map(|(name, value)| (name, value.filter(|_| !self.names(name)))), out);
            return Ok(());
        }
        varint::write(out, headers.iter().count() as i64);
        for (name, value) in headers.iter() {
            varint::write_prefixed(out, name);
            match (value, how.filter(|_| self.names(name))) {
                (Some(value), Some(how)) => {
                    scratch.clear();
                    redact_plain(how, value, scratch)?;
                    varint::write_prefixed(out, scratch);
                }
                (Some(value), None) => varint::write_prefixed(out, value),
                (None, _) => varint::write(out, -1),
            }
        }
        Ok(())
    }

    /// `before` has each of the rows with the headers that it had.
    fn track_headers(&self, run: &mut Run, step: usize, rows: &[u32], before: &[(u32, Headers)]) {
        let Some(tracker) = &self.tracker else { return };
        let columns = run.pipeline().hidden_columns[step].headers.clone();
        let mut uncounted = before.iter();
        run.count_hidden(columns, rows, |rows, counts| {
            let headers = uncounted.by_ref().take(rows.len()).flat_map(|(_, headers)| headers.iter());
            for (name, _) in headers.filter(|(name, value)| value.is_some() && !names_schema(name)) {
                for (count, pattern) in counts.iter_mut().zip(&self.paths.headers) {
                    *count += u64::from(pattern.matches(name));
                }
            }
        });
        tracker.track(run, step, Source::Field, |visit| {
            for (row, headers) in before {
                for (name, value) in headers.iter().filter(|(name, _)| self.names(name)) {
                    let Some(value) = value else { continue };
                    visit(Leaf {
                        row: *row,
                        name: str::from_utf8(name).unwrap_or_default(),
                        value: plain_scalar(value),
                    });
                }
            }
        });
    }
}

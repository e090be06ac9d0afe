//! Copies a datum with members replaced, removed and added, and mends the commas between them.

use std::ops::Range;

use super::embedded::JsonText;
use super::span::ValueSpan;
use super::text::error::JsonError;
use super::text::flaws::has_half_surrogate;
use super::text::syntax::token;
use super::value::encode_untyped::quote;
use crate::codec::CodecError;

enum Change {
    Replace(Range<usize>),
    Remove,
    /// A key and its value, behind an object's last member.
    Append(Range<usize>),
}

struct Edit {
    row: u32,
    start: u32,
    end: u32,
    change: Change,
}

/// The edits for the spans of many rows.
#[derive(Default)]
pub struct Edits {
    edits: Vec<Edit>,
    written: Vec<u8>,
    /// The number of edits that have been applied, once splicing has begun.
    applied: Option<usize>,
}

impl Edits {
    /// Returns the bytes that new values take so far.
    pub fn size(&self) -> usize {
        self.written.len()
    }

    #[inline]
    fn write<E>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) -> Result<Range<usize>, E> {
        let from = self.written.len();
        write(&mut self.written).inspect_err(|_| self.written.truncate(from))?;
        Ok(from..self.written.len())
    }

    /// Replaces a value with what `write` writes. The same bytes again are no edit.
    #[inline]
    pub fn replace<E>(
        &mut self,
        datum: &str,
        span: &ValueSpan,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let range = self.write(write)?;
        if self.written[range.clone()] == datum.as_bytes()[span.range()] {
            self.written.truncate(range.start);
        } else {
            self.edits.push(Edit { row: span.row, start: span.start, end: span.end, change: Change::Replace(range) });
        }
        Ok(())
    }

    /// Replaces a string with its JSON text as `edit` leaves that. A string with no edit keeps its bytes.
    pub fn replace_text(
        &mut self,
        datum: &str,
        span: &ValueSpan,
        text: &JsonText,
        edit: impl FnOnce(&mut Self) -> Result<(), CodecError>,
    ) -> Result<(), CodecError> {
        let mut edited = Vec::new();
        if !text.edit(&mut edited, edit)? {
            return Ok(());
        }
        // The text has the replacement character there, which is not what came.
        if has_half_surrogate(span.text(datum)) {
            return Err(JsonError::HalfSurrogate.into());
        }
        self.replace(datum, span, |out| {
            quote(&String::from_utf8_lossy(&edited), out);
            Ok(())
        })
    }

    /// Adds the member that `write` writes to an object.
    pub fn append<E>(
        &mut self,
        datum: &str,
        object: &ValueSpan,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let change = Change::Append(self.write(write)?);
        let at = datum[..object.end as usize - 1].trim_ascii_end().len() as u32;
        self.edits.push(Edit { row: object.row, start: at, end: at, change });
        Ok(())
    }

    /// Removes a value from its object or array.
    pub fn remove(&mut self, span: &ValueSpan) {
        self.edits.push(Edit { row: span.row, start: span.member, end: span.end, change: Change::Remove });
    }

    /// Appends the edited datum of a row, and returns whether it has edits. Rows must ascend.
    #[inline]
    pub fn splice(&mut self, row: u32, datum: &[u8], out: &mut Vec<u8>) -> bool {
        let applied = self.applied.get_or_insert_with(|| {
            self.edits.sort_by_key(|edit| (edit.row, edit.start));
            0
        });
        let mut copied = 0;
        let mut is_edited = false;
        while let Some(edit) = self.edits.get(*applied).filter(|edit| edit.row <= row) {
            *applied += 1;
            // An edit inside a value that is gone has nothing left to change.
            let Some(before) = datum.get(copied..edit.start as usize).filter(|_| edit.row == row) else { continue };
            out.extend_from_slice(before);
            copied = edit.end as usize;
            is_edited = true;
            match &edit.change {
                Change::Replace(range) => out.extend_from_slice(&self.written[range.clone()]),
                Change::Append(range) => {
                    if !out.trim_ascii_end().ends_with(b"{") {
                        out.push(b',');
                    }
                    out.extend_from_slice(&self.written[range.clone()]);
                }
                // The comma before it goes with it, or else the one after it.
                Change::Remove => match (out.trim_ascii_end().strip_suffix(b","), token(datum, copied)) {
                    (Some(kept), _) => out.truncate(kept.len()),
                    (None, (b',', comma)) => copied = token(datum, comma + 1).1,
                    _ => {}
                },
            }
        }
        if is_edited {
            out.extend_from_slice(&datum[copied..]);
        }
        is_edited
    }
}

//! Copies a datum with new fields in place of some of its own, and corrects the lengths around them.

use std::ops::Range;

use super::error::{Decoded, ProtobufError};
use super::wire::{Span, set_length};

struct Edit {
    row: u32,
    start: u32,
    /// The depth is less for a field that lies deeper. It tells apart the messages that end at the same byte.
    depth: u32,
    end: u32,
    change: Change,
}

enum Change {
    /// Whole fields are replaced by this range of the replacement bytes.
    Fields(Range<u32>),
    /// The edit starts at the length of a message that may have edits inside.
    Length { payload_start: u32 },
}

impl Edit {
    /// Returns whether an edit that is ordered behind this one lies inside it.
    #[inline]
    fn holds(&self, other: &Self) -> bool {
        other.row == self.row && (other.start, other.depth) < (self.end, self.depth)
    }
}

/// The edits of many rows.
pub struct Edits {
    edits: Vec<Edit>,
    replacements: Vec<u8>,
    budget: usize,
    /// The number of edits that have been applied, once splicing has begun.
    passed: Option<usize>,
}

impl Edits {
    pub fn new(budget: usize) -> Self {
        Self { edits: Vec::new(), replacements: Vec::new(), budget, passed: None }
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.edits.len()
    }

    /// Forgets all but the first `count` edits.
    #[inline]
    pub fn truncate(&mut self, count: usize) {
        self.edits.truncate(count);
    }

    /// Replaces a range of `datum` with what `write` writes. The same bytes again are no edit.
    #[inline]
    pub fn replace(
        &mut self,
        (row, depth): (u32, u32),
        datum: &[u8],
        Range { start, end }: Range<u32>,
        write: impl FnOnce(&mut Vec<u8>) -> Decoded<()>,
    ) -> Decoded<()> {
        let from = self.replacements.len();
        let written = write(&mut self.replacements);
        if written.is_err() || self.replacements[from..] == datum[start as usize..end as usize] {
            self.replacements.truncate(from);
            return written;
        }
        let change = Change::Fields(from as u32..self.replacements.len() as u32);
        self.push(Edit { row, start, depth, end, change })
    }

    /// Notes a message whose length is to follow the edits inside it.
    #[inline]
    pub fn enclose(&mut self, (row, depth): (u32, u32), span: &Span) -> Decoded<()> {
        let change = Change::Length { payload_start: span.payload_start };
        self.push(Edit { row, start: span.tag_end, depth, end: span.end, change })
    }

    #[inline]
    fn push(&mut self, edit: Edit) -> Decoded<()> {
        if self.replacements.len() + self.edits.len() * size_of::<Edit>() > self.budget {
            return Err(ProtobufError::OutOfMemory);
        }
        self.edits.push(edit);
        Ok(())
    }

    /// Appends the edited datum of a row, and returns whether it has edits. Rows must ascend.
    #[inline]
    pub fn splice(&mut self, row: u32, datum: &[u8], out: &mut Vec<u8>) -> bool {
        let passed = self.passed.unwrap_or_else(|| {
            let key = |edit: &Edit| (edit.row, edit.start, edit.depth, edit.end);
            if !self.edits.is_sorted_by_key(key) {
                self.edits.sort_by_key(key);
            }
            0
        });
        let mut rest = &self.edits[passed..];
        rest = &rest[rest.iter().take_while(|edit| edit.row < row).count()..];
        let has_edits = rest.first().is_some_and(|edit| edit.row == row);
        if has_edits {
            let whole = Edit { row, start: 0, depth: u32::MAX, end: datum.len() as u32, change: Change::Fields(0..0) };
            self.copy(datum, 0, &whole, &mut rest, out);
        }
        self.passed = Some(self.edits.len() - rest.len());
        has_edits
    }

    /// Copies from `copied` to the end of `outer`, and takes the edits inside it off `rest`.
    fn copy(&self, datum: &[u8], mut copied: u32, outer: &Edit, rest: &mut &[Edit], out: &mut Vec<u8>) {
        while let Some((edit, later)) = rest.split_first().filter(|(edit, _)| outer.holds(edit)) {
            *rest = later;
            // Several selectors may have noted the same length.
            let Some(before) = datum.get(copied as usize..edit.start as usize) else { continue };
            out.extend_from_slice(before);
            match &edit.change {
                Change::Fields(replacement) => {
                    out.extend_from_slice(&self.replacements[replacement.start as usize..replacement.end as usize]);
                    // One selector may have written inside a member of a oneof that another has displaced.
                    *rest = &later[later.iter().take_while(|inner| edit.holds(inner)).count()..];
                }
                Change::Length { payload_start } => {
                    let prefix = out.len()..out.len() + (payload_start - edit.start) as usize;
                    out.extend_from_slice(&datum[edit.start as usize..*payload_start as usize]);
                    self.copy(datum, *payload_start, edit, rest, out);
                    if out.len() - prefix.end != (edit.end - payload_start) as usize {
                        set_length(prefix, out);
                    }
                }
            }
            copied = edit.end;
        }
        out.extend_from_slice(&datum[copied as usize..outer.end as usize]);
    }
}

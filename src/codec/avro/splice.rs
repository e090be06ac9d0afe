//! Copies a datum with new values in place of some of its ranges.

use super::scan::{ValueSpan, ValueSpans};
use crate::wire::varint;

struct Edit {
    row: u32,
    start: u32,
    end: u32,
    replacement: std::ops::Range<usize>,
}

/// The new values for the spans of many rows. The spans of one row must not overlap.
#[derive(Default)]
pub struct Edits {
    edits: Vec<Edit>,
    replacements: Vec<u8>,
    applied: usize,
}

impl Edits {
    pub fn reserve(&mut self, edits: usize) {
        self.edits.reserve(edits);
        self.replacements.reserve(edits * 32);
    }

    /// Replaces a span of `value` with what `write` writes. The same bytes again are no edit.
    #[inline]
    pub fn replace<E>(
        &mut self,
        value: &[u8],
        span: &ValueSpan,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let from = self.replacements.len();
        let written = write(&mut self.replacements);
        if written.is_ok() && self.replacements[from..] != value[span.start as usize..span.end as usize] {
            self.edits.push(Edit {
                row: span.row,
                start: span.start,
                end: span.end,
                replacement: from..self.replacements.len(),
            });
        } else {
            self.replacements.truncate(from);
        }
        written
    }

    /// Sorts the edits, once all have been added. In rows that changed, blocks that state their size lose it.
    pub fn order(&mut self, spans: &ValueSpans) {
        self.sort();
        let edited = self.edits.len();
        for block in &spans.sized_blocks {
            let edits = &self.edits[..edited];
            let before =
                edits[..edits.partition_point(|edit| (edit.row, edit.start) <= (block.row, block.start))].last();
            let is_replaced = before.is_some_and(|edit| edit.row == block.row && edit.end > block.start);
            if !is_replaced && edits.binary_search_by_key(&block.row, |edit| edit.row).is_ok() {
                let from = self.replacements.len();
                varint::write(&mut self.replacements, block.count as i64);
                self.edits.push(Edit {
                    row: block.row,
                    start: block.start,
                    end: block.end,
                    replacement: from..self.replacements.len(),
                });
            }
        }
        if self.edits.len() > edited {
            self.sort();
        }
    }

    fn sort(&mut self) {
        let key = |edit: &Edit| (edit.row, edit.start, edit.end);
        if !self.edits.is_sorted_by_key(key) {
            self.edits.sort_by_key(key);
        }
    }

    /// Appends the edited `value` of a row, and returns whether it has edits. Rows must ascend.
    #[inline]
    pub fn splice(&mut self, row: u32, value: &[u8], out: &mut Vec<u8>) -> bool {
        let mut copied = None;
        while let Some(edit) = self.edits.get(self.applied).filter(|edit| edit.row <= row) {
            if edit.row == row {
                out.extend_from_slice(&value[copied.unwrap_or(0)..edit.start as usize]);
                out.extend_from_slice(&self.replacements[edit.replacement.clone()]);
                copied = Some(edit.end as usize);
            }
            self.applied += 1;
        }
        let Some(copied) = copied else { return false };
        out.extend_from_slice(&value[copied..]);
        true
    }
}

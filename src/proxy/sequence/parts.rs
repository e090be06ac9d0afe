//! The progress of a batch that is written in several parts, one at a time.
//!
//! A broker remembers only a producer's last five batches, and each part counts as one. So a retry
//! goes on from the first record that is not known to be written, and sends no earlier part again.

use std::time::Instant;

use super::partition::{Entry, Numbering, PartitionSequence};
use super::{Reset, Ticket, advance};
use crate::wire::batch::ProducerIdAndEpoch;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// How many of the kept records are written, or left out as too large.
    pub done: i32,
    /// How many records after those are in a request that may have been written.
    pub attempted: i32,
    /// The offset of the batch's first record, while every record so far lies at that plus its index. Else -1.
    pub base_offset: i64,
}

/// What has become of the next records of a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PartEvent {
    /// The batch begins or resumes.
    Begin,
    /// This many records are about to be sent.
    Sending(i32),
    Written {
        base_offset: i64,
    },
    /// The broker has refused the attempted records as too large.
    TooLarge,
    /// This many records are left out, each being too large by itself.
    Skipped(i32),
}

/// Where a batch goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NextPart {
    pub progress: Progress,
    /// The producer and the first sequence to write it under, unless the producer has no id.
    pub numbering: Option<(ProducerIdAndEpoch, i32)>,
}

impl Progress {
    pub const NONE: Self = Self { done: 0, attempted: 0, base_offset: -1 };

    pub fn apply(&mut self, event: PartEvent) {
        match event {
            PartEvent::Begin => {}
            PartEvent::Sending(count) => self.attempted = count,
            PartEvent::Written { base_offset } => {
                if self.done == 0 {
                    self.base_offset = base_offset;
                } else if self.base_offset.checked_add(self.done.into()) != Some(base_offset) {
                    self.base_offset = -1;
                }
                self.done += std::mem::take(&mut self.attempted);
            }
            PartEvent::TooLarge => self.attempted = 0,
            PartEvent::Skipped(count) => *self = Self { done: self.done + count, ..Self::NONE },
        }
    }
}

impl PartitionSequence {
    /// Applies an event to the ticket's batch. Returns `None` if the ticket's connection no longer writes that batch.
    pub(super) fn advance_part(
        &mut self,
        ticket: Ticket,
        event: PartEvent,
        now: Instant,
        resets: &mut Vec<Reset>,
    ) -> Option<NextPart> {
        let is_own = |entry: &Entry| entry.serial == ticket.serial && entry.sender == Some(ticket.connection);
        let index = self.batches.iter().position(is_own)?;
        let entry = &mut self.batches[index];
        match event {
            // Only the same records again would be recognised as a duplicate.
            PartEvent::Begin if entry.uncertain => {}
            PartEvent::Begin => entry.progress.attempted = 0,
            PartEvent::Written { .. } => {
                entry.upstream_first = advance(entry.upstream_first, entry.progress.attempted);
                entry.uncertain = false;
                self.last_write = Some(now);
            }
            PartEvent::Skipped(_) if self.numbering == Numbering::Untouched => return None,
            PartEvent::Skipped(count) => self.reassign_skipped(index, count, resets)?,
            PartEvent::Sending(_) | PartEvent::TooLarge => {}
        }
        let entry = &mut self.batches[index];
        entry.progress.apply(event);
        if entry.progress.done == entry.selection.kept {
            entry.written = Some(if entry.is_whole() { entry.progress.base_offset } else { -1 });
        }
        Some(NextPart { progress: entry.progress, numbering: Some((self.upstream?, entry.upstream_first)) })
    }

    /// Gives the sequence numbers of `count` skipped records to those behind them. Returns `None` if a transaction must
    /// abort.
    fn reassign_skipped(&mut self, index: usize, count: i32, resets: &mut Vec<Reset>) -> Option<()> {
        let is_in_doubt = self.batches[index].uncertain || self.batches.range(index + 1..).any(Entry::may_be_in_log);
        if is_in_doubt && self.is_transactional() {
            self.abort(Reset::Abandoned, resets);
            return None;
        }
        self.batches.truncate(index + 1);
        if is_in_doubt {
            self.renew(Reset::Abandoned, resets);
            self.batches[index].upstream_first = 0;
            self.batches[index].uncertain = false;
        }
        let entry = &self.batches[index];
        self.next_upstream = advance(entry.upstream_first, entry.selection.kept - entry.progress.done - count);
        self.next_client = Some(advance(entry.first, entry.count));
        Some(())
    }
}

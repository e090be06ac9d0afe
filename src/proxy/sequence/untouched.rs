//! Batches that keep their producer's sequence numbers, as no record is dropped from them.
//!
//! The broker keeps their order and recognises their retries. But the parts of a split batch push
//! the batches before it out of the five that the broker remembers, so weir remembers those itself.

use super::oldest::BEFORE_SPLIT;
use super::partition::{Entry, PartitionSequence, REMEMBERED_BATCHES, WINDOW, is_final, is_unwritten};
use super::parts::Progress;
use super::{IncomingBatch, Outcome, Selection, Settled, Ticket, advance};
use crate::wire::code;

/// What the caller must do with a batch of a producer that is not renumbered.
#[derive(Debug, PartialEq, Eq)]
pub enum PassDecision {
    /// Forward the batch in one piece, and give a success to [`super::table::SequenceTable::note_written`].
    Forward,
    /// The batch was written before, at this base offset.
    AlreadyWritten(i64),
    /// Write the batch in parts.
    Split(Ticket),
    /// Respond with this error code.
    Error(i16),
}

impl PartitionSequence {
    pub(super) fn pass(&mut self, incoming: &IncomingBatch, serial: u64) -> PassDecision {
        let has_split = self.has_split();
        let index = match self.batches.iter().rposition(|entry| entry.is_retried_by(incoming)) {
            Some(index) => index,
            None if !incoming.needs_parts => {
                self.oldest.clear_from(incoming.first);
                return PassDecision::Forward;
            }
            None if self.knows_batches_before(incoming.first)
                || self.oldest.is_oldest(incoming.first, incoming.connection, BEFORE_SPLIT) =>
            {
                self.remember(Entry { serial, is_split: true, ..entry_of(incoming) })
            }
            None => return PassDecision::Error(code::TRY_AGAIN),
        };
        self.oldest.clear_from(incoming.first);
        let entry = &mut self.batches[index];
        match entry.written {
            Some(base_offset) if has_split || incoming.needs_parts => PassDecision::AlreadyWritten(base_offset),
            Some(_) => PassDecision::Forward,
            None => {
                entry.uncertain |= entry.sender.replace(incoming.connection).is_some();
                PassDecision::Split(Ticket { serial: entry.serial, connection: incoming.connection, behind: false })
            }
        }
    }

    pub(super) fn note_written(&mut self, incoming: &IncomingBatch, base_offset: i64) {
        let known = self.batches.iter().rposition(|entry| entry.is_retried_by(incoming));
        let index = known.unwrap_or_else(|| self.remember(entry_of(incoming)));
        self.batches[index].written = Some(base_offset);
    }

    pub(super) fn settle_untouched(&mut self, ticket: Ticket, outcome: Outcome) -> Settled {
        let entry = self.batches.iter_mut().find(|entry| entry.serial == ticket.serial).ok_or(code::TRY_AGAIN)?;
        entry.sender.take_if(|sender| *sender == ticket.connection);
        match outcome {
            Outcome::Broker { error, .. } => {
                entry.uncertain |= !is_final(error) && !is_unwritten(error);
                Err(error)
            }
            Outcome::Local => entry.written.ok_or(code::TRY_AGAIN),
            Outcome::Unsent | Outcome::Lost => {
                entry.uncertain |= outcome == Outcome::Lost;
                Err(code::TRY_AGAIN)
            }
        }
    }

    /// Returns whether some batch is split, so that retries can no longer be left to the broker.
    pub(super) fn has_split(&self) -> bool {
        self.batches.iter().any(|entry| entry.is_split)
    }

    /// Returns whether every batch that the client may still retry before the sequence `first` is known to be written.
    fn knows_batches_before(&self, mut first: i32) -> bool {
        for _ in 1..WINDOW {
            let is_before = |entry: &&Entry| entry.written.is_some() && advance(entry.first, entry.count) == first;
            match self.batches.iter().rfind(is_before) {
                // The same was checked for that one.
                Some(entry) if entry.is_split => return true,
                Some(entry) => first = entry.first,
                None => return first == 0,
            }
        }
        true
    }

    fn remember(&mut self, entry: Entry) -> usize {
        if self.batches.len() == REMEMBERED_BATCHES {
            self.batches.pop_front();
        }
        self.batches.push_back(entry);
        self.batches.len() - 1
    }
}

fn entry_of(incoming: &IncomingBatch) -> Entry {
    let entry =
        Entry::new(incoming.first, incoming.count, incoming.content, Selection::all(incoming.count), incoming.first);
    Entry { progress: Progress::NONE, uncertain: false, ..entry }
}

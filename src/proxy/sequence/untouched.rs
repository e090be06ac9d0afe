//! Batches that keep their producer's sequence numbers, as no record is dropped from them.
//!
//! The broker keeps their order and recognises their retries. But the parts of a split batch push
//! the batches before it out of the five that the broker remembers, so weir remembers those itself.

use super::parts::Progress;
use super::probe::BEFORE_SPLIT;
use super::stream::{Entry, MEMORY, Stream, WINDOW, is_final, is_unwritten};
use super::{Arrival, Outcome, Selection, Settled, Ticket, advance};
use crate::wire::code;

#[derive(Debug, PartialEq, Eq)]
pub enum Passage {
    /// Forward the batch in one piece, and give a success to [`super::Table::note_written`].
    Forward,
    /// It was written before, at this base offset.
    Written(i64),
    /// Write it in parts.
    Split(Ticket),
    Answer(i16),
}

impl Stream {
    pub(super) fn pass(&mut self, arrival: &Arrival, serial: u64) -> Passage {
        let has_split = self.has_split();
        let index = match self.batches.iter().rposition(|entry| entry.is_retried_by(arrival)) {
            Some(index) => index,
            None if !arrival.needs_parts => {
                self.probe.clear_from(arrival.first);
                return Passage::Forward;
            }
            None if self.knows_batches_before(arrival.first)
                || self.probe.is_oldest(arrival.first, arrival.connection, BEFORE_SPLIT) =>
            {
                self.remember(Entry { serial, is_split: true, ..entry_of(arrival) })
            }
            None => return Passage::Answer(code::TRY_AGAIN),
        };
        self.probe.clear_from(arrival.first);
        let entry = &mut self.batches[index];
        match entry.written {
            Some(base_offset) if has_split || arrival.needs_parts => Passage::Written(base_offset),
            Some(_) => Passage::Forward,
            None => {
                entry.uncertain |= entry.sender.replace(arrival.connection).is_some();
                Passage::Split(Ticket { serial: entry.serial, connection: arrival.connection, behind: false })
            }
        }
    }

    pub(super) fn note_written(&mut self, arrival: &Arrival, base_offset: i64) {
        let known = self.batches.iter().rposition(|entry| entry.is_retried_by(arrival));
        let index = known.unwrap_or_else(|| self.remember(entry_of(arrival)));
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

    /// Whether a retry of some batch could no longer be left to the broker.
    pub(super) fn has_split(&self) -> bool {
        self.batches.iter().any(|entry| entry.is_split)
    }

    /// Whether every batch that the client may still retry before the sequence `first` is known to be written.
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
        if self.batches.len() == MEMORY {
            self.batches.pop_front();
        }
        self.batches.push_back(entry);
        self.batches.len() - 1
    }
}

fn entry_of(arrival: &Arrival) -> Entry {
    let entry = Entry::new(arrival.first, arrival.count, arrival.content, Selection::all(arrival.count), arrival.first);
    Entry { progress: Progress::NONE, uncertain: false, ..entry }
}

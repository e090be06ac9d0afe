//! The mapping from a client's sequence numbers to weir's, for one producer, epoch and partition.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::oldest::{CONTESTED, OldestBatchDetector, UNCONTESTED};
use super::parts::Progress;
use super::{BatchVerdict, Decision, IncomingBatch, Outcome, Reset, Selection, Settled, Ticket, advance, precedes};
use crate::wire::batch::ProducerIdAndEpoch;
use crate::wire::code;

/// How many of a producer's last batches a broker recognises retries of.
pub(super) const WINDOW: usize = 5;

/// How many batches weir remembers. Clients keep at most five in flight; the rest is for copies in dead connections.
pub(super) const REMEMBERED_BATCHES: usize = 8;

/// A broker that does not know a producer takes any sequence from it, and would write a batch past
/// a refused one. So batches overlap only this soon after one that it has taken.
const KNOWN_TO_BROKER: Duration = Duration::from_secs(30);

/// The producer id and the sequence numbers under which a partition's batches are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Numbering {
    /// The batches are renumbered, under a producer id of weir's.
    Borrowed,
    /// The batches are renumbered under the client's id, which its transaction needs.
    InPlace,
    /// The batches keep the client's numbers.
    Untouched,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionSequence {
    pub epoch: i16,
    pub numbering: Numbering,
    pub upstream: Option<ProducerIdAndEpoch>,
    pub next_upstream: i32,
    /// The sequence that the client's next batch should have. It is `None` until the oldest batch in flight is found.
    pub next_client: Option<i32>,
    pub batches: VecDeque<Entry>,
    /// Whether the log may differ from what the client was told in this epoch, so that no transaction may commit.
    pub must_abort: bool,
    /// Whether the batch at `next_client` was refused for good, so that the client may skip it.
    refused: bool,
    /// The client's sequence up to which every batch has come here, whatever became of it. It is not
    /// journalled: while weir was down, the client may have written through another replica.
    pub(super) seen_until: Option<i32>,
    /// The connection that last moved `seen_until`. On another, the client may be back from another replica.
    seen_on: Option<u64>,
    /// Whether the client is known to have left out the sequence numbers from there on.
    has_gap: bool,
    pub(super) oldest: OldestBatchDetector,
    pub(super) last_write: Option<Instant>,
}

/// One of a client's recent batches, and what has become of it upstream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub first: i32,
    pub count: i32,
    pub content: u64,
    pub selection: Selection,
    /// The upstream sequence of the first kept record that is not done.
    pub upstream_first: i32,
    pub progress: Progress,
    /// Whether the batch goes upstream part by part.
    pub is_split: bool,
    /// The base offset, once the batch has succeeded. It is -1 if that would give some record a wrong offset.
    pub written: Option<i64>,
    pub(super) serial: u64,
    /// The connection whose attempt is in flight.
    pub(super) sender: Option<u64>,
    /// Whether some attempt ended with no sure response. No later refusal undoes that.
    pub(super) uncertain: bool,
    pub(super) refused: bool,
}

impl Entry {
    /// Makes an entry as it is after a restart: it may have been written, in one piece.
    pub fn new(first: i32, count: i32, content: u64, selection: Selection, upstream_first: i32) -> Self {
        Self {
            first,
            count,
            content,
            selection,
            upstream_first,
            progress: Progress { attempted: selection.kept, ..Progress::NONE },
            is_split: false,
            written: None,
            serial: 0,
            sender: None,
            uncertain: true,
            refused: false,
        }
    }

    /// Returns whether each of the client's records is written as one record. Only then does its index give its offset.
    pub fn is_whole(&self) -> bool {
        self.selection == Selection::all(self.count)
    }

    pub(super) fn is_retried_by(&self, incoming: &IncomingBatch) -> bool {
        (self.first, self.count, self.content) == (incoming.first, incoming.count, incoming.content)
    }

    pub(super) fn may_be_in_log(&self) -> bool {
        let was_sent = self.uncertain || self.sender.is_some() || self.written.is_some() || self.progress.done > 0;
        self.selection.kept > 0 && was_sent
    }
}

impl PartitionSequence {
    pub fn new(numbering: Numbering, epoch: i16, upstream: Option<ProducerIdAndEpoch>) -> Self {
        Self {
            epoch,
            numbering,
            upstream,
            next_upstream: 0,
            next_client: None,
            batches: VecDeque::new(),
            must_abort: false,
            refused: false,
            seen_until: None,
            seen_on: None,
            has_gap: false,
            oldest: OldestBatchDetector::default(),
            last_write: None,
        }
    }

    pub(super) fn in_place(identity: ProducerIdAndEpoch, next_upstream: i32) -> Self {
        Self { next_upstream, ..Self::new(Numbering::InPlace, identity.epoch, Some(identity)) }
    }

    pub fn is_renumbered(&self) -> bool {
        self.numbering != Numbering::Untouched
    }

    /// Returns the records that an earlier attempt of this batch has kept, unless that is known to have succeeded.
    pub fn unresolved_selection(&self, incoming: &IncomingBatch) -> Option<Selection> {
        let entry = self.batches.iter().rfind(|entry| entry.is_retried_by(incoming))?;
        (self.epoch == incoming.epoch && entry.written.is_none()).then_some(entry.selection)
    }

    /// Returns whether a retry needs what is known here, also after a restart.
    pub fn is_journalled(&self) -> bool {
        self.is_renumbered() || self.has_split()
    }

    pub(super) fn is_transactional(&self) -> bool {
        self.numbering == Numbering::InPlace
    }

    /// Returns an id and epoch under which nothing was written. A producer may raise its own epoch, but not in a
    /// transaction.
    pub(super) fn next_identity(&self) -> Option<ProducerIdAndEpoch> {
        self.upstream
            .filter(|identity| self.numbering == Numbering::Borrowed && identity.epoch < i16::MAX - 1)
            .map(|identity| ProducerIdAndEpoch { epoch: identity.epoch + 1, ..identity })
    }

    /// Returns whether a transactional sequence no longer knows what the broker expects.
    pub(super) fn is_lost(&self) -> bool {
        self.is_transactional() && self.upstream.is_none()
    }

    /// Returns whether a batch starts beyond sequence numbers that never came here.
    fn is_past_gap(&self, first: i32) -> bool {
        self.seen_until.is_some_and(|seen| precedes(seen, first))
    }

    fn note_seen(&mut self, incoming: &IncomingBatch) {
        let end = advance(incoming.first, incoming.count);
        if !self.is_past_gap(incoming.first) && self.is_past_gap(end) {
            self.seen_until = Some(end);
            self.seen_on = Some(incoming.connection);
            self.has_gap = false;
        }
    }

    /// Notes a new batch that the sequence goes on from. Nothing before it is a gap.
    fn note_taken(&mut self, incoming: &IncomingBatch) {
        if self.seen_until.is_none() || self.is_past_gap(incoming.first) {
            self.seen_until = Some(advance(incoming.first, incoming.count));
            self.has_gap = false;
        }
        self.seen_on = Some(incoming.connection);
    }

    /// Returns the index of the oldest batch that has not succeeded.
    fn head(&self) -> usize {
        self.batches.iter().take_while(|entry| entry.written.is_some()).count()
    }

    pub(super) fn admit(
        &mut self,
        incoming: &IncomingBatch,
        serial: u64,
        now: Instant,
        resets: &mut Vec<Reset>,
    ) -> Decision {
        if self.must_abort {
            return Decision::MustAbort;
        }
        self.note_seen(incoming);
        if incoming.verdict == BatchVerdict::Unread {
            self.oldest.note(incoming.first, incoming.connection);
            return Decision::Error(code::TRY_AGAIN);
        }
        let known = self.batches.iter().rposition(|entry| entry.is_retried_by(incoming));
        let index = known.unwrap_or(self.batches.len());
        // An earlier batch in flight on the same connection reaches the broker first.
        let is_ahead = |entry: &Entry| entry.written.is_some() || entry.sender == Some(incoming.connection);
        // A client that reuses a range can land on the expected sequence with its second batch.
        let is_next = self.next_client == Some(incoming.first)
            && !self.oldest.is_behind_another(incoming.first, incoming.connection);
        if (known.is_none() && !is_next) || !self.batches.range(..index).all(is_ahead) {
            return match self.realign(incoming, known, resets) {
                Some(decision) => decision,
                None => self.admit(incoming, serial, now, resets),
            };
        }
        self.oldest.clear_from(incoming.first);
        if known.is_none() {
            self.note_taken(incoming);
        }
        let ticket = Ticket { serial, connection: incoming.connection, behind: index > self.head() };
        let entry = known.map(|index| &self.batches[index]);
        match (entry, incoming.verdict) {
            (Some(entry), _) if entry.written.is_some() => Decision::Replay(Ticket { serial: entry.serial, ..ticket }),
            (_, BatchVerdict::Later | BatchVerdict::Unread) => {
                self.refused = false;
                Decision::Error(code::TRY_AGAIN)
            }
            (Some(entry), BatchVerdict::Keep(selection)) if entry.selection == selection => {
                self.send(incoming, selection, index, Ticket { serial: entry.serial, ..ticket }, now)
            }
            (None, BatchVerdict::Keep(selection)) => self.send(incoming, selection, index, ticket, now),
            // A refusal makes clients start a new epoch, which would repeat an unresolved batch.
            _ if ticket.behind => Decision::Wait,
            (None, BatchVerdict::Refuse) => {
                self.refused = true;
                Decision::GiveVerdict
            }
            // The verdict has changed since the first attempt.
            (Some(_), _) if self.is_transactional() && self.batches.range(index..).any(Entry::may_be_in_log) => {
                self.abort(Reset::Abandoned, resets);
                Decision::MustAbort
            }
            (Some(_), _) => {
                self.restart_at(incoming.first, resets);
                self.admit(incoming, serial, now, resets)
            }
        }
    }

    fn send(
        &mut self,
        incoming: &IncomingBatch,
        selection: Selection,
        index: usize,
        ticket: Ticket,
        now: Instant,
    ) -> Decision {
        let is_known = self.last_write.is_some_and(|written| now.duration_since(written) < KNOWN_TO_BROKER);
        let must_be_first = incoming.needs_parts || (selection.kept > 0 && !is_known);
        if index >= self.head() + WINDOW || (ticket.behind && must_be_first) {
            return Decision::Wait;
        }
        if selection.kept > 0 && self.upstream.is_none() {
            return Decision::NeedIdentity;
        }
        if index == self.batches.len() {
            let entry = Entry::new(incoming.first, incoming.count, incoming.content, selection, self.next_upstream);
            self.batches.push_back(Entry { serial: ticket.serial, uncertain: false, ..entry });
            self.next_upstream = advance(self.next_upstream, selection.kept);
            self.next_client = Some(advance(incoming.first, incoming.count));
            self.refused = false;
        }
        let entry = &mut self.batches[index];
        entry.uncertain |= entry.sender.replace(incoming.connection).is_some();
        entry.refused = false;
        entry.is_split |= incoming.needs_parts;
        let base_sequence = entry.upstream_first;
        let is_split = entry.is_split;
        if self.batches.len() > REMEMBERED_BATCHES {
            self.batches.pop_front();
        }
        match self.upstream {
            Some(_) if is_split => Decision::Split(ticket),
            Some(identity) if selection.kept > 0 => Decision::Forward(ticket, identity, base_sequence),
            _ => Decision::Absorb(ticket),
        }
    }

    /// Deals with a batch that is not the one expected. Returns `None` if the sequence now goes on from it.
    fn realign(&mut self, incoming: &IncomingBatch, known: Option<usize>, resets: &mut Vec<Reset>) -> Option<Decision> {
        if self.batches.iter().any(|entry| entry.sender == Some(incoming.connection)) {
            return Some(Decision::Wait);
        }
        let has_stayed = self.seen_on.is_none_or(|connection| connection == incoming.connection);
        let is_past_gap = known.is_none() && has_stayed && self.is_past_gap(incoming.first);
        let is_forgotten = self.batches.len() == REMEMBERED_BATCHES && precedes(incoming.first, self.batches[0].first);
        if is_forgotten || (is_past_gap && self.has_gap) {
            return Some(Decision::Error(code::OUT_OF_ORDER_SEQUENCE_NUMBER));
        }
        let head = self.batches.get(self.head());
        let is_proved = match head {
            // The range is split by Java, or reused by franz-go. The batch after a refused one must wait for its second
            // arrival: franz-go has it in flight, and reports it as failed.
            Some(head)
                if head.first == incoming.first && (head.refused || !head.may_be_in_log() && head.sender.is_none()) =>
            {
                true
            }
            None if self.next_client.is_none() && incoming.first == 0 && !self.oldest.has_older_than(0) => true,
            _ => {
                let is_expected = head.map_or(self.refused || self.next_client.is_none(), |head| head.refused);
                let proof = if is_expected { UNCONTESTED } else { CONTESTED };
                self.oldest.is_oldest(incoming.first, incoming.connection, proof)
            }
        };
        if !is_proved {
            return Some(Decision::Error(code::TRY_AGAIN));
        }
        if is_past_gap {
            self.has_gap = true;
            return Some(Decision::Error(code::OUT_OF_ORDER_SEQUENCE_NUMBER));
        }
        // Only the batches before it are given up. It keeps its range, so that it is not written twice.
        if let Some(known) = known.filter(|known| self.batches[*known].may_be_in_log()) {
            self.batches.drain(self.head()..known);
            return None;
        }
        match self.next_client {
            None if !self.is_transactional() && incoming.first != 0 => resets.push(Reset::UnknownProducer),
            // A jump that no refusal explains: the producer may have written by another path.
            Some(_) if self.is_transactional() && head.is_none() && !self.refused => {
                self.renew(Reset::OutOfStep, resets)
            }
            _ => {}
        }
        self.restart_at(incoming.first, resets);
        self.is_lost().then_some(Decision::NeedState)
    }

    /// Drops the batches that have not succeeded, and goes on from the client's sequence `first`.
    fn restart_at(&mut self, first: i32, resets: &mut Vec<Reset>) {
        let dropped = self.batches.split_off(self.head());
        if dropped.iter().any(Entry::may_be_in_log) {
            self.renew(Reset::Abandoned, resets);
        } else if let Some(oldest) = dropped.front() {
            self.next_upstream = oldest.upstream_first;
        }
        self.batches.retain(|entry| precedes(entry.first, first));
        self.next_client = Some(first);
        self.refused = false;
        self.oldest = OldestBatchDetector::default();
    }

    /// Gives up the upstream numbering, as it is not known how much of it the broker has used.
    pub(super) fn renew(&mut self, reason: Reset, resets: &mut Vec<Reset>) {
        self.upstream = self.next_identity();
        self.next_upstream = 0;
        self.last_write = None;
        resets.push(reason);
    }

    /// Gives up a transactional producer's epoch. The broker's state would not do instead, as it misses a request that
    /// is still in transit.
    pub(super) fn abort(&mut self, reason: Reset, resets: &mut Vec<Reset>) {
        self.must_abort = true;
        resets.push(reason);
    }

    pub(super) fn settle(
        &mut self,
        ticket: Ticket,
        outcome: Outcome,
        now: Instant,
        resets: &mut Vec<Reset>,
    ) -> Settled {
        if !self.is_renumbered() {
            return self.settle_untouched(ticket, outcome);
        }
        let Some(index) = self.batches.iter().position(|entry| entry.serial == ticket.serial) else {
            return settle_forgotten(ticket, outcome);
        };
        let has_turn = index <= self.head();
        let transactional = self.is_transactional();
        let entry = &mut self.batches[index];
        let is_latest = entry.sender.take_if(|sender| *sender == ticket.connection).is_some();
        match outcome {
            Outcome::Broker { error: code::NONE | code::DUPLICATE_SEQUENCE_NUMBER, base_offset } => {
                entry.written = Some(if entry.is_whole() { base_offset } else { -1 });
                self.last_write = Some(now);
            }
            Outcome::Local if has_turn => entry.written = entry.written.or(Some(-1)),
            Outcome::Local | Outcome::Unsent => return Err(code::TRY_AGAIN),
            Outcome::Lost => {
                entry.uncertain = true;
                return Err(code::TRY_AGAIN);
            }
            Outcome::Broker { error, .. } if concerns_numbering(error, transactional) => {
                // Behind a batch that failed, a gap is what the broker should see.
                if is_latest && has_turn && !ticket.behind && entry.written.is_none() {
                    // To go on from the broker's sequence would commit the transaction without what it has lost.
                    if transactional {
                        self.abort(Reset::OutOfStep, resets);
                        return Err(error);
                    }
                    let first = entry.first;
                    self.batches.truncate(index);
                    self.renew(Reset::OutOfStep, resets);
                    self.restart_at(first, resets);
                }
                return Err(code::TRY_AGAIN);
            }
            Outcome::Broker { error, .. } => {
                entry.refused = is_final(error);
                entry.uncertain |= !is_final(error) && !is_unwritten(error);
                return Err(error);
            }
        }
        // librdkafka takes one success as proof for every batch before it.
        entry.written.filter(|_| has_turn).ok_or(code::TRY_AGAIN)
    }
}

/// Returns what to tell the client of a batch whose entry has gone while it was in flight.
pub(super) fn settle_forgotten(ticket: Ticket, outcome: Outcome) -> Settled {
    match outcome {
        Outcome::Broker { error: code::NONE, .. } if !ticket.behind => Ok(-1),
        Outcome::Broker { error, .. } if is_final(error) && !concerns_numbering(error, false) => Err(error),
        _ => Err(code::TRY_AGAIN),
    }
}

/// Returns whether an error is about weir's numbering. Such errors mean nothing to the client, and are fatal to some.
fn concerns_numbering(error: i16, transactional: bool) -> bool {
    error == code::OUT_OF_ORDER_SEQUENCE_NUMBER
        || !transactional && matches!(error, code::UNKNOWN_PRODUCER_ID | code::INVALID_PRODUCER_EPOCH)
}

/// Returns whether an error means that nothing was written, and that the client will not send the same batch again.
pub(super) fn is_final(error: i16) -> bool {
    matches!(
        error,
        code::MESSAGE_TOO_LARGE
            | code::INVALID_TOPIC
            | code::RECORD_LIST_TOO_LARGE
            | code::INVALID_REQUIRED_ACKS
            | code::TOPIC_AUTHORIZATION_FAILED
            | code::CLUSTER_AUTHORIZATION_FAILED
            | code::INVALID_TIMESTAMP
            | code::INVALID_PRODUCER_EPOCH
            | code::INVALID_TXN_STATE
            | code::INVALID_PRODUCER_ID_MAPPING
            | code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
            | code::UNKNOWN_PRODUCER_ID
            | code::UNSUPPORTED_COMPRESSION_TYPE
            | code::INVALID_RECORD
            | code::PRODUCER_FENCED
            | code::TRANSACTION_ABORTABLE
    )
}

/// Returns whether an error means that nothing was written, and that the client will retry. Any other error may follow
/// an append, and NOT_LEADER_OR_FOLLOWER does during a leader change.
pub(super) fn is_unwritten(error: i16) -> bool {
    matches!(
        error,
        code::CORRUPT_MESSAGE
            | code::COORDINATOR_LOAD_IN_PROGRESS
            | code::COORDINATOR_NOT_AVAILABLE
            | code::NOT_COORDINATOR
            | code::NOT_ENOUGH_REPLICAS
            | code::CONCURRENT_TRANSACTIONS
    )
}

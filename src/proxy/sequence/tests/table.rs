//! One scenario for each rule that real clients need. `simulation` mixes them all.

use std::time::Instant;

use crate::proxy::sequence::table::SequenceTable;
use crate::proxy::sequence::*;
use crate::wire::code;
use crate::wire::describe_producers::ProducerState;

const UPSTREAM: ProducerIdAndEpoch = ProducerIdAndEpoch { id: 900, epoch: 0 };
const LATER: Decision = Decision::Error(code::TRY_AGAIN);

struct Fixture {
    table: SequenceTable,
    key: Key,
    now: Instant,
}

/// Returns a batch of ten records from `first`, of which `kept` are kept.
fn batch(first: i32, kept: i32) -> IncomingBatch {
    let verdict = BatchVerdict::Keep(Selection { kept, digest: 0 });
    let content = first as u64;
    IncomingBatch {
        connection: 1,
        epoch: 0,
        transactional: false,
        first,
        count: 10,
        content,
        verdict,
        needs_parts: false,
    }
}

fn broker(error: i16) -> Outcome {
    Outcome::Broker { error, base_offset: 70 }
}

impl Fixture {
    fn new() -> Self {
        Self {
            table: SequenceTable::new(10),
            key: Key { producer_id: 1, topic: "t".into(), partition: 0 },
            now: Instant::now(),
        }
    }

    /// Returns a producer whose first batch was written at upstream 0 to 4.
    fn running() -> Self {
        let mut fixture = Self::new();
        let (ticket, ..) = fixture.forward(batch(0, 5));
        assert_eq!(fixture.settle(ticket, broker(code::NONE)), Ok(-1));
        fixture
    }

    fn admit(&mut self, incoming: IncomingBatch) -> Decision {
        match self.table.admit(&self.key, &incoming, self.now) {
            Decision::NeedIdentity => {
                self.table.assign(&self.key, UPSTREAM);
                self.admit(incoming)
            }
            decision => decision,
        }
    }

    fn forward(&mut self, incoming: IncomingBatch) -> (Ticket, i16, i32) {
        match self.admit(incoming) {
            Decision::Forward(ticket, identity, sequence) => (ticket, identity.epoch, sequence),
            other => panic!("{other:?}"),
        }
    }

    fn settle(&mut self, ticket: Ticket, outcome: Outcome) -> Settled {
        self.table.settle(&self.key, ticket, outcome, self.now)
    }
}

#[test]
fn an_unknown_producer_starts_at_the_oldest_batch_on_its_second_arrival() {
    let mut fixture = Fixture::new();
    for first in [20, 30, 10, 20, 30] {
        assert_eq!(fixture.admit(batch(first, 5)), LATER);
    }
    assert_eq!(fixture.forward(batch(10, 5)).2, 0);
}

#[test]
fn copies_in_dead_connections_are_no_second_arrival() {
    let mut fixture = Fixture::new();
    for connection in 1..4 {
        assert_eq!(fixture.admit(IncomingBatch { connection, ..batch(20, 5) }), LATER);
    }
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old_one_upstream() {
    let mut fixture = Fixture::running();
    for _ in 0..3 {
        assert_eq!(fixture.admit(IncomingBatch { epoch: 1, ..batch(10, 5) }), LATER);
    }
    assert!(matches!(fixture.forward(IncomingBatch { epoch: 1, ..batch(0, 5) }), (_, 1, 0)));
    assert_eq!(fixture.admit(batch(10, 5)), Decision::Error(code::INVALID_PRODUCER_EPOCH));
}

#[test]
fn a_refused_range_is_reused_at_once_and_skipped_on_the_second_arrival() {
    for is_skipped in [false, true] {
        let mut fixture = Fixture::running();
        assert_eq!(
            fixture.admit(IncomingBatch { verdict: BatchVerdict::Refuse, ..batch(10, 0) }),
            Decision::GiveVerdict
        );
        assert_eq!(fixture.admit(batch(20, 5)), LATER);
        assert_eq!(fixture.forward(batch(if is_skipped { 20 } else { 10 }, 5)).2, 5);
    }
}

#[test]
fn a_batch_behind_a_reused_range_waits_even_if_its_sequence_is_the_expected_one() {
    let mut fixture = Fixture::running();
    assert_eq!(fixture.admit(IncomingBatch { content: 99, ..batch(0, 5) }), LATER);
    assert_eq!(fixture.admit(batch(10, 5)), LATER);
}

#[test]
fn a_range_stays_reserved_after_an_uncertain_response_but_not_after_a_refusal() {
    for (errors, renumbered) in
        [(&[code::MESSAGE_TOO_LARGE][..], (0, 5)), (&[code::NOT_LEADER_OR_FOLLOWER, code::MESSAGE_TOO_LARGE], (1, 0))]
    {
        let mut fixture = Fixture::running();
        for error in errors {
            let (ticket, _, sequence) = fixture.forward(batch(10, 8));
            assert_eq!((sequence, fixture.settle(ticket, broker(*error))), (5, Err(*error)));
        }
        let (_, epoch, sequence) = fixture.forward(IncomingBatch { count: 5, ..batch(10, 4) });
        assert_eq!((epoch, sequence), renumbered);
    }
}

#[test]
fn a_wholly_dropped_batch_is_acknowledged_only_after_every_earlier_one() {
    for (error, response) in [(code::NONE, Ok(-1)), (code::NOT_ENOUGH_REPLICAS, Err(code::TRY_AGAIN))] {
        let mut fixture = Fixture::running();
        let (earlier, ..) = fixture.forward(batch(10, 5));
        let Decision::Absorb(dropped) = fixture.admit(batch(20, 0)) else { panic!() };
        fixture.settle(earlier, broker(error)).ok();
        assert_eq!(fixture.settle(dropped, Outcome::Local), response);
    }
}

#[test]
fn five_batches_overlap_once_the_broker_knows_the_producer() {
    let mut fresh = Fixture::new();
    fresh.forward(batch(0, 5));
    assert_eq!(fresh.admit(batch(10, 5)), Decision::Wait);
    let mut fixture = Fixture::running();
    assert_eq!([10, 20, 30, 40, 50].map(|first| fixture.forward(batch(first, 5)).2), [5, 10, 15, 20, 25]);
    assert_eq!(fixture.admit(batch(60, 5)), Decision::Wait);
}

#[test]
fn a_changed_verdict_never_frees_a_range_that_may_be_written() {
    let mut fixture = Fixture::running();
    let (ticket, ..) = fixture.forward(batch(10, 5));
    fixture.settle(ticket, Outcome::Lost).ok();
    let Decision::Absorb(ticket) = fixture.admit(batch(10, 0)) else { panic!() };
    assert_eq!(fixture.settle(ticket, Outcome::Local), Ok(-1));
    assert!(matches!(fixture.forward(batch(20, 5)), (_, 1, 0)));
}

#[test]
fn giving_up_one_batch_does_not_repeat_the_next() {
    let mut fixture = Fixture::running();
    let [(given_up, ..), (written, ..)] = [10, 20].map(|first| fixture.forward(batch(first, 5)));
    fixture.settle(given_up, Outcome::Lost).ok();
    assert_eq!(fixture.settle(written, broker(code::NONE)), Err(code::TRY_AGAIN));
    for _ in 0..3 {
        assert_eq!(fixture.admit(batch(20, 5)), LATER);
    }
    assert!(matches!(fixture.admit(batch(20, 5)), Decision::Replay(_)));
}

#[test]
fn a_retry_that_was_not_read_holds_back_later_batches_and_erases_nothing() {
    let mut fixture = Fixture::running();
    for _ in 0..10 {
        assert_eq!(fixture.admit(IncomingBatch { verdict: BatchVerdict::Unread, content: 99, ..batch(0, 0) }), LATER);
        assert_eq!(fixture.admit(batch(10, 5)), LATER);
    }
    assert!(matches!(fixture.admit(batch(0, 5)), Decision::Replay(_)));
}

#[test]
fn the_upstream_sequence_wraps() {
    let mut fixture = Fixture::running();
    fixture.table.get_mut(&fixture.key).unwrap().next_upstream = i32::MAX - 1;
    assert_eq!([10, 20].map(|first| fixture.forward(batch(first, 5)).2), [i32::MAX - 1, 3]);
}

#[test]
fn an_unknown_transactional_producer_resumes_or_must_abort() {
    let mut fixture = Fixture::new();
    let incoming = IncomingBatch { transactional: true, ..batch(40, 5) };
    let state = |in_transaction| Some(ProducerState { epoch: 0, last_sequence: 16, in_transaction });
    assert_eq!(fixture.admit(incoming), Decision::NeedState);
    assert_eq!(fixture.table.resume(&fixture.key, 0, state(true), fixture.now), Resumption::MustAbort);
    assert_eq!(fixture.table.resume(&fixture.key, 0, state(false), fixture.now), Resumption::Resumed);
    assert_eq!(fixture.admit(incoming), LATER);
    assert!(matches!(fixture.admit(incoming), Decision::Forward(_, ProducerIdAndEpoch { id: 1, epoch: 0 }, 17)));
}

#[test]
fn an_id_that_the_broker_hands_out_again_starts_with_no_memory() {
    let mut fixture = Fixture::running();
    assert!(matches!(fixture.admit(batch(0, 5)), Decision::Replay(_)));
    fixture.table.issued(ProducerIdAndEpoch { id: 1, epoch: 0 }, fixture.now);
    assert_eq!(fixture.forward(batch(0, 5)).2, 0);
}

#[test]
fn the_table_stays_within_its_capacity_and_keeps_the_busy() {
    let mut fixture = Fixture::running();
    for producer_id in 2..100 {
        fixture.now += std::time::Duration::from_millis(1);
        fixture.table.admit(&Key { producer_id, ..fixture.key.clone() }, &batch(0, 0), fixture.now);
        assert!(matches!(fixture.admit(batch(0, 5)), Decision::Replay(_)));
        assert!(fixture.table.sequences().count() <= 10);
    }
}

#[test]
fn batches_behind_one_that_must_come_again_are_held_back() {
    let Fixture { key, now, .. } = Fixture::new();
    let mut retry_gate = RetryGate::default();
    retry_gate.hold(key.clone(), 0, 0, now);
    assert_eq!([10, 20, 0, 10].map(|first| retry_gate.admits(&key, 0, first, now)), [false, false, true, true]);
    // Unless the client has given it up.
    retry_gate.hold(key.clone(), 0, 20, now);
    assert_eq!([30; 4].map(|first| retry_gate.admits(&key, 0, first, now)), [false, false, false, true]);
}

#[test]
fn only_a_batch_that_is_kept_whole_is_given_its_offset() {
    let mut fixture = Fixture::running();
    let whole = IncomingBatch { verdict: BatchVerdict::Keep(Selection::all(10)), ..batch(10, 10) };
    let (ticket, ..) = fixture.forward(whole);
    assert_eq!(fixture.settle(ticket, broker(code::NONE)), Ok(70));
    for (incoming, base_offset) in [(batch(0, 5), -1), (whole, 70)] {
        let Decision::Replay(ticket) = fixture.admit(incoming) else { panic!() };
        assert_eq!(fixture.settle(ticket, Outcome::Local), Ok(base_offset));
    }
}

#[test]
fn a_gap_is_out_of_order_once_it_is_proven_and_until_it_is_filled() {
    const OUT_OF_ORDER: Decision = Decision::Error(code::OUT_OF_ORDER_SEQUENCE_NUMBER);
    let mut fixture = Fixture::running();
    let decisions = [20, 20, 20, 20, 30, 20].map(|first| fixture.admit(batch(first, 5)));
    assert_eq!(decisions, [LATER, LATER, LATER, OUT_OF_ORDER, OUT_OF_ORDER, OUT_OF_ORDER]);
    assert_eq!([10, 20].map(|first| fixture.forward(batch(first, 5)).2), [5, 10]);
}

#[test]
fn a_batch_that_was_turned_away_and_given_up_is_no_gap() {
    let mut fixture = Fixture::running();
    assert_eq!(fixture.admit(IncomingBatch { verdict: BatchVerdict::Later, ..batch(10, 0) }), LATER);
    assert_eq!([20; 3].map(|first| fixture.admit(batch(first, 5))), [LATER; 3]);
    assert_eq!(fixture.forward(batch(20, 5)).2, 5);
}

#[test]
fn an_epoch_whose_batches_the_broker_has_lost_must_abort() {
    let transactional = |epoch, first| IncomingBatch { transactional: true, epoch, ..batch(first, 5) };
    let mut fixture = Fixture::new();
    fixture.table.issued(ProducerIdAndEpoch { id: 1, epoch: 0 }, fixture.now);
    for (first, error) in [(0, code::NONE), (10, code::OUT_OF_ORDER_SEQUENCE_NUMBER)] {
        let (ticket, ..) = fixture.forward(transactional(0, first));
        assert_eq!(fixture.settle(ticket, broker(error)).err().unwrap_or(code::NONE), error);
    }
    assert_eq!(fixture.admit(transactional(0, 10)), Decision::MustAbort);
    assert!(matches!(fixture.forward(transactional(1, 0)), (_, 1, 0)));
}

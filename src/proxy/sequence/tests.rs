//! One scenario for each rule that real clients need. `simulation` mixes them all.

use super::*;

const UPSTREAM: Identity = Identity { id: 900, epoch: 0 };
const LATER: Decision = Decision::Answer(code::TRY_AGAIN);

struct Bench {
    table: Table,
    key: Key,
    now: Instant,
}

/// Ten records from `first`, of which `kept` are kept.
fn batch(first: i32, kept: i32) -> Arrival {
    let verdict = Verdict::Keep(Selection { kept, digest: 0 });
    let content = first as u64;
    Arrival { connection: 1, epoch: 0, transactional: false, first, count: 10, content, verdict, needs_parts: false }
}

fn broker(error: i16) -> Outcome {
    Outcome::Broker { error, base_offset: 70 }
}

impl Bench {
    fn new() -> Self {
        Self {
            table: Table::new(10),
            key: Key { producer_id: 1, topic: "t".into(), partition: 0 },
            now: Instant::now(),
        }
    }

    /// A stream whose first batch was written at upstream 0 to 4.
    fn running() -> Self {
        let mut bench = Self::new();
        let (ticket, ..) = bench.forward(batch(0, 5));
        assert_eq!(bench.settle(ticket, broker(code::NONE)), Ok(-1));
        bench
    }

    fn admit(&mut self, arrival: Arrival) -> Decision {
        match self.table.admit(&self.key, &arrival, self.now) {
            Decision::NeedIdentity => {
                self.table.assign(&self.key, UPSTREAM);
                self.admit(arrival)
            }
            decision => decision,
        }
    }

    fn forward(&mut self, arrival: Arrival) -> (Ticket, i16, i32) {
        match self.admit(arrival) {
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
    let mut bench = Bench::new();
    for first in [20, 30, 10, 20, 30] {
        assert_eq!(bench.admit(batch(first, 5)), LATER);
    }
    assert_eq!(bench.forward(batch(10, 5)).2, 0);
}

#[test]
fn copies_in_dead_connections_are_no_second_arrival() {
    let mut bench = Bench::new();
    for connection in 1..4 {
        assert_eq!(bench.admit(Arrival { connection, ..batch(20, 5) }), LATER);
    }
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old_one_upstream() {
    let mut bench = Bench::running();
    for _ in 0..3 {
        assert_eq!(bench.admit(Arrival { epoch: 1, ..batch(10, 5) }), LATER);
    }
    assert!(matches!(bench.forward(Arrival { epoch: 1, ..batch(0, 5) }), (_, 1, 0)));
    assert_eq!(bench.admit(batch(10, 5)), Decision::Answer(code::INVALID_PRODUCER_EPOCH));
}

#[test]
fn a_refused_range_is_reused_at_once_and_skipped_on_the_second_arrival() {
    for is_skipped in [false, true] {
        let mut bench = Bench::running();
        assert_eq!(bench.admit(Arrival { verdict: Verdict::Refuse, ..batch(10, 0) }), Decision::GiveVerdict);
        assert_eq!(bench.admit(batch(20, 5)), LATER);
        assert_eq!(bench.forward(batch(if is_skipped { 20 } else { 10 }, 5)).2, 5);
    }
}

#[test]
fn a_batch_behind_a_reused_range_waits_even_if_its_sequence_is_the_expected_one() {
    let mut bench = Bench::running();
    assert_eq!(bench.admit(Arrival { content: 99, ..batch(0, 5) }), LATER);
    assert_eq!(bench.admit(batch(10, 5)), LATER);
}

#[test]
fn a_range_stays_reserved_after_an_uncertain_answer_but_not_after_a_refusal() {
    for (errors, renumbered) in
        [(&[code::MESSAGE_TOO_LARGE][..], (0, 5)), (&[code::NOT_LEADER_OR_FOLLOWER, code::MESSAGE_TOO_LARGE], (1, 0))]
    {
        let mut bench = Bench::running();
        for error in errors {
            let (ticket, _, sequence) = bench.forward(batch(10, 8));
            assert_eq!((sequence, bench.settle(ticket, broker(*error))), (5, Err(*error)));
        }
        let (_, epoch, sequence) = bench.forward(Arrival { count: 5, ..batch(10, 4) });
        assert_eq!((epoch, sequence), renumbered);
    }
}

#[test]
fn a_wholly_dropped_batch_is_acknowledged_only_after_every_earlier_one() {
    for (error, answer) in [(code::NONE, Ok(-1)), (code::NOT_ENOUGH_REPLICAS, Err(code::TRY_AGAIN))] {
        let mut bench = Bench::running();
        let (earlier, ..) = bench.forward(batch(10, 5));
        let Decision::Absorb(dropped) = bench.admit(batch(20, 0)) else { panic!() };
        bench.settle(earlier, broker(error)).ok();
        assert_eq!(bench.settle(dropped, Outcome::Local), answer);
    }
}

#[test]
fn five_batches_overlap_once_the_broker_knows_the_producer() {
    let mut fresh = Bench::new();
    fresh.forward(batch(0, 5));
    assert_eq!(fresh.admit(batch(10, 5)), Decision::Wait);
    let mut bench = Bench::running();
    assert_eq!([10, 20, 30, 40, 50].map(|first| bench.forward(batch(first, 5)).2), [5, 10, 15, 20, 25]);
    assert_eq!(bench.admit(batch(60, 5)), Decision::Wait);
}

#[test]
fn a_changed_verdict_never_frees_a_range_that_may_be_written() {
    let mut bench = Bench::running();
    let (ticket, ..) = bench.forward(batch(10, 5));
    bench.settle(ticket, Outcome::Lost).ok();
    let Decision::Absorb(ticket) = bench.admit(batch(10, 0)) else { panic!() };
    assert_eq!(bench.settle(ticket, Outcome::Local), Ok(-1));
    assert!(matches!(bench.forward(batch(20, 5)), (_, 1, 0)));
}

#[test]
fn giving_up_one_batch_does_not_repeat_the_next() {
    let mut bench = Bench::running();
    let [(given_up, ..), (written, ..)] = [10, 20].map(|first| bench.forward(batch(first, 5)));
    bench.settle(given_up, Outcome::Lost).ok();
    assert_eq!(bench.settle(written, broker(code::NONE)), Err(code::TRY_AGAIN));
    for _ in 0..3 {
        assert_eq!(bench.admit(batch(20, 5)), LATER);
    }
    assert!(matches!(bench.admit(batch(20, 5)), Decision::Replay(_)));
}

#[test]
fn a_retry_that_was_not_read_holds_back_later_batches_and_erases_nothing() {
    let mut bench = Bench::running();
    for _ in 0..10 {
        assert_eq!(bench.admit(Arrival { verdict: Verdict::Unread, content: 99, ..batch(0, 0) }), LATER);
        assert_eq!(bench.admit(batch(10, 5)), LATER);
    }
    assert!(matches!(bench.admit(batch(0, 5)), Decision::Replay(_)));
}

#[test]
fn the_upstream_sequence_wraps() {
    let mut bench = Bench::running();
    bench.table.get_mut(&bench.key).unwrap().next_upstream = i32::MAX - 1;
    assert_eq!([10, 20].map(|first| bench.forward(batch(first, 5)).2), [i32::MAX - 1, 3]);
}

#[test]
fn an_unknown_transactional_producer_resumes_or_must_abort() {
    let (mut bench, arrival) = (Bench::new(), Arrival { transactional: true, ..batch(40, 5) });
    let state = |in_transaction| Some(ProducerState { epoch: 0, last_sequence: 16, in_transaction });
    assert_eq!(bench.admit(arrival), Decision::NeedState);
    assert_eq!(bench.table.resume(&bench.key, 0, state(true), bench.now), Resumption::MustAbort);
    assert_eq!(bench.table.resume(&bench.key, 0, state(false), bench.now), Resumption::Resumed);
    assert_eq!(bench.admit(arrival), LATER);
    assert!(matches!(bench.admit(arrival), Decision::Forward(_, Identity { id: 1, epoch: 0 }, 17)));
}

#[test]
fn an_id_that_the_broker_hands_out_again_starts_with_no_memory() {
    let mut bench = Bench::running();
    assert!(matches!(bench.admit(batch(0, 5)), Decision::Replay(_)));
    bench.table.issued(Identity { id: 1, epoch: 0 }, bench.now);
    assert_eq!(bench.forward(batch(0, 5)).2, 0);
}

#[test]
fn the_table_stays_within_its_capacity_and_keeps_the_busy() {
    let mut bench = Bench::running();
    for producer_id in 2..100 {
        bench.now += std::time::Duration::from_millis(1);
        bench.table.admit(&Key { producer_id, ..bench.key.clone() }, &batch(0, 0), bench.now);
        assert!(matches!(bench.admit(batch(0, 5)), Decision::Replay(_)));
        assert!(bench.table.streams().count() <= 10);
    }
}

#[test]
fn batches_behind_one_that_must_come_again_are_held_back() {
    let (Bench { key, now, .. }, mut holdback) = (Bench::new(), Holdback::default());
    holdback.hold(key.clone(), 0, 0, now);
    assert_eq!([10, 20, 0, 10].map(|first| holdback.admits(&key, 0, first, now)), [false, false, true, true]);
    // Unless the client has given it up.
    holdback.hold(key.clone(), 0, 20, now);
    assert_eq!([30; 4].map(|first| holdback.admits(&key, 0, first, now)), [false, false, false, true]);
}

#[test]
fn only_a_batch_that_is_kept_whole_is_given_its_offset() {
    let mut bench = Bench::running();
    let whole = Arrival { verdict: Verdict::Keep(Selection::all(10)), ..batch(10, 10) };
    let (ticket, ..) = bench.forward(whole);
    assert_eq!(bench.settle(ticket, broker(code::NONE)), Ok(70));
    for (arrival, base_offset) in [(batch(0, 5), -1), (whole, 70)] {
        let Decision::Replay(ticket) = bench.admit(arrival) else { panic!() };
        assert_eq!(bench.settle(ticket, Outcome::Local), Ok(base_offset));
    }
}

#[test]
fn a_gap_is_out_of_order_once_it_is_proven_and_until_it_is_filled() {
    const OUT_OF_ORDER: Decision = Decision::Answer(code::OUT_OF_ORDER_SEQUENCE_NUMBER);
    let mut bench = Bench::running();
    let decisions = [20, 20, 20, 20, 30, 20].map(|first| bench.admit(batch(first, 5)));
    assert_eq!(decisions, [LATER, LATER, LATER, OUT_OF_ORDER, OUT_OF_ORDER, OUT_OF_ORDER]);
    assert_eq!([10, 20].map(|first| bench.forward(batch(first, 5)).2), [5, 10]);
}

#[test]
fn a_batch_that_was_turned_away_and_given_up_is_no_gap() {
    let mut bench = Bench::running();
    assert_eq!(bench.admit(Arrival { verdict: Verdict::Later, ..batch(10, 0) }), LATER);
    assert_eq!([20; 3].map(|first| bench.admit(batch(first, 5))), [LATER; 3]);
    assert_eq!(bench.forward(batch(20, 5)).2, 5);
}

#[test]
fn an_epoch_whose_batches_the_broker_has_lost_must_abort() {
    let transactional = |epoch, first| Arrival { transactional: true, epoch, ..batch(first, 5) };
    let mut bench = Bench::new();
    bench.table.issued(Identity { id: 1, epoch: 0 }, bench.now);
    for (first, error) in [(0, code::NONE), (10, code::OUT_OF_ORDER_SEQUENCE_NUMBER)] {
        let (ticket, ..) = bench.forward(transactional(0, first));
        assert_eq!(bench.settle(ticket, broker(error)).err().unwrap_or(code::NONE), error);
    }
    assert_eq!(bench.admit(transactional(0, 10)), Decision::MustAbort);
    assert!(matches!(bench.forward(transactional(1, 0)), (_, 1, 0)));
}

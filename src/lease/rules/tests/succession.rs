use super::roles;
use crate::lease::rules::balance::plan;
use crate::lease::rules::heartbeat::Heartbeat;
use crate::lease::rules::record::{Lease, Record};
use crate::lease::rules::state::State;
use crate::lease::rules::succession::{Candidate, Decision};
use crate::lease::rules::timing::Timing;

const TIMING: Timing = Timing { lease: 30_000, stagger: 5_000 };

fn heartbeat(member: &str, at: i64) -> Record {
    Record::Registration { role: "r-0.members".into(), member: member.into(), at: Some(at) }
}

fn lease(member: &str, deadline: i64) -> Record {
    let lease = Lease { member: member.into(), token: (0, 0), granted_at: 0, deadline };
    Record::Lease { role: "r-0".into(), lease: Some(lease) }
}

/// Returns when `me` first challenges for the only slot, while `members` heartbeat and do nothing else.
fn first_challenge(me: &str, members: &[&str], record: Record) -> Option<i64> {
    let mut candidate = Candidate::new(&roles("r", 1), me, TIMING);
    let mut state = State::default();
    state.apply(record);
    (0..60_000).step_by(250).find(|now| {
        for member in members {
            state.apply(heartbeat(member, *now));
        }
        candidate.decide(&state, *now) == [Decision::Challenge]
    })
}

#[test]
fn a_plan_is_even_and_stays_the_same_while_it_is_carried_out() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let slots = random.usize(1..20);
        let members = random.usize(1..7);
        let mut holders: Vec<_> = (0..slots).map(|_| random.bool().then(|| random.usize(..members))).collect();
        let planned = plan(&holders, members);
        assert_eq!(planned.len(), slots);
        for member in 0..members {
            let count = planned.iter().filter(|owner| **owner == member).count();
            assert!((slots / members..=slots.div_ceil(members)).contains(&count));
        }
        for _ in 0..slots * 2 {
            let slot = random.usize(..slots);
            holders[slot] = holders[slot].map_or(Some(planned[slot]), |at| (at == planned[slot]).then_some(at));
            assert_eq!(plan(&holders, members), planned);
        }
    }
}

#[test]
fn members_take_turns_one_stagger_apart() {
    let members = ["a", "b", "c"];
    let turns = members.map(|me| first_challenge(me, &members, lease("gone", 30_000)));
    assert_eq!(turns, [30_000, 35_000, 40_000].map(Some));
    assert_eq!(first_challenge("unlisted", &members, lease("gone", 30_000)), None);
}

#[test]
fn a_live_holder_that_is_late_has_the_first_turn() {
    assert_eq!(first_challenge("a", &["a", "b"], lease("b", 30_000)), Some(35_000));
}

#[test]
fn a_member_takes_its_own_live_lease_back_at_once() {
    assert_eq!(first_challenge("b", &["a", "b"], lease("b", 30_000)), Some(0));
}

#[test]
fn absurd_times_break_nothing() {
    assert_eq!(first_challenge("b", &["b"], heartbeat("a", i64::MAX)), Some(500));
    assert_eq!(first_challenge("b", &["b"], heartbeat("a", i64::MIN)), Some(500));
    assert_eq!(first_challenge("b", &["b"], lease("a", i64::MIN)), Some(500));
}

#[test]
fn a_duplicate_id_is_told_from_a_predecessor_and_is_not_fought() {
    let mut candidate = Candidate::new(&roles("r", 1), "a", TIMING);
    let mut state = State::default();
    let own = candidate.heartbeat.due_records(&state, 1000).remove(0);
    assert!(!candidate.heartbeat.observe(&heartbeat("a", 900), 1000));
    assert!(!candidate.heartbeat.observe(&own, 1100));
    assert!(candidate.heartbeat.observe(&heartbeat("a", 1200), 1300));
    assert!(!candidate.heartbeat.observe(&heartbeat("a", 1400), 1500), "it is reported once");
    state.apply(own);
    state.apply(lease("a", 30_000));
    assert_eq!(candidate.decide(&state, 2000), [Decision::Wait]);
}

#[test]
fn the_longest_role_still_has_a_roster() {
    let tombstone = Heartbeat::new(&"r".repeat(249), "a", TIMING).tombstone();
    assert_eq!(Record::decode(Some(&tombstone.key()), None), Some(tombstone));
}

//! Failure scenarios, each run under many seeds.

use super::simulation::{Simulation, TIMING};

const SLOTS: usize = 16;

/// Runs a scenario on three members that share the slots, at some point between two renewals.
fn each_simulation(scenario: impl Fn(&mut Simulation)) {
    for seed in 0..20 {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed, SLOTS);
        for id in ["a", "b", "c"] {
            simulation.join(id);
        }
        let duration = simulation.random.i64(10_000..20_000);
        simulation.run(duration);
        assert!(simulation.is_balanced(), "{:?}", simulation.shares());
        simulation.cluster.fences = 0;
        scenario(&mut simulation);
        assert!(simulation.is_balanced(), "{:?}", simulation.shares());
        assert_eq!(simulation.cluster.wrongful_fences, 0);
    }
}

#[test]
fn a_crashed_members_slots_move_within_the_lease_and_one_stagger() {
    each_simulation(|simulation| {
        let lost = simulation.shares()[0];
        simulation.crash(0);
        assert!(simulation.time_until_owned() <= TIMING.lease + TIMING.stagger);
        simulation.run(TIMING.forget_after());
        assert_eq!(simulation.cluster.fences, lost);
        assert_eq!(simulation.cluster.state.roster("r-0.members").count(), 2);
    });
}

#[test]
fn dead_members_are_not_waited_for() {
    each_simulation(|simulation| {
        for id in ["0", "1", "2"] {
            simulation.join(id);
        }
        simulation.run(10_000);
        simulation.processes.swap(0, 2);
        for _ in 0..5 {
            simulation.crash(1);
        }
        assert!(simulation.time_until_owned() <= TIMING.lease + TIMING.stagger);
    });
}

#[test]
fn a_member_that_leaves_hands_over_within_three_seconds() {
    each_simulation(|simulation| {
        for _ in 0..2 {
            simulation.leave(0);
            assert!(simulation.time_until_owned() < 3000);
        }
    });
}

#[test]
fn a_member_that_joins_takes_its_share_and_nothing_else_moves() {
    each_simulation(|simulation| {
        simulation.join("b2");
        simulation.run(5_000);
        assert_eq!(simulation.shares(), [4; 4]);
        simulation.run(40_000);
        assert_eq!(simulation.cluster.fences, 4);
    });
}

#[test]
fn a_restarted_member_takes_its_own_slots_back() {
    each_simulation(|simulation| {
        let held = simulation.shares()[1];
        let id = simulation.crash(1);
        simulation.join(&id);
        assert!(simulation.time_until_owned() < 3000);
        assert_eq!((simulation.shares()[2], simulation.cluster.fences), (held, held));
    });
}

#[test]
fn a_frozen_member_wakes_and_fences_nobody() {
    each_simulation(|simulation| {
        // Frozen at some point of a hand-over, so at times between deciding and fencing.
        simulation.leave(2);
        let delay = simulation.random.i64(500..1500);
        simulation.run(delay);
        simulation.processes[0].frozen_until = simulation.cluster.now + 60_000;
        simulation.run(TIMING.lease + TIMING.stagger);
        assert_eq!(simulation.shares(), [SLOTS]);
        simulation.run(60_000);
    });
}

#[test]
fn nothing_moves_after_an_outage_longer_than_the_lease() {
    each_simulation(|simulation| {
        for process in &mut simulation.processes {
            process.frozen_until = simulation.cluster.now + 60_000 + simulation.random.i64(0..2000);
        }
        simulation.run(80_000);
        assert_eq!(simulation.cluster.fences, 0);
    });
}

#[test]
fn any_mix_of_failures_ends_in_balance_and_stays_there() {
    let mut fences = 0;
    let mut wrongful_fences = 0;
    for seed in 0..30 {
        let mut simulation = Simulation::new(seed, 1 + seed as usize % SLOTS);
        for event in 0..25 {
            let members = simulation.processes.len();
            let victim = simulation.random.usize(..members.max(1));
            match simulation.random.u8(..6) {
                0 if members > 1 => drop(simulation.crash(victim)),
                1 if members > 1 => simulation.leave(victim),
                2 if members > 0 => {
                    simulation.processes[victim].frozen_until =
                        simulation.cluster.now + simulation.random.i64(0..50_000)
                }
                3 if members > 0 => {
                    let id = simulation.crash(victim);
                    simulation.join(&id);
                }
                _ if members < 5 => simulation.join(&format!("{}-{event}", event * 7 % 10)),
                _ => {}
            }
            let pause = if simulation.random.bool() {
                simulation.random.i64(0..1500)
            } else {
                simulation.random.i64(0..20_000)
            };
            simulation.run(pause);
        }
        simulation.run(4 * TIMING.lease);
        assert!(simulation.is_balanced(), "seed {seed}: {:?}", simulation.shares());
        let at_rest = simulation.cluster.fences;
        simulation.run(TIMING.lease);
        assert_eq!(simulation.cluster.fences, at_rest, "seed {seed}");
        fences += at_rest;
        wrongful_fences += simulation.cluster.wrongful_fences;
    }
    // Nothing can rule out two challenges that cross, but they must be rare.
    println!("{wrongful_fences} of {fences}");
    assert!(wrongful_fences * 100 <= fences, "{wrongful_fences} of {fences} fences hit a rightful owner");
}

use futures_util::FutureExt;

use crate::http::lookup_cache::{Health, HealthEvent, Joined, SingleFlight, Wait};

fn join(lookups: &SingleFlight<u32>, key: u32) -> Option<Joined<u32>> {
    lookups.join_or_start(&key, |is_full| !is_full)
}

#[test]
fn a_key_has_one_lookup_at_a_time_and_their_number_is_bounded() {
    let lookups = SingleFlight::default();
    let mut guards: Vec<_> = (0..2000).filter_map(|key| join(&lookups, key)?.guard).collect();
    assert_eq!(guards.len(), 1024);
    assert!(join(&lookups, 1023).is_some_and(|joined| joined.guard.is_none()));
    guards.pop();
    assert!(join(&lookups, 1023).is_some_and(|joined| joined.guard.is_some()));
}

#[tokio::test]
async fn only_a_persistent_caller_waits_during_an_outage() {
    let lookups = SingleFlight::default();
    let Joined { flight, guard } = join(&lookups, 1).unwrap();
    let waiting = || {
        let waits = [Wait::Persistent, Wait::PerLookup, Wait::PerCall];
        waits.map(|wait| lookups.wait(vec![flight.clone()], wait).now_or_never().is_none())
    };
    assert_eq!(waiting(), [true, true, true]);
    lookups.note_health(Health::Down);
    assert_eq!(waiting(), [true, false, false]);
    lookups.note_health(Health::Up);
    drop(guard);
    assert_eq!(waiting(), [false, false, false]);
}

#[test]
fn an_outage_is_logged_when_it_begins_and_when_it_ends() {
    let lookups = SingleFlight::<u32>::default();
    for (health, event) in [
        (Health::Up, None),
        (Health::LookupFailed, Some(HealthEvent::Failure)),
        (Health::LookupFailed, None),
        (Health::Down, Some(HealthEvent::Failure)),
        (Health::Down, None),
        (Health::Up, Some(HealthEvent::Recovery)),
    ] {
        assert_eq!(lookups.note_health(health), event);
    }
}

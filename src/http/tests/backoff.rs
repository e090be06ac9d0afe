use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::http::backoff::{Backoff, pause};

#[test]
fn pauses_double_up_to_five_seconds_and_vary() {
    for (failures, longest) in [(0, 100), (1, 200), (3, 800), (99, 5000)] {
        let pauses: BTreeSet<_> = (0..50).map(|_| pause(failures).as_millis()).collect();
        assert!(pauses.len() > 1 && pauses.iter().all(|pause| (longest / 2..=longest).contains(pause)));
    }
}

#[test]
fn a_success_ends_the_backoff_but_not_a_retry_after() {
    let mut backoff = Backoff::default();
    let sent_at = Instant::now() - Duration::from_millis(1);
    for _ in 0..16 {
        backoff.fail(sent_at, None);
    }
    assert_eq!(backoff.failures, 1);
    backoff.succeed();
    assert!(backoff.remaining().is_zero());
    backoff.fail(sent_at, Some(Duration::from_secs(600)));
    backoff.succeed();
    assert!(backoff.remaining() > Duration::from_secs(300));
}

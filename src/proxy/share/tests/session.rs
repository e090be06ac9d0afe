use crate::proxy::share::session::ShareSession;
use crate::wire::share::CLOSING_EPOCH;

#[test]
fn the_broker_sees_consecutive_epochs_whoever_sends_the_requests() {
    let mut session = ShareSession::default();
    let mut seen = vec![session.upstream_epoch(), session.spend_epoch()];
    for epoch in [1, i32::MAX - 3, i32::MAX - 2, CLOSING_EPOCH] {
        session.epoch = epoch;
        seen.push(session.upstream_epoch());
        if epoch > 0 {
            seen.push(session.spend_epoch());
        }
    }
    assert_eq!(seen, [0, 1, 2, 3, i32::MAX - 1, i32::MAX, 1, 2, -1]);
}

use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{Mutex, mpsc};

use crate::http::renewing::{Expiring, Fetching, Issuer, Renewing};
use crate::http::transport::Failure;

type Issued = Result<Expiring<u32>, Failure>;

/// An issuer that gives what the test sends it, and waits until then.
struct Queued(Mutex<mpsc::UnboundedReceiver<Issued>>);

impl Issuer<u32> for Queued {
    fn fetch(&self) -> Fetching<'_, u32> {
        Box::pin(async move { self.0.lock().await.recv().await.unwrap_or_else(|| Err(Failure::fatal("it is gone"))) })
    }
}

fn queued() -> (mpsc::UnboundedSender<Issued>, Renewing<u32>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (sender, Renewing::new("number", Queued(Mutex::new(receiver))))
}

fn lasting(value: u32, seconds: u64) -> Issued {
    Ok(Expiring { value, expires_at: SystemTime::now() + Duration::from_secs(seconds) })
}

/// Asks with no runtime, as librdkafka's threads do, until the outcome is no longer `value`.
fn after(value: u32, renewing: &Renewing<u32>) -> Result<u32, String> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let outcome = futures_executor::block_on(renewing.current());
        match outcome.map(|secret| secret.value).map_err(|failure| failure.cause) {
            Ok(same) if same == value && Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
            other => return other,
        }
    }
}

#[test]
fn callers_share_one_fetch() {
    let (issuer, renewing) = queued();
    std::thread::scope(|scope| {
        let callers = Vec::from_iter((0..8).map(|_| scope.spawn(|| after(0, &renewing))));
        issuer.send(lasting(1, 3600)).unwrap();
        issuer.send(lasting(2, 3600)).unwrap();
        assert!(callers.into_iter().all(|caller| caller.join().unwrap() == Ok(1)));
    });
}

#[test]
fn a_secret_is_renewed_and_serves_through_an_outage_only_until_it_expires() {
    let (issuer, renewing) = queued();
    issuer.send(lasting(1, 3)).unwrap();
    assert_eq!(after(0, &renewing), Ok(1));
    let expires_at = SystemTime::now() + Duration::from_secs(6);
    issuer.send(Ok(Expiring { value: 2, expires_at })).unwrap();
    assert_eq!(after(1, &renewing), Ok(2));
    drop(issuer);
    assert_eq!(after(2, &renewing), Err("no number: it is gone".to_owned()));
    assert!(SystemTime::now() >= expires_at);
}

#[test]
fn a_secret_that_comes_expired_points_at_the_clock() {
    let (issuer, renewing) = queued();
    issuer.send(Ok(Expiring { value: 1, expires_at: SystemTime::UNIX_EPOCH })).unwrap();
    assert!(after(0, &renewing).unwrap_err().contains("clock"));
}

//! A secret that expires, and is renewed ahead of that.
//!
//! librdkafka asks for tokens on threads that have no runtime. So each renewal has a thread of its own, and waiting for
//! one needs no runtime either.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;
use tracing::{info, warn};

use super::backoff::Backoff;
use super::transport::Failure;

/// An issuer may return the same secret until just before its end.
const SHORTEST_USE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub struct Expiring<T> {
    pub value: T,
    pub expires_at: SystemTime,
}

pub type Fetching<'a, T> = Pin<Box<dyn Future<Output = Result<Expiring<T>, Failure>> + 'a>>;

/// The source of a secret.
pub trait Issuer<T>: Send + Sync {
    fn fetch(&self) -> Fetching<'_, T>;
}

pub struct Renewing<T>(Arc<Shared<T>>);

struct Shared<T> {
    /// What messages call the secret.
    name: &'static str,
    issuer: Box<dyn Issuer<T>>,
    state: watch::Sender<State<T>>,
}

struct State<T> {
    held: Option<Held<T>>,
    is_renewing: bool,
    /// Why the last renewal has failed.
    failure: Option<Failure>,
    backoff: Backoff,
}

struct Held<T> {
    secret: Expiring<T>,
    /// From half its lifetime on, it is renewed in the background.
    due_at: SystemTime,
    /// In its last quarter, callers wait for that. A broker ends a session when its token expires.
    late_at: SystemTime,
}

impl<T> Held<T> {
    fn new(secret: Expiring<T>) -> Result<Self, Failure> {
        let now = SystemTime::now();
        let expired = |_| Failure::fatal("what was issued has expired already; check this machine's clock");
        let lifetime = secret.expires_at.duration_since(now).map_err(expired)?;
        Ok(Self { secret, due_at: now + (lifetime / 2).max(SHORTEST_USE), late_at: now + lifetime / 4 * 3 })
    }
}

impl<T> State<T> {
    fn usable(&self) -> Option<&Held<T>> {
        self.held.as_ref().filter(|held| SystemTime::now() < held.secret.expires_at)
    }

    fn is_due(&self) -> bool {
        self.usable().is_none_or(|held| SystemTime::now() >= held.due_at) && self.backoff.remaining().is_zero()
    }

    /// During an outage, nobody waits for another failure while the old secret lasts.
    fn is_settled(&self) -> bool {
        let serves = |held: &Held<T>| self.failure.is_some() || SystemTime::now() < held.late_at;
        !self.is_renewing || self.usable().is_some_and(serves)
    }
}

impl<T: Clone + Send + Sync + 'static> Renewing<T> {
    /// Makes the cache, and fetches nothing yet.
    pub fn new(name: &'static str, issuer: impl Issuer<T> + 'static) -> Self {
        let state = State { held: None, is_renewing: false, failure: None, backoff: Backoff::default() };
        Self(Arc::new(Shared { name, issuer: Box::new(issuer), state: watch::Sender::new(state) }))
    }

    /// Returns a secret that has not expired.
    pub async fn current(&self) -> Result<Expiring<T>, Failure> {
        let starts = self.0.state.send_if_modified(|state| {
            let starts = !state.is_renewing && state.is_due();
            state.is_renewing |= starts;
            starts
        });
        if starts {
            let shared = self.0.clone();
            let thread = std::thread::Builder::new().name("renewal".to_owned());
            if let Err(error) = thread.spawn(move || shared.renew()) {
                self.0.finish(Instant::now(), Err(Failure::fatal(&error.to_string())));
            }
        }
        let mut states = self.0.state.subscribe();
        let state = states.wait_for(State::is_settled).await.expect("this holds the sender");
        if let Some(held) = state.usable() {
            return Ok(held.secret.clone());
        }
        let failure = state.failure.clone().unwrap_or_else(|| Failure::fatal("what was issued has just expired"));
        Err(Failure { cause: format!("no {}: {}", self.0.name, failure.cause), retry_after: None, ..failure })
    }
}

impl<T> Shared<T> {
    fn renew(&self) {
        let sent_at = Instant::now();
        match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            // This comes before the runtime's end, which waits for a name lookup that may have timed out.
            Ok(runtime) => self.finish(sent_at, runtime.block_on(self.issuer.fetch())),
            Err(error) => self.finish(sent_at, Err(Failure::fatal(&error.to_string()))),
        }
    }

    fn finish(&self, sent_at: Instant, fetched: Result<Expiring<T>, Failure>) {
        let name = self.name;
        self.state.send_modify(|state| {
            state.is_renewing = false;
            match fetched.and_then(Held::new) {
                Ok(held) => {
                    if state.failure.take().is_some() {
                        info!("weir gets its {name} again");
                    }
                    state.held = Some(held);
                    state.backoff.succeed();
                }
                Err(failure) => {
                    if state.failure.as_ref().is_none_or(|last| last.cause != failure.cause) {
                        warn!(cause = failure.cause, "weir cannot get its {name}");
                    }
                    state.backoff.fail(sent_at, failure.retry_after);
                    state.failure = Some(failure);
                }
            }
        });
    }
}

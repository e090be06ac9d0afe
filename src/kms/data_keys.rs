//! The data keys of one master key: those in memory, and the task that gets more from the key service.
//!
//! Whoever can write a record chooses the wrapped key in it, so everything here has a bound.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::IntCounterVec;
use tokio::runtime::Handle;
use tokio::sync::OwnedMutexGuard;
use tracing::{info, warn};

use super::envelope::MAX_KEY_NAME;
use super::key_bytes::KeyBytes;
use super::service::{DataKey, KeyService, UnwrapResult, WrappedKey};
use crate::http::backoff::Backoff;
use crate::http::lag::{Frontier, MAX_LAG};
use crate::http::lookup_cache::{
    Bounds, Cacheable, Cached, Flight, FlightGuard, Health, HealthEvent, Results, SingleFlight, Wait,
};
use crate::http::transport::Failure;
use crate::metrics::Metrics;

const MAX_CACHED: u64 = 32_768;

/// This pause lets forged keys cost the service at most ten requests a second.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(100);

/// A refusal is cached for longer than one frame may go on with lookups, so that a frame full of forgeries ends.
const REFUSAL_TTL: Duration = Duration::from_secs(15);

/// What a keyring needs from its service.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum KeyRequest {
    /// A new data key to encrypt with.
    Generate,
    Unwrap(WrappedKey),
}

/// What is known about a wrapped key.
#[derive(Clone, Copy)]
pub enum KeyState {
    Unwrapped(KeyBytes),
    Refused,
    /// Only the service can tell.
    NotCached,
}

impl Cacheable<WrappedKey> for KeyState {
    fn is_found(&self) -> bool {
        matches!(self, Self::Unwrapped(_))
    }
}

/// The cache of a keyring's data keys. One worker task fills it, with one request at a time.
pub struct DataKeys {
    /// The NAME of `[keys.NAME]`.
    name: String,
    service: Box<dyn KeyService>,
    cache_time: Duration,
    /// The key to encrypt with.
    current: Mutex<Option<Cached<DataKey>>>,
    results: Results<WrappedKey, KeyState>,
    in_flight: SingleFlight<KeyRequest>,
    queue: Mutex<Queue>,
    /// The worker holds this lock for as long as it runs.
    worker: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Queue {
    /// The requests that wait for the worker, and those that it has sent.
    pending: HashMap<KeyRequest, FlightGuard<KeyRequest>>,
    /// The keys whose version the service has called too new, and since when. They stay pending.
    too_new: HashMap<WrappedKey, Instant>,
    frontier: Frontier,
    backoff: Backoff,
    /// The context of the last caller of `resolve`. Renewals use it too, as they have no such caller.
    context: Option<WorkerContext>,
}

struct WorkerContext {
    runtime: Handle,
    request_counter: IntCounterVec,
}

/// The outcome of a request that the service has responded to.
enum Outcome {
    AllFound,
    SomeRefused,
}

impl Queue {
    /// Returns what the worker sends next: [`KeyRequest::Generate`] alone, or up to `max_keys` keys to unwrap.
    ///
    /// The two kinds take turns, as a token may be allowed only one of them.
    fn next_batch(&self, previous: &[KeyRequest], max_keys: usize) -> Vec<KeyRequest> {
        let has_turn = previous != [KeyRequest::Generate] || self.pending.len() == 1;
        if has_turn && self.pending.contains_key(&KeyRequest::Generate) {
            return vec![KeyRequest::Generate];
        }
        self.pending.keys().filter(|request| **request != KeyRequest::Generate).take(max_keys).cloned().collect()
    }
}

impl DataKeys {
    pub fn new(name: &str, service: Box<dyn KeyService>) -> Self {
        let cache_time = service.cache_time();
        let bounds = |time_to_live| Bounds { capacity: MAX_CACHED, time_to_live: Some(time_to_live) };
        Self {
            name: name.to_owned(),
            service,
            cache_time,
            current: Mutex::default(),
            results: Results::new(bounds(cache_time), bounds(REFUSAL_TTL)),
            in_flight: SingleFlight::default(),
            queue: Mutex::default(),
            worker: Arc::default(),
        }
    }

    /// Returns the key to encrypt with, unless there is none yet or it has expired.
    pub fn current(self: &Arc<Self>) -> Option<DataKey> {
        let current = self.current.lock().clone()?;
        if current.fetched_at.elapsed() >= self.cache_time {
            return None;
        }
        if self.is_due_for_renewal(current.fetched_at) {
            self.enqueue([KeyRequest::Generate], drop);
        }
        Some(current.value)
    }

    pub fn find(self: &Arc<Self>, wrapped: &[u8]) -> KeyState {
        let Some(cached) = self.results.get(wrapped) else {
            return if self.service.may_be_wrapped_key(wrapped) { KeyState::NotCached } else { KeyState::Refused };
        };
        if cached.value.is_found() && self.is_due_for_renewal(cached.fetched_at) {
            self.enqueue([KeyRequest::Unwrap(wrapped.into())], drop);
        }
        cached.value
    }

    /// A key in use is renewed from half its cache time on, so that records do not notice a shorter outage.
    fn is_due_for_renewal(&self, fetched_at: Instant) -> bool {
        fetched_at.elapsed() > self.cache_time / 2
    }

    fn has_result(self: &Arc<Self>, request: &KeyRequest) -> bool {
        match request {
            KeyRequest::Generate => self.current().is_some(),
            KeyRequest::Unwrap(wrapped) => !matches!(self.find(wrapped), KeyState::NotCached),
        }
    }

    /// Sends the requests that have no cached result, and waits for them. Returns true if any has a result now.
    pub async fn resolve(self: &Arc<Self>, requests: &[KeyRequest], metrics: &Metrics, persistent: bool) -> bool {
        let context = WorkerContext { runtime: Handle::current(), request_counter: metrics.key_requests.clone() };
        self.queue.lock().context = Some(context);
        let unresolved: Vec<_> = requests.iter().filter(|request| !self.has_result(request)).cloned().collect();
        let mut flights = Vec::new();
        self.enqueue(unresolved, |flight| flights.push(flight));
        self.in_flight.wait(flights, if persistent { Wait::Persistent } else { Wait::PerCall }).await;
        requests.iter().any(|request| self.has_result(request))
    }

    /// Queues as many of the requests as fit, passes their flights to `on_flight`, and starts the worker if none runs.
    fn enqueue(self: &Arc<Self>, requests: impl IntoIterator<Item = KeyRequest>, mut on_flight: impl FnMut(Flight)) {
        let mut queue = self.queue.lock();
        for request in requests {
            // Forged keys that fill the queue must not stop encryption.
            let may_start = |is_full: bool| !is_full || request == KeyRequest::Generate;
            let Some(joined) = self.in_flight.join_or_start(&request, may_start) else { continue };
            if let Some(guard) = joined.guard {
                queue.pending.insert(request, guard);
            }
            on_flight(joined.flight);
        }
        if let Some(context) = &queue.context
            && let Ok(worker) = self.worker.clone().try_lock_owned()
        {
            context.runtime.spawn(self.clone().run_worker(worker, context.request_counter.clone()));
        }
    }

    async fn run_worker(self: Arc<Self>, worker: OwnedMutexGuard<()>, request_counter: IntCounterVec) {
        let mut batch = Vec::new();
        loop {
            {
                let queue = self.queue.lock();
                if queue.pending.is_empty() {
                    // The queue is still locked, so whoever adds to it next can start a worker.
                    drop(worker);
                    return;
                }
                batch = queue.next_batch(&batch, self.service.max_keys_per_request());
            }
            let sent_at = Instant::now();
            let outcome = self.send(&batch).await;
            match &outcome {
                Ok(_) => self.queue.lock().backoff.succeed(),
                Err(failure) => self.queue.lock().backoff.fail(sent_at, failure.retry_after),
            }
            let (label, pause) = match outcome {
                Ok(Outcome::AllFound) => ("found", Duration::ZERO),
                Ok(Outcome::SomeRefused) => ("refused", PAUSE_AFTER_REFUSAL),
                Err(_) => ("failed", self.queue.lock().backoff.remaining()),
            };
            request_counter.with_label_values(&[self.name.as_str(), label]).inc();
            self.note_health(outcome.as_ref().err());
            self.dequeue(&batch, outcome.is_err());
            tokio::time::sleep(pause).await;
        }
    }

    /// Sends one request to the service, and caches what it returns.
    async fn send(&self, batch: &[KeyRequest]) -> Result<Outcome, Failure> {
        let wrapped_key = |request: &KeyRequest| match request {
            KeyRequest::Generate => None,
            KeyRequest::Unwrap(wrapped) => Some(wrapped.clone()),
        };
        let keys: Vec<_> = batch.iter().filter_map(wrapped_key).collect();
        if keys.is_empty() { self.generate().await } else { self.unwrap_keys(keys).await }
    }

    async fn generate(&self) -> Result<Outcome, Failure> {
        let data_key = self.service.generate_data_key().await?;
        let length = data_key.wrapped.len();
        if length > MAX_KEY_NAME {
            let cause = format!("its wrapped key has {length} bytes, and a ciphertext holds at most {MAX_KEY_NAME}");
            return Err(Failure::fatal(&cause));
        }
        *self.current.lock() = Some(Cached { value: data_key, fetched_at: Instant::now() });
        Ok(Outcome::AllFound)
    }

    async fn unwrap_keys(&self, keys: Vec<WrappedKey>) -> Result<Outcome, Failure> {
        let results = self.service.unwrap_keys(&keys).await?;
        for (wrapped, result) in keys.into_iter().zip(&results) {
            self.store(wrapped, result);
        }
        let mut outcome = Outcome::AllFound;
        for result in results {
            match result {
                UnwrapResult::Key(_) => {}
                UnwrapResult::Refused | UnwrapResult::TooNew => outcome = Outcome::SomeRefused,
                UnwrapResult::Failed(failure) => return Err(failure),
            }
        }
        Ok(outcome)
    }

    /// Caches the result for one key. A version that is too new is refused only once lag cannot explain it.
    fn store(&self, wrapped: WrappedKey, result: &UnwrapResult) {
        let version = self.service.master_key_version(&wrapped);
        let mut queue = self.queue.lock();
        let too_new_since = queue.too_new.remove(&wrapped).unwrap_or_else(Instant::now);
        let state = match result {
            UnwrapResult::Key(key) => {
                queue.frontier.note_found(version);
                KeyState::Unwrapped(*key)
            }
            UnwrapResult::Refused => KeyState::Refused,
            UnwrapResult::TooNew if too_new_since.elapsed() >= MAX_LAG => {
                queue.frontier.note_missing(version);
                KeyState::Refused
            }
            UnwrapResult::TooNew if queue.frontier.is_beyond(version) => KeyState::Refused,
            UnwrapResult::TooNew => {
                queue.too_new.insert(wrapped, too_new_since);
                return;
            }
            UnwrapResult::Failed(_) => return,
        };
        self.results.insert(wrapped, state);
    }

    /// Ends the lookups of a batch. Keys that were too new stay queued, unless the request has failed.
    fn dequeue(&self, batch: &[KeyRequest], has_failed: bool) {
        let mut queue = self.queue.lock();
        for request in batch {
            if let KeyRequest::Unwrap(wrapped) = request {
                if has_failed {
                    queue.too_new.remove(wrapped);
                } else if queue.too_new.contains_key(wrapped) {
                    continue;
                }
            }
            queue.pending.remove(request);
        }
    }

    fn note_health(&self, failure: Option<&Failure>) {
        let key = self.name.as_str();
        let health = if failure.is_some() { Health::Down } else { Health::Up };
        match (self.in_flight.note_health(health), failure) {
            (Some(HealthEvent::Failure), Some(Failure { cause, .. })) => {
                let url = self.service.redacted_url();
                warn!(
                    key,
                    url, cause, "the key service is unavailable; cached keys keep serving, and other records wait"
                );
            }
            (Some(HealthEvent::Recovery), _) => info!(key, "the key service answers again"),
            _ => {}
        }
    }
}

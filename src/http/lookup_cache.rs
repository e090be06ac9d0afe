//! The single-flight cache in front of the schema registry and of each key service.
//!
//! Pipelines read [`Results`] and never wait. A key that they miss goes to [`SingleFlight`], which lets one lookup run
//! however many requests need it, and bounds their wait. Each service decides how its lookups are sent and retried.
//!
//! Whoever can write a record chooses the schema id or wrapped key in it, so everything here has a bound.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::watch;

const MAX_IN_FLIGHT: usize = 1024;

/// The longest that a request waits for lookups. After that its client is told to retry.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// The cause of an outage may change while it lasts, so it is logged again after this time.
const WARN_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// moka refuses a time to live of over 1,000 years.
const MAX_TIME_TO_LIVE: Duration = Duration::from_secs(u32::MAX as u64);

/// The result of a lookup, as [`Results`] stores it.
pub trait Cacheable<K>: Clone + Send + Sync + 'static {
    /// Returns false if the service lacks or refuses what was looked up.
    fn is_found(&self) -> bool;

    /// Returns how much of [`Bounds::capacity`] the entry takes.
    fn weight(&self, _key: &K) -> usize {
        1
    }
}

/// The bounds on one half of [`Results`].
#[derive(Clone, Copy)]
pub struct Bounds {
    pub capacity: u64,
    pub time_to_live: Option<Duration>,
}

/// A result and the time at which it arrived.
#[derive(Clone)]
pub struct Cached<V> {
    pub value: V,
    pub fetched_at: Instant,
}

/// The latest result of each lookup. Clones share their entries.
#[derive(Clone)]
pub struct Results<K, V> {
    found: Cache<K, Cached<V>>,
    /// Misses are kept apart, so that made-up ids and forged keys cannot evict real ones.
    missed: Cache<K, Cached<V>>,
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static, V: Cacheable<K>> Results<K, V> {
    pub fn new(found: Bounds, missed: Bounds) -> Self {
        Self { found: Self::lru(found), missed: Self::lru(missed) }
    }

    fn lru(Bounds { capacity, time_to_live }: Bounds) -> Cache<K, Cached<V>> {
        // An entry that is too heavy to be kept would be looked up again for each batch.
        let max_weight = u32::try_from(capacity / 2).unwrap_or(u32::MAX);
        let weigh = move |key: &K, cached: &Cached<V>| {
            u32::try_from(cached.value.weight(key)).unwrap_or(u32::MAX).min(max_weight)
        };
        let builder = Cache::builder().max_capacity(capacity).weigher(weigh).eviction_policy(EvictionPolicy::lru());
        match time_to_live {
            Some(time_to_live) => builder.time_to_live(time_to_live.min(MAX_TIME_TO_LIVE)).build(),
            None => builder.build(),
        }
    }

    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<Cached<V>>
    where
        K: Borrow<Q>,
    {
        self.found.get(key).or_else(|| self.missed.get(key))
    }

    pub fn insert(&self, key: K, value: V) {
        self.insert_at(key, value, Instant::now());
    }

    pub fn insert_at(&self, key: K, value: V, fetched_at: Instant) {
        let (own, other) = if value.is_found() { (&self.found, &self.missed) } else { (&self.missed, &self.found) };
        own.insert(key.clone(), Cached { value, fetched_at });
        other.invalidate(&key);
    }

    /// Evicts now what moka would evict a little later.
    #[cfg(test)]
    pub fn run_pending_tasks(&self) {
        self.found.run_pending_tasks();
    }
}

type Flights<K> = Arc<Mutex<HashMap<K, Flight>>>;

/// The lookups that are in flight to one service, and whether that service is down.
pub struct SingleFlight<K> {
    flights: Flights<K>,
    /// True if the last lookup showed the service to be down.
    is_down: watch::Sender<bool>,
    warned_at: Mutex<Option<Instant>>,
}

/// A handle by which to wait for a lookup.
#[derive(Clone)]
pub struct Flight {
    started_at: Instant,
    /// Nothing is ever sent. The channel closes when the lookup ends.
    channel: watch::Receiver<()>,
}

impl Flight {
    async fn ended(mut self) {
        self.channel.changed().await.ok();
    }
}

/// The duty to run a lookup. Dropping it ends the lookup and wakes those who wait, so store the result first.
pub struct FlightGuard<K: Eq + Hash> {
    key: K,
    flights: Flights<K>,
    _channel: watch::Sender<()>,
}

impl<K: Eq + Hash> Drop for FlightGuard<K> {
    fn drop(&mut self) {
        self.flights.lock().remove(&self.key);
    }
}

/// A lookup that a caller has joined or started.
pub struct Joined<K: Eq + Hash> {
    pub flight: Flight,
    /// Set if the lookup is new, and the caller must run it.
    pub guard: Option<FlightGuard<K>>,
}

/// How long a caller waits for its lookups.
#[derive(Clone, Copy)]
pub enum Wait {
    /// It waits until they have ended, for a client that will not send its request again.
    Persistent,
    /// It waits for each until [`MAX_WAIT`] after that lookup's start, and begins no wait during an outage.
    PerLookup,
    /// It waits for [`MAX_WAIT`] in all, and stops at an outage. This suits lookups that queue behind each other.
    PerCall,
}

/// What the end of a lookup shows about its service.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Up,
    /// The service is up, but this lookup has failed.
    LookupFailed,
    Down,
}

/// What is worth logging about a service's health.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HealthEvent {
    Failure,
    Recovery,
}

impl<K> Default for SingleFlight<K> {
    fn default() -> Self {
        Self { flights: Arc::default(), is_down: watch::Sender::new(false), warned_at: Mutex::default() }
    }
}

impl<K: Clone + Eq + Hash> SingleFlight<K> {
    /// Joins the lookup of `key`, or else starts one if `may_start` agrees.
    ///
    /// The argument of `may_start` is true if [`MAX_IN_FLIGHT`] is reached. No lookup starts or ends while it runs.
    pub fn join_or_start(&self, key: &K, may_start: impl FnOnce(bool) -> bool) -> Option<Joined<K>> {
        let mut flights = self.flights.lock();
        if let Some(flight) = flights.get(key) {
            return Some(Joined { flight: flight.clone(), guard: None });
        }
        let is_full = flights.len() >= MAX_IN_FLIGHT;
        if !may_start(is_full) {
            return None;
        }
        let (sender, receiver) = watch::channel(());
        let flight = Flight { started_at: Instant::now(), channel: receiver };
        flights.insert(key.clone(), flight.clone());
        let guard = FlightGuard { key: key.clone(), flights: self.flights.clone(), _channel: sender };
        Some(Joined { flight, guard: Some(guard) })
    }

    pub async fn wait(&self, flights: Vec<Flight>, wait: Wait) {
        match wait {
            Wait::Persistent => all_ended(flights).await,
            Wait::PerLookup => {
                for flight in flights {
                    if !self.is_down() {
                        let deadline = flight.started_at + MAX_WAIT;
                        tokio::time::timeout_at(deadline.into(), flight.ended()).await.ok();
                    }
                }
            }
            Wait::PerCall => {
                let mut is_down = self.is_down.subscribe();
                tokio::select! {
                    () = all_ended(flights) => {}
                    _ = is_down.wait_for(|is_down| *is_down) => {}
                    () = tokio::time::sleep(MAX_WAIT) => {}
                }
            }
        }
    }

    pub fn is_down(&self) -> bool {
        *self.is_down.borrow()
    }

    /// Notes what a lookup has shown about the service, and returns what the caller should log.
    pub fn note_health(&self, health: Health) -> Option<HealthEvent> {
        let mut warned_at = self.warned_at.lock();
        let is_down = health == Health::Down;
        let was_down = self.is_down.send_replace(is_down);
        let is_warning_due = (is_down && !was_down) || warned_at.is_none_or(|at| at.elapsed() > WARN_AGAIN_AFTER);
        if health != Health::Up && is_warning_due {
            *warned_at = Some(Instant::now());
            return Some(HealthEvent::Failure);
        }
        (was_down && !is_down).then_some(HealthEvent::Recovery)
    }
}

async fn all_ended(flights: Vec<Flight>) {
    for flight in flights {
        flight.ended().await;
    }
}

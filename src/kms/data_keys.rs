//! The data keys of one transit key: those in memory, and the task that gets more from Vault.
//!
//! Whoever can write a record chooses the wrapped key in it, so everything here has a bound.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use prometheus::IntCounterVec;
use tokio::sync::{OwnedMutexGuard, watch};
use tracing::{info, warn};

use super::vault::{self, Unwrapped, Vault, Wrapped};
use crate::http::backoff::Backoff;
use crate::http::lag::{Frontier, MAX_LAG};
use crate::http::transport::{self, Failure};
use crate::kms::config::{KeyBytes, VaultConfig};
use crate::metrics::Metrics;

const MAX_KEPT: u64 = 32_768;
const MAX_WANTED: usize = 1024;
const MAX_PER_REQUEST: usize = 256;

/// How long requests wait for Vault. After that their clients are told to retry.
const PATIENCE: Duration = Duration::from_secs(2);

/// Forged keys cost Vault at most ten requests a second.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(100);

/// Longer than one frame may go on asking, so that a frame full of forgeries comes to an end.
const REFUSAL_HOLDS: Duration = Duration::from_secs(15);

const WARN_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// A key to unwrap, or with `None` a new one to encrypt with.
type Wanted = Option<Wrapped>;

pub struct DataKeys {
    name: String,
    config: VaultConfig,
    current: Mutex<Option<(Wrapped, KeyBytes, Instant)>>,
    unwrapped: Cache<Wrapped, (KeyBytes, Instant)>,
    /// Kept apart, so that forgeries cannot push real keys out.
    refused: Cache<Wrapped, ()>,
    queue: Mutex<Queue>,
    /// Held by the one task that works off the queue.
    client: Arc<tokio::sync::Mutex<Option<Vault>>>,
    /// Ticks when a request has ended.
    progress: watch::Sender<()>,
}

#[derive(Default)]
struct Queue {
    /// Also those under way.
    wanted: HashSet<Wanted>,
    /// Those whose version Vault has called too new, and since when. They stay wanted.
    too_new: HashMap<Wrapped, Instant>,
    frontier: Frontier,
    backoff: Backoff,
    /// When the outage was last logged, if the last request failed. Nobody waits during one.
    outage: Option<Instant>,
    /// Those of the last caller of `settle`, for the renewals that nobody waits for.
    means: Option<(tokio::runtime::Handle, IntCounterVec)>,
}

fn cache<V: Clone + Send + Sync + 'static>(lifetime: Duration) -> Cache<Wrapped, V> {
    // moka refuses a lifetime of over 1,000 years.
    let lifetime = lifetime.min(Duration::from_secs(u32::MAX.into()));
    Cache::builder().max_capacity(MAX_KEPT).time_to_live(lifetime).eviction_policy(EvictionPolicy::lru()).build()
}

impl DataKeys {
    pub fn new(name: &str, config: &VaultConfig) -> Self {
        Self {
            name: name.to_owned(),
            config: config.clone(),
            current: Mutex::default(),
            unwrapped: cache(config.cache_time),
            refused: cache(REFUSAL_HOLDS),
            queue: Mutex::default(),
            client: Arc::default(),
            progress: watch::Sender::new(()),
        }
    }

    /// The key to encrypt with.
    pub fn current(self: &Arc<Self>) -> Option<(Wrapped, KeyBytes)> {
        let current = self.current.lock().clone();
        let (wrapped, key, since) = current.filter(|(.., since)| since.elapsed() < self.config.cache_time)?;
        self.renew_in_time(since, || None);
        Some((wrapped, key))
    }

    /// `None` if Vault must be asked, and `Some(None)` if it has refused.
    pub fn unwrapped(self: &Arc<Self>, wrapped: &[u8]) -> Option<Option<KeyBytes>> {
        let Some((key, since)) = self.unwrapped.get(wrapped) else {
            return self.refused.contains_key(wrapped).then_some(None);
        };
        self.renew_in_time(since, || Some(wrapped.into()));
        Some(Some(key))
    }

    /// A key in use is renewed from half its time on, so records do not notice a shorter outage.
    fn renew_in_time(self: &Arc<Self>, since: Instant, wanted: impl FnOnce() -> Wanted) {
        if since.elapsed() > self.config.cache_time / 2 {
            self.want(&[wanted()]);
        }
    }

    fn is_answered(self: &Arc<Self>, wanted: &Wanted) -> bool {
        wanted.as_ref().map_or_else(|| self.current().is_some(), |wrapped| self.unwrapped(wrapped).is_some())
    }

    /// Says whether any of them is answered now.
    pub async fn settle(self: &Arc<Self>, wanted: &[Wanted], metrics: &Metrics, persistent: bool) -> bool {
        self.queue.lock().means = Some((tokio::runtime::Handle::current(), metrics.key_requests.clone()));
        let open: Vec<_> = wanted.iter().filter(|wanted| !self.is_answered(wanted)).cloned().collect();
        self.want(&open);
        let is_worth_waiting = || {
            let queue = self.queue.lock();
            (persistent || queue.outage.is_none()) && open.iter().any(|wanted| queue.wanted.contains(wanted))
        };
        let mut progress = self.progress.subscribe();
        let finished = async { while is_worth_waiting() && progress.changed().await.is_ok() {} };
        tokio::time::timeout(if persistent { Duration::MAX } else { PATIENCE }, finished).await.ok();
        wanted.iter().any(|wanted| self.is_answered(wanted))
    }

    fn want(self: &Arc<Self>, keys: &[Wanted]) {
        let mut queue = self.queue.lock();
        for wanted in keys {
            if wanted.is_none() || queue.wanted.len() < MAX_WANTED {
                queue.wanted.insert(wanted.clone());
            }
        }
        if let (Some((runtime, requests)), Ok(client)) = (&queue.means, self.client.clone().try_lock_owned()) {
            runtime.spawn(self.clone().work_off(client, requests.clone()));
        }
    }

    async fn work_off(self: Arc<Self>, mut client: OwnedMutexGuard<Option<Vault>>, requests: IntCounterVec) {
        let mut makes_key = false;
        loop {
            let asked: Vec<_> = {
                let queue = self.queue.lock();
                if queue.wanted.is_empty() {
                    // While the queue is locked, so that whoever adds to it next can start a task.
                    return drop(client);
                }
                let wrapped = queue.wanted.iter().filter(|wanted| wanted.is_some()).take(MAX_PER_REQUEST);
                // The two kinds take turns, as a token may be allowed only one of them.
                makes_key = queue.wanted.contains(&None) && (!makes_key || queue.wanted.len() == 1);
                if makes_key { vec![None] } else { wrapped.cloned().collect() }
            };
            let sent_at = Instant::now();
            let answered = self.ask(&mut client, &asked).await;
            match &answered {
                Ok(_) => self.queue.lock().backoff.succeed(),
                Err(failure) => self.queue.lock().backoff.fail(sent_at, failure.retry_after),
            }
            let (outcome, pause) = match answered {
                Ok(true) => ("found", Duration::ZERO),
                Ok(false) => ("refused", PAUSE_AFTER_REFUSAL),
                Err(_) => ("failed", self.queue.lock().backoff.remaining()),
            };
            requests.with_label_values(&[self.name.as_str(), outcome]).inc();
            self.finish(&asked, answered.err());
            tokio::time::sleep(pause).await;
        }
    }

    /// One request. Says whether Vault gave every key.
    async fn ask(&self, client: &mut Option<Vault>, asked: &[Wanted]) -> Result<bool, Failure> {
        let vault = match client {
            Some(vault) => vault,
            None => client.insert(Vault::new(&self.config)?),
        };
        let wrapped: Vec<_> = asked.iter().flatten().cloned().collect();
        if wrapped.is_empty() {
            let (wrapped, key) = vault.new_data_key().await?;
            *self.current.lock() = Some((wrapped, key, Instant::now()));
            return Ok(true);
        }
        let keys = vault.unwrap(&wrapped).await?;
        for (wrapped, key) in wrapped.into_iter().zip(&keys) {
            self.note(wrapped, key);
        }
        if keys.iter().any(|key| matches!(key, Unwrapped::Failed)) {
            return Err(Failure::lasting("it cannot use the transit key, which may be soft-deleted"));
        }
        Ok(keys.iter().all(|key| matches!(key, Unwrapped::Key(_))))
    }

    fn note(&self, wrapped: Wrapped, key: &Unwrapped) {
        let (mut queue, version) = (self.queue.lock(), vault::version(&wrapped));
        let since = queue.too_new.remove(&wrapped).unwrap_or_else(Instant::now);
        match key {
            Unwrapped::Key(key) => {
                queue.frontier.note_found(version);
                return self.unwrapped.insert(wrapped, (*key, Instant::now()));
            }
            Unwrapped::Failed => return,
            Unwrapped::Refused => {}
            Unwrapped::TooNew if since.elapsed() >= MAX_LAG => queue.frontier.note_missing(version),
            Unwrapped::TooNew if queue.frontier.is_beyond(version) => {}
            Unwrapped::TooNew => {
                queue.too_new.insert(wrapped, since);
                return;
            }
        }
        self.refused.insert(wrapped.clone(), ());
        self.unwrapped.invalidate(&wrapped);
    }

    fn finish(&self, asked: &[Wanted], failure: Option<Failure>) {
        let (mut queue, key) = (self.queue.lock(), self.name.as_str());
        for wanted in asked {
            if let (Some(wrapped), Some(_)) = (wanted, &failure) {
                queue.too_new.remove(wrapped);
            }
            if wanted.as_ref().is_none_or(|wrapped| !queue.too_new.contains_key(wrapped)) {
                queue.wanted.remove(wanted);
            }
        }
        match failure {
            None if queue.outage.take().is_some() => info!(key, "the key service answers again"),
            Some(Failure { cause, .. }) if queue.outage.is_none_or(|logged| logged.elapsed() > WARN_AGAIN_AFTER) => {
                queue.outage = Some(Instant::now());
                let url = transport::shown(&self.config.url);
                warn!(
                    key,
                    url, cause, "the key service is unavailable; cached keys keep serving, and other records wait"
                );
            }
            _ => {}
        }
        self.progress.send_replace(());
    }
}

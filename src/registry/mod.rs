//! The cached schema registry client.
//!
//! Pipelines read the cache and never wait. What they miss is looked up by a task of its own, once
//! however many requests want it, so a slow registry costs a request only a bounded wait.

mod cache;
mod compatibility;
mod context;
mod http;
mod lookup;
mod missing;
mod register;
mod remove;
mod rules;
mod stored;

#[cfg(test)]
pub mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use moka::policy::EvictionPolicy;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore, watch};
use tracing::{info, warn};

use cache::{Answer, Cache};
use context::Context;
use http::Scope;
pub use http::Unavailable;
use missing::Unanswered;

use crate::config::RegistryConfig;
use crate::http::backoff::Backoff;
use crate::http::lag::{Frontier, MAX_LAG};
use crate::kms;
use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::schema::{Catalog, Lookup, LookupResult, Source};

const MAX_LOOKUPS: usize = 1024;
const MAX_PARSERS: usize = 4;

/// How long requests wait for a lookup, from its start. After that their clients are told to retry.
const PATIENCE: Duration = Duration::from_secs(2);

/// How many questions with no answer yet are remembered, and for how long after their last lookup.
const MAX_RETRIES: u64 = 16_384;
const RETRY_HOLDS: Duration = Duration::from_secs(30);

/// The cause of an outage may change while it lasts, so it is logged again after this.
const WARN_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// "No such schema" and a refusal hold this long, so that a stream of bad records is no stream of lookups.
const MISS_HOLDS: Duration = Duration::from_secs(2);

/// A subject's latest version and members are looked up again after this, and serve meanwhile.
const SUBJECT_HOLDS: Duration = Duration::from_secs(60);

/// Tags stop serving after `SUBJECT_HOLDS`. They are looked up before that, so that a busy topic never waits for them.
const RENEW_TAGS_AFTER: Duration = Duration::from_secs(45);

#[derive(Clone)]
pub struct Registry(Arc<Shared>);

struct Shared {
    http: http::Client,
    context: Context,
    cache: Cache,
    parsers: Semaphore,
    lacks_guids: Once,
    lacks_contexts: OnceCell<bool>,
    frontier: Mutex<Frontier>,
    /// The ids under a subject, for as long as one flood of misses takes to check.
    subject_ids: moka::future::Cache<String, Option<Vec<u32>>>,
    lookups: Mutex<Lookups>,
    /// They hold no place among the running lookups, so that made-up ids cannot fill those.
    retries: moka::sync::Cache<Lookup, Retry>,
    runtime: tokio::runtime::Handle,
}

#[derive(Default)]
struct Lookups {
    running: HashMap<Lookup, RunningLookup>,
    /// Whether the last lookup showed the registry to be down. No request waits for it then.
    is_down: bool,
    /// When a failure was last logged.
    warned_at: Option<Instant>,
}

/// A question whose last lookup gave no answer.
#[derive(Clone, Copy, Default)]
struct Retry {
    /// When the registry first said "not found".
    missed_at: Option<Instant>,
    backoff: Backoff,
}

impl Retry {
    /// How long until a "not found" can be confirmed.
    fn lag_remaining(&self) -> Duration {
        self.missed_at.map_or(Duration::ZERO, |missed_at| MAX_LAG.saturating_sub(missed_at.elapsed()))
    }
}

#[derive(Clone)]
struct RunningLookup {
    started: Instant,
    finished: watch::Receiver<bool>,
}

impl Catalog for Registry {
    fn reply(&self, question: &Lookup) -> Option<LookupResult> {
        let (answer, since) = self.0.cache.get(question)?;
        let Some(Lifetime { fresh, usable }) = Lifetime::of(question, &answer) else { return Some(answer.reply) };
        let age = since.elapsed();
        if age >= usable {
            return None;
        }
        if age >= fresh {
            self.start(question);
        }
        Some(answer.reply)
    }
}

/// The ages at which a cached reply is looked up again, and at which it stops serving.
struct Lifetime {
    fresh: Duration,
    usable: Duration,
}

impl Lifetime {
    /// `None` for a reply that cannot change.
    fn of(question: &Lookup, answer: &Answer) -> Option<Self> {
        let of_subject = Self { fresh: SUBJECT_HOLDS, usable: Duration::MAX };
        match (question, &answer.reply) {
            (Lookup::Tags(_), _) => Some(Self { fresh: RENEW_TAGS_AFTER, usable: SUBJECT_HOLDS }),
            (Lookup::Latest(_) | Lookup::Under(..), LookupResult::Found(_)) => Some(of_subject),
            (_, LookupResult::Found(_)) => answer.is_provisional.then_some(of_subject),
            // An old "unknown" must not make a record bad: the schema may have been registered since.
            (_, LookupResult::Unknown | LookupResult::Refused(_)) => {
                Some(Self { fresh: MISS_HOLDS, usable: MISS_HOLDS })
            }
        }
    }
}

impl Registry {
    /// Must be called inside the runtime that will run its lookups.
    pub fn new(config: &RegistryConfig, metrics: &Metrics) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Shared {
            http: http::Client::new(config, metrics)?,
            context: config.context.as_deref().map(Context::named).unwrap_or_default(),
            cache: Cache::new(Limits::cache_size() as u64),
            parsers: Semaphore::new(MAX_PARSERS),
            lacks_guids: Once::new(),
            lacks_contexts: OnceCell::new(),
            frontier: Mutex::default(),
            subject_ids: moka::future::Cache::builder().max_capacity(1024).time_to_live(MAX_LAG).build(),
            lookups: Mutex::default(),
            retries: (moka::sync::Cache::builder().max_capacity(MAX_RETRIES).time_to_live(RETRY_HOLDS))
                .eviction_policy(EvictionPolicy::lru())
                .build(),
            runtime: tokio::runtime::Handle::current(),
        })))
    }

    /// Looks the questions up, and says whether any now has a reply. `persistent` waits for as long
    /// as that takes, for a client that will not ask again.
    pub async fn settle(&self, questions: &[Lookup], persistent: bool) -> bool {
        let open = || questions.iter().filter(|question| !question.is_for_keys() && self.reply(question).is_none());
        self.look_up_all(open(), persistent).await;
        let lag = open().filter_map(|question| self.0.retries.get(question)).map(|retry| retry.lag_remaining()).max();
        if let Some(lag) = lag.filter(|lag| !lag.is_zero()) {
            tokio::time::sleep(lag).await;
            self.look_up_all(open(), persistent).await;
        }
        questions.iter().any(|question| self.reply(question).is_some())
    }

    async fn look_up_all(&self, questions: impl Iterator<Item = &Lookup>, persistent: bool) {
        let lookups: Vec<_> = questions.filter_map(|question| self.start(question)).collect();
        for mut lookup in lookups {
            let finished = lookup.finished.wait_for(|finished| *finished);
            if persistent {
                finished.await.ok();
            } else if !self.0.lookups.lock().is_down {
                tokio::time::timeout_at((lookup.started + PATIENCE).into(), finished).await.ok();
            }
        }
    }

    /// Asks the registry itself, past the cache.
    pub async fn ask(&self, question: &Lookup) -> Result<LookupResult, Unavailable> {
        Ok(self.0.answer(question).await?.reply)
    }

    /// The schema that registering `source` under a subject would give, with `id`. It registers nothing.
    pub async fn preview(&self, source: &Source, subject: &str, id: u32) -> Result<LookupResult, Unavailable> {
        let subject = self.0.context.subject(subject);
        let known = self.0.by_text(source, &subject).await?.reply;
        if !matches!(known, LookupResult::Unknown) {
            return Ok(known);
        }
        let stored = self.0.inherit(stored::Stored::of(source), &subject).await?;
        Ok(self.0.load(stored.with_id(Some(id)), &subject.context).await?.reply)
    }

    fn start(&self, question: &Lookup) -> Option<RunningLookup> {
        let mut lookups = self.0.lookups.lock();
        if lookups.running.contains_key(question) || lookups.running.len() >= MAX_LOOKUPS {
            return lookups.running.get(question).cloned();
        }
        let retry = self.0.retries.get(question).unwrap_or_default();
        if !retry.backoff.remaining().is_zero() || !retry.lag_remaining().is_zero() {
            return None;
        }
        let (finish, finished) = watch::channel(false);
        let lookup = RunningLookup { started: Instant::now(), finished };
        lookups.running.insert(question.clone(), lookup.clone());
        self.0.runtime.spawn(self.clone().look_up(question.clone(), retry, finish));
        Some(lookup)
    }

    async fn look_up(self, question: Lookup, mut retry: Retry, finish: watch::Sender<bool>) {
        let started = Instant::now();
        let answered = self.0.confirmed_answer(&question, retry.missed_at).await;
        self.note_outcome(answered.as_ref().err());
        match answered {
            Ok(answer) => {
                self.log_new_refusal(&question, &answer.reply);
                self.0.cache.insert(question.clone(), answer);
                self.0.retries.invalidate(&question);
            }
            Err(unanswered) => {
                match unanswered {
                    Unanswered::Unconfirmed => retry.missed_at = Some(Instant::now()),
                    Unanswered::InDoubt(_) => retry.backoff.fail(started, None),
                    Unanswered::Failed(_) => {
                        // A node that has just started may be behind.
                        retry.missed_at = None;
                        retry.backoff.fail(started, None);
                    }
                }
                self.0.retries.insert(question.clone(), retry);
            }
        }
        self.0.lookups.lock().running.remove(&question);
        finish.send_replace(true);
    }

    fn note_outcome(&self, unanswered: Option<&Unanswered>) {
        let cause = unanswered.and_then(|unanswered| match unanswered {
            Unanswered::Unconfirmed => None,
            Unanswered::InDoubt(cause) | Unanswered::Failed(cause) => Some(cause),
        });
        let is_down = cause.is_some_and(|cause| matches!(cause.scope, Scope::Registry | Scope::Unserved));
        let mut lookups = self.0.lookups.lock();
        let was_down = std::mem::replace(&mut lookups.is_down, is_down);
        let is_news = is_down && !was_down || lookups.warned_at.is_none_or(|at| at.elapsed() > WARN_AGAIN_AFTER);
        let cause = cause.filter(|_| is_news).inspect(|_| lookups.warned_at = Some(Instant::now()));
        drop(lookups);
        match cause {
            Some(cause) if is_down => {
                warn!(%cause, "the schema registry is unavailable; cached schemas keep serving, and other records wait")
            }
            Some(cause) => warn!(%cause, "a schema is unavailable, and the records that need it wait"),
            None if was_down && !is_down => info!("the schema registry answers again"),
            None => {}
        }
    }

    fn log_new_refusal(&self, question: &Lookup, reply: &LookupResult) {
        if let (Lookup::Version(_, subject) | Lookup::Register { subject, .. }, LookupResult::Refused(reason)) =
            (question, reply)
            && !matches!(self.0.cache.get(question), Some((Answer { reply: LookupResult::Refused(_), .. }, _)))
        {
            warn!(%subject, %reason, "the schema registry refuses a schema");
        }
    }
}

/// Waits a short while for whoever can answer the questions, and says whether another try would know more.
pub async fn settle(registry: Option<&Registry>, metrics: &Metrics, questions: &[Lookup], persistent: bool) -> bool {
    let has_keys = questions.iter().any(Lookup::is_for_keys) && kms::settle(questions, metrics, persistent).await;
    match registry {
        Some(registry) => registry.settle(questions, persistent).await || has_keys,
        None => has_keys,
    }
}

//! Runs batches through a chain: within the memory budgets, off the I/O threads when they are
//! large, and again once the registry or a key service has answered what they needed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use parking_lot::Mutex;

use super::Proxy;
use super::budget::Lease;
use super::closed::{Closed, Flow};
use super::side::Written;
use super::socket::Held;
use crate::pipeline::{BatchInput, BatchOutput, Budget, Chain, RequestContext, RewriteResult, SideRecord};
use crate::registry::Registry;
use crate::schema::{Catalog, Lookup, LookupResult};
use crate::wire::batch::BatchError;

/// Work of this size takes less time than moving it to another thread is worth.
const INLINE: usize = 256 * 1024;

/// Batches are taken this much at a time, so that one large answer does not take the whole budget.
const GROUP: usize = 4 << 20;

/// The decompressed records, their spliced values, and the new batch.
const COPIES: usize = 3;

/// How long one frame may go on asking the registry, however well that goes.
const ASKING_TIME: Duration = Duration::from_secs(10);

const UNCHARGED: usize = 64 * 1024;

pub type Results = Vec<Result<BatchOutput, BatchError>>;

/// The rewriting of one frame. It holds the memory of the results until it is dropped.
pub struct Work<'a> {
    proxy: &'a Arc<Proxy>,
    client_id: Bytes,
    catalog: Arc<Remembering>,
    /// Whether to wait out a slow registry, for a client that will not ask again.
    pub persistent: bool,
    lease: Lease,
    /// What results may still take without a larger lease.
    spare: usize,
    /// Covers results for which the frame's budget had no room. No more work starts while it is
    /// held: waiting for memory while holding some could deadlock.
    overflow: Option<Lease>,
    /// What results may take when the budget has no room, so that small frames still pass.
    uncharged: usize,
    aside_is_down: bool,
    started: Instant,
}

/// Keeps "unknown" replies for the length of one frame, which may have more than expire in a round.
struct Remembering {
    registry: Option<Registry>,
    unknown: Mutex<HashSet<Lookup>>,
}

impl Catalog for Remembering {
    fn reply(&self, question: &Lookup) -> Option<LookupResult> {
        if self.unknown.lock().contains(question) {
            return Some(LookupResult::Unknown);
        }
        let reply = self.registry.as_ref()?.reply(question);
        if matches!(reply, Some(LookupResult::Unknown)) {
            self.unknown.lock().insert(question.clone());
        }
        reply
    }

    fn is_configured(&self) -> bool {
        self.registry.is_some()
    }
}

impl<'a> Work<'a> {
    pub fn new(proxy: &'a Arc<Proxy>, frame: Held, client_id: Bytes) -> Self {
        let catalog = Arc::new(Remembering { registry: proxy.registry.clone(), unknown: Mutex::default() });
        // A frame in a socket's own buffer has no lease, and its copy is charged when it is made.
        let spare = frame.lease.bytes().saturating_sub(frame.bytes.len());
        Self {
            proxy,
            client_id,
            catalog,
            persistent: false,
            lease: frame.lease,
            spare,
            overflow: None,
            uncharged: UNCHARGED,
            aside_is_down: false,
            started: Instant::now(),
        }
    }

    /// Lets work go on after the caller has dropped its last results.
    pub fn discard_results(&mut self) {
        self.overflow = None;
    }

    /// A result for each of the first jobs. Those with none must wait for another frame.
    pub async fn rewrite(&mut self, chain: &Arc<Chain>, jobs: &[BatchInput]) -> Flow<Results> {
        let (mut results, mut least_allowance) = (Results::new(), INLINE);
        while results.len() < jobs.len() && self.overflow.is_none() {
            let (group, estimate) = next_group(&jobs[results.len()..]);
            let allowance = estimate.max(least_allowance);
            let (progress, lease) = self.run(chain, group, allowance).await?;
            if progress.rewritten.is_empty() {
                least_allowance = allowance * 8;
                continue;
            }
            let size: usize = progress.rewritten.iter().flatten().map(BatchOutput::size).sum();
            let RewriteResult { rewritten, questions } = progress;
            let is_covered = self.charge(size);
            let overflow = (!is_covered).then_some(lease);
            if !self.ask(&questions).await {
                results.extend(rewritten);
                self.overflow = overflow;
            } else if is_covered {
                self.refund(size);
            }
        }
        Ok(results)
    }

    /// Charges the frame's budget for more memory, if it has that much to give at once.
    pub fn charge(&mut self, size: usize) -> bool {
        let is_covered = size <= self.spare || self.lease.try_grow(size - self.spare) || self.take_uncharged(size);
        self.spare = self.spare.saturating_sub(size);
        is_covered
    }

    /// Takes back a charge, for the frame's later work.
    pub fn refund(&mut self, size: usize) {
        self.spare += size;
    }

    /// Runs work on about `size` bytes, on another thread if that is worth it.
    pub async fn compute<T: Send + 'static>(&self, size: usize, work: impl FnOnce() -> T + Send + 'static) -> Flow<T> {
        if size <= INLINE {
            return Ok(work());
        }
        let thread = self.proxy.threads.clone().acquire_owned().await;
        let running = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            work()
        });
        running.await.map_err(|_| Closed::Internal("a pipeline failed unexpectedly"))
    }

    fn take_uncharged(&mut self, size: usize) -> bool {
        self.uncharged.checked_sub(size).map(|left| self.uncharged = left).is_some()
    }

    /// Writes dead letters and diverted records. Once that has timed out, the frame's other
    /// batches do not wait for it too, or the client would give up on the whole frame.
    pub async fn write_aside(&mut self, records: &[&SideRecord]) -> Written {
        if self.aside_is_down && !records.is_empty() {
            return Written::NotYet(None);
        }
        let written = self.proxy.write_aside(records).await;
        self.aside_is_down |= matches!(written, Written::NotYet(_));
        written
    }

    /// Whether another try would know more.
    async fn ask(&self, questions: &[Lookup]) -> bool {
        !questions.is_empty()
            && self.started.elapsed() < ASKING_TIME
            && crate::lookup::resolve(self.proxy.registry.as_ref(), &self.proxy.metrics, questions, self.persistent)
                .await
    }

    async fn run(&self, chain: &Arc<Chain>, jobs: &[BatchInput], allowance: usize) -> Flow<(RewriteResult, Lease)> {
        let budget = &self.proxy.memory.decompression;
        let batch_limit = self.proxy.limits.max_decompressed.min(budget.limit);
        let room = Budget { allowance: allowance.min(batch_limit), batch_limit };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
        if allowance <= INLINE {
            let origin = RequestContext { catalog: &*self.catalog, client_id: &self.client_id, now };
            return Ok((chain.rewrite(jobs, origin, room), budget.nothing()));
        }
        let lease = budget.acquire((room.allowance * COPIES).min(budget.limit)).await?;
        let (chain, jobs, catalog, client_id) =
            (chain.clone(), jobs.to_vec(), self.catalog.clone(), self.client_id.clone());
        let rewrite =
            move || chain.rewrite(&jobs, RequestContext { catalog: &*catalog, client_id: &client_id, now }, room);
        self.compute(allowance, move || (rewrite(), lease)).await
    }
}

/// The first jobs, and a guess at their size once decompressed.
fn next_group(jobs: &[BatchInput]) -> (&[BatchInput], usize) {
    let (mut taken, mut estimate) = (0, 0);
    while let Some(job) = jobs.get(taken).filter(|_| estimate < GROUP) {
        let size = job.batch.bytes.len();
        estimate += if job.batch.is_compressed() { size * 6 + 1024 } else { size };
        taken += 1;
    }
    (&jobs[..taken], estimate)
}

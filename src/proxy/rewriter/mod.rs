//! Runs batches through a chain: within the memory budgets, off the I/O threads when they are large, and again once the
//! registry or a key service has resolved their lookups.

mod catalog;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use catalog::FrameCatalog;

use super::close::{CloseReason, Result};
use super::io::{BufferedFrame, Reservation};
use super::state::{Proxy, SideOutputResult};
use crate::engine::context::RequestContext;
use crate::lookup;
use crate::rewrite::{BatchInput, BatchOutput, Budget, Chain, RewriteResult, SideRecord};
use crate::schema::Lookup;
use crate::table::Rewind;
use crate::wire::batch::BatchError;

/// Work of this size takes less time than moving it to another thread is worth.
const MAX_INLINE: usize = 256 * 1024;

/// Batches are taken this much at a time, so that one large response does not take the whole budget.
const GROUP_SIZE: usize = 4 << 20;

/// How many copies a rewrite holds: the decompressed records, their spliced values, and the new batch.
const COPIES: usize = 3;

/// How long one frame may go on with lookups, however well they go.
const LOOKUP_TIME: Duration = Duration::from_secs(10);

const UNCHARGED: usize = 64 * 1024;

pub type Results = Vec<Result<BatchOutput, BatchError>>;

/// Rewrites the batches of one frame. It holds the memory of the results until it is dropped.
pub struct FrameRewriter<'a> {
    proxy: &'a Arc<Proxy>,
    client_id: Bytes,
    catalog: Arc<FrameCatalog>,
    /// Whether to wait out a slow registry, for a client that will not retry.
    pub persistent: bool,
    reservation: Reservation,
    /// The bytes that results may still take without a larger reservation.
    spare: usize,
    /// The reservation for results that did not fit the frame's budget. No more work starts while it is held: waiting
    /// for memory while holding some could deadlock.
    overflow: Option<Reservation>,
    /// The bytes that results may take when the budget is full, so that small frames still pass.
    uncharged: usize,
    side_output_is_down: bool,
    started: Instant,
}

impl<'a> FrameRewriter<'a> {
    pub fn new(proxy: &'a Arc<Proxy>, frame: BufferedFrame, client_id: Bytes) -> Self {
        let catalog = Arc::new(FrameCatalog::new(proxy.registry.clone()));
        // A frame in a socket's own buffer has no reservation, and its copy is charged when it is made.
        let spare = frame.reservation.bytes().saturating_sub(frame.bytes.len());
        Self {
            proxy,
            client_id,
            catalog,
            persistent: false,
            reservation: frame.reservation,
            spare,
            overflow: None,
            uncharged: UNCHARGED,
            side_output_is_down: false,
            started: Instant::now(),
        }
    }

    /// Lets work go on after the caller has dropped its last results.
    pub fn discard_results(&mut self) {
        self.overflow = None;
    }

    /// Returns a result for each of the first inputs. Those with none must wait for another frame.
    pub async fn rewrite(&mut self, chain: &Arc<Chain>, inputs: &[BatchInput]) -> Result<Results> {
        let mut results = Results::new();
        let mut min_size = MAX_INLINE;
        while results.len() < inputs.len() && self.overflow.is_none() {
            let (group, estimate) = next_group(&inputs[results.len()..]);
            let max_size = estimate.max(min_size);
            let (result, reservation) = self.run(chain, group, max_size).await?;
            if result.outputs.is_empty() {
                min_size = max_size * 8;
                continue;
            }
            let size: usize = result.outputs.iter().flatten().map(BatchOutput::size).sum();
            let RewriteResult { outputs, lookups } = result;
            let is_covered = self.charge(size);
            let overflow = (!is_covered).then_some(reservation);
            if !self.resolve(&lookups).await {
                results.extend(outputs);
                self.overflow = overflow;
            } else if is_covered {
                self.refund(size);
            }
        }
        Ok(results)
    }

    /// Rewrites one batch on an earlier state of the tables. It has no result if it must wait for another frame.
    pub async fn rewrite_rewound(
        &mut self,
        chain: &Arc<Chain>,
        input: &BatchInput,
        rewind: &Arc<Rewind>,
    ) -> Result<Option<Result<BatchOutput, BatchError>>> {
        *self.catalog.rewind.lock() = Some(rewind.clone());
        let results = self.rewrite(chain, std::slice::from_ref(input)).await;
        *self.catalog.rewind.lock() = None;
        Ok(results?.pop())
    }

    /// Charges the frame's budget for more memory. Returns false if it does not have that much to give at once.
    pub fn charge(&mut self, size: usize) -> bool {
        let is_covered =
            size <= self.spare || self.reservation.try_grow(size - self.spare) || self.take_uncharged(size);
        self.spare = self.spare.saturating_sub(size);
        is_covered
    }

    /// Takes back a charge, for the frame's later work.
    pub fn refund(&mut self, size: usize) {
        self.spare += size;
    }

    /// Runs a task on about `size` bytes, on another thread if that is worth it.
    pub async fn compute<T: Send + 'static>(
        &self,
        size: usize,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        if size <= MAX_INLINE {
            return Ok(task());
        }
        let thread = self.proxy.resources.threads.clone().acquire_owned().await;
        let running = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            task()
        });
        running.await.map_err(|_| CloseReason::Internal("a pipeline failed unexpectedly"))
    }

    fn take_uncharged(&mut self, size: usize) -> bool {
        let Some(left) = self.uncharged.checked_sub(size) else { return false };
        self.uncharged = left;
        true
    }

    /// Writes dead letters and diverted records. Once that has timed out, the frame's other
    /// batches do not wait for it too, or the client would give up on the whole frame.
    pub async fn write_side_outputs(&mut self, records: &[&SideRecord]) -> SideOutputResult {
        if self.side_output_is_down && !records.is_empty() {
            return SideOutputResult::NotYet(None);
        }
        let written = self.proxy.side_outputs.write(records).await;
        self.side_output_is_down |= matches!(written, SideOutputResult::NotYet(_));
        written
    }

    /// Resolves lookups, and returns whether another try would know more.
    async fn resolve(&self, lookups: &[Lookup]) -> bool {
        !lookups.is_empty()
            && self.started.elapsed() < LOOKUP_TIME
            && lookup::resolve(self.proxy.registry.as_ref(), &self.proxy.metrics, lookups, self.persistent).await
    }

    /// Rewrites as many inputs as fit `max_size` bytes once decompressed.
    async fn run(
        &self,
        chain: &Arc<Chain>,
        inputs: &[BatchInput],
        max_size: usize,
    ) -> Result<(RewriteResult, Reservation)> {
        let budget = &self.proxy.resources.memory.decompression;
        let batch_limit = self.proxy.resources.limits.max_decompressed.min(budget.limit);
        let capped_size = max_size.min(batch_limit);
        let limits = Budget { total: capped_size, batch_limit };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
        if max_size <= MAX_INLINE {
            let context = RequestContext { catalog: &*self.catalog, client_id: &self.client_id, now };
            return Ok((chain.rewrite(inputs, context, limits), budget.empty_reservation()));
        }
        let reservation = budget.acquire((capped_size * COPIES).min(budget.limit)).await?;
        let chain = chain.clone();
        let inputs = inputs.to_vec();
        let catalog = self.catalog.clone();
        let client_id = self.client_id.clone();
        let rewrite =
            move || chain.rewrite(&inputs, RequestContext { catalog: &*catalog, client_id: &client_id, now }, limits);
        self.compute(max_size, move || (rewrite(), reservation)).await
    }
}

/// Returns the first inputs, and a guess at their size once decompressed.
fn next_group(inputs: &[BatchInput]) -> (&[BatchInput], usize) {
    let mut taken = 0;
    let mut estimate = 0;
    while let Some(input) = inputs.get(taken).filter(|_| estimate < GROUP_SIZE) {
        let size = input.batch.bytes.len();
        estimate += if input.batch.is_compressed() { size * 6 + 1024 } else { size };
        taken += 1;
    }
    (&inputs[..taken], estimate)
}

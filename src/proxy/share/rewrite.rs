//! Runs acquired records through the pipelines, and sorts their offsets by what must become of each.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;

use super::{SessionRoutes, offsets};
use crate::proxy::close::Result;
use crate::proxy::fetch::{StallReason, report_stall};
use crate::proxy::rewriter::FrameRewriter;
use crate::proxy::route::Route;
use crate::proxy::state::{Proxy, ShareWait, SideOutputResult};
use crate::rewrite::{BatchInput, BatchOutput, BlockReason, BlockedRecord, Chain, Mode};
use crate::wire::TopicId;
use crate::wire::batch::{Batch, BatchError};
use crate::wire::share::{AcquiredRecords, Response};

/// The records of one partition that a member has acquired, as the broker sent them.
pub struct Acquisition {
    pub topic: TopicId,
    pub index: i32,
    pub records: Bytes,
    pub acquired: Vec<AcquiredRecords>,
}

/// An acquisition's offsets, by what becomes of them. One that is in no list belongs to a bad record, whose lock is
/// left to run out.
#[derive(Default)]
pub struct SortedOffsets {
    pub batches: Vec<Bytes>,
    pub delivered: Vec<AcquiredRecords>,
    pub dropped: Vec<AcquiredRecords>,
    pub waiting: Vec<AcquiredRecords>,
}

impl Acquisition {
    /// Takes all records out of a response.
    pub fn take_all(response: &mut Response) -> Vec<Self> {
        let mut acquisitions = Vec::new();
        for (topic, partitions) in &mut response.topics {
            for partition in partitions {
                let records = partition.batches.pop().unwrap_or_default();
                let acquired = std::mem::take(&mut partition.acquired);
                if !acquired.is_empty() {
                    acquisitions.push(Self { topic: *topic, index: partition.index, records, acquired });
                }
            }
        }
        acquisitions
    }
}

/// Returns whether some topic's records have had to wait, and the cause is not gone. A session with such a topic
/// acquires nothing: each acquisition is a delivery attempt, and not every one can be kept.
pub async fn is_any_waiting(proxy: &Proxy, routes: &SessionRoutes) -> bool {
    for (topic, _) in routes.iter().filter(|(_, route)| matches!(route, Route::Through(_))) {
        let is_waiting = match proxy.consumers.share_waits.get(topic) {
            Some(ShareWait::Lookup(lookup)) => {
                !crate::lookup::resolve(proxy.registry.as_ref(), &proxy.metrics, &[lookup], false).await
            }
            Some(ShareWait::DeadLetter(dead_letter)) => {
                matches!(proxy.side_outputs.write(&[&dead_letter]).await, SideOutputResult::NotYet(_))
            }
            Some(ShareWait::Memory) => !proxy.resources.memory.responses.is_half_free(),
            None => continue,
        };
        if is_waiting {
            return true;
        }
        proxy.consumers.share_waits.invalidate(topic);
    }
    false
}

/// Runs an acquisition through its route, and sorts its offsets by the result.
pub async fn sort_offsets(
    proxy: &Proxy,
    rewriter: &mut FrameRewriter<'_>,
    route: Option<&Route>,
    acquisition: &Acquisition,
) -> Result<SortedOffsets> {
    let all = acquisition.acquired.clone();
    match route {
        // The records were requested under pipelines that have been replaced since.
        _ if proxy.consumers.has_stale_pipelines() => Ok(SortedOffsets { waiting: all, ..SortedOffsets::default() }),
        Some(Route::Plain(_)) => {
            Ok(SortedOffsets { batches: vec![acquisition.records.clone()], delivered: all, ..SortedOffsets::default() })
        }
        Some(Route::Through(chain)) => {
            OffsetSorter { proxy, chain, acquisition, bad: Vec::new(), waiting: Vec::new() }.run(rewriter).await
        }
        Some(Route::Unknown(_) | Route::ReadOnly(_)) | None => Ok(SortedOffsets::default()),
    }
}

struct OffsetSorter<'a> {
    proxy: &'a Proxy,
    chain: &'a Arc<Chain>,
    acquisition: &'a Acquisition,
    bad: Vec<RangeInclusive<i64>>,
    waiting: Vec<RangeInclusive<i64>>,
}

impl OffsetSorter<'_> {
    async fn run(mut self, rewriter: &mut FrameRewriter<'_>) -> Result<SortedOffsets> {
        let inputs = self.inputs();
        let mut results = rewriter.rewrite(self.chain, &inputs).await?.into_iter();
        if results.len() < inputs.len() {
            // Any other cause of waiting outlasts this one.
            self.proxy.consumers.share_waits.entry(self.acquisition.topic).or_insert(ShareWait::Memory);
            self.proxy.metrics.fetch_stalls.with_label_values(&["memory"]).inc();
        }
        let mut outputs = Vec::new();
        for header in inputs.iter().map(|input| input.batch.header) {
            match results.next() {
                Some(Ok(rewritten)) => outputs.push(rewritten),
                Some(Err(error)) => {
                    self.bad.push(header.base_offset..=header.last_offset());
                    self.report(header.base_offset, StallReason::Unreadable(error));
                }
                None => self.waiting.push(header.base_offset..=header.last_offset()),
            }
        }
        self.write_dead_letters(rewriter, &outputs).await;
        self.note_blocked(outputs.iter().flat_map(|rewritten| &rewritten.blocked));
        for rewritten in &outputs {
            self.chain.count(&rewritten.counts);
        }

        let mut rest = self.acquisition.acquired.clone();
        let kept = outputs.iter().flat_map(|rewritten| &rewritten.kept_offsets).map(|offset| *offset..=*offset);
        let delivered = offsets::extract(&mut rest, kept.collect());
        let waiting = offsets::extract(&mut rest, self.waiting);
        offsets::extract(&mut rest, self.bad);
        let batches = outputs.into_iter().filter_map(|rewritten| Some(rewritten.batch?.bytes)).collect();
        Ok(SortedOffsets { batches, delivered, waiting, dropped: rest })
    }

    fn inputs(&mut self) -> Vec<BatchInput> {
        let Acquisition { index, records, acquired, .. } = self.acquisition;
        let mode = Mode::Share { acquired: acquired.as_slice().into() };
        let mut records = records.clone();
        let mut inputs = Vec::new();
        let mut next = i64::MIN;
        while !records.is_empty() {
            let batch = match Batch::split_off(&mut records) {
                Ok(batch) => batch,
                Err(error) => {
                    if error != BatchError::CutOff {
                        self.report(next.max(0), StallReason::Unreadable(error));
                    }
                    self.bad.push(next..=i64::MAX);
                    break;
                }
            };
            next = batch.header.last_offset().saturating_add(1);
            let is_acquired =
                acquired.iter().any(|range| range.first_offset < next && range.last_offset >= batch.header.base_offset);
            if is_acquired && !batch.header.is_control() {
                inputs.push(BatchInput::new(batch, *index, mode.clone()));
            }
        }
        inputs
    }

    async fn write_dead_letters(&mut self, rewriter: &mut FrameRewriter<'_>, outputs: &[BatchOutput]) {
        let dead_letters: Vec<_> = outputs.iter().flat_map(|rewritten| &rewritten.side).collect();
        match rewriter.write_side_outputs(&dead_letters).await {
            SideOutputResult::All => {}
            SideOutputResult::NotYet(failed) => {
                let wait = ShareWait::DeadLetter(Arc::new(dead_letters[failed.unwrap_or(0)].clone()));
                // A dead letter that was not tried must not replace one that is known to fail.
                self.proxy
                    .consumers
                    .share_waits
                    .entry(self.acquisition.topic)
                    .or_insert_with_if(|| wait, |_| failed.is_some());
                self.waiting.extend(dead_letters.iter().map(|dead_letter| dead_letter.position..=dead_letter.position));
                self.report(dead_letters[0].position, StallReason::Unwritten);
            }
            SideOutputResult::Except(blocked) => self.note_blocked(blocked.iter()),
        }
    }

    fn note_blocked<'b>(&mut self, blocked: impl Iterator<Item = &'b BlockedRecord>) {
        let mut lookup = None;
        for (index, blocked) in blocked.enumerate() {
            if index == 0 {
                self.report(blocked.position, StallReason::Blocked(blocked.clone()));
            }
            let offset = blocked.position..=blocked.position;
            match &blocked.reason {
                BlockReason::Waiting(own) => {
                    lookup.get_or_insert(own);
                    self.waiting.push(offset);
                }
                BlockReason::Bad(..) | BlockReason::Unwritable(..) => self.bad.push(offset),
            }
        }
        if let Some(lookup) = lookup {
            self.proxy.consumers.share_waits.insert(self.acquisition.topic, ShareWait::Lookup(lookup.clone()));
        }
    }

    fn report(&self, offset: i64, stall_reason: StallReason) {
        report_stall(self.proxy, self.chain, self.acquisition.index, offset, &stall_reason);
    }
}

//! Runs acquired records through the pipelines, and sorts their offsets by what must become of each.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;

use super::{Routes, offsets};
use crate::pipeline::{BatchInput, BatchOutput, BlockReason, Blocked, Chain, Mode, SideRecord};
use crate::proxy::Proxy;
use crate::proxy::closed::Flow;
use crate::proxy::fetch::{Stop, report_stall};
use crate::proxy::routes::Route;
use crate::proxy::side::Written;
use crate::proxy::work::Work;
use crate::schema::Lookup;
use crate::wire::TopicId;
use crate::wire::batch::{Batch, BatchError};
use crate::wire::share::{Acquired, Response};

/// What a topic's shared records are waiting for.
#[derive(Clone)]
pub enum Hold {
    Answer(Lookup),
    /// A dead letter that could not be written for now.
    Letter(Arc<SideRecord>),
    /// Room for their results in the budget for answers.
    Memory,
}

/// The records of one partition that a member has acquired, as the broker sent them.
pub struct Acquisition {
    pub topic: TopicId,
    pub index: i32,
    pub records: Bytes,
    pub acquired: Vec<Acquired>,
}

/// An acquisition's offsets. One that is in no list belongs to a bad record, whose lock is left to run out.
#[derive(Default)]
pub struct Sorted {
    pub batches: Vec<Bytes>,
    pub delivered: Vec<Acquired>,
    pub dropped: Vec<Acquired>,
    pub waiting: Vec<Acquired>,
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

impl Proxy {
    /// Whether some topic's records have had to wait, and the cause is not gone. A session with such a
    /// topic acquires nothing: each acquisition is a delivery attempt, and not every one can be kept.
    pub(super) async fn holds_any(&self, routes: &Routes) -> bool {
        for (topic, _) in routes.iter().filter(|(_, route)| matches!(route, Route::Through(_))) {
            let holds = match self.share_holds.get(topic) {
                Some(Hold::Answer(question)) => {
                    !crate::lookup::resolve(self.registry.as_ref(), &self.metrics, &[question], false).await
                }
                Some(Hold::Letter(letter)) => matches!(self.write_aside(&[&letter]).await, Written::NotYet(_)),
                Some(Hold::Memory) => !self.memory.responses.is_half_free(),
                None => continue,
            };
            if holds {
                return true;
            }
            self.share_holds.invalidate(topic);
        }
        false
    }

    pub(super) async fn sort_shared(
        &self,
        work: &mut Work<'_>,
        route: Option<&Route>,
        acquisition: &Acquisition,
    ) -> Flow<Sorted> {
        let all = acquisition.acquired.clone();
        match route {
            // They were asked for under pipelines that have been replaced since.
            _ if self.has_outdated_fetches() => Ok(Sorted { waiting: all, ..Sorted::default() }),
            Some(Route::Plain(_)) => {
                Ok(Sorted { batches: vec![acquisition.records.clone()], delivered: all, ..Sorted::default() })
            }
            Some(Route::Through(chain)) => {
                Sorting { proxy: self, chain, acquisition, bad: Vec::new(), waiting: Vec::new() }.run(work).await
            }
            Some(Route::Unknown(_)) | None => Ok(Sorted::default()),
        }
    }
}

struct Sorting<'a> {
    proxy: &'a Proxy,
    chain: &'a Arc<Chain>,
    acquisition: &'a Acquisition,
    bad: Vec<RangeInclusive<i64>>,
    waiting: Vec<RangeInclusive<i64>>,
}

impl Sorting<'_> {
    async fn run(mut self, work: &mut Work<'_>) -> Flow<Sorted> {
        let jobs = self.jobs();
        let mut results = work.rewrite(self.chain, &jobs).await?.into_iter();
        if results.len() < jobs.len() {
            // Any other cause of waiting outlasts this one.
            self.proxy.share_holds.entry(self.acquisition.topic).or_insert(Hold::Memory);
            self.proxy.metrics.fetch_stalls.with_label_values(&["memory"]).inc();
        }
        let mut judged = Vec::new();
        for header in jobs.iter().map(|job| job.batch.header) {
            match results.next() {
                Some(Ok(rewritten)) => judged.push(rewritten),
                Some(Err(error)) => {
                    self.bad.push(header.base_offset..=header.last_offset());
                    self.report(header.base_offset, Stop::Unreadable(error));
                }
                None => self.waiting.push(header.base_offset..=header.last_offset()),
            }
        }
        self.write_letters(work, &judged).await;
        self.note_blocked(judged.iter().flat_map(|rewritten| &rewritten.blocked));
        judged.iter().for_each(|rewritten| self.chain.count(&rewritten.tally));

        let mut rest = self.acquisition.acquired.clone();
        let kept = judged.iter().flat_map(|rewritten| &rewritten.kept_offsets).map(|offset| *offset..=*offset);
        let delivered = offsets::extract(&mut rest, kept.collect());
        let waiting = offsets::extract(&mut rest, self.waiting);
        offsets::extract(&mut rest, self.bad);
        let batches = judged.into_iter().filter_map(|rewritten| Some(rewritten.batch?.bytes)).collect();
        Ok(Sorted { batches, delivered, waiting, dropped: rest })
    }

    fn jobs(&mut self) -> Vec<BatchInput> {
        let Acquisition { index, records, acquired, .. } = self.acquisition;
        let mode = Mode::Share { acquired: acquired.as_slice().into() };
        let mut records = records.clone();
        let mut jobs = Vec::new();
        let mut next = i64::MIN;
        while !records.is_empty() {
            let batch = match Batch::split_off(&mut records) {
                Ok(batch) => batch,
                Err(error) => {
                    if error != BatchError::CutOff {
                        self.report(next.max(0), Stop::Unreadable(error));
                    }
                    self.bad.push(next..=i64::MAX);
                    break;
                }
            };
            next = batch.header.last_offset().saturating_add(1);
            let is_acquired = acquired.iter().any(|range| range.first < next && range.last >= batch.header.base_offset);
            if is_acquired && !batch.header.is_control() {
                jobs.push(BatchInput::new(batch, *index, mode.clone()));
            }
        }
        jobs
    }

    async fn write_letters(&mut self, work: &mut Work<'_>, judged: &[BatchOutput]) {
        let letters: Vec<_> = judged.iter().flat_map(|rewritten| &rewritten.side).collect();
        match work.write_aside(&letters).await {
            Written::All => {}
            Written::NotYet(failed) => {
                let hold = Hold::Letter(Arc::new(letters[failed.unwrap_or(0)].clone()));
                // A letter that was not tried must not take the place of one that is known to fail.
                self.proxy.share_holds.entry(self.acquisition.topic).or_insert_with_if(|| hold, |_| failed.is_some());
                self.waiting.extend(letters.iter().map(|letter| letter.position..=letter.position));
                self.report(letters[0].position, Stop::Unwritten);
            }
            Written::Except(blocked) => self.note_blocked(blocked.iter()),
        }
    }

    fn note_blocked<'b>(&mut self, blocked: impl Iterator<Item = &'b Blocked>) {
        let mut question = None;
        for (count, blocked) in blocked.enumerate() {
            if count == 0 {
                self.report(blocked.position, Stop::Blocked(blocked.clone()));
            }
            let offset = blocked.position..=blocked.position;
            match &blocked.obstacle {
                BlockReason::Waiting(own) => {
                    question.get_or_insert(own);
                    self.waiting.push(offset);
                }
                BlockReason::Bad(..) | BlockReason::Unwritable(..) => self.bad.push(offset),
            }
        }
        if let Some(question) = question {
            self.proxy.share_holds.insert(self.acquisition.topic, Hold::Answer(question.clone()));
        }
    }

    fn report(&self, offset: i64, stop: Stop) {
        report_stall(self.proxy, self.chain, self.acquisition.index, offset, &stop);
    }
}

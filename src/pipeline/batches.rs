//! Feeds the records of several batches through a chain together.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::chain::{Chain, RequestContext};
use super::chunk::{Chunk, Reading};
use super::rewritten::{BatchOutput, Rewriter};
use crate::schema::Lookup;
use crate::wire::batch::{Batch, BatchError};
use crate::wire::share::Acquired;

#[derive(Debug, Clone)]
pub enum Mode {
    /// Kept records are numbered from 0 again. A batch with a blocked record is of no use.
    Produce,
    /// Offsets stay. Records below `from` go unseen, and the first blocked record ends the batch.
    Fetch { from: i64 },
    /// Offsets stay. Records that are not acquired go unseen, and blocked ones are left out.
    Share { acquired: Arc<[Acquired]> },
}

impl Mode {
    #[inline]
    pub(super) fn wants(&self, offset: i64) -> bool {
        match self {
            Self::Produce => true,
            Self::Fetch { from } => offset >= *from,
            Self::Share { acquired } => acquired.iter().any(|range| (range.first..=range.last).contains(&offset)),
        }
    }
}

#[derive(Debug, Clone)]
pub struct BatchInput {
    pub batch: Batch,
    pub partition: i32,
    pub mode: Mode,
    /// The positions of records whose dead letters can never be written.
    pub unwritable: Vec<i64>,
    /// Whether it is one record that is known to come out too large for its topic. Such a job runs alone.
    pub is_oversized: bool,
}

impl BatchInput {
    pub fn new(batch: Batch, partition: i32, mode: Mode) -> Self {
        Self { batch, partition, mode, unwritable: Vec::new(), is_oversized: false }
    }
}

/// How much memory a call may use.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    /// For all decompressed batches together, and as much again for working on them.
    pub allowance: usize,
    /// For any one batch, decompressed or rewritten.
    pub batch_limit: usize,
}

#[derive(Default)]
pub struct RewriteResult {
    /// For the first jobs, as many as the allowance had room for. That can be none.
    pub rewritten: Vec<Result<BatchOutput, BatchError>>,
    /// What the registry must answer before a second try can do better.
    pub questions: Vec<Lookup>,
}

impl Chain {
    pub fn rewrite(&self, jobs: &[BatchInput], origin: RequestContext, room: Budget) -> RewriteResult {
        match self.try_rewrite(jobs, origin, room) {
            Some(mut progress) => {
                for (job, rewritten) in jobs.iter().zip(&mut progress.rewritten) {
                    if let Ok(rewritten) = rewritten {
                        self.uncount_blocked(job, rewritten, origin, room);
                    }
                }
                progress
            }
            None if room.allowance < room.batch_limit => RewriteResult::default(),
            None if jobs.len() > 1 => self.rewrite(&jobs[..jobs.len() / 2], origin, room),
            None => RewriteResult { rewritten: vec![Err(BatchError::TooLarge)], questions: Vec::new() },
        }
    }

    /// A fetch ends at a blocked record, and the next one starts there. Hidden values are counted for a whole batch,
    /// so the records before it run again for their own count.
    fn uncount_blocked(&self, job: &BatchInput, rewritten: &mut BatchOutput, origin: RequestContext, room: Budget) {
        let (Mode::Fetch { from }, Some(blocked)) = (&job.mode, rewritten.blocked.first()) else { return };
        let counted = std::mem::take(&mut rewritten.tally.hidden);
        if blocked.position <= job.batch.header.base_offset.max(*from) || counted.iter().all(|count| *count == 0) {
            return;
        }
        let acquired = [Acquired { first: *from, last: blocked.position - 1, deliveries: 0 }].into();
        let before = BatchInput { mode: Mode::Share { acquired }, ..job.clone() };
        if let Some(Ok(before)) = self.try_rewrite(&[before], origin, room).and_then(|mut it| it.rewritten.pop()) {
            rewritten.tally.hidden = before.tally.hidden;
        }
    }

    /// `None` if working on the records takes more than the allowance.
    fn try_rewrite(&self, jobs: &[BatchInput], origin: RequestContext, room: Budget) -> Option<RewriteResult> {
        let payloads = decompress(jobs, room);
        let mut rewriters: Vec<_> = jobs
            .iter()
            .zip(&payloads)
            .map(|(job, payload)| Rewriter::new(self, job, payload, room.batch_limit))
            .collect();
        let mut chunk = Chunk::default();
        for (index, job) in jobs.iter().enumerate().take(payloads.len()) {
            let Some(payload) = rewriters[index].payload() else { continue };
            let (count, mut reading) = (job.batch.header.count, Reading::default());
            while reading.records < count {
                // Chunks end with a batch where they can, and so do the Arrow streams made of them.
                if (count - reading.records) as usize > chunk.room() {
                    chunk.flush(self, origin, room, &mut rewriters)?;
                }
                if chunk.fill((index, job), &mut rewriters[index], &mut reading).is_none() {
                    break;
                }
            }
            if reading.records != count || reading.bytes != payload.len() {
                rewriters[index].fail(BatchError::Records);
            }
        }
        chunk.flush(self, origin, room, &mut rewriters)?;
        let rewritten: Vec<_> = rewriters.into_iter().map(Rewriter::finish).collect();
        // Rows that are carried on to, or past, a batch that cannot be read would never be delivered.
        let mut is_carried = false;
        for (index, result) in rewritten.iter().enumerate() {
            match result {
                Ok(result) => is_carried = result.is_carried_on.unwrap_or(is_carried),
                Err(_) if is_carried => return self.try_rewrite(&jobs[..index], origin, room),
                Err(_) => {}
            }
        }
        Some(RewriteResult { rewritten, questions: chunk.questions })
    }
}

fn decompress(jobs: &[BatchInput], room: Budget) -> SmallVec<[Result<Cow<'_, [u8]>, BatchError>; 1]> {
    let (mut payloads, mut left) = (SmallVec::new(), room.allowance);
    for job in jobs {
        match job.batch.records(left.min(room.batch_limit)) {
            Err(BatchError::TooLarge) if left < room.batch_limit => break,
            payload => {
                if let Ok(Cow::Owned(bytes)) = &payload {
                    left = left.saturating_sub(bytes.capacity());
                }
                payloads.push(payload);
            }
        }
    }
    payloads
}

//! Feeds the records of several batches through a chain together.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use typed_arena::Arena;

use super::chain::{Chain, Origin};
use super::outcome::Exit;
use super::rewritten::{Rewriter, Rewritten};
use super::run::Row;
use crate::schema::Question;
use crate::wire::batch::{Batch, BatchError};
use crate::wire::record::Record;
use crate::wire::share::Acquired;

/// Enough rows to spread an expression's fixed cost, and few enough to stay in the cache.
const CHUNK_ROWS: usize = 1024;

/// Working memory beyond the allowance, so that a chunk of small records never needs a second try.
const SCRATCH: usize = 256 * 1024;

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
    fn wants(&self, offset: i64) -> bool {
        match self {
            Self::Produce => true,
            Self::Fetch { from } => offset >= *from,
            Self::Share { acquired } => acquired.iter().any(|range| (range.first..=range.last).contains(&offset)),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Job {
    pub batch: Batch,
    pub partition: i32,
    pub mode: Mode,
    /// The positions of records whose dead letters can never be written.
    pub unwritable: Vec<i64>,
}

impl Job {
    pub fn new(batch: Batch, partition: i32, mode: Mode) -> Self {
        Self { batch, partition, mode, unwritable: Vec::new() }
    }
}

/// How much memory a call may use.
#[derive(Debug, Clone, Copy)]
pub struct Room {
    /// For all decompressed batches together, and as much again for working on them.
    pub allowance: usize,
    /// For any one batch, decompressed or rewritten.
    pub batch_limit: usize,
}

#[derive(Default)]
pub struct Progress {
    /// For the first jobs, as many as the allowance had room for. That can be none.
    pub rewritten: Vec<Result<Rewritten, BatchError>>,
    /// What the registry must answer before a second try can do better.
    pub questions: Vec<Question>,
}

/// Where a row came from.
struct Source {
    job: usize,
    position: i64,
    /// Where the record lies in its batch's payload.
    span: Range<usize>,
    wanted: bool,
}

impl Chain {
    pub fn rewrite(&self, jobs: &[Job], origin: Origin, room: Room) -> Progress {
        match self.try_rewrite(jobs, origin, room) {
            Some(progress) => progress,
            None if room.allowance < room.batch_limit => Progress::default(),
            None if jobs.len() > 1 => self.rewrite(&jobs[..jobs.len() / 2], origin, room),
            None => Progress { rewritten: vec![Err(BatchError::TooLarge)], questions: Vec::new() },
        }
    }

    /// `None` if working on the records takes more than the allowance.
    fn try_rewrite(&self, jobs: &[Job], origin: Origin, room: Room) -> Option<Progress> {
        let payloads = decompress(jobs, room);
        let mut rewriters: Vec<_> = jobs
            .iter()
            .zip(&payloads)
            .map(|(job, payload)| Rewriter::new(self, job, payload, room.batch_limit))
            .collect();
        let capacity = rewriters
            .iter()
            .map(|rewriter| rewriter.payload().map_or(0, <[u8]>::len) / 7)
            .sum::<usize>()
            .min(CHUNK_ROWS);
        let mut chunk =
            Chunk { rows: Vec::with_capacity(capacity), sources: Vec::with_capacity(capacity), questions: Vec::new() };
        for (index, job) in jobs.iter().enumerate().take(payloads.len()) {
            let Some(payload) = rewriters[index].payload() else { continue };
            let (header, mut at) = (&job.batch.header, 0);
            // Chunks end with a batch where they can, and so do the Arrow streams made of them.
            if chunk.rows.len().saturating_add(header.count as usize) > CHUNK_ROWS {
                chunk.flush(self, origin, room, &mut rewriters)?;
            }
            let is_shared = matches!(job.mode, Mode::Share { .. });
            let mut read = 0;
            while let (start, true) = (at, read < header.count)
                && let Some(record) = Record::read(payload, &mut at)
            {
                let offset = (!matches!(job.mode, Mode::Produce)).then(|| header.offset_at(record.offset_delta));
                let position = offset.unwrap_or(read.into());
                let timestamp = header.timestamp_of(&record);
                chunk.rows.push(Row {
                    record,
                    timestamp,
                    offset,
                    partition: job.partition,
                    is_shared,
                    ..Row::default()
                });
                chunk.sources.push(Source { job: index, position, span: start..at, wanted: job.mode.wants(position) });
                rewriters[index].saw(&record);
                read += 1;
                if chunk.rows.len() == CHUNK_ROWS {
                    chunk.flush(self, origin, room, &mut rewriters)?;
                }
            }
            if read != header.count || at != payload.len() {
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
        Some(Progress { rewritten, questions: chunk.questions })
    }
}

fn decompress(jobs: &[Job], room: Room) -> Vec<Result<Cow<'_, [u8]>, BatchError>> {
    let (mut payloads, mut left) = (Vec::new(), room.allowance);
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

struct Chunk<'p> {
    rows: Vec<Row<'p>>,
    sources: Vec<Source>,
    questions: Vec<Question>,
}

/// The most questions that one call raises. Records beyond them raise theirs on the next try.
const MAX_QUESTIONS: usize = 256;

impl Chunk<'_> {
    fn flush(&mut self, chain: &Chain, origin: Origin, room: Room, rewriters: &mut [Rewriter]) -> Option<()> {
        if self.rows.is_empty() {
            return Some(());
        }
        let arena = Arena::with_capacity(2);
        let mut rows: Vec<Row> = std::mem::take(&mut self.rows);
        let alive = (0..).zip(&self.sources).filter(|(_, source)| source.wanted).map(|(row, _)| row).collect();
        let leavings = chain.run(origin, &mut rows, alive, &arena, room.allowance + SCRATCH)?;
        let mut rest = &leavings[..];
        // With no pipeline that only observes, a row leaves at most once.
        let is_plain = chain.pipelines.iter().all(|pipeline| !pipeline.config.observe);
        for ((index, row), source) in (0..).zip(&rows).zip(self.sources.drain(..)) {
            match rest {
                _ if !source.wanted => {}
                [next, ..] if next.row == index => {
                    if let (Exit::Dropped, true) = (&next.exit, is_plain) {
                        rewriters[source.job].take_dropped(next, source.position);
                        rest = &rest[1..];
                        continue;
                    }
                }
                _ => {
                    rewriters[source.job].take(row, &[], source.position, source.span);
                    continue;
                }
            }
            let own =
                rest.split_off(..rest.iter().take_while(|leaving| leaving.row == index).count()).unwrap_or_default();
            for question in own.iter().filter_map(|leaving| leaving.exit.question()) {
                if self.questions.len() < MAX_QUESTIONS && !self.questions.contains(question) {
                    self.questions.push(question.clone());
                }
            }
            if source.wanted {
                rewriters[source.job].take(row, own, source.position, source.span);
            } else {
                rewriters[source.job].leave_out(source.position);
            }
        }
        Some(())
    }
}

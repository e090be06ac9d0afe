//! Takes a fetched partition apart, and puts together what its consumer gets. No I/O.
//!
//! Offsets never change: dropped records leave gaps, as compaction does.

use std::ops::Range;

use std::sync::Arc;

use bytes::Bytes;

use crate::pipeline::{BatchInput, BatchOutput, Blocked, Mode};
use crate::proxy::quirks::MarkerForm;
use crate::proxy::work::Results;
use crate::wire::aborted::Aborted;
use crate::wire::batch::{Batch, BatchError, BatchHeader};
use crate::wire::fetch::{AbortedTransaction, Wanted};

enum Piece {
    /// Passes untouched.
    Control(Batch),
    /// Aborted, or emptied by compaction.
    Gap(BatchHeader),
    /// Has a job.
    Data(BatchHeader),
    Unreadable(BatchError),
}

pub struct Layout {
    pub wanted: Wanted,
    /// Where this partition's jobs lie among all.
    pub jobs: Range<usize>,
    pieces: Vec<Piece>,
    marker: MarkerForm,
    /// The most that the partition may deliver, but for its first batch.
    limit: usize,
}

/// What the consumer cannot get past.
#[derive(Debug, PartialEq, Eq)]
pub enum Stop {
    Blocked(Blocked),
    Unreadable(BatchError),
    /// Dead letters cannot be written for now.
    Unwritten,
    /// The broker would copy a share group's records to a queue on which this pipeline does not run.
    CopiedInTheClear {
        queue: Arc<str>,
        pipeline: String,
    },
}

#[derive(Default)]
pub struct Delivery {
    pub batches: Vec<Batch>,
    /// The results that the batches came from.
    pub used: Vec<BatchOutput>,
    pub stop: Option<Stop>,
}

impl Delivery {
    pub fn stopped(stop: Stop) -> Self {
        Self { stop: Some(stop), ..Self::default() }
    }
}

impl Layout {
    /// Adds a job for each batch that the pipelines must see.
    ///
    /// Aborted batches go whole. Filtering their records instead makes kafkajs deliver some.
    pub fn new(
        mut records: Bytes,
        aborted: &[AbortedTransaction],
        wanted: Wanted,
        marker: MarkerForm,
        jobs: &mut Vec<BatchInput>,
    ) -> Self {
        let (first_job, limit) = (jobs.len(), wanted.max_bytes.max(records.len()));
        let (mut aborted, mut pieces) = (Aborted::new(aborted), Vec::new());
        loop {
            let batch = match Batch::split_off(&mut records) {
                Ok(batch) => batch,
                // The broker cuts the last batch at the size limit, and a part cannot be inspected.
                Err(BatchError::CutOff) => break,
                Err(error) => {
                    pieces.push(Piece::Unreadable(error));
                    break;
                }
            };
            let (header, is_aborted) = (batch.header, aborted.covers(&batch));
            pieces.push(if header.count != 0 && header.is_control() {
                Piece::Control(batch)
            } else if header.count == 0 || is_aborted {
                Piece::Gap(header)
            } else {
                jobs.push(BatchInput::new(batch, wanted.index, Mode::Fetch { from: wanted.offset }));
                Piece::Data(header)
            });
        }
        Self { wanted, jobs: first_job..jobs.len(), pieces, marker, limit }
    }

    /// Takes results for the first of its jobs. Batches that do not fit `room` are cut from the end,
    /// but the first partition with data delivers at least one, as a broker's does.
    pub fn assemble(&self, results: Results, room: usize, is_first: bool) -> Delivery {
        let (mut delivery, mut results, mut size) = (Delivery::default(), results.into_iter(), 0);
        // The batch of the last dropped offset that no delivered record follows, and that offset.
        let mut gap = None;
        // While rows are carried on to an Arrow stream in a later batch: the delivery as it was before.
        let mut settled: Option<(usize, usize, _)> = None;
        for piece in &self.pieces {
            let (header, mut rewritten) =
                match (piece, matches!(piece, Piece::Data(_)).then(|| results.next()).flatten()) {
                    (Piece::Control(batch), _) => {
                        delivery.batches.push(batch.clone());
                        gap = None;
                        continue;
                    }
                    (Piece::Gap(header), _) => {
                        gap = Some((header, header.last_offset()));
                        continue;
                    }
                    (&Piece::Unreadable(error), _) | (_, Some(Err(error))) => {
                        delivery.stop = Some(Stop::Unreadable(error));
                        break;
                    }
                    (Piece::Data(_), None) => break,
                    (Piece::Data(header), Some(Ok(rewritten))) => (header, rewritten),
                };
            size += rewritten.batch.as_ref().map_or(0, |batch| batch.bytes.len());
            let delivered = settled.map_or(delivery.batches.len(), |(batches, ..)| batches);
            let is_due = delivered == 0 && (is_first || size <= room);
            if !is_due && size > self.limit.min(room) {
                break;
            }
            settled = match rewritten.is_carried_on {
                Some(true) => settled.or(Some((delivery.batches.len(), delivery.used.len(), gap))),
                Some(false) => None,
                None => settled,
            };
            let blocked = rewritten.blocked.pop();
            if let Some(batch) = rewritten.batch.take() {
                delivery.batches.push(batch);
                gap = None;
            }
            if rewritten.ends_in_gap {
                gap = Some((
                    header,
                    blocked.as_ref().map_or(header.last_offset(), |blocked| blocked.position.wrapping_sub(1)),
                ));
            }
            delivery.used.push(rewritten);
            if let Some(blocked) = blocked {
                delivery.stop = Some(Stop::Blocked(blocked));
                break;
            }
        }
        // A consumer that moved past carried rows without their stream would lose them.
        if let Some((batches, used, earlier_gap)) = settled {
            delivery.batches.truncate(batches);
            delivery.used.truncate(used);
            gap = earlier_gap;
        }
        if let Some((header, last)) = gap.filter(|(_, last)| *last >= self.wanted.offset) {
            self.bridge(&mut delivery, header, last);
        }
        delivery
    }

    /// Ends a delivery with a marker, without which some consumers would fetch the gap for ever.
    fn bridge(&self, delivery: &mut Delivery, dropped: &BatchHeader, last: i64) {
        match self.marker {
            MarkerForm::BelowFetchOffset if delivery.batches.is_empty() => {
                delivery.batches.push(Batch::commit_marker(dropped, self.wanted.offset.saturating_sub(1), last));
            }
            MarkerForm::BelowFetchOffset => {}
            MarkerForm::AtLastDropped => {
                let last_kept = delivery.used.last().and_then(|rewritten| rewritten.last_kept);
                if let Some(last_kept) = last_kept
                    && let Some(batch) = delivery.batches.pop_if(|batch| batch.header.last_offset() >= last)
                {
                    delivery.batches.push(batch.with_header(|header| {
                        header.last_offset_delta = last_kept.wrapping_sub(header.base_offset) as i32
                    }));
                }
                delivery.batches.push(Batch::commit_marker(dropped, last, last));
            }
        }
    }
}

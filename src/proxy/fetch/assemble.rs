//! Takes a fetched partition apart, and puts together what its consumer gets. No I/O.
//!
//! Offsets never change: dropped records leave gaps, as compaction does.

use std::ops::Range;

use bytes::Bytes;

use super::stall::StallReason;
use crate::proxy::quirks::MarkerForm;
use crate::proxy::rewriter::Results;
use crate::rewrite::{BatchInput, BatchOutput, Mode};
use crate::wire::aborted::AbortedTransactions;
use crate::wire::batch::{Batch, BatchError, BatchHeader};
use crate::wire::fetch::{AbortedTransaction, FetchPartition};

enum Piece {
    /// A control batch, which passes untouched.
    Control(Batch),
    /// A batch that is aborted, or emptied by compaction.
    Gap(BatchHeader),
    /// A batch that goes through the pipelines.
    Data(BatchHeader),
    Unreadable(BatchError),
}

/// The batches of one fetched partition.
pub struct Layout {
    pub wanted: FetchPartition,
    /// The span of this partition's inputs among those of its topic.
    pub inputs: Range<usize>,
    pieces: Vec<Piece>,
    marker: MarkerForm,
    /// The most bytes that the partition may deliver, but for its first batch.
    limit: usize,
}

/// What one partition's consumer gets.
#[derive(Default)]
pub struct Delivery {
    pub batches: Vec<Batch>,
    /// The results that the batches came from.
    pub used: Vec<BatchOutput>,
    pub stall_reason: Option<StallReason>,
}

/// A run of dropped offsets that no delivered record follows.
#[derive(Clone, Copy)]
struct Gap<'a> {
    /// The header of the batch that has the last of them.
    header: &'a BatchHeader,
    last_offset: i64,
}

/// A delivery as it was before rows began to be carried on to an Arrow stream in a later batch.
#[derive(Clone, Copy)]
struct Checkpoint<'a> {
    batches: usize,
    used: usize,
    gap: Option<Gap<'a>>,
}

impl Delivery {
    pub fn stalled(stall_reason: StallReason) -> Self {
        Self { stall_reason: Some(stall_reason), ..Self::default() }
    }
}

impl Layout {
    /// Takes `records` apart, and adds an input for each batch that the pipelines must see.
    ///
    /// Aborted batches go whole. Filtering their records instead makes kafkajs deliver some.
    pub fn new(
        mut records: Bytes,
        aborted: &[AbortedTransaction],
        wanted: FetchPartition,
        marker: MarkerForm,
        inputs: &mut Vec<BatchInput>,
    ) -> Self {
        let first_input = inputs.len();
        let limit = wanted.max_bytes.max(records.len());
        let mut aborted = AbortedTransactions::new(aborted);
        let mut pieces = Vec::new();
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
            let header = batch.header;
            let is_aborted = aborted.covers(&batch);
            pieces.push(if header.records_count != 0 && header.is_control() {
                Piece::Control(batch)
            } else if header.records_count == 0 || is_aborted {
                Piece::Gap(header)
            } else {
                inputs.push(BatchInput::new(batch, wanted.index, Mode::Fetch { from: wanted.fetch_offset }));
                Piece::Data(header)
            });
        }
        Self { wanted, inputs: first_input..inputs.len(), pieces, marker, limit }
    }

    /// Builds the delivery from the results for the first of its inputs. Batches that do not fit `bytes_left` are cut
    /// from the end, but the first partition with data delivers at least one, as a broker's does.
    pub fn assemble(&self, results: Results, bytes_left: usize, is_first: bool) -> Delivery {
        let mut delivery = Delivery::default();
        let mut results = results.into_iter();
        let mut size = 0;
        let mut gap = None;
        let mut checkpoint: Option<Checkpoint> = None;
        for piece in &self.pieces {
            let header = match piece {
                Piece::Control(batch) => {
                    delivery.batches.push(batch.clone());
                    gap = None;
                    continue;
                }
                Piece::Gap(header) => {
                    gap = Some(Gap { header, last_offset: header.last_offset() });
                    continue;
                }
                Piece::Unreadable(error) => {
                    delivery.stall_reason = Some(StallReason::Unreadable(*error));
                    break;
                }
                Piece::Data(header) => header,
            };
            let mut rewritten = match results.next() {
                Some(Ok(rewritten)) => rewritten,
                Some(Err(error)) => {
                    delivery.stall_reason = Some(StallReason::Unreadable(error));
                    break;
                }
                None => break,
            };
            size += rewritten.batch.as_ref().map_or(0, |batch| batch.bytes.len());
            let delivered = checkpoint.map_or(delivery.batches.len(), |checkpoint| checkpoint.batches);
            let is_due = delivered == 0 && (is_first || size <= bytes_left);
            if !is_due && size > self.limit.min(bytes_left) {
                break;
            }
            checkpoint = match rewritten.is_carried_on {
                Some(true) => {
                    checkpoint.or(Some(Checkpoint { batches: delivery.batches.len(), used: delivery.used.len(), gap }))
                }
                Some(false) => None,
                None => checkpoint,
            };
            let blocked = rewritten.blocked.pop();
            if let Some(batch) = rewritten.batch.take() {
                delivery.batches.push(batch);
                gap = None;
            }
            if rewritten.ends_in_gap {
                let last_offset =
                    blocked.as_ref().map_or(header.last_offset(), |blocked| blocked.position.wrapping_sub(1));
                gap = Some(Gap { header, last_offset });
            }
            delivery.used.push(rewritten);
            if let Some(blocked) = blocked {
                delivery.stall_reason = Some(StallReason::Blocked(blocked));
                break;
            }
        }
        // A consumer that moved past carried rows without their stream would lose them.
        if let Some(checkpoint) = checkpoint {
            delivery.batches.truncate(checkpoint.batches);
            delivery.used.truncate(checkpoint.used);
            gap = checkpoint.gap;
        }
        if let Some(gap) = gap.filter(|gap| gap.last_offset >= self.wanted.fetch_offset) {
            self.add_marker(&mut delivery, gap.header, gap.last_offset);
        }
        delivery
    }

    /// Ends a delivery with a marker, without which some consumers would fetch the gap for ever.
    fn add_marker(&self, delivery: &mut Delivery, dropped: &BatchHeader, last: i64) {
        match self.marker {
            MarkerForm::BelowFetchOffset if delivery.batches.is_empty() => {
                delivery.batches.push(Batch::commit_marker(dropped, self.wanted.fetch_offset.saturating_sub(1), last));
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

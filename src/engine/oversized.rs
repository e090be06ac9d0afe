//! Rejects a record that has grown too large for its topic, at the pipeline that added most to it.

use super::context::ChainInfo;
use super::errors::{ErrorClass, Reason, Rejection, StepId};
use super::record::Row;

/// Follows the size of one record through a chain.
pub struct Growth {
    size: usize,
    /// The most that a pipeline has added, and that pipeline's index.
    largest: Option<(isize, usize)>,
}

impl Growth {
    /// Starts to follow the rows, if they are one oversized record.
    pub fn of(rows: &[Row]) -> Option<Self> {
        let [row] = rows else { return None };
        row.is_oversized.then(|| Self { size: size(row), largest: None })
    }

    /// Takes the record as the pipeline at `index` has left it.
    pub fn note(&mut self, index: usize, row: &Row) {
        let before = std::mem::replace(&mut self.size, size(row));
        self.largest = self.largest.max(Some((self.size as isize - before as isize, index)));
    }

    /// Returns the rejection. It goes by the `on_error` of the pipeline's output, or else of its last step that writes.
    pub fn rejection(self, chain: &ChainInfo) -> Option<Rejection> {
        let (_, index) = self.largest?;
        let pipeline = &chain.pipelines[index];
        let step = match pipeline.steps.iter().rposition(|step| !step.effects.changed().is_empty()) {
            _ if pipeline.may_reshape() => pipeline.output_step(),
            Some(writer) => writer,
            None => pipeline.steps.len().checked_sub(1)?,
        };
        let message = format!("the record has grown to {} bytes, over the topic's max.message.bytes", self.size);
        Some(Rejection {
            row: 0,
            at: StepId { pipeline: index, step },
            reason: Reason::error(ErrorClass::Size, message),
        })
    }
}

fn size(row: &Row) -> usize {
    row.record.key.map_or(0, <[u8]>::len) + row.value().len() + row.record.headers.as_bytes().len()
}

//! A stateful node in one slot.

use crate::operators::api::{Delay, OperatorTask, Outbox};
use crate::topology::state::watermark::Watermarks;

pub struct NodeState {
    pub task: Box<dyn OperatorTask>,
    pub outbox: Outbox,
    pub watermarks: Watermarks,
    /// The watermark up to which all has been emitted.
    pub emitted_until: i64,
}

impl NodeState {
    /// Returns how far behind a row of this `time` is, after rows that have brought its partition to `stream_time`.
    #[inline]
    pub fn delay(&self, time: i64, stream_time: i64) -> Delay {
        self.task.delay(time, stream_time.max(self.watermarks.promise))
    }
}

//! The aggregates of `group_by`, and the tasks that keep them for windows and for sessions.

mod accumulator;
mod basic;
mod call;
mod cardinality;
mod group;
mod members;
mod percentile;
mod power_sums;
mod ranking;
mod sessions;
mod updates;
mod windowed;

pub use call::{Call, read_aggregate};
pub use group::Aggregates;
pub use sessions::SessionAggregate;
pub use windowed::WindowedAggregate;

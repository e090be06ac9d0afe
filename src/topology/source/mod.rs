//! The input of a slot: its partitions of the source topics and of the shuffle.

pub mod alignment;
mod context;
mod end_offsets;
mod partition;
mod partitions;
mod reader;

pub use context::SourceContext;
pub use end_offsets::{EndOffsets, SAMPLE_INTERVAL};
pub use partition::{InputPartition, RETRY_LATER, RETRY_SOON};
pub use partitions::InputPartitions;
pub use reader::SourceReader;

//! Record batches through the engine: batches in; batches, side records and lookups out. No I/O.

mod batches;
mod builder;
mod chain;
mod chunk;
mod input;
mod metrics;
mod output;
mod pipeline;
mod select;
pub mod trace;

#[cfg(test)]
pub mod tests;

pub use batches::RewriteResult;
pub use chain::Chain;
pub use input::{BatchInput, Budget, Mode};
pub use metrics::step_names;
pub use output::{BatchOutput, BlockReason, BlockedRecord, SideRecord};
pub use pipeline::Pipeline;
pub use select::Pipelines;

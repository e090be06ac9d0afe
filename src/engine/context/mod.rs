//! The state of one run of a chain, and what a running step may know of the chain around it.

mod cache;
mod exec;
mod hidden_values;
mod info;

pub use cache::Cache;
pub use exec::{Arena, ExecContext, RequestContext, Scope, set_bits};
pub use hidden_values::{HiddenSource, HiddenValue, HiddenValues};
pub use info::{ChainInfo, PipelineInfo, StepInfo};

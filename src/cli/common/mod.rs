//! The flags and helpers that the commands share.

mod dry_run;
pub mod logging;
mod options;
mod output;
mod progress;
pub mod sample;
mod signals;

pub use dry_run::{DryRunCatalog, REGISTRY_UNAVAILABLE, dry_run, dry_run_as};
pub use options::Options;
pub use output::{config_json_schema, print};
pub use progress::{PROGRESS_INTERVAL, Progress};
pub use signals::StopSignals;

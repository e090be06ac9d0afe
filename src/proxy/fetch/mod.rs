//! Fetch requests and responses on a listener with pipelines.

mod assemble;
mod request;
mod response;
mod session;
mod stale;
mod stall;

#[cfg(test)]
mod tests;

pub use request::handle_request;
pub use response::handle_response;
pub use session::FetchSession;
pub use stale::without_records;
pub use stall::{STALL_DELAY, StallReason, report_stall};

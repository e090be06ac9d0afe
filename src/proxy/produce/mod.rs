//! Produce requests on a listener with pipelines.
//!
//! Each partition has a result of its own: it is forwarded as it came, forwarded rewritten, or given its
//! response by weir. The broker's response and weir's are then merged into the one that the client expects.

mod acl;
mod admit;
mod context;
mod first_attempt;
mod renumber;
mod request;
mod response;
mod split;
mod validate;

pub use acl::Permissions;
pub use request::handle_request;
pub use response::merge_response;

const JOURNAL_FAILS: &str = "weir cannot write its journal";
const LACKS_PARTITION: &str = "its answer leaves out a partition";

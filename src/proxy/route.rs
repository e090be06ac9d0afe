//! Which pipelines a topic's records go through on one connection.

use std::sync::Arc;

use crate::rewrite::Chain;

#[derive(Clone)]
pub enum Route {
    /// No pipeline runs on the topic of this name.
    Plain(Arc<str>),
    Through(Arc<Chain>),
    /// The view of this name, to which a client has tried to write.
    ReadOnly(Arc<str>),
    /// It is not known which topic this is, so its records may not pass. They get this error code.
    Unknown(i16),
}

//! Runs whole connections over in-memory pipes. Each test plays both the client and the broker, with messages
//! that the `kafka-protocol` crate builds and parses.

mod bare_tokens;
mod closing;
mod fetch_sessions;
mod harness;
mod metadata;
mod order;
mod pass_through;
mod pipelines;

//! Connections over TCP or TLS.

mod connector;
pub mod link;
pub mod tls;

pub use connector::{BROKER_WANTS_TLS, Connection, Connector};

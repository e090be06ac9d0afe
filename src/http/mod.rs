//! weir as an HTTP client: of the registry, of token endpoints and of key services.

pub mod backoff;
pub mod config;
pub mod lag;
pub mod tokens;
pub mod transport;

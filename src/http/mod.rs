//! weir as an HTTP client of the schema registry, of token endpoints and of key services.

pub mod backoff;
pub mod config;
pub mod lag;
pub mod lookup_cache;
pub mod renewing;
pub mod tokens;
pub mod transport;
pub mod workload;

#[cfg(test)]
mod tests;

//! What weir needs of AWS, without an SDK: credentials, signatures, and requests to services that speak JSON.

pub mod config;
mod credentials;
pub mod glue;
pub mod msk;
mod service;
mod sigv4;

#[cfg(test)]
pub mod tests;

pub use credentials::{CredentialProvider, CredentialSource};
pub use service::{ErrorResponse, Service};

//! Authenticates weir's own connections to brokers.

pub mod sasl;
mod scram;

#[cfg(test)]
mod tests;

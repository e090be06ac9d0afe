//! The operator `top`.

mod config;
mod task;

pub use config::KIND;

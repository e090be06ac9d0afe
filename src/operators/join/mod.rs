//! The operator `join`: of two streams within a window, of a stream with a table, or of two tables.

mod config;
mod interval;
mod sides;
mod table;

pub use config::KIND;

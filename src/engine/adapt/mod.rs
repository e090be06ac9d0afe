//! Converts Arrow values from one type or schema to another, and loses nothing on the way.

mod adapter;
mod cast;
mod layer;

pub use adapter::SchemaAdapter;
pub use cast::checked_cast;
pub use layer::AdaptError;

//! Sorts rows by format and schema, and scans them. Keys and values go through the same functions.

mod by_format;
pub mod by_schema;
pub mod compressed;
pub mod embedded;
mod group;
pub mod keys;
pub mod lookup;
mod nested;
pub mod scan;
pub mod tags;
mod writer;

pub use by_format::by_format;
pub use group::Group;
pub use nested::undecided;
pub use writer::{Writer, Writers};

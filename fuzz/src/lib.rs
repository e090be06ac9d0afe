//! weir's parsers, compiled on their own: instrumenting DataFusion too would take half an hour.

extern crate self as weir_sql;

#[path = "../../src/codec/mod.rs"]
pub mod codec;
#[path = "../../sql/src/marks/mark.rs"]
mod mark;
#[path = "../../src/path/mod.rs"]
pub mod path;
#[path = "../../src/schema/mod.rs"]
pub mod schema;
#[path = "../../src/wire/mod.rs"]
pub mod wire;

pub use mark::Mark;

/// A stand-in, as the real module brings the config reader with it.
mod limits {
    pub const MAX_NESTING: usize = 500;
}

//! weir's parsers, compiled on their own: instrumenting DataFusion too would take half an hour.

#[path = "../../src/codec/mod.rs"]
pub mod codec;
#[path = "../../src/path/mod.rs"]
pub mod path;
#[path = "../../src/schema/mod.rs"]
pub mod schema;
#[path = "../../src/wire/mod.rs"]
pub mod wire;

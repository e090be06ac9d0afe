//! Reads, writes and masks one JSON value, by its declared type or with none.

pub mod binary;
pub mod column;
pub mod encode;
pub mod encode_untyped;
pub mod free_form;
pub mod redact;
pub mod scalar;
pub mod time;
pub mod typed;
mod well_known;
pub mod wrapper;

//! Reads, writes and masks one JSON value, by its declared type or with none.

pub mod column;
pub mod encode;
pub mod encode_untyped;
pub mod free_form;
pub mod redact;
pub mod scalar;
mod time;
pub mod typed;
pub mod wrapper;

//! The traits, errors and helpers that the codecs of all formats share.

pub mod builder;
pub mod decimal;
pub mod encoder;
pub mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod leaf;
pub mod part;
pub mod redact;
pub mod scanner;
pub mod time;

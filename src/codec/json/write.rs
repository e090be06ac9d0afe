//! The parts of the encoder, for a codec that writes its datums as JSON itself.

pub use super::value::encode_untyped::{base64, decimal, float, quote, quote_unchecked, time};
pub use super::value::typed::holds_other_keys;

//! The budget and the mask that the fuzzers and the tests of all formats use.

use super::redact::{Redact, RedactResult};

pub const BUDGET: usize = 1 << 22;

/// A mask that writes `xx` for each character, and empties bytes.
pub struct Crosses;

impl Redact for Crosses {
    fn text(&self, text: &str, out: &mut Vec<u8>) -> RedactResult {
        out.extend(text.chars().flat_map(|_| *b"xx"));
        Ok(())
    }

    fn bytes(&self, _: &[u8], _: &mut Vec<u8>) -> RedactResult {
        Ok(())
    }

    fn may_zero(&self) -> RedactResult {
        Ok(())
    }
}

//! A symmetric key in memory.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

/// A key of 256 bits, which `Debug` does not show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyBytes(pub [u8; 32]);

impl std::fmt::Debug for KeyBytes {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("<secret>")
    }
}

impl KeyBytes {
    /// Parses base64 or hex. Raw bytes are not accepted, as a password of that length would pass for them.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let sized = |bytes: Vec<u8>| bytes.try_into().ok().map(Self);
        let from_hex = hex::decode(text).ok().and_then(sized);
        from_hex.or_else(|| sized(STANDARD_PAD_INDIFFERENT.decode(text).ok()?))
    }
}

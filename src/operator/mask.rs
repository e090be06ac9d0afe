//! The replacements that a mask makes for text and bytes.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::codec::{Redact, Redacted};
use crate::config::MaskWith;

pub enum Mask {
    Stars { keep_first: usize, keep_last: usize },
    Hmac(Hmac<Sha256>),
}

impl Mask {
    /// `None` for a mask that writes nulls, which needs no value.
    pub fn new(with: &MaskWith) -> Option<Self> {
        match *with {
            MaskWith::Stars { keep_first, keep_last } => Some(Self::Stars { keep_first, keep_last }),
            MaskWith::Hmac(ref key) => {
                Some(Self::Hmac(Hmac::new_from_slice(key.0.as_bytes()).expect("HMAC takes a key of any length")))
            }
            MaskWith::Null => None,
        }
    }
}

fn digest(keyed: &Hmac<Sha256>, bytes: &[u8]) -> [u8; 32] {
    keyed.clone().chain_update(bytes).finalize().into_bytes().into()
}

impl Redact for Mask {
    #[inline]
    fn text(&self, text: &str, out: &mut Vec<u8>) -> Redacted {
        let Self::Stars { keep_first, keep_last } = *self else { return self.bytes(text.as_bytes(), out) };
        let length = if text.is_ascii() { text.len() } else { text.chars().count() };
        // Keeping both ends of a short value would keep all of it.
        let (first, last) = if length > keep_first + keep_last { (keep_first, keep_last) } else { (0, 0) };
        let byte_at = |characters: usize| {
            if length == text.len() {
                characters
            } else {
                text.char_indices().nth(characters).map_or(text.len(), |(at, _)| at)
            }
        };
        if first > 0 {
            out.extend_from_slice(&text.as_bytes()[..byte_at(first)]);
        }
        out.resize(out.len() + length - first - last, b'*');
        out.extend_from_slice(&text.as_bytes()[byte_at(length - last)..]);
        Ok(())
    }

    fn bytes(&self, bytes: &[u8], out: &mut Vec<u8>) -> Redacted {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        if let Self::Hmac(keyed) = self {
            out.extend(
                digest(keyed, bytes).iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| DIGITS[digit as usize]),
            );
        }
        Ok(())
    }

    fn may_zero(&self) -> Redacted {
        Ok(())
    }

    fn uuid(&self, text: &str) -> [u8; 16] {
        match self {
            Self::Stars { .. } => [0; 16],
            Self::Hmac(keyed) => {
                let digest = digest(keyed, text.as_bytes());
                std::array::from_fn(|index| digest[index])
            }
        }
    }
}

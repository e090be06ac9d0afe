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

/// `byte_at` gives where the character of an index starts.
#[inline(always)]
fn star(text: &[u8], length: usize, kept: (usize, usize), byte_at: impl Fn(usize) -> usize, out: &mut Vec<u8>) {
    // Keeping both ends of a short value would keep all of it.
    let (first, last) = if length > kept.0 + kept.1 { kept } else { (0, 0) };
    if first > 0 {
        out.extend_from_slice(&text[..byte_at(first)]);
    }
    out.resize(out.len() + length - first - last, b'*');
    out.extend_from_slice(&text[byte_at(length - last)..]);
}

impl Redact for Mask {
    #[inline]
    fn text(&self, text: &str, out: &mut Vec<u8>) -> Redacted {
        let Self::Stars { keep_first, keep_last } = *self else { return self.bytes(text.as_bytes(), out) };
        if text.is_ascii() {
            star(text.as_bytes(), text.len(), (keep_first, keep_last), |index| index, out);
        } else {
            let byte_at = |index| text.char_indices().nth(index).map_or(text.len(), |(at, _)| at);
            star(text.as_bytes(), text.chars().count(), (keep_first, keep_last), byte_at, out);
        }
        Ok(())
    }

    fn unchecked_text(&self, text: &[u8], out: &mut Vec<u8>) -> Option<Redacted> {
        match *self {
            Self::Stars { keep_first, keep_last } if text.is_ascii() => {
                star(text, text.len(), (keep_first, keep_last), |index| index, out);
                Some(Ok(()))
            }
            _ => Some(self.text(str::from_utf8(text).ok()?, out)),
        }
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

//! The trait through which a codec calls a mask or a cipher.

use super::error::CipherError;

pub type RedactResult = Result<(), CipherError>;

/// A mask or a cipher, which replaces the text and bytes that a codec finds.
pub trait Redact {
    fn text(&self, text: &str, out: &mut Vec<u8>) -> RedactResult;

    /// Does what [`Self::text`] does, for text that has not been checked yet. Returns `None` if it is not UTF-8.
    fn unchecked_text(&self, text: &[u8], out: &mut Vec<u8>) -> Option<RedactResult> {
        Some(self.text(str::from_utf8(text).ok()?, out))
    }

    fn bytes(&self, bytes: &[u8], out: &mut Vec<u8>) -> RedactResult;

    /// Returns the replacement, if it is the same for every text.
    fn fixed_text(&self) -> Option<&str> {
        None
    }

    /// Fails unless the codec may zero values of every other type. Only a mask may lose a value.
    fn may_zero(&self) -> RedactResult {
        Err(CipherError::NotText)
    }

    /// Returns the replacement for text or bytes that hold a decimal, whose zero is written as `encoded_zero`.
    fn zero(&self, encoded_zero: Option<&'static [u8]>) -> Option<&'static [u8]> {
        encoded_zero.filter(|_| self.may_zero().is_ok())
    }

    /// Returns the replacement for a UUID. Readers parse a UUID column, so the replacement must be a UUID too.
    fn uuid(&self, _text: &str) -> [u8; 16] {
        [0; 16]
    }
}

//! The trait through which a codec calls a mask or a cipher.

use super::error::CipherError;
use crate::schema::SchemaRef;
use crate::schema::model::connect::MaskedForm;

pub type RedactResult = Result<(), CipherError>;

/// A mask or a cipher, which replaces the text and bytes that a codec finds.
pub trait Redact {
    fn text(&self, text: &str, out: &mut Vec<u8>) -> RedactResult;

    /// Does what [`Self::text`] does, for text that has not been checked yet. Returns `None` if it is not UTF-8.
    fn unchecked_text(&self, text: &[u8], out: &mut Vec<u8>) -> Option<RedactResult> {
        Some(self.text(str::from_utf8(text).ok()?, out))
    }

    fn bytes(&self, bytes: &[u8], out: &mut Vec<u8>) -> RedactResult;

    /// Notes the row that the next values are of.
    #[inline]
    fn start_row(&self, _row: u32) {}

    /// Returns whether the last value has become empty because its key is erased, and forgets that. Such a value
    /// becomes null where its type allows.
    fn take_erased(&self) -> bool {
        false
    }

    /// Returns the replacement, if it is the same for every text.
    fn fixed_text(&self) -> Option<&str> {
        None
    }

    /// Fails unless the codec may zero values of every other type. Only a mask may lose a value.
    fn may_zero(&self) -> RedactResult {
        Err(CipherError::NotText)
    }

    /// Returns the form that the replacement must have, if its type has one. Ciphertext has none.
    #[inline]
    fn form<'a>(&self, of_type: &'a Option<MaskedForm>) -> Option<&'a MaskedForm> {
        of_type.as_ref().filter(|_| self.may_zero().is_ok())
    }

    /// Writes a replacement of a form that readers can parse.
    fn in_form(&self, form: &MaskedForm, value: &[u8], out: &mut Vec<u8>) -> RedactResult {
        let text = String::from_utf8_lossy(value);
        match form {
            MaskedForm::Constant(constant) => out.extend_from_slice(constant),
            // A GUID is formatted as a UUID is.
            MaskedForm::Uuid => out.extend(SchemaRef::Guid(self.uuid(&text)).to_string().bytes()),
            MaskedForm::Json => {
                let mut masked = Vec::new();
                self.text(&text, &mut masked)?;
                // A later path into the text finds nothing missing in a null.
                let shown = masked.iter().any(|byte| *byte != b'*').then(|| String::from_utf8_lossy(&masked));
                serde_json::to_writer(out, &shown).expect("a vector takes any text");
            }
        }
        Ok(())
    }

    /// Returns the replacement for a UUID. Readers parse a UUID column, so the replacement must be a UUID too.
    fn uuid(&self, _text: &str) -> [u8; 16] {
        [0; 16]
    }
}

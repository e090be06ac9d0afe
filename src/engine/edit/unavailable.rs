//! Keeps Debezium's placeholder for a value that it has left out. A sink takes that to mean that the column has not
//! changed.

use crate::codec::{Redact, RedactResult};
use crate::schema::debezium::UNAVAILABLE_VALUE;
use crate::schema::model::connect::MaskedForm;

/// A mask or a cipher that leaves the placeholder alone.
pub struct UnlessUnavailable<'a>(pub &'a dyn Redact);

/// Copies the placeholder, and calls `replace` for any other value.
fn copy_or(value: &[u8], out: &mut Vec<u8>, replace: impl FnOnce(&mut Vec<u8>) -> RedactResult) -> RedactResult {
    if value != UNAVAILABLE_VALUE.as_bytes() {
        return replace(out);
    }
    out.extend_from_slice(value);
    Ok(())
}

impl Redact for UnlessUnavailable<'_> {
    fn text(&self, text: &str, out: &mut Vec<u8>) -> RedactResult {
        copy_or(text.as_bytes(), out, |out| self.0.text(text, out))
    }

    fn bytes(&self, bytes: &[u8], out: &mut Vec<u8>) -> RedactResult {
        copy_or(bytes, out, |out| self.0.bytes(bytes, out))
    }

    fn start_row(&self, row: u32) {
        self.0.start_row(row);
    }

    fn take_erased(&self) -> bool {
        self.0.take_erased()
    }

    fn fixed_text(&self) -> Option<&str> {
        self.0.fixed_text()
    }

    fn may_zero(&self) -> RedactResult {
        self.0.may_zero()
    }

    fn in_form(&self, form: &MaskedForm, value: &[u8], out: &mut Vec<u8>) -> RedactResult {
        copy_or(value, out, |out| self.0.in_form(form, value, out))
    }

    fn uuid(&self, text: &str) -> [u8; 16] {
        self.0.uuid(text)
    }
}

//! The trait for writing datums, and the checks that its implementations share.

use arrow::array::Array;

use super::error::EncodeError;

/// Writes whole datums.
pub trait Encoder: Send + Sync {
    /// Appends `values[row]` as a datum. `values` have the type that `arrow_type` gives for the root.
    fn encode(&self, values: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), EncodeError>;

    /// Returns an encoder for many rows of one array, which may look at the array's type only once.
    fn row_encoder<'a>(&'a self, values: &'a dyn Array) -> RowEncoder<'a> {
        Box::new(|row, out| self.encode(values, row, out))
    }
}

pub type RowEncoder<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<(), EncodeError> + 'a>;

/// Returns whether a row is null. An array of the type `Null` has no validity bits to tell that.
#[inline]
pub fn is_null(array: &dyn Array, row: usize) -> bool {
    array.data_type().is_null() || array.is_null(row)
}

pub fn is_uuid(text: &str) -> bool {
    let is_right =
        |(at, byte): (usize, u8)| if matches!(at, 8 | 13 | 18 | 23) { byte == b'-' } else { byte.is_ascii_hexdigit() };
    text.len() == 36 && text.bytes().enumerate().all(is_right)
}

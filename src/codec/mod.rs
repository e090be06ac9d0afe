//! Record values to Arrow arrays and back.
//!
//! A datum is a value without its frame. Rows are indexes into the datums of one scan, and every
//! list of rows ascends.

pub mod avro;
pub mod framing;
pub mod ipc;
pub mod json;
mod leaf;
pub mod protobuf;
mod search;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray};
use arrow::datatypes::DataType;
use smallvec::SmallVec;

pub use self::leaf::{Leaf, Scalar};
use crate::schema::Format;
use crate::schema::model::Schema;
use crate::schema::selection::FieldSelector;

/// Why a value cannot be written to its column.
pub type EncodeError = &'static str;

/// What is wrong with one datum. It never holds any of the datum.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    #[error("{0}")]
    Undecodable(Cow<'static, str>),
    #[error("{0}")]
    EncodeError(EncodeError),
    #[error("{0}")]
    Refused(CipherError),
    /// A path into free-form JSON found nothing.
    #[error("the value has no `{0}` (optional = true allows that)")]
    Missing(String),
    /// Not the datum's fault: a few bytes can stand for much more once read or masked.
    #[error("working on it takes more memory than there is room for")]
    OutOfMemory,
}

/// The rows that a call has failed on. It goes on with the others, unless room has run out.
pub type RowErrors = Vec<(u32, CodecError)>;

#[derive(Debug, Clone, Copy)]
pub struct ScanOptions {
    /// Whether all of a datum must be valid, and not only its structure and what is read.
    pub validates: bool,
    pub max_nesting: usize,
}

/// Compiles a schema for some probes, and notes in them what they match.
pub fn scanner(
    schema: &Arc<Schema>,
    probes: &mut [FieldSelector],
    how: ScanOptions,
) -> Result<Box<dyn Scanner>, String> {
    match schema.format {
        Format::Avro => avro::scanner(schema, probes, how),
        Format::Protobuf => protobuf::scanner(schema, probes, how),
        Format::Json => json::scanner(schema, probes, how),
    }
}

pub fn encoder(schema: &Arc<Schema>) -> Result<Box<dyn Encoder>, String> {
    match schema.format {
        Format::Avro => Ok(avro::encoder(schema)),
        Format::Protobuf => protobuf::encoder(schema),
        Format::Json => json::encoder(schema),
    }
}

pub trait Scanner: Send + Sync {
    /// Checks the datums of `rows`, and finds the probes' values. A flawed row takes no further part.
    /// What is found, the new values, and any one column may each take `room` bytes.
    fn scan<'a>(
        &'a self,
        datums: &'a [&'a [u8]],
        rows: &[u32],
        room: usize,
        errors: &mut RowErrors,
    ) -> Box<dyn Scan + 'a>;
}

/// Scanned datums. Reads see them as they came, whatever has been written since.
pub trait Scan {
    /// The values of a `Whole` or `Column` probe, one for each row, as the `data_type` that
    /// `arrow_type` gives. A flawed row has a stand-in. `None` once room has run out.
    fn column(&self, probe: usize, data_type: &DataType, rows: &[u32], errors: &mut RowErrors) -> Option<ArrayRef>;

    /// The values of a `FreeForm` probe, each of the type that it has in its datum.
    fn free_form(&self, _probe: usize, rows: &[u32], _flaws: &mut RowErrors) -> Option<DynamicColumn> {
        Some(DynamicColumn::uniform(Arc::new(NullArray::new(rows.len()))))
    }

    /// Whether `column` reads a timestamp in whichever unit it is asked for.
    fn has_times_in_any_unit(&self) -> bool {
        false
    }

    /// For JSON: the values of a probe as text, with numbers as they are written.
    fn digits(&self, _probe: usize, _rows: &[u32], _flaws: &mut RowErrors) -> Option<ArrayRef> {
        None
    }

    /// Whether a `FreeForm` probe has found neither a value nor a null in its way.
    fn is_absent(&self, _probe: usize, _row: u32) -> bool {
        false
    }

    /// Whether a `Column` probe has found a value that is not null.
    fn is_present(&self, probe: usize, row: u32) -> bool;

    /// Sets a `Column`, `FreeForm` or `Added` probe to one of `values` for each row. They are of the
    /// column's type, or of any type in free-form JSON. A column inside a null record is left alone.
    fn write(&mut self, probe: usize, rows: &[u32], values: &dyn Array, errors: &mut RowErrors);

    /// Masks what an `Any` or `Except` probe has found, or with no `how` makes it null.
    fn mask(&mut self, probe: usize, rows: &[u32], how: Option<&dyn Redact>, errors: &mut RowErrors);

    /// Removes the fields that an `Any` or `Unselected` probe has found.
    fn remove(&mut self, probe: usize, rows: &[u32], errors: &mut RowErrors);

    /// Visits every scalar that `mask` or `remove` would hide for this probe, at any depth, in the
    /// order of the rows. Of a row that those would find a flaw in, it may visit only some.
    fn leaves(&self, probe: usize, rows: &[u32], visit: &mut dyn FnMut(Leaf<'_>));

    /// Adds to `counts` how many values that are not null each of the probe's paths, and then each
    /// of its tags, has found. An inverse selector has one count in all.
    fn count_found(&self, probe: usize, rows: &[u32], counts: &mut [u64]);

    /// Appends a row's datum with its edits and says true, or says false if it has none. It is
    /// called last, with ascending rows, and with none that has had a flaw.
    fn splice(&mut self, row: u32, out: &mut Vec<u8>) -> bool;
}

/// Writes whole datums.
pub trait Encoder: Send + Sync {
    /// `values` have the type that `arrow_type` gives for the root.
    fn encode(&self, values: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), EncodeError>;

    /// For many rows of one array, whose type it may look at only once.
    fn over<'a>(&'a self, values: &'a dyn Array) -> RowEncoder<'a> {
        Box::new(|row, out| self.encode(values, row, out))
    }
}

pub type RowEncoder<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<(), EncodeError> + 'a>;

/// A column whose type differs from row to row.
pub struct DynamicColumn {
    /// One for each type, with the values of that type in the order of their rows.
    pub arrays: SmallVec<[ArrayRef; 1]>,
    /// For each row, which of the arrays has its value.
    pub picks: Vec<u32>,
}

impl DynamicColumn {
    pub fn uniform(array: ArrayRef) -> Self {
        Self { picks: vec![0; array.len()], arrays: [array].into() }
    }
}

/// Why a cipher has no replacement for a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
pub enum CipherError {
    #[error("only plain text and bytes can hold ciphertext")]
    NotText,
    #[error("a message in it has fields that the schema does not declare")]
    Undeclared,
    #[error("it is no ciphertext of a version that this weir knows")]
    NotCiphertext,
    #[error("it names a key that is not configured, or that the key service refuses")]
    UnknownKey,
    #[error("it has been altered")]
    Altered,
    #[error("it was bytes when it was encrypted, and they are not UTF-8")]
    WasBytes,
    #[error("its key has not come yet")]
    NoKeyYet,
}

pub type Redacted = Result<(), CipherError>;

/// How a mask or a cipher replaces text and bytes. The codec finds them.
pub trait Redact {
    fn text(&self, text: &str, out: &mut Vec<u8>) -> Redacted;

    /// The same for text that has not been checked yet. `None` if it is not UTF-8.
    fn unchecked_text(&self, text: &[u8], out: &mut Vec<u8>) -> Option<Redacted> {
        Some(self.text(str::from_utf8(text).ok()?, out))
    }

    fn bytes(&self, bytes: &[u8], out: &mut Vec<u8>) -> Redacted;

    /// Whether the codec may zero every other type. Only a mask may lose a value.
    fn may_zero(&self) -> Redacted {
        Err(CipherError::NotText)
    }

    /// What takes the place of text or bytes, if they spell a decimal whose zero is `spelt` so.
    fn zero(&self, spelt: Option<&'static [u8]>) -> Option<&'static [u8]> {
        spelt.filter(|_| self.may_zero().is_ok())
    }

    /// Readers parse a UUID column, so a mask's replacement must be one too.
    fn uuid(&self, _text: &str) -> [u8; 16] {
        [0; 16]
    }
}

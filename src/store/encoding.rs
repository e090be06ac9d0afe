//! The plain encoding of what a topology stores and sends.

use arrow::datatypes::i256;

use crate::wire::varint;

/// Something that weir has stored or sent does not read back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a record of its changelog or shuffle is damaged, or is from a newer weir")]
pub struct CorruptState;

/// Reads stored bytes. Numbers and lengths are zigzag varints, as in Avro.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Reads a number that was added to the end of a format. It is `None` in what was written before that.
    pub fn appended_long(&mut self) -> Result<Option<i64>, CorruptState> {
        (!self.0.is_empty()).then(|| self.long()).transpose()
    }

    #[inline]
    pub fn long(&mut self) -> Result<i64, CorruptState> {
        let mut at = 0;
        let long = varint::read(self.0, &mut at).ok_or(CorruptState)?;
        self.0 = &self.0[at..];
        Ok(long)
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], CorruptState> {
        self.0.split_off(..length).ok_or(CorruptState)
    }

    #[inline]
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], CorruptState> {
        self.take(N)?.try_into().map_err(|_| CorruptState)
    }

    #[inline]
    pub fn double(&mut self) -> Result<f64, CorruptState> {
        self.fixed().map(f64::from_le_bytes)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], CorruptState> {
        let length = self.long()?;
        self.take(length as usize)
    }

    /// Reads bytes behind their length. A length of -1 stands for none.
    pub fn optional_bytes(&mut self) -> Result<Option<&'a [u8]>, CorruptState> {
        match self.long()? {
            -1 => Ok(None),
            length => self.take(length as usize).map(Some),
        }
    }

    /// Reads big-endian two's complement behind its length, as Avro has a decimal.
    pub fn i256(&mut self) -> Result<i256, CorruptState> {
        let bytes = self.bytes()?;
        let mut wide = [if bytes.first().is_some_and(|first| *first >= 0x80) { 0xff } else { 0 }; 32];
        wide[32_usize.checked_sub(bytes.len()).ok_or(CorruptState)?..].copy_from_slice(bytes);
        Ok(i256::from_be_bytes(wide))
    }

    pub fn sortable(&mut self) -> Result<i64, CorruptState> {
        self.fixed().map(|bytes| i64::from_be_bytes(bytes) ^ i64::MIN)
    }
}

pub fn write_i256(out: &mut Vec<u8>, number: i256) {
    let bytes = number.to_be_bytes();
    let sign = if number.is_negative() { 0xff } else { 0 };
    let padding = bytes.windows(2).take_while(|pair| pair[0] == sign && (pair[1] ^ sign) < 0x80).count();
    varint::write_prefixed(out, &bytes[padding..]);
}

pub fn write_optional(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    match bytes {
        Some(bytes) => varint::write_prefixed(out, bytes),
        None => varint::write(out, -1),
    }
}

/// A key and its value.
pub type BoxedRow = (Box<[u8]>, Box<[u8]>);

/// Moves each whole row at the start of `bytes` to `rows`. A row is a key and a value, each behind its length.
pub fn take_rows(bytes: &mut Vec<u8>, rows: &mut Vec<BoxedRow>) {
    let mut reader = Reader(bytes);
    let mut left = reader.0.len();
    while let Ok(key) = reader.bytes()
        && let Ok(value) = reader.bytes()
    {
        rows.push((key.into(), value.into()));
        left = reader.0.len();
    }
    bytes.drain(..bytes.len() - left);
}

/// Returns bytes that sort as the numbers do.
pub fn sortable(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

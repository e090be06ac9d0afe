//! Reads Avro's primitives.

use super::error::{AvroError, Decoded};
use crate::wire::varint;

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    pub at: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], at: usize) -> Self {
        Self { bytes, at }
    }

    #[inline(always)]
    pub fn long(&mut self) -> Decoded<i64> {
        varint::read(self.bytes, &mut self.at).ok_or(AvroError::Truncated)
    }

    #[inline(always)]
    pub fn int(&mut self) -> Decoded<i32> {
        self.long()?.try_into().map_err(|_| AvroError::OutOfRange)
    }

    /// Skips a long. It does not work out the value if that ends within eight bytes.
    #[inline(always)]
    pub fn skip_long(&mut self) -> Decoded<()> {
        if let Some(word) = self.bytes.get(self.at..).and_then(<[u8]>::first_chunk) {
            let last_bytes = !u64::from_le_bytes(*word) & 0x8080_8080_8080_8080;
            if last_bytes != 0 {
                self.at += last_bytes.trailing_zeros() as usize / 8 + 1;
                return Ok(());
            }
        }
        self.long().map(drop)
    }

    /// Reads the index of an enum's symbol or a union's branch, and returns it with the choice that it names.
    #[inline(always)]
    pub fn pick<'c, T>(&mut self, choices: &'c [T]) -> Decoded<(usize, &'c T)> {
        let index = self.long()? as usize;
        Ok((index, choices.get(index).ok_or(AvroError::OutOfRange)?))
    }

    #[inline(always)]
    pub fn take(&mut self, length: usize) -> Decoded<&'a [u8]> {
        let taken = self.bytes.get(self.at..).and_then(|rest| rest.get(..length)).ok_or(AvroError::Truncated)?;
        self.at += length;
        Ok(taken)
    }

    #[inline(always)]
    pub fn fixed<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        self.take(N)?.first_chunk().copied().ok_or(AvroError::Truncated)
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Decoded<&'a [u8]> {
        // A negative length becomes one that no datum has.
        let length = self.long()? as usize;
        self.take(length)
    }

    #[inline(always)]
    pub fn text(&mut self) -> Decoded<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| AvroError::NotUtf8)
    }

    /// Returns the bytes that have been read from `start` on.
    #[inline]
    pub fn since(&self, start: usize) -> &'a [u8] {
        &self.bytes[start..self.at]
    }

    /// Returns the bytes from `start` on, read or not.
    #[inline]
    pub fn all_from(&self, start: usize) -> &'a [u8] {
        &self.bytes[start..]
    }

    pub fn rest(&mut self) -> Decoded<&'a [u8]> {
        self.take(self.bytes.len().saturating_sub(self.at))
    }

    /// Reads the header of a block of an array or map: its item count (0 marks the end), and its size if it has one.
    #[inline(always)]
    pub fn block(&mut self) -> Decoded<(u64, Option<i64>)> {
        let count = self.long()?;
        Ok((count.unsigned_abs(), if count < 0 { Some(self.long()?) } else { None }))
    }
}

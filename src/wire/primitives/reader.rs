//! A bounds-checked cursor over one message.

use std::ops::Range;

use super::{Malformed, Result, TopicId, TopicRef, varint};

/// The most array entries that one message may hold, over all its arrays. It bounds what a frame
/// of tiny entries can cost in memory, and is twice the partitions of the largest clusters.
pub const MAX_ENTRIES: usize = 4_000_000;

#[derive(Clone)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
    /// Whether this is a flexible version (KIP-482), which has varint lengths and ends each struct with tagged fields.
    flexible: bool,
    entries_left: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], flexible: bool) -> Self {
        Self { bytes, at: 0, flexible, entries_left: MAX_ENTRIES }
    }

    pub fn starting_at(mut self, at: usize) -> Self {
        self.at = at.min(self.bytes.len());
        self
    }

    pub fn with_entry_limit(mut self, limit: usize) -> Self {
        self.entries_left = limit;
        self
    }

    pub fn position(&self) -> usize {
        self.at
    }

    pub fn remaining(&self) -> usize {
        self.bytes.len() - self.at
    }

    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        let taken = self.bytes[self.at..].get(..length).ok_or(Malformed::Truncated)?;
        self.at += length;
        Ok(taken)
    }

    pub fn skip(&mut self, length: usize) -> Result<()> {
        self.take(length).map(drop)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let taken = *self.bytes[self.at..].first_chunk().ok_or(Malformed::Truncated)?;
        self.at += N;
        Ok(taken)
    }

    pub fn i8(&mut self) -> Result<i8> {
        self.fixed().map(i8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Result<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    pub fn topic_id(&mut self) -> Result<TopicId> {
        self.fixed()
    }

    pub fn topic(&mut self, by_id: bool) -> Result<TopicRef> {
        Ok(if by_id { TopicRef::Id(self.topic_id()?) } else { TopicRef::Name(self.string()?.into()) })
    }

    fn unsigned(&mut self) -> Result<usize> {
        let value = varint::read_unsigned(self.bytes, &mut self.at).ok_or(Malformed::Truncated)?;
        match u32::try_from(value) {
            Ok(value) => Ok(value as usize),
            Err(_) => Err(Malformed::Invalid("a length does not fit 32 bits")),
        }
    }

    /// Reads the length of a byte field or an array. `None` stands for null.
    pub fn length(&mut self) -> Result<Option<usize>> {
        Ok(if self.flexible { self.unsigned()?.checked_sub(1) } else { self.i32()?.try_into().ok() })
    }

    pub fn nullable_bytes(&mut self) -> Result<Option<&'a [u8]>> {
        self.length()?.map(|length| self.take(length)).transpose()
    }

    /// Reads a byte field, and returns the span of its contents. Null counts as empty.
    pub fn bytes_span(&mut self) -> Result<Range<usize>> {
        let length = self.nullable_bytes()?.map_or(0, <[u8]>::len);
        Ok(self.at - length..self.at)
    }

    /// Reads a string without checking that it is UTF-8, since clients put any bytes in their ids.
    pub fn raw_string(&mut self) -> Result<Option<&'a [u8]>> {
        let length = if self.flexible { self.length()? } else { self.i16()?.try_into().ok() };
        if length.is_some_and(|length| length > i16::MAX as usize) {
            return Err(Malformed::Invalid("a string is longer than 32,767 bytes"));
        }
        length.map(|length| self.take(length)).transpose()
    }

    pub fn skip_string(&mut self) -> Result<()> {
        self.raw_string().map(drop)
    }

    /// Reads a UTF-8 string. Null counts as empty.
    pub fn string(&mut self) -> Result<&'a str> {
        str::from_utf8(self.raw_string()?.unwrap_or_default()).map_err(|_| Malformed::Invalid("a name is not UTF-8"))
    }

    /// Calls `entry` for each entry of an array. Null counts as empty.
    pub fn each(&mut self, mut entry: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        let count = self.length()?.unwrap_or(0);
        if count > self.remaining() {
            return Err(Malformed::Invalid("an array count is larger than the frame that holds it"));
        }
        self.entries_left = (self.entries_left.checked_sub(count))
            .ok_or(Malformed::Invalid("its arrays hold more entries than the limit"))?;
        (0..count).try_for_each(|_| entry(self))
    }

    /// Reads an array of structs, and the tagged fields that end each.
    pub fn structs<T>(&mut self, mut entry: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut entries = Vec::new();
        self.each(|reader| {
            entries.push(entry(reader)?);
            reader.skip_tags()
        })?;
        Ok(entries)
    }

    pub fn skip_structs(&mut self, entry: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.structs(entry).map(drop)
    }

    pub fn tags(&mut self, mut field: impl FnMut(usize, &'a [u8]) -> Result<()>) -> Result<()> {
        if self.flexible {
            for _ in 0..self.unsigned()? {
                let tag = self.unsigned()?;
                let length = self.unsigned()?;
                field(tag, self.take(length)?)?;
            }
        }
        Ok(())
    }

    pub fn skip_tags(&mut self) -> Result<()> {
        self.tags(|_, _| Ok(()))
    }

    /// Calls `read`, and returns the span of the bytes that it consumed with its result.
    pub fn spanned<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Range<usize>, T)> {
        let start = self.at;
        let value = read(self)?;
        Ok((start..self.at, value))
    }
}

//! The records inside a batch, as views of its bytes.

use super::digest;
use crate::wire::primitives::varint;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Record<'a> {
    pub attributes: u8,
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

impl<'a> Record<'a> {
    /// Reads the record at `*at` and moves past it. Returns `None` if it is malformed.
    #[inline(always)]
    pub fn read(records: &'a [u8], at: &mut usize) -> Option<Self> {
        let bytes = field(records, at)??;
        let mut at = 1;
        Some(Self {
            attributes: *bytes.first()?,
            timestamp_delta: varint::read(bytes, &mut at)?,
            offset_delta: varint::read(bytes, &mut at)?.try_into().ok()?,
            key: field(bytes, &mut at)?,
            value: field(bytes, &mut at)?,
            headers: Headers::parse(&bytes[at..])?,
        })
    }

    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        let size = 1
            + varint::size(self.timestamp_delta)
            + varint::size(self.offset_delta.into())
            + field_size(self.key)
            + field_size(self.value)
            + self.headers.0.len();
        out.reserve(size + 5);
        varint::write(out, size as i64);
        out.push(self.attributes);
        varint::write(out, self.timestamp_delta);
        varint::write(out, self.offset_delta.into());
        write_field(out, self.key);
        write_field(out, self.value);
        if self.headers.is_empty() { out.push(0) } else { out.extend_from_slice(self.headers.0) }
    }

    /// Folds the key, value and headers into `seed`. Timestamps stay out: kafkajs stamps a batch
    /// anew each time it sends it.
    #[inline(always)]
    pub fn digest(&self, seed: u64) -> u64 {
        #[inline(always)]
        fn with(seed: u64, part: Option<&[u8]>) -> u64 {
            if let Some(bytes) = part { digest::fold(seed, bytes) } else { seed.wrapping_add(1) }
        }
        let seed = with(seed, self.key);
        let seed = with(seed, self.value);
        with(seed, (!self.headers.is_empty()).then_some(self.headers.0))
    }
}

pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// A record's headers as they were encoded: in order, with repeats, and with keys of any bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Headers<'a>(&'a [u8]);

impl Default for Headers<'_> {
    fn default() -> Self {
        Self(&[0])
    }
}

impl<'a> Headers<'a> {
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut at = 0;
        for _ in 0..u32::try_from(varint::read(bytes, &mut at)?).ok()? {
            field(bytes, &mut at)??;
            field(bytes, &mut at)?;
        }
        (at == bytes.len()).then_some(Self(bytes))
    }

    pub fn encode<'h>(headers: impl Iterator<Item = Header<'h>> + Clone, out: &mut Vec<u8>) {
        varint::write(out, headers.clone().count() as i64);
        for (key, value) in headers {
            varint::write_prefixed(out, key);
            write_field(out, value);
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Header<'a>> + Clone + use<'a> {
        let bytes = self.0;
        let mut at = 0;
        let count = varint::read(bytes, &mut at).unwrap_or(0);
        (0..count).map_while(move |_| Some((field(bytes, &mut at)??, field(bytes, &mut at)?)))
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        matches!(self.0, [0])
    }

    /// Returns the headers as they are encoded.
    #[inline(always)]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    /// Returns the value of the last header with this key.
    pub fn last(&self, key: &[u8]) -> Option<&'a [u8]> {
        self.iter().filter(|header| header.0 == key).last()?.1
    }
}

/// Reads a length-prefixed field. Returns `None` if it is malformed, and `Some(None)` if it is null.
#[inline(always)]
fn field<'a>(bytes: &'a [u8], at: &mut usize) -> Option<Option<&'a [u8]>> {
    let length = varint::read(bytes, at)?;
    if length == -1 {
        return Some(None);
    }
    let contents = bytes.get(*at..)?.get(..usize::try_from(length).ok()?)?;
    *at += contents.len();
    Some(Some(contents))
}

#[inline]
fn field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint::size(bytes.len() as i64) + bytes.len())
}

#[inline(always)]
fn write_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    match field {
        Some(bytes) => varint::write_prefixed(out, bytes),
        None => varint::write(out, -1),
    }
}

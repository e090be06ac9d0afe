//! Builds and patches frames without copying the records in them.

use std::ops::Range;

use bytes::Bytes;

use super::{TopicRef, varint};

/// Below this size, copying a piece is cheaper than one more entry in a vectored write.
const SHARED_PIECE: usize = 2048;

/// The capacity that a writer starts with. Most of what weir writes itself is shorter, so the buffer never grows.
const USUAL_SIZE: usize = 512;

/// A frame to be sent: its length, then its pieces.
pub struct Frame(Vec<Bytes>);

impl Frame {
    pub fn pieces(&self) -> &[Bytes] {
        &self.0
    }

    /// Returns a copy that does not keep the frame that it was cut from in memory.
    pub fn detached(self) -> Self {
        Self(vec![self.0.concat().into()])
    }

    #[cfg(test)]
    pub fn body(&self) -> Bytes {
        Bytes::from(self.0.concat()).slice(4..)
    }
}

impl From<Bytes> for Frame {
    fn from(body: Bytes) -> Self {
        Self(vec![Bytes::copy_from_slice(&(body.len() as u32).to_be_bytes()), body])
    }
}

pub struct Writer {
    pieces: Vec<Bytes>,
    tail: Vec<u8>,
    flexible: bool,
}

impl Writer {
    pub fn new(flexible: bool) -> Self {
        Self { pieces: Vec::new(), tail: Vec::with_capacity(USUAL_SIZE), flexible }
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.tail.extend_from_slice(bytes);
        self
    }

    pub fn shared(&mut self, bytes: Bytes) -> &mut Self {
        if bytes.len() < SHARED_PIECE {
            return self.raw(&bytes);
        }
        if !self.tail.is_empty() {
            self.pieces.push(std::mem::take(&mut self.tail).into());
        }
        self.pieces.push(bytes);
        self
    }

    pub fn i8(&mut self, value: i8) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i16(&mut self, value: i16) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i32(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn i64(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn unsigned(&mut self, value: usize) -> &mut Self {
        varint::write_unsigned(&mut self.tail, value as u64);
        self
    }

    /// Writes the length of a byte field or an array.
    pub fn length(&mut self, length: usize) -> &mut Self {
        if self.flexible { self.unsigned(length + 1) } else { self.i32(length as i32) }
    }

    /// Writes a string. Text beyond the protocol's 32,767 bytes is cut off.
    pub fn string(&mut self, text: &str) -> &mut Self {
        let text = &text[..text.floor_char_boundary(i16::MAX as usize)];
        if self.flexible {
            self.length(text.len());
        } else {
            self.i16(text.len() as i16);
        }
        self.raw(text.as_bytes())
    }

    pub fn nullable_string(&mut self, text: Option<&str>) -> &mut Self {
        match text {
            Some(text) => self.string(text),
            None if self.flexible => self.unsigned(0),
            None => self.i16(-1),
        }
    }

    pub fn topic(&mut self, topic: &TopicRef) -> &mut Self {
        match topic {
            TopicRef::Name(name) => self.string(name),
            TopicRef::Id(id) => self.raw(id),
        }
    }

    /// Writes a `Records` field made of these batches.
    pub fn records(&mut self, batches: &[Bytes]) -> &mut Self {
        self.length(batches.iter().map(Bytes::len).sum());
        for batch in batches {
            self.shared(batch.clone());
        }
        self
    }

    pub fn no_tags(&mut self) -> &mut Self {
        if self.flexible { self.unsigned(0) } else { self }
    }

    pub fn tags(&mut self, fields: &[(usize, Vec<u8>)]) -> &mut Self {
        self.unsigned(fields.len());
        for (tag, bytes) in fields {
            self.unsigned(*tag).unsigned(bytes.len()).raw(bytes);
        }
        self
    }

    pub fn into_vec(self) -> Vec<u8> {
        if self.pieces.is_empty() { self.tail } else { [self.pieces.concat(), self.tail].concat() }
    }

    pub fn into_frame(mut self) -> Frame {
        self.pieces.push(self.tail.into());
        let length: usize = self.pieces.iter().map(Bytes::len).sum();
        self.pieces.insert(0, Bytes::copy_from_slice(&(length as u32).to_be_bytes()));
        Frame(self.pieces)
    }
}

/// Copies a frame with some of its ranges replaced. Kafka's structs carry no lengths of their
/// own, so a field can change size with nothing around it to correct.
pub struct Patcher {
    original: Bytes,
    copied: usize,
    writer: Writer,
}

impl Patcher {
    pub fn new(original: Bytes, flexible: bool) -> Self {
        Self { original, copied: 0, writer: Writer::new(flexible) }
    }

    /// Leaves out `range`, and returns the writer for what replaces it. Ranges must ascend.
    pub fn replace(&mut self, range: Range<usize>) -> &mut Writer {
        let untouched = self.original.slice(self.copied..range.start);
        self.copied = range.end;
        self.writer.shared(untouched)
    }

    pub fn finish(mut self) -> Frame {
        if self.copied == 0 {
            return self.original.into();
        }
        self.writer.shared(self.original.slice(self.copied..));
        self.writer.into_frame()
    }
}

//! Decodes a message without trusting its counts.
//!
//! `kafka-protocol` sizes each array by the count before it. So a message is first decoded from a buffer that gives out
//! no number much larger than the bytes that are left. A false count fails that trial, with a small allocation.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;

use crate::wire::{Malformed, Result, varint};

/// Numbers up to this pass however few bytes are left. Confluent numbers its own tagged fields from 10,000.
const SMALL: usize = 1 << 16;

pub fn decode<M: Decodable>(bytes: &mut Bytes, version: i16) -> Result<M> {
    // The crate's own message may quote the frame.
    let malformed = |_| Malformed::Invalid("it does not fit its API and version");
    M::decode(&mut Trial(bytes.clone()), version).map_err(malformed)?;
    M::decode(bytes, version).map_err(malformed)
}

struct Trial(Bytes);

impl Trial {
    /// Returns a count that the bytes which are left cannot fill.
    fn bound(&self) -> usize {
        (self.0.len() + 1).max(SMALL)
    }
}

impl Buf for Trial {
    fn remaining(&self) -> usize {
        self.0.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.0.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }

    /// Cuts the number down, as it may be a count. The trial has no use for any other.
    fn try_get_i32(&mut self) -> std::result::Result<i32, TryGetError> {
        let bound = i32::try_from(self.bound()).unwrap_or(i32::MAX);
        Ok(self.0.try_get_i32()?.min(bound))
    }

    /// Refuses a large varint. The crate reads single bytes only for varints and booleans.
    fn try_get_u8(&mut self) -> std::result::Result<u8, TryGetError> {
        match varint::read_unsigned(&self.0, &mut 0) {
            Some(number) if number <= self.bound() as u64 => self.0.try_get_u8(),
            _ => Err(TryGetError { requested: self.bound(), available: self.0.len() }),
        }
    }
}

impl ByteBuf for Trial {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.0.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.0.split_to(size)
    }
}

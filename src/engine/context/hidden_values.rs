//! Copies of the hidden values that a record's key or headers may still hold.

use std::ops::Range;

use crate::codec::{Leaf, Scalar};
use crate::engine::errors::StepId;

/// The part of its record that a hidden value came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HiddenSource {
    /// A column of the value, or a header.
    Field,
    /// An enum's symbol, which a binary key holds as a number.
    Symbol,
    /// The whole key, or a part of it where the step hides all of it.
    Key,
    KeyField,
}

pub struct HiddenValue {
    pub row: u32,
    /// The step that hid it.
    pub at: StepId,
    pub source: HiddenSource,
    name: Range<usize>,
    value: Stored,
}

enum Stored {
    Text(Range<usize>),
    Bytes(Range<usize>),
    Fixed(Scalar<'static>),
}

#[derive(Default)]
pub struct HiddenValues {
    pub values: Vec<HiddenValue>,
    names: String,
    bytes: Vec<u8>,
}

impl HiddenValues {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Returns roughly how many bytes the copies take.
    pub fn size(&self) -> usize {
        size_of_val(&self.values[..]) + self.names.len() + self.bytes.len()
    }

    pub fn push(&mut self, at: StepId, source: HiddenSource, leaf: Leaf) {
        let mut store = |bytes: &[u8]| {
            self.bytes.extend_from_slice(bytes);
            self.bytes.len() - bytes.len()..self.bytes.len()
        };
        let value = match leaf.value {
            Scalar::Text(text) => Stored::Text(store(text)),
            Scalar::Bytes(bytes) => Stored::Bytes(store(bytes)),
            Scalar::Boolean(flag) => Stored::Fixed(Scalar::Boolean(flag)),
            Scalar::Integer(number) => Stored::Fixed(Scalar::Integer(number)),
            Scalar::Float(number) => Stored::Fixed(Scalar::Float(number)),
            Scalar::Decimal { unscaled, scale } => Stored::Fixed(Scalar::Decimal { unscaled, scale }),
        };
        self.names.push_str(leaf.name);
        let name = self.names.len() - leaf.name.len()..self.names.len();
        self.values.push(HiddenValue { row: leaf.row, at, source, name, value });
    }

    pub fn leaf(&self, hidden: &HiddenValue) -> Leaf<'_> {
        let value = match &hidden.value {
            Stored::Text(span) => Scalar::Text(&self.bytes[span.clone()]),
            Stored::Bytes(span) => Scalar::Bytes(&self.bytes[span.clone()]),
            Stored::Fixed(value) => *value,
        };
        Leaf { row: hidden.row, name: &self.names[hidden.name.clone()], value }
    }

    /// Adds the values of an Arrow stream's rows, as values of the record that holds the stream.
    pub fn add_to_row(&mut self, row: u32, inner: &Self) {
        for hidden in &inner.values {
            self.push(hidden.at, hidden.source, Leaf { row, ..inner.leaf(hidden) });
        }
    }
}

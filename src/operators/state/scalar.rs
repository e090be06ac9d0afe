//! The arguments of aggregates: single values out of Arrow arrays, and their stored form.

use std::borrow::Cow;
use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, StringArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, i256};

use crate::store::encoding::{CorruptState, Reader, write_i256};
use crate::wire::varint;

/// Which [`Scalar`] holds the values of a stored type. Integers, dates and times are all longs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScalarKind {
    Boolean,
    Long,
    Float,
    Double,
    Decimal,
    Bytes,
}

#[derive(Debug, Clone)]
pub enum Scalar<'a> {
    Boolean(bool),
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal(i256),
    Bytes(Cow<'a, [u8]>),
}

/// An Arrow array of a stored type, whose values can be read without a downcast for each.
pub struct Argument<'a> {
    values: Values<'a>,
    nulls: Option<&'a NullBuffer>,
}

enum Values<'a> {
    Boolean(&'a BooleanArray),
    Int(ScalarBuffer<i32>),
    Long(ScalarBuffer<i64>),
    Float(ScalarBuffer<f32>),
    Double(ScalarBuffer<f64>),
    Decimal128(ScalarBuffer<i128>),
    Decimal256(ScalarBuffer<i256>),
    Text(&'a StringArray),
    Bytes(&'a BinaryArray),
}

impl ScalarKind {
    pub fn of(data_type: &DataType) -> Self {
        match data_type {
            DataType::Boolean => Self::Boolean,
            DataType::Float32 => Self::Float,
            DataType::Float64 => Self::Double,
            DataType::Utf8 | DataType::Binary => Self::Bytes,
            decimal if decimal.is_decimal() => Self::Decimal,
            _ => Self::Long,
        }
    }
}

impl Scalar<'_> {
    /// Reads a value in Avro's binary encoding.
    pub fn read(kind: ScalarKind, reader: &mut Reader) -> Result<Scalar<'static>, CorruptState> {
        Ok(match kind {
            ScalarKind::Boolean => Scalar::Boolean(reader.fixed()? != [0]),
            ScalarKind::Long => Scalar::Long(reader.long()?),
            ScalarKind::Float => Scalar::Float(f32::from_le_bytes(reader.fixed()?)),
            ScalarKind::Double => Scalar::Double(reader.double()?),
            ScalarKind::Decimal => Scalar::Decimal(reader.i256()?),
            ScalarKind::Bytes => Scalar::Bytes(reader.bytes()?.to_vec().into()),
        })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Boolean(flag) => out.push((*flag).into()),
            Self::Long(number) => varint::write(out, *number),
            Self::Float(number) => out.extend(number.to_le_bytes()),
            Self::Double(number) => out.extend(number.to_le_bytes()),
            Self::Decimal(number) => write_i256(out, *number),
            Self::Bytes(bytes) => varint::write_prefixed(out, bytes),
        }
    }

    /// Orders two values of one kind. Floats have IEEE 754's total order.
    #[inline]
    pub fn compare(&self, other: &Scalar) -> Ordering {
        match (self, other) {
            (Self::Boolean(one), Scalar::Boolean(other)) => one.cmp(other),
            (Self::Long(one), Scalar::Long(other)) => one.cmp(other),
            (Self::Float(one), Scalar::Float(other)) => one.total_cmp(other),
            (Self::Double(one), Scalar::Double(other)) => one.total_cmp(other),
            (Self::Decimal(one), Scalar::Decimal(other)) => one.cmp(other),
            (Self::Bytes(one), Scalar::Bytes(other)) => one[..].cmp(other),
            _ => Ordering::Equal,
        }
    }

    pub fn into_owned(self) -> Scalar<'static> {
        match self {
            Self::Boolean(flag) => Scalar::Boolean(flag),
            Self::Long(number) => Scalar::Long(number),
            Self::Float(number) => Scalar::Float(number),
            Self::Double(number) => Scalar::Double(number),
            Self::Decimal(number) => Scalar::Decimal(number),
            Self::Bytes(bytes) => Scalar::Bytes(bytes.into_owned().into()),
        }
    }
}

impl<'a> Argument<'a> {
    /// Wraps an array. Only a damaged manifest can give it a type that is not stored.
    pub fn new(array: &'a ArrayRef) -> Result<Self, CorruptState> {
        let values = match array.data_type() {
            DataType::Boolean => Values::Boolean(array.as_boolean()),
            DataType::Int32 | DataType::Date32 | DataType::Time32(_) => Values::Int(natives(array)),
            DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..) => Values::Long(natives(array)),
            DataType::Float32 => Values::Float(natives(array)),
            DataType::Float64 => Values::Double(natives(array)),
            DataType::Decimal128(..) => Values::Decimal128(natives(array)),
            DataType::Decimal256(..) => Values::Decimal256(natives(array)),
            DataType::Utf8 => Values::Text(array.as_string()),
            DataType::Binary => Values::Bytes(array.as_binary()),
            _ => return Err(CorruptState),
        };
        Ok(Self { values, nulls: array.nulls() })
    }

    /// Returns the value at an index, unless it is null.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Scalar<'a>> {
        if self.nulls.is_some_and(|nulls| nulls.is_null(index)) {
            return None;
        }
        Some(match &self.values {
            Values::Boolean(array) => Scalar::Boolean(array.value(index)),
            Values::Int(values) => Scalar::Long(values[index].into()),
            Values::Long(values) => Scalar::Long(values[index]),
            Values::Float(values) => Scalar::Float(values[index]),
            Values::Double(values) => Scalar::Double(values[index]),
            Values::Decimal128(values) => Scalar::Decimal(i256::from_i128(values[index])),
            Values::Decimal256(values) => Scalar::Decimal(values[index]),
            Values::Text(array) => Scalar::Bytes(array.value(index).as_bytes().into()),
            Values::Bytes(array) => Scalar::Bytes(array.value(index).into()),
        })
    }
}

/// Returns the values of a primitive array whose native type is `T`.
fn natives<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

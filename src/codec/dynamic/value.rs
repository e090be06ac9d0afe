//! A value whose type is known only at run time.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;

use super::{avro, json, protobuf_read};
use crate::codec::CodecError;
use crate::schema::model::Unit;

pub const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// The most items that are decoded at once. A few bytes can stand for very many.
const MAX_ITEMS: usize = 1 << 20;

const MAX_DECIMAL_BYTES: usize = 64;
const MAX_DECIMAL_SCALE: u64 = 1000;

pub(super) const UNFIT: CodecError = CodecError::Encode("it is not of the type that the schema declares");

/// It has no `Debug`, so that no message can quote it.
#[derive(Clone)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Decimal(Rc<BigDecimal>),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// Nanoseconds since 1970, and the unit of the Avro column that it is read from.
    Timestamp(i128, Option<Unit>),
    /// Nanoseconds.
    Duration(i128),
    List(Rc<Vec<Value<'a>>>),
    Map(Rc<Entries<'a>>),
    Record(Record<'a>),
    /// The name of a type.
    Type(&'static str),
}

pub type Entries<'a> = BTreeMap<Key<'a>, Value<'a>>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key<'a> {
    Bool(bool),
    Integer(i128),
    Text(Cow<'a, str>),
}

/// A record, a message or an object that is still encoded.
#[derive(Clone)]
pub enum Record<'a> {
    Avro(avro::Record<'a>),
    Protobuf(protobuf_read::Message<'a>),
    Json(&'a str),
}

pub fn nanos_in(unit: Unit) -> i128 {
    match unit {
        Unit::Millis => 1_000_000,
        Unit::Micros => 1_000,
        Unit::Nanos => 1,
    }
}

impl<'a> Value<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn list(items: Vec<Self>) -> Self {
        Self::List(Rc::new(items))
    }

    /// Makes a decimal of an unscaled value in big-endian two's complement, unless that is too large to compute with.
    pub fn decimal(unscaled: &[u8], scale: i64) -> Option<Self> {
        let fits = unscaled.len() <= MAX_DECIMAL_BYTES;
        Self::of_decimal(fits.then(|| BigDecimal::new(BigInt::from_signed_bytes_be(unscaled), scale))?)
    }

    /// Returns `None` for a decimal that is too large to compute with.
    pub fn of_decimal(decimal: BigDecimal) -> Option<Self> {
        let (unscaled, scale) = decimal.as_bigint_and_scale();
        let fits = unscaled.bits() <= 8 * MAX_DECIMAL_BYTES as u64 && scale.unsigned_abs() <= MAX_DECIMAL_SCALE;
        fits.then(|| Self::Decimal(Rc::new(decimal)))
    }

    pub fn as_integer(&self) -> Option<i128> {
        match self {
            Self::Int(number) => Some((*number).into()),
            Self::Uint(number) => Some((*number).into()),
            _ => None,
        }
    }

    /// Returns a double, or the nearest one to an integer.
    pub fn as_double(&self) -> Option<f64> {
        if let Self::Double(number) = self { Some(*number) } else { Some(self.as_integer()? as f64) }
    }

    pub fn to_key(&self) -> Option<Key<'a>> {
        match self {
            Self::Bool(flag) => Some(Key::Bool(*flag)),
            Self::Text(text) => Some(Key::Text(text.clone())),
            other => other.as_integer().map(Key::Integer),
        }
    }

    /// Returns the entries of a map or the fields of a record, and `None` for any other value.
    pub fn entries(&self) -> Result<Option<Rc<Entries<'a>>>, CodecError> {
        Ok(Some(match self {
            Self::Map(entries) => entries.clone(),
            Self::Record(Record::Avro(record)) => Rc::new(record.entries()?),
            Self::Record(Record::Protobuf(message)) => Rc::new(message.entries()?),
            Self::Record(Record::Json(object)) => Rc::new(json::entries(object)?),
            _ => return Ok(None),
        }))
    }
}

impl<'a> Key<'a> {
    pub fn to_value(&self) -> Value<'a> {
        match self {
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Integer(number) => i64::try_from(*number).map_or(Value::Uint(*number as u64), Value::Int),
            Self::Text(text) => Value::Text(text.clone()),
        }
    }

    pub(super) fn name(&self) -> Result<&str, CodecError> {
        if let Self::Text(name) = self { Ok(name) } else { Err(CodecError::Encode("a key is not a string")) }
    }
}

impl<'a> Record<'a> {
    /// Decodes one field. Returns `None` if there is none of that name.
    pub fn get(&self, name: &str) -> Result<Option<Value<'a>>, CodecError> {
        match self {
            Self::Avro(record) => record.get(name),
            Self::Protobuf(message) => message.get(name),
            Self::Json(object) => json::get(object, name),
        }
    }

    /// Returns whether it has a field. A message has only those that are set.
    pub fn has(&self, name: &str) -> Result<bool, CodecError> {
        match self {
            Self::Avro(record) => Ok(record.has(name)),
            Self::Protobuf(message) => message.has(name),
            Self::Json(object) => Ok(json::has(object, name)),
        }
    }

    /// Returns how many bytes it takes, encoded.
    pub fn size(&self) -> usize {
        match self {
            Self::Avro(record) => record.size(),
            Self::Protobuf(message) => message.size(),
            Self::Json(object) => object.len(),
        }
    }
}

/// Counts the items that one read has decoded.
#[derive(Default)]
pub(super) struct ItemCount(usize);

impl ItemCount {
    pub fn add(&mut self) -> Result<(), CodecError> {
        self.0 += 1;
        if self.0 > MAX_ITEMS {
            Err(CodecError::Undecodable("a column has over 1,048,576 items".into()))
        } else {
            Ok(())
        }
    }
}

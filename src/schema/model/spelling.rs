//! The forms that the JSON of Avro, Protobuf and Connect has for a value, beside the one that weir writes.

use std::sync::Arc;

use super::{Kind, Logical, Schema, Type, Unit};

/// The other form in which JSON may hold the values of a type.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Spelling {
    /// There is no other form.
    Plain,
    /// Avro's bytes or fixed, which may be a string with a code point for each byte.
    Avro,
    /// Avro's bytes or fixed, which the config says are always code points.
    CodePoints,
    /// A logical type of Connect. A decimal is written as the Base64 of its unscaled value, and a time as an integer.
    Connect,
    /// A scalar of Protobuf. A number may stand in a string, and a timestamp may be in any year.
    Protobuf,
    /// An enum of Protobuf, with the number of each symbol. An open one takes other numbers too.
    Numbered { numbers: Arc<[i32]>, is_open: bool },
    /// A `google.protobuf.Duration`, which may be a string such as `"2.5s"`.
    Duration,
    /// The `seconds` of a duration's string.
    Seconds,
    /// The `nanos` of a duration's string.
    Nanos,
    /// A `google.protobuf.FieldMask`, which may be a string such as `"id,homeAddress.city"`.
    FieldMask,
    /// The `paths` of a field mask's string.
    Paths,
}

impl Spelling {
    /// Returns whether the type is a record that may be one string, from which each field reads its part.
    pub fn is_string_record(&self) -> bool {
        matches!(self, Self::Duration | Self::FieldMask)
    }

    /// Returns whether a JSON value is such a record's string. A duration without its `s` would read as each field.
    pub fn is_whole_string(&self, json: &str) -> bool {
        match self {
            Self::Duration | Self::Seconds | Self::Nanos => json.ends_with("s\""),
            Self::FieldMask | Self::Paths => json.starts_with('"'),
            _ => false,
        }
    }

    /// Returns whether the type is that of a field of such a record.
    pub fn is_string_part(&self) -> bool {
        matches!(self, Self::Seconds | Self::Nanos | Self::Paths)
    }
}

/// The type that holds a time beyond the years 1678 to 2261, which are all that nanoseconds reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FarTime {
    Micros,
    /// Text keeps every digit. Only the Protobuf codec reads a timestamp so.
    Text,
}

impl Schema {
    /// Returns the schema for JSON in which Avro's bytes are always code points.
    pub fn with_code_points(&self) -> Arc<Self> {
        let mut schema = self.clone();
        for ty in schema.types.iter_mut().filter(|ty| ty.spelling == Spelling::Avro) {
            ty.spelling = Spelling::CodePoints;
        }
        Arc::new(schema)
    }

    /// Returns the schema with `far` in place of Protobuf's timestamps, or `None` if it has none.
    pub fn with_far_times(&self, far: FarTime) -> Option<Arc<Self>> {
        let is_timestamp = |ty: &Type| ty.spelling == Spelling::Protobuf && matches!(ty.logical, Logical::Timestamp(_));
        let mut schema = self.types.iter().any(is_timestamp).then(|| self.clone())?;
        for ty in schema.types.iter_mut().filter(|ty| is_timestamp(ty)) {
            (ty.kind, ty.logical) = match far {
                FarTime::Micros => (Kind::Long, Logical::Timestamp(Unit::Micros)),
                FarTime::Text => (Kind::String, Logical::None),
            };
        }
        Some(Arc::new(schema))
    }
}

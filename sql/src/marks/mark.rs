//! A mark in a field's metadata. This needs only Arrow, so that the fuzzers can compile it without DataFusion.

use arrow::datatypes::{DataType, Field, FieldRef};

const KEY: &str = "weir.mark";

/// What a field of a struct, or the item of a list, stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    /// Values of several types, as their JSON text.
    Json,
    /// A record inside itself, which reads as null.
    Recursion,
}

impl Mark {
    fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Recursion => "recursion",
        }
    }

    pub fn set_on(self, field: &mut Field) {
        field.metadata_mut().insert(KEY.to_owned(), self.name().to_owned());
    }

    #[inline]
    pub fn is_on(self, field: &Field) -> bool {
        field.metadata().get(KEY).is_some_and(|name| name == self.name())
    }

    pub(crate) fn is_inside(self, data_type: &DataType) -> bool {
        let is_on_or_inside = |field: &FieldRef| self.is_on(field) || self.is_inside(field.data_type());
        match data_type {
            DataType::List(item) | DataType::Map(item, _) => is_on_or_inside(item),
            DataType::Struct(fields) => fields.iter().any(is_on_or_inside),
            _ => false,
        }
    }
}

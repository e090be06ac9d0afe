//! The builder that the codecs of all formats read values into.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, ListArray, MapArray, NullArray, NullBufferBuilder, PrimitiveArray,
    StringBuilder, StructArray, downcast_primitive,
};
use arrow::buffer::{MutableBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

/// Builds an array of a type that `arrow_type` gave. A codec matches on `values` and appends to them directly, so no
/// value costs a dynamic call.
pub struct ColumnBuilder {
    pub data_type: DataType,
    pub values: Values,
    /// The validity of fixed-width and nested values. Arrow's own builders keep theirs.
    pub validity: NullBufferBuilder,
    /// The bytes that a row takes even if it is null.
    pub row_cost: usize,
}

pub enum Values {
    /// The length of a column that has only nulls.
    Null(usize),
    Boolean(BooleanBuilder),
    Text(StringBuilder),
    Binary(BinaryBuilder),
    Fixed {
        bytes: MutableBuffer,
        width: usize,
    },
    /// A list's items, or a map's keys and values.
    Repeated {
        ends: Vec<i32>,
        keys: Option<StringBuilder>,
        items: Box<ColumnBuilder>,
    },
    Struct(Vec<ColumnBuilder>),
}

impl ColumnBuilder {
    pub fn new(data_type: &DataType, rows: usize) -> Self {
        let repeated =
            |keys, item: &DataType| Values::Repeated { ends: vec![0], keys, items: Box::new(Self::new(item, 0)) };
        let values = match data_type {
            DataType::Boolean => Values::Boolean(BooleanBuilder::with_capacity(rows)),
            DataType::Utf8 => Values::Text(StringBuilder::with_capacity(rows, rows * 16)),
            DataType::Binary => Values::Binary(BinaryBuilder::with_capacity(rows, rows * 16)),
            DataType::List(item) => repeated(None, item.data_type()),
            DataType::Map(entries, _) if let DataType::Struct(entry) = entries.data_type() => {
                repeated(Some(StringBuilder::with_capacity(0, 0)), entry[1].data_type())
            }
            DataType::Struct(fields) => {
                Values::Struct(fields.iter().map(|field| Self::new(field.data_type(), 0)).collect())
            }
            other => match other.primitive_width() {
                Some(width) => Values::Fixed { bytes: MutableBuffer::new(rows * width), width },
                None => Values::Null(0),
            },
        };
        let row_cost = match &values {
            Values::Fixed { width, .. } => *width,
            Values::Struct(members) => 1 + members.iter().map(|member| member.row_cost).sum::<usize>(),
            _ => size_of::<i32>(),
        };
        Self { data_type: data_type.clone(), values, validity: NullBufferBuilder::new(rows), row_cost }
    }

    pub fn append_null(&mut self) {
        match &mut self.values {
            Values::Null(length) => return *length += 1,
            Values::Boolean(builder) => return builder.append_null(),
            Values::Text(builder) => return builder.append_null(),
            Values::Binary(builder) => return builder.append_null(),
            Values::Fixed { bytes, width } => bytes.extend_zeros(*width),
            Values::Repeated { ends, .. } => ends.push(ends[ends.len() - 1]),
            Values::Struct(members) => {
                for member in members {
                    member.append_null();
                }
            }
        }
        self.validity.append_null();
    }

    /// Appends an integer, a boolean, or the bits of a float. A column of any other type gets a null.
    #[inline]
    pub fn append_number(&mut self, number: i64) {
        match &mut self.values {
            Values::Fixed { bytes, width: 8 } => bytes.push(number),
            Values::Fixed { bytes, width: 4 } => bytes.push(number as i32),
            Values::Boolean(builder) => return builder.append_value(number != 0),
            _ => return self.append_null(),
        }
        self.validity.append_non_null();
    }

    pub fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        let length = self.validity.len();
        let nulls = self.validity.finish();
        let mismatch = || ArrowError::SchemaError("the column's type does not come from a schema's type".to_owned());
        Ok(match (self.values, self.data_type) {
            (Values::Null(length), _) => Arc::new(NullArray::new(length)),
            (Values::Boolean(mut builder), _) => Arc::new(builder.finish()),
            (Values::Text(mut builder), _) => Arc::new(builder.finish()),
            (Values::Binary(mut builder), _) => Arc::new(builder.finish()),
            (Values::Fixed { bytes, .. }, data_type) => {
                macro_rules! typed {
                    ($type:ty) => {
                        Arc::new(PrimitiveArray::<$type>::try_new(bytes.into(), nulls)?.with_data_type(data_type))
                    };
                }
                downcast_primitive! {
                    data_type => (typed),
                    _ => return Err(mismatch()),
                }
            }
            (Values::Repeated { ends, items, .. }, DataType::List(item)) => {
                Arc::new(ListArray::try_new(item, OffsetBuffer::new(ends.into()), items.finish()?, nulls)?)
            }
            (Values::Repeated { ends, keys: Some(mut keys), items }, DataType::Map(entry, sorted)) => {
                let DataType::Struct(fields) = entry.data_type().clone() else { return Err(mismatch()) };
                let entries = StructArray::try_new(fields, vec![Arc::new(keys.finish()), items.finish()?], None)?;
                Arc::new(MapArray::try_new(entry, OffsetBuffer::new(ends.into()), entries, nulls, sorted)?)
            }
            (Values::Struct(members), DataType::Struct(fields)) => {
                let members = members.into_iter().map(Self::finish).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new_with_length(fields, members, nulls, length)?)
            }
            _ => return Err(mismatch()),
        })
    }
}

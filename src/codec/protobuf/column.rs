//! An Arrow array in the making.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryBuilder, BooleanBuilder, ListArray, MapArray, NullArray, NullBufferBuilder,
    StringBuilder, StructArray, make_array,
};
use arrow::buffer::{MutableBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

pub struct Column {
    pub data_type: DataType,
    pub values: Values,
    /// For fixed-width and nested values; Arrow's own builders keep theirs.
    pub validity: NullBufferBuilder,
    /// What a row takes even if it is null.
    pub row_cost: usize,
}

pub enum Values {
    Null(usize),
    Boolean(BooleanBuilder),
    Text(StringBuilder),
    Binary(BinaryBuilder),
    Four(MutableBuffer),
    Eight(MutableBuffer),
    /// A list's items, or a map's keys and values.
    Repeated {
        ends: Vec<i32>,
        keys: Option<StringBuilder>,
        items: Box<Column>,
    },
    Struct(Vec<Column>),
}

impl Column {
    pub fn new(data_type: &DataType, rows: usize) -> Self {
        let repeated =
            |keys, item: &DataType| Values::Repeated { ends: vec![0], keys, items: Box::new(Self::new(item, 0)) };
        let values = match (data_type, data_type.primitive_width()) {
            (_, Some(4)) => Values::Four(MutableBuffer::new(rows * 4)),
            (_, Some(8)) => Values::Eight(MutableBuffer::new(rows * 8)),
            (DataType::Boolean, _) => Values::Boolean(BooleanBuilder::with_capacity(rows)),
            (DataType::Utf8, _) => Values::Text(StringBuilder::with_capacity(rows, rows * 16)),
            (DataType::Binary, _) => Values::Binary(BinaryBuilder::with_capacity(rows, rows * 16)),
            (DataType::List(item), _) => repeated(None, item.data_type()),
            (DataType::Map(entries, _), _) if let DataType::Struct(entry) = entries.data_type() => {
                repeated(Some(StringBuilder::with_capacity(0, 0)), entry[1].data_type())
            }
            (DataType::Struct(fields), _) => {
                Values::Struct(fields.iter().map(|field| Self::new(field.data_type(), 0)).collect())
            }
            _ => Values::Null(0),
        };
        let row_cost = match &values {
            Values::Eight(_) => 8,
            Values::Struct(members) => 1 + members.iter().map(|member| member.row_cost).sum::<usize>(),
            _ => 4,
        };
        Self { data_type: data_type.clone(), values, validity: NullBufferBuilder::new(rows), row_cost }
    }

    pub fn push_null(&mut self) {
        match &mut self.values {
            Values::Null(length) => return *length += 1,
            Values::Boolean(builder) => return builder.append_null(),
            Values::Text(builder) => return builder.append_null(),
            Values::Binary(builder) => return builder.append_null(),
            Values::Four(bytes) => bytes.push(0_i32),
            Values::Eight(bytes) => bytes.push(0_i64),
            Values::Repeated { ends, .. } => ends.push(ends[ends.len() - 1]),
            Values::Struct(members) => members.iter_mut().for_each(Self::push_null),
        }
        self.validity.append_null();
    }

    /// An integer, a boolean, or the bits of a float.
    #[inline]
    pub fn push_number(&mut self, number: i64) {
        match &mut self.values {
            Values::Eight(bytes) => bytes.push(number),
            Values::Four(bytes) => bytes.push(number as i32),
            Values::Boolean(builder) => return builder.append_value(number != 0),
            _ => return self.push_null(),
        }
        self.validity.append_non_null();
    }

    pub fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        let (length, nulls) = (self.validity.len(), self.validity.finish());
        let mismatch = || ArrowError::SchemaError("the column's type does not come from a Protobuf type".to_owned());
        Ok(match (self.values, self.data_type) {
            (Values::Boolean(mut builder), _) => Arc::new(builder.finish()),
            (Values::Text(mut builder), _) => Arc::new(builder.finish()),
            (Values::Binary(mut builder), _) => Arc::new(builder.finish()),
            (Values::Four(bytes) | Values::Eight(bytes), data_type) => {
                make_array(ArrayData::builder(data_type).len(length).add_buffer(bytes.into()).nulls(nulls).build()?)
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
            (Values::Null(length), _) => Arc::new(NullArray::new(length)),
            _ => return Err(mismatch()),
        })
    }
}

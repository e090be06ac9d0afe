//! Builds an Arrow array from the values that the scanner found.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryBuilder, BooleanBuilder, ListArray, MapArray, NullArray, NullBufferBuilder,
    StringBuilder, StructArray, make_array,
};
use arrow::buffer::{MutableBuffer, OffsetBuffer};
use arrow::datatypes::DataType;

use super::scalar::{self, Scalar, Scratch};
use super::syntax::{Members, byte, distinct_members, items};
use super::typed::{Defaults, branch_value, field_named, with_fields};
use super::{Checked, Problem, spend};
use crate::schema::json::other_keys::OtherKeys;
use crate::schema::model::{Field, Kind, Schema, TypeId};

/// Builds an array of a type that `arrow_type` gave, from values of the type that it was given.
pub struct ColumnBuilder<'a> {
    data_type: DataType,
    values: Values<'a>,
    /// For fixed-width and nested values; Arrow's own builders keep theirs.
    validity: NullBufferBuilder,
    /// What a row takes even if it is null.
    row_cost: usize,
}

enum Values<'a> {
    Null(usize),
    Boolean(BooleanBuilder),
    Text(StringBuilder),
    Binary(BinaryBuilder),
    Fixed { bytes: MutableBuffer, width: usize },
    List { ends: Vec<i32>, items: Box<ColumnBuilder<'a>> },
    Map { ends: Vec<i32>, keys: StringBuilder, values: Box<ColumnBuilder<'a>>, entries: Members<'a> },
    Struct { members: Vec<ColumnBuilder<'a>>, given: Vec<Option<&'a str>> },
}

/// A value that cannot be read becomes null and leaves its problem here, so that every child keeps its length.
pub struct Reading<'a> {
    defaults: &'a Defaults,
    pub room: usize,
    problem: Option<Problem>,
    scratch: Scratch,
}

impl<'a> Reading<'a> {
    pub fn new(defaults: &'a Defaults, room: usize) -> Self {
        // Arrow's offsets have 31 bits.
        Self { defaults, room: room.min(i32::MAX as usize), problem: None, scratch: Scratch::default() }
    }
}

impl<'a> ColumnBuilder<'a> {
    pub fn new(data_type: &DataType, rows: usize) -> Self {
        let values = match data_type {
            DataType::Boolean => Values::Boolean(BooleanBuilder::with_capacity(rows)),
            DataType::Utf8 => Values::Text(StringBuilder::with_capacity(rows, rows * 16)),
            DataType::Binary => Values::Binary(BinaryBuilder::with_capacity(rows, rows * 16)),
            DataType::List(item) => Values::List { ends: vec![0], items: Box::new(Self::new(item.data_type(), 0)) },
            DataType::Map(entries, _) if let DataType::Struct(entry) = entries.data_type() => {
                let (keys, values) = (StringBuilder::with_capacity(0, 0), Box::new(Self::new(entry[1].data_type(), 0)));
                Values::Map { ends: vec![0], keys, values, entries: Vec::new() }
            }
            DataType::Struct(fields) => Values::Struct {
                members: fields.iter().map(|field| Self::new(field.data_type(), 0)).collect(),
                given: vec![None; fields.len()],
            },
            other => match other.primitive_width() {
                Some(width) => Values::Fixed { bytes: MutableBuffer::new(rows * width), width },
                None => Values::Null(0),
            },
        };
        let row_cost = match &values {
            Values::Fixed { width, .. } => *width,
            Values::Struct { members, .. } => 1 + members.iter().map(|member| member.row_cost).sum::<usize>(),
            _ => size_of::<i32>(),
        };
        Self { data_type: data_type.clone(), values, validity: NullBufferBuilder::new(rows), row_cost }
    }

    /// Adds one row, also when the value is unusable. With no type, the value must be null.
    /// Once room has run out, the builder is of no use.
    #[inline]
    pub fn append(
        &mut self,
        schema: &Schema,
        ty: Option<TypeId>,
        json: &'a str,
        reading: &mut Reading<'a>,
    ) -> Checked<()> {
        spend(&mut reading.room, self.row_cost)?;
        match ty {
            Some(ty) => self.read(schema, ty, json, reading)?,
            None if json == "null" => self.append_null(),
            None => self.refuse(Problem::WrongType, reading),
        }
        reading.problem.take().map_or(Ok(()), Err)
    }

    fn append_null(&mut self) {
        match &mut self.values {
            Values::Null(length) => return *length += 1,
            Values::Boolean(builder) => return builder.append_null(),
            Values::Text(builder) => return builder.append_null(),
            Values::Binary(builder) => return builder.append_null(),
            Values::Fixed { bytes, width } => bytes.extend_zeros(*width),
            Values::List { ends, .. } | Values::Map { ends, .. } => ends.push(ends[ends.len() - 1]),
            Values::Struct { members, .. } => members.iter_mut().for_each(Self::append_null),
        }
        self.validity.append_null();
    }

    #[cold]
    fn refuse(&mut self, problem: Problem, reading: &mut Reading) {
        reading.problem.get_or_insert(problem);
        self.append_null();
    }

    /// Fails only for lack of room.
    fn read(&mut self, schema: &Schema, ty: TypeId, json: &'a str, reading: &mut Reading<'a>) -> Checked<()> {
        let first = byte(json.as_bytes(), 0);
        if first == b'n' {
            self.append_null();
            return Ok(());
        }
        match (&schema[ty].kind, first, &mut self.values) {
            (Kind::Union(_), ..) => return self.read_union(schema, ty, json, reading),
            // A record inside itself.
            (Kind::Record(_), _, Values::Null(length)) => {
                *length += 1;
                return Ok(());
            }
            (Kind::Array(item), b'[', Values::List { ends, items: builder }) => {
                let mut end = ends[ends.len() - 1];
                for json in items(json) {
                    spend(&mut reading.room, builder.row_cost)?;
                    builder.read(schema, *item, json, reading)?;
                    end += 1;
                }
                ends.push(end);
            }
            (Kind::Map(inner), b'{', Values::Map { .. }) => {
                return self.read_entries(schema, *inner, json, &[], reading);
            }
            (Kind::Record(fields), b'{', Values::Struct { members, given }) if fields.len() == members.len() => {
                let others = fields.last().filter(|field| field.detail.get::<OtherKeys>().is_some());
                let fields = &fields[..fields.len() - usize::from(others.is_some())];
                if let Some((others, builder)) = others.zip(members.last_mut()) {
                    let values = schema.value_branches(&others.ty).flat_map(|map| schema[map].children()).next();
                    builder.read_entries(schema, values.unwrap_or(others.ty), json, fields, reading)?;
                }
                with_fields(fields, json)
                    .for_each(|(index, json)| index.into_iter().for_each(|index| given[index] = Some(json)));
                for (index, (field, member)) in fields.iter().zip(members).enumerate() {
                    let json = match given[index].take() {
                        Some(json) => json,
                        None if field.default.is_some() => reading.defaults.of(ty, index),
                        None => "null",
                    };
                    member.read(schema, field.ty, json, reading)?;
                }
            }
            _ => {
                match scalar::read(&schema[ty], json, &mut reading.scratch)
                    .and_then(|scalar| self.push(scalar, &mut reading.room))
                {
                    Err(Problem::OutOfMemory) => return Err(Problem::OutOfMemory),
                    Err(problem) => self.refuse(problem, reading),
                    Ok(()) => {}
                }
                return Ok(());
            }
        }
        self.validity.append_non_null();
        Ok(())
    }

    /// Reads the members of an object that are not `declared`, as a map with values of type `ty`.
    fn read_entries(
        &mut self,
        schema: &Schema,
        ty: TypeId,
        object: &'a str,
        declared: &[Field],
        reading: &mut Reading<'a>,
    ) -> Checked<()> {
        let Values::Map { ends, keys, values, entries } = &mut self.values else {
            self.refuse(Problem::WrongType, reading);
            return Ok(());
        };
        distinct_members(object, entries);
        entries.retain(|(key, _)| field_named(declared, key).is_none());
        for (key, json) in entries.iter() {
            spend(&mut reading.room, size_of::<i32>() + key.len() + values.row_cost)?;
            keys.append_value(key);
            values.read(schema, ty, json, reading)?;
        }
        ends.push(ends[ends.len() - 1] + entries.len() as i32);
        self.validity.append_non_null();
        Ok(())
    }

    fn read_union(&mut self, schema: &Schema, union: TypeId, json: &'a str, reading: &mut Reading<'a>) -> Checked<()> {
        match (branch_value(schema, union, json, &mut reading.scratch), &mut self.values) {
            (None, _) => self.refuse(Problem::WrongType, reading),
            (Some((branch, json)), Values::Struct { members, .. }) if schema.value_branches(&union).count() > 1 => {
                for (candidate, member) in schema.value_branches(&union).zip(members) {
                    member.read(schema, candidate, if candidate == branch { json } else { "null" }, reading)?;
                }
                self.validity.append_non_null();
            }
            (Some((branch, json)), _) => self.read(schema, branch, json, reading)?,
        }
        Ok(())
    }

    #[inline]
    fn push(&mut self, scalar: Scalar, room: &mut usize) -> Checked<()> {
        match (scalar, &mut self.values) {
            (Scalar::Boolean(value), Values::Boolean(builder)) => {
                builder.append_value(value);
                return Ok(());
            }
            (Scalar::Text(text), Values::Text(builder)) => {
                return spend(room, text.len()).map(|()| builder.append_value(text));
            }
            (Scalar::Bytes(bytes), Values::Binary(builder)) => {
                return spend(room, bytes.len()).map(|()| builder.append_value(bytes));
            }
            (Scalar::Int(value), Values::Fixed { bytes, width: 4 }) => bytes.push(value),
            (Scalar::Long(value), Values::Fixed { bytes, width: 8 }) => bytes.push(value),
            (Scalar::Float(value), Values::Fixed { bytes, width: 4 }) => bytes.push(value),
            (Scalar::Double(value), Values::Fixed { bytes, width: 8 }) => bytes.push(value),
            (Scalar::Decimal(value), Values::Fixed { bytes, width: 16 }) => bytes.push(value.as_i128()),
            (Scalar::Decimal(value), Values::Fixed { bytes, width: 32 }) => bytes.push(value),
            _ => return Err(Problem::WrongType),
        }
        self.validity.append_non_null();
        Ok(())
    }

    pub fn finish(mut self) -> Option<ArrayRef> {
        let (length, nulls) = (self.validity.len(), self.validity.finish());
        Some(match (self.values, self.data_type) {
            (Values::Null(length), _) => Arc::new(NullArray::new(length)),
            (Values::Boolean(mut builder), _) => Arc::new(builder.finish()),
            (Values::Text(mut builder), _) => Arc::new(builder.finish()),
            (Values::Binary(mut builder), _) => Arc::new(builder.finish()),
            (Values::Fixed { bytes, .. }, data_type) => make_array(
                ArrayData::builder(data_type).len(length).add_buffer(bytes.into()).nulls(nulls).build().ok()?,
            ),
            (Values::List { ends, items }, DataType::List(item)) => {
                Arc::new(ListArray::try_new(item, OffsetBuffer::new(ends.into()), items.finish()?, nulls).ok()?)
            }
            (Values::Map { ends, mut keys, values, .. }, DataType::Map(entry, sorted)) => {
                let DataType::Struct(fields) = entry.data_type().clone() else { return None };
                let entries =
                    StructArray::try_new(fields, vec![Arc::new(keys.finish()), values.finish()?], None).ok()?;
                Arc::new(MapArray::try_new(entry, OffsetBuffer::new(ends.into()), entries, nulls, sorted).ok()?)
            }
            (Values::Struct { members, .. }, DataType::Struct(fields)) => {
                let members = members.into_iter().map(Self::finish).collect::<Option<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields, members, nulls, length).ok()?)
            }
            _ => return None,
        })
    }
}

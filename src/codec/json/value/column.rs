//! Reads JSON values into an Arrow array.

use std::borrow::Cow;

use arrow::datatypes::{DataType, TimeUnit};

use super::scalar::{self, Scalar, Scratch};
use super::typed::{Defaults, branch_value, field_named, holds_other_keys, stands_for_absent, with_fields};
use super::well_known;
use crate::codec::common::builder::{ColumnBuilder, Values};
use crate::codec::json::text::error::{Checked, JsonError, spend};
use crate::codec::json::text::flaws::has_half_surrogate;
use crate::codec::json::text::syntax::{Members, byte, distinct_members, items, unquote};
use crate::schema::model::{Field, FieldRole, Kind, Logical, Schema, Spelling, Type, TypeId, Unit};

/// Reads values into columns. A value that cannot be read becomes null and leaves its error here, so that every child
/// array keeps its length.
pub struct Reader<'a> {
    defaults: &'a Defaults,
    pub budget: usize,
    error: Option<JsonError>,
    /// The name of the innermost field that holds the last error, until it is taken.
    pub failed_field: Option<String>,
    scratch: Scratch,
    /// A stack with the value of each field of the records that are being read.
    field_values: Vec<Option<&'a str>>,
    /// The buffers for the entries of maps, which are reused to save an allocation for each value.
    spare_entries: Vec<Members<'a>>,
}

impl<'a> Reader<'a> {
    pub fn new(defaults: &'a Defaults, budget: usize) -> Self {
        Self {
            defaults,
            // Arrow's offsets have 31 bits.
            budget: budget.min(i32::MAX as usize),
            error: None,
            failed_field: None,
            scratch: Scratch::default(),
            field_values: Vec::new(),
            spare_entries: Vec::new(),
        }
    }

    /// Adds one row, also when the value is unusable. A value with no type must be null.
    /// Once the budget has run out, the builder is of no use.
    #[inline]
    pub fn append(
        &mut self,
        schema: &Schema,
        ty: Option<TypeId>,
        json: &'a str,
        into: &mut ColumnBuilder,
    ) -> Checked<()> {
        spend(&mut self.budget, into.row_cost)?;
        match ty {
            Some(ty) => self.read(schema, ty, json, into)?,
            None if json == "null" => into.append_null(),
            None => self.reject(JsonError::WrongType, into),
        }
        self.error.take().map_or(Ok(()), Err)
    }

    #[cold]
    fn reject(&mut self, error: JsonError, into: &mut ColumnBuilder) {
        self.error.get_or_insert(error);
        into.append_null();
    }

    /// Reads one value. It fails only if the budget runs out.
    fn read(&mut self, schema: &Schema, ty: TypeId, json: &'a str, into: &mut ColumnBuilder) -> Checked<()> {
        let first = byte(json.as_bytes(), 0);
        if first == b'n' {
            into.append_null();
            return Ok(());
        }
        match (&schema[ty].kind, first, &mut into.values) {
            (Kind::Union(_), ..) => return self.read_union(schema, ty, json, into),
            // A record inside itself.
            (Kind::Record(_), _, Values::Null(length)) => {
                *length += 1;
                return Ok(());
            }
            (Kind::Record(_), b'{', Values::Binary(builder)) => {
                return spend(&mut self.budget, json.len()).map(|()| builder.append_value(json));
            }
            (Kind::Array(item), b'[', Values::Repeated { ends, keys: None, items: builder }) => {
                let mut end = ends[ends.len() - 1];
                for json in items(json) {
                    spend(&mut self.budget, builder.row_cost)?;
                    self.read(schema, *item, json, builder)?;
                    end += 1;
                }
                ends.push(end);
            }
            (Kind::Map(inner), b'{', Values::Repeated { keys: Some(_), .. }) => {
                return self.read_entries(schema, *inner, json, &[], into);
            }
            (Kind::Array(_), b'"', Values::Repeated { ends, items, .. }) if schema[ty].spelling == Spelling::Paths => {
                let mut end = ends[ends.len() - 1];
                for path in well_known::paths(unquote(json, &mut self.scratch.text)) {
                    spend(&mut self.budget, items.row_cost)?;
                    append_scalar(Scalar::Text(&path), &mut self.budget, items)?;
                    end += 1;
                }
                ends.push(end);
            }
            (Kind::Record(fields), b'"', Values::Struct(members)) if schema[ty].spelling.is_whole_string(json) => {
                for (field, member) in fields.iter().zip(members) {
                    self.read(schema, field.ty, json, member)?;
                }
            }
            (Kind::Record(fields), b'{', Values::Struct(members)) if fields.len() == members.len() => {
                let others = fields.last().filter(|field| holds_other_keys(field));
                let fields = &fields[..fields.len() - usize::from(others.is_some())];
                if let Some((others, builder)) = others.zip(members.last_mut()) {
                    let values = schema.value_branches(&others.ty).flat_map(|map| schema[map].children()).next();
                    self.read_entries(schema, values.unwrap_or(others.ty), json, fields, builder)?;
                }
                let base = self.field_values.len();
                self.field_values.resize(base + fields.len(), None);
                for (index, json) in with_fields(fields, json) {
                    match index {
                        Some(index) => self.field_values[base + index] = Some(json),
                        // The payload would be lost without a trace.
                        None if fields.first().is_some_and(|field| field.role == FieldRole::TypeUrl) => {
                            self.error.get_or_insert(JsonError::JsonPayload);
                        }
                        None => {}
                    }
                }
                let mut was_valid = self.error.is_none();
                for (index, (field, member)) in fields.iter().zip(members).enumerate() {
                    let json = match self.field_values[base + index] {
                        Some(json) if !stands_for_absent(field, json) => json,
                        _ if field.default.is_some() => self.defaults.of(ty, index),
                        _ => "null",
                    };
                    self.read(schema, field.ty, json, member)?;
                    if self.error.is_some() && std::mem::take(&mut was_valid) {
                        self.failed_field.get_or_insert_with(|| field.name.clone());
                    }
                }
                self.field_values.truncate(base);
            }
            _ => return self.read_scalar(&schema[ty], json, false, into),
        }
        into.validity.append_non_null();
        Ok(())
    }

    /// Reads the members of an object that are not `declared`, as a map with values of type `ty`.
    fn read_entries(
        &mut self,
        schema: &Schema,
        ty: TypeId,
        object: &'a str,
        declared: &[Field],
        into: &mut ColumnBuilder,
    ) -> Checked<()> {
        let Values::Repeated { ends, keys: Some(keys), items: values } = &mut into.values else {
            self.reject(JsonError::WrongType, into);
            return Ok(());
        };
        let mut entries = self.spare_entries.pop().unwrap_or_default();
        distinct_members(object, &mut entries);
        let is_mended = |key: &Cow<str>| matches!(key, Cow::Owned(key) if key.contains(char::REPLACEMENT_CHARACTER));
        if entries.iter().any(|(key, _)| is_mended(key)) && has_half_surrogate(object) {
            self.error.get_or_insert(JsonError::HalfSurrogate);
        }
        entries.retain(|(key, _)| field_named(declared, key).is_none());
        for (key, json) in &entries {
            spend(&mut self.budget, size_of::<i32>() + key.len() + values.row_cost)?;
            keys.append_value(key);
            self.read(schema, ty, json, values)?;
        }
        ends.push(ends[ends.len() - 1] + entries.len() as i32);
        self.spare_entries.push(entries);
        into.validity.append_non_null();
        Ok(())
    }

    fn read_union(&mut self, schema: &Schema, union: TypeId, json: &'a str, into: &mut ColumnBuilder) -> Checked<()> {
        match (branch_value(schema, union, json, &mut self.scratch), &mut into.values) {
            (None, _) => self.reject(JsonError::WrongType, into),
            (Some((branch, json, is_wrapped)), Values::Struct(members))
                if schema.value_branches(&union).count() > 1 =>
            {
                for (candidate, member) in schema.value_branches(&union).zip(members) {
                    let json = if candidate == branch { json } else { "null" };
                    self.read_branch(schema, candidate, json, is_wrapped, member)?;
                }
                into.validity.append_non_null();
            }
            (Some((branch, json, is_wrapped)), _) => self.read_branch(schema, branch, json, is_wrapped, into)?,
        }
        Ok(())
    }

    #[inline]
    fn read_branch(
        &mut self,
        schema: &Schema,
        ty: TypeId,
        json: &'a str,
        is_wrapped: bool,
        into: &mut ColumnBuilder,
    ) -> Checked<()> {
        if is_wrapped && json.starts_with('"') {
            self.read_scalar(&schema[ty], json, true, into)
        } else {
            self.read(schema, ty, json, into)
        }
    }

    #[inline]
    fn read_scalar(&mut self, ty: &Type, json: &str, is_wrapped: bool, into: &mut ColumnBuilder) -> Checked<()> {
        let scalar = match (ty.logical, &into.data_type) {
            (Logical::Timestamp(Unit::Nanos), DataType::Timestamp(TimeUnit::Microsecond, _)) => {
                scalar::read_micros(json, &mut self.scratch)
            }
            _ => scalar::read_branch(ty, json, is_wrapped, &mut self.scratch),
        };
        match scalar.and_then(|scalar| append_scalar(scalar, &mut self.budget, into)) {
            Err(JsonError::OutOfMemory) => return Err(JsonError::OutOfMemory),
            Err(error) => self.reject(error, into),
            Ok(()) => {}
        }
        Ok(())
    }
}

#[inline]
fn append_scalar(scalar: Scalar, budget: &mut usize, into: &mut ColumnBuilder) -> Checked<()> {
    match (scalar, &mut into.values) {
        (Scalar::Boolean(value), Values::Boolean(builder)) => {
            builder.append_value(value);
            return Ok(());
        }
        (Scalar::Text(text), Values::Text(builder)) => {
            return spend(budget, text.len()).map(|()| builder.append_value(text));
        }
        (Scalar::Bytes(bytes), Values::Binary(builder)) => {
            return spend(budget, bytes.len()).map(|()| builder.append_value(bytes));
        }
        (Scalar::Int(value), Values::Fixed { bytes, width: 4 }) => bytes.push(value),
        (Scalar::Long(value), Values::Fixed { bytes, width: 8 }) => bytes.push(value),
        (Scalar::Float(value), Values::Fixed { bytes, width: 4 }) => bytes.push(value),
        (Scalar::Double(value), Values::Fixed { bytes, width: 8 }) => bytes.push(value),
        (Scalar::Decimal(value), Values::Fixed { bytes, width: 16 }) => bytes.push(value.as_i128()),
        (Scalar::Decimal(value), Values::Fixed { bytes, width: 32 }) => bytes.push(value),
        _ => return Err(JsonError::WrongType),
    }
    into.validity.append_non_null();
    Ok(())
}

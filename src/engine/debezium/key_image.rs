//! Makes the image of a delete that shows only its row's key, as PostgreSQL's are by default.
//!
//! A null image would not do: Debezium's `ExtractNewRecordState` drops such an event, and its JDBC sink fails on it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar, StructArray, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::util::display::array_value_to_string;
use serde_json::{Value, json};

use super::key_shape::KeyShape;
use crate::codec::avro::default_column;
use crate::engine::effects::Rename;
use crate::schema::arrow_type::whole_arrow_type;
use crate::schema::debezium::BEFORE;
use crate::schema::model::connect::MaskedForm;
use crate::schema::model::{Kind, Logical, Schema, TypeId};

/// The largest `fixed` that gets a zero.
const MAX_FIXED: usize = 1 << 16;

pub struct KeyImages {
    /// The columns that cannot be null, each with its zero as an array of one row.
    zeros: Vec<(String, ArrayRef)>,
}

impl KeyImages {
    pub fn new(schema: &Schema) -> Self {
        let image = schema.fields(&schema.root).filter(|field| field.name == BEFORE);
        let columns = image.flat_map(|image| schema.fields(&image.ty));
        let zeros = columns.filter(|field| schema.null_branch(field.ty).is_none()).filter_map(|field| {
            // This fails for a type that contains itself or is vast, so `zero` ends.
            let data_type = whole_arrow_type(schema, field.ty).ok()?;
            Some((field.name.clone(), default_column(schema, field.ty, &data_type, Some(&zero(schema, field.ty)))?))
        });
        Self { zeros: zeros.collect() }
    }

    /// Returns images in which only the columns of each row's `keys` are left.
    pub fn of(&self, images: &ArrayRef, keys: &[Option<&KeyShape>], renames: &[&Rename]) -> Option<ArrayRef> {
        // MongoDB's images are text, and its own deletes have none.
        let Some(rows) = images.as_struct_opt() else { return Some(new_null_array(images.data_type(), images.len())) };
        let columns = rows.fields().iter().zip(rows.columns()).map(|(field, column)| {
            let names = former_names(field.name(), renames);
            let is_key = |(index, key): (usize, &Option<&KeyShape>)| match key {
                Some(KeyShape::Fields(fields)) => Some(fields.iter().any(|field| names.contains(&field.as_str()))),
                Some(KeyShape::Scalar(text)) => {
                    Some(array_value_to_string(column, index).is_ok_and(|own| own == *text))
                }
                None => Some(false),
            };
            let is_key = BooleanArray::from_iter(keys.iter().enumerate().map(is_key));
            let zero = self.zeros.iter().find(|(name, _)| name == field.name());
            let filler = zero.map_or_else(|| new_null_array(column.data_type(), 1), |(_, zero)| zero.clone());
            zip(&is_key, column, &Scalar::new(filler)).ok()
        });
        let rows =
            StructArray::try_new_with_length(rows.fields().clone(), columns.collect::<Option<_>>()?, None, keys.len());
        Some(Arc::new(rows.ok()?))
    }
}

/// Returns a column's name, and those that it had before some renames.
fn former_names<'a>(name: &'a str, renames: &[&'a Rename]) -> Vec<&'a str> {
    let mut names = vec![name];
    for rename in renames.iter().rev() {
        if let ([from], [to]) = (&rename.from[..], &rename.to[..])
            && names.last() == Some(&to.as_str())
        {
            names.push(from);
        }
    }
    names
}

/// Returns a valid value of `ty` that shows nothing, as an Avro default.
fn zero(schema: &Schema, ty: TypeId) -> Value {
    let code_points = |bytes: &[u8]| Value::from(String::from_iter(bytes.iter().copied().map(char::from)));
    let own = &schema[ty];
    match (&own.kind, &own.masked_form) {
        _ if schema.null_branch(ty).is_some() || schema.is_free_form(ty) => Value::Null,
        (Kind::String | Kind::Bytes, Some(MaskedForm::Constant(bytes))) => code_points(bytes),
        (Kind::String, Some(MaskedForm::Json)) => json!("{}"),
        (Kind::String, form) if own.logical == Logical::Uuid || *form == Some(MaskedForm::Uuid) => {
            json!("00000000-0000-0000-0000-000000000000")
        }
        (Kind::String | Kind::Bytes | Kind::BareBytes, _) => json!(""),
        (Kind::Fixed(size), _) => code_points(&vec![0; (*size).min(MAX_FIXED)]),
        (Kind::Null, _) => Value::Null,
        (Kind::Boolean, _) => json!(false),
        (Kind::Int | Kind::Long | Kind::Float | Kind::Double, _) => json!(0),
        (Kind::Enum(symbols), _) => json!(symbols.first()),
        (Kind::Array(_), _) => json!([]),
        (Kind::Map(_), _) => json!({}),
        (Kind::Union(branches), _) => branches.first().map_or(Value::Null, |first| zero(schema, *first)),
        (Kind::Record(fields), _) => fields.iter().map(|field| (field.name.clone(), zero(schema, field.ty))).collect(),
    }
}

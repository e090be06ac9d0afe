//! Reads a column that no Arrow type holds as JSON: Protobuf's `Struct` and `Value`, and records that contain themselves.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use weir_sql::JSON_TEXT;

use super::connect::convert_each;
use crate::codec::{self, Allowance, CodecError, DynamicColumn, RowErrors, Scan, ScanOptions, Scanner};
use crate::engine::adapt::SchemaAdapter;
use crate::limits::MAX_NESTING;
use crate::path::Pattern;
use crate::schema::model::{FieldRole, Layers, Schema, TypeId};
use crate::schema::selection::{FieldSelector, Selector};

/// The fields of a `Value`, through which a path into a `Struct` need not go.
const VALUE_FIELDS: [&str; 6] =
    ["null_value", "number_value", "string_value", "bool_value", "struct_value", "list_value"];

pub struct JsonView {
    /// The type that the codec reads.
    stored: DataType,
    to_text: SchemaAdapter,
    /// Finds a free-form value in the text. Without it, the text is the value.
    finder: Option<Box<dyn Scanner>>,
}

/// Returns whether a type is Protobuf's `Struct`, `Value` or `ListValue`.
fn is_json_message(schema: &Schema, ty: TypeId) -> bool {
    schema.fields(&ty).any(|field| field.role == FieldRole::Transparent)
}

impl JsonView {
    /// Returns the view for a path if it needs one, and how many of the path's parts name the column.
    pub fn of(schema: &Schema, path: &[String], wants_text: bool) -> Result<Option<(Self, usize)>, String> {
        let levels = schema.resolve(path);
        let message = levels.iter().position(|fields| is_json_message(schema, fields[0].ty));
        let whole = (wants_text && levels.len() == path.len()).then(|| path.len() - 1);
        let Some(level) = message.or(whole) else { return Ok(None) };
        let ty = levels[level][0].ty;
        let layers = Layers::new(schema);
        let holds_message = || schema.reachable_from(&[ty]).into_iter().any(|ty| is_json_message(schema, ty));
        let is_needed = if message.is_some() {
            layers.schema.is_free_form(ty)
        } else {
            layers.holds_recursive(ty) || holds_message()
        };
        if !is_needed {
            return Ok(None);
        }
        let (column, inner) = path.split_at(level + 1);
        let name = column.join(".");
        if inner.iter().any(|part| VALUE_FIELDS.contains(&part.as_str())) {
            return Err(format!("`{name}` reads as plain JSON; leave `fields` and `…_value` out of the path"));
        }
        let text = Arc::new(Schema::free_form());
        let options = ScanOptions { validates: false, max_nesting: MAX_NESTING };
        let finder =
            || codec::scanner(&text, &mut [FieldSelector::new(Selector::FreeForm(Pattern::literal(inner)))], options);
        let view = Self {
            stored: layers.arrow_type(ty)?,
            to_text: SchemaAdapter::of_column(&name, schema, ty, &text)?,
            finder: (!wants_text || !inner.is_empty()).then(finder).transpose()?,
        };
        Ok(Some((view, column.len())))
    }

    /// Returns the type in SQL, unless each row has its own.
    pub fn data_type(&self) -> Option<DataType> {
        self.finder.is_none().then_some(JSON_TEXT)
    }

    pub fn read(
        &self,
        scan: &dyn Scan,
        selector: usize,
        rows: &[u32],
        allowance: Allowance,
        errors: &mut RowErrors,
    ) -> Option<DynamicColumn> {
        let stored = scan.column(selector, &self.stored, rows, errors)?;
        let (texts, failed) = convert_each(&stored, |stored| self.to_text.apply(stored, allowance).ok());
        let unfit = CodecError::Encode("it nests too deep, is too large, or has a part that JSON cannot hold");
        errors.extend(failed.into_iter().map(|index| (rows[index], unfit.clone())));
        let texts: ArrayRef = texts?;
        let Some(finder) = &self.finder else { return cast(&texts, &JSON_TEXT).ok().map(DynamicColumn::uniform) };
        let datums = Vec::from_iter(texts.as_string::<i32>().iter().map(|text| text.unwrap_or("null").as_bytes()));
        let indexes = Vec::from_iter(0..rows.len() as u32);
        let mut own_errors = RowErrors::new();
        let values =
            finder.scan(&datums, &indexes, allowance.budget, &mut own_errors).free_form(0, &indexes, &mut own_errors);
        errors.extend(own_errors.into_iter().map(|(index, error)| (rows[index as usize], error)));
        values
    }
}

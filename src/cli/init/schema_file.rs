//! The schema file that a test's rows are written with.
//!
//! It is made from the parsed schema, as an output schema is. So it is one readable file that holds its references
//! and the registry's tags, whatever form the registry has it in.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde_json::Value;

use super::types;
use crate::schema::Format;
use crate::schema::arrow_type::whole_arrow_type;
use crate::schema::model::{Kind, Schema, TypeId};
use crate::testing;

/// How many levels of records are first kept of a schema that is too large for a test's row.
const MAX_LEVELS: usize = 8;

pub struct SchemaFile {
    pub text: String,
    pub extension: &'static str,
    /// The full name of the rows' message, for Protobuf.
    pub message: Option<String>,
    pub model: Arc<Schema>,
    pub loaded: testing::Schema,
    /// The fields that the file lacks, as in `Employee.manager`.
    pub omitted: Vec<String>,
}

impl SchemaFile {
    pub fn of(schema: &Schema) -> Result<Self> {
        let mut model = schema.clone();
        let omitted = if schema.format == Format::Json { Vec::new() } else { make_finite(&mut model) };
        if schema.format == Format::Protobuf {
            // A derived type is declared in the file, and any other is imported.
            for (id, ty) in (0..).zip(&mut model.types) {
                ty.is_derived = !types::is_well_known(ty) || whole_arrow_type(schema, id).is_err();
            }
        }
        let adopted =
            schema.format.render_and_parse(model).map_err(|why| anyhow!("its schema cannot be written out: {why}"))?;
        let source = &adopted.source.text;
        let pretty = || serde_json::from_str(source).map(|json: Value| format!("{json:#}\n"));
        let message = (schema.format == Format::Protobuf).then(|| adopted.schema.record_name());
        let (text, extension, loaded) = match &message {
            Some(message) => (format!("{source}\n"), "proto", testing::Schema::protobuf(source)?.message(message)?),
            None if schema.format == Format::Avro => (pretty()?, "avsc", testing::Schema::avro(source)?),
            None => (pretty()?, "json", testing::Schema::json(source)?),
        };
        Ok(Self { text, extension, message, model: adopted.schema, loaded, omitted })
    }
}

/// Removes the fields that make a type contain itself or be vast, as a row of Avro or Protobuf cannot be of such a
/// type. Returns their names.
fn make_finite(schema: &mut Schema) -> Vec<String> {
    if whole_arrow_type(schema, schema.root).is_ok() {
        return Vec::new();
    }
    let original = schema.clone();
    let levels = levels(schema);
    // Every cycle has a field that leads no deeper, and no record is reached only through such a field.
    let mut omitted = remove_fields(schema, |record, inner| {
        levels[&inner] <= levels[&record] && types::contains(&original, inner, record)
    });
    for max_level in (0..MAX_LEVELS).rev() {
        if whole_arrow_type(schema, schema.root).is_ok() {
            break;
        }
        let is_too_deep = |record, inner| levels[&inner] > max_level || levels[&inner] <= levels[&record];
        omitted.extend(remove_fields(schema, is_too_deep));
    }
    omitted
}

/// Returns the least number of records around each record.
fn levels(schema: &Schema) -> HashMap<TypeId, usize> {
    let mut levels = HashMap::new();
    let mut records = types::records(schema, schema.root);
    let mut level = 0;
    while !records.is_empty() {
        records.retain(|record| *levels.entry(*record).or_insert(level) == level);
        records = records.iter().flat_map(|record| schema[*record].children()).collect();
        records = records.iter().flat_map(|ty| types::records(schema, *ty)).collect();
        records.sort_unstable();
        records.dedup();
        level += 1;
    }
    levels
}

/// Removes each field for which `is_cut` holds of its record and a record in it, and returns their names.
fn remove_fields(schema: &mut Schema, is_cut: impl Fn(TypeId, TypeId) -> bool) -> Vec<String> {
    let mut removed = Vec::new();
    for record in schema.reachable() {
        let Kind::Record(fields) = &schema[record].kind else { continue };
        let (cut, kept): (Vec<_>, Vec<_>) = fields
            .iter()
            .cloned()
            .partition(|field| types::records(schema, field.ty).into_iter().any(|inner| is_cut(record, inner)));
        removed.extend(cut.iter().map(|field| format!("{}.{}", schema[record].name, field.name)));
        schema.types[record as usize].kind = Kind::Record(kept);
    }
    removed
}

//! The types of what a stateful node keeps. The manifest fixes them for the life of the state.

use arrow::datatypes::{DataType, Field, Fields};

use super::effects::OperatorInput;
use crate::engine::Description;
use crate::engine::config::NamedExpr;
use crate::schema::arrow_type::{annotated_arrow_type, arrow_type};
use crate::schema::json::other_keys;
use crate::schema::model::Schema;

#[derive(Debug, Clone, PartialEq)]
pub struct StateTypes {
    pub keys: Fields,
    /// For each side, the types of its values, or the columns of its whole rows. If the only side has both, the types
    /// of its values come second.
    pub sides: Vec<Fields>,
}

impl StateTypes {
    /// Returns the types of the values of one side, which is this `input`.
    pub fn values(&self, input: &OperatorInput, side: u8) -> Fields {
        match &input.values[..] {
            [] => Fields::empty(),
            _ => self.sides[usize::from(side) + usize::from(input.keeps_columns())].clone(),
        }
    }
}

pub fn nullable(name: &str, data_type: DataType) -> Field {
    Field::new(name, data_type, true)
}

/// Returns the type that a value of `given` has once it is stored.
pub fn stored_type(name: &str, given: &DataType) -> Result<DataType, String> {
    let schema = Schema::of_column(name, given)?;
    arrow_type(&schema, schema.root)
}

/// Returns the one field that the projected column at `index` has on all these paths, once `widen` has changed its type.
pub fn common_type<'a>(
    paths: impl IntoIterator<Item = &'a Description>,
    index: usize,
    name: &str,
    widen: impl Fn(DataType) -> Result<DataType, String>,
) -> Result<Field, String> {
    let unknown = || format!("the type of `{name}` differs from record to record; CAST it");
    let type_on = |path: &Description| widen(stored_type(name, path.projected[index].as_ref().ok_or_else(unknown)?)?);
    let mut types = paths.into_iter().map(type_on);
    let first = types.next().ok_or_else(unknown)??;
    match types.find(|other| other.as_ref() != Ok(&first)).transpose()? {
        Some(other) => Err(format!("`{name}` is {first} from one input and {other} from another; CAST it")),
        None => Ok(nullable(name, first)),
    }
}

/// Returns the fields of the keys, which are the first projected columns on these paths.
pub fn key_types(keys: &[NamedExpr], paths: &[Description]) -> Result<Fields, String> {
    keys.iter().enumerate().map(|(index, key)| common_type(paths, index, &key.name, key_type)).collect()
}

/// Returns the columns that a row has on any of these paths. `verb` says what they are needed for, as in "joined".
pub fn all_columns(paths: &[Description], verb: &str) -> Result<Fields, String> {
    let mut columns: Vec<Field> = Vec::new();
    for schema in paths.iter().flat_map(|path| &path.schema) {
        let schema = &other_keys::declared(schema, false);
        let row = Schema::of_column("Row", &annotated_arrow_type(schema, schema.root)?)?;
        let DataType::Struct(own) = annotated_arrow_type(&row, row.root)? else {
            return Err(format!("JSON needs a schema to be {verb}; set input.schema_file or input.subject"));
        };
        let new: Vec<_> = own.iter().filter(|own| columns.iter().all(|column| column.name() != own.name())).collect();
        columns.extend(new.into_iter().map(|column| (**column).clone()));
    }
    Ok(columns.into())
}

/// Widens a key's type, so that an int and a long can meet, and a key can grow from one to the other.
pub fn key_type(given: DataType) -> Result<DataType, String> {
    Ok(if given.is_integer() { DataType::Int64 } else { given })
}

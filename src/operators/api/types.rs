//! The types of what a stateful node keeps. The manifest fixes them for the life of the state.

use arrow::datatypes::{DataType, Field, Fields};

use crate::engine::Description;
use crate::schema::arrow_type::arrow_type;
use crate::schema::model::Schema;

#[derive(Debug, Clone, PartialEq)]
pub struct StateTypes {
    pub keys: Fields,
    /// For each side, the types of its values, or the columns of its whole rows.
    pub sides: Vec<Fields>,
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

/// Widens a key's type, so that an int and a long can meet, and a key can grow from one to the other.
pub fn key_type(given: DataType) -> Result<DataType, String> {
    Ok(if given.is_integer() { DataType::Int64 } else { given })
}

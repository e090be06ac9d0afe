//! The shapes of the values that Debezium writes.

use super::model::{Field, Format, Kind, Logical, Schema, Type};

pub const BEFORE: &str = "before";
pub const AFTER: &str = "after";
pub const OP: &str = "op";
pub const SOURCE: &str = "source";

/// The fields that hold a row.
pub const IMAGES: [&str; 2] = [BEFORE, AFTER];

const UPDATE_DESCRIPTION: &str = "updateDescription";

/// The paths at which an event can repeat the values of its row: MongoDB's changed columns, and MySQL's statement.
pub const ROW_COPIES: [[&str; 2]; 2] = [[UPDATE_DESCRIPTION, "updatedFields"], [SOURCE, "query"]];

/// The text in place of a large value that an update has not changed, and that the database has not sent.
pub const UNAVAILABLE_VALUE: &str = "__debezium_unavailable_value";

/// The fields of each kind of value, with the one that it always has first.
const SHAPES: [&[&str]; 4] = [
    // A change event, a truncate or a logical decoding message.
    &[OP, BEFORE, AFTER, SOURCE, "ts_ms", "ts_us", "ts_ns", "transaction", "message", UPDATE_DESCRIPTION],
    // A heartbeat.
    &["ts_ms", "ts_us", "ts_ns"],
    // The start or end of a transaction.
    &["event_count", "status", "id", "data_collections", "ts_ms"],
    // A schema change.
    &["tableChanges", SOURCE, "ts_ms", "databaseName", "schemaName", "ddl"],
];

/// Returns whether these are the fields of one of Debezium's own values, and so not the columns of a flattened row.
pub fn is_own_shape(names: &[impl AsRef<str>]) -> bool {
    let names = || names.iter().map(AsRef::as_ref);
    SHAPES.iter().any(|shape| names().any(|name| name == shape[0]) && names().all(|name| shape.contains(&name)))
}

/// Returns whether a schema is that of change events.
pub fn has_images(schema: &Schema) -> bool {
    [OP, BEFORE, AFTER].iter().all(|name| schema.fields(&schema.root).any(|field| field.name == *name))
}

/// Returns the schema of JSON that has none: each field that Debezium writes, as free-form JSON.
pub fn free_form_event() -> Schema {
    let mut fields: Vec<Field> = Vec::new();
    for name in SHAPES.concat() {
        if fields.iter().all(|field| field.name != name) {
            fields.push(Field::new(name, 0));
        }
    }
    Schema::new(Format::Json, vec![Type::free_form(), Type::new("Envelope", Kind::Record(fields), Logical::None)], 1)
}

//! Writes a schema that a step has derived from an embedded one.

use serde_json::{Map, Value, json};

use super::{Embedded, PAYLOAD};
use crate::schema::model::connect::{
    CONNECT_DATE, CONNECT_DECIMAL, CONNECT_PRECISION, CONNECT_TIME, CONNECT_TIMESTAMP, ConnectAttributes,
};
use crate::schema::model::{Field, Kind, Logical, Schema, Type, TypeId};

/// Returns the text that describes the payload of `schema`, or `None` if a step has taken the payload away.
pub fn render(schema: &Schema) -> Option<String> {
    let payload = if Embedded::of(schema)?.has_wrapper {
        schema.fields(&schema.root).find(|field| field.name == PAYLOAD)?.ty
    } else {
        schema.value_type()
    };
    Some(Value::from(object(schema, payload)).to_string())
}

fn object(schema: &Schema, id: TypeId) -> Map<String, Value> {
    let ty = &schema[schema.value_branches(&id).next().unwrap_or(id)];
    let mut object = ty.detail.get().map_or_else(|| added(ty), |ConnectAttributes(own)| own.clone());
    let inside = |inner: TypeId| Value::from(self::object(schema, inner));
    match &ty.kind {
        Kind::Record(fields) => {
            object.insert("fields".to_owned(), fields.iter().map(|field| self::field(schema, field)).collect());
        }
        Kind::Map(value) => drop(object.insert("values".to_owned(), inside(*value))),
        Kind::Array(pair) if let (Some("map"), Kind::Array(value)) = (object["type"].as_str(), &schema[*pair].kind) => {
            object.insert("values".to_owned(), inside(*value));
        }
        Kind::Array(item) => drop(object.insert("items".to_owned(), inside(*item))),
        _ => {}
    }
    // The default would have the old shape, with the names and values that a step has taken out.
    if ty.is_derived {
        object.shift_remove("default");
    }
    if schema.null_branch(id).is_some() {
        object.insert("optional".to_owned(), true.into());
    }
    object
}

fn field(schema: &Schema, field: &Field) -> Value {
    let mut object = object(schema, field.ty);
    object.insert("field".to_owned(), field.name.as_str().into());
    object.into()
}

/// Returns the keys of a type that a step has added, without those that hold other schemas.
fn added(ty: &Type) -> Map<String, Value> {
    let logical = |kind: &str, name: &str| json!({ "type": kind, "name": name, "version": 1 });
    let object = match (&ty.kind, ty.logical) {
        (_, Logical::Decimal { precision, scale }) => {
            let mut decimal = logical("bytes", CONNECT_DECIMAL);
            decimal["parameters"] = json!({ "scale": scale.to_string(), CONNECT_PRECISION: precision.to_string() });
            decimal
        }
        (_, Logical::Date) => logical("int32", CONNECT_DATE),
        (_, Logical::Time(_)) => logical("int32", CONNECT_TIME),
        (_, Logical::Timestamp(_)) => logical("int64", CONNECT_TIMESTAMP),
        (Kind::Int, _) => json!({ "type": "int32" }),
        (Kind::Long, _) => json!({ "type": "int64" }),
        (Kind::Record(_), _) => json!({ "type": "struct" }),
        (Kind::Map(_), _) => json!({ "type": "map", "keys": { "type": "string", "optional": false } }),
        _ => json!({ "type": ty.name }),
    };
    object.as_object().cloned().unwrap_or_default()
}

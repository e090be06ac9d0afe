//! Inspects the types of a schema.

use std::collections::HashSet;

use super::json_keys::DataKeys;
use super::path::Segment;
use crate::schema::model::{Field, Kind, Logical, Schema, Type, TypeId};
use crate::schema::{Format, json};

/// Returns the types that a value of `ty` is or holds, through unions, arrays and maps: records and scalars, but not
/// null.
pub fn elements(schema: &Schema, ty: TypeId) -> Vec<TypeId> {
    match &schema[ty].kind {
        Kind::Null => Vec::new(),
        Kind::Array(_) | Kind::Map(_) | Kind::Union(_) => {
            schema[ty].children().into_iter().flat_map(|child| elements(schema, child)).collect()
        }
        _ => vec![ty],
    }
}

/// Returns the records among the [`elements`].
pub fn records(schema: &Schema, ty: TypeId) -> Vec<TypeId> {
    let mut found = elements(schema, ty);
    found.retain(|element| matches!(schema[*element].kind, Kind::Record(_)));
    found
}

/// Returns the fields of a record, and the stand-in for its undeclared keys if those have tags.
pub fn fields(record: &Type) -> Vec<(Segment, &Field)> {
    let Kind::Record(declared) = &record.kind else { return Vec::new() };
    let segment = |field: &Field| match field.detail.get::<DataKeys>() {
        Some(_) => Segment::AnyKey,
        None => Segment::Name(field.name.clone()),
    };
    let undeclared = json::undeclared(record).map(|field| (Segment::AnyKey, field));
    declared.iter().map(|field| (segment(field), field)).chain(undeclared).collect()
}

/// Returns true if a value of `outer` can hold one of `inner`, at any depth.
pub fn contains(schema: &Schema, outer: TypeId, inner: TypeId) -> bool {
    let mut seen = HashSet::new();
    let mut pending = schema[outer].children();
    while let Some(ty) = pending.pop() {
        if ty == inner {
            return true;
        }
        if seen.insert(ty) {
            pending.extend(schema[ty].children());
        }
    }
    false
}

/// Returns true for Protobuf's own types, such as `Duration` or `Struct`.
pub fn is_well_known(ty: &Type) -> bool {
    ty.namespace == "google.protobuf"
}

/// Describes a type in words, as in "array of string".
pub fn describe(schema: &Schema, id: TypeId) -> String {
    let ty = &schema[id];
    match (&ty.kind, ty.logical) {
        (_, Logical::Decimal { precision, scale }) => format!("decimal({precision}, {scale})"),
        (_, Logical::BigDecimal) => "decimal".to_owned(),
        (_, Logical::Uuid) => "uuid".to_owned(),
        (_, Logical::Unsigned) => "unsigned long".to_owned(),
        (_, Logical::Json) => "any JSON".to_owned(),
        (_, Logical::Date) => "date".to_owned(),
        (_, Logical::Time(_)) => "time".to_owned(),
        (_, Logical::Timestamp(_) | Logical::LocalTimestamp(_)) => "timestamp".to_owned(),
        (Kind::Array(item), _) => format!("array of {}", describe(schema, *item)),
        (Kind::Map(value), _) => format!("map of {}", describe(schema, *value)),
        (Kind::Enum(_), _) => "enum".to_owned(),
        (Kind::Fixed(size), _) => format!("fixed({size})"),
        (Kind::Record(_), _) if schema.format == Format::Json => "object".to_owned(),
        (Kind::Union(_), _) => {
            let mut branches: Vec<_> = schema.value_branches(&id).map(|branch| describe(schema, branch)).collect();
            if schema.null_branch(id).is_some() {
                branches.push("null".to_owned());
            }
            branches.join(" or ")
        }
        _ => ty.name.clone(),
    }
}

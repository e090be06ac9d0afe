//! Makes up a test's row. No value comes from a record, or from a schema's defaults and examples.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::path::{Path, Segment};
use super::{personal, types};
use crate::engine::effects::Metadata;
use crate::schema::Format;
use crate::schema::json::omits_null;
use crate::schema::model::{BARE_VALUE, Field, Kind, Logical, Schema, Type, TypeId};
use crate::schema::protobuf::Origin;
use crate::schema::protobuf::declared::{FieldType, Label, Member};

/// How many unmasked fields of each record a row has, to show that they pass as they are.
const CLEAR_FIELDS: usize = 2;

const MAX_FIELDS: usize = 1000;
const MAX_DEPTH: usize = 32;
const MAX_FIXED_SIZE: usize = 1024;

/// The keys that a row cannot have as fields, besides the metadata columns.
const WHOLE_VALUE_KEYS: [&str; 3] = ["__value", "__text", "__base64"];

/// Makes up a row that has the `masked` columns, as far as unions let one row have them, and a few others.
pub fn row(schema: &Schema, masked: &[&Path]) -> Value {
    let path = if schema.is_bare { vec![Segment::Name(BARE_VALUE.to_owned())] } else { Vec::new() };
    let mut builder = Builder { schema, masked, path, enclosing: Vec::new(), fields_left: MAX_FIELDS };
    // `weir test` fills in what a row of Avro or Protobuf leaves out, but sends JSON as it is.
    let context = FieldContext { name: "text", member: None, needs_required: schema.format == Format::Json };
    match builder.value(schema.value_type(), context).unwrap_or_default() {
        object @ Value::Object(_) => object,
        other => json!({ "__value": other }),
    }
}

/// Returns the parts of `output` that `input` names.
pub fn project(output: &Value, input: &Value) -> Value {
    match (output, input) {
        (Value::Object(output), Value::Object(input)) => {
            input.iter().filter_map(|(key, input)| Some((key.clone(), project(output.get(key)?, input)))).collect()
        }
        (Value::Array(output), Value::Array(input)) if output.len() == input.len() => {
            output.iter().zip(input).map(|(output, input)| project(output, input)).collect()
        }
        _ => output.clone(),
    }
}

/// The field that a value is made for.
#[derive(Clone, Copy)]
struct FieldContext<'a> {
    name: &'a str,
    /// The field's declaration, for Protobuf.
    member: Option<&'a Member>,
    /// Whether the records in the field must have all their required fields.
    needs_required: bool,
}

struct Builder<'a> {
    schema: &'a Schema,
    masked: &'a [&'a Path],
    path: Path,
    enclosing: Vec<TypeId>,
    fields_left: usize,
}

impl<'a> Builder<'a> {
    /// Makes up a value of a type. Returns `None` where the row should leave the value out.
    fn value(&mut self, ty: TypeId, context: FieldContext<'a>) -> Option<Value> {
        match &self.schema[ty].kind {
            Kind::Union(_) => self.union(ty, context),
            Kind::Array(item) => Some(self.value(*item, context).into_iter().collect()),
            Kind::Map(inner) => {
                let entry = self.value(*inner, context).map(|value| (self.map_key(context), value));
                Some(entry.into_iter().collect())
            }
            Kind::Record(_) if self.enclosing.contains(&ty) || self.enclosing.len() == MAX_DEPTH => None,
            Kind::Record(_) => {
                self.enclosing.push(ty);
                let record = self.record(ty, context.needs_required);
                self.enclosing.pop();
                Some(record.into())
            }
            _ => scalar(&self.schema[ty], context.name),
        }
    }

    fn union(&mut self, ty: TypeId, context: FieldContext<'a>) -> Option<Value> {
        let schema = self.schema;
        let branches: Vec<_> = schema.value_branches(&ty).collect();
        let has_masked_field = |branch: &&TypeId| {
            let mut fields = types::records(schema, **branch).into_iter().flat_map(|ty| types::fields(&schema[ty]));
            fields.any(|(segment, _)| self.leads_to_masked(&segment))
        };
        let Some(branch) = branches.iter().find(has_masked_field).or(branches.first()) else {
            return Some(Value::Null);
        };
        // Its fields are all that tells one record of a union from another.
        self.value(*branch, FieldContext { needs_required: context.needs_required || branches.len() > 1, ..context })
    }

    fn record(&mut self, record: TypeId, needs_required: bool) -> Map<String, Value> {
        let schema = self.schema;
        let mut object = Map::new();
        let mut clear_left = CLEAR_FIELDS;
        let mut set_oneofs = HashSet::new();
        for (segment, field) in types::fields(&schema[record]) {
            if self.fields_left == 0 || (self.path.is_empty() && is_reserved(&field.name)) {
                continue;
            }
            let member = self.member(record, field);
            let oneof = member.and_then(|member| member.oneof);
            if self.leads_to_masked(&segment) {
                if oneof.is_some_and(|oneof| !set_oneofs.insert(oneof)) {
                    continue;
                }
            } else if clear_left > 0 && oneof.is_none() && types::records(schema, field.ty).is_empty() {
                clear_left -= 1;
            } else if !(needs_required && field.default.is_none() && !omits_null(&schema[field.ty])) {
                continue;
            }
            self.fields_left -= 1;
            let key = if segment == Segment::AnyKey { "made-up key" } else { &field.name };
            self.path.push(segment);
            if let Some(value) = self.value(field.ty, FieldContext { name: &field.name, member, needs_required }) {
                object.insert(key.to_owned(), value);
            }
            self.path.pop();
        }
        object
    }

    /// Returns true if a field of the current record is masked, or holds a column that is.
    fn leads_to_masked(&self, field: &Segment) -> bool {
        self.masked.iter().any(|path| path.starts_with(&self.path) && path.get(self.path.len()) == Some(field))
    }

    fn member(&self, record: TypeId, field: &Field) -> Option<&'a Member> {
        let origin = Origin::of(self.schema).ok()?;
        let (index, _) = origin.records.iter().find(|(_, own)| **own == record)?;
        let message = &origin.declarations.messages[*index];
        message.members.get(message.find(field.number?)?)
    }

    /// Makes up a key for a map. The keys of a Protobuf map may be numbers or booleans.
    fn map_key(&self, context: FieldContext) -> &'static str {
        let map = context.member.filter(|member| member.label == Label::Map).zip(Origin::of(self.schema).ok());
        match map.map(|(member, origin)| origin.declarations.messages[member.target].members[0].ty) {
            None | Some(FieldType::String) => "made-up key",
            Some(FieldType::Bool) => "true",
            Some(_) => "7",
        }
    }
}

fn is_reserved(name: &str) -> bool {
    Metadata::names().chain(WHOLE_VALUE_KEYS).any(|reserved| reserved == name)
}

/// Makes up a scalar that differs from what a mask writes.
fn scalar(ty: &Type, name: &str) -> Option<Value> {
    Some(match (&ty.kind, ty.logical) {
        (_, Logical::Decimal { scale: 0, .. }) => json!(7),
        (_, Logical::Decimal { .. }) => json!(0.5),
        // One byte behind its length, then scale 0.
        (_, Logical::BigDecimal) => json!(BASE64_STANDARD.encode([2, 7, 0])),
        (_, Logical::Uuid) => json!("11111111-2222-4333-8444-555555555555"),
        (_, Logical::Date) => json!("2001-02-03"),
        (_, Logical::Time(_)) => json!("04:05:06"),
        (_, Logical::Timestamp(_)) => json!("2001-02-03T04:05:06Z"),
        (_, Logical::LocalTimestamp(_)) => json!("2001-02-03T04:05:06"),
        (Kind::Boolean, _) => json!(true),
        (Kind::Int | Kind::Long, _) => json!(7),
        (Kind::Float | Kind::Double, _) => json!(7.5),
        (Kind::Bytes | Kind::BareBytes, _) => json!(BASE64_STANDARD.encode("made up")),
        (Kind::Fixed(size), _) if *size <= MAX_FIXED_SIZE => json!(BASE64_STANDARD.encode(vec![7; *size])),
        (Kind::Enum(symbols), _) => json!(symbols.last()?),
        (Kind::String, _) => json!(text(name)),
        (Kind::Null, _) => Value::Null,
        _ => return None,
    })
}

fn text(name: &str) -> String {
    let words = personal::words(name);
    if words.iter().any(|word| word.starts_with("email")) {
        "made.up@example.invalid".to_owned()
    } else if words.is_empty() {
        "made-up text".to_owned()
    } else {
        format!("made-up {}", words.join(" "))
    }
}

//! Makes a schema of the keys and types in a sample of JSON values.
//!
//! The keys of an object can themselves be data, as in `{"ann@example.com": 3}`. Those must not reach the config, so
//! all of them become one field, which stands for any key. A doubtful key counts as data: its path is then `*`, and
//! masks reach through that all the same.

use std::collections::{HashMap, HashSet};
use std::mem::discriminant;

use serde_json::{Map, Value};

use super::personal::{self, Context};
use crate::schema::Format;
use crate::schema::model::{Detail, Field, Kind, Logical, Schema, Type, TypeId};

const MAX_NAME_LENGTH: usize = 64;

/// Names have a few digits, as `line1` and `sha256` do. Ids have more.
const MAX_NAME_DIGITS: usize = 3;

/// An object whose records have more occasional keys than this, between them, is keyed by data.
const MAX_OCCASIONAL_KEYS: usize = 50;

/// The detail of the field that stands for the keys which are data.
pub struct DataKeys;

type Object = Map<String, Value>;

/// A key, and its value in each object that has it.
struct Member<'a> {
    key: &'a str,
    values: Vec<&'a Value>,
}

struct SchemaBuilder<'a> {
    types: Vec<Type>,
    /// Every string value in the sample.
    texts: HashSet<&'a str>,
}

pub fn infer_schema(values: &[Value]) -> Schema {
    let mut builder = SchemaBuilder { types: Vec::new(), texts: HashSet::new() };
    // The schema that Kafka Connect puts beside a payload has the name of every column as a value.
    let payload = |value| Value::get(value, "schema").and(Value::get(value, "payload")).unwrap_or(value);
    for value in values {
        builder.note_texts(payload(value));
    }
    let root = builder.type_of(&Vec::from_iter(values), None);
    Schema { root, types: builder.types, ..Schema::new(Format::Json, vec![Type::free_form()], 0) }
}

impl<'a> SchemaBuilder<'a> {
    fn note_texts(&mut self, value: &'a Value) {
        match value {
            Value::String(text) => _ = self.texts.insert(text),
            Value::Array(items) => {
                for item in items {
                    self.note_texts(item);
                }
            }
            Value::Object(object) => {
                for value in object.values() {
                    self.note_texts(value);
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, name: &str, kind: Kind) -> TypeId {
        self.types.push(Type::new(name, kind, Logical::None));
        self.types.len() as TypeId - 1
    }

    /// Adds the type that covers `values`. `parent` is the key that they are under, or `None` for whole records.
    fn type_of(&mut self, values: &[&'a Value], parent: Option<&str>) -> TypeId {
        let mut branches = Vec::new();
        let objects: Vec<_> = values.iter().filter_map(|value| value.as_object()).collect();
        if !objects.is_empty() {
            branches.push(self.record(&objects, parent));
        }
        if values.iter().any(|value| value.is_array()) {
            let items: Vec<_> = values.iter().filter_map(|value| value.as_array()).flatten().collect();
            let item = self.type_of(&items, parent);
            branches.push(self.add("array", Kind::Array(item)));
        }
        let scalars = [
            (Value::is_string as fn(&Value) -> bool, "string", Kind::String),
            (Value::is_number, "number", Kind::Long),
            (Value::is_boolean, "boolean", Kind::Boolean),
            (Value::is_null, "null", Kind::Null),
        ];
        for (is_of_kind, name, kind) in scalars {
            if values.iter().any(|value| is_of_kind(value)) {
                branches.push(self.add(name, kind));
            }
        }
        if values.iter().all(|value| value.is_null()) {
            self.types.push(Type::free_form());
            return self.types.len() as TypeId - 1;
        }
        if let [only] = branches[..] { only } else { self.add("union", Kind::Union(branches)) }
    }

    fn record(&mut self, objects: &[&'a Object], parent: Option<&str>) -> TypeId {
        let members = members(objects);
        let is_map = self.is_map(&members, objects.len(), parent);
        let is_occasional = |member: &Member| is_occasional(member, objects.len());
        let has_many_occasional = members.iter().filter(|member| is_occasional(member)).count() > MAX_OCCASIONAL_KEYS;
        let mut fields = Vec::new();
        let mut under_data_keys = Vec::new();
        for member in &members {
            let is_doubtful = is_map || (has_many_occasional && is_occasional(member));
            let is_known = is_known_name(member.key);
            if !has_form_of_name(member.key, parent.is_none() || is_known) || (is_doubtful && !is_known) {
                under_data_keys.extend(&member.values);
            } else {
                fields.push(self.field(member.key, &member.values));
            }
        }
        if !under_data_keys.is_empty() {
            let doc = Some("keys that look like data; no mask hides a key".to_owned());
            fields.push(Field { doc, detail: Detail::new(DataKeys), ..self.field("*", &under_data_keys) });
        }
        self.add("object", Kind::Record(fields))
    }

    fn field(&mut self, name: &str, values: &[&'a Value]) -> Field {
        Field { default: Some(Value::Null), ..Field::new(name, self.type_of(values, Some(name))) }
    }

    /// Returns true if the members, of `count` objects, look like the entries of a map.
    fn is_map(&self, members: &[Member], count: usize, parent: Option<&str>) -> bool {
        let values = || members.iter().flat_map(|member| &member.values).filter(|value| !value.is_null());
        let Some(first) = values().next() else { return members.iter().any(|member| is_occasional(member, count)) };
        let occasional = members.iter().filter(|member| is_occasional(member, count)).count();
        if occasional == members.len() {
            return true;
        }
        if values().any(|value| discriminant(*value) != discriminant(*first)) {
            return false;
        }
        let has_alike_entries = members.len() > 1 && values().all(|value| have_same_keys(value, first));
        let Some(parent) = parent else { return has_alike_entries };
        let is_data = |member: &Member| {
            !is_known_name(member.key) && (!has_form_of_name(member.key, false) || self.texts.contains(member.key))
        };
        has_alike_entries || occasional * 2 > members.len() || names_map(parent) || members.iter().any(is_data)
    }
}

/// Returns the members of the objects, in the order in which their keys first came.
fn members<'a>(objects: &[&'a Object]) -> Vec<Member<'a>> {
    let mut members = Vec::new();
    let mut indexes = HashMap::new();
    for (key, value) in objects.iter().copied().flatten() {
        let index = *indexes.entry(key).or_insert_with(|| {
            members.push(Member { key, values: Vec::new() });
            members.len() - 1
        });
        members[index].values.push(value);
    }
    members
}

/// Returns true if at most half of `count` objects have the member.
fn is_occasional(member: &Member, count: usize) -> bool {
    member.values.len() * 2 <= count
}

fn have_same_keys(one: &Value, other: &Value) -> bool {
    let Some((one, other)) = one.as_object().zip(other.as_object()) else { return false };
    one.len() == other.len() && one.keys().all(|key| other.contains_key(key))
}

/// Returns true if a key announces a map, as `totals_by_user` does.
fn names_map(key: &str) -> bool {
    personal::words(key).iter().any(|word| ["by", "per", "map"].contains(&word.as_str()))
}

/// Returns true if a key is surely a column's name, wherever it stands.
fn is_known_name(key: &str) -> bool {
    personal::is_common_name(key) || personal::is_personal_name(key, Context::default())
}

/// Returns true if a key has the form of a name, which addresses, ids, dates and URLs do not.
fn has_form_of_name(key: &str, may_have_spaces: bool) -> bool {
    let name = key.trim_start_matches(['_', '@', '$']);
    let is_allowed = |character: char| {
        character.is_alphanumeric() || "_-.".contains(character) || may_have_spaces && character == ' '
    };
    name.starts_with(char::is_alphabetic)
        && name.len() <= MAX_NAME_LENGTH
        && name.chars().all(is_allowed)
        && name.chars().filter(|character| character.is_numeric()).count() <= MAX_NAME_DIGITS
}

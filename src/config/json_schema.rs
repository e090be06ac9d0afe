//! The JSON Schema of `proxy.toml`, derived from the declarations of its keys.

use serde_json::{Map, Value, json};

use super::{Extensions, root_keys};
use crate::document::declare::{Key, Keys, Kind, Presence};

const PIPELINE_STEP: &str = "/properties/pipeline/properties/steps";
const NODE: &str = "/properties/topology/properties/node";
const NODE_STEP: &str = "/properties/topology/properties/node/properties/steps";

pub fn generate(extensions: &Extensions) -> Value {
    let mut schema = Map::new();
    schema.insert("$schema".to_owned(), "http://json-schema.org/draft-07/schema#".into());
    schema.insert("title".to_owned(), "weir's proxy.toml".into());
    schema.extend(table(&root_keys::KEYS, "#"));
    schema.insert("definitions".to_owned(), json!({ "expanded": { "type": "string", "pattern": "\\$\\{" } }));
    let mut schema = Value::from(schema);
    add_keys(&mut schema, PIPELINE_STEP, extensions.step_keys());
    add_keys(&mut schema, NODE_STEP, extensions.step_keys());
    add_keys(&mut schema, NODE, extensions.processor_keys());
    schema
}

/// Adds a program's own keys to the table at `pointer`.
fn add_keys(schema: &mut Value, pointer: &str, keys: impl Iterator<Item = Key>) {
    let table = schema.pointer_mut(pointer).expect("the config has this table");
    for key in keys {
        table["properties"][key.name] = property(&key, pointer);
    }
}

/// Returns the schema of a table. Here and below, `pointer` is the JSON pointer of the schema that is returned.
fn table(keys: &Keys, pointer: &str) -> Map<String, Value> {
    let mut table = Map::from_iter([("type".to_owned(), "object".into())]);
    let required = keys.own.iter().filter(|key| matches!(key.presence, Presence::Required(_)));
    let required: Vec<_> = required.map(|key| key.name).collect();
    if !required.is_empty() {
        table.insert("required".to_owned(), required.into());
    }
    table.insert("additionalProperties".to_owned(), false.into());
    let entry = |key: &Key| (key.name.to_owned(), property(key, &format!("{pointer}/properties/{}", key.name)));
    table.insert("properties".to_owned(), keys.all().into_iter().map(entry).collect());
    table
}

fn property(key: &Key, pointer: &str) -> Value {
    let mut property = Map::from_iter([("description".to_owned(), key.doc.trim().into())]);
    match key.presence {
        Presence::Optional => {}
        Presence::Default(value) => {
            property.insert("default".to_owned(), from_toml(value));
        }
        Presence::Required(example) | Presence::RequiredAtTimes(example) => {
            property.insert("examples".to_owned(), json!([from_toml(example)]));
        }
    }
    if let Value::Object(keywords) = value(key.kind, pointer) {
        property.extend(keywords);
    }
    property.into()
}

fn from_toml(text: &str) -> Value {
    json!(text.parse::<toml::Value>().expect("a declared value is TOML"))
}

fn value(kind: Kind, pointer: &str) -> Value {
    let below = |kind: &Kind, path: &str| value(*kind, &format!("{pointer}/{path}"));
    match kind {
        Kind::Any => json!({}),
        Kind::Text => json!({ "type": "string" }),
        Kind::Scalar => json!({ "type": ["string", "integer", "boolean"] }),
        Kind::Boolean => json!({ "type": "boolean" }),
        Kind::Count => json!({ "type": "integer", "minimum": 0 }),
        Kind::Choice(choices) => {
            json!({ "anyOf": [{ "enum": choices.names() }, { "$ref": "#/definitions/expanded" }] })
        }
        Kind::Table(keys) => table(keys, pointer).into(),
        // A table's keywords do not apply to a list, so the table need not be written out twice.
        Kind::List(Kind::Table(keys)) => {
            let mut table = table(keys, pointer);
            table.insert("type".to_owned(), json!(["array", "object"]));
            table.insert("items".to_owned(), json!({ "$ref": pointer }));
            table.into()
        }
        Kind::List(item) => {
            json!({ "anyOf": [{ "type": "array", "items": below(item, "anyOf/0/items") }, below(item, "anyOf/1")] })
        }
        Kind::Map(entry) => json!({ "type": "object", "additionalProperties": below(entry, "additionalProperties") }),
        // TOML makes nested tables of a dotted key.
        Kind::DottedMap(entry) => {
            let entry = json!({ "anyOf": [below(entry, "additionalProperties/anyOf/0"), { "type": "object" }] });
            json!({ "type": "object", "additionalProperties": entry })
        }
        Kind::Either(kinds) => {
            let forms = kinds.iter().enumerate().map(|(index, kind)| below(kind, &format!("anyOf/{index}")));
            json!({ "anyOf": Vec::from_iter(forms) })
        }
    }
}

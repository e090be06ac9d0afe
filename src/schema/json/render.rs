//! Writes a model as JSON Schema.
//!
//! What came from JSON Schema and has not changed is copied as it was. The rest is described from
//! the model, with those of its old constraints that no removed or added field can break.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::graph::{Bundle, Graph, Node};
use super::notes::{gather, is_note};
use super::{Constraints, Document, Keywords, Object, Property, TAGS, json_default, omits_null};
use crate::schema::model::{Field, Kind, Logical, Schema, Type, TypeId};

/// The depth below which records go to `definitions`, since JSON parsers take only 128 levels.
const MAX_INLINED: usize = 12;
const MAX_DEPTH: usize = 48;

pub fn render(schema: &Schema) -> Result<Value, String> {
    if schema.is_free_form(schema.root) {
        return Ok(json!({}));
    }
    let mut parents = vec![Vec::new(); schema.types.len()];
    for ty in schema.reachable() {
        for child in schema[ty].children() {
            parents[child as usize].push(ty);
        }
    }
    let is_changed = changed(schema, &parents);
    if let Some(document) = schema.detail.get::<Document>().filter(|_| !is_changed[schema.root as usize]) {
        return Ok(document.graph.to_json());
    }
    let root = schema.value_type();
    let pointers = [(root, "#".to_owned())].into();
    let mut renderer =
        Renderer { schema, parents, is_changed, graph: None, bundle: Bundle::default(), pointers, pending: Vec::new() };
    let mut json = renderer.describe(root, 0)?;
    if schema.is_bare {
        for value in schema.fields(&schema.root) {
            add_tags(&mut json, value);
        }
    }
    while let Some((name, record)) = renderer.pending.pop() {
        let definition = renderer.describe(record, 0)?;
        renderer.bundle.define(name, definition);
    }
    Ok(renderer.bundle.finish(renderer.graph, json))
}

/// Returns, for each type, whether its old text may be wrong. A step can change free-form JSON without a trace in the
/// model.
fn changed(schema: &Schema, parents: &[Vec<TypeId>]) -> Vec<bool> {
    let mut queue = Vec::from_iter(0..schema.types.len() as TypeId);
    queue.retain(|ty| {
        let ty = &schema[*ty];
        ty.is_derived
            || ty.logical == Logical::Json
            || ty.detail.get::<Object>().is_some_and(|object| object.has_registry_tags)
    });
    let mut is_changed = vec![false; schema.types.len()];
    while let Some(ty) = queue.pop() {
        if !std::mem::replace(&mut is_changed[ty as usize], true) {
            queue.extend(&parents[ty as usize]);
        }
    }
    is_changed
}

struct Renderer<'a> {
    schema: &'a Schema,
    parents: Vec<Vec<TypeId>>,
    is_changed: Vec<bool>,
    /// The text that the model was parsed from, once a part of it is used.
    graph: Option<&'a Graph>,
    bundle: Bundle,
    pointers: HashMap<TypeId, String>,
    pending: Vec<(String, TypeId)>,
}

impl<'a> Renderer<'a> {
    /// Returns a type's description, or a reference to one.
    fn ty(&mut self, id: TypeId, depth: usize) -> Result<Value, String> {
        // A union or an array may be shared as well, and with it the record inside.
        let is_shared = self.parents[id as usize].len() > 1 && !self.schema[id].children().is_empty();
        let is_deep = depth > MAX_INLINED && matches!(self.schema[id].kind, Kind::Record(_));
        if (is_shared || is_deep) && !self.pointers.contains_key(&id) {
            let name = self.bundle.reserve(&self.schema[id].name);
            self.pointers.insert(id, format!("#/definitions/{name}"));
            self.pending.push((name, id));
        }
        match self.pointers.get(&id) {
            Some(pointer) => Ok(json!({ "$ref": pointer })),
            None if depth > MAX_DEPTH => Err(format!("its types nest over {MAX_DEPTH} levels deep")),
            None => self.describe(id, depth + 1),
        }
    }

    fn describe(&mut self, id: TypeId, depth: usize) -> Result<Value, String> {
        let schema = self.schema;
        let ty = &schema[id];
        let mut json = match (&ty.kind, ty.logical) {
            _ if schema.is_free_form(id) => json!({}),
            (_, Logical::Decimal { .. }) | (Kind::Float | Kind::Double, _) => json!({ "type": "number" }),
            (_, Logical::Unsigned) => json!({ "type": "integer", "minimum": 0 }),
            (_, Logical::Uuid) => json!({ "type": "string", "format": "uuid" }),
            (_, Logical::Date) => json!({ "type": "string", "format": "date" }),
            (_, Logical::Timestamp(_)) => json!({ "type": "string", "format": "date-time" }),
            // The formats `time` and `date-time` both demand an offset.
            (_, Logical::Time(_) | Logical::LocalTimestamp(_)) | (Kind::String, _) => json!({ "type": "string" }),
            (Kind::Null, _) => json!({ "type": "null" }),
            (Kind::Boolean, _) => json!({ "type": "boolean" }),
            (Kind::Int | Kind::Long, _) => json!({ "type": "integer" }),
            (Kind::Bytes | Kind::BareBytes | Kind::Fixed(_), _) => {
                json!({ "type": "string", "contentEncoding": "base64" })
            }
            (Kind::Enum(symbols), _) => json!({ "type": "string", "enum": symbols }),
            (Kind::Array(item), _) => json!({ "type": "array", "items": self.ty(*item, depth)? }),
            (Kind::Map(value), _) => json!({ "type": "object", "additionalProperties": self.ty(*value, depth)? }),
            (Kind::Record(fields), _) => self.record(id, fields, depth)?,
            (Kind::Union(branches), _) => {
                let written =
                    branches.iter().filter(|branch| !(omits_null(ty) && matches!(schema[**branch].kind, Kind::Null)));
                let mut written: Vec<_> = written.map(|branch| self.ty(*branch, depth)).collect::<Result<_, _>>()?;
                let is_exclusive =
                    matches!(schema.value_branches(&id).collect::<Vec<_>>()[..], [only] if !is_implied(&schema[only]));
                match written.len() {
                    0 => json!({ "not": {} }),
                    1 => written.remove(0),
                    // As Confluent's generators write it. Other branches may overlap, which `oneOf` forbids.
                    2 if is_exclusive => json!({ "oneOf": written }),
                    _ => json!({ "anyOf": written }),
                }
            }
        };
        if let Some(Constraints { keywords, .. }) = ty.detail.get() {
            for (keyword, value) in keywords {
                if keyword != "uniqueItems" || !self.is_changed[id as usize] {
                    json[keyword] = value.clone();
                }
            }
        }
        if let Some(keywords) = json.as_object_mut().filter(|_| is_implied(ty)) {
            keywords.shift_remove("type");
        }
        Ok(json)
    }

    fn record(&mut self, id: TypeId, fields: &'a [Field], depth: usize) -> Result<Value, String> {
        let schema = self.schema;
        let ty = &schema[id];
        let mut json = json!({});
        let object = ty.detail.get::<Object>();
        if let Some(title) = object.map_or(Some(&ty.name), |object| object.title.as_ref()) {
            json["title"] = json!(title);
        }
        if let Some(doc) = &ty.doc {
            json["description"] = json!(doc);
        }
        json["type"] = "object".into();
        let properties = fields.iter().map(|field| Ok((field.name.clone(), self.property(field, depth)?)));
        json["properties"] = properties.collect::<Result<Keywords, String>>()?.into();
        let is_required = |field: &&Field| match field.detail.get::<Property>() {
            Some(property) => property.is_required,
            // weir writes every field, so only one that can be null need be optional.
            None => schema.null_branch(field.ty).is_none() && !schema.is_free_form(field.ty),
        };
        let required: Vec<_> = fields.iter().filter(is_required).map(|field| field.name.as_str()).collect();
        if !required.is_empty() {
            json["required"] = required.into();
        }
        match object {
            Some(object) => {
                self.keep_key_rules(object, fields, &mut json);
                match object.other_keys.filter(|_| object.is_loosened) {
                    // Written like this, they still count as declared.
                    Some(values) if schema.is_free_form(values) => json["patternProperties"] = json!({ "": {} }),
                    Some(values) => json["additionalProperties"] = self.ty(values, depth)?,
                    None => {}
                }
                if let Some(others) = &object.undeclared {
                    add_tags(&mut json["additionalProperties"], others);
                }
            }
            // Only a closed object can gain a property and stay compatible.
            None => json["additionalProperties"] = false.into(),
        }
        Ok(json)
    }

    fn keep_key_rules(&mut self, object: &'a Object, fields: &[Field], json: &mut Value) {
        let graph = &*object.graph;
        self.graph = Some(graph);
        let is_new = |field: &Field| field.detail.get::<Property>().is_none() || field.former_name.is_some();
        let has_gained = fields.iter().any(is_new);
        let is_kept = |keyword: &str| match keyword {
            "title" | "description" | "default" | "examples" => false,
            "maxProperties" => !has_gained,
            _ => is_note(keyword),
        };
        for (keyword, value) in gather(graph, &object.certain, is_kept) {
            json[keyword] = value;
        }
        let mut nodes = object.certain.iter().map(|id| &graph[*id]);
        let is_field = |name: &str| fields.iter().any(|field| field.name == name);
        for keyword in ["dependencies", "dependentRequired"].into_iter().filter(|_| !has_gained) {
            let lists = nodes.clone().filter_map(|node| node.keywords.get(keyword)?.as_object()).flatten();
            for (name, needed) in lists.filter(|(name, _)| is_field(name)) {
                let needed = needed.as_array().into_iter().flatten().filter_map(Value::as_str);
                json[keyword][name] = needed.filter(|name| is_field(name)).collect();
            }
        }
        if !has_gained && let Some(names) = nodes.clone().find_map(|node| node.only("propertyNames")) {
            json["propertyNames"] = self.bundle.copy(graph, names);
        }
        let has_patterns = |node: &Node| node.under("patternProperties").next().is_some();
        // A pattern may match a new field's name, and `additionalProperties` means nothing without the patterns.
        if let Some(node) = nodes.find(|node| has_patterns(node) || node.only("additionalProperties").is_some())
            && !(has_gained && has_patterns(node))
            && !object.is_loosened
        {
            for (pattern, inner) in node.named("patternProperties") {
                json["patternProperties"][pattern] = self.bundle.copy(graph, inner);
            }
            if let Some(others) = node.only("additionalProperties") {
                json["additionalProperties"] = self.bundle.copy(graph, others);
            }
        }
    }

    fn property(&mut self, field: &'a Field, depth: usize) -> Result<Value, String> {
        let property = field.detail.get::<Property>();
        let mut json = match property {
            Some(Property { graph, node: Some(node), .. }) if !self.is_changed[field.ty as usize] => {
                self.graph = Some(graph);
                self.bundle.copy(graph, *node)
            }
            _ => {
                let mut json = self.ty(field.ty, depth)?;
                for (keyword, value) in property.iter().flat_map(|property| &property.notes) {
                    // Examples may show the very fields that were removed.
                    if keyword != "examples" {
                        json[keyword] = value.clone();
                    }
                }
                if let Some(doc) = &field.doc {
                    json["description"] = json!(doc);
                }
                if let Some(default) = self.default(field) {
                    json["default"] = default;
                }
                json
            }
        };
        add_tags(&mut json, field);
        Ok(json)
    }

    /// Returns a field's default. That of a logical type is left out, since it is not written as the values are.
    fn default(&self, field: &Field) -> Option<Value> {
        let default = json_default(self.schema, field.ty, field.default.as_ref()?)?;
        let is_plain =
            |ty| matches!(self.schema[ty].logical, Logical::None | Logical::Uuid | Logical::Unsigned | Logical::Json);
        (default.is_null() || self.schema.value_branches(&field.ty).all(is_plain)).then_some(default)
    }
}

fn is_implied(ty: &Type) -> bool {
    ty.detail.get().is_some_and(|object: &Object| object.is_implied)
        || ty.detail.get().is_some_and(|array: &Constraints| array.is_implied)
}

fn add_tags(json: &mut Value, field: &Field) {
    if !field.tags.is_empty() && !json.is_boolean() {
        json[TAGS] = field.tags.iter().map(|tag| &**tag).collect();
    }
}

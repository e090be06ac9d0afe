//! Reads a JSON Schema of any draft, and the registry's references, into a graph.
//!
//! A URI here is only a name. Nothing is ever fetched or opened.

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value;

use super::dialects::{admit_nulls, is_required_flag};
use super::graph::{Edge, Graph, Node, NodeId, Slot};
use super::{Keywords, TAGS};

/// The longest URI. A relative `$id` repeats its base, so a short schema could fill memory.
const MAX_URI: usize = 2048;

/// A draft of JSON Schema. Drafts go by their number, and later by their year.
type Draft = u16;

/// The keywords that hold subschemas, each with the draft that brought it.
#[rustfmt::skip]
const APPLICATORS: [(&str, Draft); 19] = [
    ("allOf", 4), ("anyOf", 4), ("oneOf", 4), ("not", 4), ("if", 7), ("then", 7), ("else", 7),
    ("properties", 4), ("patternProperties", 4), ("additionalProperties", 4), ("propertyNames", 6),
    ("dependencies", 4), ("dependentSchemas", 2019), ("unevaluatedProperties", 2019),
    ("items", 4), ("prefixItems", 2020), ("additionalItems", 4), ("contains", 6), ("unevaluatedItems", 2019),
];

#[rustfmt::skip]
const ASSERTIONS: [(&str, Draft); 23] = [
    ("type", 4), ("enum", 4), ("const", 6),
    ("minimum", 4), ("maximum", 4), ("exclusiveMinimum", 4), ("exclusiveMaximum", 4), ("multipleOf", 4),
    ("minLength", 4), ("maxLength", 4), ("pattern", 4), ("format", 4), ("contentEncoding", 7), ("contentMediaType", 7),
    ("minItems", 4), ("maxItems", 4), ("uniqueItems", 4), ("minContains", 2019), ("maxContains", 2019),
    ("required", 4), ("minProperties", 4), ("maxProperties", 4), ("dependentRequired", 2019),
];

/// The keywords that only serve to find subschemas.
const ADDRESSING: [&str; 8] =
    ["$schema", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "definitions", "$defs"];

pub fn is_assertion(keyword: &str) -> bool {
    ASSERTIONS.iter().any(|(name, _)| *name == keyword)
}

fn holds_names(keyword: &str) -> bool {
    matches!(
        keyword,
        "properties" | "patternProperties" | "dependencies" | "dependentSchemas" | "definitions" | "$defs"
    )
}

/// What the references inside a subschema are relative to.
#[derive(Clone)]
struct Scope<'a> {
    resource: &'a Value,
    base: Rc<str>,
    draft: Draft,
}

#[derive(Default)]
struct Loader<'a> {
    by_uri: HashMap<Rc<str>, &'a Value>,
    by_name: HashMap<&'a str, &'a Value>,
    anchors: HashMap<(*const Value, &'a str), &'a Value>,
    scopes: HashMap<*const Value, Scope<'a>>,
    ids: HashMap<*const Value, NodeId>,
    /// The source of each node, and the scope that it was reached from.
    sources: Vec<(&'a Value, Scope<'a>)>,
    names: HashMap<NodeId, String>,
}

pub fn load(root: &Value, references: &[(&str, Value)]) -> Result<Graph, String> {
    let mut loader = Loader::default();
    let outermost = Scope { resource: root, base: "json-schema:///".into(), draft: 7 };
    loader.index(root, &outermost)?;
    let scope = loader.scope(root, &outermost);
    for (name, json) in references {
        let base = join(&scope.base, name.trim_end_matches('#'))?;
        loader.by_uri.entry(base.clone()).or_insert(json);
        loader.by_name.entry(name.trim_start_matches("./")).or_insert(json);
        loader.index(json, &Scope { resource: json, base, draft: scope.draft })?;
    }
    let mut graph = Graph { checks_formats: scope.draft <= 7, ..Graph::default() };
    loader.id(root, &scope);
    while let Some((json, outer)) = loader.sources.get(graph.nodes.len()).cloned() {
        let scope = loader.scope(json, &outer);
        graph.is_modern |= scope.draft > 7;
        graph.nodes.push(match json {
            Value::Bool(allows) => Node { is_never: !allows, ..Node::default() },
            Value::Object(object) => loader.node(object, &scope)?,
            _ => return Err("a schema must be an object or a boolean".to_owned()),
        });
    }
    for (id, name) in loader.names {
        graph.nodes[id as usize].name = Some(name);
    }
    admit_nulls(&mut graph);
    graph.measure_chains()?;
    Ok(graph)
}

impl<'a> Loader<'a> {
    /// Notes the URIs and anchors in `json`.
    fn index(&mut self, json: &'a Value, outer: &Scope<'a>) -> Result<(), String> {
        let Value::Object(object) = json else {
            for item in json.as_array().into_iter().flatten() {
                self.index(item, outer)?;
            }
            return Ok(());
        };
        let text = |keyword: &str| object.get(keyword).and_then(Value::as_str);
        let mut scope = Scope { draft: text("$schema").map_or(outer.draft, draft_of), ..outer.clone() };
        let id = text("$id").or(text("id").filter(|_| scope.draft == 4)).unwrap_or_default();
        let (uri, fragment) = id.split_once('#').unwrap_or((id, ""));
        if !uri.is_empty() {
            scope.resource = json;
            scope.base = join(&outer.base, uri)?;
            self.by_uri.entry(scope.base.clone()).or_insert(json);
        }
        for anchor in [Some(fragment), text("$anchor"), text("$dynamicAnchor")].into_iter().flatten() {
            self.anchors.entry((scope.resource, anchor)).or_insert(json);
        }
        for (keyword, value) in object {
            match value {
                _ if matches!(keyword.as_str(), "enum" | "const" | "default" | "examples") => {}
                Value::Object(named) if holds_names(keyword) => {
                    for inner in named.values() {
                        self.index(inner, &scope)?;
                    }
                }
                _ => self.index(value, &scope)?,
            }
        }
        self.scopes.insert(json, scope);
        Ok(())
    }

    fn scope(&self, json: &'a Value, outer: &Scope<'a>) -> Scope<'a> {
        self.scopes.get(&(json as _)).unwrap_or(outer).clone()
    }

    fn id(&mut self, json: &'a Value, outer: &Scope<'a>) -> NodeId {
        *self.ids.entry(json).or_insert_with(|| {
            self.sources.push((json, outer.clone()));
            self.sources.len() as NodeId - 1
        })
    }

    fn node(&mut self, object: &'a Keywords, scope: &Scope<'a>) -> Result<Node, String> {
        let mut node = Node::default();
        let mut tags = Vec::new();
        let is_only_a_reference = scope.draft <= 7 && object.contains_key("$ref");
        let has_prefix = scope.draft >= 2020 && object.contains_key("prefixItems");
        for (keyword, value) in object {
            let known = APPLICATORS.iter().chain(&ASSERTIONS).find(|(name, _)| name == keyword);
            match (keyword.as_str(), known) {
                (keyword, _) if ADDRESSING.contains(&keyword) || keyword == "id" => {}
                ("$ref" | "$recursiveRef" | "$dynamicRef", _) => {
                    if node.only("$ref").is_some() {
                        return Err("a subschema has two kinds of `$ref`".to_owned());
                    }
                    let to = self.reference(keyword, value.as_str().ok_or("`$ref` must be a string")?, scope)?;
                    node.edges.push(Edge { keyword: "$ref", slot: Slot::Only, to });
                }
                (TAGS, _) => listed_tags(value, &mut tags),
                // Its draft ignores the keyword, but its author meant the tags in it.
                (_, Some((_, since)))
                    if is_only_a_reference && !is_required_flag(keyword, value) || *since > scope.draft =>
                {
                    tags_within(value, &mut tags)
                }
                ("additionalItems", _) if scope.draft >= 2020 => tags_within(value, &mut tags),
                ("items", _) if has_prefix => self.link(&mut node, "additionalItems", value, scope),
                ("prefixItems", _) => self.link(&mut node, "items", value, scope),
                (keyword, Some((name, _))) if !is_assertion(keyword) => self.link(&mut node, name, value, scope),
                _ => drop(node.keywords.insert(keyword.clone(), value.clone())),
            }
        }
        if !tags.is_empty() {
            node.keywords.insert(TAGS.to_owned(), tags.into());
        }
        normalize_exclusive_bounds(&mut node.keywords);
        Ok(node)
    }

    fn link(&mut self, node: &mut Node, keyword: &'static str, value: &'a Value, scope: &Scope<'a>) {
        let mut link = |slot, json| node.edges.push(Edge { keyword, slot, to: self.id(json, scope) });
        match value {
            Value::Array(list) => {
                for json in list {
                    link(Slot::Listed, json);
                }
            }
            Value::Object(named) if holds_names(keyword) => {
                for (name, json) in named {
                    if keyword == "dependencies" && json.is_array() {
                        node.keywords.entry(keyword).or_insert(Value::Null)[name] = json.clone();
                    } else {
                        link(Slot::Named(name.clone()), json);
                    }
                }
            }
            json => link(Slot::Only, json),
        }
    }

    fn reference(&mut self, keyword: &str, target: &str, scope: &Scope<'a>) -> Result<NodeId, String> {
        let (uri, fragment) = target.split_once('#').unwrap_or((target, ""));
        let fragment = percent_decoded(fragment);
        let resource = if uri.is_empty() {
            scope.resource
        } else {
            let known = self.by_uri.get(&join(&scope.base, uri)?).or(self.by_name.get(uri.trim_start_matches("./")));
            known.ok_or_else(|| format!("`$ref` names `{uri}`, which is not among the schema's references"))?
        };
        let find = |resource: &'a Value| match fragment.split('/').collect::<Vec<_>>()[..] {
            [""] => Some(resource),
            [anchor] => self.anchors.get(&(resource as _, anchor)).copied(),
            // Confluent lets the new name find what is under the old one.
            _ => {
                resource.pointer(&fragment).or_else(|| resource.pointer(&fragment.replacen("$defs", "definitions", 1)))
            }
        };
        let mut found = find(resource).ok_or_else(|| format!("`$ref` names `{target}`, which does not exist"))?;
        // A dynamic reference means the outermost schema with its anchor. Only the root is known to be on the path.
        let anchor = format!("{}Anchor", keyword.trim_end_matches("Ref"));
        if keyword != "$ref"
            && let Some(outermost) = find(self.sources[0].0)
            && found.get(&anchor).is_some_and(|anchor_here| outermost.get(&anchor) == Some(anchor_here))
        {
            found = outermost;
        }
        let id = self.id(found, scope);
        let file = uri.rsplit('/').next().and_then(|file| file.split('.').next());
        if let Some(name) = [fragment.rsplit('/').next(), file].into_iter().flatten().find(|name| !name.is_empty()) {
            self.names.entry(id).or_insert_with(|| name.to_owned());
        }
        Ok(id)
    }
}

/// Returns the draft that a `$schema` names, as Confluent reads it.
fn draft_of(uri: &str) -> Draft {
    match uri.trim_end_matches('#').split_once("json-schema.org/").map(|(_, path)| path) {
        Some("schema" | "draft-04/schema") => 4,
        Some("draft-06/schema") => 6,
        Some("draft/2019-09/schema") => 2019,
        Some("draft/2020-12/schema") => 2020,
        _ => 7,
    }
}

/// Resolves `relative` against `base`. A reference's name need not be a valid URI, and one that is not stands for
/// itself.
fn join(base: &str, relative: &str) -> Result<Rc<str>, String> {
    let joined =
        jsonschema::uri::from_str(base).and_then(|base| jsonschema::uri::resolve_against(&base.borrow(), relative));
    let uri = joined.as_ref().map_or(relative, |uri| uri.as_str());
    if uri.len() > MAX_URI { Err(format!("a URI is longer than {MAX_URI} bytes")) } else { Ok(uri.into()) }
}

fn percent_decoded(text: &str) -> String {
    let mut pieces = text.as_bytes().split(|byte| *byte == b'%');
    let mut decoded = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let escape = piece.split_at_checked(2).and_then(|(digits, rest)| Some((hex::decode(digits).ok()?, rest)));
        let (first, rest) = escape.unwrap_or((vec![b'%'], piece));
        decoded.extend(first.iter().chain(rest));
    }
    String::from_utf8_lossy(&decoded).into_owned()
}

/// Rewrites draft 4's exclusive bounds, which are a flag beside the bound, as later drafts have them.
fn normalize_exclusive_bounds(keywords: &mut Keywords) {
    for (exclusive, inclusive) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(is_exclusive) = keywords.get(exclusive).and_then(Value::as_bool) {
            keywords.shift_remove(exclusive);
            if is_exclusive && let Some(bound) = keywords.shift_remove(inclusive) {
                keywords.insert(exclusive.to_owned(), bound);
            }
        }
    }
}

fn listed_tags(value: &Value, tags: &mut Vec<Value>) {
    let listed = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    tags.extend(listed.iter().filter(|tag| tag.is_string()).cloned());
}

fn tags_within(json: &Value, tags: &mut Vec<Value>) {
    for item in json.as_array().into_iter().flatten() {
        tags_within(item, tags);
    }
    for (key, value) in json.as_object().into_iter().flatten() {
        if key == TAGS { listed_tags(value, tags) } else { tags_within(value, tags) }
    }
}

//! A JSON Schema with its references resolved, in one form: that of drafts 7 and 2019-09.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::Keywords;
use crate::schema::model::identifier;

pub type NodeId = u32;

pub const ROOT: NodeId = 0;

/// How many subschemas may apply to one value through each other. Validation recurses through them.
const MAX_CHAIN: usize = 32;

#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// Whether any part needs draft 2019-09.
    pub is_modern: bool,
    /// Whether `format` is a constraint, as it is up to draft 7. After that it is a remark.
    pub checks_formats: bool,
    pub longest_chain: usize,
}

#[derive(Clone, Default)]
pub struct Node {
    /// The keywords that hold no subschemas.
    pub keywords: Keywords,
    pub edges: Vec<Edge>,
    /// Whether it is the schema `false`.
    pub is_never: bool,
    /// The name by which a `$ref` calls it.
    pub name: Option<String>,
}

#[derive(Clone)]
pub struct Edge {
    pub keyword: &'static str,
    pub slot: Slot,
    pub to: NodeId,
}

/// Where under its keyword a subschema is.
#[derive(Clone, PartialEq)]
pub enum Slot {
    Only,
    Listed,
    Named(String),
}

impl Edge {
    /// Returns whether the subschema is about the same value, and not about a part of it.
    pub fn is_in_place(&self) -> bool {
        matches!(self.keyword, "$ref" | "allOf" | "anyOf" | "oneOf") || self.is_conditional()
    }

    pub fn is_conditional(&self) -> bool {
        matches!(self.keyword, "if" | "then" | "else" | "not" | "dependencies" | "dependentSchemas")
    }
}

impl Node {
    pub fn under(&self, keyword: &'static str) -> impl Iterator<Item = &Edge> {
        self.edges.iter().filter(move |edge| edge.keyword == keyword)
    }

    pub fn only(&self, keyword: &'static str) -> Option<NodeId> {
        self.under(keyword).find(|edge| edge.slot == Slot::Only).map(|edge| edge.to)
    }

    pub fn named(&self, keyword: &'static str) -> impl Iterator<Item = (&str, NodeId)> {
        self.under(keyword)
            .filter_map(|edge| if let Slot::Named(name) = &edge.slot { Some((&**name, edge.to)) } else { None })
    }

    pub fn text(&self, keyword: &str) -> Option<&str> {
        self.keywords.get(keyword)?.as_str()
    }

    pub fn texts(&self, keyword: &str) -> impl Iterator<Item = &str> {
        self.keywords.get(keyword).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }

    /// Returns the values that `const` or `enum` allows.
    pub fn values(&self) -> Option<&[Value]> {
        let listed = || self.keywords.get("enum")?.as_array().map(Vec::as_slice);
        self.keywords.get("const").map(std::slice::from_ref).or_else(listed)
    }
}

impl std::ops::Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }
}

impl Graph {
    pub fn measure_chains(&mut self) -> Result<(), String> {
        let mut lengths = vec![0; self.nodes.len()];
        for node in 0..self.nodes.len() as NodeId {
            let length = self.chain(node, MAX_CHAIN, &mut lengths).ok_or_else(|| {
                format!("`$ref`, `allOf` and the like go in a circle, or over {MAX_CHAIN} deep, on one value")
            })?;
            self.longest_chain = self.longest_chain.max(length);
        }
        Ok(())
    }

    fn chain(&self, node: NodeId, allowed: usize, lengths: &mut [usize]) -> Option<usize> {
        if lengths[node as usize] == 0 {
            let allowed = allowed.checked_sub(1)?;
            let mut longest = 0;
            for edge in self[node].edges.iter().filter(|edge| edge.is_in_place()) {
                longest = longest.max(self.chain(edge.to, allowed, lengths)?);
            }
            lengths[node as usize] = longest + 1;
        }
        Some(lengths[node as usize]).filter(|length| *length <= allowed)
    }

    /// Returns the whole schema, with no reference to anything outside it.
    pub fn to_json(&self) -> Value {
        let mut bundle = Bundle { pointers: [(ROOT, "#".to_owned())].into(), ..Bundle::default() };
        let root = bundle.copy(self, ROOT);
        bundle.finish(Some(self), root)
    }
}

/// Gathers the `definitions` of a schema that is being written.
#[derive(Default)]
pub struct Bundle {
    definitions: Keywords,
    taken: HashSet<String>,
    pointers: HashMap<NodeId, String>,
    /// The targets of references that have yet to be copied.
    pending: Vec<(String, NodeId)>,
}

impl Bundle {
    /// Reserves a name for a definition that no other has, and that needs no escaping.
    pub fn reserve(&mut self, wanted: &str) -> String {
        let mut name = identifier(wanted);
        while !self.taken.insert(name.clone()) {
            name = format!("{name}_{}", self.taken.len());
        }
        name
    }

    pub fn define(&mut self, name: String, schema: Value) {
        self.definitions.insert(name, schema);
    }

    pub fn copy(&mut self, graph: &Graph, id: NodeId) -> Value {
        let node = &graph[id];
        if node.is_never {
            return false.into();
        }
        let mut copy = Value::from(node.keywords.clone());
        for Edge { keyword, slot, to } in &node.edges {
            let inner = if *keyword == "$ref" { self.pointer(graph, *to).into() } else { self.copy(graph, *to) };
            match (slot, &mut copy[keyword]) {
                (Slot::Only, target) => *target = inner,
                (Slot::Listed, Value::Array(list)) => list.push(inner),
                (Slot::Listed, target) => *target = json!([inner]),
                (Slot::Named(name), Value::Object(members)) => drop(members.insert(name.clone(), inner)),
                (Slot::Named(name), target) => *target = json!({ name: inner }),
            }
        }
        copy
    }

    fn pointer(&mut self, graph: &Graph, target: NodeId) -> String {
        if !self.pointers.contains_key(&target) {
            let name = self.reserve(graph[target].name.as_deref().unwrap_or("root"));
            self.pointers.insert(target, format!("#/definitions/{name}"));
            self.pending.push((name, target));
        }
        self.pointers[&target].clone()
    }

    /// Returns `root` with `$schema` and the definitions. `graph` is the one that has been copied from, if any.
    pub fn finish(mut self, graph: Option<&Graph>, root: Value) -> Value {
        while let Some((graph, (name, target))) = graph.zip(self.pending.pop()) {
            let copy = self.copy(graph, target);
            self.define(name, copy);
        }
        let Value::Object(root) = root else { return root };
        let draft = if graph.is_some_and(|graph| graph.is_modern) {
            "https://json-schema.org/draft/2019-09/schema"
        } else {
            "http://json-schema.org/draft-07/schema#"
        };
        let mut keywords = Keywords::from_iter([("$schema".to_owned(), draft.into())]);
        keywords.extend(root);
        if !self.definitions.is_empty() {
            keywords.insert("definitions".to_owned(), self.definitions.into());
        }
        keywords.into()
    }
}

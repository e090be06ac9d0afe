//! What schemas say in other dialects than the drafts that weir reads: OpenAPI's `nullable`, draft 3's `required`, and
//! the patterns of Java and JavaScript.

use serde_json::{Value, json};

use super::graph::{Edge, Graph, Node, NodeId, Slot};
use super::load::is_assertion;
use super::{Keywords, pattern};

/// Lets each subschema that has `nullable: true` be null.
pub fn admit_nulls(graph: &mut Graph) {
    for id in 0..graph.nodes.len() {
        let next = graph.nodes.len() as NodeId;
        let node = &mut graph.nodes[id];
        if node.keywords.get("nullable") != Some(&Value::Bool(true)) {
            continue;
        }
        if node.keywords.contains_key("const") || node.edges.iter().any(Edge::is_in_place) {
            let is_constraint =
                |(keyword, value): &(String, Value)| is_assertion(keyword) && !is_required_flag(keyword, value);
            let (constraints, notes) = std::mem::take(&mut node.keywords).into_iter().partition(is_constraint);
            node.keywords = notes;
            let branches = [next, next + 1].map(|to| Edge { keyword: "anyOf", slot: Slot::Listed, to });
            let edges = std::mem::replace(&mut node.edges, branches.into());
            let null = Keywords::from_iter([("type".to_owned(), "null".into())]);
            graph.nodes.push(Node { keywords: null, ..Node::default() });
            graph.nodes.push(Node { keywords: constraints, edges, ..Node::default() });
        } else {
            allow(&mut node.keywords, "type", "null".into());
            allow(&mut node.keywords, "enum", Value::Null);
        }
    }
}

/// Adds a choice to those of a keyword, if the subschema has that keyword.
fn allow(keywords: &mut Keywords, keyword: &str, choice: Value) {
    match keywords.get_mut(keyword) {
        Some(Value::Array(choices)) if !choices.contains(&choice) => choices.push(choice),
        Some(only @ Value::String(_)) if *only != choice => *only = json!([only.take(), choice]),
        _ => {}
    }
}

/// Returns whether a keyword is draft 3's `required`, which stands in the property and not in its object.
pub fn is_required_flag(keyword: &str, value: &Value) -> bool {
    keyword == "required" && value.is_boolean()
}

/// Returns `graph` as the validator takes it. Derived schemas keep the spelling of their source.
pub fn strict(graph: &Graph) -> Graph {
    let mut strict = graph.clone();
    for node in &mut strict.nodes {
        node.keywords.retain(|keyword, value| !is_required_flag(keyword, value));
        let is_flagged = |property: NodeId| graph[property].keywords.get("required") == Some(&Value::Bool(true));
        let flagged = node.named("properties").filter(|(_, property)| is_flagged(*property));
        for name in flagged.map(|(name, _)| Value::from(name)).collect::<Vec<_>>() {
            node.keywords.entry("required").or_insert(json!([]));
            allow(&mut node.keywords, "required", name);
        }
        if let Some(Value::String(text)) = node.keywords.get_mut("pattern") {
            *text = pattern::strict(text);
        }
        for edge in &mut node.edges {
            if let ("patternProperties", Slot::Named(text)) = (edge.keyword, &mut edge.slot) {
                *text = pattern::strict(text);
            }
        }
    }
    strict
}

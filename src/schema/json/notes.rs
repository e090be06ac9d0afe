//! Names, titles and other keywords that a model carries along.

use super::graph::{Graph, Node, NodeId, ROOT};
use super::load::is_assertion;
use super::{Keywords, TAGS};
use crate::schema::model::DEBEZIUM_JSON;

pub fn is_note(keyword: &str) -> bool {
    !is_assertion(keyword) && keyword != TAGS && keyword != "dependencies"
}

/// Returns the wanted keywords of some nodes. Where several have one, the first counts.
pub fn gather(graph: &Graph, nodes: &[NodeId], is_wanted: impl Fn(&str) -> bool) -> Keywords {
    let mut gathered = Keywords::new();
    for (keyword, value) in nodes.iter().flat_map(|id| &graph[*id].keywords).filter(|(keyword, _)| is_wanted(keyword)) {
        gathered.entry(keyword).or_insert_with(|| value.clone());
    }
    gathered
}

/// Returns whether the nodes of a string say that it holds JSON text. Connect's converter writes a type's name as its
/// title.
pub fn declares_json(graph: &Graph, nodes: &[NodeId]) -> bool {
    let texts = |keyword| nodes.iter().filter_map(move |id| graph[*id].text(keyword));
    let is_json = |media_type: &str| {
        let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        essence == "application/json" || essence.ends_with("+json")
    };
    texts("title").chain(texts("connect.name")).any(|name| name == DEBEZIUM_JSON)
        || texts("contentMediaType").any(is_json) && texts("contentEncoding").next().is_none()
}

/// Returns whether Connect's converter has given some nodes a type's name, or one that ends so.
pub fn is_named(graph: &Graph, nodes: &[NodeId], name: &str) -> bool {
    let names = nodes.iter().flat_map(|id| ["title", "connect.name"].map(|keyword| graph[*id].text(keyword)));
    names.flatten().any(|own| own.ends_with(name))
}

/// Returns the nodes that describe a type itself. What stands beside a `$ref` is about one use of the type.
pub fn own_nodes<'g>(graph: &'g Graph, nodes: &[NodeId]) -> impl Iterator<Item = &'g Node> {
    nodes.iter().filter(|id| **id == ROOT || graph[**id].only("$ref").is_none()).map(|id| &graph[*id])
}

pub fn type_name(graph: &Graph, nodes: &[NodeId], property: &str) -> String {
    let named = own_nodes(graph, nodes).find_map(|node| node.text("title").or(node.name.as_deref()));
    named.map(str::to_owned).unwrap_or_else(|| {
        let mut characters = property.chars();
        characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
    })
}

//! Names, titles and other keywords that a model carries along.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::graph::{Graph, Node, NodeId, ROOT};
use super::load::is_assertion;
use super::{Keywords, TAGS};
use crate::schema::model::connect::{CONNECT_DECIMAL, DEBEZIUM_JSON, MaskedForm, set_field_forms};
use crate::schema::model::{Kind, Type};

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

/// Returns the names that Connect's converter may have given the type of some nodes.
fn connect_names<'g>(graph: &'g Graph, nodes: &[NodeId]) -> impl Iterator<Item = &'g str> {
    nodes
        .iter()
        .flat_map(|id| ["connect.type", "title", "connect.name"].map(|keyword| graph[*id].text(keyword)))
        .flatten()
}

/// Returns whether Connect's converter describes a type with this keyword.
pub fn is_connect_keyword(keyword: &str) -> bool {
    keyword == "title" || keyword.starts_with("connect.") && keyword != "connect.index"
}

/// Notes the logical type of Connect that the nodes of a scalar name.
pub fn note_connect_type(graph: &Graph, nodes: &[NodeId], ty: &mut Type) {
    let parameters =
        |key: &str| nodes.iter().find_map(|id| graph[*id].keywords.get("connect.parameters")?.get(key)?.as_str());
    for name in connect_names(graph, nodes) {
        ty.set_connect_name(name, &parameters);
        // The converter declares a number, and by default writes Base64.
        if name == CONNECT_DECIMAL {
            ty.masked_form = Some(MaskedForm::unscaled_zero());
            write_in_base64(ty);
        }
    }
}

/// Notes the logical type of Connect that the nodes of a record name.
pub fn note_connect_record(graph: &Graph, nodes: &[NodeId], types: &mut [Type], record: usize) {
    let Some(name) = connect_names(graph, nodes).last() else { return };
    let fields = types[record].children().into_iter().flat_map(|ty| [vec![ty], types[ty as usize].children()].concat());
    let unformed = Vec::from_iter(fields.filter(|ty| types[*ty as usize].masked_form.is_none()));
    set_field_forms(types, record, name);
    for ty in unformed.into_iter().filter(|_| !name.starts_with("google.")) {
        write_in_base64(&mut types[ty as usize]);
    }
}

/// Makes the masked form of a string that stands for bytes their Base64.
fn write_in_base64(ty: &mut Type) {
    if let (Kind::String, Some(MaskedForm::Constant(bytes))) = (&ty.kind, &mut ty.masked_form) {
        *bytes = BASE64_STANDARD.encode(&bytes).as_bytes().into();
    }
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

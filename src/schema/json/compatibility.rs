//! The main rules by which Confluent's registry judges one JSON Schema against another.
//!
//! A reader must accept all that the writer allows, but for a missing property that it has a
//! default for. Conditions and `not` are not compared.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::Document;
use super::graph::{Graph, Node, NodeId, ROOT, Slot};
use super::library::key_matcher;
use super::rule::*;
use crate::schema::model::Schema;

const MAX_DEPTH: usize = 64;
const MAX_ALTERNATIVES: usize = 1024;
const MAX_MESSAGES: usize = 50;

/// The bounds, each as the kinds that it is about, its keyword, its exclusive form, and 1 for an upper bound or -1 for
/// a lower.
const BOUNDS: [(Kinds, &str, &str, f64); 8] = [
    (NUMBER, "minimum", "exclusiveMinimum", -1.0),
    (NUMBER, "maximum", "exclusiveMaximum", 1.0),
    (STRING, "minLength", "", -1.0),
    (STRING, "maxLength", "", 1.0),
    (ARRAY, "minItems", "", -1.0),
    (ARRAY, "maxItems", "", 1.0),
    (OBJECT, "minProperties", "", -1.0),
    (OBJECT, "maxProperties", "", 1.0),
];

type Messages = Result<Vec<String>, String>;

/// Returns the reasons why `reader` cannot read what `writer` wrote.
pub fn incompatibilities(reader: &Schema, writer: &Schema) -> Vec<String> {
    let compare = || {
        let reader = graph_of(reader)?;
        let writer = graph_of(writer)?;
        let mut comparison =
            Comparison { reader: &reader, writer: &writer, budget: StepBudget::new(), known: HashMap::new() };
        comparison.values(vec![ROOT], vec![ROOT], "$", 0)
    };
    compare().unwrap_or_else(|reason| vec![format!("the schemas cannot be compared: {reason}")])
}

fn graph_of(schema: &Schema) -> Result<Arc<Graph>, String> {
    match schema.detail.get::<Document>() {
        Some(document) => Ok(document.graph.clone()),
        None => super::load::load(&super::render::render(schema)?, &[]).map(Arc::new),
    }
}

/// One alternative of a schema, which a value satisfies by satisfying the keywords of all these nodes.
struct Alternative<'g> {
    graph: &'g Graph,
    nodes: Vec<&'g Node>,
}

struct Comparison<'g> {
    reader: &'g Graph,
    writer: &'g Graph,
    budget: StepBudget,
    /// The messages for each pair so far. A pair that is being compared is taken to agree, which ends recursion.
    known: HashMap<(Vec<NodeId>, Vec<NodeId>), Vec<String>>,
}

impl<'g> Comparison<'g> {
    /// Compares two values. Each side is a list of subschemas that all apply, and an empty one allows anything.
    fn values(&mut self, reader: Vec<NodeId>, writer: Vec<NodeId>, path: &str, depth: usize) -> Messages {
        if reader.is_empty() {
            return Ok(Vec::new());
        }
        if depth > MAX_DEPTH {
            return Err(format!("they nest over {MAX_DEPTH} levels deep"));
        }
        let pair = (reader, writer);
        if let Some(messages) = self.known.get(&pair) {
            return Ok(messages.clone());
        }
        self.known.insert(pair.clone(), Vec::new());
        let readers = self.alternatives(self.reader, &pair.0)?;
        let mut messages = Vec::new();
        for writer in self.alternatives(self.writer, &pair.1)? {
            for (name, kinds) in KIND_NAMES {
                let kind = if kinds == NUMBER { FRACTION } else { kinds };
                if writer.kinds() & kind == 0 {
                    continue;
                }
                let candidates = readers.iter().filter(|reader| reader.kinds() & kind != 0);
                let results: Vec<_> =
                    candidates.map(|reader| self.kind(reader, &writer, kind, path, depth)).collect::<Result<_, _>>()?;
                let nearest = results.into_iter().min_by_key(Vec::len);
                let nearest = nearest
                    .unwrap_or_else(|| vec![format!("`{path}` may be of type {name}, which the reader refuses")]);
                for message in nearest {
                    if messages.len() < MAX_MESSAGES && !messages.contains(&message) {
                        messages.push(message);
                    }
                }
            }
        }
        self.known.insert(pair, messages.clone());
        Ok(messages)
    }

    fn alternatives(&mut self, graph: &'g Graph, nodes: &[NodeId]) -> Result<Vec<Alternative<'g>>, String> {
        fn unfold(rule: &Rule) -> Option<Vec<Vec<NodeId>>> {
            match rule {
                Rule::Node(id) => Some(vec![vec![*id]]),
                Rule::Maybe(_) => Some(vec![Vec::new()]),
                Rule::Any(rules) => Some(rules.iter().map(unfold).collect::<Option<Vec<_>>>()?.concat()),
                Rule::All(rules) => rules.iter().try_fold(vec![Vec::new()], |so_far, rule| {
                    let next = unfold(rule).filter(|next| next.len() * so_far.len() <= MAX_ALTERNATIVES)?;
                    Some(
                        so_far
                            .iter()
                            .flat_map(|one| next.iter().map(move |other| [&one[..], other].concat()))
                            .collect(),
                    )
                }),
            }
        }
        let rule = Rule::all(nodes.iter().copied().map(Rule::Node)).expand(graph, &mut self.budget)?;
        let unfolded = unfold(&rule).ok_or_else(|| format!("a value has over {MAX_ALTERNATIVES} alternatives"))?;
        Ok(unfolded
            .iter()
            .map(|ids| Alternative { graph, nodes: ids.iter().map(|id| &graph[*id]).collect() })
            .collect())
    }

    fn kind(&mut self, reader: &Alternative, writer: &Alternative, kind: Kinds, path: &str, depth: usize) -> Messages {
        self.budget.spend(1 + reader.nodes.len() + writer.nodes.len())?;
        let mut messages = Vec::new();
        for allowed in reader.nodes.iter().filter_map(|node| node.values()).filter(|_| kind != NULL) {
            let is_within =
                |written: &[Value]| written.iter().all(|value| kind_of(value) != kind || allowed.contains(value));
            if !writer.nodes.iter().filter_map(|node| node.values()).any(is_within) {
                messages.push(format!("`{path}` may have a value that the reader's `enum` lacks"));
            }
        }
        for (_, keyword, exclusive, sign) in BOUNDS.into_iter().filter(|bound| bound.0 & kind != 0) {
            if reader.bound(keyword, exclusive, sign) < writer.bound(keyword, exclusive, sign) {
                messages.push(format!("`{path}` has a narrower `{keyword}` in the reader"));
            }
        }
        for (kinds, keyword) in [(STRING, "pattern"), (NUMBER, "multipleOf"), (ARRAY, "uniqueItems")] {
            let is_implied = |wanted: &Value| {
                let divides = |given: &Value| {
                    given.as_f64().zip(wanted.as_f64()).is_some_and(|(given, wanted)| given % wanted == 0.0)
                };
                *wanted == false || writer.stated(keyword).any(|given| given == wanted || divides(given))
            };
            if kinds & kind != 0 && !reader.stated(keyword).all(is_implied) {
                messages.push(format!("`{path}` has a `{keyword}` in the reader that the writer does not keep to"));
            }
        }
        match kind {
            ARRAY => {
                for index in 0..=reader.tuple_length().max(writer.tuple_length()) {
                    messages.extend(self.values(
                        reader.item(index),
                        writer.item(index),
                        &format!("{path}[]"),
                        depth + 1,
                    )?);
                }
            }
            OBJECT => messages.extend(self.objects(reader, writer, path, depth + 1)?),
            _ => {}
        }
        Ok(messages)
    }

    fn objects(&mut self, reader: &Alternative, writer: &Alternative, path: &str, depth: usize) -> Messages {
        let mut messages = Vec::new();
        for name in distinct(reader.required().filter(|name| !writer.required().any(|written| written == *name))) {
            if !reader.member(Some(name)).iter().any(|id| reader.graph[*id].keywords.contains_key("default")) {
                messages
                    .push(format!("`{path}.{name}` is required by the reader and has no default, but may be absent"));
            }
        }
        let names = distinct(reader.properties().chain(writer.properties()));
        for name in names.iter().copied().map(Some).chain([None]) {
            self.budget.spend(1 + names.len() / 16)?;
            let read = reader.member(name);
            let written = writer.member(name);
            let path = format!("{path}.{}", name.unwrap_or("*"));
            let is_refused = read.iter().any(|id| reader.graph[*id].is_never);
            let is_open = written.is_empty();
            let inside = self.values(read, written, &path, depth)?;
            match name {
                _ if inside.is_empty() => {}
                Some(_) if is_refused => messages.push(format!("`{path}` is not in the reader's closed content model")),
                None if is_refused => {
                    messages.push(format!("`{path}`: the reader's content model is closed, and the writer's is not"))
                }
                Some(_) if is_open => messages
                    .push(format!("`{path}` is new, and the writer's open content model allows any value there")),
                _ => messages.extend(inside),
            }
        }
        for (pattern, written) in writer.patterns() {
            let same: Vec<_> = reader.patterns().filter(|(own, _)| *own == pattern).map(|(_, id)| id).collect();
            let read = if same.is_empty() { reader.member(None) } else { same };
            messages.extend(self.values(read, vec![written], &format!("{path}./{pattern}/"), depth)?);
        }
        for (pattern, read) in
            reader.patterns().filter(|(pattern, _)| !writer.patterns().any(|(own, _)| own == *pattern))
        {
            messages.extend(self.values(vec![read], writer.member(None), &format!("{path}./{pattern}/"), depth)?);
        }
        Ok(messages)
    }
}

impl Alternative<'_> {
    fn kinds(&self) -> Kinds {
        self.nodes.iter().fold(ANY_KIND, |kinds, node| kinds & own_kinds(node))
    }

    fn stated(&self, keyword: &'static str) -> impl Iterator<Item = &Value> {
        self.nodes.iter().filter_map(move |node| node.keywords.get(keyword))
    }

    /// Returns the tightest bound, and whether it is allowed itself. A lesser pair is a tighter bound.
    fn bound(&self, keyword: &'static str, exclusive: &'static str, sign: f64) -> (f64, bool) {
        let loosest = if sign < 0.0 && exclusive.is_empty() { 0.0 } else { f64::INFINITY };
        let stated = |keyword, is_allowed| {
            self.stated(keyword).filter_map(Value::as_f64).map(move |bound| (bound * sign, is_allowed))
        };
        let bounds = stated(keyword, true).chain(stated(exclusive, false));
        bounds.fold((loosest, true), |tightest, bound| if bound < tightest { bound } else { tightest })
    }

    fn required(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().flat_map(|node| node.texts("required"))
    }

    fn properties(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().flat_map(|node| node.named("properties")).map(|(name, _)| name)
    }

    fn patterns(&self) -> impl Iterator<Item = (&str, NodeId)> {
        self.nodes.iter().flat_map(|node| node.named("patternProperties"))
    }

    /// Returns the subschemas for a key, or for one that no property or pattern names.
    fn member(&self, key: Option<&str>) -> Vec<NodeId> {
        let of_node = |node: &&Node| {
            let declared = node.named("properties").filter(|(name, _)| Some(*name) == key);
            let matching =
                node.named("patternProperties").filter(|(pattern, _)| key.is_some_and(|key| key_matcher(pattern)(key)));
            let named: Vec<_> = declared.chain(matching).map(|(_, id)| id).collect();
            if named.is_empty() { node.only("additionalProperties").into_iter().collect() } else { named }
        };
        self.nodes.iter().flat_map(of_node).collect()
    }

    fn tuple_length(&self) -> usize {
        self.nodes
            .iter()
            .map(|node| node.under("items").filter(|edge| edge.slot == Slot::Listed).count())
            .max()
            .unwrap_or(0)
    }

    fn item(&self, index: usize) -> Vec<NodeId> {
        let of_node = |node: &&Node| match node.under("items").next()?.slot {
            Slot::Listed => node.under("items").nth(index).map(|edge| edge.to).or(node.only("additionalItems")),
            _ => node.only("items"),
        };
        self.nodes.iter().filter_map(of_node).collect()
    }
}

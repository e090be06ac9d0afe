//! All that a schema says of one value, gathered from `$ref`, `allOf`, `oneOf` and the like.

use std::collections::HashSet;

use serde_json::Value;

use super::graph::{Graph, Node, NodeId};

/// A set of JSON's types.
pub type Kinds = u8;

pub const NULL: Kinds = 1;
pub const BOOLEAN: Kinds = 2;
pub const INTEGER: Kinds = 4;
pub const FRACTION: Kinds = 8;
pub const STRING: Kinds = 16;
pub const ARRAY: Kinds = 32;
pub const OBJECT: Kinds = 64;
pub const NUMBER: Kinds = INTEGER | FRACTION;
pub const ANY_KIND: Kinds = 127;

pub const KIND_NAMES: [(&str, Kinds); 7] = [
    ("null", NULL),
    ("boolean", BOOLEAN),
    ("integer", INTEGER),
    ("number", NUMBER),
    ("string", STRING),
    ("array", ARRAY),
    ("object", OBJECT),
];

/// The deepest nesting of rules. Recursion through both `allOf` and `anyOf` can nest them without end.
const MAX_DEPTH: usize = 8;

/// The steps that expanding one rule costs, as it allocates and hashes.
const EXPANSION_STEPS: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Rule {
    Node(NodeId),
    /// A subschema under a condition: it names keys and tags, but promises nothing.
    Maybe(NodeId),
    All(Vec<Rule>),
    Any(Vec<Rule>),
}

/// The steps that are left. References let a short schema unfold into a vast one.
pub struct StepBudget(usize);

impl StepBudget {
    pub fn new() -> Self {
        Self(2_000_000)
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.0 = self.0.checked_sub(steps).ok_or("it unfolds into too many parts")?;
        Ok(())
    }
}

impl Rule {
    pub fn all(rules: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(
            rules.into_iter().flat_map(|rule| if let Self::All(inner) = rule { inner } else { vec![rule] }),
            Self::All,
        )
    }

    fn any(rules: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(
            rules.into_iter().flat_map(|rule| if let Self::Any(inner) = rule { inner } else { vec![rule] }),
            Self::Any,
        )
    }

    fn joined(rules: impl Iterator<Item = Self>, join: fn(Vec<Self>) -> Self) -> Self {
        let mut seen = HashSet::new();
        let mut rules: Vec<_> = rules.filter(|rule| seen.insert(rule.clone())).collect();
        if rules.len() == 1 { rules.remove(0) } else { join(rules) }
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        match self {
            Self::Node(id) | Self::Maybe(id) => vec![*id],
            Self::All(rules) | Self::Any(rules) => rules.iter().flat_map(Self::nodes).collect(),
        }
    }

    fn loosened(&self) -> Self {
        let mut nodes = self.nodes();
        nodes.sort_unstable();
        Self::all(nodes.into_iter().map(Self::Maybe))
    }

    fn depth(&self) -> usize {
        match self {
            Self::Node(_) | Self::Maybe(_) => 0,
            Self::All(rules) | Self::Any(rules) => 1 + rules.iter().map(Self::depth).max().unwrap_or(0),
        }
    }

    /// Returns the rule with what its nodes apply in place, so that each node counts only for its own keywords.
    pub fn expand(&self, graph: &Graph, budget: &mut StepBudget) -> Result<Self, String> {
        budget.spend(EXPANSION_STEPS)?;
        let mut each =
            |rules: &[Self]| rules.iter().map(|rule| rule.expand(graph, budget)).collect::<Result<Vec<_>, _>>();
        Ok(match self {
            Self::All(rules) => Self::all(each(rules)?),
            Self::Any(rules) => Self::any(each(rules)?),
            Self::Maybe(id) => Self::Node(*id).expand(graph, budget)?.loosened(),
            Self::Node(id) => {
                let node = &graph[*id];
                let mut parts = Vec::new();
                let under = |keyword| node.under(keyword).map(|edge| Self::Node(edge.to)).collect::<Vec<_>>();
                parts.extend(under("$ref").into_iter().chain(under("allOf")));
                parts.extend([under("anyOf"), under("oneOf")].into_iter().filter(|any| !any.is_empty()).map(Self::Any));
                parts.extend(node.edges.iter().filter(|edge| edge.is_conditional()).map(|edge| Self::Maybe(edge.to)));
                let expanded = Self::all([self.clone()].into_iter().chain(each(&parts)?));
                budget.spend(node.edges.len())?;
                expanded
            }
        })
    }

    /// Returns the rule for a part of the value, given the subschema that each node has for it. A branch that says
    /// nothing of the part is taken not to have it.
    pub fn part(&self, pick: &impl Fn(NodeId) -> Option<NodeId>) -> Option<Self> {
        let each = |rules: &[Self]| {
            Some(rules.iter().filter_map(|rule| rule.part(pick)).collect::<Vec<_>>()).filter(|parts| !parts.is_empty())
        };
        let part = match self {
            Self::Node(id) => Self::Node(pick(*id)?),
            Self::Maybe(id) => Self::Maybe(pick(*id)?),
            Self::All(rules) => Self::all(each(rules)?),
            Self::Any(rules) => Self::any(each(rules)?),
        };
        Some(if part.depth() > MAX_DEPTH { part.loosened() } else { part })
    }

    pub fn kinds(&self, graph: &Graph) -> Kinds {
        self.kinds_by(&|id| own_kinds(&graph[id]))
    }

    pub fn kinds_by(&self, of_node: &impl Fn(NodeId) -> Kinds) -> Kinds {
        match self {
            Self::Node(id) => of_node(*id),
            Self::Maybe(_) => ANY_KIND,
            Self::All(rules) => rules.iter().fold(ANY_KIND, |kinds, rule| kinds & rule.kinds_by(of_node)),
            Self::Any(rules) => rules.iter().fold(0, |kinds, rule| kinds | rule.kinds_by(of_node)),
        }
    }

    /// Returns the nodes that every value of these kinds satisfies, the outermost first.
    pub fn certain(&self, graph: &Graph, kinds: Kinds) -> Vec<NodeId> {
        match self {
            Self::Node(id) => vec![*id],
            Self::Maybe(_) => Vec::new(),
            Self::All(rules) => rules.iter().flat_map(|rule| rule.certain(graph, kinds)).collect(),
            Self::Any(rules) => match allowing(rules, graph, kinds).collect::<Vec<_>>()[..] {
                [only] => only.certain(graph, kinds),
                _ => Vec::new(),
            },
        }
    }

    /// Returns the keys that every object has.
    pub fn required<'g>(&self, graph: &'g Graph) -> Vec<&'g str> {
        match self {
            Self::Node(id) => graph[*id].texts("required").collect(),
            Self::Maybe(_) => Vec::new(),
            Self::All(rules) => distinct(rules.iter().flat_map(|rule| rule.required(graph))),
            Self::Any(rules) => {
                common(allowing(rules, graph, OBJECT).map(|rule| rule.required(graph))).unwrap_or_default()
            }
        }
    }

    /// Returns the strings that are allowed, if they are listed.
    pub fn symbols<'g>(&self, graph: &'g Graph) -> Option<Vec<&'g str>> {
        match self {
            Self::Node(id) => Some(distinct(graph[*id].values()?.iter().filter_map(Value::as_str))),
            Self::Maybe(_) => None,
            Self::All(rules) => common(rules.iter().filter_map(|rule| rule.symbols(graph))),
            Self::Any(rules) => {
                let lists: Option<Vec<_>> = allowing(rules, graph, STRING).map(|rule| rule.symbols(graph)).collect();
                Some(distinct(lists?.into_iter().flatten()))
            }
        }
    }
}

fn allowing<'r>(rules: &'r [Rule], graph: &Graph, kinds: Kinds) -> impl Iterator<Item = &'r Rule> {
    rules.iter().filter(move |rule| rule.kinds(graph) & kinds != 0)
}

pub fn distinct<'g>(names: impl Iterator<Item = &'g str>) -> Vec<&'g str> {
    let mut seen = HashSet::new();
    names.filter(|name| seen.insert(*name)).collect()
}

fn common<'g>(lists: impl Iterator<Item = Vec<&'g str>>) -> Option<Vec<&'g str>> {
    lists.reduce(|mut common, list| {
        let list: HashSet<_> = list.into_iter().collect();
        common.retain(|name| list.contains(name));
        common
    })
}

/// Returns the kinds that `type` allows, or `None` if it names something that is no type.
pub fn declared_kinds(node: &Node) -> Option<Kinds> {
    let named = |name: &Value| KIND_NAMES.iter().find(|(known, _)| name == known).map(|(_, kinds)| *kinds);
    match node.keywords.get("type") {
        None => Some(ANY_KIND),
        Some(Value::Array(names)) => names.iter().try_fold(0, |kinds, name| Some(kinds | named(name)?)),
        Some(name) => named(name),
    }
}

pub fn own_kinds(node: &Node) -> Kinds {
    let listed = node.values().map_or(ANY_KIND, |values| values.iter().fold(0, |kinds, value| kinds | kind_of(value)));
    if node.is_never { 0 } else { declared_kinds(node).unwrap_or(ANY_KIND) & listed }
}

pub fn kind_of(value: &Value) -> Kinds {
    match value {
        Value::Null => NULL,
        Value::Bool(_) => BOOLEAN,
        Value::Number(number) if number.as_f64().is_some_and(|number| number.fract() == 0.0) => INTEGER,
        Value::Number(_) => FRACTION,
        Value::String(_) => STRING,
        Value::Array(_) => ARRAY,
        Value::Object(_) => OBJECT,
    }
}

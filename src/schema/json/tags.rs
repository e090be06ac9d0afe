//! Finds the tags of a property, in the text and in the registry's rules.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::TAGS;
use super::graph::{Graph, NodeId};
use super::library::key_matcher;
use super::rule::StepBudget;
use crate::path::Pattern;
use crate::schema::model::{Annotations, TagRules};

pub type Tags<'g> = BTreeSet<&'g str>;

/// The longest path to a property. Each path repeats its parent's, so a short schema could fill memory.
const MAX_PATH: usize = 4096;

/// The path to a value.
#[derive(Clone)]
pub struct PropertyPath {
    /// The path as text, such as `$.a.b`.
    text: String,
    /// How far each of the registry's rules has matched. A definition that two paths reach is one record only if they
    /// agree in this, so that a rule for one does not tag the other.
    pub progress: BTreeSet<(usize, usize)>,
}

pub struct Tagger<'g> {
    graph: &'g Graph,
    has_inline_tags: bool,
    rules: TagRules,
    patterns: Vec<Pattern>,
}

/// The tags that one subschema gives to keys without naming them.
pub struct KeyTags<'g> {
    pub tags: Tags<'g>,
    pub covers: Box<dyn Fn(&str) -> bool + 'g>,
}

/// Takes `[*]` and `[0]` out of a pattern. Confluent's Java client has them in the path to an array's items.
fn without_indexes(pattern: &str) -> String {
    let mut parts = pattern.split('[');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |kept, part| match part.split_once(']') {
        Some((index, rest)) if index.chars().all(|it| it.is_ascii_digit() || matches!(it, '*' | '?')) => kept + rest,
        _ => kept + "[" + part,
    })
}

impl<'g> Tagger<'g> {
    pub fn new(graph: &'g Graph, annotations: &Annotations) -> Result<Self, String> {
        let tags = Vec::from_iter(annotations.tags.iter().map(|(text, tags)| (without_indexes(text), tags.clone())));
        let annotations = &Annotations { references: Vec::new(), tags };
        let pattern = |(text, _): &(String, _)| {
            let parts =
                text.split('.').map(|part| if part == "**" { part.to_owned() } else { part.replace("**", "*.**.*") });
            Pattern::parse(&parts.collect::<Vec<_>>().join(".")).ok()
        };
        Ok(Self {
            graph,
            has_inline_tags: graph.nodes.iter().any(|node| node.keywords.contains_key(TAGS)),
            rules: TagRules::new(annotations)?,
            patterns: annotations.tags.iter().filter_map(pattern).collect(),
        })
    }

    pub fn root(&self) -> PropertyPath {
        let start = (0..self.patterns.len()).map(|pattern| (pattern, 0)).collect();
        PropertyPath { text: "$".to_owned(), progress: self.advance(&start, "$") }
    }

    pub fn step(&self, path: &PropertyPath, name: &str) -> Result<PropertyPath, String> {
        if path.text.len() > MAX_PATH {
            return Err(format!("the path to a property is longer than {MAX_PATH} bytes"));
        }
        let progress = name.split('.').fold(path.progress.clone(), |progress, part| self.advance(&progress, part));
        Ok(PropertyPath { text: format!("{}.{name}", path.text), progress })
    }

    fn advance(&self, progress: &BTreeSet<(usize, usize)>, name: &str) -> BTreeSet<(usize, usize)> {
        let mut next = BTreeSet::new();
        for (index, matched) in progress {
            self.patterns[*index].advance(*matched, name, &[], &mut |reached| next.extend([(*index, reached)]));
        }
        next
    }

    /// Returns `inline` and the tags of the rules that match the path.
    pub fn complete(&self, path: &PropertyPath, inline: &Tags) -> Result<Vec<Arc<str>>, String> {
        self.rules.complete(&path.text, inline.iter().map(|tag| Arc::from(*tag)).collect())
    }

    pub fn on(&self, nodes: &[NodeId]) -> Tags<'g> {
        nodes.iter().flat_map(|id| self.graph[*id].texts(TAGS)).collect()
    }

    /// Returns the tags at any depth, for a value whose parts the model cannot name.
    pub fn within(&self, mut queue: Vec<NodeId>, budget: &mut StepBudget) -> Result<Tags<'g>, String> {
        let mut seen = HashSet::new();
        let mut tags = Tags::new();
        while let Some(id) = queue.pop().filter(|_| self.has_inline_tags) {
            budget.spend(1)?;
            if seen.insert(id) {
                tags.extend(self.graph[id].texts(TAGS));
                queue.extend(self.graph[id].edges.iter().map(|edge| edge.to));
            }
        }
        Ok(tags)
    }

    pub fn key_tags(&self, nodes: &[NodeId], budget: &mut StepBudget) -> Result<Vec<KeyTags<'g>>, String> {
        let mut key_tags = Vec::new();
        for node in nodes.iter().map(|id| &self.graph[*id]) {
            let others = ["additionalProperties", "unevaluatedProperties"].map(|keyword| node.only(keyword));
            let tags = self.within(others.into_iter().flatten().collect(), budget)?;
            if !tags.is_empty() {
                let declared: HashSet<_> = node.named("properties").map(|(name, _)| name).collect();
                key_tags.push(KeyTags { tags, covers: Box::new(move |key| !declared.contains(key)) });
            }
            for (pattern, inner) in node.named("patternProperties") {
                let tags = self.within(vec![inner], budget)?;
                if !tags.is_empty() {
                    budget.spend(1000)?;
                    key_tags.push(KeyTags { tags, covers: Box::new(key_matcher(pattern)) });
                }
            }
        }
        Ok(key_tags)
    }
}

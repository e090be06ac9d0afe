//! Follows a value through the branches of `oneOf` and `anyOf`, where those give one property different tags.
//!
//! A branch is ruled out only by what encryption leaves as it is: the keys of an object, and its constants.

use std::borrow::Cow;
use std::sync::Arc;

use super::graph::{Graph, Node, ROOT};
use super::rule::{Rule, StepBudget};
use super::{Document, Property, TAGS};
use crate::schema::model::{Field, Schema};

/// An object's keys, each with the text of its value.
type Members<'t> = [(Cow<'t, str>, &'t str)];

/// The subschemas that can apply to one value.
pub struct Branches<'g> {
    graph: &'g Graph,
    rule: Rule,
}

/// Returns those of a field's own tags that only some of its declarations have.
pub fn branch_tags(field: &Field) -> &[Arc<str>] {
    field.detail.get::<Property>().map_or(&[], |property| &property.branch_tags)
}

impl<'g> Branches<'g> {
    pub fn of_root(schema: &'g Schema) -> Option<Self> {
        Some(Self { graph: &schema.detail.get::<Document>()?.graph, rule: Rule::Node(ROOT) })
    }

    /// Returns the branches that an object with these members can take, or all of them if it fits none.
    pub fn fitting(&self, members: &Members) -> Option<Self> {
        let all = self.rule.expand(self.graph, &mut StepBudget::new()).ok()?;
        Some(Self { graph: self.graph, rule: self.narrow(&all, members).unwrap_or(all) })
    }

    fn narrow(&self, rule: &Rule, members: &Members) -> Option<Rule> {
        match rule {
            Rule::Node(id) if !self.fits(&self.graph[*id], members) => None,
            Rule::Node(_) | Rule::Maybe(_) => Some(rule.clone()),
            Rule::All(rules) => rules.iter().map(|it| self.narrow(it, members)).collect::<Option<_>>().map(Rule::All),
            Rule::Any(rules) => {
                let left = Vec::from_iter(rules.iter().filter_map(|it| self.narrow(it, members)));
                (!left.is_empty()).then_some(Rule::Any(left))
            }
        }
    }

    fn fits(&self, node: &Node, members: &Members) -> bool {
        let is_closed = node.only("additionalProperties").is_some_and(|others| self.graph[others].is_never)
            && node.under("patternProperties").next().is_none();
        let allows = |(key, text): &(Cow<str>, &str)| match node.named("properties").find(|(name, _)| name == key) {
            Some((_, declared)) => match self.graph[declared].values() {
                Some(values) if let Ok(text) = serde_json::from_str::<String>(text) => values.contains(&text.into()),
                _ => true,
            },
            None => !is_closed,
        };
        node.texts("required").all(|name| members.iter().any(|(key, _)| key == name)) && members.iter().all(allows)
    }

    /// Returns the declarations of a property, among branches that [`Self::fitting`] has given.
    pub fn property(&self, key: &str) -> Option<Self> {
        let rule = self.rule.part(&|id| Some(self.graph[id].named("properties").find(|(name, _)| *name == key)?.1))?;
        Some(Self { graph: self.graph, rule })
    }

    /// Returns the subschemas of an array's items, or of a map's values.
    pub fn inner(&self, is_array: bool) -> Option<Self> {
        let all = self.rule.expand(self.graph, &mut StepBudget::new()).ok()?;
        let rule = all.part(&|id| self.graph[id].only(if is_array { "items" } else { "additionalProperties" }))?;
        Some(Self { graph: self.graph, rule })
    }

    /// Returns the tags of a field that none of these declarations of it has.
    pub fn absent_tags<'f>(&self, field: &'f Field) -> Vec<&'f str> {
        let is_here = |tag: &str| self.rule.nodes().iter().any(|id| self.graph[*id].texts(TAGS).any(|own| own == tag));
        branch_tags(field).iter().map(|tag| &**tag).filter(|tag| !is_here(tag)).collect()
    }
}

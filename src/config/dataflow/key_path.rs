//! Paths to the values of a config file, by which a problem that is found after reading gets its line.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// The keys of a step or a node that do not say what it does.
const COMMON_KEYS: [&str; 6] = ["name", "on_error", "optional", "allow_clear", "from", "steps"];

/// One segment of the path to a TOML value.
#[derive(Clone)]
pub enum PathSegment {
    Key(&'static str),
    /// The item of a list at this index.
    Index(usize),
    /// The table in a list that has this `name`.
    Named(String),
    /// The key that says what a step or a node does, such as `mask` or `sink`.
    Action,
}

/// Returns the span of the value at `path`, or of the last value on the path that the file has.
pub fn find_span(root: &DeTable, path: &[PathSegment]) -> Option<Range<usize>> {
    let [PathSegment::Key(first), rest @ ..] = path else { return None };
    let mut value = root.get(*first)?;
    for segment in rest {
        let Some(next) = child(value, segment) else { break };
        value = next;
    }
    Some(value.span())
}

fn child<'a, 'i>(parent: &'a Spanned<DeValue<'i>>, segment: &PathSegment) -> Option<&'a Spanned<DeValue<'i>>> {
    // A single value stands for a list of one.
    let mut items = parent.get_ref().as_array().map_or(vec![parent], |items| items.iter().collect()).into_iter();
    match segment {
        PathSegment::Key(key) => parent.get_ref().get(*key),
        PathSegment::Index(index) => items.nth(*index),
        PathSegment::Named(name) => {
            items.find(|item| item.get_ref().get("name").and_then(|own| own.get_ref().as_str()) == Some(name))
        }
        PathSegment::Action => {
            let is_action = |key: &str| !COMMON_KEYS.contains(&key);
            parent.get_ref().as_table()?.iter().find(|(key, _)| is_action(key.get_ref())).map(|(_, value)| value)
        }
    }
}

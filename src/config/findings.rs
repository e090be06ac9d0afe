//! Problems that show only once a config is planned, reported at their lines like any other.

use std::ops::Range;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Config, Overrides};
use crate::document::problem::ConfigError;
use crate::document::{Document, read_file};

pub struct Finding {
    /// From the top-level table on. It is followed as far as the file has it.
    pub way: Vec<Turn>,
    pub message: String,
    pub remedy: &'static str,
}

#[derive(Clone)]
pub enum Turn {
    Key(&'static str),
    /// Into a list.
    Index(usize),
    /// To the table in a list that has this `name`.
    Named(String),
    /// To what a step or a node does.
    Action,
}

/// `None` if there are no findings.
pub fn report(path: &Path, overrides: &Overrides, findings: Vec<Finding>) -> Option<ConfigError> {
    if findings.is_empty() {
        return None;
    }
    let reread = |text: String| {
        Document::read(&text, path, &super::root_keys::KEYS, |root| {
            Config::read_unwatched(root, overrides);
            for Finding { way, message, remedy } in findings {
                root.problem_within(|entries| follow(entries, &way), message, remedy);
            }
            None::<()>
        })
    };
    read_file(path).and_then(reread).err()
}

pub(super) fn follow(root: &DeTable, way: &[Turn]) -> Option<Range<usize>> {
    let [Turn::Key(first), rest @ ..] = way else { return None };
    let mut reached = root.get(*first)?;
    for turn in rest {
        let Some(next) = take(reached, turn) else { break };
        reached = next;
    }
    Some(reached.span())
}

fn take<'a, 'i>(from: &'a Spanned<DeValue<'i>>, turn: &Turn) -> Option<&'a Spanned<DeValue<'i>>> {
    let mut items = from.get_ref().as_array().map_or(vec![from], |items| items.iter().collect()).into_iter();
    match turn {
        Turn::Key(key) => from.get_ref().get(*key),
        Turn::Index(index) => items.nth(*index),
        Turn::Named(name) => {
            items.find(|item| item.get_ref().get("name").and_then(|own| own.get_ref().as_str()) == Some(name))
        }
        Turn::Action => {
            let is_action =
                |key: &str| !["name", "on_error", "optional", "allow_clear", "from", "steps"].contains(&key);
            from.get_ref().as_table()?.iter().find(|(key, _)| is_action(key.get_ref())).map(|(_, value)| value)
        }
    }
}

//! Works out how each column of a topic comes out for each kind of reader.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::routing::{Client, Routing};
use crate::config::dataflow::{Dataflow, Direction, PipelineConfig};
use crate::engine::effects::{Column, Columns, Method, Root, Writes};
use crate::engine::step::StepConfig;
use crate::glob::FILLER;
use crate::rules::tags::Effect;
use crate::schema::rules::Mode;

/// What a reader gets of a column, ordered from the most to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Visibility {
    Clear,
    Rewritten,
    Hidden,
    Absent,
}

/// A column of a topic's records, with nothing declared inside it.
#[derive(Clone)]
pub struct SchemaColumn {
    pub name: String,
    /// The column's path by names, and then its paths by any aliases.
    pub paths: Vec<Column>,
    /// The column's tags, with those of the fields that enclose it.
    pub tags: Vec<Arc<str>>,
}

/// The columns that one kind of reader gets, by their visibility.
pub struct Exposure {
    /// The readers, in words.
    pub readers: String,
    pub columns: BTreeMap<Visibility, Vec<String>>,
}

/// Returns the exposure of a topic's columns to each kind of reader.
///
/// `declared` has the columns of the topic's schema, if there is one. Where producers get different
/// pipelines, a column shows the most that any of them lets into the topic.
pub fn exposure(dataflow: &Dataflow, topic: &str, declared: Option<Vec<SchemaColumn>>) -> Vec<Exposure> {
    let routing = Routing::new(dataflow);
    let on_produce = routing.full_chain(topic, Direction::Produce);
    let on_fetch = routing.full_chain(topic, Direction::Fetch);
    let columns = initial_columns(declared, on_produce.steps().into_iter().chain(on_fetch.steps()));
    let produced: Vec<_> = routing.chains(topic, Direction::Produce).iter().map(|(chain, _)| chain.steps()).collect();
    let exposure = |readers: String, fetched: &[&StepConfig]| {
        let mut by_visibility: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (column, start) in &columns {
            let by_producer =
                produced.iter().map(|steps| column.visibility_after(*start, steps.iter().chain(fetched).copied()));
            let most_visible = by_producer.min().unwrap_or(*start);
            by_visibility.entry(most_visible).or_default().push(column.name.clone());
        }
        Exposure { readers, columns: by_visibility }
    };
    if on_fetch.pipelines.is_empty() {
        return vec![exposure("every reader".to_owned(), &[])];
    }
    let pipelines: Vec<_> = on_fetch.pipelines.iter().map(|(_, pipeline)| *pipeline).collect();
    let chains = routing.chains(topic, Direction::Fetch);
    let through_weir = chains.iter().rev().map(|(chain, clients)| {
        let readers = if chains.len() == 1 {
            "every reader through weir".to_owned()
        } else {
            describe_readers(clients, &pipelines)
        };
        exposure(readers, &chain.steps())
    });
    // A view has no records on the brokers.
    let is_stored = dataflow.own_topics.topic_of_view(topic).is_none();
    let direct = is_stored.then(|| exposure("a reader that goes straight to the brokers".to_owned(), &[]));
    through_weir.chain(direct).collect()
}

/// The clients that get the same fetch pipelines on a topic.
pub struct Readers {
    pub description: String,
    /// The topic or the view.
    pub topic: String,
    /// The listener and the principal of one of them.
    pub listener: String,
    pub principal: Option<String>,
    /// Whether some of them have a principal that the config does not name.
    pub has_unnamed: bool,
}

/// Returns each kind of client that reads a topic through weir.
pub fn readers(dataflow: &Dataflow, topic: &str) -> Vec<Readers> {
    let routing = Routing::new(dataflow);
    let on_fetch = routing.full_chain(topic, Direction::Fetch);
    let pipelines: Vec<_> = on_fetch.pipelines.iter().map(|(_, pipeline)| *pipeline).collect();
    let chains = routing.chains(topic, Direction::Fetch);
    let is_named = |name: &str| pipelines.iter().flat_map(|it| it.principal_globs()).any(|glob| glob.matches(name));
    let readers = |clients: &Vec<&Client>| {
        let Client { listener, principal } = (*clients.last()?).clone();
        let description = match chains.len() {
            1 => "every reader through weir".to_owned(),
            _ => describe_readers(clients, &pipelines),
        };
        let is_unnamed = |client: &&Client| client.principal.as_deref().is_none_or(|it| it == FILLER || !is_named(it));
        let has_unnamed = clients.iter().any(is_unnamed);
        Some(Readers { description, topic: topic.to_owned(), listener, principal, has_unnamed })
    };
    chains.iter().rev().filter_map(|(_, clients)| readers(clients)).collect()
}

/// Returns the declared columns, those that only the steps name, and the key and headers, each with its visibility
/// before any step.
fn initial_columns<'a>(
    declared: Option<Vec<SchemaColumn>>,
    steps: impl Iterator<Item = &'a StepConfig>,
) -> Vec<(SchemaColumn, Visibility)> {
    let plain = |name: &str, column| SchemaColumn { name: name.to_owned(), paths: vec![column], tags: Vec::new() };
    let any = |root| Column { root, names: vec![FILLER.to_owned()] };
    let is_declared = declared.is_some();
    let mut columns: Vec<_> = declared.into_iter().flatten().map(|column| (column, Visibility::Clear)).collect();
    for effects in steps.map(|step| &*step.effects) {
        let assigned = effects.assignments().into_iter().map(|assignment| (Columns::only(&assignment.column), true));
        let hidden = effects.hides.iter().flat_map(|hiding| hiding.targets.columns()).map(|named| (named, false));
        for (named, is_assigned) in assigned.chain(hidden) {
            let paths = match &named {
                Columns::AllBut(root, kept) => kept.iter().map(|path| Columns::Path(*root, path.clone())).collect(),
                _ => vec![named.clone()],
            };
            for path in paths {
                if columns.iter().any(|(known, _)| known.is_in(&path)) {
                    continue;
                }
                let is_added = is_assigned && is_declared && path.root() == Root::Value;
                let start = if is_added { Visibility::Absent } else { Visibility::Clear };
                match &path {
                    Columns::Tag(tag) if !is_declared => {
                        let described = Effect::of(tag).map(|effect| effect.describe().to_owned());
                        let name = described.unwrap_or_else(|| format!("columns tagged {tag}"));
                        let column = plain(&format!("({name})"), any(Root::Value));
                        columns.push((SchemaColumn { tags: vec![tag.as_str().into()], ..column }, start));
                    }
                    _ => {
                        if let Some(column) = path.samples().pop() {
                            columns.push((plain(&path.text(), column), start));
                        }
                    }
                }
            }
        }
    }
    if !is_declared {
        columns.push((plain("(other columns)", any(Root::Value)), Visibility::Clear));
    }
    for (root, whole, rest) in
        [(Root::Key, "__key", "(the rest of the key)"), (Root::Headers, "__headers", "(other headers)")]
    {
        let paths = columns.iter().map(|(column, _)| &column.paths[0]);
        let own: Vec<_> = paths.filter(|path| path.root == root).collect();
        if !own.iter().any(|column| column.names.is_empty() || **column == any(root)) {
            columns.push((plain(if own.is_empty() { whole } else { rest }, any(root)), Visibility::Clear));
        }
    }
    columns
}

impl SchemaColumn {
    fn is_in(&self, columns: &Columns) -> bool {
        match columns {
            Columns::Tag(tag) => self.tags.iter().any(|own| **own == *tag),
            Columns::Path(..) => self.paths.iter().any(|column| columns.include(column)),
            Columns::AllBut(..) => self.paths.iter().all(|column| columns.include(column)),
        }
    }

    /// Returns the visibility of the column after some steps.
    fn visibility_after<'a>(&self, start: Visibility, steps: impl Iterator<Item = &'a StepConfig>) -> Visibility {
        let mut visibility = start;
        // The visibility that a decrypt would bring back.
        let mut plaintext = None;
        let mut current = self.clone();
        for effects in steps.map(|step| &*step.effects) {
            for (from, to) in effects.renames() {
                if let Some(renamed) = current.paths.iter().find_map(|path| Some(to.join(path.inside(&from)?))) {
                    current.paths = vec![renamed];
                }
            }
            let is_picked = |columns: Vec<Columns>| columns.iter().any(|columns| current.is_in(columns));
            if let Some(rules) = effects.rules() {
                let has = |effect| is_picked(vec![Columns::Tag(rules.tag(effect))]);
                if has(Effect::Encrypt) && rules.mode == Mode::Read {
                    visibility = plaintext.take().unwrap_or(visibility);
                }
                if has(Effect::Transform(rules.mode)) {
                    visibility = visibility.max(Visibility::Rewritten);
                }
                if has(Effect::Encrypt) && rules.mode == Mode::Write {
                    plaintext = plaintext.or(Some(visibility));
                    visibility = visibility.max(Visibility::Hidden);
                }
                continue;
            }
            if let Some(hiding) = effects.hides.as_ref().filter(|hiding| is_picked(hiding.targets.columns())) {
                plaintext = (hiding.method == Method::Encrypt).then_some(visibility);
                visibility = if hiding.method == Method::Remove {
                    Visibility::Absent
                } else {
                    visibility.max(Visibility::Hidden)
                };
            }
            if matches!(&effects.writes, Writes::Plaintext { targets, .. } if is_picked(targets.columns())) {
                visibility = plaintext.take().unwrap_or(visibility);
            }
            if is_picked(effects.assignments().iter().map(|assignment| Columns::only(&assignment.column)).collect()) {
                visibility = Visibility::Rewritten;
                plaintext = None;
            }
        }
        visibility
    }
}

/// Describes clients in words, by what a topic's fetch pipelines tell apart.
fn describe_readers(clients: &[&Client], pipelines: &[&PipelineConfig]) -> String {
    let globs: Vec<_> = pipelines.iter().flat_map(|pipeline| pipeline.principal_globs()).collect();
    let by_listener = pipelines.iter().any(|pipeline| pipeline.listeners.is_some());
    let mut kinds: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for client in clients {
        let kind = match &client.principal {
            None => "clients with no known principal".to_owned(),
            Some(name) if globs.iter().any(|glob| glob.is_name() && glob.text == *name) => format!("principal {name}"),
            Some(name) => {
                let mut matching: Vec<_> =
                    globs.iter().filter(|glob| glob.matches(name)).map(|glob| glob.text.as_str()).collect();
                matching.sort_unstable();
                matching.dedup();
                match (&matching[..], globs.is_empty()) {
                    ([], true) => "any principal".to_owned(),
                    ([], false) => "other principals".to_owned(),
                    _ => format!("principals {}", matching.join(" that are also ")),
                }
            }
        };
        let known = kinds.entry(if by_listener { &client.listener } else { "" }).or_default();
        if !known.contains(&kind) {
            known.push(kind);
        }
    }
    let line = |(listener, mut kinds): (&str, Vec<String>)| {
        kinds.reverse();
        match listener {
            "" => kinds.join(", "),
            _ if globs.is_empty() && kinds.len() > 1 => format!("listener {listener}"),
            _ => format!("listener {listener}: {}", kinds.join(", ")),
        }
    };
    Vec::from_iter(kinds.into_iter().map(line)).join("; ")
}

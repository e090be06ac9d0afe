//! The `[[test]]` tables.
//!
//! The files that a test names are read only when it runs, so a config deploys without them.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Config, Extensions, Overrides, PipelineConfig, TopologyConfig, listener, root_keys};
use crate::codec::json::to_strict_json;
use crate::document::declare::{Key, declare_table};
use crate::document::files::Files;
use crate::document::problem::ConfigError;
use crate::document::values::within;
use crate::document::{Document, Item, Table, suggest, text_entry};

declare_table! {
    pub(super) mod test_keys {
        /// Names the test in the report.
        name: Text => Required("cards are masked"),
        /// The pipeline to run. Those of a list each run on the output of the one before.
        pipeline: List(&Text),
        /// The view to read, behind its topic's fetch pipelines and any `pipeline` that the test names.
        view: Text,
        /// The topology to run, in place of `pipeline`.
        topology: Text,
        /// The topic of the rows that name none. By default the first that the pipeline or topology names.
        topic: Text,
        /// The client's principal. By default it is unknown.
        principal: Text,
        /// The .avsc, .proto or JSON Schema file that the rows are written with, or a table of them by topic.
        schema_file: Either(&[Text, DottedMap(&Text)]),
        /// The full name of the rows' Protobuf message, or a table of them by topic. By default the file's first.
        message: Either(&[Text, DottedMap(&Text)]),
        /// More schema files for the registry, by subject. Each becomes its subject's latest version.
        subjects: DottedMap(&Text),
        /// The rows that go in, each as JSON.
        input: List(&Text),
        /// A file of rows, in place of `input`.
        input_file: Text,
        /// Every row that must come out, each as JSON.
        expect: List(&Text),
        /// For each bad record, a part of its message; or their number. By default there may be none.
        expect_errors: Either(&[Count, List(&Text)]),
        /// Counts a field that an expected row does not name as a difference.
        exact: Boolean => Default(false),
    }
}

/// A checked `[[test]]`.
#[derive(Debug, Clone)]
pub struct Case {
    pub name: String,
    /// The test's file and line, as in `proxy.toml:12`.
    pub location: String,
    pub subject: Subject,
    /// The topic of the rows that name none.
    pub topic: Option<String>,
    pub principal: Option<String>,
    pub schema_files: ByTopic<PathBuf>,
    /// The name of the rows' message in a `.proto` file.
    pub messages: ByTopic<String>,
    /// The further schema files that the registry holds, by subject.
    pub subjects: Vec<(String, PathBuf)>,
    pub input: Input,
    pub expect: Vec<String>,
    pub is_exact: bool,
    /// A part of the expected message of each bad record.
    pub errors: Vec<String>,
}

/// The pipelines or the topology under test.
#[derive(Debug, Clone)]
pub enum Subject {
    /// Pipelines that each run on the output of the one before.
    Pipelines(Vec<String>),
    Topology(String),
}

#[derive(Debug, Clone)]
pub enum Input {
    Rows(Vec<String>),
    File(PathBuf),
}

/// A setting for each topic. An entry with no topic holds for all.
#[derive(Debug, Clone)]
pub struct ByTopic<T>(pub Vec<(Option<String>, T)>);

impl<T> ByTopic<T> {
    fn read(table: &Table, key: Key, convert: impl Fn(String) -> T) -> Self {
        let entries = match table.get(key) {
            Some(item) if item.is_table() => {
                item.dotted_entries().into_iter().map(|(topic, item)| (Some(topic), item)).collect()
            }
            item => Vec::from_iter(item.map(|item| (None, item))),
        };
        Self(entries.into_iter().filter_map(|(topic, item)| Some((topic, convert(item.text()?)))).collect())
    }

    pub fn get(&self, topic: &str) -> Option<&T> {
        self.0.iter().find(|(own, _)| own.as_ref().is_none_or(|own| own == topic)).map(|(_, value)| value)
    }
}

/// The highest number in `expect_errors`, which is more than any test has rows.
const MAX_ERRORS: usize = 1_000_000;

/// Loads a config without what connects weir to anything, and with made-up keys, so that its tests need none of
/// those secrets and files.
pub fn load_offline(path: &Path, include: &[String], extensions: &Extensions) -> Result<Config, ConfigError> {
    let overrides = Overrides {
        schema_registry_url: Some("http://unused".to_owned()),
        extensions: extensions.clone(),
        ..Overrides::default()
    };
    Document::read_pruned(&Files::read(path, include)?, &root_keys::KEYS, make_offline, |root| {
        Config::read_unwatched(root, &overrides)
    })
}

/// Removes or replaces every setting that needs a connection, a secret or a file.
fn make_offline(root: &mut DeTable) {
    for section in ["kafka", "admin", "lease", "data_dir"] {
        root.remove(section);
    }
    if let Some(DeValue::Table(registry)) = root.get_mut("registry").map(Spanned::get_mut) {
        *registry = ["framing", "use_id", "glue"].into_iter().filter_map(|key| registry.remove_entry(key)).collect();
        if let Some(glue) = registry.get_mut("glue") {
            let unused =
                [text_entry("region", "unused".to_owned()), text_entry("endpoint", "http://unused".to_owned())];
            *glue.get_mut() = DeValue::Table(unused.into_iter().collect());
        }
    }
    listener::keep_only_names(root);
    if let Some(DeValue::Table(keys)) = root.get_mut("keys").map(Spanned::get_mut) {
        for (name, key) in keys.iter_mut() {
            let secret = text_entry("secrets", hex::encode(Sha256::digest(name.get_ref().as_bytes())));
            *key.get_mut() = DeValue::Table([secret].into_iter().collect());
        }
    }
}

pub(super) fn read_all(root: &Table, pipelines: &[PipelineConfig], topologies: &[TopologyConfig]) -> Vec<Case> {
    let mut cases: Vec<Case> = Vec::new();
    // A topology that has a problem is missing from the list. A test that names it must not be reported too.
    let are_all_read = root.get(root_keys::topology).map_or(0, |item| item.one_or_many().len()) == topologies.len();
    let topologies: Vec<_> = topologies.iter().map(|topology| topology.name.as_str()).collect();
    for table in root.tables(root_keys::test) {
        let Some(case) = read(&table, pipelines, are_all_read.then_some(&topologies)) else { continue };
        if cases.iter().any(|other| other.name == case.name) {
            table.problem::<()>(format!("two tests are named `{}`", case.name), "give each its own name");
        }
        cases.push(case);
    }
    cases
}

fn read(table: &Table, pipelines: &[PipelineConfig], topologies: Option<&[&str]>) -> Option<Case> {
    let file = |path: String| table.folder().join(path);
    let name = table.require(test_keys::name).and_then(Item::text);
    let has_pipelines = table.has(test_keys::pipeline) || table.has(test_keys::view);
    let subject = match (has_pipelines, table.get(test_keys::topology)) {
        (true, None) => read_pipelines(table, pipelines).map(Subject::Pipelines),
        (false, Some(item)) => known_name(item, "topology", topologies).map(Subject::Topology),
        _ => table.problem("a test must say what it tests".to_owned(), "give it `pipeline`, `view` or `topology`"),
    };
    let topic = table.get(test_keys::topic).and_then(Item::name);
    let principal = table.get(test_keys::principal);
    if let Some(item) = principal.filter(|_| table.has(test_keys::topology)) {
        item.problem::<()>("a topology has no principal".to_owned(), "remove it");
    }
    let schema_files = ByTopic::read(table, test_keys::schema_file, file);
    let messages = ByTopic::read(table, test_keys::message, |name| name);
    let subjects = table.get(test_keys::subjects).into_iter().flat_map(Item::dotted_entries);
    let subjects = subjects.filter_map(|(subject, item)| Some((subject, file(item.text()?)))).collect();
    let input = match (table.get(test_keys::input), table.get(test_keys::input_file)) {
        (Some(item), None) => item.list(read_row).map(Input::Rows),
        (None, Some(item)) => item.text().map(file).map(Input::File),
        _ => table.problem("a test needs its rows in one way".to_owned(), "give it either `input` or `input_file`"),
    };
    let expected_rows = table.get(test_keys::expect).into_iter().flat_map(Item::one_or_many);
    let expect = expected_rows.filter_map(read_row).collect();
    let errors = table.get(test_keys::expect_errors).and_then(expected_errors);
    if !table.has(test_keys::expect) && !table.has(test_keys::expect_errors) {
        table.problem::<()>("this test expects nothing".to_owned(), "add `expect`, which is [] if no row comes out");
    }
    Some(Case {
        is_exact: table.flag(test_keys::exact),
        principal: principal.and_then(Item::text),
        name: name?,
        location: table.location(),
        subject: subject?,
        topic,
        schema_files,
        messages,
        subjects,
        input: input?,
        expect,
        errors: errors.unwrap_or_default(),
    })
}

/// Reads the names of the pipelines under test, and then that of the view.
fn read_pipelines(table: &Table, pipelines: &[PipelineConfig]) -> Option<Vec<String>> {
    let all = Vec::from_iter(pipelines.iter().map(|pipeline| pipeline.name.as_str()));
    let views = pipelines.iter().filter(|pipeline| pipeline.view.is_some());
    let views = Vec::from_iter(views.map(|view| view.name.as_str()));
    let mut names = Vec::new();
    if let Some(item) = table.get(test_keys::pipeline) {
        names = item.list(|item| known_name(item, "pipeline", Some(&all)))?;
    }
    if let Some(item) = table.get(test_keys::view) {
        names.push(known_name(item, "view", Some(&views))?);
    }
    Some(names)
}

/// Reads `expect_errors` as a part of each error's message. A number stands for that many empty parts.
fn expected_errors(item: Item) -> Option<Vec<String>> {
    if item.is_integer() {
        let count = within(item, item.count()?, 0, MAX_ERRORS)?;
        return Some(vec![String::new(); count]);
    }
    item.one_or_many().into_iter().map(Item::text).collect()
}

/// Reads the name of a pipeline or topology. It must be among `names`, if those are known.
fn known_name(item: Item, kind: &str, names: Option<&[&str]>) -> Option<String> {
    let name = item.text()?;
    if let Some(names) = names
        && !names.contains(&name.as_str())
    {
        let remedy = suggest(&name, names.iter().copied()).unwrap_or_else(|| format!("name a [[{kind}]] of this file"));
        return item.problem(format!("no {kind} is named `{name}`"), &remedy);
    }
    Some(name)
}

fn read_row(item: Item) -> Option<String> {
    let text = item.text()?;
    match serde_json::from_str::<serde::de::IgnoredAny>(&to_strict_json(&text)) {
        Ok(_) => Some(text),
        Err(error) => item.problem(format!("the row is not JSON: {error}"), "write it as in '{\"id\": 1}'"),
    }
}

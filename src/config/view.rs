//! Reads and checks the `[[view]]` tables. Each becomes a fetch pipeline on the topic of its own name.

use super::dataflow::{PathSegment, ReadAs, ViewConfig, find_span};
use super::pipeline::{self, DROPS_TOMBSTONES};
use super::step::{self, StepReader};
use super::{Direction, PipelineConfig, TableConfig, TopologyConfig, root_keys};
use crate::document::declare::declare_table;
use crate::document::{Item, Table};
use crate::engine::config::{InputConfig, OutputConfig, SubjectNameStrategy, input_keys, output_keys};
use crate::engine::effects::paths;
use crate::engine::errors::{ON_ERROR, OnError};
use crate::glob::Glob;

const LOGINS: [(&str, ReadAs); 2] = [("client", ReadAs::Client), ("weir", ReadAs::Weir)];

declare_table! {
    pub(super) mod view_keys {
        /// The topic name under which consumers read the view. weir creates an empty topic of this name.
        name: Text => Required("large-orders"),
        /// The topic whose records the view shows, behind that topic's fetch pipelines.
        topic: Text => Required("orders"),
        /// The steps, in order.
        steps: List(&step::step_keys::TABLE),
        /// Whose login reads `topic`. With "weir", a client needs rights on the view alone.
        read_as: Choice(&LOGINS) => Default("client"),
        /// What happens to a bad record: it stops its partition, is skipped, or goes to `dead_letter_topic`.
        on_error: Choice(&ON_ERROR) => Default("fail"),
        /// The topic for bad records. It must exist.
        dead_letter_topic: Text => RequiredAtTimes("orders-dead"),
        /// Allows dead letters although they hold in the clear what the config hides.
        dead_letter_raw: Boolean => Default(false),
        /// The hidden columns or tags that may reach its dead letters, diverted records and copies in the clear.
        allow_clear: List(&Text),
        /// Whether records with a null value are kept or dropped.
        tombstones: Choice(&DROPS_TOMBSTONES) => Default("keep"),
        /// How the topic's records are read.
        input: input_keys::TABLE,
        /// How values are written, and where their schema is registered.
        output: output_keys::TABLE,
    }
}

/// Adds the views behind the pipelines, so that each runs last on its records.
pub(super) fn read_all(root: &Table, steps: &StepReader, has_registry: bool, pipelines: &mut Vec<PipelineConfig>) {
    for table in root.tables(root_keys::view) {
        let view = read(&table, steps);
        if let Some(other) = pipelines.iter().find(|other| !view.name.is_empty() && other.name == view.name) {
            table
                .problem::<()>(format!("{} has the name of {}", view.owner(), other.owner()), "give each its own name");
        }
        pipeline::check(&table, &view, has_registry);
        pipelines.push(view);
    }
}

fn read(table: &Table, reader: &StepReader) -> PipelineConfig {
    let name = table.require(view_keys::name).and_then(Item::name).unwrap_or_default();
    let view = ViewConfig {
        topic: table.require(view_keys::topic).and_then(Item::name).unwrap_or_default(),
        read_as: table.value(view_keys::read_as, |item| item.choice(&LOGINS)),
    };
    let on_error = table.value(view_keys::on_error, OnError::read);
    let mut output = OutputConfig::read(&table.section(view_keys::output), &name);
    // Deserializers derive the subject from the name of the topic that they read.
    output.subject_strategy = match output.subject_strategy {
        SubjectNameStrategy::Own(_) => SubjectNameStrategy::View(name.clone()),
        given => SubjectNameStrategy::For(name.clone(), Box::new(given)),
    };
    let mut volatile = Vec::new();
    PipelineConfig {
        is_policy: table.is_policy(),
        direction: Direction::Fetch,
        topics: vec![Glob::name(&name)],
        listeners: None,
        principals: None,
        except_principals: Vec::new(),
        dead_letter_topic: table.get(view_keys::dead_letter_topic).and_then(Item::name),
        dead_letter_raw: table.flag(view_keys::dead_letter_raw),
        allow_clear: paths::allowed_columns(table.get(view_keys::allow_clear)),
        partial_transactions: false,
        drop_tombstones: table.value(view_keys::tombstones, |item| item.choice(&DROPS_TOMBSTONES)),
        observe: false,
        on_error,
        input: InputConfig::read(&table.section(view_keys::input)),
        output,
        steps: reader.read_all(&table.tables(view_keys::steps), false, on_error, &mut volatile),
        volatile,
        view: Some(view),
        name,
    }
}

/// Refuses each use of a view's name for a topic that weir's own clients read or write. They would find it empty.
pub(super) fn check_uses(
    root: &Table,
    tables: &[TableConfig],
    pipelines: &[PipelineConfig],
    topologies: &[TopologyConfig],
) {
    let of_pipelines = pipelines.iter().flat_map(|pipeline| {
        let viewed = pipeline.view.as_ref().map(|view| view.topic.as_str());
        let produced = pipeline.topic_names().filter(|_| pipeline.direction == Direction::Produce);
        pipeline.side_topics().chain(viewed).chain(produced).map(|topic| (topic, pipeline.owner().to_string()))
    });
    let of_topologies = topologies.iter().flat_map(|topology| {
        let topics = topology.source_topics().chain(topology.sink_topics()).chain(topology.side_output_topic());
        topics.map(|topic| (topic, format!("topology `{}`", topology.name)))
    });
    let of_tables = tables.iter().map(|table| (table.topic.as_str(), format!("table `{}`", table.name)));
    let uses: Vec<_> = of_pipelines.chain(of_topologies).chain(of_tables).collect();
    for view in pipelines.iter().filter(|pipeline| pipeline.view.is_some() && !pipeline.name.is_empty()) {
        if let Some((_, user)) = uses.iter().find(|(topic, _)| *topic == view.name) {
            let message = format!("{user} names the topic `{}`, but that is a view, which holds no records", view.name);
            let path = [PathSegment::Key("view"), PathSegment::Named(view.name.clone()), PathSegment::Key("name")];
            root.problem_within(|entries| find_span(entries, &path), message, "give the view a name that no topic has");
        }
    }
}

//! Reads and checks the `[[pipeline]]` tables.

use super::step::{self, StepReader};
use super::{Direction, ListenerConfig, PipelineConfig, root_keys, rules};
use crate::document::declare::declare_table;
use crate::document::{Item, NAME_RULE, Table, is_name, suggest};
use crate::engine::config::{
    InputConfig, InputFormat, KeyFormat, OutputConfig, OutputFormat, Register, input_keys, output_keys,
};
use crate::engine::effects::{Effects, Metadata, Writes, paths};
use crate::engine::errors::{ON_ERROR, OnError};
use crate::engine::step::StepConfig;
use crate::glob::Glob;

const DIRECTIONS: [(&str, Direction); 2] = [("produce", Direction::Produce), ("fetch", Direction::Fetch)];
pub(super) const DROPS_TOMBSTONES: [(&str, bool); 2] = [("keep", false), ("drop", true)];
const OBSERVES: [(&str, bool); 2] = [("enforce", false), ("observe", true)];

declare_table! {
    pub(super) mod pipeline_keys {
        /// Names the pipeline in metrics, errors and dead letters.
        name: Text => Required("clean-orders"),
        /// Whether it runs on what producers write, or on what consumers and share groups get.
        on: Choice(&DIRECTIONS) => Required("produce"),
        /// The topics that it runs on, as names or globs.
        topics: List(&Text) => Required(["orders"]),
        /// The steps, in order. A pipeline that converts its output needs none.
        steps: List(&step::step_keys::TABLE) => RequiredAtTimes([{ filter = "amount > 0" }]),
        /// The listeners that it runs on. By default all.
        listeners: List(&Text),
        /// The principals that it runs for, as names or globs. By default all.
        principals: List(&Text),
        /// The principals that it does not run for, as names or globs.
        except_principals: List(&Text),
        /// What happens to a bad record: it stops its batch or partition, is skipped, or goes to `dead_letter_topic`.
        on_error: Choice(&ON_ERROR) => Default("fail"),
        /// The topic for bad records. It must exist.
        dead_letter_topic: Text => RequiredAtTimes("orders-dead"),
        /// Allows dead letters although they hold in the clear what the config hides.
        dead_letter_raw: Boolean => Default(false),
        /// The hidden columns or tags that may reach its dead letters, diverted records and copies in the clear.
        allow_clear: List(&Text),
        /// Lets "skip" and "dead-letter" take records out of a producer's transaction.
        partial_transactions: Boolean => Default(false),
        /// Whether records with a null value are kept or dropped.
        tombstones: Choice(&DROPS_TOMBSTONES) => Default("keep"),
        /// "observe" counts what would happen, and passes each record as it came.
        mode: Choice(&OBSERVES) => Default("enforce"),
        /// How records are read.
        input: input_keys::TABLE,
        /// How values are written, and where a changed schema is registered.
        output: output_keys::TABLE,
    }
}

pub(super) fn read_all(
    root: &Table,
    steps: &StepReader,
    listeners: &[ListenerConfig],
    has_registry: bool,
) -> Vec<PipelineConfig> {
    let mut pipelines: Vec<PipelineConfig> = Vec::new();
    for table in root.tables(root_keys::pipeline) {
        let pipeline = read(&table, steps, listeners, &pipelines);
        let name = &pipeline.name;
        if !name.is_empty() && pipelines.iter().any(|other| other.name == *name) {
            table.problem::<()>(format!("two pipelines are named `{name}`"), "give each its own name");
        }
        check(&table, &pipeline, has_registry);
        rules::check_order(&table, &pipeline, &pipelines);
        pipelines.push(pipeline);
    }
    pipelines
}

/// Reads one pipeline. Whatever is wrong is noted and replaced by a default, so that the rest is checked too.
fn read(
    table: &Table,
    reader: &StepReader,
    listeners: &[ListenerConfig],
    earlier: &[PipelineConfig],
) -> PipelineConfig {
    let name = table.require(pipeline_keys::name).and_then(Item::name).unwrap_or_default();
    let output = OutputConfig::read(&table.section(pipeline_keys::output), &name);
    let direction =
        table.require(pipeline_keys::on).and_then(|item| item.choice(&DIRECTIONS)).unwrap_or(Direction::Produce);
    let topics = table.require(pipeline_keys::topics).and_then(|item| item.list(read_topic)).unwrap_or_default();
    let on_error = table.value(pipeline_keys::on_error, OnError::read);
    let step_tables = if output.converts() {
        table.tables(pipeline_keys::steps)
    } else {
        let items = table.require(pipeline_keys::steps).and_then(|item| item.list(Some));
        items.into_iter().flatten().filter_map(Item::table).collect()
    };
    let shares_topics = |other: &&PipelineConfig| {
        let is_shared = |own: &Glob| other.topics.iter().any(|glob| !own.common_samples(glob).is_empty());
        other.direction == direction && !other.observe && topics.iter().any(is_shared)
    };
    let mut volatile: Vec<_> = earlier.iter().filter(shares_topics).flat_map(|other| other.volatile.clone()).collect();
    let steps = reader.read_all(&step_tables, direction == Direction::Produce, on_error, &mut volatile);
    PipelineConfig {
        name,
        is_policy: table.is_policy(),
        direction,
        topics,
        listeners: table
            .get(pipeline_keys::listeners)
            .and_then(|item| item.list(|item| read_listener(item, listeners))),
        principals: table.get(pipeline_keys::principals).and_then(|item| item.list(read_principal)),
        except_principals: table
            .get(pipeline_keys::except_principals)
            .into_iter()
            .flat_map(Item::one_or_many)
            .filter_map(read_principal)
            .collect(),
        dead_letter_topic: table.get(pipeline_keys::dead_letter_topic).and_then(Item::name),
        dead_letter_raw: table.flag(pipeline_keys::dead_letter_raw),
        allow_clear: paths::allowed_columns(table.get(pipeline_keys::allow_clear)),
        partial_transactions: table.flag(pipeline_keys::partial_transactions),
        drop_tombstones: table.value(pipeline_keys::tombstones, |item| item.choice(&DROPS_TOMBSTONES)),
        observe: table.value(pipeline_keys::mode, |item| item.choice(&OBSERVES)),
        on_error,
        input: InputConfig::read(&table.section(pipeline_keys::input)),
        output,
        steps,
        volatile,
        view: None,
    }
}

/// Checks the settings of a pipeline or a view against each other.
pub(super) fn check(table: &Table, pipeline: &PipelineConfig, has_registry: bool) {
    check_side_topics(table, pipeline);
    check_anonymous_decrypt(table, pipeline);
    check_formats(table, pipeline);
    if pipeline.steps.iter().any(|step| step.effects.explodes().is_some()) {
        table.problem::<()>(crate::steps::explode::ONLY_IN_TOPOLOGIES.to_owned(), "move the step to a topology");
    }
    if !has_registry && pipeline.needs_registry() {
        let owner = pipeline.owner();
        let message = format!("{owner} reads or writes records by their schemas, but no schema registry is set");
        table.problem::<()>(message, "set url under [registry], or pass --schema-registry-url");
    }
}

fn check_anonymous_decrypt(table: &Table, pipeline: &PipelineConfig) {
    let allows_anonymous =
        |step: &StepConfig| matches!(step.effects.writes, Writes::Plaintext { allows_anonymous: true, .. });
    if pipeline.selects_principals() && pipeline.steps.iter().any(allows_anonymous) {
        let message =
            format!("pipeline `{}` picks its principals, but would decrypt for anyone with none", pipeline.name);
        table.problem::<()>(message, "remove allow_anonymous");
    }
}

fn check_side_topics(table: &Table, pipeline: &PipelineConfig) {
    let owner = pipeline.owner();
    let step_writes_dead_letters = pipeline.steps.iter().any(|step| step.on_error == OnError::DeadLetter);
    let output_writes_dead_letters = pipeline.may_reshape() && pipeline.on_error == OnError::DeadLetter;
    if step_writes_dead_letters || output_writes_dead_letters {
        table.require(pipeline_keys::dead_letter_topic);
    }
    if let Some(topic) = pipeline.side_topics().find(|topic| pipeline.read_topics().any(|name| name == *topic)) {
        let message = format!("{owner} would write the records it takes out of `{topic}` back into it");
        table.problem::<()>(message, "send them to another topic");
    }
}

fn check_formats(table: &Table, pipeline: &PipelineConfig) {
    let PipelineConfig { input, output, .. } = pipeline;
    let is_produce = pipeline.direction == Direction::Produce;
    let refuse_if = |condition: bool, message: &str, remedy: &str| {
        if condition {
            table.problem::<()>(format!("{} {message}", pipeline.owner()), remedy);
        }
    };
    let effects = || pipeline.steps.iter().map(|step| &*step.effects);
    let is_divert = |effects: &Effects| effects.diverts_to().is_some();
    let from_arrow = input.formats.contains(&InputFormat::Arrow);
    let to_arrow = output.format == Some(OutputFormat::Arrow);
    refuse_if(
        to_arrow && is_produce,
        "packs records into Arrow streams, which works on fetch only",
        "set on = \"fetch\"",
    );
    refuse_if(
        from_arrow && output.converts() && !to_arrow && !is_produce,
        "makes a record of each row of an Arrow stream, and on fetch those would have no offsets",
        "set on = \"produce\"",
    );
    refuse_if(from_arrow && effects().any(is_divert), "cannot divert rows of an Arrow stream", "use filter");
    refuse_if(
        input.formats.contains(&InputFormat::Registry)
            && effects().skip_while(|effects| !effects.removes()).any(is_divert),
        "diverts records whose new shape has no schema id yet",
        "move the divert to a pipeline of its own, after this one",
    );
    let is_schemaless =
        input.formats.contains(&InputFormat::Json) && !input.has_json_schema() && input.envelope.is_none();
    let needs_types = matches!(output.format, Some(OutputFormat::Avro | OutputFormat::Protobuf | OutputFormat::Arrow));
    refuse_if(
        is_schemaless && needs_types && output.register != Register::Latest,
        "converts JSON that has no schema",
        "set input.schema_file or input.subject, or output.register = \"latest\"",
    );
    let mut metadata = effects().flat_map(Effects::inputs).filter_map(Metadata::of);
    refuse_if(
        input.key != KeyFormat::Registry && metadata.any(|column| matches!(column, Metadata::KeyField(_))),
        "reads a field of the key, but does not decode keys",
        "set input.key = \"registry\"",
    );
}

fn read_topic(item: Item) -> Option<Glob> {
    let text = item.text()?;
    // A comma or a space in a name is a list that was meant, and would match nothing.
    let as_name =
        text.replace(|character| "*?[]{}!".contains(character) || character == ',' && text.contains('{'), "x");
    match Glob::parse(&text) {
        Ok(glob) if is_name(&as_name) => Some(glob),
        _ => item.problem(
            format!("\"{text}\" is neither a topic nor a glob"),
            &format!("{NAME_RULE}, with * and ? as wildcards"),
        ),
    }
}

fn read_listener(item: Item, listeners: &[ListenerConfig]) -> Option<String> {
    let name = item.text()?;
    let known = || listeners.iter().map(|listener| listener.name.as_str());
    if known().any(|known| known == name) {
        return Some(name);
    }
    let remedy = suggest(&name, known()).unwrap_or_else(|| "add a [[listener]] of that name".to_owned());
    item.problem(format!("no listener is named `{name}`"), &remedy)
}

fn read_principal(item: Item) -> Option<Glob> {
    let name = item.text()?;
    match name.strip_prefix("User:") {
        Some(bare) => item.problem("a principal is the bare login name".to_owned(), &format!("write \"{bare}\"")),
        // A certificate's subject may have a bracket in it, and be no glob.
        None => Some(Glob::parse(&name).unwrap_or_else(|_| Glob::name(&name))),
    }
}

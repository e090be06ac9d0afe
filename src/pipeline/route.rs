//! One pipeline: sends each row to the plan for its format and schema.

use std::sync::Arc;

use parking_lot::RwLock;

use super::ambiguous;
use super::bind::{Latest, NeedsLatest};
use super::cache::Cache;
use super::group::{self, Part, ask};
use super::guards::Verdicts;
use super::hidden::StepColumns;
use super::metadata::key_format::PerKeySchema;
use super::outcome::{ErrorClass, Exit, Place};
use super::output::latest_of;
use super::passage::Ends;
use super::plan::{Plan, Setting};
use super::project::Projection;
use super::run::{Row, Run};
use super::tags::{self, Tagged};
use super::tally::{Counters, place_names};
use super::unpack::Streams;
use crate::codec::framing::{FramingError, Indexes};
use crate::codec::{Scanner, ipc, json};
use crate::config::{Action, InputFormat, PipelineConfig, Register, SchemaFile};
use crate::document::problem::ConfigError;
use crate::kms::Keyring;
use crate::metrics::Metrics;
use crate::schema::model::Schema;
use crate::schema::{Annotations, Catalog, Format, Lookup, Parsed, Registered};

/// What some values were written with.
#[derive(Clone, Copy)]
pub(super) struct Writer<'a> {
    pub input: InputFormat,
    pub registered: &'a Registered,
    pub indexes: &'a [u32],
    /// The values' subject, where the caller has it spelt already.
    pub subject: Option<&'a Arc<str>>,
}

/// Schemas are named by their serials.
#[derive(Clone, PartialEq, Eq, Hash)]
struct PlanKey {
    input: InputFormat,
    writer: u64,
    indexes: Indexes,
    /// Only where the plan depends on the subject's latest version, or on there being none.
    latest: Option<Option<u64>>,
    target: Option<u64>,
    /// The later version whose tags apply.
    tagged_by: Option<u64>,
}

pub struct Pipeline {
    pub config: PipelineConfig,
    pub(super) counters: Counters,
    pub(super) places: Vec<Place>,
    pub(super) dead_letter_topic: Option<Arc<str>>,
    pub(super) max_nesting: usize,
    /// The first step that reads the value. Those before it work on records of any format.
    pub(super) first_reader: usize,
    pub(super) prelude: Plan,
    /// The later steps, or their parts, that do not read the value.
    pub(super) for_tombstones: Plan,
    /// The schema file's, or else none at all.
    json: Arc<Registered>,
    /// Of the formats `Bytes` and `Rows`, which no pipeline has both of.
    bytes: Arc<Registered>,
    pub(super) projection: Option<Projection>,
    /// Whether any record needs a plan for its schema.
    pub(super) reads_value: bool,
    /// The tags by which its steps pick columns.
    tags: Vec<String>,
    /// For each step.
    pub(super) hidden_columns: Vec<StepColumns>,
    /// For each step, what finds the key's fields that may not keep a value which it hides.
    pub(super) key_scanners: Vec<PerKeySchema<Option<Arc<dyn Scanner>>>>,
    pub(super) verdicts: Verdicts,
    streams: Streams,
    plans: Plans,
    /// So that data keys outlast the plans that use them.
    _keyrings: Vec<Arc<Keyring>>,
}

type Planned = Result<Arc<Plan>, NeedsLatest>;

struct Plans {
    all: Cache<PlanKey, Planned>,
    /// A look into the cache costs a small batch as much as its records do.
    last: RwLock<Option<(PlanKey, Planned)>>,
}

impl Plans {
    fn new() -> Self {
        Self { all: Cache::new(), last: RwLock::default() }
    }

    fn get_with(&self, key: PlanKey, writer: &Schema, plan: impl FnOnce() -> Planned) -> Planned {
        if let Some((_, planned)) = self.last.read().as_ref().filter(|(last, _)| *last == key) {
            return planned.clone();
        }
        let planned = self.all.get_with(&key, || {
            let planned = plan();
            let weight = planned.as_ref().map_or(0, |plan| plan.weight(writer));
            (planned, weight)
        });
        *self.last.write() = Some((key, planned.clone()));
        planned
    }
}

/// Plans hold the keys and secrets of a config that is no longer in force.
impl Drop for Plans {
    fn drop(&mut self) {
        if self.last.get_mut().is_some() {
            self.all.clear();
        }
    }
}

impl Pipeline {
    pub(super) fn new(
        config: PipelineConfig,
        ends: Ends,
        max_nesting: usize,
        metrics: &Metrics,
    ) -> Result<Self, ConfigError> {
        let first_reader = config.steps.iter().take_while(|step| !step.action.reads_value()).count();
        let needs_no_value = |action: &Action| !action.reads_value() || action.metadata().is_some();
        let later = (first_reader..config.steps.len()).filter(|step| needs_no_value(&config.steps[*step].action));
        let json =
            config.input.schema_file.as_ref().map_or(Ok(Parsed::One(Arc::new(Schema::free_form()))), parse_file)?;
        let bytes = || Format::Avro.parse("\"bytes\"", &Annotations::default());
        Ok(Self {
            reads_value: config.reads_value() || ends.projection.is_some() || ends.rows.is_some(),
            projection: ends.projection,
            counters: Counters::new(&config, metrics),
            places: place_names(&config)
                .map(|step| Place { pipeline: config.name.as_str().into(), step: step.into() })
                .collect(),
            dead_letter_topic: config.dead_letter_topic.as_deref().map(Arc::from),
            max_nesting,
            first_reader,
            prelude: Plan::without_value(&config, 0..first_reader),
            for_tombstones: Plan::without_value(&config, later),
            json: Registered::new(None, Ok(json)),
            bytes: Registered::new(None, ends.rows.map_or_else(bytes, |rows| Ok(Parsed::One(rows)))),
            tags: config.steps.iter().flat_map(|step| tags::of(&step.action)).cloned().collect(),
            hidden_columns: StepColumns::of_all(&config.steps),
            key_scanners: config.steps.iter().map(|_| PerKeySchema::new()).collect(),
            verdicts: Verdicts::new(),
            streams: Streams::new(),
            plans: Plans::new(),
            _keyrings: config.steps.iter().filter_map(|step| keyring(&step.action)).collect(),
            config,
        })
    }

    /// The place that follows the steps.
    pub(super) fn output_step(&self) -> usize {
        self.config.steps.len()
    }

    pub(super) fn run(&self, run: &mut Run, mut alive: Vec<u32>) {
        let is_tombstone = |run: &Run, row: u32| run.rows[row as usize].record.value.is_none();
        if self.config.drop_tombstones {
            let tombstones: Vec<_> = alive.extract_if(.., |row| is_tombstone(run, *row)).collect();
            run.leave_all(&tombstones, self.output_step() + 1, &Exit::Dropped);
        }
        if !self.config.input.guards.is_empty() {
            self.guard(run, &mut alive);
        }
        self.prelude.run(run, None, &mut alive);
        if !self.reads_value {
            return;
        }
        if alive.iter().any(|row| is_tombstone(run, *row)) {
            let mut tombstones = alive.extract_if(.., |row| is_tombstone(run, *row)).collect();
            self.for_tombstones.run(run, None, &mut tombstones);
        }
        by_format(&self.config.input.formats, run, alive, |run, input, rows| self.run_as(input, run, rows));
    }

    fn run_as(&self, input: InputFormat, run: &mut Run, mut alive: Vec<u32>) {
        let (topic, catalog, step) = (&run.chain.topic, run.origin.catalog, self.first_reader);
        let run_plan = |run: &mut Run, plan: Result<Arc<Plan>, Exit>, named, rows: &mut Vec<u32>| match plan {
            Ok(plan) => plan.run(run, named, rows),
            Err(exit) => run.leave_all(rows, step, &exit),
        };
        match input {
            _ if alive.is_empty() => {}
            InputFormat::Arrow => self.streams.run(run, &alive),
            InputFormat::Registry => {
                let note = |row: &mut Row, _, datum: &[u8]| row.datum = (row.value().len() - datum.len()) as u16;
                let subject = run.chain.value_subject(run.index);
                for mut group in group::by_schema(run, step, Part::Value, &alive, note) {
                    let registered = &group.writer.clone();
                    let plan_for =
                        |indexes: &[u32]| self.plan_for(Writer { input, registered, indexes, subject }, topic, catalog);
                    if !group.rivals.is_empty() {
                        ambiguous::keep_agreed(run, step, &mut group, plan_for);
                    }
                    run_plan(run, plan_for(&group.indexes), Some(group.named), &mut group.rows);
                }
            }
            InputFormat::Json | InputFormat::Bytes | InputFormat::Rows => {
                alive.iter().for_each(|row| run.rows[*row as usize].datum = 0);
                run_plan(run, self.unframed_plan(input, topic, catalog), None, &mut alive);
            }
        }
    }

    pub(super) fn unframed_plan(
        &self,
        input: InputFormat,
        topic: &str,
        catalog: &dyn Catalog,
    ) -> Result<Arc<Plan>, Exit> {
        let registered = &self.unframed_writer(input, catalog)?;
        self.plan_for(Writer { input, registered, indexes: &[0], subject: None }, topic, catalog)
    }

    /// The schema that values with no frame are read under.
    pub(super) fn unframed_writer(&self, input: InputFormat, catalog: &dyn Catalog) -> Result<Arc<Registered>, Exit> {
        match (input, self.config.input.json_subject()) {
            (InputFormat::Json, Some(subject)) => latest_of(catalog, subject.into()),
            (InputFormat::Json, None) => Ok(self.json.clone()),
            _ => Ok(self.bytes.clone()),
        }
    }

    /// The subject's latest version, if that is not the writer and so may tag more.
    pub(super) fn tagged_by(
        &self,
        writer: Writer,
        subject: impl FnOnce() -> Arc<str>,
        catalog: &dyn Catalog,
    ) -> Result<Option<Arc<Registered>>, Exit> {
        let has_subject = writer.input == InputFormat::Registry
            || writer.input == InputFormat::Json && self.config.input.json_subject().is_some();
        if !has_subject {
            return Ok(None);
        }
        Ok(ask(catalog, Lookup::Tags(subject()))?.filter(|latest| latest.serial != writer.registered.serial))
    }

    pub(super) fn plan_for(&self, writer: Writer, topic: &str, catalog: &dyn Catalog) -> Result<Arc<Plan>, Exit> {
        let config = &self.config;
        let Writer { input, registered, indexes, subject } = writer;
        let schema = group::schema_at(registered, indexes)?;
        let target = match config.output.register {
            Register::Latest => {
                Some(latest_of(catalog, config.output.naming.subject(topic, &schema.record_name()).into())?)
            }
            _ => None,
        };
        let subject = || {
            let spelt = || config.input.naming.subject(topic, &schema.record_name()).into();
            registered.subject(subject.cloned().unwrap_or_else(spelt))
        };
        let tagged_by = if self.tags.is_empty() { None } else { self.tagged_by(writer, subject, catalog)? };
        let cached = |latest_serial, latest: Latest| {
            let key = PlanKey {
                input,
                writer: registered.serial,
                indexes: indexes.into(),
                latest: latest_serial,
                target: target.as_ref().map(|target| target.serial),
                tagged_by: tagged_by.as_ref().map(|latest| latest.serial),
            };
            self.plans.get_with(key, &schema, || {
                let tagged = tags::check_kept(registered, &self.tags)
                    .and_then(|()| tags::follow(&schema, tagged_by.as_deref(), &self.tags));
                let Tagged { schema, latest_tags } = match tagged {
                    Ok(tagged) => tagged,
                    Err(exit) => return Ok(Arc::new(Plan::refusing(exit))),
                };
                let is_respelt = input == InputFormat::Json && schema.format != Format::Json;
                let schema = if is_respelt { &schema.with_format(Format::Json) } else { &schema };
                let setting = Setting {
                    config,
                    input,
                    is_respelt,
                    latest,
                    latest_tags: &latest_tags,
                    encryption: (input == InputFormat::Registry).then_some(&registered.encryption),
                    target: target
                        .as_deref()
                        .map(|target| if target.is_same_as(registered) { registered } else { target }),
                    projection: self.projection.as_ref(),
                    max_nesting: self.max_nesting,
                };
                let hides_nothing = indexes.len() > 1 && ambiguous::hides_nothing(config, schema, self.max_nesting);
                Ok(Arc::new(Plan { hides_nothing, ..Plan::new(setting, schema, self.first_reader)? }))
            })
        };
        let first = if input == InputFormat::Registry { Latest::NotAsked } else { Latest::Unknown };
        cached(None, first).or_else(|NeedsLatest| {
            let record = schema.record_name();
            let latest = ask(catalog, Lookup::Latest(subject()))?;
            let counterpart = latest.as_ref().and_then(|latest| latest.parsed.as_ref().ok()?.counterpart(&record).ok());
            // Field numbers mean nothing in another message.
            let counterpart =
                counterpart.filter(|(other, _)| other.format != Format::Protobuf || other.record_name() == record);
            let known = counterpart.as_ref().map_or(Latest::Unknown, |(latest, _)| Latest::Is(latest));
            cached(Some(latest.map(|latest| latest.serial)), known)
                .map_err(|NeedsLatest| Exit::bad(ErrorClass::Unsupported, "the pipeline cannot be planned"))
        })
    }
}

fn keyring(action: &Action) -> Option<Arc<Keyring>> {
    if let Action::Cipher(cipher) = action { Some(Keyring::of(&cipher.key)) } else { None }
}

/// Calls `each` with each format, and the rows that are read as it.
#[inline]
pub(super) fn by_format(
    formats: &[InputFormat],
    run: &mut Run,
    mut alive: Vec<u32>,
    each: impl Fn(&mut Run, InputFormat, Vec<u32>),
) {
    let Some((last, earlier)) = formats.split_last() else { return };
    for format in earlier {
        let rows = alive.extract_if(.., |row| looks_like(*format, &run.rows[*row as usize])).collect();
        each(run, *format, rows);
    }
    each(run, *last, alive);
}

fn looks_like(format: InputFormat, row: &Row) -> bool {
    match format {
        InputFormat::Registry => !matches!(Part::Value.framed(row), Err(FramingError::NoFrame)),
        InputFormat::Json => json::starts_as_json(row.value()),
        InputFormat::Arrow => row.value().starts_with(&ipc::CONTINUATION),
        InputFormat::Bytes | InputFormat::Rows => true,
    }
}

fn parse_file(SchemaFile { path, text }: &SchemaFile) -> Result<Parsed, ConfigError> {
    let format = match path.rsplit('.').next() {
        Some("avsc") => Format::Avro,
        Some("proto") => Format::Protobuf,
        _ => Format::Json,
    };
    let remedy = "give a self-contained .avsc or .proto file, or a JSON Schema under any other ending";
    format
        .parse(text, &Annotations::default())
        .map_err(|why| ConfigError::about(path, format!("the schema cannot be used: {why}"), remedy))
}

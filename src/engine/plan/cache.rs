//! A pipeline's plans, one for each writer that it has met.

use std::sync::Arc;

use parking_lot::RwLock;

use super::ambiguous;
use super::physical::Plan;
use super::planner::{self, NeedsLatest, PlanOptions};
use crate::engine::config::{InputFormat, Register};
use crate::engine::context::{Cache, PipelineInfo};
use crate::engine::errors::{ErrorClass, Reason};
use crate::engine::expr::Latest;
use crate::engine::input::tags::{self, Tagged};
use crate::engine::input::{Writer, lookup};
use crate::engine::step::Step;
use crate::framing::Indexes;
use crate::schema::model::Schema;
use crate::schema::rules::Mode;
use crate::schema::{Catalog, Format, Lookup, LookupResult, Registered, debezium};

/// All that a plan depends on. Schemas are named by their serials.
#[derive(Clone, PartialEq, Eq, Hash)]
struct PlanKey {
    input: InputFormat,
    writer: u64,
    indexes: Indexes,
    /// Set only where the plan depends on the subject's latest version, or on there being none.
    latest: Option<Option<u64>>,
    target: Option<u64>,
    tagging: Option<u64>,
    tables: Vec<Option<u64>>,
}

/// The subjects of some tables, each with its latest version.
struct TableSchemas(Vec<(Arc<str>, Option<Arc<Registered>>)>);

impl Catalog for TableSchemas {
    fn result(&self, lookup: &Lookup) -> Option<LookupResult> {
        let (_, latest) = self.0.iter().find(|(own, _)| matches!(lookup, Lookup::Latest(subject) if subject == own))?;
        Some(latest.clone().map_or(LookupResult::Unknown, LookupResult::Found))
    }
}

/// The schemas that a plan is made from, beside the subject's latest version.
struct Schemas<'a> {
    writer: Writer<'a>,
    schema: Arc<Schema>,
    /// The latest version of the output's subject, if records are converted to that.
    target: Option<Arc<Registered>>,
    /// The later version whose tags apply.
    tagging: Option<Arc<Registered>>,
    tables: TableSchemas,
}

type Planned = Result<Arc<Plan>, NeedsLatest>;

pub struct Plans {
    pipeline: Arc<PipelineInfo>,
    steps: Vec<Arc<dyn Step>>,
    /// The first step that reads the value. A plan starts there.
    first_step: usize,
    /// The tags by which the steps pick columns.
    tags: Vec<String>,
    /// The subjects of the tables that the steps look up.
    table_subjects: Vec<Arc<str>>,
    /// Whether a step runs rules for writing, which are held against those of the subject's latest version.
    writes_under_rules: bool,
    all: Cache<PlanKey, Planned>,
    /// The last plan that was used, since a look into the cache costs a small batch as much as its records do.
    last: RwLock<Option<(PlanKey, Planned)>>,
}

impl Plans {
    pub fn new(pipeline: Arc<PipelineInfo>, steps: Vec<Arc<dyn Step>>, first_step: usize) -> Self {
        let tags = pipeline.steps.iter().flat_map(|step| step.effects.tags()).cloned().collect();
        let writes_under_rules = pipeline.rules().is_some_and(|(_, rules)| rules.mode == Mode::Write);
        let lookups = pipeline.steps.iter().filter_map(|step| step.effects.lookup());
        let table_subjects = lookups.filter_map(|it| pipeline.environment.table(&it.table)?.subject()).collect();
        Self {
            pipeline,
            steps,
            first_step,
            tags,
            table_subjects,
            writes_under_rules,
            all: Cache::new(),
            last: RwLock::default(),
        }
    }

    /// Returns the plan for a writer's values in a topic.
    pub fn get(&self, writer: Writer, topic: &str, catalog: &dyn Catalog) -> Result<Arc<Plan>, Reason> {
        let options = &self.pipeline.options;
        let schema = lookup::schema_for(&self.pipeline, writer.registered, writer.indexes)?;
        let target = match options.output.register {
            Register::Latest => Some(lookup::latest(
                catalog,
                options.output.subject_strategy.subject(topic, &schema.record_name()).into(),
            )?),
            Register::Auto | Register::Lookup => None,
        };
        let tagging = if self.tags.is_empty() && !self.writes_under_rules {
            None
        } else {
            writer.tagging_version(&options.input, topic, &schema, catalog)?
        };
        let mut tables = TableSchemas(Vec::new());
        for subject in &self.table_subjects {
            tables.0.push((subject.clone(), lookup::find(catalog, Lookup::Latest(subject.clone()))?));
        }
        let schemas = Schemas { writer, schema, target, tagging, tables };
        let first = if writer.input == InputFormat::Registry { Latest::NotLookedUp } else { Latest::Unknown };
        if let Ok(plan) = self.cached(&schemas, None, first) {
            return Ok(plan);
        }

        let record = schemas.schema.record_name();
        let latest = lookup::find(catalog, Lookup::Latest(writer.subject(&options.input, topic, &schemas.schema)))?;
        let counterpart = latest.as_ref().and_then(|latest| latest.parsed.as_ref().ok()?.counterpart(&record).ok());
        // Field numbers mean nothing in another message.
        let counterpart =
            counterpart.filter(|(other, _)| other.format != Format::Protobuf || other.record_name() == record);
        let known = counterpart.as_ref().map_or(Latest::Unknown, |(latest, _)| Latest::Is(latest));
        self.cached(&schemas, Some(latest.map(|latest| latest.serial)), known)
            .map_err(|NeedsLatest| Reason::error(ErrorClass::Unsupported, "the pipeline cannot be planned"))
    }

    fn cached(&self, schemas: &Schemas, latest_serial: Option<Option<u64>>, latest: Latest) -> Planned {
        let key = PlanKey {
            input: schemas.writer.input,
            writer: schemas.writer.registered.serial,
            indexes: schemas.writer.indexes.into(),
            latest: latest_serial,
            target: schemas.target.as_ref().map(|target| target.serial),
            tagging: schemas.tagging.as_ref().map(|latest| latest.serial),
            tables: schemas.tables.0.iter().map(|(_, latest)| Some(latest.as_ref()?.serial)).collect(),
        };
        if let Some((_, planned)) = self.last.read().as_ref().filter(|(last, _)| *last == key) {
            return planned.clone();
        }
        let planned = self.all.get_with(&key, || {
            let planned = self.plan(schemas, latest).map(Arc::new);
            let weight = planned.as_ref().map_or(0, |plan| plan.weight(&schemas.schema));
            (planned, weight)
        });
        *self.last.write() = Some((key, planned.clone()));
        planned
    }

    fn plan(&self, schemas: &Schemas, latest: Latest) -> Result<Plan, NeedsLatest> {
        let Writer { input, registered, indexes, .. } = schemas.writer;
        let later = schemas.tagging.as_deref();
        let tagged = tags::check_kept(registered, &self.tags)
            .and_then(|()| tags::follow(&schemas.schema, later.filter(|_| !self.tags.is_empty()), &self.tags));
        let Tagged { mut schema, latest_tags } = match tagged {
            Ok(tagged) => tagged,
            Err(reason) => return Ok(Plan::rejecting(reason)),
        };
        let is_transcoded = schemas.writer.is_transcoded(&schema);
        if is_transcoded {
            schema = self.pipeline.options.input.json_schema(&schema);
        }
        if self.pipeline.options.input.has_change_events() && schema.is_free_form(schema.root) {
            schema = Arc::new(debezium::free_form_event());
        }
        let options = PlanOptions {
            pipeline: &self.pipeline,
            steps: &self.steps,
            input,
            is_transcoded,
            latest,
            latest_tags: &latest_tags,
            table_schemas: &schemas.tables,
            registered: Some(registered),
            later,
            is_anonymous: false,
            target: schemas.target.as_deref().map(|it| if it.is_same_as(registered) { registered } else { it }),
        };
        let mut plan = planner::plan(options, &schema, self.first_step)?;
        plan.hides_nothing = indexes.len() > 1 && ambiguous::hides_nothing(&self.pipeline, &schema);
        Ok(plan)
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

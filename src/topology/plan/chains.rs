//! Plans one path: a chain for its steps, or one for each stretch between its `explode` steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};

use super::explode::{Explosion, ListFinder, exploded_columns};
use super::findings::{Findings, Problem};
use super::graph::{LateWriters, PlannedPath, Types};
use super::paths::{Location, Path};
use super::rows::{describe, row_schema, rows_input};
use super::sink_key::{self, KeyWriter};
use crate::config::{KeyEncoding, LateRow, TopologyConfig};
use crate::engine::config::{
    Environment, InputConfig, InputFormat, KeyFormat, NamedExpr, OutputConfig, OutputFormat, PipelineOptions,
    Projection,
};
use crate::engine::step::StepConfig;
use crate::engine::{Chain, Description};
use crate::operators::api::{OperatorInput, OperatorOutput, StateTypes, all_columns, nullable};
use crate::schema::debezium::AFTER;
use crate::schema::model::{Kind, Schema};
use crate::schema::{Catalog, Format};

pub struct PathPlanner<'a> {
    pub config: &'a TopologyConfig,
    pub environment: &'a Environment,
    pub catalog: &'a dyn Catalog,
    pub types: Types,
    /// The columns of the rows that each stateful node gives, by its index in the config.
    pub columns: BTreeMap<usize, Fields>,
}

/// Some steps of a path that one chain runs, and how the rows that come to them are read.
struct Stretch<'p> {
    path: &'p Path,
    topic: &'p str,
    /// The index among the path's steps of the first of `steps`.
    first_step: usize,
    steps: Vec<StepConfig>,
    input: InputConfig,
    row_schema: Option<Arc<Schema>>,
    /// The format that the values had before an `explode` made rows of them.
    former_format: Option<OutputFormat>,
}

/// Returns the columns in which a change event is encoded, so that it is a byte and then the row with these `columns`.
fn event_columns(columns: &Fields) -> Fields {
    vec![nullable(AFTER, DataType::Struct(columns.clone()))].into()
}

impl PathPlanner<'_> {
    /// Plans a path for the records of a topic. With `event_time`, it also gives them their timestamps.
    pub fn plan(&self, path: &Path, topic: &str, event_time: Option<NamedExpr>) -> Result<PlannedPath, Findings> {
        let end = &self.config.nodes[path.end];
        let (explosions, last) = self.stretches(path, topic)?;
        let mut output = end.sink().map_or_else(|| OutputConfig::own(""), |sink| sink.output.clone());
        if end.sink().is_some() && !output.converts() {
            output.format = last.former_format;
        }
        let mut key = None;
        let mut projection = end.input(path.side).map(|input| last.projection(input, self.types.get(&end.name)));
        if let Some(own) = end.sink().and_then(|sink| sink.key.as_ref()) {
            let probe = Projection { is_beside_output: false, ..sink_key::projection(own, None) };
            let description = describe(&self.chain(&last, OutputConfig::own(""), Some(probe), None)?, self.catalog);
            if matches!(own.encoding, KeyEncoding::Schema(_)) {
                self.require_schema(&last, &description)?;
            }
            let at_end = |why: String| Problem::at(Location::node(path.end), self.config, &why);
            let types = sink_key::column_types(own, &description).map_err(at_end)?;
            key = Some(
                KeyWriter::new(&end.name, own, &types, (topic, last.input.key), self.environment).map_err(at_end)?,
            );
            projection = Some(sink_key::projection(own, Some(types)));
        }
        let writes_late_rows = self.config.late_topic.is_some() && end.window().is_some();
        Ok(PlannedPath {
            path: path.clone(),
            explosions,
            unwraps_events: last.input.has_change_events()
                && end.input(path.side).is_some_and(OperatorInput::keeps_columns),
            chain: self.chain(&last, output, projection, event_time)?,
            key,
            target: self.columns.keys().position(|node| *node == path.end),
            late: writes_late_rows.then(|| self.late_writers(&last)).transpose()?,
        })
    }

    /// Describes what a path brings to the stateful node at its end, whose types are yet to be inferred.
    pub fn describe_input(&self, path: &Path, topic: &str, findings: &mut Findings) -> Result<Description, Findings> {
        let (_, last) = self.stretches(path, topic)?;
        let projection = self.config.nodes[path.end].input(path.side).map(|input| last.projection(input, None));
        let description =
            last.describe_rows(&self.chain(&last, OutputConfig::own(""), projection, None)?, self.catalog);
        findings.note(self.config, path, last.first_step, &description);
        Ok(description)
    }

    /// Plans a path up to its last `explode`, and returns the stretch behind that.
    fn stretches<'p>(&self, path: &'p Path, topic: &'p str) -> Result<(Vec<Explosion>, Stretch<'p>), Findings> {
        let nodes = &self.config.nodes;
        let start = &nodes[path.start];
        let origin = start.stateful().and_then(|stateful| stateful.origin.as_ref());
        let input = start.source().map(|source| &source.input).or(origin.map(|origin| &origin.input));
        let input = input.cloned().unwrap_or_else(rows_input);
        let end = Some(path.end).filter(|end| !nodes[*end].has_sides());
        let mut passed = path.steps.iter().map(|(node, _)| *node).chain(end);
        if let Some(node) = passed.find(|node| input.key != KeyFormat::Registry && nodes[*node].reads_key_fields()) {
            let why = format!("it reads a field of the key, which `{}` does not decode", start.name);
            return Err(Problem::at(Location::node(node), self.config, &why).into());
        }
        let columns = self.columns.get(&path.start).filter(|_| input.formats == [InputFormat::Rows]);
        let row_schema = columns.map(|columns| row_schema(&start.name, columns)).transpose()?;
        let steps = path.step_configs(self.config);
        let mut stretch = Stretch { path, topic, first_step: 0, steps, input, row_schema, former_format: None };
        let keeps_names = start.stateful().is_some_and(|it| matches!(it.effects.output, OperatorOutput::Unchanged));
        if keeps_names && stretch.row_schema.is_some() {
            self.refuse_tags(&stretch, &start.name)?;
        }
        let mut explosions = Vec::new();
        while let Some(index) = stretch.steps.iter().position(|step| step.effects.explodes().is_some()) {
            let later = stretch.steps.split_off(index + 1);
            explosions.push(self.explode(&mut stretch, later)?);
        }
        Ok((explosions, stretch))
    }

    /// Plans a stretch that ends with an `explode`, and makes it the stretch of the `later` steps.
    fn explode(&self, stretch: &mut Stretch, later: Vec<StepConfig>) -> Result<Explosion, Findings> {
        let explode = stretch.steps.pop().expect("the stretch ends with the step");
        let path = explode.effects.explodes().unwrap_or_default();
        let (first_step, step) = (stretch.first_step, stretch.first_step + stretch.steps.len());
        let unwraps_events = stretch.input.has_change_events();
        let chain = |stretch: &Stretch, projection| self.chain(stretch, OutputConfig::own(""), projection, None);
        let (chain, list) = if stretch.input.is_untyped_json() && stretch.input.envelope.is_none() {
            (chain(stretch, None)?, ListFinder::Json { path: path.to_vec(), max_nesting: self.environment.max_nesting })
        } else {
            let whole = Projection { keeps_key: true, keeps_headers: true, ..Projection::default() };
            let description = stretch.describe_rows(&chain(stretch, Some(whole.clone()))?, self.catalog);
            self.require_schema(stretch, &description)?;
            let location = stretch.path.location(step);
            let at_step = |why: String| Problem::at(location, self.config, &why);
            let columns = all_columns(std::slice::from_ref(&description), "exploded").map_err(at_step)?;
            let (exploded, fields) = exploded_columns(&columns, path).map_err(at_step)?;
            let encoded = if unwraps_events { event_columns(&columns) } else { columns.clone() };
            let chain = chain(stretch, Some(Projection { row_columns: Some(encoded), ..whole }))?;
            stretch.former_format = match (stretch.input.formats[0], description.schema.map(|schema| schema.format)) {
                (InputFormat::Json, _) => Some(OutputFormat::Json),
                (InputFormat::Registry, Some(Format::Json)) => Some(OutputFormat::JsonSchema),
                (InputFormat::Registry, Some(Format::Protobuf)) => Some(OutputFormat::Protobuf),
                _ => stretch.former_format,
            };
            let name = &self.config.nodes[location.node].name;
            stretch.input = InputConfig { key: stretch.input.key, ..rows_input() };
            stretch.row_schema = Some(row_schema(name, &exploded)?);
            (chain, ListFinder::Rows(row_schema(name, &columns)?, fields))
        };
        stretch.input.guards.clear();
        (stretch.first_step, stretch.steps) = (step + 1, later);
        if stretch.row_schema.is_some() {
            self.refuse_tags(stretch, "explode")?;
        }
        Ok(Explosion { first_step, step, chain, unwraps_events, on_error: explode.on_error, list })
    }

    /// Refuses a step that picks columns by their tags. Rows have none, so an optional mask would hide nothing.
    fn refuse_tags(&self, stretch: &Stretch, maker: &str) -> Result<(), Problem> {
        let Some(step) = stretch.steps.iter().position(|step| !step.effects.tags().is_empty()) else { return Ok(()) };
        let why = format!("columns have no tags after `{maker}`; move the step before that, or name the columns");
        Err(Problem::at(stretch.path.location(stretch.first_step + step), self.config, &why))
    }

    fn require_schema(&self, stretch: &Stretch, description: &Description) -> Result<(), Findings> {
        let mut findings = Findings::default();
        findings.note(self.config, stretch.path, stretch.first_step, description);
        if findings.problems.is_empty() && description.schema.is_some() { Ok(()) } else { Err(findings) }
    }

    fn late_writers(&self, stretch: &Stretch) -> Result<LateWriters, Problem> {
        let Stretch { path, steps, .. } = stretch;
        if self.config.nodes[path.end].late_row == LateRow::State || stretch.first_step > 0 {
            return Ok(LateWriters { whole: None });
        }
        // A late row registers no schema, so it is JSON unless its own id still describes it.
        let is_reshaped = stretch.row_schema.is_some() || steps.iter().any(|it| it.effects.may_reshape());
        let output = OutputConfig { format: is_reshaped.then_some(OutputFormat::Json), ..OutputConfig::own("") };
        Ok(LateWriters { whole: Some(self.chain(stretch, output, None, None)?) })
    }

    fn chain(
        &self,
        stretch: &Stretch,
        output: OutputConfig,
        projection: Option<Projection>,
        event_time: Option<NamedExpr>,
    ) -> Result<Chain, Problem> {
        let options = PipelineOptions {
            row_schema: stretch.row_schema.clone(),
            event_time,
            projection,
            ..PipelineOptions::new(&self.config.name, stretch.input.clone(), output, self.config.on_error)
        };
        Ok(Chain::internal(options, &stretch.steps, stretch.topic, self.environment)?)
    }
}

impl Stretch<'_> {
    /// Returns what must be computed for one side of an operator. `types` is `None` while they are being inferred.
    fn projection(&self, input: &OperatorInput, types: Option<&StateTypes>) -> Projection {
        let side = self.path.side;
        let columns = types.filter(|_| input.keeps_columns()).map(|types| &types.sides[usize::from(side)]);
        Projection {
            columns: input.columns().cloned().collect(),
            types: types.map(|types| types.keys.iter().chain(&types.values(input, side)).cloned().collect()),
            row_columns: columns.map(|it| if self.input.has_change_events() { event_columns(it) } else { it.clone() }),
            keeps_key: input.keeps_key,
            keeps_headers: input.keeps_headers,
            is_beside_output: false,
        }
    }

    /// Describes the stretch's chain. For change events, the schema is that of their rows.
    fn describe_rows(&self, chain: &Chain, catalog: &dyn Catalog) -> Description {
        let mut description = describe(chain, catalog);
        if let Some(schema) = description.schema.as_mut().filter(|_| self.input.has_change_events()) {
            let image = schema.fields(&schema.root).find(|field| field.name == AFTER).map(|field| field.ty);
            let is_record = |ty: &u32| matches!(schema[*ty].kind, Kind::Record(_));
            let row = image.and_then(|image| schema.branches(&image).iter().copied().find(is_record));
            *schema = Arc::new(row.map_or_else(Schema::free_form, |root| Schema { root, ..(**schema).clone() }));
        }
        description
    }
}

//! Plans a topology, and checks the plan against the latest schemas.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Fields};

use super::findings::{Findings, Problem};
use super::graph::{InputPlan, LateWriters, PlannedPath, Source, StatefulNode, Types};
use super::paths::{Location, Path};
use super::rows::{JsonWriter, chain, row_schema, rows_input};
use crate::config::{LateRow, StatefulConfig, TopologyConfig};
use crate::engine::config::{
    Environment, KeyFormat, NamedExpr, OutputConfig, OutputFormat, PipelineOptions, Projection,
};
use crate::engine::{self, Chain, Description};
use crate::operators::api::{ColumnEncoder, OperatorInput, OutputColumns, StateTypes};
use crate::schema::{Catalog, Lookup};

pub struct Plan {
    pub config: TopologyConfig,
    pub sources: Vec<Source>,
    /// The stateful nodes, each after those that feed it.
    pub stateful: Vec<StatefulNode>,
    pub types: Types,
}

struct Planner<'a> {
    config: &'a TopologyConfig,
    environment: &'a Environment,
    paths: Vec<Path>,
    types: Types,
    /// The columns of the rows that each stateful node gives, by its index in the config.
    columns: BTreeMap<usize, OutputColumns>,
}

impl Plan {
    /// Plans a topology. A stateful node with no `stored` types gets those that follow from its inputs' latest schemas.
    pub fn new(
        config: &TopologyConfig,
        stored: Types,
        catalog: &dyn Catalog,
        environment: &Environment,
    ) -> Result<Self, Findings> {
        let mut planner =
            Planner { config, environment, paths: Path::all(config), types: stored, columns: BTreeMap::new() };
        let stateful_nodes =
            || config.nodes.iter().enumerate().filter_map(|(index, node)| Some((index, node.stateful()?)));
        for (index, stateful) in stateful_nodes() {
            let name = &config.nodes[index].name;
            if !planner.types.contains_key(name) {
                planner.types.insert(name.clone(), planner.infer_types(index, stateful, catalog)?);
            }
            let columns = stateful.operator.output_columns(&planner.types[name]);
            planner.columns.insert(index, columns.map_err(|why| Problem::at(Location::node(index), config, &why))?);
        }
        let mut sources = Vec::new();
        for (index, node) in config.nodes.iter().enumerate() {
            for topic in node.source().iter().flat_map(|source| &source.topics) {
                sources.push(planner.source(index, topic)?);
            }
        }
        let stateful = stateful_nodes().map(|(index, stateful)| planner.stateful(index, stateful));
        let stateful = stateful.collect::<Result<_, _>>()?;
        Ok(Self { config: config.clone(), sources, stateful, types: planner.types })
    }

    /// Returns whether the slots need a shuffle topic. Watermarks go through it also for a node whose rows do not.
    pub fn has_shuffle(&self) -> bool {
        self.stateful.iter().any(|node| node.config.effects.shuffles || node.config.effects.has_watermark)
    }

    /// Returns the lookups that need results before stateful nodes can emit, which cannot wait for them.
    pub fn registrations(&self, catalog: &dyn Catalog) -> Vec<Lookup> {
        let paths = self.stateful.iter().flat_map(|node| &node.paths);
        let derived = paths.flat_map(|planned| describe(&planned.chain, catalog).derived);
        derived.map(|derived| derived.lookup).filter(|lookup| catalog.result(lookup).is_none()).collect()
    }

    /// Holds every path against the latest schemas. It also returns each sink's description, with its node.
    pub fn check(&self, catalog: &dyn Catalog) -> (Findings, Vec<(usize, Description)>) {
        let mut findings = Findings::default();
        for source in &self.sources {
            let Some(clock) = &source.clock else { continue };
            let description = describe(clock, catalog);
            let path = Path { start: source.node, end: source.node, side: 0, steps: Vec::new() };
            findings.note(&self.config, &path, &description);
            let is_time = |given: &DataType| given.is_integer() || given.is_temporal() || given.is_string();
            if let Some(given) = description.event_time.filter(|given| !is_time(given)) {
                let why = format!("the timestamp is {given}, and no time or integer");
                findings.problems.push(Problem::at(Location::node(source.node), &self.config, &why));
            }
        }
        let mut sinks = Vec::new();
        let from_sources = self.sources.iter().flat_map(|source| &source.paths);
        for planned in from_sources.chain(self.stateful.iter().flat_map(|node| &node.paths)) {
            let description = describe(&planned.chain, catalog);
            findings.note(&self.config, &planned.path, &description);
            if planned.target.is_none() {
                sinks.push((planned.path.end, description));
            }
        }
        (findings, sinks)
    }
}

fn describe(chain: &Chain, catalog: &dyn Catalog) -> Description {
    engine::describe(&chain.pipelines()[0], &chain.info.topic, catalog)
}

impl Planner<'_> {
    fn infer_types(
        &self,
        node: usize,
        stateful: &StatefulConfig,
        catalog: &dyn Catalog,
    ) -> Result<StateTypes, Findings> {
        let mut findings = Findings::default();
        let mut sides: Vec<Vec<Description>> = stateful.effects.inputs.iter().map(|_| Vec::new()).collect();
        for path in self.paths.iter().filter(|path| path.end == node) {
            let start = &self.config.nodes[path.start];
            for topic in start.source().map_or(std::slice::from_ref(&start.name), |source| &source.topics) {
                let description = describe(&self.chain_along(path, topic, None)?, catalog);
                findings.note(self.config, path, &description);
                sides[usize::from(path.side)].push(description);
            }
        }
        if !findings.problems.is_empty() || sides.iter().flatten().any(|description| description.schema.is_none()) {
            return Err(findings);
        }
        let types = stateful.operator.infer_types(&sides);
        Ok(types.map_err(|why| Problem::at(Location::node(node), self.config, &why))?)
    }

    fn source(&self, node: usize, topic: &str) -> Result<Source, Problem> {
        let paths = self.paths_from(node, topic)?;
        let mut source = Source { node, topic: topic.to_owned(), clock: None, clocked_path: None, paths };
        let Some(config) = self.config.nodes[node].source() else { return Ok(source) };
        let Some(time) = &config.timestamp else { return Ok(source) };
        let options = PipelineOptions {
            event_time: Some(time.clone()),
            ..PipelineOptions::new(&self.config.name, config.input.clone(), OutputConfig::own(""), self.config.on_error)
        };
        source.clock = Some(chain(options, &[], topic, self.environment)?);
        // A step that comes before the scan could drop a record whose time still counts.
        let scans_first = |planned: &&PlannedPath| {
            let first_step = planned.chain.info.pipelines[0].steps.first();
            planned.target.is_some() && first_step.is_none_or(|step| step.effects.reads_value())
        };
        if let Some(first) = source.paths.first().filter(scans_first) {
            source.clocked_path = Some(self.chain_along(&first.path, topic, Some(time.clone()))?);
        }
        Ok(source)
    }

    fn stateful(&self, index: usize, config: &StatefulConfig) -> Result<StatefulNode, Problem> {
        let name = &self.config.nodes[index].name;
        let types = &self.types[name];
        let columns = &self.columns[&index];
        let writer = |columns: &Fields| JsonWriter::new(name, columns, self.environment);
        let mut inputs = Vec::new();
        for (input, side) in config.effects.inputs.iter().zip(&types.sides) {
            inputs.push(if input.row_prefix.is_some() {
                InputPlan { value_encoder: ColumnEncoder::new(&Fields::empty())?, writer: writer(side)? }
            } else {
                let kept = types.keys.iter().chain(side).cloned().collect();
                InputPlan { value_encoder: ColumnEncoder::new(side)?, writer: writer(&kept)? }
            });
        }
        Ok(StatefulNode {
            node: index,
            number: self.types.keys().take_while(|other| *other != name).count() as u16,
            config: config.clone(),
            columns: columns.value.clone(),
            key_writer: columns.key.as_ref().map(writer).transpose()?,
            row_writer: writer(&columns.value)?,
            key_encoder: ColumnEncoder::new(&types.keys)?,
            inputs,
            paths: self.paths_from(index, name)?,
        })
    }

    fn paths_from(&self, start: usize, topic: &str) -> Result<Vec<PlannedPath>, Problem> {
        let plan = |path: &Path| {
            let writes_late_rows = self.config.late_topic.is_some() && self.config.nodes[path.end].window().is_some();
            Ok(PlannedPath {
                path: path.clone(),
                late: writes_late_rows.then(|| self.late_writers(path, topic)).transpose()?,
                chain: self.chain_along(path, topic, None)?,
                target: self.columns.keys().position(|node| *node == path.end),
            })
        };
        self.paths.iter().filter(|path| path.start == start).map(plan).collect()
    }

    fn late_writers(&self, path: &Path, topic: &str) -> Result<LateWriters, Problem> {
        if self.config.nodes[path.end].late_row == LateRow::State {
            return Ok(LateWriters { whole: None });
        }
        // A late row registers no schema, so it is JSON unless its own id still describes it.
        let steps = path.step_configs(self.config);
        let is_reshaped =
            self.config.nodes[path.start].is_stateful() || steps.iter().any(|it| it.effects.may_reshape());
        let output = OutputConfig { format: is_reshaped.then_some(OutputFormat::Json), ..OutputConfig::own("") };
        Ok(LateWriters { whole: Some(chain(self.options(path, output)?, &steps, topic, self.environment)?) })
    }

    /// Makes the chain of a path, which gives what its sink writes or its stateful node keeps.
    fn chain_along(&self, path: &Path, topic: &str, event_time: Option<NamedExpr>) -> Result<Chain, Problem> {
        let end = &self.config.nodes[path.end];
        let output = end.sink().map_or_else(|| OutputConfig::own(""), |sink| sink.output.clone());
        let projection = end.input(path.side).map(|input| projection(input, self.types.get(&end.name), path.side));
        let options = PipelineOptions { event_time, projection, ..self.options(path, output)? };
        Ok(chain(options, &path.step_configs(self.config), topic, self.environment)?)
    }

    fn options(&self, path: &Path, output: OutputConfig) -> Result<PipelineOptions, Problem> {
        let nodes = &self.config.nodes;
        let start = &nodes[path.start];
        let input = start.source().map_or_else(rows_input, |source| source.input.clone());
        let end = Some(path.end).filter(|end| !nodes[*end].has_sides());
        let mut passed = path.steps.iter().map(|(node, _)| *node).chain(end);
        if let Some(node) = passed.find(|node| input.key != KeyFormat::Registry && nodes[*node].reads_key_fields()) {
            let why = format!("it reads a field of the key, which `{}` does not decode", start.name);
            return Err(Problem::at(Location::node(node), self.config, &why));
        }
        Ok(PipelineOptions {
            row_schema: self.columns.get(&path.start).map(|it| row_schema(&start.name, &it.value)).transpose()?,
            ..PipelineOptions::new(&self.config.name, input, output, self.config.on_error)
        })
    }
}

/// Returns what a path must compute for one side of an operator. `types` is `None` while they are being inferred.
fn projection(input: &OperatorInput, types: Option<&StateTypes>, side: u8) -> Projection {
    let keeps_row = input.row_prefix.is_some();
    let of_side = types.map(|types| &types.sides[usize::from(side)]);
    let value_types = of_side.filter(|_| !keeps_row).into_iter().flatten();
    Projection {
        columns: input.columns().cloned().collect(),
        types: types.map(|types| types.keys.iter().chain(value_types).cloned().collect()),
        row_columns: of_side.filter(|_| keeps_row).cloned(),
        keeps_key: input.keeps_key,
    }
}

//! Plans a topology, and checks the plan against the latest schemas.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Fields};

use super::chains::PathPlanner;
use super::findings::{Findings, Problem};
use super::graph::{InputPlan, PlannedPath, Source, StatefulNode, Types};
use super::paths::{Location, Path};
use super::rows::{ComputedColumns, RowWriter, describe};
use crate::config::{StatefulConfig, TopologyConfig};
use crate::engine::config::{Environment, OutputConfig, PipelineOptions};
use crate::engine::{Chain, Description};
use crate::operators::api::{ColumnEncoder, OperatorOutput, OutputColumns, StateTypes};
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
    paths: Vec<Path>,
    path_planner: PathPlanner<'a>,
}

/// The columns of the rows that a stateful node emits, and what is computed from them.
type NodeOutput = (OutputColumns, Option<ComputedColumns>);

impl Plan {
    /// Plans a topology. A stateful node with no `stored` types gets those that follow from its inputs' latest schemas.
    pub fn new(
        config: &TopologyConfig,
        stored: Types,
        catalog: &dyn Catalog,
        environment: &Environment,
    ) -> Result<Self, Findings> {
        let path_planner = PathPlanner { config, environment, catalog, types: stored, columns: BTreeMap::new() };
        let mut planner = Planner { config, paths: Path::all(config), path_planner };
        let stateful_nodes =
            || config.nodes.iter().enumerate().filter_map(|(index, node)| Some((index, node.stateful()?)));
        let outputs = stateful_nodes().map(|(index, stateful)| planner.add_types(index, stateful));
        let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        let mut sources = Vec::new();
        for (index, node) in config.nodes.iter().enumerate() {
            for topic in node.source().iter().flat_map(|source| &source.topics) {
                sources.push(planner.source(index, topic)?);
            }
        }
        let stateful = stateful_nodes().zip(outputs).map(|((index, own), output)| planner.stateful(index, own, output));
        let stateful = stateful.collect::<Result<_, _>>()?;
        Ok(Self { config: config.clone(), sources, stateful, types: planner.path_planner.types })
    }

    /// Returns whether the slots need a shuffle topic. Watermarks go through it also for a node whose rows do not.
    pub fn has_shuffle(&self) -> bool {
        self.stateful.iter().any(|node| node.config.effects.shuffles || node.config.effects.has_watermark)
    }

    /// Returns the lookups that need results before stateful nodes can emit, which cannot wait for them.
    pub fn registrations(&self, catalog: &dyn Catalog) -> Vec<Lookup> {
        let chains = self.stateful.iter().flat_map(|node| &node.paths).flat_map(output_chains);
        let derived = chains.flat_map(|(_, chain)| describe(chain, catalog).derived);
        derived.map(|derived| derived.lookup).filter(|lookup| catalog.result(lookup).is_none()).collect()
    }

    /// Holds every path against the latest schemas. It also returns what each sink writes, with its node.
    pub fn check(&self, catalog: &dyn Catalog) -> (Findings, Vec<(usize, Description)>) {
        let mut findings = Findings::default();
        for source in &self.sources {
            let Some(clock) = &source.clock else { continue };
            let description = describe(clock, catalog);
            let path = Path { start: source.node, end: source.node, side: 0, steps: Vec::new() };
            findings.note(&self.config, &path, 0, &description);
            let is_time = |given: &DataType| given.is_integer() || given.is_temporal() || given.is_string();
            if let Some(given) = description.event_time.filter(|given| !is_time(given)) {
                let why = format!("the timestamp is {given}, and no time or integer");
                findings.problems.push(Problem::at(Location::node(source.node), &self.config, &why));
            }
        }
        let mut sinks = Vec::new();
        let from_sources = self.sources.iter().flat_map(|source| &source.paths);
        for planned in from_sources.chain(self.stateful.iter().flat_map(|node| &node.paths)) {
            for explosion in &planned.explosions {
                findings.note(&self.config, &planned.path, explosion.first_step, &describe(&explosion.chain, catalog));
            }
            for (first_step, chain) in output_chains(planned) {
                let description = describe(chain, catalog);
                findings.note(&self.config, &planned.path, first_step, &description);
                if planned.target.is_none() {
                    sinks.push((planned.path.end, description));
                }
            }
        }
        (findings, sinks)
    }
}

/// Returns the chains that write a path's values and keys, each with the index of its first step in the path.
fn output_chains(planned: &PlannedPath) -> impl Iterator<Item = (usize, &Chain)> {
    let of_keys = planned.key.as_ref().and_then(|key| key.schema_chain());
    [(planned.first_step(), &planned.chain)].into_iter().chain(of_keys.map(|chain| (planned.path.steps.len(), chain)))
}

impl Planner<'_> {
    /// Returns the topics whose records leave a source, or the name under which a stateful node's rows are read.
    fn topics_of(&self, start: usize) -> &[String] {
        let node = &self.config.nodes[start];
        let origin = node.stateful().and_then(|stateful| stateful.origin.as_ref());
        let own = std::slice::from_ref(origin.map_or(&node.name, |origin| &origin.topic));
        node.source().map_or(own, |source| &source.topics)
    }

    /// Adds the types of a node's state and the columns of its output, which later nodes need.
    fn add_types(&mut self, index: usize, stateful: &StatefulConfig) -> Result<NodeOutput, Findings> {
        let config = self.config;
        let name = &config.nodes[index].name;
        if !self.path_planner.types.contains_key(name) {
            let types = self.infer_types(index, stateful)?;
            self.path_planner.types.insert(name.clone(), types);
        }
        let PathPlanner { types, catalog, environment, columns, .. } = &mut self.path_planner;
        let at_node = |why: String| Problem::at(Location::node(index), config, &why);
        let emitted = stateful.operator.output_columns(&types[name]).map_err(at_node)?;
        let computed = match &stateful.effects.output {
            OperatorOutput::Namesakes(computed) if !computed.is_empty() => {
                Some(ComputedColumns::new(name, &emitted.value, computed, *catalog, environment).map_err(at_node)?)
            }
            _ => None,
        };
        columns.insert(index, computed.as_ref().map_or(&emitted.value, |computed| &computed.columns).clone());
        Ok((emitted, computed))
    }

    fn infer_types(&self, node: usize, stateful: &StatefulConfig) -> Result<StateTypes, Findings> {
        let mut findings = Findings::default();
        let mut sides: Vec<Vec<Description>> = stateful.effects.inputs.iter().map(|_| Vec::new()).collect();
        for path in self.paths.iter().filter(|path| path.end == node) {
            for topic in self.topics_of(path.start) {
                sides[usize::from(path.side)].push(self.path_planner.describe_input(path, topic, &mut findings)?);
            }
        }
        if !findings.problems.is_empty() || sides.iter().flatten().any(|description| description.schema.is_none()) {
            return Err(findings);
        }
        let types = stateful.operator.infer_types(&sides);
        Ok(types.map_err(|why| Problem::at(Location::node(node), self.config, &why))?)
    }

    fn source(&self, node: usize, topic: &str) -> Result<Source, Findings> {
        let paths = self.paths_from(node, topic)?;
        let mut source = Source { node, topic: topic.to_owned(), clock: None, clocked_path: None, paths };
        let Some(config) = self.config.nodes[node].source() else { return Ok(source) };
        let Some(time) = &config.timestamp else { return Ok(source) };
        let options = PipelineOptions {
            event_time: Some(time.clone()),
            ..PipelineOptions::new(&self.config.name, config.input.clone(), OutputConfig::own(""), self.config.on_error)
        };
        source.clock = Some(Chain::internal(options, &[], topic, self.path_planner.environment)?);
        // A step that comes before the scan could drop a record whose time still counts.
        let scans_first = |planned: &&PlannedPath| {
            let first_step = planned.chain.info.pipelines[0].steps.first();
            planned.target.is_some()
                && planned.explosions.is_empty()
                && first_step.is_none_or(|it| it.effects.reads_value())
        };
        if let Some(first) = source.paths.first().filter(scans_first) {
            source.clocked_path = Some(self.path_planner.plan(&first.path, topic, Some(time.clone()))?.chain);
        }
        Ok(source)
    }

    fn stateful(
        &self,
        index: usize,
        config: &StatefulConfig,
        (emitted, computed): NodeOutput,
    ) -> Result<StatefulNode, Findings> {
        let PathPlanner { types: all_types, columns, environment, .. } = &self.path_planner;
        let name = &self.config.nodes[index].name;
        let types = &all_types[name];
        let writer = |columns: &Fields| RowWriter::new(name, columns, environment);
        let mut inputs = Vec::new();
        for (side, input) in (0..).zip(&config.effects.inputs) {
            let values = types.values(input, side);
            let keys_and_values = || types.keys.iter().chain(&values).cloned().collect();
            let kept = if input.keeps_columns() { types.sides[usize::from(side)].clone() } else { keys_and_values() };
            inputs.push(InputPlan { value_encoder: ColumnEncoder::new(&values)?, writer: writer(&kept)? });
        }
        Ok(StatefulNode {
            node: index,
            number: all_types.keys().take_while(|other| *other != name).count() as u16,
            config: config.clone(),
            columns: columns[&index].clone(),
            computed,
            key_writer: emitted.key.as_ref().map(writer).transpose()?,
            row_writer: (!config.keeps_bytes()).then(|| writer(&emitted.value)).transpose()?,
            key_encoder: ColumnEncoder::new(&types.keys)?,
            inputs,
            paths: self.paths_from(index, &self.topics_of(index)[0])?,
        })
    }

    fn paths_from(&self, start: usize, topic: &str) -> Result<Vec<PlannedPath>, Findings> {
        self.paths
            .iter()
            .filter(|path| path.start == start)
            .map(|path| self.path_planner.plan(path, topic, None))
            .collect()
    }
}

//! A topology, planned: the pipelines of its ways, and the types of its state. All its slots share it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};

use super::late::LateWriters;
use super::types::StateTypes;
use super::ways::{Way, place_name};
use crate::config::{
    InputConfig, InputFormat, KeyFormat, LateRow, Named, NodeKind, OutputConfig, OutputFormat, PipelineConfig,
    TopologyConfig,
};
use crate::pipeline::{Description, Ends, Passage, Projection};
use crate::schema::model::Schema;
use crate::schema::{Catalog, Format, Lookup, identifier};

/// By the names of the stateful nodes.
pub type Types = BTreeMap<String, StateTypes>;

pub struct Plan {
    pub config: TopologyConfig,
    pub sources: Vec<Source>,
    /// Each after those that feed it.
    pub stages: Vec<Stage>,
    pub types: Types,
}

/// One topic of a source node.
pub struct Source {
    pub node: usize,
    pub topic: String,
    /// Gives each record its event time.
    pub clock: Option<Passage>,
    /// Does the work of the clock and of the first route in one scan.
    pub clocked_route: Option<Passage>,
    pub routes: Vec<Route>,
}

/// A stateful node.
pub struct Stage {
    pub node: usize,
    /// Its place among the stateful nodes by name, which the order of the config does not change.
    pub number: u16,
    pub shuffles: bool,
    pub columns: Fields,
    /// Writes a group's keys and window as JSON, for its record's key.
    pub key_writer: Option<Passage>,
    /// Writes a row as JSON, for a dead letter.
    pub row_writer: Passage,
    pub routes: Vec<Route>,
}

pub struct Route {
    pub way: Way,
    pub passage: Passage,
    /// `None` unless it ends at a node whose late rows are written.
    pub late: Option<LateWriters>,
}

/// Why there is no plan.
#[derive(Debug, Default)]
pub struct Unplanned {
    /// Mistakes.
    pub problems: Vec<String>,
    /// What is not there yet, such as a subject's first schema.
    pub missing: Vec<String>,
    pub questions: Vec<Lookup>,
}

impl From<String> for Unplanned {
    fn from(problem: String) -> Self {
        Self { problems: vec![problem], ..Self::default() }
    }
}

struct Planner<'a> {
    config: &'a TopologyConfig,
    max_nesting: usize,
    ways: Vec<Way>,
    types: Types,
    /// Of the rows that each stateful node gives, by its place.
    columns: BTreeMap<usize, Fields>,
}

impl Plan {
    /// A stateful node with no `stored` types gets those that follow from its inputs' latest schemas.
    pub fn new(
        config: &TopologyConfig,
        stored: Types,
        catalog: &dyn Catalog,
        max_nesting: usize,
    ) -> Result<Self, Unplanned> {
        let mut planner =
            Planner { config, max_nesting, ways: Way::all(config), types: stored, columns: BTreeMap::new() };
        for (index, node) in config.nodes.iter().enumerate().filter(|(_, node)| node.is_stateful()) {
            if !planner.types.contains_key(&node.name) {
                planner.types.insert(node.name.clone(), planner.infer(index, catalog)?);
            }
            let columns = match (&node.kind, &planner.types[&node.name]) {
                (NodeKind::GroupBy(group), types) => Ok(types.group_columns(group)),
                (NodeKind::Join(join), types) => types.join_columns(join),
                _ => continue,
            };
            planner.columns.insert(index, columns.map_err(|why| format!("node {}: {why}", node.name))?);
        }
        let topics = config.nodes.iter().enumerate().filter_map(|(index, node)| Some((index, node.source()?)));
        let topics = topics.flat_map(|(node, source)| source.topics.iter().map(move |topic| (node, topic)));
        let sources = topics.map(|(node, topic)| planner.source(node, topic)).collect::<Result<_, _>>()?;
        let stages = planner.columns.keys().map(|node| planner.stage(*node)).collect::<Result<_, _>>()?;
        Ok(Self { config: config.clone(), sources, stages, types: planner.types })
    }

    /// The index of a node among the stages, if it is stateful.
    #[inline]
    pub fn stage_of(&self, node: usize) -> Option<usize> {
        self.stages.iter().position(|stage| stage.node == node)
    }

    /// Watermarks go through it also for a node whose rows do not.
    pub fn has_shuffle(&self) -> bool {
        let is_timeless = |stage: &Stage| matches!(&self.config.nodes[stage.node].kind, NodeKind::GroupBy(group) if group.window.is_none());
        self.stages.iter().any(|stage| stage.shuffles || !is_timeless(stage))
    }

    /// What the registry must answer before stateful nodes can emit, which cannot wait for it.
    pub fn registrations(&self, catalog: &dyn Catalog) -> Vec<Lookup> {
        let derived = self
            .stages
            .iter()
            .flat_map(|stage| &stage.routes)
            .flat_map(|route| route.passage.describe(catalog).derived);
        derived.map(|derived| derived.question).filter(|question| catalog.reply(question).is_none()).collect()
    }

    /// Holds every way against the latest schemas, and gives each sink's description with its node.
    pub fn check(&self, catalog: &dyn Catalog) -> (Unplanned, Vec<(usize, Description)>) {
        let (mut found, mut sinks) = (Unplanned::default(), Vec::new());
        for source in &self.sources {
            let way = Way { start: source.node, end: source.node, side: 0, steps: Vec::new() };
            for description in source.clock.iter().map(|clock| clock.describe(catalog)) {
                found.note(&self.config, &way, &description);
                let is_time = |given: &DataType| given.is_integer() || given.is_temporal() || given.is_string();
                let wrong = description.event_time.iter().filter(|given| !is_time(given));
                let name = &self.config.nodes[source.node].name;
                found.problems.extend(
                    wrong.map(|given| format!("node {name}: the timestamp is {given}, and no time or integer")),
                );
            }
        }
        for route in self
            .sources
            .iter()
            .map(|source| &source.routes)
            .chain(self.stages.iter().map(|stage| &stage.routes))
            .flatten()
        {
            let description = route.passage.describe(catalog);
            found.note(&self.config, &route.way, &description);
            sinks.extend(self.config.nodes[route.way.end].sink().map(|_| (route.way.end, description)));
        }
        (found, sinks)
    }
}

impl Unplanned {
    fn note(&mut self, config: &TopologyConfig, way: &Way, description: &Description) {
        let add = |list: &mut Vec<String>, line: String| list.extend(Some(line).filter(|line| !list.contains(line)));
        for (step, message) in &description.problems {
            add(&mut self.problems, format!("{}: {message}", place_name(config, way.place(*step))));
        }
        for warning in &description.warnings {
            add(&mut self.missing, format!("node {}: {warning}", config.nodes[way.start].name));
        }
        self.questions.extend(description.questions.iter().cloned());
    }
}

impl Planner<'_> {
    fn infer(&self, node: usize, catalog: &dyn Catalog) -> Result<StateTypes, Unplanned> {
        let (mut found, mut sides) = (Unplanned::default(), [Vec::new(), Vec::new()]);
        for way in self.ways.iter().filter(|way| way.end == node) {
            let start = &self.config.nodes[way.start];
            for topic in start.source().map_or(std::slice::from_ref(&start.name), |source| &source.topics) {
                let description = self.passage_along(way, topic, None)?.describe(catalog);
                found.note(self.config, way, &description);
                sides[usize::from(way.side)].push(description);
            }
        }
        if !found.problems.is_empty() || sides.iter().flatten().any(|description| description.schema.is_none()) {
            return Err(found);
        }
        let ([left, right], node) = (sides.each_ref().map(Vec::from_iter), &self.config.nodes[node]);
        let types = match &node.kind {
            NodeKind::Join(join) => StateTypes::of_join(join, [&left, &right]),
            NodeKind::GroupBy(group) => StateTypes::of_group(group, &left),
            _ => Err("it keeps no state".to_owned()),
        };
        Ok(types.map_err(|why| format!("node {}: {why}", node.name))?)
    }

    fn routes(&self, start: usize, topic: &str) -> Result<Vec<Route>, String> {
        self.ways.iter().filter(|way| way.start == start).map(|way| self.route(way, topic)).collect()
    }

    fn route(&self, way: &Way, topic: &str) -> Result<Route, String> {
        let writes_late_rows = self.config.late_topic.is_some() && self.config.nodes[way.end].window().is_some();
        let late = writes_late_rows.then(|| self.late_writers(way, topic)).transpose()?;
        Ok(Route { way: way.clone(), passage: self.passage_along(way, topic, None)?, late })
    }

    fn late_writers(&self, way: &Way, topic: &str) -> Result<LateWriters, String> {
        let end = &self.config.nodes[way.end];
        let StateTypes { keys, sides } = &self.types[&end.name];
        let kept = match end.kind {
            NodeKind::Join(_) => sides[usize::from(way.side)].clone(),
            _ => keys.iter().chain(&sides[0]).cloned().collect(),
        };
        // A late row registers no schema, so it is JSON unless its own id still describes it.
        let is_reshaped = self.config.nodes[way.start].is_stateful()
            || way.step_configs(self.config).iter().any(|step| step.action.may_reshape());
        let output = OutputConfig { format: is_reshaped.then_some(OutputFormat::Json), ..OutputConfig::own("") };
        let whole = (end.late_row > LateRow::State).then(|| self.steps_along(way, topic, output, None));
        Ok(LateWriters { whole: whole.transpose()?, state: self.json_writer(&end.name, &kept)? })
    }

    fn passage_along(&self, way: &Way, topic: &str, event_time: Option<Named>) -> Result<Passage, String> {
        let end = &self.config.nodes[way.end];
        let (types, side) = (self.types.get(&end.name), usize::from(way.side));
        let projection = match &end.kind {
            NodeKind::GroupBy(group) => Some(Projection {
                keys: group.keys.clone(),
                values: group.aggregates.iter().map(|(_, argument)| argument.clone()).collect(),
                types: types.map(|types| types.keys.iter().chain(&types.sides[0]).cloned().collect()),
                carried: None,
                keeps_key: false,
                event_time,
            }),
            NodeKind::Join(join) => Some(Projection {
                keys: join.keys[side].clone(),
                values: Vec::new(),
                types: types.map(|types| types.keys.clone()),
                carried: types.map(|types| types.sides[side].clone()),
                keeps_key: side == 0,
                event_time,
            }),
            _ => None,
        };
        let output = end.sink().map_or_else(|| OutputConfig::own(""), |sink| sink.output.clone());
        self.steps_along(way, topic, output, projection)
    }

    fn steps_along(
        &self,
        way: &Way,
        topic: &str,
        output: OutputConfig,
        projection: Option<Projection>,
    ) -> Result<Passage, String> {
        let (start, end) = (&self.config.nodes[way.start], &self.config.nodes[way.end]);
        let input = start.source().map_or_else(rows_input, |source| source.input.clone());
        let mut passed = way
            .steps
            .iter()
            .map(|(node, _)| &self.config.nodes[*node])
            .chain([end].into_iter().filter(|end| !matches!(end.kind, NodeKind::Join(_))));
        if let Some(node) = passed.find(|node| input.key != KeyFormat::Registry && node.reads_key_fields()) {
            return Err(format!(
                "node {}: it reads a field of the key, which `{}` does not decode",
                node.name, start.name
            ));
        }
        let rows = self.columns.get(&way.start).map(|columns| rows_schema(&start.name, columns)).transpose()?;
        let config = PipelineConfig::of_topology(
            &self.config.name,
            input,
            way.step_configs(self.config),
            output,
            self.config.on_error,
        );
        self.passage(config, Ends { rows, projection }, topic)
    }

    fn passage(&self, config: PipelineConfig, ends: Ends, topic: &str) -> Result<Passage, String> {
        Passage::new(config, ends, topic, self.max_nesting).map_err(|error| error.to_string())
    }

    fn without_steps(&self, input: InputConfig, format: Option<OutputFormat>) -> PipelineConfig {
        let output = OutputConfig { format, ..OutputConfig::own("") };
        PipelineConfig::of_topology(&self.config.name, input, Vec::new(), output, self.config.on_error)
    }

    fn source(&self, node: usize, topic: &str) -> Result<Source, String> {
        let clock = |(input, timestamp): (&InputConfig, &Named)| {
            let projection = Projection { event_time: Some(timestamp.clone()), ..Projection::default() };
            self.passage(
                self.without_steps(input.clone(), None),
                Ends { rows: None, projection: Some(projection) },
                topic,
            )
        };
        let timed =
            self.config.nodes[node].source().and_then(|source| Some((&source.input, source.timestamp.as_ref()?)));
        let routes = self.routes(node, topic)?;
        // A step that comes before the scan could drop a record whose time still counts.
        let scans_first = |route: &&Route| {
            self.config.nodes[route.way.end].is_stateful()
                && route.passage.config().steps.first().is_none_or(|step| step.action.reads_value())
        };
        let clocked_route = (routes.first().filter(scans_first).zip(timed))
            .map(|(route, (_, time))| self.passage_along(&route.way, topic, Some(time.clone())));
        Ok(Source {
            node,
            topic: topic.to_owned(),
            clock: timed.map(clock).transpose()?,
            clocked_route: clocked_route.transpose()?,
            routes,
        })
    }

    fn json_writer(&self, node: &str, columns: &Fields) -> Result<Passage, String> {
        let ends = Ends { rows: Some(rows_schema(node, columns)?), projection: None };
        self.passage(self.without_steps(rows_input(), Some(OutputFormat::Json)), ends, node)
    }

    fn stage(&self, index: usize) -> Result<Stage, String> {
        let (node, columns) = (&self.config.nodes[index], self.columns[&index].clone());
        let writer = |columns: &Fields| self.json_writer(&node.name, columns);
        let key_writer = match &node.kind {
            NodeKind::GroupBy(group) => Some(writer(&self.types[&node.name].group_name(group).into())?),
            _ => None,
        };
        let number = self.types.keys().take_while(|name| **name != node.name).count() as u16;
        let (row_writer, routes) = (writer(&columns)?, self.routes(index, &node.name)?);
        Ok(Stage { node: index, number, shuffles: node.shuffles(), columns, key_writer, row_writer, routes })
    }
}

fn rows_input() -> InputConfig {
    InputConfig { formats: vec![InputFormat::Rows], ..InputConfig::default() }
}

/// The record is named after the node: `per-minute` gives `PerMinute`.
fn rows_schema(node: &str, columns: &Fields) -> Result<Arc<Schema>, String> {
    let capitalised = |word: &str| word[..word.len().min(1)].to_ascii_uppercase() + word.get(1..).unwrap_or_default();
    let name: String = identifier(node).split('_').map(capitalised).collect();
    Ok(Schema::of_arrow(&name, columns)?.with_format(Format::Avro))
}

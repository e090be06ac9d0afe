//! Refuses the uses of `input.envelope` under which a path would not hide what it seems to.

use super::routing::Routing;
use crate::config::dataflow::{Dataflow, Direction, Owner, PathSegment, PipelineConfig, TopologyConfig};
use crate::engine::config::{Envelope, InputConfig, InputFormat};
use crate::engine::effects::{Columns, Drops, Root};
use crate::engine::expr::event_field;
use crate::engine::step::StepConfig;

pub struct EnvelopeProblem {
    /// The path from the top-level table to the pipeline's `input`, or to the topology.
    pub path: Vec<PathSegment>,
    pub message: String,
    pub remedy: &'static str,
}

/// A pipeline, a table or a source, with the topics whose columns it can let out.
struct Reader<'a> {
    owner: Owner<'a>,
    input: &'a InputConfig,
    topics: Vec<String>,
    steps: Vec<&'a StepConfig>,
}

pub fn envelope_problems(dataflow: &Dataflow) -> Vec<EnvelopeProblem> {
    let routing = Routing::new(dataflow);
    let samples = routing.topics();
    let of_pipelines = dataflow.pipelines.iter().map(|pipeline| {
        let own = samples.iter().filter(|topic| pipeline.has_topic(topic, dataflow.own_topics)).cloned();
        let topics = own.chain(pipeline.side_topics().map(str::to_owned)).filter(|_| has_egress(pipeline)).collect();
        Reader { owner: pipeline.owner(), input: &pipeline.input, topics, steps: pipeline.steps.iter().collect() }
    });
    let of_tables = dataflow.tables.iter().filter(|table| dataflow.looks_up(&table.name)).map(|table| Reader {
        owner: Owner::Table(&table.name),
        input: &table.input,
        topics: vec![table.topic.clone()],
        steps: Vec::new(),
    });
    let mut problems = Vec::new();
    for reader in of_pipelines.chain(of_tables).chain(dataflow.topologies.iter().flat_map(sources)) {
        let problem = reader.check_steps().or_else(|| reader.check_neighbours(&routing));
        problems.extend(problem.map(|(message, remedy)| problem_of(reader.owner, message, remedy)));
    }
    for topology in dataflow.topologies {
        let Some(verb) = use_of_whole_events(topology) else { continue };
        let remedy = "read the topic as a [[table]], or remove input.envelope and write the paths as after.NAME";
        problems.push(problem_of(Owner::Topology(&topology.name), format!("would {verb} whole change events"), remedy));
    }
    problems
}

fn problem_of(owner: Owner, message: String, remedy: &'static str) -> EnvelopeProblem {
    let path =
        vec![PathSegment::Key(owner.kind()), PathSegment::Named(owner.name().to_owned()), PathSegment::Key("input")];
    EnvelopeProblem { path, message: format!("{owner} {message}"), remedy }
}

/// Returns whether the hiding check follows columns through the pipeline by their paths.
fn has_egress(pipeline: &PipelineConfig) -> bool {
    let copies = |step: &StepConfig| !step.effects.assignments().is_empty() || step.effects.has_renames();
    !pipeline.observe
        && pipeline.reads_value()
        && (pipeline.side_topics().next().is_some() || pipeline.steps.iter().any(copies))
}

fn sources(topology: &TopologyConfig) -> impl Iterator<Item = Reader<'_>> {
    topology.nodes.iter().enumerate().filter_map(|(index, node)| {
        let source = node.source()?;
        let nodes = Vec::from_iter(reached_whole(topology, index).into_iter().map(|index| &topology.nodes[index]));
        let sinks = nodes.iter().filter_map(|node| Some(node.sink()?.topic.as_str()));
        let topics = source.topics.iter().map(String::as_str).chain(sinks).chain(topology.side_output_topic());
        Some(Reader {
            owner: Owner::Topology(&topology.name),
            input: &source.input,
            topics: topics.filter(|_| nodes.iter().any(|node| node.reads_value())).map(str::to_owned).collect(),
            steps: nodes.iter().filter(|node| !node.has_sides()).flat_map(|node| &node.steps).collect(),
        })
    })
}

/// Returns the nodes that a source's records reach, up to and with the first stateful ones that decode them.
fn reached_whole(topology: &TopologyConfig, source: usize) -> Vec<usize> {
    let passes_on = |parent: usize| topology.nodes[parent].stateful().is_none_or(|stateful| stateful.keeps_bytes());
    let mut reached = vec![source];
    for (index, node) in topology.nodes.iter().enumerate() {
        if node.parents.iter().any(|parent| reached.contains(parent) && passes_on(*parent)) {
            reached.push(index);
        }
    }
    reached
}

/// Returns what a node would do to change events that only a table's rows can have done to them.
fn use_of_whole_events(topology: &TopologyConfig) -> Option<&'static str> {
    let has_events = |index: &usize| {
        topology.nodes[*index].source().is_some_and(|source| source.input.has_change_events() && !source.is_table)
    };
    let mut reached = (0..topology.nodes.len()).filter(has_events).flat_map(|source| reached_whole(topology, source));
    reached.find_map(|index| match &topology.nodes[index] {
        node if node.has_sides() => Some("join"),
        node if node.input(0).is_some_and(|input| input.keeps_columns()) => Some("keep the columns of"),
        node => node.steps.iter().find_map(|step| step.effects.explodes()).map(|_| "explode"),
    })
}

impl Reader<'_> {
    fn check_steps(&self) -> Option<(String, &'static str)> {
        let mut effects = self.steps.iter().map(|step| &step.effects).filter(|_| self.input.has_change_events());
        effects.find_map(|effects| {
            if effects.sets_columns() && effects.drops == Drops::Filtered {
                return Some((
                    "has a step that both writes and filters change events".to_owned(),
                    "make two steps of it",
                ));
            }
            let mut paths = effects.changed().into_iter().flat_map(|columns| match columns {
                Columns::Path(Root::Value, path) => vec![path],
                Columns::AllBut(Root::Value, kept) => kept,
                _ => Vec::new(),
            });
            let path = paths.find(|path| event_field(&path.leading_names()).is_some())?;
            let remedy = "name a column of the row, which the step then changes in both images";
            Some((format!("names `{}` in a step, but only an expression can read that", path.text), remedy))
        })
    }

    /// Finds a pipeline that hides columns of the same records under other paths.
    fn check_neighbours(&self, routing: &Routing) -> Option<(String, &'static str)> {
        let chains = self
            .topics
            .iter()
            .flat_map(|topic| [Direction::Produce, Direction::Fetch].map(|on| routing.full_chain(topic, on)));
        let mut pipelines = chains.flat_map(|chain| chain.pipelines).map(|(_, pipeline)| pipeline);
        let hides = |pipeline: &PipelineConfig| {
            pipeline.secrets().iter().any(|secret| secret.columns.root() == Root::Value && secret.is_certain())
        };
        let other = pipelines.find(|other| !have_same_paths(self.input, &other.input) && hides(other))?;
        let message = format!(
            "has another input.envelope than pipeline `{}`, so weir cannot check what that one hides",
            other.name
        );
        Some((message, "give both the same input.envelope"))
    }
}

pub(super) fn have_same_paths(one: &InputConfig, other: &InputConfig) -> bool {
    match (one.envelope, other.envelope) {
        // Only JSON has a wrapper.
        (Some(Envelope::Connect), None) => !other.formats.contains(&InputFormat::Json),
        (None, Some(Envelope::Connect)) => have_same_paths(other, one),
        (own, others) => own == others,
    }
}

//! Refuses the topics through which an including file could take weir's own clients round its policy.
//!
//! Topologies, tables, dead letters and diverts pass no pipeline, so they must stay off the topics that the policy has.
//! Nor may weir register a schema where the policy looks for tags, or for the schemas that are valid.

use super::policy_steps::{Breach, IN_POLICY};
use crate::config::dataflow::{Dataflow, Direction, Owner, PathSegment, PipelineConfig, ReadAs, TopologyConfig};
use crate::engine::config::{OutputConfig, Register, SubjectNameStrategy};
use crate::engine::effects::Reads;
use crate::engine::step::StepConfig;
use crate::glob::Glob;

const OWN_SUBJECT: &str = "leave the subject to weir, or set register = \"lookup\"";
const OTHER_TOPIC: &str = "use a topic that the policy does not cover, or move this to a policy file";

struct Policy<'a> {
    dataflow: &'a Dataflow<'a>,
    /// The topics in which the policy keeps its dead letters, state and keys.
    private_topics: Vec<String>,
    /// The other topics that the policy writes, and those of its tables.
    trusted_topics: Vec<&'a str>,
}

pub fn breaches_by_topics(dataflow: &Dataflow, key_topics: &[&String]) -> Vec<Breach> {
    let policy = Policy::new(dataflow, key_topics);
    let mut breaches = Vec::new();
    let mut refuse = |kind: &'static str, name: &str, what: Option<String>, remedy| {
        let path = vec![PathSegment::Key(kind), PathSegment::Named(name.to_owned())];
        breaches.extend(what.map(|what| Breach { path, message: format!("{kind} `{name}` {what}"), remedy }));
    };
    for pipeline in dataflow.pipelines.iter().filter(|pipeline| !pipeline.is_policy && !pipeline.observe) {
        for topic in pipeline.side_topics() {
            refuse(pipeline.owner().kind(), &pipeline.name, policy.check_write(topic), OTHER_TOPIC);
        }
        refuse(pipeline.owner().kind(), &pipeline.name, policy.check_steps(&pipeline.steps), IN_POLICY);
        let subject = policy.check_subject(&pipeline.output, &pipeline.topics);
        refuse(pipeline.owner().kind(), &pipeline.name, subject, OWN_SUBJECT);
    }
    for topology in dataflow.topologies.iter().filter(|topology| !topology.is_policy) {
        let kind = Owner::Topology(&topology.name).kind();
        for topic in topology.source_topics() {
            refuse(kind, &topology.name, policy.check_read(topic), IN_POLICY);
        }
        for topic in topology.output_topics() {
            refuse(kind, &topology.name, policy.check_write(topic), OTHER_TOPIC);
        }
        for node in &topology.nodes {
            refuse(kind, &topology.name, policy.check_steps(&node.steps), IN_POLICY);
        }
        for sink in topology.nodes.iter().filter_map(|node| node.sink()) {
            refuse(kind, &topology.name, policy.check_subject(&sink.output, &[]), OWN_SUBJECT);
        }
    }
    for table in dataflow.tables.iter().filter(|table| !table.is_policy) {
        refuse("table", &table.name, policy.check_read(&table.topic), IN_POLICY);
    }
    breaches
}

impl<'a> Policy<'a> {
    fn new(dataflow: &'a Dataflow<'a>, key_topics: &[&String]) -> Self {
        let mut private_topics: Vec<String> = key_topics.iter().copied().cloned().collect();
        let mut trusted_topics = Vec::new();
        for pipeline in dataflow.pipelines.iter().filter(|pipeline| pipeline.is_policy) {
            private_topics.extend(pipeline.dead_letter_topic.clone());
            trusted_topics.extend(pipeline.side_topics());
        }
        for topology in dataflow.topologies.iter().filter(|topology| topology.is_policy) {
            private_topics.extend(TopologyConfig::internal_topics(&topology.prefix));
            private_topics.extend(topology.side_output_topic().map(str::to_owned));
            trusted_topics.extend(topology.sink_topics());
        }
        let tables = dataflow.tables.iter().filter(|table| table.is_policy);
        trusted_topics.extend(tables.map(|table| table.topic.as_str()));
        Self { dataflow, private_topics, trusted_topics }
    }

    fn enforcing(&self, direction: Direction) -> impl Iterator<Item = &'a PipelineConfig> {
        let pipelines = self.dataflow.pipelines.iter();
        pipelines.filter(move |pipeline| pipeline.is_policy && !pipeline.observe && pipeline.direction == direction)
    }

    fn is_private(&self, topic: &str) -> bool {
        self.private_topics.iter().any(|private| private == topic)
    }

    /// Returns why weir may not read a topic for the including file, if it may not.
    fn check_read(&self, topic: &str) -> Option<String> {
        if self.is_private(topic) {
            return Some(format!("would read `{topic}`, which belongs to the policy"));
        }
        let restricts = |pipeline: &&PipelineConfig| match &pipeline.view {
            Some(view) => view.read_as == ReadAs::Weir && view.topic == topic,
            None => pipeline.has_topic(topic, self.dataflow.own_topics) && !only_decrypts(pipeline),
        };
        let pipeline = self.enforcing(Direction::Fetch).find(restricts)?;
        Some(format!("would read `{topic}` past the policy's {}", pipeline.owner()))
    }

    /// Returns why the including file's steps may not use the policy's tables, or its rules' keys, if they may not.
    fn check_steps(&self, steps: &[StepConfig]) -> Option<String> {
        // Rules find their keys in the registry, so they would decrypt a copy of a record on any topic.
        let mut pipelines = self.enforcing(Direction::Produce).chain(self.enforcing(Direction::Fetch));
        if steps.iter().any(|step| step.effects.rules().is_some() && step.effects.decrypts())
            && let Some(pipeline) = pipelines.find(|pipeline| pipeline.runs_rules())
        {
            return Some(format!("may decrypt what the rules of the policy's {} encrypt", pipeline.owner()));
        }
        let is_used = |name: &str| steps.iter().any(|step| step.effects.looks_up(name));
        let mut tables = self.dataflow.tables.iter().filter(|table| table.is_policy && is_used(&table.name));
        tables.find_map(|table| self.check_read(&table.topic))
    }

    /// Returns why weir may not write a topic for the including file, if it may not.
    fn check_write(&self, topic: &str) -> Option<String> {
        if self.is_private(topic) || self.trusted_topics.contains(&topic) {
            return Some(format!("would write to `{topic}`, which belongs to the policy"));
        }
        let mut pipelines = self.enforcing(Direction::Produce);
        let pipeline = pipelines.find(|pipeline| pipeline.has_topic(topic, self.dataflow.own_topics))?;
        Some(format!("would write to `{topic}` past the policy's {}", pipeline.owner()))
    }

    /// Returns why weir may not register the schemas of an output, if it may not. `topics` are those of its pipeline.
    fn check_subject(&self, output: &OutputConfig, topics: &[Glob]) -> Option<String> {
        use SubjectNameStrategy::{For, Given, Record, Topic, TopicAlone, TopicRecord};
        let strategy = if let For(_, inner) = &output.subject_strategy { inner } else { &output.subject_strategy };
        let is_read_by = |pipeline: &&PipelineConfig| match (strategy, &pipeline.input.subject_strategy) {
            (Given(own), Given(read)) => own == read,
            (Given(own), Topic) => {
                own.strip_suffix("-value").is_some_and(|topic| pipeline.has_topic(topic, self.dataflow.own_topics))
            }
            (Given(own), TopicAlone) => pipeline.has_topic(own, self.dataflow.own_topics),
            (Topic, Topic) | (TopicAlone, TopicAlone) | (TopicRecord, TopicRecord) => {
                topics.iter().any(|own| pipeline.topics.iter().any(|glob| !own.common_samples(glob).is_empty()))
            }
            (Given(_) | Record, Record) | (Given(_), TopicRecord) => true,
            _ => false,
        };
        let pipelines = self.enforcing(Direction::Produce).chain(self.enforcing(Direction::Fetch));
        let pipeline = pipelines.filter(|pipeline| trusts_subject(pipeline)).find(is_read_by)?;
        let message = format!("would register schemas under a subject that the policy's {} trusts", pipeline.owner());
        (output.register == Register::Auto).then_some(message)
    }
}

fn trusts_subject(pipeline: &PipelineConfig) -> bool {
    let mut effects = pipeline.steps.iter().map(|step| &step.effects);
    effects.any(|effects| matches!(effects.reads, Reads::WholeValue | Reads::Rules(_)) || !effects.tags().is_empty())
}

fn only_decrypts(pipeline: &PipelineConfig) -> bool {
    let mut effects = pipeline.steps.iter().map(|step| &step.effects);
    !pipeline.output.converts()
        && !pipeline.runs_rules()
        && effects.all(|effects| effects.decrypts() && effects.conditions().is_empty())
}

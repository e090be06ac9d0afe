//! The part of `weir check` for one topology.

use anyhow::Context;

use super::{Found, MAKES_RECORDS_BAD, NO_TOPIC, Online, REFUSED_SCHEMA, check_derived};
use crate::cli::asked::{Asked, UNAVAILABLE};
use crate::config::findings::Turn;
use crate::config::{Config, Direction, NodeConfig, TopologyConfig};
use crate::pipeline::Pipelines;
use crate::topology::{Names, Plan, Unplanned};

/// Offline, only columns that a schema file declares can be checked.
pub(super) async fn check(
    config: &Config,
    topology: &TopologyConfig,
    pipelines: &Pipelines,
    online: Option<Online<'_>>,
    found: &mut Found,
) -> anyhow::Result<()> {
    let (name, registry, mut asked) = (&topology.name, online.and_then(|online| online.registry), Asked::default());
    warn_of_bypasses(topology, pipelines);
    let (plan, Unplanned { problems, missing, .. }, sinks) = loop {
        let (plan, mut found, sinks) = match Plan::new(topology, Default::default(), &asked, config.limits.max_nesting)
        {
            Ok(plan) => {
                let (found, sinks) = plan.check(&asked);
                (Some(plan), found, sinks)
            }
            Err(found) => (None, found, Vec::new()),
        };
        let Some(question) = found.questions.pop().filter(|_| registry.is_some()) else { break (plan, found, sinks) };
        asked.learn(question, registry).await?;
    };
    for problem in problems {
        found.add(&way_to(topology, &problem), format!("topology {name}, {problem}"), MAKES_RECORDS_BAD);
    }
    if let Some(online) = online {
        println!("topology {name}");
        missing.iter().for_each(|missing| println!("  warning: {missing}"));
        for stage in plan.iter().flat_map(|plan| &plan.stages) {
            let columns: Vec<_> =
                stage.columns.iter().map(|column| format!("{} {}", column.name(), column.data_type())).collect();
            println!("  node {} gives {}", topology.nodes[stage.node].name, columns.join(", "));
        }
        for (node, description) in &sinks {
            let node = &topology.nodes[*node];
            for (derived, (sink, registry)) in description.derived.iter().zip(node.sink().zip(registry)) {
                println!("  node {} writes to {}", node.name, sink.topic);
                for problem in check_derived(&sink.output, derived, registry).await.context(UNAVAILABLE)? {
                    let message = format!("topology {name}, node {}: {problem}", node.name);
                    found.add(&way_to_node(node, &[Turn::Action]), message, REFUSED_SCHEMA);
                }
            }
        }
        for (node, source) in topology.nodes.iter().filter_map(|node| Some((node, node.source()?))) {
            for (index, topic) in source.topics.iter().enumerate().filter(|(_, topic)| online.lacks(topic)) {
                let way = way_to_node(node, &[Turn::Action, Turn::Key("topics"), Turn::Index(index)]);
                found.add(&way, format!("topology {name}, the topic {topic} does not exist"), NO_TOPIC);
            }
        }
        print_needs(config, topology);
    }
    Ok(())
}

fn way_to_node(node: &NodeConfig, rest: &[Turn]) -> Vec<Turn> {
    [&[Turn::Key("node"), Turn::Named(node.name.clone())], rest].concat()
}

/// A plan's problem starts with its node, and its step if it has one.
fn way_to(topology: &TopologyConfig, problem: &str) -> Vec<Turn> {
    let way = |node: &NodeConfig| {
        let rest = problem.strip_prefix(&format!("node {}", node.name))?;
        match node.steps.iter().position(|step| rest.starts_with(&format!(", step {}:", step.name))) {
            Some(step) => Some(way_to_node(node, &[Turn::Key("steps"), Turn::Index(step), Turn::Action])),
            None => rest.starts_with(':').then(|| way_to_node(node, &[Turn::Action])),
        }
    };
    topology.nodes.iter().find_map(way).unwrap_or_default()
}

/// weir's own clients go straight to the brokers.
fn warn_of_bypasses(topology: &TopologyConfig, pipelines: &Pipelines) {
    let read = topology.source_topics().map(|topic| (topic, Direction::Fetch, "reads"));
    for (topic, direction, verb) in
        read.chain(topology.sink_topics().map(|topic| (topic, Direction::Produce, "writes")))
    {
        let hides = |pipeline: &&std::sync::Arc<crate::pipeline::Pipeline>| {
            pipeline.config.direction == direction && pipeline.config.may_hide() && pipelines.has_topic(pipeline, topic)
        };
        for pipeline in pipelines.iter().filter(hides) {
            println!(
                "warning: topology {} {verb} {topic} past the pipeline {}, which does not run on it",
                topology.name, pipeline.config.name
            );
        }
    }
}

fn print_needs(config: &Config, topology: &TopologyConfig) {
    let Names { manifest, changelog, shuffle, cuts, .. } = Names::of(topology);
    let written: Vec<_> = topology.output_topics().collect();
    println!("  weir's own login needs READ on {}", Vec::from_iter(topology.source_topics()).join(", "));
    println!("    CREATE, WRITE and DESCRIBE_CONFIGS on {}", written.join(", "));
    println!("    those and READ on {}, {manifest}, {changelog}, {cuts} and {shuffle}", config.lease.topic);
    println!("    DELETE on {shuffle}");
    println!("    WRITE on the transactional ids that start with {}-", topology.prefix);
    println!("    READ on the groups that start with {}", config.namespace);
}

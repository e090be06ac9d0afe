//! The part of `weir check` for one topology.

use std::collections::BTreeSet;

use anyhow::Context;

use super::{Asked, UNAVAILABLE, check_derived};
use crate::config::{Config, Direction, TopologyConfig};
use crate::pipeline::Pipelines;
use crate::registry::Registry;
use crate::topology::{Names, Plan, Unplanned};

/// What `--online` can ask.
#[derive(Clone, Copy)]
pub struct Online<'a> {
    pub registry: Option<&'a Registry>,
    pub topics: Option<&'a BTreeSet<String>>,
}

/// Gives its problems. Offline, only columns that a schema file declares can be checked.
pub async fn check(
    config: &Config,
    topology: &TopologyConfig,
    pipelines: &Pipelines,
    online: Option<Online<'_>>,
) -> anyhow::Result<Vec<String>> {
    let (name, registry, mut asked) = (&topology.name, online.and_then(|online| online.registry), Asked::default());
    warn_of_bypasses(topology, pipelines);
    let (plan, Unplanned { mut problems, missing, .. }, sinks) = loop {
        let (plan, mut found, sinks) = match Plan::new(topology, Default::default(), &asked, config.limits.max_nesting)
        {
            Ok(plan) => {
                let (found, sinks) = plan.check(&asked);
                (Some(plan), found, sinks)
            }
            Err(found) => (None, found, Vec::new()),
        };
        let Some((question, registry)) = found.questions.pop().zip(registry) else { break (plan, found, sinks) };
        let reply = registry.ask(&question).await.context(UNAVAILABLE)?;
        asked.0.insert(question, reply);
    };
    if let Some(Online { topics, .. }) = online {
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
                let found = check_derived(&sink.output, derived, registry).await.context(UNAVAILABLE)?;
                problems.extend(found.iter().map(|problem| format!("node {}: {problem}", node.name)));
            }
        }
        let absent = topology.source_topics().filter(|topic| topics.is_some_and(|topics| !topics.contains(*topic)));
        problems.extend(absent.map(|topic| format!("the topic {topic} does not exist")));
        print_needs(config, topology);
    }
    Ok(problems.iter().map(|problem| format!("topology {name}, {problem}")).collect())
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
                "warning: topology {} {verb} {topic} past the pipeline {}, and what that hides",
                topology.name, pipeline.config.name
            );
        }
    }
}

fn print_needs(config: &Config, topology: &TopologyConfig) {
    let Names { manifest, changelog, shuffle, .. } = Names::of(topology);
    let written: Vec<_> = topology.sink_topics().chain(topology.dead_letter_topic.as_deref()).collect();
    println!("  weir's own login needs READ on {}", Vec::from_iter(topology.source_topics()).join(", "));
    println!("    CREATE, WRITE and DESCRIBE_CONFIGS on {}", written.join(", "));
    println!(
        "    those and READ on {}, {manifest}, {changelog} and {shuffle}, and DELETE on the last",
        config.lease.topic
    );
    println!("    WRITE on the transactional ids and READ on the groups that start with {}", config.namespace);
}

//! The part of `weir check` for one topology.

use anyhow::Context;

use super::{Findings, MAKES_RECORDS_BAD, NO_TOPIC, Online, REFUSED_SCHEMA, check_derived};
use crate::cli::common::{DryRunCatalog, REGISTRY_UNAVAILABLE};
use crate::config::findings::PathSegment;
use crate::config::{Config, Direction, NodeConfig, TopologyConfig};
use crate::rewrite::Pipelines;
use crate::topology::{self, Location, Names, Plan};

/// Checks a topology. Offline, only columns that a schema file declares can be checked.
pub(super) async fn check(
    config: &Config,
    topology: &TopologyConfig,
    pipelines: &Pipelines,
    online: Option<Online<'_>>,
    found: &mut Findings,
) -> anyhow::Result<()> {
    let name = &topology.name;
    let registry = online.and_then(|online| online.registry);
    let mut catalog = DryRunCatalog::default();
    warn_of_bypasses(topology, pipelines);
    let (plan, topology::Findings { problems, missing, .. }, sinks) = loop {
        let planned = Plan::new(topology, Default::default(), &catalog, &config.environment());
        let (plan, mut findings, sinks) = match planned {
            Ok(plan) => {
                let (findings, sinks) = plan.check(&catalog);
                (Some(plan), findings, sinks)
            }
            Err(findings) => (None, findings, Vec::new()),
        };
        match findings.lookups.pop() {
            Some(lookup) if registry.is_some() => catalog.resolve(lookup, registry).await?,
            _ => break (plan, findings, sinks),
        }
    };
    for problem in problems {
        let path = problem.location.map(|location| path_to_location(topology, location)).unwrap_or_default();
        found.add(&path, format!("topology {name}, {}", problem.message), MAKES_RECORDS_BAD);
    }
    if let Some(online) = online {
        println!("topology {name}");
        for warning in &missing {
            println!("  warning: {warning}");
        }
        for node in plan.iter().flat_map(|plan| &plan.stateful).filter(|node| !node.columns.is_empty()) {
            let columns: Vec<_> =
                node.columns.iter().map(|column| format!("{} {}", column.name(), column.data_type())).collect();
            println!("  node {} gives {}", topology.nodes[node.node].name, columns.join(", "));
        }
        for (node, description) in &sinks {
            let node = &topology.nodes[*node];
            let Some((sink, registry)) = node.sink().zip(registry) else { continue };
            for derived in &description.derived {
                println!("  node {} writes to {}", node.name, sink.topic);
                for problem in check_derived(&sink.output, derived, registry).await.context(REGISTRY_UNAVAILABLE)? {
                    let message = format!("topology {name}, node {}: {problem}", node.name);
                    found.add(&path_to_node(node, &[PathSegment::Action]), message, REFUSED_SCHEMA);
                }
            }
        }
        for (node, source) in topology.nodes.iter().filter_map(|node| Some((node, node.source()?))) {
            for (index, topic) in source.topics.iter().enumerate().filter(|(_, topic)| online.lacks(topic)) {
                let path =
                    path_to_node(node, &[PathSegment::Action, PathSegment::Key("topics"), PathSegment::Index(index)]);
                found.add(&path, format!("topology {name}, the topic {topic} does not exist"), NO_TOPIC);
            }
        }
        print_required_acls(config, topology);
    }
    Ok(())
}

fn path_to_node(node: &NodeConfig, rest: &[PathSegment]) -> Vec<PathSegment> {
    [&[PathSegment::Key("node"), PathSegment::Named(node.name.clone())], rest].concat()
}

fn path_to_location(topology: &TopologyConfig, location: Location) -> Vec<PathSegment> {
    let node = &topology.nodes[location.node];
    match location.step {
        Some(step) => path_to_node(node, &[PathSegment::Key("steps"), PathSegment::Index(step), PathSegment::Action]),
        None => path_to_node(node, &[PathSegment::Action]),
    }
}

/// Warns of pipelines that hide columns on a topology's topics, as weir's own clients go straight to the brokers.
fn warn_of_bypasses(topology: &TopologyConfig, pipelines: &Pipelines) {
    let read = topology.source_topics().map(|topic| (topic, Direction::Fetch, "reads"));
    let written = topology.sink_topics().map(|topic| (topic, Direction::Produce, "writes"));
    for (topic, direction, verb) in read.chain(written) {
        let hides = |pipeline: &&std::sync::Arc<crate::rewrite::Pipeline>| {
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

fn print_required_acls(config: &Config, topology: &TopologyConfig) {
    let Names { manifest, changelog, shuffle, cuts, .. } = Names::of(topology);
    let written: Vec<_> = topology.output_topics().collect();
    println!("  weir's own login needs READ on {}", Vec::from_iter(topology.source_topics()).join(", "));
    println!("    CREATE, WRITE and DESCRIBE_CONFIGS on {}", written.join(", "));
    println!("    those and READ on {}, {manifest}, {changelog}, {cuts} and {shuffle}", config.lease.topic);
    println!("    DELETE on {shuffle}");
    println!("    WRITE on the transactional ids that start with {}-", topology.prefix);
    println!("    READ on the groups that start with {}", config.namespace);
}

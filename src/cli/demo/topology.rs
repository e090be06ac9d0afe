//! The demo's part for a topology: runs it on the demo's orders, and prints what it writes.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use apache_avro::types::Value;

use super::TIMEOUT;
use crate::config::{Config, NodeKind};
use crate::engine::config::{InputConfig, OutputConfig, SubjectNameStrategy};
use crate::engine::errors::OnError;
use crate::kafka::{AsyncConsumer, ClientSettings};
use crate::testing::MemoryRegistry;
use crate::topology::Names;

/// Keeps the first topology that has one input and one output, and has it use the demo's topics
/// alone. Returns the topics that the topology will create.
pub fn retarget(config: &mut Config, topic: &str) -> Vec<String> {
    config.topologies.retain(|topology| topology.source_topics().count() == 1 && topology.sink_topics().count() == 1);
    config.topologies.retain(|topology| {
        topology.nodes.iter().flat_map(|node| &node.steps).all(|step| step.effects.lookup().is_none())
    });
    config.topologies.truncate(1);
    config.lease.topic = format!("{topic}-leases");
    let Some(topology) = config.topologies.first_mut() else { return Vec::new() };
    let results = format!("{topic}-results");
    topology.prefix = format!("{topic}-state");
    topology.slots = None;
    topology.on_error = OnError::Skip;
    topology.dead_letter_topic = None;
    topology.on_late = OnError::Skip;
    topology.late_topic = None;
    for node in &mut topology.nodes {
        for step in &mut node.steps {
            step.on_error = OnError::Skip;
        }
        match &mut node.kind {
            NodeKind::Source(source) => {
                source.topics = vec![topic.to_owned()];
                source.input = InputConfig::default();
                source.starts_at_end = false;
            }
            NodeKind::Sink(sink) => {
                let subject_strategy = SubjectNameStrategy::Given(format!("{results}-value"));
                sink.topic = results.clone();
                sink.output = OutputConfig { subject_strategy, ..OutputConfig::own("") };
            }
            _ => {}
        }
    }
    let Names { manifest, changelog, shuffle, .. } = Names::of(topology);
    vec![results, manifest, changelog, shuffle, config.lease.topic.clone()]
}

/// Prints the last result for each key.
pub async fn show(config: &Config, registry: &MemoryRegistry) -> Result<()> {
    let Some((topology, sink)) =
        config.topologies.iter().find_map(|topology| Some((topology, topology.sink_topics().next()?)))
    else {
        return Ok(());
    };
    println!("\nWhat the topology {} makes of them:", topology.name);
    let settings = [("group.id", sink), ("enable.auto.commit", "false"), ("topic.metadata.refresh.interval.ms", "500")];
    let consumer = AsyncConsumer::new(&ClientSettings::new(config, &settings), sink)?;
    let mut results = BTreeMap::new();
    let mut deadline = tokio::time::Instant::now() + TIMEOUT / 2;
    while let Ok(received) = tokio::time::timeout_at(deadline, consumer.receive()).await {
        // The topic may not be there yet.
        let Ok(record) = received else { continue };
        results.insert(record.key().map(Vec::from), super::decode(record.value().unwrap_or_default(), registry)?);
        // Orders that were read in two commits come as two updates.
        deadline = tokio::time::Instant::now() + topology.commit_interval + Duration::from_millis(500);
    }
    if results.is_empty() {
        println!("  nothing so far; a window that emits when it is final needs later orders to close it");
    }
    for result in results.values() {
        let Value::Record(fields) = result else { continue };
        let columns = fields.iter().map(|(name, value)| Some(format!("{name} {}", text(value)?)));
        println!("  {}", columns.flatten().collect::<Vec<_>>().join(", "));
    }
    Ok(())
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::Union(_, inner) => text(inner),
        Value::Double(number) => Some(format!("{number:.2}")),
        Value::TimestampMillis(time) => {
            Some(arrow::temporal_conversions::timestamp_ms_to_datetime(*time)?.time().to_string())
        }
        other => serde_json::Value::try_from(other.clone()).ok().map(|json| json.to_string().replace('"', "")),
    }
}

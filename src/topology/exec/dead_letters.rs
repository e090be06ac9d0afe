//! A topology's dead letters: bad rows and late ones.

use super::context::{Destination, TaskContext, TaskError};
use super::output::Start;
use crate::engine::errors::{DeadLetter, ErrorClass, RecordError};
use crate::engine::record::Row;
use crate::topology::plan::{Location, Plan};
use crate::wire::record::Record;

/// Encodes a row's record as a dead letter.
pub fn encode(plan: &Plan, start: Start, location: Location, error: &RecordError, row: &Row) -> Vec<u8> {
    let config = &plan.config;
    let source_topic = match start {
        Start::Source(source) => &source.topic,
        Start::Stateful(stateful, _) => &config.nodes[stateful.node].name,
    };
    let location = location.name(config);
    let Row { record, partition, offset, .. } = *row;
    let number = offset.unwrap_or(-1);
    let mut identity = format!("{} {location} {source_topic} {partition} {number} {}", config.prefix, record.digest(0));
    let is_late = error.class == ErrorClass::Late;
    if is_late {
        // One record can be late on both sides of a join.
        identity.push_str(&error.message);
    }
    let dead_letter = DeadLetter {
        id: DeadLetter::id(identity.as_bytes()),
        error: error.clone(),
        owner: config.name.as_str().into(),
        location,
        source_topic: source_topic.as_str().into(),
        partition,
        offset,
        event_time: is_late.then_some(row.timestamp),
    };
    dead_letter.encode(&record)
}

/// Sends an encoded dead letter, if there is one and it has a topic.
pub fn send(
    context: &mut dyn TaskContext,
    topic: Option<&str>,
    encoded: &[u8],
    partition: i32,
) -> Result<(), TaskError> {
    let Some((topic, record)) = topic.zip(Record::read(encoded, &mut 0)) else { return Ok(()) };
    context.send(Destination::Topic(topic, partition), record, None)
}

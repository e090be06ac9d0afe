//! Dead letters: a bad or late row, with headers that tell where it came from and why it is here.

use typed_arena::Arena;

use super::engine::{Destination, TaskError};
use super::forward::{Forwarder, Place, Start};
use super::ways::place_name;
use crate::pipeline::{ErrorClass, Fault, Letter, Row};
use crate::wire::record::{Headers, Record};

impl Forwarder<'_> {
    /// A stateful node's row has no original, and goes as JSON.
    #[cold]
    pub fn dead_letter(&mut self, start: Start, place: Place, fault: &Fault, row: &Row) -> Result<(), TaskError> {
        let arena = Arena::new();
        let record = match start {
            Start::Source(_) => row.record,
            Start::Stage(stage, _) => {
                let written = self
                    .run(&stage.row_writer, vec![*row], vec![0], &arena)
                    .filter(|passed| passed.leavings[0].is_none());
                Record { value: written.and_then(|passed| passed.rows[0].record.value), ..row.record }
            }
        };
        let letter = self.letter(start, place, fault, &Row { record, ..*row });
        self.send_letter(self.plan.config.dead_letter_topic.as_deref(), &letter, row.partition)
    }

    pub fn send_letter(&mut self, topic: Option<&str>, letter: &[u8], partition: i32) -> Result<(), TaskError> {
        let Some((topic, record)) = topic.zip(Record::read(letter, &mut 0)) else { return Ok(()) };
        self.world.send(Destination::Topic(topic, partition), record, None)
    }

    /// The row's record with a dead letter's headers, encoded.
    pub fn letter(&self, start: Start, place: Place, fault: &Fault, row: &Row) -> Vec<u8> {
        let (config, Row { record, partition, .. }) = (&self.plan.config, *row);
        let source_topic = match start {
            Start::Source(source) => &source.topic,
            Start::Stage(stage, _) => &config.nodes[stage.node].name,
        };
        let (place, offset, is_late) =
            (place_name(config, place), row.offset.unwrap_or(-1), fault.class == ErrorClass::Late);
        let mut name = format!("{} {place} {source_topic} {partition} {offset} {}", config.prefix, record.digest(0));
        if is_late {
            // One record can be late on both sides of a join.
            name.push_str(&fault.message);
        }
        let letter = Letter {
            id: xxhash_rust::xxh3::xxh3_128(name.as_bytes()),
            fault: fault.clone(),
            source_topic: source_topic.as_str().into(),
            partition,
            has_offset: row.offset.is_some(),
        };
        let mut added = letter.headers(&config.name, &place, offset);
        // As the record's own timestamp, it could have the broker delete the letter at once.
        added.extend(is_late.then(|| ("weir.event.time", row.timestamp.to_string())));
        let added = added.iter().map(|(key, value)| (key.as_bytes(), Some(value.as_bytes())));
        let (mut headers, mut encoded) = (Vec::new(), Vec::new());
        Headers::encode(record.headers.iter().chain(added), &mut headers);
        Record { headers: Headers::parse(&headers).unwrap_or_default(), ..record }.write(&mut encoded);
        encoded
    }
}

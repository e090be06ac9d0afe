//! Follows single records through a pipeline, for tests and previews.

use std::sync::Arc;

use typed_arena::Arena;

use super::batches::{BatchInput, Budget, Mode};
use super::chain::{Chain, RequestContext};
use super::outcome::{BlockReason, Exit, Place, SideRecord};
use super::rewritten::BatchOutput;
use super::run::Row;
use super::tally::Outcome;
use super::{Pipeline, Pipelines};
use crate::config::{Action, Direction};
use crate::limits::Limits;
use crate::schema::Lookup;
use crate::wire::batch::{Batch, BatchError, BatchHeader};
use crate::wire::compression::Codec;
use crate::wire::record::{Header, Headers, Record};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OwnedRecord {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// As they are encoded, or nothing if there are none.
    pub headers: Vec<u8>,
    pub timestamp: Option<i64>,
}

impl OwnedRecord {
    pub fn new(record: Record, timestamp: Option<i64>) -> Self {
        let (key, value) = (record.key.map(Vec::from), record.value.map(Vec::from));
        Self { key, value, headers: Vec::new(), timestamp }.with_headers(&Vec::from_iter(record.headers.iter()))
    }

    pub fn with_headers(self, headers: &[Header]) -> Self {
        let mut encoded = Vec::new();
        if !headers.is_empty() {
            Headers::encode(headers.iter().copied(), &mut encoded);
        }
        Self { headers: encoded, ..self }
    }

    pub fn record(&self) -> Record<'_> {
        let headers = Headers::parse(&self.headers).unwrap_or_default();
        Record { key: self.key.as_deref(), value: self.value.as_deref(), headers, ..Record::default() }
    }
}

/// What became of one record.
#[derive(Debug, Default)]
pub struct Trace {
    /// An Arrow stream can become several.
    pub passed: Vec<OwnedRecord>,
    /// Its dead letter or diverted copy, with the topic.
    pub aside: Option<(Arc<str>, OwnedRecord)>,
    pub stop: Option<Stop>,
}

/// Where and why a record did not pass.
#[derive(Debug)]
pub struct Stop {
    pub outcome: Outcome,
    pub pipeline: Arc<str>,
    pub step: Arc<str>,
    pub why: String,
}

impl Stop {
    pub fn is_error(&self) -> bool {
        !matches!(self.outcome, Outcome::Dropped | Outcome::Diverted)
    }
}

/// Pipelines of one direction, as one client of one topic meets them.
pub struct Tracer {
    chain: Chain,
    direction: Direction,
    room: Budget,
}

impl Tracer {
    pub fn new(
        all: &Pipelines,
        pipeline: &Arc<Pipeline>,
        topic: &str,
        principal: Option<&str>,
        limits: &Limits,
    ) -> Self {
        let (config, topic) = (&pipeline.config, Arc::from(topic));
        let listener = config.listeners.iter().flatten().next().map_or("", String::as_str);
        let chain = all.chain(listener, config.direction, &topic, principal.map(Arc::from).as_ref());
        let mut chain = chain.unwrap_or_else(|| Chain::empty(topic));
        chain.pipelines.retain(|other| other.config.name == config.name);
        let room = Budget { allowance: limits.max_decompressed, batch_limit: limits.max_decompressed };
        Self { chain, direction: config.direction, room }
    }

    /// Appends the pipelines of another tracer of the same topic and direction, so that they form one chain.
    pub fn extend(&mut self, later: Self) {
        let mut chain = Chain::empty(self.chain.topic.clone());
        for part in [&self.chain, &later.chain].into_iter().filter(|part| !part.pipelines.is_empty()) {
            chain.principal.clone_from(&part.principal);
            chain.is_anonymous = part.is_anonymous;
            chain.pipelines.extend_from_slice(&part.pipelines);
            chain.reshapers.extend_from_slice(&part.reshapers);
        }
        self.chain = chain;
    }

    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// If not, every record passes as it is.
    pub fn applies(&self) -> bool {
        !self.chain.pipelines.is_empty()
    }

    /// The record goes in a batch of its own. The error is what must be answered first.
    pub fn trace(
        &self,
        record: &OwnedRecord,
        (partition, offset): (i32, i64),
        origin: RequestContext,
        is_unwritable: impl Fn(&str) -> bool,
    ) -> Result<Trace, Lookup> {
        let (timestamp, offset) =
            (record.timestamp.unwrap_or(-1), (self.direction == Direction::Fetch).then_some(offset));
        let header = BatchHeader { base_offset: offset.unwrap_or(0), ..BatchHeader::plain(1, timestamp) };
        let rewrite = |unwritable| {
            let mode = offset.map_or(Mode::Produce, |from| Mode::Fetch { from });
            let job = BatchInput {
                unwritable,
                ..BatchInput::new(header.with_records(Codec::None, [record.record()])?, partition, mode)
            };
            self.chain.rewrite(&[job], origin, self.room).rewritten.pop().unwrap_or(Err(BatchError::TooLarge))
        };
        let rewritten = match rewrite(Vec::new()) {
            Ok(first) if first.side.iter().any(|side| is_unwritable(&side.topic)) => rewrite(vec![header.base_offset]),
            first => first,
        };
        let row = Row { record: record.record(), timestamp, offset, partition, ..Row::default() };
        match rewritten {
            Ok(BatchOutput { batch: Some(batch), .. }) => Ok(Trace { passed: records(&batch), ..Trace::default() }),
            Ok(rewritten) => {
                let aside = rewritten.side.first().map(|side| (side.topic.clone(), whole(side)));
                Ok(Trace { passed: Vec::new(), aside, stop: self.stop(&rewritten, row, origin)? })
            }
            Err(error) => {
                let pipeline = self.chain.pipelines.last().map_or("", |last| &last.config.name).into();
                let stop = Stop { outcome: Outcome::Failed, pipeline, step: "output".into(), why: error.to_string() };
                Ok(Trace { stop: Some(stop), ..Trace::default() })
            }
        }
    }

    fn stop(&self, rewritten: &BatchOutput, row: Row, origin: RequestContext) -> Result<Option<Stop>, Lookup> {
        let obstacle = rewritten.blocked.first().map(|blocked| &blocked.obstacle);
        if let Some(BlockReason::Waiting(question)) = obstacle {
            return Err(question.clone());
        }
        let Some((departure, _)) = rewritten.tally.departures.last() else { return Ok(None) };
        let pipeline = &self.chain.pipelines[departure.pipeline];
        let action = pipeline.config.steps.get(departure.step).map(|step| &step.action);
        let condition = |action: &Action| {
            let inputs: Vec<_> = action.inputs().map(|input| format!("`{input}`")).collect();
            if inputs.is_empty() {
                "the condition".to_owned()
            } else {
                format!("the condition on {}", inputs.join(", "))
            }
        };
        let why = match (obstacle, action, departure.outcome) {
            (Some(BlockReason::Unwritable(_, topic)), ..) => format!("the record cannot be written to {topic}"),
            (_, Some(action), Outcome::Dropped) => format!("{} is not true", condition(action)),
            (_, None, Outcome::Dropped) => "it has no value".to_owned(),
            (_, Some(action), Outcome::Diverted) => format!("{} is true", condition(action)),
            _ => self.fault(row, origin),
        };
        let Place { pipeline, step } = pipeline.places[departure.step].clone();
        Ok(Some(Stop { outcome: departure.outcome, pipeline, step, why }))
    }

    /// A batch keeps no reason for a record that it skips, so the record runs again.
    fn fault(&self, row: Row, origin: RequestContext) -> String {
        let arena = Arena::new();
        let counts = &mut self.chain.hidden_counts([1]);
        let leavings = self.chain.run(origin, &mut [row], vec![0], &arena, self.room.allowance, counts);
        match leavings.unwrap_or_default().last().map(|leaving| &leaving.exit) {
            Some(Exit::Bad(fault)) => fault.message.to_string(),
            _ => "an expression has failed".to_owned(),
        }
    }
}

fn records(batch: &Batch) -> Vec<OwnedRecord> {
    let (payload, mut at) = (batch.records(usize::MAX).unwrap_or_default(), 0);
    let records = std::iter::from_fn(|| Record::read(&payload, &mut at));
    records.map(|record| OwnedRecord::new(record, Some(batch.header.timestamp_of(&record)))).collect()
}

/// With the headers of a dead letter.
fn whole(side: &SideRecord) -> OwnedRecord {
    let mut headers = Vec::new();
    side.headers(|(key, value)| headers.push((key.to_vec(), value.map(Vec::from))));
    let headers: Vec<_> = headers.iter().map(|(key, value)| (&key[..], value.as_deref())).collect();
    OwnedRecord::new(side.record(), Some(side.timestamp)).with_headers(&headers)
}

//! Produce requests on a listener with pipelines.
//!
//! Each partition has a fate of its own: forwarded as it came, forwarded rewritten, or answered
//! here. The broker's answer and weir's are then merged into the one that the client expects.

mod admit;
mod answer;
mod origins;
mod permission;
mod renumber;
mod size_limit;
mod split;

use std::sync::Arc;

use admit::Judged;
use bytes::Bytes;
use origins::Origins;
pub use permission::Permissions;
pub use size_limit::SizeLimits;

use super::closed::{Blame, Closed, Flow, Peer};
use super::inflight::Pending;
use super::ledger::Claim;
use super::quirks::ProducerQuirks;
use super::requests::Requests;
use super::routes::Route;
use super::sequence::{Arrival, Key, Outcome, Stream};
use super::socket::Held;
use super::versions::NEWEST_PRODUCE_FOR_DROPPING;
use super::work::Work;
use crate::config::Direction;
use crate::pipeline::{BatchInput, Chain, Mode};
use crate::wire::api::Call;
use crate::wire::batch::{Batch, BatchError};
use crate::wire::produce::{Answer, ByTopic, PartitionData, Request};
use crate::wire::producers::Identity;
use crate::wire::{TopicRef, code};

/// How many bad records one response names.
const MAX_RECORD_ERRORS: usize = 10_000;

const JOURNAL_FAILS: &str = "weir cannot write its journal";
const LACKS_PARTITION: &str = "its answer leaves out a partition";

/// A request whose answer is due.
pub struct InFlight {
    call: Call,
    topics: ByTopic<Slot>,
    is_forwarded: bool,
    quirks: ProducerQuirks,
    /// The longest that the broker gave in its response to a part.
    throttle_time: i32,
}

/// A request whose batches are being rewritten.
struct Producing<'a> {
    request: Request,
    work: Work<'a>,
    quirks: ProducerQuirks,
    throttle_time: i32,
    record_errors_left: usize,
}

/// The partition that a batch is for.
#[derive(Clone, Copy)]
struct Target<'a> {
    /// As the request names it.
    topic: &'a TopicRef,
    chain: &'a Arc<Chain>,
    index: i32,
}

/// One partition of a request.
struct Slot {
    index: i32,
    fate: Fate,
    /// Set if the producer is renumbered. It has the last word on the answer.
    claim: Option<Claim>,
    /// Set if the batch is part of a transaction.
    transactional: Option<Identity>,
}

enum Fate {
    Forward(Box<Forwarded>),
    Answer(Box<Answer>),
}

/// A batch that goes upstream in one piece, with the rest of its request.
struct Forwarded {
    records: Bytes,
    origins: Origins,
    /// Its topic and size, if it is larger than the client's.
    grown: Option<(Arc<str>, usize)>,
    /// Set for an idempotent batch that is not renumbered.
    untouched: Option<(Key, Arrival)>,
}

impl Forwarded {
    fn new(records: Bytes) -> Self {
        Self { records, origins: Origins::default(), grown: None, untouched: None }
    }
}

impl Slot {
    fn forwarded(index: i32, forwarded: Forwarded) -> Self {
        Self { index, fate: Fate::Forward(Box::new(forwarded)), claim: None, transactional: None }
    }

    fn answered(answer: Answer) -> Self {
        Self { index: answer.index, fate: Fate::Answer(Box::new(answer)), claim: None, transactional: None }
    }

    fn error(index: i32, error: i16) -> Self {
        Self::answered(Answer::new(index, error))
    }

    fn later(index: i32, why: &str) -> Self {
        Self::answered(Answer::new(index, code::TRY_AGAIN).with_message(why))
    }

    /// Roughly what it keeps in memory until it is answered.
    fn weight(&self) -> usize {
        const RECORD_ERROR: usize = 128;
        size_of::<Self>()
            + size_of::<Answer>()
            + match &self.fate {
                Fate::Forward(forwarded) => size_of::<Forwarded>() + forwarded.origins.size(),
                Fate::Answer(answer) => answer.record_errors.len() * RECORD_ERROR,
            }
    }

    fn refusal(&self) -> Option<&Answer> {
        match &self.fate {
            Fate::Answer(answer) if answer.error != code::NONE => Some(answer),
            _ => None,
        }
    }
}

impl Requests<'_> {
    pub(super) async fn produce(&mut self, call: Call, frame: Held) -> Flow {
        let request = Request::parse(call, frame.bytes.clone()).blame(Peer::Client)?;
        let names: Vec<_> = request.topics.iter().map(|(topic, _)| topic).collect();
        let routes = self.route(Direction::Produce, &names).await?;
        let is_untouched = request.topics.iter().zip(&routes).all(
            |((_, partitions), route)| matches!(route, Route::Plain(name) if !self.has_inherited(name, partitions)),
        );
        match (is_untouched, request.acks) {
            (true, 0) => self.uplink.outlet.send(&request.unchanged()).await,
            (true, _) => self.uplink.forward(&request.unchanged(), Pending::Relay(call)).await,
            (false, _) => Box::pin(self.rewrite_produce(call, frame, request, routes)).await,
        }
    }

    async fn rewrite_produce(&mut self, call: Call, frame: Held, mut request: Request, routes: Vec<Route>) -> Flow {
        let mut work = Work::new(&self.listener.proxy, frame, request.client_id.clone());
        work.persistent = request.acks == 0;
        let requested = std::mem::take(&mut request.topics);
        let quirks = ProducerQuirks::of(&self.session.software_name);
        let mut producing =
            Producing { request, work, quirks, throttle_time: 0, record_errors_left: MAX_RECORD_ERRORS };

        let mut topics = Vec::new();
        for ((topic, partitions), route) in requested.into_iter().zip(routes) {
            let chain = match route {
                Route::Through(chain) => Ok(Some(chain)),
                Route::Plain(name) => Ok(self.has_inherited(&name, &partitions).then(|| Arc::new(Chain::empty(name)))),
                Route::Unknown(error) => Err(error),
            };
            if producing.request.is_transactional
                && call.version > NEWEST_PRODUCE_FOR_DROPPING
                && matches!(&chain, Ok(Some(chain)) if chain.can_drop())
            {
                let why =
                    "a pipeline can now drop this producer's records, which transactions v2 do not allow; restart it";
                return Err(Closed::Refused(why.to_owned()));
            }
            let slots = match chain {
                Ok(Some(chain)) => self.produce_topic(&mut producing, &topic, &chain, partitions).await?,
                Ok(None) => partitions
                    .into_iter()
                    .map(|data| Slot::forwarded(data.index, Forwarded::new(data.records)))
                    .collect(),
                Err(error) => partitions.iter().map(|data| Slot::error(data.index, error)).collect(),
            };
            topics.push((topic, slots));
        }
        // The login may have run out while diverted records were written.
        self.log_in_if_due().await?;
        self.forward_produce(producing, topics).await
    }

    async fn forward_produce(&mut self, producing: Producing<'_>, mut topics: ByTopic<Slot>) -> Flow {
        // `_work` holds the memory of the batches until they are sent.
        let Producing { request, work: _work, quirks, throttle_time, .. } = producing;
        if has_claims(&topics) && !self.listener.proxy.ledger.commit() {
            for slot in topics.iter_mut().flat_map(|(_, slots)| slots).filter(|slot| slot.claim.is_some()) {
                let Slot { claim, .. } = std::mem::replace(slot, Slot::later(slot.index, JOURNAL_FAILS));
                claim.map(|claim| claim.settle(Outcome::Unsent));
            }
        }
        let take_records = |slot: &mut Slot| match &mut slot.fate {
            Fate::Forward(forwarded) => {
                Some(PartitionData { index: slot.index, records: std::mem::take(&mut forwarded.records) })
            }
            Fate::Answer(_) => None,
        };
        let mut forwarded: ByTopic<_> = topics
            .iter_mut()
            .map(|(topic, slots)| (topic.clone(), slots.iter_mut().filter_map(take_records).collect()))
            .collect();
        forwarded.retain(|(_, partitions)| !partitions.is_empty());
        let (acks, is_forwarded) = (request.acks, !forwarded.is_empty());
        let refusal = topics.iter().flat_map(|(_, slots)| slots).find_map(Slot::refusal).filter(|_| acks == 0).cloned();
        let weight = topics.iter().flat_map(|(_, slots)| slots).map(Slot::weight).sum();
        if acks != 0 {
            let in_flight = InFlight { call: request.call, topics, is_forwarded, quirks, throttle_time };
            self.uplink.expect(Pending::Produce(Box::new(in_flight))).await?;
        }
        if is_forwarded {
            self.uplink.outlet.send(&request.with_topics(&forwarded)).await?;
        }
        self.uplink.pace(weight).await?;
        // Closing is the only way to tell such a client, and is what a broker does.
        refusal.map_or(Ok(()), |Answer { error, message, .. }| {
            Err(Closed::Refused(format!(
                "a batch sent with acks=0 was refused with error {error}: {}",
                message.unwrap_or_default()
            )))
        })
    }

    /// Whether a producer in these batches was renumbered or split under a config that had a pipeline for it.
    fn has_inherited(&self, topic: &Arc<str>, partitions: &[PartitionData]) -> bool {
        let proxy = &self.listener.proxy;
        let is_journalled = |key: Key| proxy.ledger.with(|table, _| table.get(&key).is_some_and(Stream::is_journalled));
        let key_of = |data: &PartitionData| Some(key(Batch::producer_id(&data.records)?, topic, data.index));
        proxy.inherits_producers && partitions.iter().filter_map(key_of).any(is_journalled)
    }

    fn is_still_renumbered(&self, key: &Key) -> bool {
        let proxy = &self.listener.proxy;
        proxy.inherits_producers && proxy.ledger.with(|table, _| table.renumbered(key).is_some())
    }

    async fn produce_topic(
        &mut self,
        producing: &mut Producing<'_>,
        topic: &TopicRef,
        chain: &Arc<Chain>,
        partitions: Vec<PartitionData>,
    ) -> Flow<Vec<Slot>> {
        // Ids are not authenticated, and weir has rights in Kafka and the registry that the client may lack.
        let highest = partitions.iter().map(|data| data.index).max().unwrap_or(0);
        let is_renumbered = chain.can_drop() || self.has_inherited(&chain.topic, &partitions);
        let existing = match self.writable_partitions(&chain.topic, highest, is_renumbered).await? {
            Ok(count) if is_renumbered => 0..count,
            Err(error) if is_renumbered || error == code::TOPIC_AUTHORIZATION_FAILED => {
                return Ok(partitions.iter().map(|data| Slot::error(data.index, error)).collect());
            }
            // Every batch that passes then reaches the broker, which says what else is wrong.
            _ => 0..i32::MAX,
        };
        let (mut slots, mut jobs) = (Vec::new(), Vec::new());
        for PartitionData { index, records } in partitions {
            match single_batch(records) {
                _ if !existing.contains(&index) => slots.push(Slot::error(index, code::UNKNOWN_TOPIC_OR_PARTITION)),
                Ok(batch) => jobs.push(BatchInput::new(batch, index, Mode::Produce)),
                Err((error, message)) => slots.push(Slot::answered(Answer::new(index, error).with_message(message))),
            }
        }
        let mut results = producing.work.rewrite(chain, &jobs).await?.into_iter();
        for BatchInput { batch, partition: index, .. } in jobs {
            let header = batch.header;
            let judged = Judged::new(Target { topic, chain, index }, batch, results.next());
            let slot = self.admit(producing, judged).await?;
            slots.push(Slot { transactional: header.is_transactional().then_some(header.producer), ..slot });
        }
        Ok(slots)
    }
}

fn has_claims(topics: &ByTopic<Slot>) -> bool {
    topics.iter().flat_map(|(_, slots)| slots).any(|slot| slot.claim.is_some())
}

fn key(producer_id: i64, topic: &Arc<str>, partition: i32) -> Key {
    Key { producer_id, topic: topic.clone(), partition }
}

/// Checks what a broker would, since a batch that is wholly dropped never reaches one.
fn single_batch(mut records: Bytes) -> Result<Batch, (i16, String)> {
    let invalid = |message: &str| Err((code::INVALID_RECORD, message.to_owned()));
    if records.is_empty() {
        return invalid("the partition has no batch");
    }
    let batch = Batch::split_off(&mut records).map_err(|error| (batch_error_code(error), error.to_string()))?;
    let header = &batch.header;
    match () {
        () if !records.is_empty() => invalid("a partition takes exactly one batch"),
        () if header.is_control() => invalid("clients may not write control batches"),
        () if header.count < 1 || header.last_offset_delta != header.count - 1 => {
            invalid("the batch's count does not match its offsets")
        }
        () if header.is_idempotent() && header.base_sequence < 0 => {
            invalid("the batch has a producer id, but no sequence")
        }
        () => Ok(batch),
    }
}

fn batch_error_code(error: BatchError) -> i16 {
    match error {
        BatchError::CutOff | BatchError::Checksum => code::CORRUPT_MESSAGE,
        // Java then splits the batch and sends the parts.
        BatchError::TooLarge | BatchError::TooManyRecords => code::MESSAGE_TOO_LARGE,
        BatchError::OldFormat | BatchError::UnknownCodec | BatchError::Compression | BatchError::Records => {
            code::INVALID_RECORD
        }
    }
}

//! Sequence numbers of idempotent and transactional batches that lose records or are split. No I/O.
//!
//! A broker wants sequence numbers with no gaps, and takes a range that it has seen for a
//! duplicate without comparing contents. So a range must never stand for two different writes,
//! and a retry must get the range that it had before.

mod holdback;
mod parts;
mod probe;
mod stream;
mod untouched;

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

pub use holdback::Holdback;
pub use parts::{NextPart, PartEvent, Progress};
pub use stream::{Entry, Numbering, Stream};
pub use untouched::Passage;

use crate::wire::code;
use crate::wire::producers::{Identity, ProducerState};

/// One producer's batches for one partition, over all connections.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub producer_id: i64,
    pub topic: Arc<str>,
    pub partition: i32,
}

/// A batch as the client sent it, and what the pipelines made of it.
#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    pub connection: u64,
    pub epoch: i16,
    pub transactional: bool,
    pub first: i32,
    pub count: i32,
    /// A digest of the records: franz-go and kafkajs reuse a failed range for other records.
    pub content: u64,
    pub verdict: Verdict,
    /// Whether what is kept may be too large for one batch.
    pub needs_parts: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Keep(Selection),
    /// The batch is refused for good.
    Refuse,
    /// There is no verdict yet, as when the registry is down.
    Later,
    /// The batch was not even read, so there is no telling whether it is a retry.
    Unread,
}

/// Which records of a batch are kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Selection {
    pub kept: i32,
    pub digest: u64,
}

impl Selection {
    /// `left_out` has the indexes of the client's records that are not kept.
    pub fn new(kept: i32, left_out: &[u32]) -> Self {
        let indexes: Vec<u8> = left_out.iter().flat_map(|index| index.to_be_bytes()).collect();
        Self { kept, digest: xxhash_rust::xxh3::xxh3_64(&indexes) }
    }

    pub fn all(count: i32) -> Self {
        Self::new(count, &[])
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    /// Forward the kept records under this identity and first sequence.
    Forward(Ticket, Identity, i32),
    /// Write the kept records in parts, as [`Table::advance_part`] says.
    Split(Ticket),
    /// Nothing is kept. The ticket gives the answer when its turn comes.
    Absorb(Ticket),
    /// The batch was written before. The ticket gives the answer when its turn comes.
    Replay(Ticket),
    Answer(i16),
    /// It is this batch's turn, so give the pipelines' refusal.
    GiveVerdict,
    /// Ask again once this connection's earlier requests are answered.
    Wait,
    /// Get a producer id from the broker, and call [`Table::assign`].
    NeedIdentity,
    /// Ask the broker what it knows of this transactional producer, and call [`Table::resume`].
    NeedState,
    /// The log may differ from what this transactional producer was told.
    MustAbort,
}

/// An admitted batch whose outcome is still to be given to [`Table::settle`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ticket {
    serial: u64,
    connection: u64,
    /// Whether an earlier batch was unresolved when this one went out.
    behind: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Broker {
        error: i16,
        base_offset: i64,
    },
    /// The turn has come of a batch that the broker was not asked to write.
    Local,
    /// It was admitted, but then not forwarded.
    Unsent,
    /// The connection ended first.
    Lost,
}

/// The base offset to acknowledge (-1 for none), or the error to give.
pub type Settled = Result<i64, i16>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resumption {
    Resumed,
    /// Part of a transaction was written under a numbering that is lost.
    MustAbort,
    Answer(i16),
}

/// Why a stream's numbering began anew. Batches in flight may then be written twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    UnknownProducer,
    /// The client gave up on, or the pipelines now judge otherwise, a batch that may be written.
    Abandoned,
    /// The broker does not expect the sequence that weir does.
    OutOfStep,
}

/// What the table's owner has yet to journal and count.
#[derive(Default)]
pub struct Changes {
    pub dirty: HashSet<Key>,
    pub resets: Vec<Reset>,
    /// How many producers that were in the journal were forgotten to make room.
    pub evicted: usize,
}

struct Producer {
    /// The epoch that this process saw the broker hand out. Nothing was written in it before.
    born: Option<i16>,
    streams: HashMap<(Arc<str>, i32), Stream>,
    last_used: Instant,
}

pub struct Table {
    producers: HashMap<i64, Producer>,
    /// The streams, with a producer that has none counting as one.
    size: usize,
    capacity: usize,
    serials: u64,
    pub changes: Changes,
}

impl Ticket {
    pub fn is_behind(&self) -> bool {
        self.behind
    }
}

impl Key {
    fn place(&self) -> (Arc<str>, i32) {
        (self.topic.clone(), self.partition)
    }
}

impl Producer {
    fn weight(&self) -> usize {
        self.streams.len().max(1)
    }

    fn is_journalled(&self) -> bool {
        self.streams.values().any(Stream::is_journalled)
    }
}

impl Table {
    pub fn new(capacity: usize) -> Self {
        Self { producers: HashMap::new(), size: 0, capacity, serials: 0, changes: Changes::default() }
    }

    pub fn get(&self, key: &Key) -> Option<&Stream> {
        self.producers.get(&key.producer_id)?.streams.get(&key.place())
    }

    fn get_mut(&mut self, key: &Key) -> Option<&mut Stream> {
        self.producers.get_mut(&key.producer_id)?.streams.get_mut(&key.place())
    }

    /// The streams that belong in the journal.
    pub fn streams(&self) -> impl Iterator<Item = (Key, &Stream)> {
        self.producers.iter().flat_map(|(id, producer)| {
            producer.streams.iter().filter(|(_, stream)| stream.is_journalled()).map(|((topic, partition), stream)| {
                (Key { producer_id: *id, topic: topic.clone(), partition: *partition }, stream)
            })
        })
    }

    /// Puts in a stream from the journal.
    pub fn restore(&mut self, key: &Key, mut stream: Stream, now: Instant) {
        for entry in &mut stream.batches {
            self.serials += 1;
            entry.serial = self.serials;
        }
        self.insert(key, stream, now);
    }

    /// Notes that the broker gave a client this identity. What is remembered of it is then from an
    /// earlier cluster that counted its ids from 0 too, and would pass new batches off as retries.
    pub fn issued(&mut self, identity: Identity, now: Instant) {
        let mut stale = Vec::new();
        self.edit(identity.id, now, |producer| {
            producer.born = Some(identity.epoch);
            let removed = producer.streams.extract_if(|_, stream| stream.epoch >= identity.epoch);
            stale.extend(removed.filter(|(_, stream)| stream.is_journalled()).map(|(place, _)| place));
        });
        self.changes.dirty.extend(stale.into_iter().map(|(topic, partition)| Key {
            producer_id: identity.id,
            topic,
            partition,
        }));
    }

    pub fn admit(&mut self, key: &Key, arrival: &Arrival, now: Instant) -> Decision {
        match self.renumbered(key).map(|stream| stream.epoch) {
            Some(epoch) if epoch > arrival.epoch => return Decision::Answer(code::INVALID_PRODUCER_EPOCH),
            Some(epoch) if epoch == arrival.epoch => {}
            _ => match self.begin(key, arrival) {
                Some(stream) => self.insert(key, stream, now),
                None => return Decision::NeedState,
            },
        }
        self.serials += 1;
        let Some(producer) = self.producers.get_mut(&key.producer_id) else { return Decision::Answer(code::TRY_AGAIN) };
        producer.last_used = now;
        let Some(stream) = producer.streams.get_mut(&key.place()) else { return Decision::Answer(code::TRY_AGAIN) };
        let decision = stream.admit(arrival, self.serials, now, &mut self.changes.resets);
        match decision {
            Decision::NeedState => self.forget(key, now),
            Decision::Forward(..) | Decision::Absorb(_) | Decision::MustAbort => {
                self.changes.dirty.insert(key.clone());
            }
            _ => {}
        }
        decision
    }

    pub fn renumbered(&self, key: &Key) -> Option<&Stream> {
        self.get(key).filter(|stream| stream.is_renumbered())
    }

    /// [`Self::admit`] for a producer that is not renumbered. For a batch that needs parts, the
    /// connection's earlier requests must have their responses.
    pub fn pass(&mut self, key: &Key, arrival: &Arrival, now: Instant) -> Passage {
        self.serials += 1;
        let serial = self.serials;
        match self.untouched(key, arrival.epoch, now) {
            Some(stream) => stream.pass(arrival, serial),
            None if arrival.needs_parts => Passage::Answer(code::INVALID_PRODUCER_EPOCH),
            None => Passage::Forward,
        }
    }

    /// Notes the success of a batch for which [`Self::pass`] gave [`Passage::Forward`].
    pub fn note_written(&mut self, key: &Key, arrival: &Arrival, base_offset: i64, now: Instant) {
        if let Some(stream) = self.untouched(key, arrival.epoch, now) {
            stream.note_written(arrival, base_offset);
        }
    }

    /// The untouched stream of an epoch, begun if need be. `None` if the producer has moved on from that.
    fn untouched(&mut self, key: &Key, epoch: i16, now: Instant) -> Option<&mut Stream> {
        if self.get(key).is_none_or(|stream| stream.epoch < epoch && !stream.is_renumbered()) {
            let identity = Identity { id: key.producer_id, epoch };
            self.insert(key, Stream::new(Numbering::Untouched, epoch, Some(identity)), now);
        }
        let producer = self.producers.get_mut(&key.producer_id)?;
        producer.last_used = now;
        producer.streams.get_mut(&key.place()).filter(|stream| stream.epoch == epoch && !stream.is_renumbered())
    }

    /// Notes an event of a batch that is written in parts. `None` if the client must send that again.
    pub fn advance_part(&mut self, key: &Key, ticket: Ticket, event: PartEvent, now: Instant) -> Option<NextPart> {
        let stream = self.producers.get_mut(&key.producer_id)?.streams.get_mut(&key.place())?;
        let next = stream.advance_part(ticket, event, now, &mut self.changes.resets);
        self.changes.dirty.insert(key.clone());
        next
    }

    /// The stream for an epoch that is new here. `None` if only the broker can say where it stands.
    fn begin(&self, key: &Key, arrival: &Arrival) -> Option<Stream> {
        let earlier = self.get(key);
        let was_born =
            self.producers.get(&key.producer_id).is_some_and(|producer| producer.born == Some(arrival.epoch));
        // A stream of this same epoch was untouched until a reload, and has written.
        let is_new = earlier.map_or(was_born, |earlier| earlier.epoch < arrival.epoch);
        if arrival.transactional {
            let identity = Identity { id: key.producer_id, epoch: arrival.epoch };
            return (is_new && arrival.first == 0).then(|| Stream::in_place(identity, 0));
        }
        // The next epoch upstream fences whatever the last one still has in flight.
        let mut stream = Stream::new(Numbering::Borrowed, arrival.epoch, earlier.and_then(Stream::next_identity));
        stream.next_client = is_new.then_some(0);
        // A broker lets a producer that it does not know start anywhere, but no new epoch.
        stream.seen_until = stream.next_client.filter(|_| earlier.is_some());
        Some(stream)
    }

    /// Answers [`Decision::NeedIdentity`].
    pub fn assign(&mut self, key: &Key, identity: Identity) {
        if let Some(stream) = self.get_mut(key) {
            stream.upstream.get_or_insert(identity);
        }
    }

    /// Answers [`Decision::NeedState`].
    pub fn resume(&mut self, key: &Key, epoch: i16, known: Option<ProducerState>, now: Instant) -> Resumption {
        let next = match known {
            // Another connection has asked meanwhile, and may have written since.
            _ if self.renumbered(key).is_some_and(|stream| stream.epoch >= epoch) => return Resumption::Resumed,
            Some(known) if known.epoch > epoch => return Resumption::Answer(code::INVALID_PRODUCER_EPOCH),
            Some(known) if known.epoch == epoch && known.in_transaction => return Resumption::MustAbort,
            Some(known) if known.epoch == epoch => advance(known.last_sequence, 1),
            _ => 0,
        };
        self.insert(key, Stream::in_place(Identity { id: key.producer_id, epoch }, next), now);
        Resumption::Resumed
    }

    pub fn settle(&mut self, key: &Key, ticket: Ticket, outcome: Outcome, now: Instant) -> Settled {
        let stream =
            self.producers.get_mut(&key.producer_id).and_then(|producer| producer.streams.get_mut(&key.place()));
        let Some(stream) = stream else { return stream::settle_forgotten(ticket, outcome) };
        let settled = stream.settle(ticket, outcome, now, &mut self.changes.resets);
        if settled.is_ok() || stream.must_abort {
            self.changes.dirty.insert(key.clone());
        }
        settled
    }

    fn forget(&mut self, key: &Key, now: Instant) {
        self.changes.dirty.insert(key.clone());
        self.edit(key.producer_id, now, |producer| {
            producer.born = None;
            producer.streams.remove(&key.place());
        });
    }

    fn insert(&mut self, key: &Key, stream: Stream, now: Instant) {
        self.edit(key.producer_id, now, |producer| drop(producer.streams.insert(key.place(), stream)));
    }

    fn edit(&mut self, producer_id: i64, now: Instant, change: impl FnOnce(&mut Producer)) {
        if self.size >= self.capacity {
            self.evict();
        }
        let producer = self.producers.entry(producer_id).or_insert_with(|| {
            self.size += 1;
            Producer { born: None, streams: HashMap::new(), last_used: now }
        });
        self.size -= producer.weight();
        change(producer);
        producer.last_used = now;
        self.size += producer.weight();
    }

    /// Forgets a tenth of the table: first the producers whose retries a broker recognises, then the quietest.
    fn evict(&mut self) {
        let rank = |(id, producer): (&i64, &Producer)| (producer.is_journalled(), producer.last_used, *id);
        let mut ranked: Vec<_> = self.producers.iter().map(rank).collect();
        ranked.sort_unstable();
        for (is_journalled, _, producer_id) in ranked {
            if self.size < self.capacity - self.capacity / 10 {
                break;
            }
            let Some(producer) = self.producers.remove(&producer_id) else { continue };
            self.size -= producer.weight();
            if !is_journalled {
                continue;
            }
            self.changes.evicted += 1;
            self.changes.dirty.extend(producer.streams.into_keys().map(|(topic, partition)| Key {
                producer_id,
                topic,
                partition,
            }));
        }
    }
}

/// Sequence numbers wrap from 2^31 - 1 to 0.
fn advance(sequence: i32, count: i32) -> i32 {
    sequence.wrapping_add(count) & i32::MAX
}

/// Whether `one` is older, by the shorter way round.
fn precedes(one: i32, other: i32) -> bool {
    (1..1 << 30).contains(&(other.wrapping_sub(one) & i32::MAX))
}

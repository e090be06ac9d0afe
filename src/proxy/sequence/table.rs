//! The sequences of all producers, bounded in number.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use super::partition::{Numbering, PartitionSequence, settle_forgotten};
use super::parts::{NextPart, PartEvent};
use super::untouched::PassDecision;
use super::{Decision, IncomingBatch, Key, Outcome, Reset, Resumption, Settled, Ticket, advance};
use crate::wire::batch::ProducerIdAndEpoch;
use crate::wire::code;
use crate::wire::describe_producers::ProducerState;

/// What the table's owner has yet to journal and count.
#[derive(Default)]
pub struct Changes {
    pub dirty: HashSet<Key>,
    pub resets: Vec<Reset>,
    /// How many producers that were in the journal were forgotten to stay within the capacity.
    pub evicted: usize,
}

struct Producer {
    /// The epoch that this process saw the broker hand out. Nothing was written in it before.
    issued_epoch: Option<i16>,
    sequences: HashMap<(Arc<str>, i32), PartitionSequence>,
    last_used: Instant,
}

pub struct SequenceTable {
    producers: HashMap<i64, Producer>,
    /// The number of sequences, with a producer that has none counting as one.
    size: usize,
    capacity: usize,
    serials: u64,
    pub changes: Changes,
}

impl Producer {
    fn size(&self) -> usize {
        self.sequences.len().max(1)
    }

    fn is_journalled(&self) -> bool {
        self.sequences.values().any(PartitionSequence::is_journalled)
    }
}

impl SequenceTable {
    pub fn new(capacity: usize) -> Self {
        Self { producers: HashMap::new(), size: 0, capacity, serials: 0, changes: Changes::default() }
    }

    pub fn get(&self, key: &Key) -> Option<&PartitionSequence> {
        self.producers.get(&key.producer_id)?.sequences.get(&key.topic_partition())
    }

    pub(super) fn get_mut(&mut self, key: &Key) -> Option<&mut PartitionSequence> {
        self.producers.get_mut(&key.producer_id)?.sequences.get_mut(&key.topic_partition())
    }

    /// Returns the sequences that belong in the journal.
    pub fn sequences(&self) -> impl Iterator<Item = (Key, &PartitionSequence)> {
        self.producers.iter().flat_map(|(id, producer)| {
            producer.sequences.iter().filter(|(_, sequence)| sequence.is_journalled()).map(
                |((topic, partition), sequence)| {
                    (Key { producer_id: *id, topic: topic.clone(), partition: *partition }, sequence)
                },
            )
        })
    }

    /// Inserts a sequence from the journal.
    pub fn restore(&mut self, key: &Key, mut sequence: PartitionSequence, now: Instant) {
        for entry in &mut sequence.batches {
            self.serials += 1;
            entry.serial = self.serials;
        }
        self.insert(key, sequence, now);
    }

    /// Notes that the broker gave a client this identity. What is remembered of it is then from an
    /// earlier cluster that counted its ids from 0 too, and would pass new batches off as retries.
    pub fn issued(&mut self, identity: ProducerIdAndEpoch, now: Instant) {
        let mut stale = Vec::new();
        self.edit(identity.id, now, |producer| {
            producer.issued_epoch = Some(identity.epoch);
            let removed = producer.sequences.extract_if(|_, sequence| sequence.epoch >= identity.epoch);
            stale.extend(
                removed.filter(|(_, sequence)| sequence.is_journalled()).map(|(topic_partition, _)| topic_partition),
            );
        });
        for (topic, partition) in stale {
            self.changes.dirty.insert(Key { producer_id: identity.id, topic, partition });
        }
    }

    /// Decides what to do with a batch of a producer that is renumbered.
    pub fn admit(&mut self, key: &Key, incoming: &IncomingBatch, now: Instant) -> Decision {
        match self.renumbered(key).map(|sequence| sequence.epoch) {
            Some(epoch) if epoch > incoming.epoch => return Decision::Error(code::INVALID_PRODUCER_EPOCH),
            Some(epoch) if epoch == incoming.epoch => {}
            _ => match self.begin(key, incoming) {
                Some(sequence) => self.insert(key, sequence, now),
                None => return Decision::NeedState,
            },
        }
        self.serials += 1;
        let Some(producer) = self.producers.get_mut(&key.producer_id) else { return Decision::Error(code::TRY_AGAIN) };
        producer.last_used = now;
        let Some(sequence) = producer.sequences.get_mut(&key.topic_partition()) else {
            return Decision::Error(code::TRY_AGAIN);
        };
        let decision = sequence.admit(incoming, self.serials, now, &mut self.changes.resets);
        match decision {
            Decision::NeedState => self.forget(key, now),
            Decision::Forward(..) | Decision::Absorb(_) | Decision::MustAbort => {
                self.changes.dirty.insert(key.clone());
            }
            _ => {}
        }
        decision
    }

    pub fn renumbered(&self, key: &Key) -> Option<&PartitionSequence> {
        self.get(key).filter(|sequence| sequence.is_renumbered())
    }

    /// Decides what to do with a batch of a producer that is not renumbered. For a batch that needs parts, the
    /// connection's earlier requests must have their responses.
    pub fn pass(&mut self, key: &Key, incoming: &IncomingBatch, now: Instant) -> PassDecision {
        self.serials += 1;
        let serial = self.serials;
        match self.untouched(key, incoming.epoch, now) {
            Some(sequence) => sequence.pass(incoming, serial),
            None if incoming.needs_parts => PassDecision::Error(code::INVALID_PRODUCER_EPOCH),
            None => PassDecision::Forward,
        }
    }

    /// Notes the success of a batch for which [`Self::pass`] gave [`PassDecision::Forward`].
    pub fn note_written(&mut self, key: &Key, incoming: &IncomingBatch, base_offset: i64, now: Instant) {
        if let Some(sequence) = self.untouched(key, incoming.epoch, now) {
            sequence.note_written(incoming, base_offset);
        }
    }

    /// Returns the untouched sequence of an epoch, begun if need be, or `None` if the producer has moved on from that.
    fn untouched(&mut self, key: &Key, epoch: i16, now: Instant) -> Option<&mut PartitionSequence> {
        if self.get(key).is_none_or(|sequence| sequence.epoch < epoch && !sequence.is_renumbered()) {
            let identity = ProducerIdAndEpoch { id: key.producer_id, epoch };
            self.insert(key, PartitionSequence::new(Numbering::Untouched, epoch, Some(identity)), now);
        }
        let producer = self.producers.get_mut(&key.producer_id)?;
        producer.last_used = now;
        producer
            .sequences
            .get_mut(&key.topic_partition())
            .filter(|sequence| sequence.epoch == epoch && !sequence.is_renumbered())
    }

    /// Notes an event of a batch that is written in parts. Returns `None` if the client must send that batch again.
    pub fn advance_part(&mut self, key: &Key, ticket: Ticket, event: PartEvent, now: Instant) -> Option<NextPart> {
        let sequence = self.producers.get_mut(&key.producer_id)?.sequences.get_mut(&key.topic_partition())?;
        let next = sequence.advance_part(ticket, event, now, &mut self.changes.resets);
        self.changes.dirty.insert(key.clone());
        next
    }

    /// Returns the sequence for an epoch that is new here, or `None` if only the broker can say where it stands.
    fn begin(&self, key: &Key, incoming: &IncomingBatch) -> Option<PartitionSequence> {
        let earlier = self.get(key);
        let was_issued =
            self.producers.get(&key.producer_id).is_some_and(|producer| producer.issued_epoch == Some(incoming.epoch));
        // A sequence of this same epoch was untouched until a reload, and has written.
        let is_new = earlier.map_or(was_issued, |earlier| earlier.epoch < incoming.epoch);
        if incoming.transactional {
            let identity = ProducerIdAndEpoch { id: key.producer_id, epoch: incoming.epoch };
            return (is_new && incoming.first == 0).then(|| PartitionSequence::in_place(identity, 0));
        }
        // The next epoch upstream fences whatever the last one still has in flight.
        let mut sequence = PartitionSequence::new(
            Numbering::Borrowed,
            incoming.epoch,
            earlier.and_then(PartitionSequence::next_identity),
        );
        sequence.next_client = is_new.then_some(0);
        // A broker lets a producer that it does not know start anywhere, but no new epoch.
        sequence.seen_until = sequence.next_client.filter(|_| earlier.is_some());
        Some(sequence)
    }

    /// Supplies the producer id for [`Decision::NeedIdentity`].
    pub fn assign(&mut self, key: &Key, identity: ProducerIdAndEpoch) {
        if let Some(sequence) = self.get_mut(key) {
            sequence.upstream.get_or_insert(identity);
        }
    }

    /// Supplies the broker's state of the producer for [`Decision::NeedState`].
    pub fn resume(&mut self, key: &Key, epoch: i16, known: Option<ProducerState>, now: Instant) -> Resumption {
        let next = match known {
            // Another connection has resumed it meanwhile, and may have written since.
            _ if self.renumbered(key).is_some_and(|sequence| sequence.epoch >= epoch) => return Resumption::Resumed,
            Some(known) if known.epoch > epoch => return Resumption::Error(code::INVALID_PRODUCER_EPOCH),
            Some(known) if known.epoch == epoch && known.in_transaction => return Resumption::MustAbort,
            Some(known) if known.epoch == epoch => advance(known.last_sequence, 1),
            _ => 0,
        };
        self.insert(key, PartitionSequence::in_place(ProducerIdAndEpoch { id: key.producer_id, epoch }, next), now);
        Resumption::Resumed
    }

    /// Records an admitted batch's outcome, and returns what to tell the client.
    pub fn settle(&mut self, key: &Key, ticket: Ticket, outcome: Outcome, now: Instant) -> Settled {
        let sequence = self
            .producers
            .get_mut(&key.producer_id)
            .and_then(|producer| producer.sequences.get_mut(&key.topic_partition()));
        let Some(sequence) = sequence else { return settle_forgotten(ticket, outcome) };
        let settled = sequence.settle(ticket, outcome, now, &mut self.changes.resets);
        if settled.is_ok() || sequence.must_abort {
            self.changes.dirty.insert(key.clone());
        }
        settled
    }

    fn forget(&mut self, key: &Key, now: Instant) {
        self.changes.dirty.insert(key.clone());
        self.edit(key.producer_id, now, |producer| {
            producer.issued_epoch = None;
            producer.sequences.remove(&key.topic_partition());
        });
    }

    fn insert(&mut self, key: &Key, sequence: PartitionSequence, now: Instant) {
        self.edit(key.producer_id, now, |producer| {
            producer.sequences.insert(key.topic_partition(), sequence);
        });
    }

    fn edit(&mut self, producer_id: i64, now: Instant, change: impl FnOnce(&mut Producer)) {
        if self.size >= self.capacity {
            self.evict();
        }
        let producer = self.producers.entry(producer_id).or_insert_with(|| {
            self.size += 1;
            Producer { issued_epoch: None, sequences: HashMap::new(), last_used: now }
        });
        self.size -= producer.size();
        change(producer);
        producer.last_used = now;
        self.size += producer.size();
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
            self.size -= producer.size();
            if !is_journalled {
                continue;
            }
            self.changes.evicted += 1;
            for (topic, partition) in producer.sequences.into_keys() {
                self.changes.dirty.insert(Key { producer_id, topic, partition });
            }
        }
    }
}

//! One partition that a slot reads: its position, and whether it is open, paused or stalled.

use std::time::{Duration, Instant};

use tracing::warn;

use super::alignment::ReadAhead;
use super::context::SourceContext;
use super::end_offsets::EndOffset;
use super::reader::SourceReader;
use crate::clock::now;
use crate::config::SourceConfig;
use crate::kafka::{ClientError, ClientErrorKind};
use crate::store::Store;
use crate::store::encoding::CorruptState;
use crate::topology::state::position::Position;
use crate::topology::state::watermark::{NEVER, Progress};
use crate::wire::TopicId;

/// The age up to which a sample of a partition's end offset can show that it is idle.
const MAX_END_OFFSET_AGE: Duration = Duration::from_secs(5);

/// A partition that is paused for the other inputs of a join for longer than this shows as stalled.
const MAX_QUIET_PAUSE: Duration = Duration::from_secs(60);

pub(super) const OFFSETS_TIMEOUT: Duration = Duration::from_secs(1);
pub const RETRY_SOON: Duration = Duration::from_secs(1);
pub const RETRY_LATER: Duration = Duration::from_secs(10);

pub struct InputPartition {
    /// The index among the plan's sources, or `None` for the shuffle.
    pub source: Option<usize>,
    pub topic: String,
    pub index: i32,
    /// The offset of the next record to read, once the partition's start is known.
    pub next_offset: Option<i64>,
    pub stream_time: i64,
    shrunk_to: Option<i64>,
    topic_id: Option<TopicId>,
    /// Whether the topic of this name now has another id.
    is_recreated: bool,
    /// The time to assign the partition again, if it is not being read.
    pub(super) closed_until: Option<Instant>,
    pub read_ahead: ReadAhead,
    /// The time since which the partition waits for the other inputs of a join.
    pub(super) paused_since: Option<Instant>,
    /// The time since which the partition waits for a table.
    pub(super) held_since: Option<Instant>,
    /// For a table: the end offset that is being read up to, and when the last one that was reached was requested.
    next_end: Option<EndOffset>,
    read_as_of: Option<Instant>,
    stall: Option<PartitionStall>,
    last_record_at: Instant,
    /// The offset that was last committed to the consumer group.
    pub(super) group_offset: Option<i64>,
}

struct PartitionStall {
    reason: String,
    /// Whether the partition could not be opened. Any other stall outlasts opening it.
    is_open_error: bool,
}

impl InputPartition {
    /// Makes a closed partition, at its stored position if it has one.
    pub(super) fn load(source: Option<usize>, topic: &str, index: i32, store: &Store) -> Result<Self, CorruptState> {
        let stored = store.get(&Position::key(topic, index)).as_deref().map(Position::read).transpose()?;
        let stored = stored.as_ref();
        Ok(Self {
            source,
            topic: topic.to_owned(),
            index,
            next_offset: stored.map(|stored| stored.next_offset),
            stream_time: stored.map_or(NEVER, |stored| stored.stream_time),
            shrunk_to: stored.and_then(|stored| stored.shrunk_to),
            topic_id: stored.and_then(|stored| stored.topic_id),
            is_recreated: false,
            closed_until: Some(Instant::now()),
            read_ahead: ReadAhead::default(),
            paused_since: None,
            held_since: None,
            next_end: None,
            read_as_of: None,
            stall: None,
            last_record_at: Instant::now(),
            group_offset: None,
        })
    }

    /// Puts the position into the store, if it is known.
    pub(super) fn save(&self, store: &mut Store) {
        let Some(next_offset) = self.next_offset else { return };
        let Self { stream_time, shrunk_to, topic_id, .. } = *self;
        let position = Position { next_offset, stream_time, shrunk_to, topic_id };
        store.put(&Position::key(&self.topic, self.index), Some(&position.encoded()));
    }

    pub fn is_open(&self) -> bool {
        self.closed_until.is_none()
    }

    /// Returns whether records of the topic with this id continue those that were read. If not, opening the
    /// partition again finds a gap.
    pub fn check_topic_id(&mut self, fetched: Option<TopicId>) -> bool {
        self.topic_id = self.topic_id.or(fetched);
        self.is_recreated = fetched.is_some() && fetched != self.topic_id;
        !self.is_recreated
    }

    /// Records that all records before `next_offset` have been processed.
    pub fn advance(&mut self, next_offset: i64) {
        self.next_offset = Some(next_offset);
        self.stall = None;
        self.last_record_at = Instant::now();
    }

    /// Stops reading the partition. It is read again from `next_offset` after `delay`.
    pub fn close(&mut self, reader: &mut SourceReader, delay: Duration) {
        if self.is_open() {
            reader.unassign(&self.topic, self.index);
        }
        self.closed_until = Some(Instant::now() + delay);
    }

    pub fn stall_reason(&self) -> Option<&str> {
        self.stall.as_ref().map(|stall| stall.reason.as_str())
    }

    /// Marks the partition as stalled, and logs the reason if it is new.
    pub fn stall(&mut self, context: &SourceContext, reason: String) {
        self.set_stall(context, PartitionStall { reason, is_open_error: false });
    }

    fn set_stall(&mut self, context: &SourceContext, stall: PartitionStall) {
        if self.stall_reason() != Some(&stall.reason) {
            let topology = context.topology_name();
            warn!(topology, topic = self.topic, partition = self.index, "a partition is stalled: {}", stall.reason);
        }
        self.stall = Some(stall);
    }

    fn config<'a>(&self, context: &SourceContext<'a>) -> Option<&'a SourceConfig> {
        let plan = context.plan;
        plan.config.nodes[plan.sources[self.source?].node].source()
    }

    /// Assigns the partition, or stalls it and sets a time for the next try.
    pub(super) fn open(&mut self, reader: &mut SourceReader, context: &SourceContext) {
        let Err(cause) = self.try_open(reader, context) else {
            self.stall.take_if(|stall| stall.is_open_error);
            return;
        };
        self.set_stall(context, PartitionStall { reason: format!("it cannot be read: {cause}"), is_open_error: true });
        self.closed_until = Some(Instant::now() + RETRY_SOON);
        // librdkafka looks for a topic's new partitions only every five minutes.
        if cause.kind() == ClientErrorKind::UnknownPartition {
            reader.consumer.refresh_metadata(&self.topic, OFFSETS_TIMEOUT);
        }
    }

    fn try_open(&mut self, reader: &mut SourceReader, context: &SourceContext) -> Result<(), ClientError> {
        let offsets = reader.consumer.watermarks(&self.topic, self.index, OFFSETS_TIMEOUT)?;
        let is_added = context.manifest.partitions.get(&self.topic).is_some_and(|count| self.index >= *count);
        let starts_at_end = self.config(context).is_some_and(|source| source.starts_at_end) && !is_added;
        let mut next_offset = self.next_offset.unwrap_or(match self.source {
            None => 0,
            Some(_) if starts_at_end => offsets.end,
            Some(_) => offsets.start,
        });
        if next_offset > offsets.end {
            self.shrunk_to.get_or_insert(offsets.end);
        }
        let has_other_records = self.is_recreated || self.shrunk_to.is_some();
        if next_offset < offsets.start || has_other_records {
            if !self.skip_gap(context, next_offset, offsets.start) {
                self.closed_until = Some(Instant::now() + RETRY_LATER);
                return Ok(());
            }
            next_offset = offsets.start;
        }
        reader.assign(&self.topic, self.index, next_offset)?;
        self.next_offset = Some(next_offset);
        self.shrunk_to = None;
        self.closed_until = None;
        Ok(())
    }

    /// Counts a gap at `next_offset`, and applies `on_offset_gap`. Returns false if that stalls the partition.
    fn skip_gap(&mut self, context: &SourceContext, next_offset: i64, start: i64) -> bool {
        let topology = context.topology_name();
        let gap = match self.shrunk_to {
            None if self.is_recreated => {
                format!("offset {next_offset} is due, but the topic was deleted and made again")
            }
            None => format!("offsets {next_offset} to {} were deleted before they were read", start - 1),
            Some(end) => format!("offset {next_offset} is due, but the partition ends at {end}"),
        };
        let reason = match self.source {
            Some(_) => format!("{gap}; on_offset_gap = \"earliest\" goes on from its start"),
            None => format!("{gap}; the state is incomplete"),
        };
        if self.stall_reason() != Some(&reason) {
            context.metrics.topology_gaps.with_label_values(&[topology]).inc();
        }
        if !context.plan.config.skips_gaps || self.source.is_none() {
            self.stall(context, reason);
            return false;
        }
        warn!(topology, topic = self.topic, partition = self.index, "{gap}; going on from offset {start}");
        // The topic that is there now is read from its start, whichever it is.
        self.topic_id = None;
        self.is_recreated = false;
        true
    }

    /// Pauses the partition while more than `budget` bytes of it have been read beyond the alignment `watermark`.
    pub(super) fn pause_if_ahead(
        &mut self,
        reader: &mut SourceReader,
        context: &SourceContext,
        watermark: i64,
        budget: usize,
    ) {
        if self.read_ahead.bytes_beyond(watermark) <= budget {
            if self.paused_since.take().is_some() {
                self.stall = None;
            }
            return;
        }
        self.close(reader, Duration::ZERO);
        if self.paused_since.get_or_insert_with(Instant::now).elapsed() > MAX_QUIET_PAUSE {
            self.stall(context, "it is far ahead in event time, and waits for the other inputs of a join".to_owned());
        }
    }

    /// Stops reading the partition while it `is_held` for a table. It must know its start, which may be the latest offset.
    pub(super) fn hold(&mut self, reader: &mut SourceReader, context: &SourceContext, is_held: bool) {
        if !is_held {
            if self.held_since.take().is_some_and(|since| since.elapsed() > MAX_QUIET_PAUSE) {
                self.stall = None;
            }
        } else if self.next_offset.is_some() {
            self.close(reader, Duration::ZERO);
            if self.held_since.get_or_insert_with(Instant::now).elapsed() > MAX_QUIET_PAUSE {
                self.stall(
                    context,
                    "it waits until a table that it is joined with has been read to its end".to_owned(),
                );
            }
        }
    }

    /// Returns the time as of which the partition has been read to its end, if it is one of a table.
    pub(super) fn table_read_as_of(&mut self, context: &SourceContext) -> Option<i64> {
        self.config(context).filter(|source| source.is_table)?;
        let latest = context.end_offsets.get(&self.topic, self.index);
        // A busy partition is never at the latest end, so an earlier one is kept until it is reached.
        for end in [self.next_end.take(), latest].into_iter().flatten() {
            if self.is_open() && self.next_offset >= Some(end.offset) {
                self.read_as_of = Some(end.requested_at);
            } else {
                self.next_end.get_or_insert(end);
            }
        }
        Some(self.read_as_of.map_or(NEVER, |time| now() - time.elapsed().as_millis() as i64))
    }

    pub fn lag(&self, context: &SourceContext) -> Option<i64> {
        let end = context.end_offsets.get(&self.topic, self.index)?;
        Some((end.offset - self.next_offset?).max(0))
    }

    /// Returns the partition's progress in event time. It is idle only if it is known to have had no more records
    /// for its whole timeout.
    pub(super) fn progress(&self, context: &SourceContext) -> Progress {
        let idle_from = self.config(context).map(|source| self.last_record_at + source.idle_timeout);
        let shows_idle = |end: &EndOffset| {
            Some(end.requested_at) >= idle_from
                && end.requested_at.elapsed() < MAX_END_OFFSET_AGE
                && self.next_offset >= Some(end.offset)
        };
        let end = context.end_offsets.get(&self.topic, self.index).filter(|end| self.is_open() && shows_idle(end));
        let as_of = now() - end.map_or(0, |end| end.requested_at.elapsed().as_millis() as i64);
        Progress { time: self.stream_time, is_idle: end.is_some(), as_of }
    }
}

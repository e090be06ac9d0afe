//! All the partitions that one slot reads.

use std::time::{Duration, Instant};

use super::context::SourceContext;
use super::partition::{InputPartition, OFFSETS_TIMEOUT};
use super::reader::SourceReader;
use crate::clock::now;
use crate::kafka::Consumer;
use crate::store::encoding::CorruptState;
use crate::store::{self, Store};
use crate::topology::state::position::Position;
use crate::topology::state::watermark::Progress;

pub struct InputPartitions {
    slot: usize,
    pub partitions: Vec<InputPartition>,
}

impl InputPartitions {
    pub fn load(context: &SourceContext, slot: usize, store: &Store) -> Result<Self, CorruptState> {
        // A member that has held no slot has not seen partitions being added. A watermark without them would make
        // their rows late.
        for (key, _) in store.with_prefix(&[store::POSITION]) {
            let (topic, index) = Position::parse_key(&key).ok_or(CorruptState)?;
            context.end_offsets.raise_partition_count(topic, index.saturating_add(1));
        }
        let mut inputs = Self { slot, partitions: Vec::new() };
        if context.plan.has_shuffle() {
            inputs.partitions.push(InputPartition::load(None, &context.names.shuffle, slot as i32, store)?);
        }
        inputs.add_new(context, store)?;
        Ok(inputs)
    }

    /// Adds the slot's share of any partitions that the source topics have gained.
    pub fn add_new(&mut self, context: &SourceContext, store: &Store) -> Result<(), CorruptState> {
        for (source, plan) in context.plan.sources.iter().enumerate() {
            let known = self.partitions.iter().filter(|partition| partition.source == Some(source)).count();
            let count = context.end_offsets.partition_count(&plan.topic);
            for index in (self.slot as i32..count).step_by(context.manifest.slots).skip(known) {
                self.partitions.push(InputPartition::load(Some(source), &plan.topic, index, store)?);
            }
        }
        Ok(())
    }

    /// Pauses the partitions that are too far ahead of a join's other inputs. Together, the partitions that feed
    /// joins may be ahead of their sources' `alignment_watermark` by the topology's `read_ahead_limit`.
    pub fn align(
        &mut self,
        reader: &mut SourceReader,
        context: &SourceContext,
        alignment_watermark: impl Fn(usize) -> Option<i64>,
    ) {
        let plan = context.plan;
        let joined = (0..plan.sources.len()).filter_map(|source| Some((source, alignment_watermark(source)?)));
        let count: i32 =
            joined.clone().map(|(source, _)| context.end_offsets.partition_count(&plan.sources[source].topic)).sum();
        let budget = plan.config.read_ahead_limit() / count.max(1) as usize;
        for (source, watermark) in joined {
            for partition in self.partitions.iter_mut().filter(|partition| partition.source == Some(source)) {
                partition.pause_if_ahead(reader, context, watermark, budget);
            }
        }
    }

    /// Stops reading the sources that must wait for a table, and lets the others go on.
    pub fn hold(&mut self, reader: &mut SourceReader, context: &SourceContext, is_held: impl Fn(usize) -> bool) {
        for partition in &mut self.partitions {
            partition.hold(reader, context, partition.source.is_some_and(&is_held));
        }
    }

    /// Returns the time as of which all partitions of tables have been read to their ends, in Unix milliseconds.
    pub fn tables_read_as_of(&mut self, context: &SourceContext) -> i64 {
        self.partitions.iter_mut().filter_map(|partition| partition.table_read_as_of(context)).min().unwrap_or_else(now)
    }

    pub fn close_sources(&mut self, reader: &mut SourceReader) {
        for partition in &mut self.partitions {
            if partition.source.is_some() && partition.is_open() {
                partition.close(reader, Duration::ZERO);
            }
        }
    }

    /// Opens the partitions whose delay is over, as many as it can in about a second.
    pub fn open_due(&mut self, reader: &mut SourceReader, context: &SourceContext, are_sources_paused: bool) {
        let started = Instant::now();
        let is_due = |partition: &&mut InputPartition| {
            let is_paused = partition.paused_since.or(partition.held_since).is_some()
                || are_sources_paused && partition.source.is_some();
            !is_paused && partition.closed_until.is_some_and(|until| until <= started)
        };
        let mut due: Vec<_> = self.partitions.iter_mut().filter(is_due).collect();
        due.sort_by_key(|partition| partition.closed_until);
        for partition in due.into_iter().take_while(|_| started.elapsed() < OFFSETS_TIMEOUT) {
            partition.open(reader, context);
        }
    }

    /// Puts the positions into the store.
    pub fn save(&self, store: &mut Store) {
        for partition in &self.partitions {
            partition.save(store);
        }
    }

    pub fn knows_all_offsets(&self) -> bool {
        self.partitions.iter().all(|partition| partition.next_offset.is_some())
    }

    /// Returns the topic, the partition and the next offset of each source partition.
    pub fn source_offsets(&self) -> Vec<(String, i32, i64)> {
        let sources = self.partitions.iter().filter(|partition| partition.source.is_some());
        sources
            .filter_map(|partition| Some((partition.topic.clone(), partition.index, partition.next_offset?)))
            .collect()
    }

    /// Returns the progress of each of the plan's sources.
    pub fn progress(&self, context: &SourceContext) -> Vec<Progress> {
        let of_source = |source| self.partitions.iter().filter(move |partition| partition.source == Some(source));
        (0..context.plan.sources.len())
            .map(|source| Progress::of_all(of_source(source).map(|partition| partition.progress(context)), now()))
            .collect()
    }

    /// Commits the offsets that have changed to the consumer group, for tools that show lag. weir never reads them.
    pub fn commit_group_offsets(&mut self, consumer: &Consumer) {
        let changed = self.partitions.iter_mut().filter_map(|partition| {
            let next_offset = partition.next_offset?;
            let previous = partition.group_offset.replace(next_offset);
            (previous != Some(next_offset)).then_some((partition.topic.as_str(), partition.index, next_offset))
        });
        consumer.commit_in_background(changed);
    }

    /// Commits all offsets to the consumer group, as brokers forget those of a group that has no members.
    pub fn refresh_group_offsets(&mut self, consumer: &Consumer) {
        for partition in &mut self.partitions {
            partition.group_offset = None;
        }
        self.commit_group_offsets(consumer);
    }
}

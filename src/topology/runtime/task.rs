//! The thread of one slot that this member holds: it restores, then reads, processes and commits until the slot is given up.

use std::time::{Duration, Instant};

use tracing::{info, warn};
use typed_arena::Arena;

use super::changelog::Changelog;
use super::cut::{self, SaveOutcome};
use super::renewing::run_while_renewing;
use super::topology::TopologyRuntime;
use crate::clock::now;
use crate::engine::record::Row;
use crate::kafka::{Delivery, OutgoingRecord, PartitionReader, ReadError, TopicPartition, TransactionalProducer};
use crate::lease::HeldLease;
use crate::schema::{Catalog, Lookup};
use crate::topology::exec::rows::{ROWS_AT_ONCE, Unpacker};
use crate::topology::exec::{Destination, Executor, TaskContext, TaskError};
use crate::topology::source::{InputPartitions, RETRY_LATER, RETRY_SOON, SourceContext, SourceReader};
use crate::topology::state::barrier::Mark;
use crate::wire::record::Record;

/// The longest time that a slot takes to notice that it is to stop.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// The least limit on a shuffle batch. It is above the largest batch that weir's producer makes, so that no
/// configured limit keeps a slot from reading its shuffle.
const SHUFFLE_BATCH_LIMIT: usize = 17 << 20;

/// The time for which a failed check of the history is retried. It outlasts a change of leader.
const HISTORY_CHECK_TIMEOUT: Duration = Duration::from_secs(30);

/// The interval of the maintenance that need not happen with every commit.
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(60);

/// Runs a slot until it is resigned, or returns why it halted.
pub fn run(runtime: &TopologyRuntime, mut lease: HeldLease, not_before: Instant) -> Result<(), TaskError> {
    let slot = lease.slot();
    let setup = &runtime.setup;
    let member = &runtime.member;
    lease.producer().track(&setup.names.changelog);
    let mut should_continue = || -> Result<bool, TaskError> {
        lease.renew_if_due()?;
        Ok(!runtime.is_stopping() && !lease.should_resign())
    };
    while Instant::now() < not_before && should_continue()? {
        std::thread::sleep(LONGEST_WAIT);
    }
    let mut changelog = Changelog::new(runtime, slot);
    let restored = match check_history(runtime, &mut should_continue)? {
        Some(reader) => changelog.restore(reader.into_consumer(), should_continue)?,
        None => None,
    };
    let Some(store) = restored else {
        lease.resign();
        return Ok(());
    };
    let reader = SourceReader::new(&member.config, &setup.names.prefix, member.connector.as_ref(), &member.tokio)
        .map_err(|cause| TaskError::Stuck(format!("cannot make a consumer: {cause}")))?;
    let sources = runtime.source_context();
    let inputs = InputPartitions::load(&sources, slot, &store)?;
    info!(topology = runtime.name(), slot, partitions = inputs.partitions.len(), "reading a slot");
    let budget = member.config.limits.max_decompressed;
    let build = || Executor::new(setup.plan.clone(), slot, setup.manifest.slots, store, budget);
    let executor = run_while_renewing(build, || Ok(lease.renew_if_due()?))??;
    executor.store.check()?;
    let mut task = Task { runtime, sources, reader, lease, inputs, executor, changelog, maintained_at: Instant::now() };
    let result = task.run();
    // Any other error may only follow from a read that has failed.
    task.executor.store.check()?;
    result?;
    let Task { lease, mut executor, mut changelog, .. } = task;
    // The next owner need not wait for the snapshot.
    lease.resign();
    if let Err(error) = changelog.save_locally(&mut executor.store) {
        warn!(topology = runtime.name(), slot, "the next restore will take longer: {error}");
    }
    Ok(())
}

/// Checks the history, and returns a reader for the changelog alone, so that no changelog record can come in among
/// the input. Returns `None` if the slot is to be given up, as when a command has changed the state.
fn check_history(
    runtime: &TopologyRuntime,
    should_continue: &mut impl FnMut() -> Result<bool, TaskError>,
) -> Result<Option<PartitionReader>, TaskError> {
    let check = || {
        let reader = PartitionReader::new(&runtime.member.config, &runtime.setup.names.prefix)?;
        runtime.check_history(&reader).map(|()| reader)
    };
    let started = Instant::now();
    while should_continue()? {
        match run_while_renewing(check, || should_continue().map(drop))? {
            Ok(reader) => return Ok(should_continue()?.then_some(reader)),
            Err(cause) if started.elapsed() > HISTORY_CHECK_TIMEOUT => {
                return Err(TaskError::Stuck(format!("{cause:#}")));
            }
            Err(_) => std::thread::sleep(LONGEST_WAIT),
        }
    }
    Ok(None)
}

struct Task<'t> {
    runtime: &'t TopologyRuntime,
    sources: SourceContext<'t>,
    reader: SourceReader,
    lease: HeldLease,
    inputs: InputPartitions,
    executor: Executor,
    changelog: Changelog<'t>,
    maintained_at: Instant,
}

impl Task<'_> {
    /// Reads, processes and commits until the slot is to be given up. It returns right after a commit.
    fn run(&mut self) -> Result<(), TaskError> {
        // This is at most half of the shortest transaction timeout.
        let interval =
            self.runtime.setup.plan.config.commit_interval.min(self.runtime.member.config.lease.duration / 2);
        let mut commit_at = Instant::now();
        loop {
            self.align_inputs();
            self.inputs.open_due(&mut self.reader, &self.sources, self.executor.barrier.are_sources_paused());
            let time = now();
            self.inputs.hold(&mut self.reader, &self.sources, |source| self.executor.tables.holds(source, time));
            let wait = commit_at.saturating_duration_since(Instant::now()).min(LONGEST_WAIT);
            for delivery in &self.reader.poll(wait, |error| self.runtime.warn_of_read_error(error)) {
                self.process(delivery)?;
            }
            self.runtime.check_store(&self.executor.store)?;
            self.spill_if_full()?;
            let is_resigning = self.runtime.is_stopping() || self.lease.should_resign();
            let is_due = self.lease.is_renewal_due() || Instant::now() >= commit_at || self.next_mark(true).is_some();
            if !is_resigning && !is_due {
                continue;
            }
            let started = Instant::now();
            let is_more_due = self.commit()?;
            if is_resigning {
                return Ok(());
            }
            self.advance_cut(!is_more_due)?;
            commit_at = if is_more_due { started } else { started + interval };
            if self.lease.is_renewal_due() {
                let started = now();
                self.lease.renew()?;
                self.changelog.confirm(started);
            }
            self.maintain()?;
        }
    }

    /// Makes room in the cache. The disk holds only committed state, so this commits first.
    fn spill_if_full(&mut self) -> Result<(), TaskError> {
        if self.executor.store.is_full() {
            self.commit()?;
            self.maintain_store()?;
        }
        Ok(())
    }

    /// It must follow a commit.
    fn maintain_store(&mut self) -> Result<(), TaskError> {
        let Self { changelog, executor, lease, .. } = self;
        let store = &mut executor.store;
        if changelog.is_maintenance_due(store) {
            run_while_renewing(|| changelog.maintain_store(store), || Ok(lease.renew_if_due()?))??;
        }
        Ok(())
    }

    fn align_inputs(&mut self) {
        self.inputs.align(&mut self.reader, &self.sources, |source| self.executor.alignment_watermark(source));
    }

    fn process(&mut self, delivery: &Delivery) -> Result<(), TaskError> {
        let TopicPartition { topic, partition: index } = &delivery.topic_partition;
        let mut partitions = self.inputs.partitions.iter();
        let found = partitions.position(|each| each.index == *index && each.topic == **topic && each.is_open());
        let Some(input) = found else { return Ok(()) };
        let partition = &mut self.inputs.partitions[input];
        if !partition.check_topic_id(delivery.topic_id) {
            partition.close(&mut self.reader, Duration::ZERO);
            return Ok(());
        }
        let is_shuffle = partition.source.is_none();
        // One shuffle record of a join can make a great many pairs.
        let rows_at_once = if is_shuffle { 1 } else { ROWS_AT_ONCE };
        let configured_limit = self.runtime.member.config.limits.max_decompressed;
        let limit = if is_shuffle { configured_limit.max(SHUFFLE_BATCH_LIMIT) } else { configured_limit };
        let from = partition.next_offset.unwrap_or(0);
        let mut unpacker = Unpacker { batches: delivery.batches.iter(), partition: *index, from, limit };
        while unpacker.batches.len() > 0 {
            let arena = Arena::new();
            let (rows, unreadable) = unpacker.next_rows(&arena);
            for rows in rows.chunks(rows_at_once) {
                self.process_rows(input, rows)?;
                self.runtime.check_store(&self.executor.store)?;
                self.spill_if_full()?;
                self.align_inputs();
                if !self.inputs.partitions[input].is_open() {
                    return Ok(());
                }
                if self.lease.is_renewal_due() {
                    self.commit()?;
                    self.lease.renew()?;
                } else if self.executor.is_commit_due() {
                    self.commit()?;
                }
            }
            if let Some((offset, error)) = unreadable {
                self.finish_delivery(input, offset, Some(ReadError::Unreadable(error)));
                return Ok(());
            }
        }
        self.finish_delivery(input, delivery.next_offset, delivery.error);
        Ok(())
    }

    /// Moves the partition at index `input` to `next_offset`, and handles the `error` that was met there.
    fn finish_delivery(&mut self, input: usize, next_offset: i64, error: Option<ReadError>) {
        let partition = &mut self.inputs.partitions[input];
        partition.next_offset = partition.next_offset.max(Some(next_offset));
        match error {
            None => {}
            // Opening it again finds the gap, if there is one.
            Some(ReadError::OutOfRange) => partition.close(&mut self.reader, Duration::ZERO),
            Some(ReadError::Unreadable(error)) => {
                partition.stall(&self.sources, format!("offset {next_offset}: {error}"));
                partition.close(&mut self.reader, RETRY_LATER);
            }
            Some(ReadError::TooOld) => {
                for partition in &mut self.inputs.partitions {
                    partition.close(&mut self.reader, Duration::ZERO);
                }
                let topology = self.runtime.name();
                info!(topology, "a broker or a message format is old, so a slot reads record by record");
                self.reader.fall_back();
            }
        }
    }

    /// Processes rows of the partition at index `input`, and closes the partition at a row that cannot pass.
    fn process_rows(&mut self, input: usize, rows: &[Row]) -> Result<(), TaskError> {
        let partition = &mut self.inputs.partitions[input];
        let context = &mut KafkaContext { runtime: self.runtime, producer: self.lease.producer() };
        let stall = match partition.source {
            Some(source) => self.executor.read(source, rows, &mut partition.stream_time, context)?,
            None => {
                for row in rows {
                    self.executor.receive(row.value(), context)?;
                }
                None
            }
        };
        let processed = &rows[..stall.as_ref().map_or(rows.len(), |stall| stall.row)];
        if let Some(last) = processed.last().and_then(|row| row.offset) {
            partition.advance(last.saturating_add(1));
            if partition.source.and_then(|source| self.executor.alignment_watermark(source)).is_some() {
                let size = |row: &Row| row.record.key.unwrap_or_default().len() + row.value().len();
                partition.read_ahead.add(partition.stream_time, processed.iter().map(size));
            }
        }
        if let Some(stall) = stall {
            partition.next_offset = rows[stall.row].offset;
            partition.stall(&self.sources, format!("offset {}: {}", partition.next_offset.unwrap_or(0), stall.why));
            partition.close(&mut self.reader, if stall.is_waiting { RETRY_SOON } else { RETRY_LATER });
        }
        Ok(())
    }

    /// Commits the positions, the state and the output together. Returns whether more is due to be emitted.
    fn commit(&mut self) -> Result<bool, TaskError> {
        let started = Instant::now();
        let metrics = &self.runtime.member.metrics;
        self.inputs.save(&mut self.executor.store);
        self.executor.tables.own = self.inputs.tables_read_as_of(&self.sources);
        let context = &mut KafkaContext { runtime: self.runtime, producer: self.lease.producer() };
        let is_more_due = self.executor.prepare_commit(&self.inputs.progress(&self.sources), context)?;
        let has_committed = self.changelog.commit(&mut self.executor.store, self.lease.producer())?;
        if has_committed {
            metrics.commit_time.with_label_values(&[self.runtime.name()]).observe(started.elapsed().as_secs_f64());
        }
        self.inputs.commit_group_offsets(&self.reader.consumer);
        self.runtime.add_totals(self.executor.counts.report(&self.runtime.setup.plan.config, metrics));
        self.runtime.report(self.lease.slot(), &self.inputs, &self.executor.store, has_committed);
        Ok(is_more_due)
    }

    fn next_mark(&self, is_drained: bool) -> Option<Mark> {
        let can_name_offsets = self.executor.barrier.are_sources_paused() || self.inputs.knows_all_offsets();
        self.executor.barrier.next_mark(self.runtime.requested_cut().filter(|_| can_name_offsets), is_drained)
    }

    /// Makes the steps of a cut that are due. It must follow a commit, and it ends with one.
    fn advance_cut(&mut self, is_drained: bool) -> Result<(), TaskError> {
        while let Some(mark) = self.next_mark(is_drained) {
            self.inputs.close_sources(&mut self.reader);
            if self.executor.barrier.needs_snapshot(mark) {
                match cut::save_snapshot(self.runtime, &mut self.lease, &self.executor.store, &self.inputs, mark.epoch)?
                {
                    SaveOutcome::Saved => {}
                    SaveOutcome::Interrupted => break,
                }
            }
            self.executor.mark(mark, &mut KafkaContext { runtime: self.runtime, producer: self.lease.producer() })?;
            self.changelog.commit(&mut self.executor.store, self.lease.producer())?;
        }
        Ok(())
    }

    /// Adds new partitions, writes the store's local copy and releases the consumed shuffle records, each when it is due.
    /// It must follow a commit.
    fn maintain(&mut self) -> Result<(), TaskError> {
        self.inputs.add_new(&self.sources, &self.executor.store)?;
        self.maintain_store()?;
        if self.maintained_at.elapsed() >= MAINTENANCE_INTERVAL {
            self.maintained_at = Instant::now();
            self.inputs.refresh_group_offsets(&self.reader.consumer);
            if let Some(shuffle) = self.inputs.partitions.iter().find(|partition| partition.source.is_none())
                && let Some(next_offset) = shuffle.next_offset
            {
                self.runtime.consumed_shuffle.lock().insert(shuffle.index, next_offset);
            }
        }
        Ok(())
    }
}

/// Gives the engine the registry, the clock and the slot's open transaction.
struct KafkaContext<'k> {
    runtime: &'k TopologyRuntime,
    producer: &'k mut TransactionalProducer,
}

impl TaskContext for KafkaContext<'_> {
    fn catalog(&self) -> &dyn Catalog {
        self.runtime.member.catalog()
    }

    fn resolve(&self, lookups: &[Lookup]) -> bool {
        self.runtime.member.resolve(&self.runtime.registrations, lookups)
    }

    fn now(&self) -> i64 {
        now()
    }

    fn send(
        &mut self,
        to: Destination,
        Record { key, value, headers, .. }: Record,
        timestamp: Option<i64>,
    ) -> Result<(), TaskError> {
        let setup = &self.runtime.setup;
        let (topic, partition) = match to {
            Destination::Shuffle(slot) => (setup.names.shuffle.as_str(), Some(slot as i32)),
            Destination::Topic(topic, from) => (topic, key.is_none().then(|| from % setup.partitions[topic])),
        };
        // Kafka has no time before 1970.
        let timestamp = timestamp.filter(|time| *time > 0);
        Ok(self.producer.send(OutgoingRecord { topic, partition, key, value, timestamp, headers })?)
    }
}

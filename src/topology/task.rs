//! The thread of one slot that this member holds: restore, then read, work and commit until the slot is given up.

use std::time::{Duration, Instant};

use tracing::info;
use typed_arena::Arena;

use super::changelog::{Changelog, aside};
use super::cut::archive::{self, Saved};
use super::cut::barrier::Mark;
use super::engine::{Destination, Engine, TaskError, World};
use super::feed::Feed;
use super::inputs::{Inputs, RETRY_LATER, RETRY_SOON};
use super::log::Log;
use super::now;
use super::rows::{ROWS_AT_ONCE, Unpacker};
use super::runner::Running;
use crate::kafka::{Delivery, Outgoing, Problem, TransactionalProducer};
use crate::lease::Tenure;
use crate::pipeline::Row;
use crate::schema::{Catalog, Lookup};
use crate::wire::record::Record;

/// How soon a slot notices that it is to stop.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// Above the largest batch that weir's producer makes, so that no limit keeps a slot from reading its shuffle.
const SHUFFLE_BATCH: usize = 17 << 20;

/// Outlasts a change of leader.
const CHECK_WITHIN: Duration = Duration::from_secs(30);

/// For what need not happen with every commit.
const CHORE_INTERVAL: Duration = Duration::from_secs(60);

/// Ends with the slot resigned, or with why it halted.
pub fn run(running: &Running, mut tenure: Tenure, not_before: Instant) -> Result<(), TaskError> {
    let slot = tenure.slot();
    tenure.producer().track(&running.setup.names.changelog);
    let mut goes_on = || -> Result<bool, TaskError> {
        tenure.renew_if_due()?;
        Ok(!running.is_stopping() && !tenure.should_resign())
    };
    while Instant::now() < not_before && goes_on()? {
        std::thread::sleep(LONGEST_WAIT);
    }
    let mut changelog = Changelog::new(running, slot);
    let restored =
        checked_log(running, &mut goes_on)?.map(|log| changelog.restore(log, goes_on)).transpose()?.flatten();
    let Some(store) = restored else {
        tenure.resign();
        return Ok(());
    };
    let (plan, config) = (&running.setup.plan, &running.shared.config);
    let feed = Feed::new(running).map_err(|cause| TaskError::Stuck(format!("cannot make a consumer: {cause}")))?;
    let inputs = Inputs::load(running, slot, &store)?;
    info!(topology = running.name(), slot, partitions = inputs.partitions.len(), "reading a slot");
    let build = || Engine::new(plan.clone(), slot, running.setup.manifest.slots, store, config.limits.max_decompressed);
    let engine = aside(build, || Ok(tenure.renew_if_due()?))??;
    let mut task = Task { running, feed, tenure, inputs, engine, changelog, chores_at: Instant::now() };
    task.work()?;
    let Task { tenure, engine, mut changelog, .. } = task;
    // The next owner need not wait for the snapshot.
    tenure.resign();
    changelog.save_snapshot(&engine.store);
    Ok(())
}

/// A consumer for the changelog alone, so that nothing of that can come in among the input.
/// `None` if the slot is to be given up, as when a command has changed the state.
fn checked_log(
    running: &Running,
    goes_on: &mut impl FnMut() -> Result<bool, TaskError>,
) -> Result<Option<Log>, TaskError> {
    let check = || {
        let log = Log::new(&running.shared.config, &running.setup.names.prefix)?;
        running.check_history(&log).map(|()| log)
    };
    let started = Instant::now();
    while goes_on()? {
        match aside(check, || goes_on().map(drop))? {
            Ok(log) => return Ok(goes_on()?.then_some(log)),
            Err(cause) if started.elapsed() > CHECK_WITHIN => return Err(TaskError::Stuck(format!("{cause:#}"))),
            Err(_) => std::thread::sleep(LONGEST_WAIT),
        }
    }
    Ok(None)
}

struct Task<'t> {
    running: &'t Running,
    feed: Feed,
    tenure: Tenure,
    inputs: Inputs,
    engine: Engine,
    changelog: Changelog<'t>,
    chores_at: Instant,
}

impl Task<'_> {
    /// Ends right after a commit.
    fn work(&mut self) -> Result<(), TaskError> {
        // At most half of the shortest transaction timeout.
        let interval =
            self.running.setup.plan.config.commit_interval.min(self.running.shared.config.lease.duration / 2);
        let mut commit_at = Instant::now();
        loop {
            self.inputs.hold_those_ahead(&mut self.feed, self.running, |source| self.engine.horizon(source));
            self.inputs.open_due(&mut self.feed, self.running, self.engine.barrier.is_holding());
            let wait = commit_at.saturating_duration_since(Instant::now()).min(LONGEST_WAIT);
            self.feed.poll(wait, self.running).iter().try_for_each(|delivery| self.take(delivery))?;
            self.running.check_state_size(&self.engine.store)?;
            let is_leaving = self.running.is_stopping() || self.tenure.should_resign();
            let is_due = self.tenure.is_renewal_due() || Instant::now() >= commit_at || self.next_mark(true).is_some();
            if !is_leaving && !is_due {
                continue;
            }
            let started = Instant::now();
            let is_more_due = self.commit()?;
            if is_leaving {
                return Ok(());
            }
            self.take_part_in_cut(!is_more_due)?;
            commit_at = if is_more_due { started } else { started + interval };
            if self.tenure.is_renewal_due() {
                let started = now();
                self.tenure.renew()?;
                self.changelog.confirm(started);
            }
            self.do_chores()?;
        }
    }

    fn take(&mut self, delivery: &Delivery) -> Result<(), TaskError> {
        let Delivery { place: (topic, index), topic_id, batches, next, problem } = delivery;
        let partitions = &self.inputs.partitions;
        let found = partitions.iter().position(|each| each.index == *index && each.topic == **topic && each.is_open());
        let Some(found) = found else { return Ok(()) };
        if !self.inputs.partitions[found].check_topic_id(*topic_id) {
            self.inputs.partitions[found].close(&mut self.feed, Duration::ZERO);
            return Ok(());
        }
        let partitions = &self.inputs.partitions;
        let (from, limit) = (partitions[found].next.unwrap_or(0), self.running.shared.config.limits.max_decompressed);
        // One shuffle record of a join can make a great many pairs.
        let (at_once, limit) =
            if partitions[found].source.is_some() { (ROWS_AT_ONCE, limit) } else { (1, limit.max(SHUFFLE_BATCH)) };
        let (mut unpacker, mut unreadable) =
            (Unpacker { batches: batches.iter(), partition: *index, from, limit }, None);
        while unpacker.batches.len() > 0 && unreadable.is_none() {
            let (arena, rows);
            arena = Arena::new();
            (rows, unreadable) = unpacker.some(&arena);
            for rows in rows.chunks(at_once) {
                self.take_rows(found, rows)?;
                self.running.check_state_size(&self.engine.store)?;
                self.inputs.hold_those_ahead(&mut self.feed, self.running, |source| self.engine.horizon(source));
                if !self.inputs.partitions[found].is_open() {
                    return Ok(());
                }
                if self.tenure.is_renewal_due() {
                    self.commit()?;
                    self.tenure.renew()?;
                } else if self.engine.is_commit_due() {
                    self.commit()?;
                }
            }
        }
        let partition = &mut self.inputs.partitions[found];
        let (next, problem) = match unreadable {
            Some((offset, error)) => (offset, Some(Problem::Unreadable(error))),
            None => (*next, *problem),
        };
        partition.next = partition.next.max(Some(next));
        match problem {
            None => {}
            // Opening it again finds the gap, if there is one.
            Some(Problem::OutOfRange) => partition.close(&mut self.feed, Duration::ZERO),
            Some(Problem::Unreadable(error)) => {
                partition.note_stall(self.running, format!("offset {next}: {error}"));
                partition.close(&mut self.feed, RETRY_LATER);
            }
            Some(Problem::TooOld) => {
                self.inputs.partitions.iter_mut().for_each(|partition| partition.close(&mut self.feed, Duration::ZERO));
                self.feed.fall_back(self.running);
            }
        }
        Ok(())
    }

    /// Closes the partition, which is named by its place, at a row that cannot pass.
    fn take_rows(&mut self, partition: usize, rows: &[Row]) -> Result<(), TaskError> {
        let partition = &mut self.inputs.partitions[partition];
        let world = &mut Kafka { running: self.running, producer: self.tenure.producer() };
        let stall = match partition.source {
            None => rows.iter().try_for_each(|row| self.engine.receive(row.value(), world)).map(|()| None)?,
            Some(source) => self.engine.read(source, rows, &mut partition.stream_time, world)?,
        };
        let done = &rows[..stall.as_ref().map_or(rows.len(), |stall| stall.row)];
        if let Some(last) = done.last().and_then(|row| row.offset) {
            partition.advance(last.saturating_add(1));
            if partition.source.and_then(|source| self.engine.horizon(source)).is_some() {
                let size = |row: &Row| row.record.key.unwrap_or_default().len() + row.value().len();
                partition.lead.add(partition.stream_time, done.iter().map(size));
            }
        }
        if let Some(stall) = stall {
            partition.next = rows[stall.row].offset;
            partition.note_stall(self.running, format!("offset {}: {}", partition.next.unwrap_or(0), stall.why));
            partition.close(&mut self.feed, if stall.is_waiting { RETRY_SOON } else { RETRY_LATER });
        }
        Ok(())
    }

    /// Says whether more is due to be emitted.
    fn commit(&mut self) -> Result<bool, TaskError> {
        let started = Instant::now();
        self.inputs.save(&mut self.engine.store);
        let world = &mut Kafka { running: self.running, producer: self.tenure.producer() };
        let is_more_due = self.engine.prepare_commit(&self.inputs.progress(self.running), world)?;
        let has_moved = self.changelog.commit(&mut self.engine.store, self.tenure.producer())?;
        if has_moved {
            let commit_time = self.running.shared.metrics.commit_time.with_label_values(&[self.running.name()]);
            commit_time.observe(started.elapsed().as_secs_f64());
        }
        self.inputs.show_to_group(&self.feed.client, false);
        self.running.count(self.engine.tally.report(&self.running.setup.plan.config, &self.running.shared.metrics));
        self.running.report(self.tenure.slot(), &self.inputs, &self.engine.store, has_moved);
        Ok(is_more_due)
    }

    fn next_mark(&self, is_drained: bool) -> Option<Mark> {
        let can_name_offsets = self.engine.barrier.is_holding() || self.inputs.knows_all_offsets();
        self.engine.barrier.next(self.running.requested_cut().filter(|_| can_name_offsets), is_drained)
    }

    /// Right after a commit, and ends with one.
    fn take_part_in_cut(&mut self, is_drained: bool) -> Result<(), TaskError> {
        while let Some(mut mark) = self.next_mark(is_drained) {
            self.inputs.close_sources(&mut self.feed);
            if self.engine.barrier.needs_snapshot(mark) {
                match archive::save(self.running, &mut self.tenure, (&self.engine.store, &self.inputs), mark.epoch)? {
                    Saved::Whole => {}
                    Saved::NotYet => break,
                    Saved::Never => mark = mark.given_up(),
                }
            }
            self.engine.mark(mark, &mut Kafka { running: self.running, producer: self.tenure.producer() })?;
            self.changelog.commit(&mut self.engine.store, self.tenure.producer())?;
        }
        Ok(())
    }

    /// Right after a commit.
    fn do_chores(&mut self) -> Result<(), TaskError> {
        self.inputs.add_new(self.running, &self.engine.store)?;
        if self.changelog.is_snapshot_due(&self.engine.store) {
            let (changelog, store) = (&mut self.changelog, &self.engine.store);
            aside(|| changelog.save_snapshot(store), || Ok(self.tenure.renew_if_due()?))?;
        }
        if self.chores_at.elapsed() >= CHORE_INTERVAL {
            self.chores_at = Instant::now();
            // Brokers forget the offsets of a group that has no members.
            self.inputs.show_to_group(&self.feed.client, true);
            let shuffle = self.inputs.partitions.iter().find(|partition| partition.source.is_none());
            self.running
                .done_with_shuffle
                .lock()
                .extend(shuffle.and_then(|shuffle| Some((shuffle.index, shuffle.next?))));
        }
        Ok(())
    }
}

struct Kafka<'k> {
    running: &'k Running,
    producer: &'k mut TransactionalProducer,
}

impl World for Kafka<'_> {
    fn catalog(&self) -> &dyn Catalog {
        self.running.shared.catalog()
    }

    fn ask(&self, questions: &[Lookup]) -> bool {
        self.running.registrations.ask(&self.running.shared, questions)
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
        let setup = &self.running.setup;
        let (topic, partition) = match to {
            Destination::Shuffle(slot) => (setup.names.shuffle.as_str(), Some(slot as i32)),
            Destination::Topic(topic, from) => (topic, key.is_none().then(|| from % setup.partitions[topic])),
        };
        // Kafka has no time before 1970.
        Ok(self.producer.send(Outgoing {
            topic,
            partition,
            key,
            value,
            timestamp: timestamp.filter(|time| *time > 0),
            headers,
        })?)
    }
}

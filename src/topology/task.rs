//! The thread of one slot that this member holds: restore, then read, work and commit until the slot is given up.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::{BorrowedMessage, Headers as _};
use tracing::info;
use typed_arena::Arena;

use super::changelog::{Changelog, aside};
use super::cut::archive::{self, Saved};
use super::cut::barrier::Mark;
use super::engine::{Destination, Engine, Halt, World};
use super::inputs::{self, Client, Inputs, RETRY_LATER, RETRY_SOON};
use super::log::Log;
use super::now;
use super::runner::Running;
use crate::kafka::{Outgoing, Transactional};
use crate::lease::Tenure;
use crate::pipeline::Row;
use crate::schema::{Catalog, Question};
use crate::wire::record::{Headers, Record};

const POLLED_RECORDS: usize = 1024;
const POLLED_BYTES: usize = 4 << 20;

/// How soon a slot notices that it is to stop.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

/// For what need not happen with every commit.
const CHORE_INTERVAL: Duration = Duration::from_secs(60);

/// Ends with the slot resigned, or with why it halted.
pub fn run(running: &Running, mut tenure: Tenure, not_before: Instant) -> Result<(), Halt> {
    let slot = tenure.slot();
    tenure.producer().track(&running.setup.names.changelog);
    let mut goes_on = || -> Result<bool, Halt> {
        tenure.renew_if_due()?;
        Ok(!running.is_stopping() && !tenure.should_resign())
    };
    while Instant::now() < not_before && goes_on()? {
        std::thread::sleep(LONGEST_WAIT);
    }
    let mut changelog = Changelog::new(running, slot);
    let check = || {
        // A consumer of its own, so that nothing of the changelog can come in among the input.
        let log = Log::new(&running.shared.config, &running.setup.plan.config.prefix)?;
        running.check_history(&log).map(|()| log)
    };
    let log = if goes_on()? { Some(aside(check, || goes_on().map(drop))?) } else { None };
    let restored = match log {
        Some(log) if goes_on()? => {
            changelog.restore(log.map_err(|cause| Halt::Stuck(format!("{cause:#}")))?, goes_on)?
        }
        _ => None,
    };
    let Some(store) = restored else {
        tenure.resign();
        return Ok(());
    };
    let (plan, config) = (&running.setup.plan, &running.shared.config);
    let client = inputs::consumer(config, &plan.config.prefix, "read_committed")
        .map_err(|cause| Halt::Stuck(format!("cannot make a consumer: {cause}")))?;
    let inputs = Inputs::load(running, slot, &store)?;
    info!(topology = running.name(), slot, partitions = inputs.partitions.len(), "reading a slot");
    let build = || Engine::new(plan.clone(), slot, running.setup.manifest.slots, store, config.limits.max_decompressed);
    let engine = aside(build, || Ok(tenure.renew_if_due()?))??;
    let mut task = Task { running, client: &client, tenure, inputs, engine, changelog, chores_at: Instant::now() };
    task.work()?;
    let Task { tenure, engine, mut changelog, .. } = task;
    // The next owner need not wait for the snapshot.
    tenure.resign();
    changelog.save_snapshot(&engine.store);
    Ok(())
}

struct Task<'t> {
    running: &'t Running,
    client: &'t Client,
    tenure: Tenure,
    inputs: Inputs,
    engine: Engine,
    changelog: Changelog<'t>,
    chores_at: Instant,
}

impl Task<'_> {
    /// Ends right after a commit.
    fn work(&mut self) -> Result<(), Halt> {
        // At most half of the shortest transaction timeout.
        let interval =
            self.running.setup.plan.config.commit_interval.min(self.running.shared.config.lease.duration / 2);
        let mut commit_at = Instant::now();
        loop {
            self.inputs.hold_those_ahead(self.client, self.running, |source| self.engine.horizon(source));
            self.inputs.open_due(self.client, self.running, self.engine.barrier.is_holding());
            self.read(commit_at.saturating_duration_since(Instant::now()).min(LONGEST_WAIT))?;
            self.running.check_state_size(&self.engine.store)?;
            let is_leaving = self.running.is_stopping() || self.tenure.should_resign();
            let is_due = self.tenure.is_renewal_due() || Instant::now() >= commit_at || self.next_mark(true).is_some();
            if !is_leaving && !is_due {
                continue;
            }
            let started = Instant::now();
            let is_more_due = self.commit(true)?;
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

    fn read(&mut self, wait: Duration) -> Result<(), Halt> {
        let (client, mut records, mut bytes, mut has_gap) = (self.client, Vec::with_capacity(POLLED_RECORDS), 0, false);
        while records.len() < POLLED_RECORDS && bytes < POLLED_BYTES {
            match client.poll(if records.is_empty() { wait } else { Duration::ZERO }) {
                Some(Ok(record)) => {
                    bytes += record.payload_len();
                    records.push(record);
                }
                None => break,
                // librdkafka retries all others by itself.
                Some(Err(error)) => {
                    has_gap = error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset);
                    self.running.note_read_error(&error);
                    break;
                }
            }
        }
        let shuffle = &self.running.setup.names.shuffle;
        for run in
            records.chunk_by(|one, next| one.partition() == next.partition() && one.topic_ptr() == next.topic_ptr())
        {
            // One shuffle record of a join can make a great many pairs.
            for run in run.chunks(if run[0].topic() == shuffle { 1 } else { POLLED_RECORDS }) {
                self.take(run)?;
                if self.tenure.is_renewal_due() {
                    self.commit(false)?;
                    self.tenure.renew()?;
                }
            }
        }
        // The error does not say where the gap is. Opening a partition finds it.
        if has_gap {
            self.inputs.partitions.iter_mut().for_each(|partition| partition.close(client, Duration::ZERO));
        }
        Ok(())
    }

    /// Takes records of one partition.
    fn take(&mut self, records: &[BorrowedMessage]) -> Result<(), Halt> {
        let (topic, index) = (records[0].topic(), records[0].partition());
        let is_wanted = |partition: &&mut inputs::Partition| {
            partition.index == index && partition.topic == topic && partition.is_open()
        };
        let Some(partition) = self.inputs.partitions.iter_mut().find(is_wanted) else { return Ok(()) };
        let records = &records[records.partition_point(|record| Some(record.offset()) < partition.next)..];
        let world = &mut Kafka { running: self.running, producer: self.tenure.producer() };
        let stall = match partition.source {
            None => records
                .iter()
                .try_for_each(|record| self.engine.receive(record.payload().unwrap_or_default(), world))
                .map(|()| None)?,
            Some(source) => {
                let arena = Arena::new();
                let rows: Vec<_> = records.iter().map(|record| row(record, &arena)).collect();
                self.engine.read(source, &rows, &mut partition.stream_time, world)?
            }
        };
        let done = &records[..stall.as_ref().map_or(records.len(), |stall| stall.row)];
        if let Some(last) = done.last() {
            partition.advance(last.offset() + 1);
            if partition.source.and_then(|source| self.engine.horizon(source)).is_some() {
                partition
                    .lead
                    .add(partition.stream_time, done.iter().map(|record| record.key_len() + record.payload_len()));
            }
        }
        if let Some(stall) = stall {
            partition.next = Some(records[stall.row].offset());
            partition.note_stall(self.running, format!("offset {}: {}", records[stall.row].offset(), stall.why));
            partition.close(self.client, if stall.is_waiting { RETRY_SOON } else { RETRY_LATER });
        }
        Ok(())
    }

    /// Says whether more is due to be emitted.
    fn commit(&mut self, has_taken_all: bool) -> Result<bool, Halt> {
        let started = Instant::now();
        self.inputs.save(has_taken_all.then_some(self.client), &mut self.engine.store);
        let world = &mut Kafka { running: self.running, producer: self.tenure.producer() };
        let is_more_due = self.engine.prepare_commit(&self.inputs.progress(self.running), world)?;
        let has_moved = self.changelog.commit(&mut self.engine.store, self.tenure.producer())?;
        if has_moved {
            let commit_time = self.running.shared.metrics.commit_time.with_label_values(&[self.running.name()]);
            commit_time.observe(started.elapsed().as_secs_f64());
        }
        self.inputs.show_to_group(self.client, false);
        self.engine.tally.report(&self.running.setup.plan.config, &self.running.shared.metrics);
        self.running.report(self.tenure.slot(), &self.inputs, &self.engine.store, has_moved);
        Ok(is_more_due)
    }

    fn next_mark(&self, is_drained: bool) -> Option<Mark> {
        let can_name_offsets = self.engine.barrier.is_holding() || self.inputs.knows_all_offsets();
        self.engine.barrier.next(self.running.requested_cut().filter(|_| can_name_offsets), is_drained)
    }

    /// Right after a commit, and ends with one.
    fn take_part_in_cut(&mut self, is_drained: bool) -> Result<(), Halt> {
        while let Some(mut mark) = self.next_mark(is_drained) {
            self.inputs.close_sources(self.client);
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
    fn do_chores(&mut self) -> Result<(), Halt> {
        self.inputs.add_new(self.running, &self.engine.store)?;
        if self.changelog.is_snapshot_due(&self.engine.store) {
            let (changelog, store) = (&mut self.changelog, &self.engine.store);
            aside(|| changelog.save_snapshot(store), || Ok(self.tenure.renew_if_due()?))?;
        }
        if self.chores_at.elapsed() >= CHORE_INTERVAL {
            self.chores_at = Instant::now();
            // Brokers forget the offsets of a group that has no members.
            self.inputs.show_to_group(self.client, true);
            let shuffle = self.inputs.partitions.iter().find(|partition| partition.source.is_none());
            self.running
                .done_with_shuffle
                .lock()
                .extend(shuffle.and_then(|shuffle| Some((shuffle.index, shuffle.next?))));
        }
        Ok(())
    }
}

pub fn row<'a>(message: &'a BorrowedMessage, arena: &'a Arena<Vec<u8>>) -> Row<'a> {
    let headers = message.headers().map(|headers| {
        let encoded = arena.alloc(Vec::new());
        // rdkafka panics at a name that is not UTF-8.
        let all = catch_unwind(AssertUnwindSafe(|| {
            Vec::from_iter(headers.iter().map(|header| (header.key.as_bytes(), header.value)))
        }));
        Headers::encode(all.ok()?.into_iter(), encoded);
        Headers::parse(encoded)
    });
    Row {
        record: Record {
            key: message.key(),
            value: message.payload(),
            headers: headers.flatten().unwrap_or_default(),
            ..Record::default()
        },
        timestamp: message.timestamp().to_millis().unwrap_or(-1),
        offset: Some(message.offset()),
        partition: message.partition(),
        has_lost_headers: headers == Some(None),
        ..Row::default()
    }
}

struct Kafka<'k> {
    running: &'k Running,
    producer: &'k mut Transactional,
}

impl World for Kafka<'_> {
    fn catalog(&self) -> &dyn Catalog {
        self.running.shared.catalog()
    }

    fn ask(&self, questions: &[Question]) -> bool {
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
    ) -> Result<(), Halt> {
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

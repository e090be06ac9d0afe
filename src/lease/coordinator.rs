//! The thread that reads the lease topic and runs every contest of this process.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::{Condvar, Mutex};
use tracing::{info, warn};

use super::contest::{Election, Seat};
use super::reader::Reader;
use super::record::{self, Record};
use super::timing::Timing;
use crate::config::Config;
use crate::kafka::{Admin, ClientError, HeartbeatProducer};

const PARTITIONS: i32 = 16;
/// The active segment is never compacted, and every member reads it when it starts.
const SETTINGS: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("segment.ms", "3600000")];
const STOP_WITHIN: Duration = Duration::from_millis(900);

pub struct Coordinator {
    process: Arc<Process>,
    /// Disconnects when the thread ends.
    stopped: Mutex<Receiver<()>>,
}

/// What all contests of a process share.
pub(super) struct Process {
    pub config: Config,
    pub member: String,
    pub timing: Timing,
    pub announcer: HeartbeatProducer,
    seats: Mutex<Vec<Weak<Seat>>>,
    is_stopping: Mutex<bool>,
    wake: Condvar,
}

impl Coordinator {
    /// Needs no broker: the thread keeps trying until it reaches one.
    pub fn start(config: &Config, member: String) -> anyhow::Result<Self> {
        ensure!(record::is_name(&member), "a member id must have 1 to 249 bytes");
        let process = Arc::new(Process {
            config: config.clone(),
            member,
            timing: Timing::new(&config.lease),
            announcer: HeartbeatProducer::new(config, warn_of_heartbeat_error).context("cannot make a producer for leases")?,
            seats: Mutex::default(),
            is_stopping: Mutex::new(false),
            wake: Condvar::new(),
        });
        let (running, stopped) = mpsc::channel();
        let shared = process.clone();
        let run = move || {
            shared.run();
            drop(running);
        };
        thread::Builder::new().name("weir-lease".to_owned()).spawn(run).context("cannot start the lease thread")?;
        Ok(Self { process, stopped: Mutex::new(stopped) })
    }

    /// Takes part in the election of a set of slots. `roles[slot]` is the slot's transactional id.
pub fn contest(&self, roles: Vec<String>) -> Election { self.add_election(roles, true) }

/// Follows the owners of a set of slots, and takes none.
pub fn watch(&self, roles: Vec<String>) -> Election { self.add_election(roles, false) }

fn add_election(&self, roles: Vec<String>, takes_part: bool) -> Election {
        let seat = Arc::new(Seat::new(self.process.clone(), roles, takes_part));
        self.process.seats.lock().push(Arc::downgrade(&seat));
        self.process.wake.notify_all();
        Election(seat)
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        *self.process.is_stopping.lock() = true;
        self.process.wake.notify_all();
        // A thread that waits for a dead broker is left to end by itself.
        let _ = self.stopped.lock().recv_timeout(STOP_WITHIN);
    }
}

/// Gives its partition count.
pub(super) fn ensure_topic(topics: &Admin, topic: &str) -> anyhow::Result<i32> {
    Ok(topics.ensure(topic, PARTITIONS, &SETTINGS)?.0)
}

fn warn_of_heartbeat_error(cause: &ClientError) {
warn!(%cause, "cannot write heartbeats to the lease topic; this member takes no slot until it can");
}

impl Process {
/// Writes a heartbeat or a roster tombstone to a lease topic with this many partitions, and does not wait.
pub fn announce(&self, record: &Record, partitions: i32) {
let partition = record::partition_of(record.role(), partitions);
self.announcer.send(partition, &record.key(), record.value().as_deref());
}

    fn run(&self) {
        let topic = &self.config.lease.topic;
        let (mut reader, mut is_failing) = (None, false);
        loop {
            match self.round(&mut reader) {
                Ok(()) if std::mem::take(&mut is_failing) => info!("reading the lease topic {topic} again"),
                Err(cause) if !std::mem::replace(&mut is_failing, true) => {
                    warn!("cannot read the lease topic {topic}, and no slot moves until it can be read: {cause:#}");
                }
                _ => {}
            }
            self.announcer.flush(Duration::ZERO);
            let pause = if is_failing && reader.is_none() { 1000 } else { self.timing.round() as u64 };
            let mut is_stopping = self.is_stopping.lock();
            if !*is_stopping {
                self.wake.wait_for(&mut is_stopping, Duration::from_millis(pause));
            }
            if *is_stopping {
                break;
            }
        }
        self.seats().iter().for_each(|seat| seat.withdraw());
    }

    fn round(&self, reader: &mut Option<Reader>) -> anyhow::Result<()> {
        let seats = self.seats();
        if seats.is_empty() {
            *reader = None;
            return Ok(());
        }
        if reader.as_ref().is_none_or(Reader::is_obsolete) {
            *reader = None;
            *reader = self.connect(seats.iter().any(|seat| seat.takes_part()))?;
        }
        if let Some(reader) = reader {
            let view = reader.catch_up(|record| seats.iter().for_each(|seat| seat.hear(record)))?;
            if !*self.is_stopping.lock() {
                seats.iter().for_each(|seat| seat.decide(&view));
            }
        }
        Ok(())
    }

    /// `None` while the topic is absent and this process only watches.
    fn connect(&self, may_create: bool) -> anyhow::Result<Option<Reader>> {
        let (topics, topic) = (Admin::new(&self.config)?, &self.config.lease.topic);
        let partitions = if may_create { Some(ensure_topic(&topics, topic)?) } else { topics.partitions(topic)? };
        self.announcer.prepare();
        partitions.map(|partitions| Reader::new(&self.config, partitions)).transpose()
    }

    fn seats(&self) -> Vec<Arc<Seat>> {
        let mut seats = self.seats.lock();
        seats.retain(|seat| seat.strong_count() > 0);
        seats.iter().filter_map(Weak::upgrade).collect()
    }
}

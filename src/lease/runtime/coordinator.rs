//! The thread that reads the lease topic and runs every election of this process.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::{Condvar, Mutex};
use tracing::{info, warn};

use super::election::{Election, ElectionState};
use super::reader::Reader;
use crate::config::Config;
use crate::kafka::{Admin, ClientError, HeartbeatProducer};
use crate::lease::rules::record::{self, Record};
use crate::lease::rules::timing::Timing;

const PARTITIONS: i32 = 16;
/// The lease topic's settings. Segments are short, as the active one is never compacted, and every member reads it when it starts.
const SETTINGS: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("segment.ms", "3600000")];
const STOP_WITHIN: Duration = Duration::from_millis(900);

pub struct Coordinator {
    process: Arc<Process>,
    /// This channel disconnects when the thread ends.
    stopped: Mutex<Receiver<()>>,
}

/// What all elections of a process share.
pub(super) struct Process {
    pub config: Config,
    pub member: String,
    pub timing: Timing,
    pub heartbeat_producer: HeartbeatProducer,
    elections: Mutex<Vec<Weak<ElectionState>>>,
    is_stopping: Mutex<bool>,
    wake: Condvar,
}

impl Coordinator {
    /// Starts the thread. It needs no broker, as the thread keeps trying until it reaches one.
    pub fn start(config: &Config, member: String) -> anyhow::Result<Self> {
        ensure!(record::is_name(&member), "a member id must have 1 to 249 bytes");
        let process = Arc::new(Process {
            config: config.clone(),
            member,
            timing: Timing::new(&config.lease),
            heartbeat_producer: HeartbeatProducer::new(config, warn_of_heartbeat_error)
                .context("cannot make a producer for leases")?,
            elections: Mutex::default(),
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
    pub fn contest(&self, roles: Vec<String>) -> Election {
        self.add_election(roles, true)
    }

    /// Follows the owners of a set of slots, and takes none.
    pub fn watch(&self, roles: Vec<String>) -> Election {
        self.add_election(roles, false)
    }

    fn add_election(&self, roles: Vec<String>, takes_part: bool) -> Election {
        let election = Arc::new(ElectionState::new(self.process.clone(), roles, takes_part));
        self.process.elections.lock().push(Arc::downgrade(&election));
        self.process.wake.notify_all();
        Election(election)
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

/// Creates the lease topic if it is absent, and returns its partition count.
pub(super) fn ensure_topic(admin: &Admin, topic: &str) -> anyhow::Result<i32> {
    Ok(admin.ensure_topic(topic, PARTITIONS, &SETTINGS)?.0)
}

fn warn_of_heartbeat_error(cause: &ClientError) {
    warn!(%cause, "cannot write heartbeats to the lease topic; this member takes no slot until it can");
}

impl Process {
    /// Writes a heartbeat or a roster tombstone to a lease topic with this many partitions, and does not wait.
    pub fn send_heartbeat(&self, record: &Record, partitions: i32) {
        let partition = record::partition_of(record.role(), partitions);
        self.heartbeat_producer.send(partition, &record.key(), record.value().as_deref());
    }

    fn run(&self) {
        let topic = &self.config.lease.topic;
        let mut reader = None;
        let mut is_failing = false;
        loop {
            match self.round(&mut reader) {
                Ok(()) if std::mem::take(&mut is_failing) => info!("reading the lease topic {topic} again"),
                Err(cause) if !std::mem::replace(&mut is_failing, true) => {
                    warn!("cannot read the lease topic {topic}, and no slot moves until it can be read: {cause:#}");
                }
                _ => {}
            }
            self.heartbeat_producer.flush(Duration::ZERO);
            let pause = if is_failing && reader.is_none() { 1000 } else { self.timing.round() as u64 };
            let mut is_stopping = self.is_stopping.lock();
            if !*is_stopping {
                self.wake.wait_for(&mut is_stopping, Duration::from_millis(pause));
            }
            if *is_stopping {
                break;
            }
        }
        for election in self.elections() {
            election.withdraw();
        }
    }

    fn round(&self, reader: &mut Option<Reader>) -> anyhow::Result<()> {
        let elections = self.elections();
        if elections.is_empty() {
            *reader = None;
            return Ok(());
        }
        if reader.as_ref().is_none_or(Reader::is_obsolete) {
            *reader = None;
            *reader = self.connect(elections.iter().any(|election| election.takes_part()))?;
        }
        if let Some(reader) = reader {
            let view = reader.catch_up(|record| {
                for election in &elections {
                    election.observe(record);
                }
            })?;
            if !*self.is_stopping.lock() {
                for election in &elections {
                    election.decide(&view);
                }
            }
        }
        Ok(())
    }

    /// Makes a reader of the lease topic. Returns `None` while the topic is absent and this process only watches.
    fn connect(&self, may_create: bool) -> anyhow::Result<Option<Reader>> {
        let admin = Admin::new(&self.config)?;
        let topic = &self.config.lease.topic;
        let partitions = if may_create { Some(ensure_topic(&admin, topic)?) } else { admin.partition_count(topic)? };
        self.heartbeat_producer.prepare();
        partitions.map(|partitions| Reader::new(&self.config, partitions)).transpose()
    }

    fn elections(&self) -> Vec<Arc<ElectionState>> {
        let mut elections = self.elections.lock();
        elections.retain(|election| election.strong_count() > 0);
        elections.iter().filter_map(Weak::upgrade).collect()
    }
}

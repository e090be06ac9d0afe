//! The clients and the steps that the commands on a topology's state have in common.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tokio_util::sync::CancellationToken;

use crate::cli::common::PROGRESS_INTERVAL;
use crate::config::{Config, TopologyConfig};
use crate::document::problem::ConfigError;
use crate::document::suggest;
use crate::kafka::{Admin, PartitionReader, TransactionalProducer};
use crate::lease::{CommandLease, LeaseSnapshot};
use crate::topology::history::{self, History, Note};
use crate::topology::{Manifest, Names};

pub const INTERRUPTED: &str = "interrupted";

const FENCED_AT_ONCE: usize = 16;

pub struct Session<'c> {
    pub config: &'c Config,
    pub topology: &'c TopologyConfig,
    /// The names of the version that the config has.
    pub names: Names,
    pub admin: Admin,
    pub log: PartitionReader,
    interrupt: CancellationToken,
    progress_shown_at: Cell<Instant>,
}

impl<'c> Session<'c> {
    pub fn new(config: &'c Config, name: &str, interrupt: CancellationToken) -> Result<Self> {
        let Some(topology) = config.topologies.iter().find(|topology| topology.name == name) else {
            let nearest = suggest(name, config.topologies.iter().map(|topology| topology.name.as_str()));
            let remedy = nearest.unwrap_or("name the config that has it with --config".to_owned());
            bail!(ConfigError::about("weir", format!("the config has no topology named `{name}`"), &remedy));
        };
        let topics = Admin::new(config)?;
        let log = PartitionReader::new(config, &topology.prefix)?;
        Ok(Self {
            config,
            topology,
            names: Names::of(topology),
            admin: topics,
            log,
            interrupt,
            progress_shown_at: Instant::now().into(),
        })
    }

    /// Reads a version's history. Returns `None` if there is no manifest topic.
    pub fn history(&self, names: &Names) -> Result<Option<History>> {
        self.admin.partition_count(&names.manifest)?.map(|_| History::read(&self.log, &names.manifest)).transpose()
    }

    /// Reads the manifest. It fails unless the state exists and is not being deleted.
    pub fn manifest(&self) -> Result<Manifest> {
        let history = self.history(&self.names)?.unwrap_or_default();
        if let Some(why) = history.unfinished().filter(|_| history.is_removing) {
            bail!(why);
        }
        let name = &self.topology.name;
        let prefix = &self.names.prefix;
        history.manifest.with_context(|| format!("topology {name} has no state: {prefix} has not run on this cluster"))
    }

    pub fn survey(&self) -> Result<LeaseSnapshot> {
        LeaseSnapshot::take(self.config, &self.admin)
    }

    /// Takes the command lease. It waits for the lease of a command that was killed to run out, but not for a command
    /// that is still running.
    pub fn take_lease(&self, names: &Names, command: &str) -> Result<CommandLease> {
        let role = names.command_role();
        let mut first_seen = None;
        while let Some(other) = self.survey()?.owner(&role) {
            let name = &other.member;
            if first_seen.is_none() {
                eprintln!("waiting for another command ({name}) to end, or for its lease to run out");
            }
            let is_renewed = *first_seen.get_or_insert(other.deadline) != other.deadline;
            ensure!(
                !is_renewed,
                "another command ({name}) is at work on {}; try again once it has ended",
                names.prefix
            );
            ensure!(!self.is_interrupted(), INTERRUPTED);
            std::thread::sleep(Duration::from_millis(500));
        }
        CommandLease::take(self.config, &self.admin, role, command)
    }

    /// Appends a note to the history, but only while the lease is still this command's.
    pub fn note(&self, lease: &mut CommandLease, names: &Names, note: Note) -> Result<()> {
        lease.renew()?;
        history::append(self.config, &names.manifest, &note)
    }

    /// Ends every slot's open transaction, and has brokers refuse whoever owns one.
    pub fn fence_slots(&self, lease: &mut CommandLease, roles: &[String]) -> Result<()> {
        let config = self.config;
        for (done, chunk) in roles.chunks(FENCED_AT_ONCE).enumerate() {
            self.keep_alive(lease, || format!("fenced {} of {} slots", done * FENCED_AT_ONCE, roles.len()))?;
            std::thread::scope(|scope| {
                let fence = |role| {
                    TransactionalProducer::fencing(config, role)
                        .map(drop)
                        .with_context(|| format!("cannot fence {role}"))
                };
                let threads: Vec<_> = chunk.iter().map(|role| scope.spawn(move || fence(role))).collect();
                for thread in threads {
                    thread.join().ok().context("cannot fence a slot")??;
                }
                anyhow::Ok(())
            })?;
        }
        Ok(())
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.is_cancelled()
    }

    /// Renews the lease, shows progress now and then, and fails after a signal. Long work must call it often.
    pub fn keep_alive(&self, lease: &mut CommandLease, progress: impl FnOnce() -> String) -> Result<()> {
        ensure!(!self.is_interrupted(), INTERRUPTED);
        if self.progress_shown_at.get().elapsed() >= PROGRESS_INTERVAL {
            eprintln!("{}", progress());
            self.progress_shown_at.set(Instant::now());
        }
        Ok(lease.renew_if_due()?)
    }
}

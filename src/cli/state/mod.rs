//! The commands that look after a topology's state.

mod cut;
mod cuts;
mod inventory;
mod remove;
mod restore;
mod rewind;
mod session;

use clap::{Args, Subcommand};
use tokio_util::sync::CancellationToken;

use super::common::{Options, StopSignals};
use inventory::Scope;
use session::Session;

#[derive(Subcommand)]
pub enum Command {
    /// Take a consistent snapshot of a running topology, and keep it in Kafka
    Cut(cut::Cut),
    /// Return a topology's state and input offsets to a cut
    Restore(restore::Restore),
    /// Return a topology to its first launch: delete its state, offsets and cuts, but not its output
    Reset(Removal),
    /// Delete all that a topology has made, in every version: state, output topics and subjects
    Clean(Removal),
}

#[derive(Args)]
pub struct Removal {
    /// The topology's name
    topology: String,
    /// Do it. Without this, only list what would be deleted
    #[arg(long)]
    yes: bool,
}

impl Command {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let config = options.load()?;
        let mut signals = StopSignals::listen()?;
        let interrupt = CancellationToken::new();
        let interrupted = interrupt.clone();
        let mut work = tokio::task::spawn_blocking(move || {
            let session = |topology: &str| Session::new(&config, topology, interrupted.clone());
            match self {
                Self::Cut(cut) => cut.run(&session(&cut.topology)?),
                Self::Restore(restore) => restore.run(&session(&restore.topology)?),
                Self::Reset(Removal { topology, yes }) => remove::run(&session(&topology)?, Scope::State, yes),
                Self::Clean(Removal { topology, yes }) => remove::run(&session(&topology)?, Scope::All, yes),
            }
        });
        // The first signal lets the command give up its lease.
        loop {
            tokio::select! {
                done = &mut work => return done?,
                () = signals.next() => anyhow::ensure!(!interrupt.is_cancelled(), session::INTERRUPTED),
            }
            interrupt.cancel();
        }
    }
}

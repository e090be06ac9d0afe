//! Reloads the config on SIGHUP, and when it or a file that it includes or names changes.

mod gate;
#[cfg_attr(not(target_os = "linux"), path = "no_writers.rs")]
mod writers;

#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::time::Instant;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::info;

use crate::Server;
use crate::cli::common::Options;
use crate::config::Config;
use crate::document::problem::ConfigError;
use gate::{Gate, Loaded, POLL_INTERVAL};

pub struct Watch<'a> {
    options: &'a Options,
    /// Narrows a config to the half that this process runs.
    narrow: &'a dyn Fn(Config) -> Config,
    hangups: Signal,
    /// Whether the config is polled. Only a regular file is, as a pipe can be read only once.
    is_polled: bool,
    gate: Gate,
}

impl<'a> Watch<'a> {
    pub fn new(options: &'a Options, narrow: &'a dyn Fn(Config) -> Config) -> std::io::Result<Self> {
        let hangups = signal(SignalKind::hangup())?;
        Ok(Self {
            options,
            narrow,
            hangups,
            is_polled: options.path().is_file(),
            gate: Gate::new(options.path(), &options.include),
        })
    }

    /// Loads the config to start with, once nothing writes to its files.
    pub async fn first_config(&mut self) -> Result<Config, ConfigError> {
        let load = || self.options.load().map(self.narrow);
        if !self.is_polled {
            return load();
        }
        loop {
            match self.gate.start(load) {
                Some(loaded) => return loaded,
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    pub async fn reload_forever(&mut self, server: &mut Server) {
        // A request that must wait for a writer is not kept: the polls find the changed file.
        let mut is_waiting = false;
        loop {
            let is_requested = tokio::select! {
                _ = self.hangups.recv() => true,
                () = tokio::time::sleep(POLL_INTERVAL), if self.is_polled || is_waiting => false,
            };
            is_waiting |= is_requested;
            if !self.is_polled && !self.options.path().is_file() {
                info!("there is no config file to reload");
                is_waiting = false;
                continue;
            }
            let in_force = server.config();
            let load = || self.options.load_file().map(self.narrow);
            let reread = || Config::of_files(&in_force.sources.texts, &self.options.overrides()?).map(self.narrow);
            if let Some(loaded) = self.gate.poll(Instant::now(), is_requested, in_force, load, reread) {
                is_waiting = false;
                self.apply(loaded, server).await;
            }
        }
    }

    async fn apply(&mut self, Loaded { config, renewed }: Loaded, server: &mut Server) {
        let outcome = async { server.reload(config?).await }.await;
        if outcome.is_ok() {
            self.gate.applied();
        } else if let Some(config) = renewed {
            // A mistake in the config must not keep a renewed certificate out.
            server.reload(config).await.ok();
        }
        server.report_reload(&outcome);
    }
}

//! `weir run`.

use clap::{Args, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{info, warn};

use super::common::{Options, StopSignals};
use super::watch::Watch;
use crate::{Config, Server};

#[derive(Args)]
pub struct Run {
    /// Run only the listeners and their pipelines, or only the topologies
    #[arg(long, env = "WEIR_ONLY")]
    only: Option<Half>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Half {
    Proxy,
    Topologies,
}

impl Run {
    /// Removes the half of the config that `--only` leaves out.
    fn narrow(&self, mut config: Config) -> Config {
        match self.only {
            Some(Half::Proxy) => config.topologies.clear(),
            Some(Half::Topologies) => {
                config.listeners.clear();
                config.pipelines.clear();
            }
            None => {}
        }
        config
    }

    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        let narrow = |config| self.narrow(config);
        let mut signals = StopSignals::listen()?;
        let mut watch = Watch::new(options, &narrow)?;
        let config = tokio::select! {
            () = signals.next() => return Ok(()),
            config = watch.first_config() => config?,
        };
        let ports: usize = config.listeners.iter().map(|listener| listener.broker_ports.len() + 1).sum();
        raise_file_limit(config.limits.max_connections * 2 + ports);
        config.limits.size_caches();
        let mut server = Server::start(config).await.map_err(|error| error.0)?;
        // A reload waits only for the old topologies to stop, which the drain then goes on with.
        tokio::select! {
            () = signals.next() => {}
            () = watch.reload_forever(&mut server) => {}
        }
        info!("draining; a second signal stops at once");
        tokio::select! {
            () = server.stop() => {}
            () = signals.next() => {}
        }
        info!("stopped");
        Ok(())
    }
}

/// Raises the soft limit on open files to the hard limit. The usual 1,024 files allow only 500 connections.
fn raise_file_limit(needed: usize) {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    if let Some(files) = getrlimit(Resource::Nofile).current.filter(|files| *files < needed as u64) {
        warn!(files, needed, "the limit on open files is too low for limits.max_connections");
    }
}

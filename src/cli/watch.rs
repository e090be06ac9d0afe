//! Reloads the config on SIGHUP, and when it or a file that it names changes.

use std::path::Path;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::info;

use super::Options;
use crate::Server;
use crate::config::{Config, Sources};

/// Files are read again and again, since no notification follows a ConfigMap's swap of symlinks on every file system.
const POLL: Duration = Duration::from_millis(500);

pub struct Watch<'a> {
    options: &'a Options,
    hangups: Signal,
    /// A pipe can be read only once.
    polls: bool,
    /// What the last reload found.
    tried: Seen,
}

/// The files as the config on disk names them, and as the one in force does.
#[derive(PartialEq)]
struct Seen(Option<Sources>, Sources);

impl Seen {
    fn now(path: &Path, in_force: &Config) -> Self {
        let on_disk = std::fs::read_to_string(path).ok().map(|text| Sources::of(&text, path));
        Self(on_disk, Sources::of(&in_force.sources.text.0, path))
    }

    fn settled(in_force: &Config) -> Self {
        Self(Some(in_force.sources.clone()), in_force.sources.clone())
    }
}

impl<'a> Watch<'a> {
    pub fn new(options: &'a Options, config: &Config) -> std::io::Result<Self> {
        let (hangups, polls) = (signal(SignalKind::hangup())?, options.path().is_file());
        Ok(Self { options, hangups, polls, tried: Seen::settled(config) })
    }

    /// Waits for a reason to reload. It is safe to cancel.
    pub async fn changed(&mut self, server: &Server) {
        let mut last = None;
        loop {
            tokio::select! {
                _ = self.hangups.recv() => if self.options.path().is_file() || self.polls {
                    return;
                } else {
                    info!("there is no config file to reload");
                },
                () = tokio::time::sleep(POLL), if self.polls => {
                    let seen = Seen::now(self.options.path(), server.config());
                    // Half of a file may be a valid config with no masks. So it must look the same twice.
                    if seen != self.tried && last.as_ref() == Some(&seen) {
                        return;
                    }
                    last = Some(seen);
                }
            }
        }
    }

    /// `narrow` leaves the half of a config that this process runs.
    pub async fn reload(&mut self, server: &mut Server, narrow: impl Fn(Config) -> Config) {
        let path = self.options.path();
        self.tried = Seen::now(path, server.config());
        let outcome = async { server.reload(narrow(self.options.load_file()?)).await }.await;
        server.report_reload(&outcome);
        if outcome.is_ok() {
            self.tried = Seen::settled(server.config());
        } else if self.tried.1 != server.config().sources {
            // A mistake in the config must not keep a renewed certificate out.
            let in_force = &server.config().sources.text.0;
            if let Ok(config) = self.options.overrides().and_then(|flags| Config::parse(in_force, path, &flags)) {
                server.reload(narrow(config)).await.ok();
            }
        }
    }
}

//! Decides when a config's files are whole. Half of a file may be a valid config with no masks.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use tracing::warn;

use super::writers::Writers;
use crate::config::{Config, Sources, hiding};
use crate::document::files::{File, Files};
use crate::document::problem::ConfigError;

/// The time between two polls. Files are polled because not every file system sends a notification when a ConfigMap
/// swaps its symlinks.
pub const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// How long files that were written in place must stay unchanged, if they look truncated. Their writer may
/// open them again to append the rest.
pub const QUIET_TIME: Duration = Duration::from_secs(10);

pub struct Gate {
    path: PathBuf,
    /// The patterns of `--include`.
    include: Vec<String>,
    writers: Writers,
    /// The files as they were when the config in force was read.
    in_force: Stamps,
    /// The sources that the last reload tried, if it failed.
    tried: Option<Seen>,
    /// The files at the last poll, and the time since when they have not changed.
    last: Option<(Stamps, Instant)>,
    /// The last reason to wait that was logged.
    logged: Option<WaitReason>,
}

/// The result of a poll that has loaded the config.
pub struct Loaded {
    pub config: Result<Config, ConfigError>,
    /// The config in force, parsed again, if a file that it names has changed.
    pub renewed: Option<Config>,
}

/// A reason not to load the config yet.
#[derive(Debug, PartialEq, thiserror::Error)]
enum WaitReason {
    #[error("{0} is open for writing, so the config is not loaded until it is closed")]
    Open(PathBuf),
    #[error("{0} was written in place and may not be whole, so it is loaded once it has stood for {QUIET_TIME:?}")]
    Truncated(PathBuf),
}

/// The sources of the config on disk and of the config in force, as one poll read them.
#[derive(PartialEq)]
struct Seen {
    on_disk: Option<Sources>,
    in_force: Sources,
}

/// The metadata that tells one state of a regular file from another.
#[derive(Clone, PartialEq)]
struct Stamp {
    /// The path with its symlinks resolved.
    path: PathBuf,
    inode: u64,
    length: u64,
    modified: SystemTime,
}

type Stamps = BTreeMap<PathBuf, Stamp>;

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
        Some(Self { path, inode: metadata.ino(), length: metadata.len(), modified: metadata.modified().ok()? })
    }
}

impl Gate {
    pub fn new(path: &Path, include: &[String]) -> Self {
        Self {
            path: path.to_owned(),
            include: include.to_vec(),
            writers: Writers::new(),
            in_force: Stamps::new(),
            tried: None,
            last: None,
            logged: None,
        }
    }

    /// Loads the first config, unless one of its files is being written.
    pub fn start(&mut self, load: impl FnOnce() -> Result<Config, ConfigError>) -> Option<Result<Config, ConfigError>> {
        let on_disk = self.read();
        let stamps = self.stamp(on_disk.iter());
        let config = load();
        if !self.is_whole(&stamps, on_disk.as_ref()) {
            return None;
        }
        self.in_force = stamps;
        self.logged = None;
        Some(config)
    }

    /// Loads the config if it has changed or `is_requested`, and its files are whole. `reread` parses the texts of
    /// the config in force again.
    pub fn poll(
        &mut self,
        now: Instant,
        is_requested: bool,
        in_force: &Config,
        load: impl FnOnce() -> Result<Config, ConfigError>,
        reread: impl FnOnce() -> Result<Config, ConfigError>,
    ) -> Option<Loaded> {
        let seen = Seen { on_disk: self.read(), in_force: Sources::of(in_force.sources.texts.clone()) };
        let stamps = self.stamp(seen.on_disk.iter().chain([&seen.in_force]));
        let since = self.last.as_ref().filter(|(last, _)| *last == stamps).map_or(now, |(_, since)| *since);
        self.last = Some((stamps.clone(), since));
        let quiet = now - since;
        let is_known = match &self.tried {
            Some(tried) => *tried == seen,
            None => seen.on_disk.as_ref() == Some(&in_force.sources) && seen.in_force == in_force.sources,
        };
        if !is_requested && (is_known || quiet < POLL_INTERVAL) {
            return None;
        }
        let config = load();
        let renewed = if seen.in_force == in_force.sources { None } else { reread().ok() };
        if !self.is_whole(&stamps, seen.on_disk.as_ref()) {
            return None;
        }
        let is_smaller = config.as_ref().is_ok_and(|config| looks_truncated(config, in_force));
        // Whoever requests a reload says that the files are done.
        if !is_requested
            && quiet < QUIET_TIME
            && let Some(file) = self.find_truncated(&stamps, in_force, is_smaller)
        {
            self.log(WaitReason::Truncated(file));
            return None;
        }
        self.tried = Some(seen);
        self.logged = None;
        Some(Loaded { config, renewed })
    }

    /// Notes that what the last poll loaded is in force.
    pub fn applied(&mut self) {
        self.tried = None;
        if let Some((stamps, _)) = &self.last {
            self.in_force = stamps.clone();
        }
    }

    fn read(&self) -> Option<Sources> {
        std::fs::read_to_string(&self.path)
            .ok()
            .map(|text| Sources::of(Files::gather(&text, &self.path, &self.include)))
    }

    /// Stamps the config file and those that these configs name, and follows their writers from now on.
    fn stamp<'a>(&mut self, configs: impl Iterator<Item = &'a Sources>) -> Stamps {
        let mut stamps = Stamps::new();
        for file in configs.flat_map(|sources| &sources.files).chain([&self.path]) {
            if let Some(stamp) = Stamp::of(file) {
                self.writers.follow(&stamp.path);
                stamps.insert(file.clone(), stamp);
            }
        }
        stamps
    }

    fn changed<'a>(&self, stamps: &'a Stamps) -> Vec<(&'a PathBuf, &'a Stamp)> {
        stamps.iter().filter(|(file, stamp)| self.in_force.get(*file) != Some(stamp)).collect()
    }

    /// Returns true if a load that came after `on_disk` and `stamps` has read just those files, with no writer at work.
    fn is_whole(&mut self, stamps: &Stamps, on_disk: Option<&Sources>) -> bool {
        let changed: Vec<_> = self.changed(stamps).into_iter().map(|(_, stamp)| stamp.path.as_path()).collect();
        if let Some(file) = self.writers.open_among(&changed) {
            self.log(WaitReason::Open(file.to_owned()));
            return false;
        }
        // This comes last, as a writer may have finished between the load and the search for writers.
        self.read().as_ref() == on_disk && stamps.iter().all(|(file, stamp)| Stamp::of(file).as_ref() == Some(stamp))
    }

    /// Returns a file that was written in place and may lack its end. `is_smaller` is true if the config as a whole
    /// looks truncated.
    fn find_truncated(&mut self, stamps: &Stamps, in_force: &Config, is_smaller: bool) -> Option<PathBuf> {
        for (file, stamp) in self.changed(stamps) {
            let Some(before) = self.in_force.get(file).filter(|before| before.path == stamp.path) else { continue };
            let is_config = *file == self.path || in_force.sources.texts.included.iter().any(|it| it.path == *file);
            let has_shrunk = !is_config && stamp.length < before.length;
            if !is_smaller && !has_shrunk {
                continue;
            }
            let is_written_in_place = self.writers.was_written(&stamp.path).unwrap_or(stamp.inode == before.inode);
            if is_written_in_place {
                return Some(file.clone());
            }
        }
        None
    }

    fn log(&mut self, wait: WaitReason) {
        if self.logged.as_ref() != Some(&wait) {
            warn!("{wait}");
            self.logged = Some(wait);
        }
    }
}

/// Returns true if `new` could be the start of a longer file: it lacks something that the config in force has.
fn looks_truncated(new: &Config, in_force: &Config) -> bool {
    let is_prefix = |new: &File| {
        let new_text = new.text.0.trim_end();
        let mut old_texts = in_force.sources.texts.in_order().filter(|old| old.path == new.path).map(|old| &old.text.0);
        old_texts.any(|old_text| new_text.len() < old_text.trim_end().len() && old_text.starts_with(new_text))
    };
    let steps = |config: &Config| config.pipelines.iter().map(|pipeline| pipeline.steps.len()).sum::<usize>();
    let nodes = |config: &Config| config.topologies.iter().map(|topology| topology.nodes.len()).sum::<usize>();
    new.sources.texts.in_order().any(is_prefix)
        || new.pipelines.len() < in_force.pipelines.len()
        || steps(new) < steps(in_force)
        || nodes(new) < nodes(in_force)
        || !hiding::less_hidden(&in_force.dataflow(), &new.dataflow()).is_empty()
}

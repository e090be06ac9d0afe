//! Finds out from Linux which files are open for writing.
//!
//! inotify sees every process of the machine, but only from the time that it follows a file. `/proc` also shows
//! what was opened before, but only for the processes that weir may inspect.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::Mode;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tracing::warn;

const EVENTS: WatchFlags = (WatchFlags::MODIFY.union(WatchFlags::CLOSE_WRITE))
    .union(WatchFlags::MOVE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::EXCL_UNLINK);

/// A watch, and a name in its folder. The name is empty for a watch on the file itself.
type Entry = (i32, OsString);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// The file was written to, and has not been closed since.
    Open,
    /// The file was written to under this name, and closed.
    Written,
    /// The file was renamed into place, and has not been written to since.
    Renamed,
}

pub struct Writers {
    inotify: Option<OwnedFd>,
    states: HashMap<Entry, State>,
    /// The cookie of the last rename, if it moved a file that is open.
    moving_open: Option<u32>,
}

impl Writers {
    pub fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).inspect_err(|cause| {
            warn!(%cause, "inotify is unavailable, so weir cannot tell when another user is writing the config");
        });
        Self { inotify: inotify.ok(), states: HashMap::new(), moving_open: None }
    }

    /// Notes writes to a file from now on, and to any that takes its name.
    pub fn follow(&mut self, file: &Path) {
        self.states_of(file);
    }

    /// Returns one of the files that some process has open for writing.
    pub fn open_among<'a>(&mut self, files: &[&'a Path]) -> Option<&'a Path> {
        let noted = files.iter().copied().find(|file| self.states_of(file).contains(&Some(State::Open)));
        noted.or_else(|| open_in_proc(files))
    }

    /// Returns whether a file was written under its name and not renamed into place, or `None` if that is not known.
    pub fn was_written(&mut self, file: &Path) -> Option<bool> {
        let [in_folder, _] = self.states_of(file);
        in_folder.map(|state| state != State::Renamed)
    }

    /// Returns a file's state as the watch on its folder has seen it, and as its own watch has. Only its own watch sees
    /// a file that is mounted alone.
    pub(super) fn states_of(&mut self, file: &Path) -> [Option<State>; 2] {
        self.read_events();
        let state = |watched: &Path, name: &OsStr| {
            // Adding a watch again gives its number.
            let watch = inotify::add_watch(self.inotify.as_ref()?, watched, EVENTS).ok()?;
            self.states.get(&(watch, name.to_owned())).copied()
        };
        let in_folder = file.parent().zip(file.file_name()).and_then(|(folder, name)| state(folder, name));
        [in_folder, state(file, OsStr::new(""))]
    }

    fn read_events(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            let name = event.file_name().map_or(&[][..], |name| name.to_bytes());
            let entry = (event.wd(), OsStr::from_bytes(name).to_owned());
            let flags = event.events();
            if flags.contains(ReadFlags::MODIFY) {
                self.states.insert(entry, State::Open);
            } else if flags.contains(ReadFlags::CLOSE_WRITE) {
                if let Some(state @ State::Open) = self.states.get_mut(&entry) {
                    *state = State::Written;
                }
            } else if flags.contains(ReadFlags::MOVED_FROM) {
                self.moving_open = (self.states.remove(&entry) == Some(State::Open)).then(|| event.cookie());
            } else if flags.contains(ReadFlags::MOVED_TO) {
                let is_open = self.moving_open == Some(event.cookie());
                self.states.insert(entry, if is_open { State::Open } else { State::Renamed });
            } else if flags.contains(ReadFlags::DELETE) {
                self.states.remove(&entry);
            } else if flags.contains(ReadFlags::IGNORED) {
                self.states.retain(|(watch, _), _| *watch != event.wd());
            } else if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                // A close may have been lost, and its file would wait for ever.
                self.states.clear();
            }
        }
    }
}

fn open_in_proc<'a>(files: &[&'a Path]) -> Option<&'a Path> {
    if files.is_empty() {
        return None;
    }
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    let is_process = |name: OsString| name.as_bytes().iter().all(u8::is_ascii_digit);
    let processes = std::fs::read_dir("/proc").ok()?.flatten().filter(|entry| is_process(entry.file_name()));
    let descriptors = processes.filter_map(|process| std::fs::read_dir(process.path().join("fd")).ok()).flatten();
    for descriptor in descriptors.flatten() {
        let link = descriptor.path();
        // Names are compared first, since a look at a file on a dead network mount would hang.
        let Ok(target) = link.read_link() else { continue };
        let is_same = |file: &&&Path| file.file_name() == target.file_name() && identity(file) == identity(&link);
        let Some(file) = files.iter().find(is_same) else { continue };
        // The link's own mode says how the file was opened.
        if descriptor.metadata().is_ok_and(|link| Mode::from_raw_mode(link.mode()).contains(Mode::WUSR)) {
            return Some(file);
        }
    }
    None
}

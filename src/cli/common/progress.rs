//! Tells a person who waits how far a command has come.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use parking_lot::Mutex;

pub const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// Prints the latest status to standard error at an interval, until it is dropped. A short run prints nothing.
pub struct Progress {
    status: Arc<Mutex<String>>,
    _running: Sender<()>,
}

impl Progress {
    pub fn start(status: &str) -> Self {
        let status = Arc::new(Mutex::new(status.to_owned()));
        let shown = status.clone();
        let (running, stopped) = mpsc::channel();
        std::thread::spawn(move || {
            while stopped.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let status = shown.lock().clone();
                eprintln!("{status}");
            }
        });
        Self { status, _running: running }
    }

    pub fn set(&self, status: String) {
        *self.status.lock() = status;
    }
}

//! Keeps a slot's lease during long work.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::topology::exec::TaskError;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Runs `work`, which may take as long as the state is large, on another thread, and meanwhile calls `renew`.
pub fn run_while_renewing<T: Send>(
    work: impl FnOnce() -> T + Send,
    mut renew: impl FnMut() -> Result<(), TaskError>,
) -> Result<T, TaskError> {
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        scope.spawn(move || sender.send(work()).ok());
        loop {
            match receiver.recv_timeout(CHECK_INTERVAL) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => renew()?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(TaskError::Stuck("it failed unexpectedly".to_owned()));
                }
            }
        }
    })
}

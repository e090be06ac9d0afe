//! Claims `data_dir` for one process.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::bail;
use tracing::warn;

pub struct DataDir {
    path: PathBuf,
    /// The system releases the lock however the process ends.
    lock: OnceLock<File>,
}

/// Returns whether an error goes away once somebody frees space.
pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

impl DataDir {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), lock: OnceLock::new() }
    }

    /// Claims the folder at the start. It is no error if that cannot be written for now, or is not `required`.
    pub fn open(&self, required: bool) -> anyhow::Result<()> {
        let path = self.path.display();
        match self.claim() {
            Ok(_) => {}
            Err(TryLockError::WouldBlock) => {
                bail!("another weir is using {path}; give each its own data_dir (--data-dir)")
            }
            Err(TryLockError::Error(cause)) if required && !is_disk_full(&cause) => {
                bail!("cannot write to data_dir {path}, which the journal needs: {cause}")
            }
            Err(TryLockError::Error(cause)) => {
                warn!(%cause, "cannot write to data_dir {path}; after a restart, clients may have to bootstrap again");
            }
        }
        Ok(())
    }

    /// Makes and locks the folder, unless this process has it already.
    pub fn claim(&self) -> Result<&Path, TryLockError> {
        if self.lock.get().is_none() {
            let opened = std::fs::create_dir_all(&self.path).and_then(|()| File::create(self.path.join("lock")));
            let file = opened.map_err(TryLockError::Error)?;
            file.try_lock()?;
            self.lock.get_or_init(|| file);
        }
        Ok(&self.path)
    }

    /// Returns the folder, if this process has claimed it.
    pub fn claimed(&self) -> Option<&Path> {
        self.lock.get().map(|_| self.path.as_path())
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }
}

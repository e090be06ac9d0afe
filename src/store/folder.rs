//! A store's folder, which only one store uses at a time.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_128;

use super::encoding::Reader;

/// The slot's last owner in this process may still be writing.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// The name of the tree's own folder has the version of its keys and values.
const TREE: &str = "v1";

/// A table ends in the checksum of its list of sections, and in that list's position and length.
const TRAILER_FIELDS: usize = 16 + 8 + 8;
const MAX_SECTION_LIST: u64 = 1 << 16;

pub struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Creates the folder if it is missing, and locks it.
    pub fn lock(path: &Path) -> io::Result<Self> {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let lock = File::open(path)?;
        let started = Instant::now();
        loop {
            match lock.try_lock() {
                // Some network file systems lock no folder.
                Ok(()) | Err(TryLockError::Error(_)) => return Ok(Self { path: path.to_owned(), _lock: lock }),
                Err(_) if started.elapsed() > LOCK_TIMEOUT => return Err(io::Error::other("another weir uses it")),
                Err(_) => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    pub fn has_tree(path: &Path) -> bool {
        path.join(TREE).exists()
    }

    pub fn tree(&self) -> PathBuf {
        self.path.join(TREE)
    }

    pub fn clear(&self) -> io::Result<()> {
        std::fs::remove_dir_all(self.tree()).or_else(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Ok(()),
            io::ErrorKind::NotADirectory => std::fs::remove_file(self.tree()),
            _ => Err(cause),
        })
    }

    /// Checks the file that lists the tree's tables. lsm-tree stores its number and checksum in the file `current`,
    /// but verifies only the tables.
    pub fn verify(&self) -> io::Result<()> {
        let current = std::fs::read(self.tree().join("current"))?;
        let (number, checksum) = current.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
        let version = std::fs::read(self.tree().join(format!("v{}", u64::from_le_bytes(*number))))?;
        let is_intact = checksum.starts_with(&xxh3_128(&version).to_le_bytes());
        is_intact.then_some(()).ok_or(io::ErrorKind::InvalidData.into())
    }

    /// Deletes each table whose list of sections is damaged, as lsm-tree would size an allocation by that list before
    /// it checks it. The tree then fails to open, unless the table was left by a write that did not finish.
    pub fn remove_broken_tables(&self) -> io::Result<()> {
        for entry in std::fs::read_dir(self.tree().join("tables"))? {
            let path = entry?.path();
            if has_intact_sections(&File::open(&path)?) != Some(true) {
                std::fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn has_intact_sections(table: &File) -> Option<bool> {
    let mut fields = [0; TRAILER_FIELDS];
    let length = table.metadata().ok()?.len();
    table.read_exact_at(&mut fields, length.checked_sub(TRAILER_FIELDS as u64)?).ok()?;
    let mut fields = Reader(&fields);
    let checksum = u128::from_le_bytes(fields.fixed().ok()?);
    let position = u64::from_le_bytes(fields.fixed().ok()?);
    let mut sections = vec![0; u64::from_le_bytes(fields.fixed().ok()?).min(MAX_SECTION_LIST) as usize];
    table.read_exact_at(&mut sections, position).ok()?;
    Some(xxh3_128(&sections) == checksum)
}

//! Why a store cannot use its folder.

use std::io::ErrorKind;
use std::path::Path;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct DiskError {
    message: String,
    /// Whether the folder's contents are of no more use. If not, they are as the last complete write left them.
    pub is_damaged: bool,
}

impl DiskError {
    pub(super) fn of_read(folder: &Path, cause: &lsm_tree::Error) -> Self {
        let cause = if let lsm_tree::Error::Io(cause) = cause { cause.to_string() } else { format!("{cause:?}") };
        let message = format!("{} is damaged or gone ({cause}), so it is rebuilt from the changelog", folder.display());
        Self { message, is_damaged: true }
    }

    /// A write also reads, as it merges files.
    pub(super) fn of_write(folder: &Path, cause: &lsm_tree::Error) -> Self {
        let lsm_tree::Error::Io(io) = cause else { return Self::of_read(folder, cause) };
        let remedy = match io.kind() {
            ErrorKind::NotFound | ErrorKind::UnexpectedEof | ErrorKind::InvalidData => {
                return Self::of_read(folder, cause);
            }
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "the disk is full, so free some space or add members",
            _ => "give weir a data_dir that it can write",
        };
        let message = format!("cannot write state to {}: {io}; nothing is lost; {remedy}", folder.display());
        Self { message, is_damaged: false }
    }
}

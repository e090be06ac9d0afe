//! A slot's committed state in a local file, which only makes a restart quick.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use crate::store::Rows;
use crate::store::encoding::{CorruptState, Reader};
use crate::wire::varint;

const MAGIC: &[u8] = b"weir snapshot 1\n";

/// The header of a snapshot, which identifies the state in it.
#[derive(Debug, PartialEq, Eq)]
pub struct SnapshotHeader {
    /// The manifest's id, which tells this topology from an earlier one of its name.
    pub state_id: String,
    /// The changelog offset from which a replay brings the snapshot up to date.
    pub offset: i64,
    /// The time at which the snapshot was last known to be up to date, in Unix milliseconds.
    pub time: i64,
}

/// Writes the magic line, the header, each key and value behind its length, and an XXH3 of all that.
pub fn save(path: &Path, header: &SnapshotHeader, rows: &Rows) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    // With no fsync, a crash of the machine can leave half a file. The checksum detects that.
    let draft = path.with_extension("draft");
    let mut file = BufWriter::new(File::create(&draft)?);
    let mut hasher = Xxh3Default::new();
    let mut piece = MAGIC.to_vec();
    varint::write_prefixed(&mut piece, header.state_id.as_bytes());
    varint::write(&mut piece, header.offset);
    varint::write(&mut piece, header.time);
    for part in rows.iter().flat_map(|(key, value)| [key, value]) {
        varint::write_prefixed(&mut piece, part);
        if piece.len() > 1 << 16 {
            hasher.update(&piece);
            file.write_all(&piece)?;
            piece.clear();
        }
    }
    hasher.update(&piece);
    piece.extend(hasher.digest().to_be_bytes());
    file.write_all(&piece)?;
    file.flush()?;
    std::fs::rename(draft, path)
}

/// Parses a snapshot file. Returns `None` if `is_wanted` rejects its header.
pub fn parse(
    bytes: &[u8],
    is_wanted: impl Fn(&SnapshotHeader) -> bool,
) -> Result<Option<(SnapshotHeader, Rows)>, CorruptState> {
    let (contents, checksum) = bytes.split_last_chunk().ok_or(CorruptState)?;
    if xxh3_64(contents).to_be_bytes() != *checksum {
        return Err(CorruptState);
    }
    let mut reader = Reader(contents.strip_prefix(MAGIC).ok_or(CorruptState)?);
    let state_id = String::from_utf8_lossy(reader.bytes()?).into_owned();
    let header = SnapshotHeader { state_id, offset: reader.long()?, time: reader.long()? };
    if !is_wanted(&header) {
        return Ok(None);
    }
    let row = || (!reader.0.is_empty()).then(|| Ok((reader.bytes()?.into(), reader.bytes()?.into())));
    Ok(Some((header, std::iter::from_fn(row).collect::<Result<_, CorruptState>>()?)))
}

//! A slot's committed state in a local file, which only makes a restart quick.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::encoding::{CorruptState, Read, Reader};
use super::store::Rows;
use crate::wire::varint;

const MAGIC: &[u8] = b"weir snapshot 1\n";

/// Which state a snapshot is of.
#[derive(Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The manifest's id, which tells this topology from an earlier one of its name.
    pub state_id: String,
    /// Replaying the changelog from this offset brings it up to date.
    pub offset: i64,
    /// When it was last known to be up to date, in Unix milliseconds.
    pub time: i64,
}

/// The magic line, the stamp, each key and value behind its length, and an XXH3 of all that.
pub fn save(path: &Path, stamp: &Stamp, rows: &Rows) -> io::Result<()> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    // With no fsync, a crash of the machine can leave half a file. The checksum tells.
    let draft = path.with_extension("draft");
    let (mut file, mut hasher, mut piece) = (BufWriter::new(File::create(&draft)?), Xxh3Default::new(), MAGIC.to_vec());
    varint::write_prefixed(&mut piece, stamp.state_id.as_bytes());
    varint::write(&mut piece, stamp.offset);
    varint::write(&mut piece, stamp.time);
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
    file.write_all(&piece).and_then(|()| file.flush())?;
    std::fs::rename(draft, path)
}

/// `None` if it is not `wanted`.
pub fn parse(bytes: &[u8], is_wanted: impl Fn(&Stamp) -> bool) -> Read<Option<(Stamp, Rows)>> {
    let (contents, _) = bytes
        .split_last_chunk()
        .filter(|(contents, sum)| xxh3_64(contents).to_be_bytes() == **sum)
        .ok_or(CorruptState)?;
    let mut reader = Reader(contents.strip_prefix(MAGIC).ok_or(CorruptState)?);
    let state_id = String::from_utf8_lossy(reader.bytes()?).into_owned();
    let stamp = Stamp { state_id, offset: reader.long()?, time: reader.long()? };
    if !is_wanted(&stamp) {
        return Ok(None);
    }
    let row = || (!reader.0.is_empty()).then(|| Ok((reader.bytes()?.into(), reader.bytes()?.into())));
    Ok(Some((stamp, std::iter::from_fn(row).collect::<Read<_>>()?)))
}

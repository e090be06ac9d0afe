//! A slot's committed state in a local file, which only makes a restart quick.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Take, Write};
use std::path::Path;

use xxhash_rust::xxh3::Xxh3Default;

use crate::store::Rows;
use crate::store::encoding::{CorruptState, Reader, take_rows};
use crate::wire::varint;

const MAGIC: &[u8] = b"weir snapshot 1\n";

const READ_AT_ONCE: usize = 1 << 18;

/// Identifies the state in a snapshot, or in a store's folder.
#[derive(Debug, PartialEq, Eq)]
pub struct SnapshotHeader {
    /// The manifest's id, which tells this topology from an earlier one of its name.
    pub state_id: String,
    /// The changelog offset from which a replay brings the snapshot up to date.
    pub offset: i64,
    /// The time at which the snapshot was last known to be up to date, in Unix milliseconds.
    pub time: i64,
}

impl SnapshotHeader {
    pub fn encoded(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        varint::write_prefixed(&mut bytes, self.state_id.as_bytes());
        varint::write(&mut bytes, self.offset);
        varint::write(&mut bytes, self.time);
        bytes
    }

    pub fn read(reader: &mut Reader) -> Result<Self, CorruptState> {
        let state_id = String::from_utf8_lossy(reader.bytes()?).into_owned();
        Ok(Self { state_id, offset: reader.long()?, time: reader.long()? })
    }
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
    let mut piece = [MAGIC, &header.encoded()].concat();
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

/// Reads a snapshot in parts, as it may be larger than the cache.
pub struct SnapshotReader<R> {
    pub header: SnapshotHeader,
    rest: Take<BufReader<R>>,
    /// What has been read of the next row.
    pending: Vec<u8>,
}

impl<R: Read + Seek> SnapshotReader<R> {
    /// Verifies the whole snapshot, and reads its header.
    pub fn open(file: R) -> Result<Self, CorruptState> {
        let mut rest = verified(BufReader::with_capacity(READ_AT_ONCE, file)).map_err(|_| CorruptState)?;
        let mut reader = Reader(rest.fill_buf().ok().and_then(|start| start.strip_prefix(MAGIC)).ok_or(CorruptState)?);
        let header = SnapshotHeader::read(&mut reader)?;
        rest.consume(MAGIC.len() + header.encoded().len());
        Ok(Self { header, rest, pending: Vec::new() })
    }

    /// Returns the next rows, of about this many bytes in the file. There are none at the end.
    pub fn next_rows(&mut self, bytes: usize) -> Result<Rows, CorruptState> {
        let mut rows = Vec::new();
        let mut taken = 0;
        while rows.is_empty() || taken < bytes {
            let mut piece = self.rest.by_ref().take(bytes.clamp(1 << 12, READ_AT_ONCE) as u64);
            match piece.read_to_end(&mut self.pending).map_err(|_| CorruptState)? {
                0 if self.pending.is_empty() => break,
                0 => return Err(CorruptState),
                read => taken += read,
            }
            take_rows(&mut self.pending, &mut rows);
        }
        Ok(rows.into_iter().collect())
    }
}

/// Returns the contents before the checksum, if that is theirs.
fn verified<R: Read + Seek>(mut file: BufReader<R>) -> io::Result<Take<BufReader<R>>> {
    let mut checksum = [0; 8];
    let length = file.seek(SeekFrom::End(-8))?;
    file.read_exact(&mut checksum)?;
    file.rewind()?;
    let mut contents = file.take(length);
    let mut hasher = Xxh3Default::new();
    while let piece @ [_, ..] = contents.fill_buf()? {
        hasher.update(piece);
        let read = piece.len();
        contents.consume(read);
    }
    let mut file = contents.into_inner();
    file.rewind()?;
    (hasher.digest().to_be_bytes() == checksum).then(|| file.take(length)).ok_or(io::ErrorKind::InvalidData.into())
}

/// Reads a whole snapshot. Returns `None` if `is_wanted` rejects its header.
#[cfg(test)]
pub fn parse(
    bytes: &[u8],
    is_wanted: impl Fn(&SnapshotHeader) -> bool,
) -> Result<Option<(SnapshotHeader, Rows)>, CorruptState> {
    let mut reader = SnapshotReader::open(io::Cursor::new(bytes))?;
    let mut rows = Rows::new();
    while let mut more = reader.next_rows(1)?
        && !more.is_empty()
    {
        rows.append(&mut more);
    }
    Ok(is_wanted(&reader.header).then_some((reader.header, rows)))
}

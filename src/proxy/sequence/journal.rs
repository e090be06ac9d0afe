//! Keeps the sequence table across a restart, so that a retry repeats the same write.
//!
//! The file is a header, then one record for each change: a partition's whole sequence, or its removal.
//!
//! ```text
//! header  "weirjrnl", version (i16), boot id (string)
//! record  length (i32), CRC-32C of the body (i32), body
//! body    producer id, topic, partition, present (i8), then if present:
//!         epoch, numbering (i8), upstream id (-1 for none) and epoch, next upstream sequence,
//!         next client sequence (-1 for unknown), must abort* (i8), and an array of batches:
//!         first, count, content, kept, selection, upstream first, succeeded (i8), base offset,
//!         split* (i8), records done*, records attempted*, base offset of the parts*
//! ```
//!
//! Version 1 lacks the fields with a star.
//!
//! Nothing is synced. The page cache outlives `kill -9`; after a reboot the file may be behind
//! what was forwarded, and would then lose records. The boot id tells the two apart.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use super::partition::{Entry, Numbering, PartitionSequence};
use super::table::SequenceTable;
use super::{Key, Progress, Selection};
use crate::wire::batch::ProducerIdAndEpoch;
use crate::wire::reader::Reader;
use crate::wire::writer::Writer;
use crate::wire::{self, Malformed};

pub const MAGIC: &[u8] = b"weirjrnl";
const VERSION: i16 = 2;
const NUMBERINGS: [Numbering; 3] = [Numbering::Borrowed, Numbering::InPlace, Numbering::Untouched];

/// The file is written anew once this much, or as much again as it began with, has been appended.
pub const MIN_GROWTH: usize = 4 << 20;

pub struct Journal {
    path: PathBuf,
    boot_id: String,
    /// The open file. It is `None` before the first write, and after a failed one, which may have left half a record.
    file: Option<File>,
    /// How much may still be appended before the file is written anew.
    bytes_left: usize,
}

/// Why a journal is of no use.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Discarded {
    #[error("it is from before the machine last started")]
    OtherBoot,
    #[error("its format is version {0}, from a later weir")]
    Newer(i16),
    #[error("it is damaged: {0}")]
    CorruptState(#[from] Malformed),
}

/// Returns the machine's boot id. Without one, each run makes up its own, and so trusts no earlier journal.
pub fn boot_id() -> String {
    let own = |_| format!("{} {:?}", std::process::id(), std::time::SystemTime::now());
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").map_or_else(own, |id| id.trim().to_owned())
}

impl Journal {
    /// Makes a journal whose first write replaces whatever is at `path`.
    pub fn new(path: PathBuf, boot_id: String) -> Self {
        Self { path, boot_id, file: None, bytes_left: 0 }
    }

    /// Writes what has changed in `table`.
    pub fn record(&mut self, table: &mut SequenceTable) -> io::Result<()> {
        let Some(mut file) = self.file.take().filter(|_| self.bytes_left > 0) else { return self.rewrite(table) };
        let mut records = Vec::new();
        for key in std::mem::take(&mut table.changes.dirty) {
            encode(&key, table.get(&key), &mut records);
        }
        file.write_all(&records)?;
        self.file = Some(file);
        self.bytes_left = self.bytes_left.saturating_sub(records.len());
        Ok(())
    }

    fn rewrite(&mut self, table: &mut SequenceTable) -> io::Result<()> {
        let bytes = snapshot(&self.boot_id, table);
        table.changes.dirty.clear();
        let draft = self.path.with_extension("new");
        let mut file = File::create(&draft)?;
        // Half a draft would only keep a full disk full.
        file.write_all(&bytes).inspect_err(|_| drop(file.set_len(0)))?;
        std::fs::rename(draft, &self.path)?;
        self.file = Some(file);
        self.bytes_left = bytes.len().max(MIN_GROWTH);
        Ok(())
    }
}

pub fn snapshot(boot_id: &str, table: &SequenceTable) -> Vec<u8> {
    let mut header = Writer::new(false);
    header.raw(MAGIC).i16(VERSION).string(boot_id);
    let mut bytes = header.into_vec();
    for (key, sequence) in table.sequences() {
        encode(&key, Some(sequence), &mut bytes);
    }
    bytes
}

/// Fills `table` from a journal's bytes, or leaves it alone.
pub fn restore(bytes: &[u8], boot_id: &str, table: &mut SequenceTable, now: Instant) -> Result<(), Discarded> {
    let mut reader = Reader::new(bytes, false);
    if reader.take(MAGIC.len())? != MAGIC {
        return Err(Malformed::Invalid("it is not a journal").into());
    }
    let version = reader.i16()?;
    if !(1..=VERSION).contains(&version) {
        return Err(Discarded::Newer(version));
    }
    if reader.string()? != boot_id {
        return Err(Discarded::OtherBoot);
    }
    let mut sequences = HashMap::new();
    // A record that is cut off was never acted on: the process died while writing it.
    while let (Ok(length), Ok(crc)) = (reader.i32(), reader.i32()) {
        if !(0..=MAX_RECORD).contains(&length) {
            return Err(Malformed::Invalid("a record has an impossible length").into());
        }
        let Ok(body) = reader.take(length as usize) else { break };
        if crc_fast::crc32_iscsi(body) != crc as u32 {
            return Err(Malformed::Invalid("a record does not match its checksum").into());
        }
        let (key, sequence) = decode(version, &mut Reader::new(body, false))?;
        sequences.insert(key, sequence);
    }
    for (key, sequence) in sequences.into_iter().filter_map(|(key, sequence)| Some((key, sequence?))) {
        table.restore(&key, sequence, now);
    }
    Ok(())
}

/// The longest record: the longest topic name that the protocol allows, and a sequence.
const MAX_RECORD: i32 = 34 * 1024;

pub fn encode(key: &Key, sequence: Option<&PartitionSequence>, out: &mut Vec<u8>) {
    let mut body = Writer::new(false);
    body.i64(key.producer_id).string(&key.topic).i32(key.partition).i8(sequence.is_some().into());
    if let Some(sequence) = sequence {
        let upstream = sequence.upstream.unwrap_or(ProducerIdAndEpoch { id: -1, epoch: -1 });
        body.i16(sequence.epoch).i8(sequence.numbering as i8).i64(upstream.id).i16(upstream.epoch);
        body.i32(sequence.next_upstream).i32(sequence.next_client.unwrap_or(-1));
        body.i8(sequence.must_abort.into()).length(sequence.batches.len());
        for entry in &sequence.batches {
            body.i32(entry.first).i32(entry.count).i64(entry.content as i64);
            body.i32(entry.selection.kept).i64(entry.selection.digest as i64).i32(entry.upstream_first);
            body.i8(entry.written.is_some().into()).i64(entry.written.unwrap_or(-1));
            let Progress { done, attempted, base_offset } = entry.progress;
            body.i8(entry.is_split.into()).i32(done).i32(attempted).i64(base_offset);
        }
    }
    let body = body.into_vec();
    out.reserve(8 + body.len());
    out.extend((body.len() as u32).to_be_bytes());
    out.extend(crc_fast::crc32_iscsi(&body).to_be_bytes());
    out.extend(body);
}

fn decode(version: i16, body: &mut Reader) -> wire::Result<(Key, Option<PartitionSequence>)> {
    let key = Key { producer_id: body.i64()?, topic: body.string()?.into(), partition: body.i32()? };
    if body.i8()? == 0 {
        return Ok((key, None));
    }
    let epoch = body.i16()?;
    let numbering = NUMBERINGS.get(body.i8()? as usize).ok_or(Malformed::Invalid("a numbering is unknown"))?;
    let upstream = Some(ProducerIdAndEpoch { id: body.i64()?, epoch: body.i16()? }).filter(|upstream| upstream.id >= 0);
    let mut sequence = PartitionSequence::new(*numbering, epoch, upstream);
    sequence.next_upstream = body.i32()?;
    sequence.next_client = Some(body.i32()?).filter(|next| *next >= 0);
    sequence.must_abort = version >= 2 && body.i8()? != 0;
    sequence.batches = body.structs(|fields| decode_entry(version, fields))?.into();
    Ok((key, Some(sequence)))
}

fn decode_entry(version: i16, fields: &mut Reader) -> wire::Result<Entry> {
    let first = fields.i32()?;
    let count = fields.i32()?;
    let content = fields.i64()? as u64;
    let selection = Selection { kept: fields.i32()?, digest: fields.i64()? as u64 };
    let mut entry = Entry::new(first, count, content, selection, fields.i32()?);
    let has_succeeded = fields.i8()? != 0;
    let base_offset = fields.i64()?;
    // Version 1 has the broker's base offset also where records were dropped.
    entry.written = has_succeeded.then_some(if entry.is_whole() { base_offset } else { -1 });
    if version >= 2 {
        entry.is_split = fields.i8()? != 0;
        entry.progress = Progress { done: fields.i32()?, attempted: fields.i32()?, base_offset: fields.i64()? };
    }
    Ok(entry)
}

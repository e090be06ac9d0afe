//! The records in which slots send each other what a stateful node needs.
//!
//! Each holds entries, a sender's progress, its report on tables or its mark in a cut. The last three follow the
//! entries that they cover, as all go through one producer to one partition.

use crate::operators::api::Entry;
use crate::operators::api::outbox::{ENTRIES, VERSION, record_header};
use crate::store::encoding::{CorruptState, Reader};
use crate::topology::state::barrier::Mark;
use crate::topology::state::watermark::Announcement;
use crate::wire::varint;

const PROGRESS: u8 = 1;
const MARK: u8 = 2;
const TABLES: u8 = 3;

pub enum Message<'a> {
    Entries(Entries<'a>),
    Progress {
        sender: usize,
        announcement: Announcement,
    },
    /// A barrier's mark. It applies to the whole slot, so its node's number is 0.
    Mark {
        sender: usize,
        mark: Mark,
    },
    /// A report of how current the tables are. Its node's number is 0 too.
    Tables {
        sender: usize,
        report: &'a [u8],
    },
}

pub struct Entries<'a>(Reader<'a>);

impl<'a> Iterator for Entries<'a> {
    type Item = Result<Entry<'a>, CorruptState>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.0.is_empty()).then(|| Ok((self.0.bytes()?, self.0.bytes()?)))
    }
}

/// Parses a record, and returns the number of its node with its message.
pub fn parse(record: &[u8]) -> Result<(u16, Message<'_>), CorruptState> {
    let mut reader = Reader(record);
    let [VERSION, high, low, kind] = reader.fixed()? else { return Err(CorruptState) };
    let message = match kind {
        ENTRIES => Message::Entries(Entries(reader)),
        PROGRESS => {
            Message::Progress { sender: reader.long()? as usize, announcement: Announcement::read(&mut reader)? }
        }
        MARK => Message::Mark { sender: reader.long()? as usize, mark: Mark::read(&mut reader)? },
        TABLES => Message::Tables { sender: reader.long()? as usize, report: reader.0 },
        _ => return Err(CorruptState),
    };
    Ok((u16::from_be_bytes([high, low]), message))
}

pub fn progress_record(node: u16, sender: usize, announcement: Announcement) -> Vec<u8> {
    let mut record = record_header(node, PROGRESS);
    varint::write(&mut record, sender as i64);
    announcement.write(&mut record);
    record
}

pub fn tables_record(sender: usize, report: &[u8]) -> Vec<u8> {
    let mut record = record_header(0, TABLES);
    varint::write(&mut record, sender as i64);
    record.extend_from_slice(report);
    record
}

pub fn mark_record(sender: usize, mark: Mark) -> Vec<u8> {
    let mut record = record_header(0, MARK);
    varint::write(&mut record, sender as i64);
    mark.write(&mut record);
    record
}

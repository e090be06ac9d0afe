//! The records in which slots send each other what a stateful node needs.
//!
//! Each is a version byte, the node's number, and then entries, a sender's progress or its mark in a cut.
//! The last two follow the entries that they cover, as all go through one producer to one partition.

use super::encoding::{CorruptState, Read, Reader};
use super::watermark::Announcement;
use crate::topology::state::barrier::Mark;
use crate::wire::varint;

const VERSION: u8 = 1;
const ENTRIES: u8 = 0;
const PROGRESS: u8 = 1;
const MARK: u8 = 2;

/// A record is sent once it has this much. No commit can come between its entries.
const FULL: usize = 64 * 1024;

pub enum Message<'a> {
    Entries(Entries<'a>),
    Progress {
        sender: usize,
        announcement: Announcement,
    },
    /// It is of no one node.
    Mark {
        sender: usize,
        mark: Mark,
    },
}

/// A key and a body.
pub type Entry<'a> = (&'a [u8], &'a [u8]);

pub struct Entries<'a>(Reader<'a>);

impl<'a> Iterator for Entries<'a> {
    type Item = Read<Entry<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.0.is_empty()).then(|| Ok((self.0.bytes()?, self.0.bytes()?)))
    }
}

/// With the number of its node.
pub fn parse(record: &[u8]) -> Read<(u16, Message<'_>)> {
    let mut reader = Reader(record);
    let [VERSION, high, low, kind] = reader.fixed()? else { return Err(CorruptState) };
    let message = match kind {
        ENTRIES => Message::Entries(Entries(reader)),
        PROGRESS => {
            Message::Progress { sender: reader.long()? as usize, announcement: Announcement::read(&mut reader)? }
        }
        MARK => Message::Mark { sender: reader.long()? as usize, mark: Mark::read(&mut reader)? },
        _ => return Err(CorruptState),
    };
    Ok((u16::from_be_bytes([high, low]), message))
}

pub fn marking(sender: usize, mark: Mark) -> Vec<u8> {
    let mut record = vec![VERSION, 0, 0, MARK];
    varint::write(&mut record, sender as i64);
    mark.write(&mut record);
    record
}

/// What one node of one slot has yet to send.
pub struct Outbox {
    stage: u16,
    /// For each receiver, the record that is being filled.
    open: Vec<Vec<u8>>,
    /// Each with its receiver.
    pub full: Vec<(usize, Vec<u8>)>,
}

impl Outbox {
    pub fn new(stage: u16, receivers: usize) -> Self {
        Self { stage, open: vec![Vec::new(); receivers], full: Vec::new() }
    }

    fn start(&self, kind: u8) -> Vec<u8> {
        [&[VERSION][..], &self.stage.to_be_bytes(), &[kind]].concat()
    }

    /// Entries with one `route` have one receiver.
    pub fn push(&mut self, route: &[u8], key: &[u8], body: &[u8]) {
        let receiver = (xxhash_rust::xxh3::xxh3_64(route) % self.open.len() as u64) as usize;
        if self.open[receiver].is_empty() {
            self.open[receiver] = self.start(ENTRIES);
        }
        let record = &mut self.open[receiver];
        varint::write_prefixed(record, key);
        varint::write_prefixed(record, body);
        if record.len() >= FULL {
            self.full.push((receiver, std::mem::take(record)));
        }
    }

    pub fn close_all(&mut self) {
        let records = self.open.iter_mut().map(std::mem::take).enumerate();
        self.full.extend(records.filter(|(_, record)| !record.is_empty()));
    }

    /// For every slot, once the entries have been sent.
    pub fn announcement(&self, sender: usize, announcement: Announcement) -> Vec<u8> {
        let mut record = self.start(PROGRESS);
        varint::write(&mut record, sender as i64);
        announcement.write(&mut record);
        record
    }
}

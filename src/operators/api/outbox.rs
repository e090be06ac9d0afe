//! The entries that a stateful node has yet to send through the shuffle.
//!
//! A shuffle record is a version byte, the node's number, its kind, and then its content.

use crate::wire::varint;

pub const VERSION: u8 = 1;

/// The kind of a record that holds entries, each a key and a body behind their lengths.
pub const ENTRIES: u8 = 0;

/// A record is sent once it has this many bytes. No commit can come between its entries.
const FULL: usize = 64 * 1024;

/// A key and a body.
pub type Entry<'a> = (&'a [u8], &'a [u8]);

/// Returns the start of a shuffle record.
pub fn record_header(node: u16, kind: u8) -> Vec<u8> {
    [&[VERSION][..], &node.to_be_bytes(), &[kind]].concat()
}

/// The messages that one node of one slot has yet to send.
pub struct Outbox {
    node: u16,
    /// For each receiver, the record that is being filled.
    open: Vec<Vec<u8>>,
    /// The records that are ready, each with its receiver.
    pub full: Vec<(usize, Vec<u8>)>,
}

impl Outbox {
    pub fn new(node: u16, receivers: usize) -> Self {
        Self { node, open: vec![Vec::new(); receivers], full: Vec::new() }
    }

    /// Adds an entry. Entries with one `partition_key` have one receiver, and reach it in order.
    pub fn push(&mut self, partition_key: &[u8], key: &[u8], body: &[u8]) {
        let receiver = self.append(partition_key, key, body);
        if self.open[receiver].len() >= FULL {
            self.full.push((receiver, std::mem::take(&mut self.open[receiver])));
        }
    }

    /// Adds an entry to its receiver's record, however full that is, and returns the receiver. No other slot's entry
    /// can come between those that are added before the next [`Self::close_full`].
    pub fn append(&mut self, partition_key: &[u8], key: &[u8], body: &[u8]) -> usize {
        let receiver = (xxhash_rust::xxh3::xxh3_64(partition_key) % self.open.len() as u64) as usize;
        let record = &mut self.open[receiver];
        if record.is_empty() {
            *record = record_header(self.node, ENTRIES);
        }
        varint::write_prefixed(record, key);
        varint::write_prefixed(record, body);
        receiver
    }

    /// Makes every record ready that is full.
    pub fn close_full(&mut self) {
        let records = self.open.iter_mut().enumerate().filter(|(_, record)| record.len() >= FULL);
        self.full.extend(records.map(|(receiver, record)| (receiver, std::mem::take(record))));
    }

    /// Makes every open record ready.
    pub fn close_all(&mut self) {
        let records = self.open.iter_mut().map(std::mem::take).enumerate();
        self.full.extend(records.filter(|(_, record)| !record.is_empty()));
    }
}

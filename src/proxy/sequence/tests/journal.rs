use std::time::Instant;

use crate::proxy::sequence::journal::{Discarded, Journal, MAGIC, MIN_GROWTH, encode, restore, snapshot};
use crate::proxy::sequence::partition::{Entry, Numbering, PartitionSequence};
use crate::proxy::sequence::table::SequenceTable;
use crate::proxy::sequence::{Key, Progress, Selection};
use crate::wire::batch::ProducerIdAndEpoch;

/// Format version 1, as released: a header, a sequence that is then removed, and one with two batches.
const VERSION_1: &[u8] = include_bytes!("../../../../tests/formats/journal-v1");

fn key(producer_id: i64) -> Key {
    Key { producer_id, topic: "orders".into(), partition: 2 }
}

/// Format version 2: the sequence of version 1, in the middle of a split batch and bound to abort.
const VERSION_2: &[u8] = include_bytes!("../../../../tests/formats/journal-v2");

fn sequence() -> PartitionSequence {
    let mut sequence = PartitionSequence::new(Numbering::Borrowed, 3, Some(ProducerIdAndEpoch { id: 900, epoch: 1 }));
    sequence.next_client = Some(20);
    sequence.next_upstream = 9;
    sequence.batches.push_back(Entry::new(0, 10, u64::MAX, Selection { kept: 4, digest: 5 }, 0));
    sequence.batches.push_back(Entry::new(10, 10, 6, Selection { kept: 5, digest: 7 }, 4));
    // Version 1 has the offset 70 here, which is wrong for the records behind a dropped one.
    sequence.batches[0].written = Some(-1);
    sequence
}

fn restored(bytes: &[u8], boot_id: &str) -> Result<Vec<u8>, Discarded> {
    let mut table = SequenceTable::new(10);
    restore(bytes, boot_id, &mut table, Instant::now()).map(|()| snapshot("boot", &table))
}

fn holding(producer_id: i64) -> Vec<u8> {
    let mut bytes = snapshot("boot", &SequenceTable::new(1));
    encode(&key(producer_id), Some(&sequence()), &mut bytes);
    bytes
}

#[test]
fn a_version_1_journal_opens_whole() {
    assert_eq!(restored(VERSION_1, "boot"), Ok(holding(2)));
}

#[test]
fn a_version_2_journal_opens_whole() {
    let mut expected = sequence();
    expected.must_abort = true;
    expected.batches[1].is_split = true;
    expected.batches[1].progress = Progress { done: 2, attempted: 1, base_offset: 74 };
    let mut bytes = snapshot("boot", &SequenceTable::new(1));
    encode(&key(2), Some(&expected), &mut bytes);
    assert_eq!(restored(VERSION_2, "boot"), Ok(bytes));
}

#[test]
fn a_record_cut_off_by_a_kill_is_ignored() {
    let mut bytes = holding(1);
    let whole = bytes.len();
    encode(&key(1), None, &mut bytes);
    for length in whole..bytes.len() {
        assert_eq!(restored(&bytes[..length], "boot"), Ok(holding(1)));
    }
}

#[test]
fn a_stale_damaged_or_newer_journal_is_discarded_whole() {
    assert_eq!(restored(VERSION_1, "another boot"), Err(Discarded::OtherBoot));
    let changed = |at: usize| {
        let mut bytes = VERSION_1.to_vec();
        bytes[at] ^= 2;
        restored(&bytes, "boot")
    };
    assert_eq!(changed(MAGIC.len() + 1), Err(Discarded::Newer(3)));
    assert!(matches!(changed(40), Err(Discarded::CorruptState(_))));
}

#[test]
fn the_file_is_written_anew_before_it_grows_large() {
    let folder = tempfile::tempdir().unwrap();
    let mut table = SequenceTable::new(10);
    let path = folder.path().join("journal");
    let mut journal = Journal::new(path.clone(), "boot".to_owned());
    table.restore(&key(1), sequence(), Instant::now());
    for _ in 0..MIN_GROWTH * 3 / 2 / holding(1).len() {
        table.changes.dirty.insert(key(1));
        journal.record(&mut table).unwrap();
    }
    let bytes = std::fs::read(path).unwrap();
    assert!(bytes.len() < MIN_GROWTH);
    assert_eq!(restored(&bytes, "boot"), Ok(holding(1)));
}

use bytes::Bytes;

use crate::proxy::fetch::StallReason;
use crate::proxy::fetch::assemble::{Delivery, Layout};
use crate::proxy::quirks::MarkerForm::{self, AtLastDropped, BelowFetchOffset};
use crate::rewrite::tests::arrow_streams::{arrow_chain, packed};
use crate::rewrite::tests::{batch_of, chain, number, numbered, values_of};
use crate::wire::batch::{Batch, BatchError, BatchHeader};
use crate::wire::compression::Codec;
use crate::wire::fetch::{AbortedTransaction, FetchPartition};
use crate::wire::record::Record;

/// Steps that keep positive numbers, drop zeros and fail on negative ones. 9 makes its record grow.
const STEPS: &str = "steps = [{ require = 'n >= 0' }, { filter = 'n > 0' }, \
    { with_columns = { card = 'CASE WHEN n = 9 THEN repeat(card, 100) ELSE card END' } }]";

fn data(base_offset: i64, ns: &[i64]) -> Batch {
    let values: Vec<_> = ns.iter().map(|n| number(&numbered(), *n)).collect();
    batch_of(&values).with_header(|header| (header.base_offset, header.partition_leader_epoch) = (base_offset, 4))
}

fn fetch(batches: &[&[u8]], aborted: &[AbortedTransaction], offset: i64, marker: MarkerForm) -> Delivery {
    let mut inputs = Vec::new();
    let layout =
        Layout::new(Bytes::from(batches.concat()), aborted, FetchPartition::new(0, offset, 0), marker, &mut inputs);
    layout.assemble(numbered().rewrite_all(&chain(STEPS), &inputs).outputs, usize::MAX, true)
}

/// Returns for each batch whether it is a marker, its records' offsets, and its last offset.
fn shape(delivery: &Delivery) -> Vec<(bool, Vec<i64>, i64)> {
    let offsets = |batch| values_of(Some(batch)).into_iter().map(|(offset, _)| offset).collect();
    delivery
        .batches
        .iter()
        .map(|batch| (batch.header.is_control(), offsets(batch), batch.header.last_offset()))
        .collect()
}

#[test]
fn a_dropped_tail_ends_in_a_marker_with_the_batchs_leader_epoch() {
    let delivery = fetch(&[&data(10, &[0, 0]).bytes, &data(12, &[1, 0, 1, 0]).bytes], &[], 10, AtLastDropped);
    assert_eq!(shape(&delivery), [(false, vec![12, 14], 14), (true, vec![15], 15)]);
    assert_eq!(delivery.batches[1].header.partition_leader_epoch, 4);
}

#[test]
fn old_consumers_get_a_marker_only_when_nothing_is_kept_and_below_their_offset() {
    assert_eq!(
        shape(&fetch(&[&data(0, &[1, 0]).bytes, &data(2, &[0]).bytes], &[], 0, BelowFetchOffset)),
        [(false, vec![0], 1)]
    );
    assert_eq!(shape(&fetch(&[&data(0, &[0, 0, 0]).bytes], &[], 0, BelowFetchOffset)), [(true, vec![-1], 2)]);
}

#[test]
fn records_below_the_fetch_offset_and_a_cut_off_batch_never_pass() {
    let delivery = fetch(&[&data(0, &[-1, 1, 1]).bytes, &data(3, &[1]).bytes[..65]], &[], 2, AtLastDropped);
    assert_eq!((shape(&delivery), delivery.stall_reason), (vec![(false, vec![2], 2)], None));
}

#[test]
fn a_bad_record_ends_the_delivery_just_before_it() {
    let log = [&data(0, &[1, 0, -1, 1]).bytes[..], &data(4, &[1]).bytes];
    assert_eq!(shape(&fetch(&log, &[], 0, AtLastDropped)), [(false, vec![0], 0), (true, vec![1], 1)]);
    assert_eq!(shape(&fetch(&log, &[], 0, BelowFetchOffset)), [(false, vec![0], 1)]);
    let stalled = fetch(&log, &[], 2, AtLastDropped);
    assert!(
        stalled.batches.is_empty()
            && matches!(stalled.stall_reason, Some(StallReason::Blocked(blocked)) if blocked.position == 2)
    );
    assert_eq!(shape(&fetch(&log, &[], 3, AtLastDropped)), [(false, vec![3], 3), (false, vec![4], 4)]);
}

#[test]
fn a_corrupt_batch_stops_the_delivery() {
    let mut corrupt = data(1, &[1]).bytes.to_vec();
    corrupt[62] ^= 1;
    let delivery = fetch(&[&data(0, &[1]).bytes, &corrupt, &data(2, &[1]).bytes], &[], 0, AtLastDropped);
    assert_eq!(
        (shape(&delivery), delivery.stall_reason),
        (vec![(false, vec![0], 0)], Some(StallReason::Unreadable(BatchError::Checksum)))
    );
}

#[test]
fn aborted_and_emptied_batches_go_whole_and_real_markers_stay() {
    let of_producer = |batch: Batch, attributes| {
        batch.with_header(|header| (header.attributes, header.producer.id) = (attributes, 5)).bytes
    };
    let abort = Record { key: Some(&[0; 4]), value: Some(&[0; 6]), ..Record::default() };
    let abort = BatchHeader { base_offset: 2, ..BatchHeader::plain(1, 0) }.with_records(Codec::None, [abort]).unwrap();
    let emptied = BatchHeader { base_offset: 4, last_offset_delta: 5, ..BatchHeader::plain(0, 0) }
        .with_records(Codec::None, [])
        .unwrap();
    let log = [
        of_producer(data(0, &[-1, 1]), 0x10),
        of_producer(abort, 0x30),
        of_producer(data(3, &[1]), 0x10),
        emptied.bytes,
    ];
    let delivery = fetch(
        &log.each_ref().map(|batch| &batch[..]),
        &[AbortedTransaction { producer_id: 5, first_offset: 0 }],
        0,
        AtLastDropped,
    );
    assert_eq!(shape(&delivery), [(true, vec![2], 2), (false, vec![3], 3), (true, vec![9], 9)]);
    assert_eq!(delivery.batches[0].bytes, log[1]);
}

#[test]
fn records_that_grow_are_cut_from_the_end_but_one_batch_stays() {
    assert_eq!(
        shape(&fetch(&[&data(0, &[9]).bytes, &data(1, &[9]).bytes], &[], 0, AtLastDropped)),
        [(false, vec![0], 0)]
    );
}

#[test]
fn rows_are_passed_only_with_the_arrow_stream_that_holds_them() {
    let log = [data(0, &[1, 1]), data(2, &[0]), Batch::commit_marker(&data(3, &[1]).header, 3, 3), data(4, &[1, 0])];
    let log = Bytes::from(log.map(|batch| batch.bytes).concat());
    let deliver = |results: usize, bytes_left: usize, is_first: bool| {
        let wanted = FetchPartition::new(0, 0, 0);
        let mut inputs = Vec::new();
        let layout = Layout::new(log.clone(), &[], wanted, AtLastDropped, &mut inputs);
        let mut rewritten = numbered().rewrite_all(&arrow_chain("steps = [{ filter = 'n > 0' }]"), &inputs).outputs;
        rewritten.truncate(results);
        layout.assemble(rewritten, bytes_left, is_first)
    };
    let whole = deliver(3, 1, true);
    assert_eq!(shape(&whole), [(true, vec![3], 3), (false, vec![4], 4), (true, vec![5], 5)]);
    assert_eq!(packed(Some(&whole.batches[1])), [(4, vec![0, 1, 4])]);
    for cut_short in [deliver(2, usize::MAX, true), deliver(3, 1, false)] {
        assert_eq!((shape(&cut_short), cut_short.used.len()), (vec![], 0));
    }
}

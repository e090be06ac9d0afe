//! What the fetcher makes of a Fetch response.

use bytes::Bytes;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::protocol::Encodable;

use crate::kafka::consumer::{Delivery, ReadError, TopicPartition};
use crate::wire::batch::{Batch, BatchError, BatchHeader, ProducerIdAndEpoch};
use crate::wire::compression::Codec;
use crate::wire::consume;
use crate::wire::fetch::Response;
use crate::wire::record::Record;

#[test]
fn a_response_says_whether_a_quota_has_emptied_it() {
    for milliseconds in [0, 250] {
        let mut frame = vec![0; 4];
        FetchResponse::default()
            .with_throttle_time_ms(milliseconds)
            .encode(&mut frame, consume::FETCH.api_version)
            .unwrap();
        assert_eq!(consume::is_throttled(consume::FETCH, &frame), milliseconds > 0);
    }
}

fn batch(base_offset: i64, count: i32, producer: i64) -> Bytes {
    let attributes = if producer < 0 { 0 } else { 0x10 };
    let header = BatchHeader { base_offset, attributes, last_offset_delta: 1, ..BatchHeader::plain(count, 0) };
    let records = (0..count).map(|offset_delta| Record { offset_delta, ..Record::default() });
    let header = BatchHeader { producer: ProducerIdAndEpoch { id: producer, epoch: 0 }, ..header };
    header.with_records(Codec::None, records).unwrap().bytes
}

fn abort_marker(base_offset: i64, producer: i64) -> Bytes {
    let header = BatchHeader { base_offset, attributes: 0x30, ..BatchHeader::plain(1, 0) };
    let record = Record { key: Some(&[0; 4]), value: Some(&[0; 6]), ..Record::default() };
    let header = BatchHeader { producer: ProducerIdAndEpoch { id: producer, epoch: 0 }, ..header };
    header.with_records(Codec::None, [record]).unwrap().bytes
}

/// Returns the base offsets, the next offset and the error of a response in which the producer 7 has aborted
/// what it began at offset 0.
fn delivered(from: i64, log: &[&[u8]]) -> (Vec<i64>, i64, Option<ReadError>) {
    let aborted = AbortedTransaction::default().with_producer_id(7.into());
    let partition = PartitionData::default().with_aborted_transactions(Some(vec![aborted]));
    let topic =
        FetchableTopicResponse::default().with_partitions(vec![partition.with_records(Some(log.concat().into()))]);
    let mut frame = vec![0; 4];
    FetchResponse::default().with_responses(vec![topic]).encode(&mut frame, consume::FETCH.api_version).unwrap();
    let fetched = Response::parse(consume::FETCH, &frame.into()).unwrap().topics.remove(0).1.remove(0);
    let Delivery { batches, next_offset, error, .. } =
        Delivery::from_response(TopicPartition::new("t", 0), from, fetched);
    (batches.iter().map(|batch: &Batch| batch.header.base_offset).collect(), next_offset, error)
}

#[test]
fn a_response_gives_its_committed_batches_and_moves_past_all_others() {
    let log = [batch(0, 2, 7), batch(2, 2, 8), abort_marker(4, 7), batch(5, 2, 7), batch(20, 0, -1), batch(22, 2, -1)];
    let mut parts = log.each_ref().map(|batch| &batch[..]);
    assert_eq!(delivered(1, &parts), (vec![2, 5, 22], 24, None));
    assert_eq!(delivered(4, &parts[..3]), (vec![], 5, None));
    parts[5] = &log[5][..65];
    assert_eq!(delivered(0, &parts), (vec![2, 5], 22, None));
}

#[test]
fn a_response_ends_at_a_batch_that_is_damaged_or_in_an_old_format() {
    for (at, error) in [(16, ReadError::TooOld), (62, ReadError::Unreadable(BatchError::Checksum))] {
        let mut changed = batch(2, 2, -1).to_vec();
        changed[at] ^= 3;
        assert_eq!(delivered(0, &[&batch(0, 2, -1), &changed, &batch(4, 2, -1)]), (vec![0], 2, Some(error)));
    }
}

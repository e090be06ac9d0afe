//! The fetcher against faults that librdkafka's mock cluster makes on demand, and what it makes of an answer.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::protocol::Encodable;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use tokio::runtime::Runtime;

use super::{Connector, Delivery, Fetcher, Problem, append};
use crate::config::{Config, Overrides};
use crate::wire::batch::{Batch, BatchError, BatchHeader};
use crate::wire::compression::Codec;
use crate::wire::consume;
use crate::wire::fetch::Response;
use crate::wire::producers::Identity;
use crate::wire::record::Record;

/// Three brokers, of which the first leads the topic `t` and its two records.
fn rig() -> (MockCluster<'static, DefaultProducerContext>, Runtime, Fetcher) {
    let mock = MockCluster::new(3).unwrap();
    mock.create_topic("t", 1, 3).unwrap();
    mock.partition_leader("t", 0, Some(1)).unwrap();
    let text = format!("kafka.bootstrap_servers = '{}'", mock.bootstrap_servers());
    let config = Config::parse(&text, "test.toml", &Overrides::default()).unwrap();
    (0..2).for_each(|_| append(&config, "t", b"value").unwrap());
    let runtime = Runtime::new().unwrap();
    let fetcher = Fetcher::new(&config, Connector::new(&config.kafka).unwrap(), runtime.handle().clone());
    (mock, runtime, fetcher)
}

/// The base offsets of the batches up to the topic's end.
fn read_from(fetcher: &mut Fetcher, offset: i64) -> Result<Vec<i64>, Problem> {
    fetcher.unassign("t", 0);
    fetcher.assign("t", 0, offset);
    let (started, mut offsets) = (Instant::now(), Vec::new());
    while offsets.last() != Some(&1) {
        assert!(started.elapsed() < Duration::from_secs(40), "{:?}", fetcher.trouble());
        for delivery in fetcher.poll(Duration::from_millis(20)) {
            offsets.extend(delivery.batches.iter().map(|batch| batch.header.base_offset));
            delivery.problem.map_or(Ok(()), Err)?;
        }
    }
    Ok(offsets)
}

#[test]
fn reading_goes_on_after_errors_lost_connections_and_a_dead_leader() {
    use RDKafkaRespErr::*;
    let (mock, _runtime, mut fetcher) = rig();
    let errors = [RD_KAFKA_RESP_ERR_FENCED_LEADER_EPOCH, RD_KAFKA_RESP_ERR__TRANSPORT];
    mock.request_errors(RDKafkaApiKey::Fetch, &errors);
    assert_eq!(read_from(&mut fetcher, 0), Ok(vec![0, 1]));
    mock.partition_leader("t", 0, Some(2)).unwrap();
    assert_eq!(read_from(&mut fetcher, 1), Ok(vec![1]));
    mock.broker_down(2).unwrap();
    mock.partition_leader("t", 0, Some(3)).unwrap();
    assert_eq!(read_from(&mut fetcher, 0), Ok(vec![0, 1]));
    assert_eq!(read_from(&mut fetcher, 9), Err(Problem::OutOfRange));
}

#[test]
fn leaders_are_looked_up_and_records_fetched_while_the_caller_does_not_poll() {
    let (_mock, runtime, mut fetcher) = rig();
    fetcher.assign("t", 0, 0);
    let has_records = |_| {
        let deliveries = fetcher.poll(Duration::ZERO);
        let started = Instant::now();
        while deliveries.is_empty() && runtime.metrics().num_alive_tasks() > 0 && started.elapsed().as_secs() < 40 {
            std::thread::yield_now();
        }
        !deliveries.is_empty()
    };
    assert!((0..3).any(has_records));
}

#[test]
fn an_answer_says_whether_a_quota_has_emptied_it() {
    for milliseconds in [0, 250] {
        let mut frame = vec![0; 4];
        FetchResponse::default()
            .with_throttle_time_ms(milliseconds)
            .encode(&mut frame, consume::FETCH.version)
            .unwrap();
        assert_eq!(consume::is_throttled(consume::FETCH, &frame), milliseconds > 0);
    }
}

#[test]
fn the_replica_that_the_leader_names_is_read_from() {
    let (mock, _runtime, mut fetcher) = rig();
    mock.partition_follower("t", 0, 2).unwrap();
    assert_eq!(read_from(&mut fetcher, 0), Ok(vec![0, 1]));
    mock.broker_down(1).unwrap();
    assert_eq!(read_from(&mut fetcher, 0), Ok(vec![0, 1]));
}

#[test]
fn an_old_broker_is_left_to_librdkafka() {
    let (mock, _runtime, mut fetcher) = rig();
    mock.apiversion(RDKafkaApiKey::Fetch, Some(0), Some(10)).unwrap();
    assert_eq!(read_from(&mut fetcher, 0), Err(Problem::TooOld));
}

fn batch(base_offset: i64, count: i32, producer: i64) -> Bytes {
    let attributes = if producer < 0 { 0 } else { 0x10 };
    let header = BatchHeader { base_offset, attributes, last_offset_delta: 1, ..BatchHeader::plain(count, 0) };
    let records = (0..count).map(|offset_delta| Record { offset_delta, ..Record::default() });
    let header = BatchHeader { producer: Identity { id: producer, epoch: 0 }, ..header };
    header.with_records(Codec::None, records).unwrap().bytes
}

fn abort_marker(base_offset: i64, producer: i64) -> Bytes {
    let header = BatchHeader { base_offset, attributes: 0x30, ..BatchHeader::plain(1, 0) };
    let record = Record { key: Some(&[0; 4]), value: Some(&[0; 6]), ..Record::default() };
    let header = BatchHeader { producer: Identity { id: producer, epoch: 0 }, ..header };
    header.with_records(Codec::None, [record]).unwrap().bytes
}

/// Of an answer in which the producer 7 has aborted what it began at offset 0.
fn delivered(from: i64, log: &[&[u8]]) -> (Vec<i64>, i64, Option<Problem>) {
    let aborted = AbortedTransaction::default().with_producer_id(7.into());
    let partition = PartitionData::default().with_aborted_transactions(Some(vec![aborted]));
    let topic =
        FetchableTopicResponse::default().with_partitions(vec![partition.with_records(Some(log.concat().into()))]);
    let mut frame = vec![0; 4];
    FetchResponse::default().with_responses(vec![topic]).encode(&mut frame, consume::FETCH.version).unwrap();
    let fetched = Response::parse(consume::FETCH, &frame.into()).unwrap().topics.remove(0).1.remove(0);
    let Delivery { batches, next, problem, .. } = Delivery::of(("t".into(), 0), from, fetched);
    (batches.iter().map(|batch: &Batch| batch.header.base_offset).collect(), next, problem)
}

#[test]
fn an_answer_gives_its_committed_batches_and_moves_past_all_others() {
    let log = [batch(0, 2, 7), batch(2, 2, 8), abort_marker(4, 7), batch(5, 2, 7), batch(20, 0, -1), batch(22, 2, -1)];
    let mut parts = log.each_ref().map(|batch| &batch[..]);
    assert_eq!(delivered(1, &parts), (vec![2, 5, 22], 24, None));
    assert_eq!(delivered(4, &parts[..3]), (vec![], 5, None));
    parts[5] = &log[5][..65];
    assert_eq!(delivered(0, &parts), (vec![2, 5], 22, None));
}

#[test]
fn an_answer_ends_at_a_batch_that_is_damaged_or_in_an_old_format() {
    for (at, problem) in [(16, Problem::TooOld), (62, Problem::Unreadable(BatchError::Checksum))] {
        let mut changed = batch(2, 2, -1).to_vec();
        changed[at] ^= 3;
        assert_eq!(delivered(0, &[&batch(0, 2, -1), &changed, &batch(4, 2, -1)]), (vec![0], 2, Some(problem)));
    }
}

//! The fetcher against failures that librdkafka's mock cluster makes on demand.

use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

use crate::config::{Config, Overrides};
use crate::kafka::{Connector, Fetcher, MockCluster, ReadError, append};

/// Starts three brokers, of which the first leads the topic `t` and its two records.
fn start_cluster() -> (MockCluster, Runtime, Fetcher) {
    let mock = MockCluster::new(3).unwrap();
    mock.create_topic("t", 1, 3).unwrap();
    mock.set_leader("t", 0, 1);
    let text = format!("kafka.bootstrap_servers = '{}'", mock.bootstrap_servers());
    let config = Config::parse(&text, "test.toml", &Overrides::default()).unwrap();
    for _ in 0..2 {
        append(&config, "t", b"value").unwrap();
    }
    let runtime = Runtime::new().unwrap();
    let fetcher = Fetcher::new(&config, Connector::new(&config.kafka).unwrap(), runtime.handle().clone());
    (mock, runtime, fetcher)
}

/// Returns the base offsets of the batches up to the topic's end.
fn read_from(fetcher: &mut Fetcher, offset: i64) -> Result<Vec<i64>, ReadError> {
    fetcher.unassign("t", 0);
    fetcher.assign("t", 0, offset);
    let started = Instant::now();
    let mut offsets = Vec::new();
    while offsets.last() != Some(&1) {
        assert!(started.elapsed() < Duration::from_secs(40), "{:?}", fetcher.lasting_error());
        for delivery in fetcher.poll(Duration::from_millis(20)) {
            offsets.extend(delivery.batches.iter().map(|batch| batch.header.base_offset));
            if let Some(error) = delivery.error {
                return Err(error);
            }
        }
    }
    Ok(offsets)
}

#[test]
fn reading_goes_on_after_errors_lost_connections_and_a_dead_leader() {
    let (mock, _runtime, mut fetcher) = start_cluster();
    mock.fail_next_two_fetches();
    assert_eq!(read_from(&mut fetcher, 0), Ok(vec![0, 1]));
    mock.set_leader("t", 0, 2);
    assert_eq!(read_from(&mut fetcher, 1), Ok(vec![1]));
    mock.stop_broker(2);
    mock.set_leader("t", 0, 3);
    assert_eq!(read_from(&mut fetcher, 0), Ok(vec![0, 1]));
    assert_eq!(read_from(&mut fetcher, 9), Err(ReadError::OutOfRange));
}

#[test]
fn leaders_are_looked_up_and_records_fetched_while_the_caller_does_not_poll() {
    let (_mock, runtime, mut fetcher) = start_cluster();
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
fn the_replica_that_the_leader_names_is_read_from() {
    let (mock, _runtime, mut fetcher) = start_cluster();
    mock.set_follower("t", 0, 2);
    assert_eq!(read_from(&mut fetcher, 0), Ok(vec![0, 1]));
    mock.stop_broker(1);
    assert_eq!(read_from(&mut fetcher, 0), Ok(vec![0, 1]));
}

#[test]
fn an_old_broker_is_left_to_librdkafka() {
    let (mock, _runtime, mut fetcher) = start_cluster();
    mock.limit_fetch_version(10);
    assert_eq!(read_from(&mut fetcher, 0), Err(ReadError::TooOld));
}

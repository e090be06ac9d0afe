//! The threads and clients, on librdkafka's in-process broker. It does not fence, so the test of
//! fencing runs only where `WEIR_TEST_BROKERS` names a real cluster, which the others then use too.

use std::time::{Duration, Instant};

use crate::clock;
use crate::config::Config;
use crate::kafka::{Admin, MockCluster, OutgoingRecord, TransactionError, TransactionalProducer};
use crate::lease::{Coordinator, Election, HeldLease};

const SLOTS: usize = 16;

struct Cluster {
    config: Config,
    mock: Option<MockCluster>,
}

impl Cluster {
    fn new(name: &str) -> Self {
        let topic = format!("{name}-{}", clock::now());
        let real = std::env::var("WEIR_TEST_BROKERS").ok();
        let mock = real.is_none().then(|| MockCluster::new(1).unwrap());
        if let Some(mock) = &mock {
            mock.create_topic(&topic, 16, 1).unwrap();
        }
        let servers = real.or(mock.as_ref().map(MockCluster::bootstrap_servers)).unwrap();
        let text = format!("kafka.bootstrap_servers = '{servers}'\nlease = {{ topic = '{topic}', duration = '6s' }}");
        Self { config: super::config(&text).unwrap(), mock }
    }

    fn member(&self, id: &str, slots: usize, takes_part: bool) -> Member {
        let coordinator = Coordinator::start(&self.config, id.to_owned()).unwrap();
        let roles = (0..slots).map(|slot| format!("{}-{slot}", self.config.lease.topic)).collect();
        let election = if takes_part { coordinator.contest(roles) } else { coordinator.watch(roles) };
        Member { leases: Vec::new(), election, _coordinator: coordinator }
    }
}

struct Member {
    leases: Vec<HeldLease>,
    election: Election,
    _coordinator: Coordinator,
}

impl Member {
    /// Does what the threads of its slots would, and returns how many it holds.
    fn work(&mut self) -> usize {
        self.leases.extend(std::iter::from_fn(|| self.election.next(Duration::from_millis(10))));
        std::thread::scope(|scope| {
            for lease in self.leases.extract_if(.., |lease| lease.should_resign()) {
                scope.spawn(|| lease.resign());
            }
            for lease in self.leases.iter_mut().filter(|lease| lease.is_renewal_due()) {
                scope.spawn(|| lease.renew().unwrap());
            }
        });
        self.leases.len()
    }
}

#[track_caller]
fn time_until(mut is_done: impl FnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(40), "timed out");
        std::thread::sleep(Duration::from_millis(5));
    }
    start.elapsed()
}

fn junk(topic: &str, partition: i32) -> OutgoingRecord<'_> {
    let key = Some(&b"no"[..]);
    let value = Some(&b"lease"[..]);
    OutgoingRecord { topic, partition: Some(partition), key, value, timestamp: None, headers: Default::default() }
}

#[test]
fn slots_are_taken_shared_and_handed_over() {
    let cluster = Cluster::new("sharing");
    let mut a = cluster.member("a", SLOTS, true);
    let watcher = cluster.member("watcher", SLOTS, false);
    println!("start: {:?}", time_until(|| a.work() == SLOTS));
    let mut b = cluster.member("b", SLOTS, true);
    println!("join: {:?}", time_until(|| (a.work(), b.work()) == (SLOTS / 2, SLOTS / 2)));

    a.leases[0].producer().send(junk(&cluster.config.lease.topic, 0)).unwrap();
    a.election.withdraw();
    let hand_over = time_until(|| (a.work(), b.work()) == (0, SLOTS));
    println!("hand-over: {hand_over:?}");
    let lease = &cluster.config.lease;
    assert!(hand_over < lease.duration - lease.renew_interval, "it waited for leases to run out");
    time_until(|| watcher.election.owners().iter().flatten().filter(|owner| owner.member == "b").count() == SLOTS);

    drop(b.leases.pop());
    println!("taking back: {:?}", time_until(|| b.work() == SLOTS));
}

#[test]
fn a_silent_owner_with_open_transactions_is_replaced() {
    let cluster = Cluster::new("silence");
    let mut a = cluster.member("a", 1, true);
    time_until(|| a.work() == 1);
    let mut frozen = a.leases.remove(0);
    for partition in 0..16 {
        frozen.producer().send(junk(&cluster.config.lease.topic, partition)).unwrap();
    }
    time_until(|| a.election.owners()[0].is_some());
    drop(a);

    let mut b = cluster.member("b", 1, true);
    let waited = time_until(|| b.work() == 1);
    println!("replaced: {waited:?}");
    assert!(waited > cluster.config.lease.duration / 2);
    if cluster.mock.is_none() {
        assert_eq!(frozen.producer().commit(), Err(TransactionError::Fenced));
    }
}

#[test]
fn a_transaction_tracks_its_end_and_never_commits_after_a_loss() {
    let cluster = Cluster::new("tracking");
    let topic = &cluster.config.lease.topic;
    let admin = Admin::new(&cluster.config).unwrap();
    assert_eq!(admin.ensure_topic(topic, 16, &[("retention.ms", "-1")]).unwrap(), (16, cluster.mock.is_none()));
    let mut producer = TransactionalProducer::new(&cluster.config, topic).unwrap();
    assert_eq!(producer.fence(|| true), Ok(true));
    producer.track(topic);
    for _ in 0..1000 {
        producer.send(junk(topic, 3)).unwrap();
    }
    assert!(producer.is_open());
    producer.commit().unwrap();
    assert_eq!((producer.is_open(), producer.tracked_end()), (false, Some(1000)));
    time_until(|| producer.identity().is_some());

    if cluster.mock.is_none() {
        assert_eq!(admin.partition_count("absent").unwrap(), None);
        assert_eq!(admin.topic_setting(topic, "retention.ms").unwrap().as_deref(), Some("-1"));
        admin.delete_records_before(topic, 3, 500).unwrap();
        let start = Instant::now();
        for _ in 0..20 {
            producer.send(junk(topic, 3)).unwrap();
            producer.commit().unwrap();
        }
        println!("commit: {:?}", start.elapsed() / 20);
    }
    let lost = producer.send(junk(topic, 99)).and_then(|()| producer.commit()).unwrap_err();
    assert!(lost.to_string().contains(topic), "{lost}");
    assert_eq!(producer.commit(), Err(lost));
}

#[test]
fn a_coordinator_starts_and_stops_without_a_broker_and_rides_out_its_absence() {
    let cluster = Cluster::new("outage");
    let Some(mock) = &cluster.mock else { return };
    mock.stop_broker(1);
    let mut a = cluster.member("a", 1, true);
    let b = cluster.member("b", 1, true);
    assert!(b.election.next(Duration::from_millis(300)).is_none());
    let start = Instant::now();
    drop(b);
    assert!(start.elapsed() < Duration::from_secs(3));
    mock.start_broker(1);
    time_until(|| a.work() == 1);
}

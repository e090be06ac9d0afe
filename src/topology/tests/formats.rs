//! What a release has stored must open in every later one. The samples hold a run that was cut off
//! with rows in the state and in the shuffle, and that run must still come to its end.

use std::path::PathBuf;

use super::*;
use crate::topology::manifest::Manifest;
use crate::topology::state::changelog;
use crate::topology::state::snapshot::{self, SnapshotHeader};

pub const NODES: &str = "node = [
    { name = 'a', source = { topics = ['a'], timestamp = 'at' } },
    { name = 'g', from = 'a', group_by = { keys = ['key'], window = '100ms', emit = 'final', aggregates = {
        rows = 'count(*)', sum = 'sum(n)', mean = 'avg(CAST(n AS DOUBLE))', most = 'max(n)', var = 'var(n)' } } },
    { name = 'j', join = { left = 'a', right = 'a', left_key = 'id', right_key = 'n', window = '10ms', type = 'left' } },
    { name = 'groups', from = 'g', sink.topic = 'groups' },
    { name = 'pairs', from = 'j', steps = [{ select = ['left_id', 'right_id'] }], sink.topic = 'pairs' },
]";

pub fn sample(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/formats").join(name)
}

pub fn hex_lines(name: &str) -> Vec<Vec<Vec<u8>>> {
    let text = std::fs::read_to_string(sample(name)).unwrap();
    text.lines().map(|line| line.split(' ').map(|part| hex::decode(part).unwrap()).collect()).collect()
}

#[test]
fn a_run_resumes_from_state_in_the_first_formats() {
    resume(Cluster::new(NODES, 1));
}

#[test]
fn state_in_the_first_formats_moves_to_disk_and_its_run_resumes() {
    let mut cluster = Cluster::new(NODES, 1);
    cluster.restart_on_disk();
    resume(cluster);
}

fn resume(mut cluster: Cluster) {
    let manifest = Manifest::parse(&std::fs::read(sample("manifest-v1.json")).unwrap()).unwrap();
    assert_eq!((manifest.conflict(&cluster.plan.config), &manifest.types().unwrap()), (None, &cluster.plan.types));
    let (header, rows) = snapshot::parse(&std::fs::read(sample("snapshot-v1")).unwrap(), |_| true).unwrap().unwrap();
    assert_eq!(header, SnapshotHeader { state_id: manifest.id, offset: 7, time: NOW });
    let logged = hex_lines("changelog-v1.hex");
    let logged = logged
        .iter()
        .map(|record| (record[0][..].into(), changelog::decode(Some(&record[1])).unwrap().unwrap().into()));
    assert_eq!(rows, logged.collect::<Rows>());

    cluster.slots[0].committed.rows = rows;
    cluster.crash(0);
    let shuffled =
        |mut record: Vec<Vec<u8>>| OwnedRecord { key: None, value: record.pop(), headers: Vec::new(), timestamp: None };
    cluster.topics.insert("shuffle 0".to_owned(), hex_lines("shuffle-v1.hex").into_iter().map(shuffled).collect());
    cluster.produce(0, 0, &[event(9, None, None, 1000)]);
    cluster.run_to_end();
    let group = json!({ "key": "x", "window_start": 0, "window_end": 100, "rows": 2, "sum": 6, "mean": 3.0, "most": 5, "var": 8.0 });
    assert_eq!(cluster.rows("groups"), [group]);
    let pairs = [json!([1, 2]), json!([2, null])].map(|ids| json!({ "left_id": ids[0], "right_id": ids[1] }));
    assert_eq!(cluster.rows("pairs"), pairs);
}

/// Every operator and aggregate that has a stored form which [`NODES`] lacks.
const OPERATORS: &str = "node = [
    { name = 'a', source = { topics = ['a'], timestamp = 'at' } },
    { name = 'd', from = 'a', dedup = { key = 'key', within = '30ms' } },
    { name = 's', from = 'a', group_by = { keys = 'key', session = '40ms', aggregates.kinds = 'count(DISTINCT n)' } },
    { name = 'h', from = 'a', group_by = { window = '200ms', every = '100ms', aggregates = {
        kinds = 'approx_distinct(n)', median = 'approx_percentile(n, 0.5)', ids = 'array_agg(id ORDER BY n, id LIMIT 3)' } } },
    { name = 't', from = 'a', top = { by = 'n DESC, id', n = 3 } },
    { name = 'f', join = { left = 'a', right = 'a', left_key = 'id', right_key = 'n', window = '99ms', type = 'full' } },
    { name = 'g', from = 'right', group_by = { keys = 'key', aggregates = { sum = 'sum(CAST(n AS DOUBLE))', most = 'max(n)' } } },
    { name = 'j', join = { left = 'right', right = 'g', left_key = 'key', right_key = 'key' } },
    { name = 'rows', from = ['d', 'f'], sink.topic = 'rows' },
    { name = 'changes', from = ['s', 'h', 't'], sink.topic = 'changes' },
    { name = 'pairs', from = 'j', sink.topic = 'pairs' },
]";

#[test]
fn every_operator_resumes_from_its_first_format() {
    let run = |resumes: bool| {
        let mut rng = Rng::with_seed(1);
        let (events, changes) = (events(&mut rng, 0), changes::changes(&mut rng));
        let mut cluster = Cluster::new(&format!("{OPERATORS}{}", changes::TABLES), 1);
        for (events, changes) in [(&events[..20], &changes[..15]), (&events[20..25], &changes[15..20])] {
            cluster.run_to_end();
            cluster.produce(0, 0, events);
            cluster.change("b", changes);
        }
        // The sample has the state from here, and what these rows have sent through the shuffle.
        for partition in Vec::from_iter(cluster.input.keys().copied()) {
            cluster.read(partition, usize::MAX);
        }
        cluster.commit(0).unwrap();
        let received = cluster.slots[0].committed.positions.shuffle;
        if resumes {
            let manifest = Manifest::parse(&std::fs::read(sample("operators-manifest-v1.json")).unwrap()).unwrap();
            assert_eq!(
                (manifest.conflict(&cluster.plan.config), &manifest.types().unwrap()),
                (None, &cluster.plan.types)
            );
            let rows =
                hex_lines("operators-state-v1.hex").into_iter().map(|row| (row[0][..].into(), row[1][..].into()));
            cluster.slots[0].committed.rows = rows.collect();
            let shuffle = hex_lines("operators-shuffle-v1.hex").into_iter().map(|mut record| keyed(record.pop()));
            cluster.topics.get_mut("shuffle 0").unwrap().splice(received.., shuffle);
            cluster.crash(0);
        }
        cluster.produce(0, 0, &events[25..]);
        cluster.change("b", &changes[20..]);
        cluster.run_to_end();
        [sorted(cluster.rows("rows")), cluster.current("changes"), cluster.current("pairs")]
    };
    let resumed = run(true);
    assert!(resumed.iter().all(|rows| rows.len() > 3));
    assert_eq!(resumed, run(false));
}

#[test]
fn a_snapshot_with_any_byte_changed_or_missing_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state/0.snapshot");
    let header = SnapshotHeader { state_id: "id".to_owned(), offset: 3, time: NOW };
    let rows: Rows = [(b"key"[..].into(), b"value"[..].into()), (b"large"[..].into(), vec![7; 1 << 17].into())].into();
    snapshot::save(&path, &header, &rows).unwrap();
    let bytes = std::fs::read(&path).unwrap();
    assert_eq!(
        (snapshot::parse(&bytes, |_| true), snapshot::parse(&bytes, |_| false)),
        (Ok(Some((header, rows))), Ok(None))
    );
    for at in (0..64).chain(bytes.len() - 16..bytes.len()) {
        let changed = [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat();
        assert!(snapshot::parse(&changed, |_| true).is_err() && snapshot::parse(&bytes[..at], |_| true).is_err());
    }
}

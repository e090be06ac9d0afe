//! Cuts, with crashes and with slots that give up.

use super::*;
use crate::schema::{Catalog, Lookup};
use crate::store::{Rows, Store};
use crate::topology::cut::snapshot;
use crate::topology::exec::{Destination, TaskContext, TaskError};
use crate::wire::record::Record;

/// A window, a join and another window in a row, so that a cut takes three rounds.
const CHAIN: &str = "node = [
    { name = 'a', source = { topics = ['a'], timestamp = 'at' } },
    { name = 'g', from = 'a', group_by = { keys = 'key', window = '50ms', grace = '1s', emit = 'final', aggregates.n = 'count(*)' } },
    { name = 'j', join = { left = 'g', right = 'a', left_key = 'key', right_key = 'key', window = '20ms', grace = '2s' } },
    { name = 'h', from = 'j', group_by = { window = '200ms', emit = 'final', aggregates.n = 'sum(left_n)' } },
    { name = 'pairs', from = 'j', sink.topic = 'out' },
    { name = 'sums', from = 'h', sink.topic = 'out' },
]";

/// The other operators whose results do not depend on the order of reading.
const LONG_CHAIN: &str = "node = [
    { name = 'a', source = { topics = ['a'], timestamp = 'at' } },
    { name = 'd', from = 'a', steps = [{ select = ['key', 'at'] }], dedup = { key = ['key', 'at'], within = '1ms', grace = '1s' } },
    { name = 's', from = 'd', group_by = { keys = 'key', session = '30ms', grace = '1s', emit = 'final', aggregates.n = 'count(*)' } },
    { name = 'h', from = 'a', group_by = { keys = 'key', window = '90ms', every = '30ms', emit = 'final', aggregates.n = 'count(DISTINCT n)' } },
    { name = 't', from = 'h', top = { by = 'n DESC, key', n = 2, window = '30ms', emit = 'final' } },
    { name = 'j', join = { left = 'a', right = 'a', left_key = 'id', right_key = 'n', window = '200ms', type = 'full' } },
    { name = 'out', from = ['s', 't', 'j'], sink.topic = 'out' },
]";

const PARTITIONS: usize = 3;

/// A context that appends a slot's marks to the shuffle topics.
struct MarkCollector<'c> {
    library: &'c Library,
    topics: &'c mut BTreeMap<String, Vec<OwnedRecord>>,
}

impl TaskContext for MarkCollector<'_> {
    fn catalog(&self) -> &dyn Catalog {
        self.library
    }

    fn resolve(&self, _: &[Lookup]) -> bool {
        false
    }

    fn now(&self) -> i64 {
        NOW
    }

    fn send(&mut self, to: Destination, record: Record, _: Option<i64>) -> Result<(), TaskError> {
        let Destination::Shuffle(slot) = to else { panic!("a mark goes only to slots") };
        self.topics.entry(format!("shuffle {slot}")).or_default().push(OwnedRecord::new(record, None));
        Ok(())
    }
}

fn with_input(slots: usize, seed: u64) -> Cluster {
    let mut cluster = Cluster::new(if seed < 24 { CHAIN } else { LONG_CHAIN }, slots);
    let mut rng = Rng::with_seed(seed);
    for partition in 0..PARTITIONS {
        // The events are spread over a longer time, so that windows close all along.
        let slower = |mut event: Json| {
            event["at"] = (event["at"].as_i64().unwrap() * 8).into();
            event
        };
        cluster.produce(0, partition, &Vec::from_iter(events(&mut rng, 0).into_iter().map(slower)));
    }
    cluster
}

fn snapshot_rows(cluster: &Cluster, slot: usize) -> Rows {
    let chunks = snapshot::chunks(&cluster.plan, &cluster.slots[slot].executor.store, "shuffle").unwrap();
    snapshot::parse(&chunks.flatten().collect::<Vec<_>>()).unwrap()
}

#[test]
fn a_complete_cut_and_its_replay_give_each_result_once() {
    let mut complete = 0;
    let mut partial = 0;
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let slots = rng.usize(1..5);
        let mut cluster = with_input(slots, seed);
        let mut restored = with_input(slots, seed);
        let mut uninterrupted = with_input(slots, seed);
        let mut is_stored = vec![false; slots];
        let mut before_cut = Vec::new();
        // These are the turns at which each slot learns of the cut, and at which the command's lease seems to lapse.
        // Turns count from the first result, so that the cut has results on both sides.
        let requested_at = Vec::from_iter((0..slots).map(|_| rng.usize(1..40)));
        let lapse = if seed % 2 == 0 { 0..0 } else { Some(rng.usize(40..200)).map(|at| at..at + 8).unwrap() };
        let mut turn = 0;
        let is_holding =
            |cluster: &Cluster| cluster.slots.iter().any(|slot| slot.executor.barrier.are_sources_paused());
        while turn < 200 || is_holding(&cluster) {
            assert!(turn < 5000, "seed {seed}: the cut never ends");
            turn += usize::from(!cluster.sent("out").is_empty());
            let slot = rng.usize(..slots);
            let partition = rng.usize(..PARTITIONS);
            match rng.u8(..10) {
                0..2 if !cluster.slots[partition % slots].executor.barrier.are_sources_paused() => {
                    cluster.read((0, partition), rng.usize(1..5));
                }
                0..2 => {}
                2..6 => drop(cluster.receive(slot, rng.usize(1..8))),
                6..9 => {
                    let written = cluster.sent("out").len();
                    while cluster.commit(slot).unwrap() {}
                    before_cut.extend((written..cluster.sent("out").len()).filter(|_| !is_stored[slot]));
                    let requested = (turn >= requested_at[slot] && !lapse.contains(&turn)).then_some(7);
                    while let Some(mark) = cluster.slots[slot].executor.barrier.next_mark(requested, true) {
                        if cluster.slots[slot].executor.barrier.needs_snapshot(mark) {
                            let offsets = cluster.slots[slot].committed.positions.sources.clone();
                            restored.slots[slot].committed.rows = snapshot_rows(&cluster, slot);
                            restored.slots[slot].committed.positions.sources = offsets;
                            is_stored[slot] = true;
                        }
                        let Cluster { library, simulator } = &mut cluster;
                        simulator.slots[slot]
                            .executor
                            .mark(mark, &mut MarkCollector { library, topics: &mut simulator.topics })
                            .unwrap();
                        cluster.commit(slot).unwrap();
                    }
                }
                _ => cluster.crash(slot),
            }
        }
        uninterrupted.run_to_end();
        cluster.run_to_end();
        let expected = sorted(uninterrupted.rows("out"));
        assert_eq!(sorted(cluster.rows("out")), expected, "seed {seed}");
        if is_stored.contains(&false) {
            assert!(!lapse.is_empty(), "seed {seed}");
            partial += 1;
            continue;
        }
        restored.clock = cluster.clock;
        restored.crash_all();
        restored.run_to_end();
        let results = cluster.rows("out");
        let before_cut = Vec::from_iter(before_cut.into_iter().map(|index| results[index].clone()));
        complete += usize::from(!before_cut.is_empty() && !restored.sent("out").is_empty());
        assert_eq!(sorted([before_cut, restored.rows("out")].concat()), expected, "seed {seed}");
    }
    assert!(complete >= 6 && partial >= 2, "{complete} complete, {partial} partial");
}

#[test]
fn a_large_snapshot_comes_in_bounded_chunks_and_without_the_shuffles_offset() {
    let cluster = Cluster::new(CHAIN, 1);
    let position_key = crate::topology::state::position::Position::key;
    let row = |key: &[u8], size: usize| (Box::from(key), vec![7; size].into_boxed_slice());
    let kept = Rows::from([
        row(b"g\0\0big", 1 << 20),
        row(b"g\0\0next", 0),
        row(b"j\0\x02", 9),
        row(&position_key("a", 0), 3),
    ]);
    let all = kept.clone().into_iter().chain([row(&position_key("shuffle", 0), 3), row(b"b", 4)]);
    let store = Store::new(all.collect(), Arc::default());
    let chunks = Vec::from_iter(snapshot::chunks(&cluster.plan, &store, "shuffle").unwrap());
    assert_eq!(Vec::from_iter(chunks.iter().map(|chunk| chunk.len() >> 10)), [512, 512, 0]);
    assert_eq!(snapshot::parse(&chunks.concat()), Ok(kept.clone()));
    let split = snapshot::chunks_with_entries_of((1 << 20) + 16, &cluster.plan, &store, "shuffle").unwrap();
    let split = Vec::from_iter(split.flatten());
    assert!(split.len() > chunks.concat().len());
    assert_eq!(snapshot::parse(&split), Ok(kept));
}

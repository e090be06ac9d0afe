//! Runs topologies from their TOML on the simulator's in-memory log.

mod changes;
mod cut_formats;
mod cuts;
mod formats;
mod joins;
mod late;
mod mistakes;
mod operators;
mod results;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value as Json, json};

use super::plan::Plan;
use crate::config::{Config, Overrides};
use crate::engine::record::OwnedRecord;
use crate::rewrite::tests::library::Library;
use crate::schema::Format;
use crate::store::{Cache, Rows, Store};
use crate::topology::Simulator;
use crate::topology::exec::{Stall, TaskError};
use crate::topology::state::watermark::NEVER;

const NOW: i64 = 1_000_000_000;

const EVENT: &str = r#"{"type": "record", "name": "Event", "fields": [
    {"name": "id", "type": "long"}, {"name": "key", "type": ["null", "string"]},
    {"name": "n", "type": ["null", "long"]}, {"name": "at", "type": "long"}]}"#;

fn config(toml: &str) -> Result<Config, String> {
    let text = format!("registry.url = 'http://r'\n[[topology]]\nname = 't'\n{toml}");
    Config::parse(&text, "test.toml", &Overrides::default()).map_err(|error| error.to_string())
}

/// A source on the topic `a`. The topics `a` and `b` hold events, whose column `at` is their event time.
const SOURCE: &str = "{ name = 'a', source = { topics = ['a'], timestamp = 'at' } }";

fn library() -> Library {
    let library = Library::default();
    library.add("a-value", Format::Avro, EVENT);
    library.add("b-value", Format::Avro, EVENT);
    library
}

fn event(id: i64, key: Option<&str>, n: Option<i64>, at: i64) -> Json {
    json!({ "id": id, "key": key, "n": n, "at": at })
}

/// A simulator whose events another library encodes and decodes. It panics if a slot fails.
struct Cluster {
    library: Arc<Library>,
    simulator: Simulator,
}

impl Deref for Cluster {
    type Target = Simulator;

    fn deref(&self) -> &Simulator {
        &self.simulator
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Simulator {
        &mut self.simulator
    }
}

impl Cluster {
    fn new(toml: &str, slots: usize) -> Self {
        let library = Arc::new(library());
        let config = config(toml).unwrap_or_else(|error| panic!("{error}"));
        let plan = Plan::new(&config.topologies[0], Default::default(), &*library, &config.environment()).unwrap();
        Self { simulator: Simulator::new(plan, slots, library.clone(), 1 << 24, NOW), library }
    }

    fn produce(&mut self, source: usize, partition: usize, events: &[Json]) {
        let values = events.iter().map(|event| (!event.is_null()).then(|| self.library.encode(1, event)));
        self.simulator.input.entry((source, partition)).or_default().extend(values.map(keyed));
    }

    /// Sets or deletes rows of the table on a topic, each in the partition of its id.
    fn change(&mut self, topic: &str, changes: &[(i64, Option<Json>)]) {
        let source = self.plan.sources.iter().position(|source| source.topic == topic).unwrap();
        for (id, row) in changes {
            let value = row.as_ref().map(|row| self.library.encode(1, row));
            let record = OwnedRecord { key: Some(id.to_string().into_bytes()), ..keyed(value) };
            self.simulator.input.entry((source, *id as usize % 3)).or_default().push(record);
        }
    }

    /// Returns what compaction would leave of a topic, sorted.
    fn current(&self, topic: &str) -> Vec<Json> {
        let keys = self.sent(topic).iter().map(|sent| &sent.key);
        let last: BTreeMap<_, _> = keys.zip(self.rows(topic)).collect();
        sorted(last.into_values().filter(|row| !row.is_null()).collect())
    }

    /// Returns how many keys of one kind the slots have stored.
    fn stored(&self, kind: u8) -> usize {
        self.slots.iter().map(|slot| slot.executor.store.with_prefix(&[kind]).count()).sum()
    }

    fn read(&mut self, partition: (usize, usize), max_records: usize) -> bool {
        self.simulator.read(partition, max_records).unwrap()
    }

    fn receive(&mut self, slot: usize, max_records: usize) -> bool {
        self.simulator.receive(slot, max_records).unwrap()
    }

    /// Has the next slot that restarts find all its rows on disk, and every fifth after it. Each waits for the disk.
    fn restart_on_disk(&mut self) {
        let folder = tempfile::tempdir().unwrap();
        let restarts = Cell::new(0_u32);
        self.simulator.restore = Box::new(move |rows| {
            if !restarts.replace(restarts.get() + 1).is_multiple_of(5) {
                return Store::new(rows, Arc::default());
            }
            let path = tempfile::tempdir_in(&folder).unwrap().keep();
            let mut store = Store::with_folder(path, Cache::new(1 << 16, 1), Arc::default());
            store.extend(rows);
            store.spill(&[]).unwrap();
            store
        });
    }

    /// One run in ten has state on disk.
    fn run_randomly(&mut self, rng: &mut Rng) {
        if rng.clone().u8(..10) == 0 {
            self.restart_on_disk();
        }
        self.simulator.run_randomly(rng).unwrap();
    }

    fn run_to_end(&mut self) {
        self.simulator.run_to_end().unwrap();
    }

    fn rows(&self, topic: &str) -> Vec<Json> {
        self.sent(topic)
            .iter()
            .map(|sent| sent.value.as_ref().map_or(Json::Null, |value| self.library.decode(value)))
            .collect()
    }
}

fn keyed(value: Option<Vec<u8>>) -> OwnedRecord {
    OwnedRecord { key: Some(b"k".to_vec()), value, headers: Vec::new(), timestamp: Some(NOW) }
}

/// Returns the events of one partition: roughly in order, some far behind, and a last one that closes every window before it.
fn events(rng: &mut Rng, first_id: i64) -> Vec<Json> {
    let one = |index: i64| {
        let at = 1000 + index * 10 - if rng.u8(..8) == 0 { rng.i64(0..400) } else { rng.i64(0..30) };
        event(
            first_id + index,
            rng.choice([None, Some("x"), Some("y"), Some("z")]).unwrap(),
            (rng.u8(..5) > 0).then(|| rng.i64(-9..99)),
            at,
        )
    };
    (0..60).map(one).chain([event(-1, Some("end"), None, 100_000)]).collect()
}

/// Returns the events that are on time. `is_late` gets each event's time and the greatest time before it.
fn on_time(events: &[Json], is_late: impl Fn(i64, i64) -> bool) -> Vec<Json> {
    let mut stream_time = NEVER;
    let is_on_time = |event: &&Json| {
        let at = event["at"].as_i64().unwrap();
        let before = stream_time;
        stream_time = before.max(at);
        !is_late(at, before)
    };
    events.iter().filter(is_on_time).cloned().collect()
}

/// Returns a source on `a`, a node with these keys, and a sink on `out`.
fn through(node: &str) -> String {
    format!(
        "node = [{SOURCE}, {{ name = 'm', from = 'a', {node} }}, {{ name = 'out', from = 'm', sink.topic = 'out' }}]"
    )
}

fn long(row: &Json, column: &str) -> i64 {
    row[column].as_i64().unwrap()
}

/// Returns some columns of each row as a list, sorted.
fn columns(rows: &[Json], names: &[&str]) -> Vec<Json> {
    sorted(rows.iter().map(|row| names.iter().map(|name| row[name].clone()).collect()).collect())
}

fn groups<'a, K: Ord>(
    rows: impl IntoIterator<Item = &'a Json>,
    key: impl Fn(&'a Json) -> K,
) -> BTreeMap<K, Vec<&'a Json>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    rows.into_iter().for_each(|row| groups.entry(key(row)).or_default().push(row));
    groups
}

fn sorted(mut rows: Vec<Json>) -> Vec<Json> {
    rows.sort_by_key(Json::to_string);
    rows
}

//! Stateful processors.

use serde::Deserialize;
use serde_json::{Value, json};
use weir::arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch};
use weir::arrow::datatypes::{DataType, Int64Type};
use weir::arrow::error::ArrowError;
use weir::processor::{KernelOutput, KeyedStore, Processor, ProcessorEffects};
use weir::testing::{Driver, Fault};
use weir::{Config, ConfigError, Extensions};

use super::{SECRET, assert_one_error, column, parse, send_all};

/// The numbers on which [`Distinct`] does something else.
const PANICS: i64 = -1;
const STORES_TOO_MUCH: i64 = -2;
const CLEARS: i64 = -3;

/// Passes each user's `n` the first time that it comes, with how many different ones the user has had.
#[derive(Debug, Deserialize)]
struct Distinct {
    #[serde(default)]
    panics_in_effects: bool,
}

impl Processor for Distinct {
    fn effects(&self) -> ProcessorEffects {
        assert!(!self.panics_in_effects, "{SECRET}");
        ProcessorEffects::new()
            .key("user", "user", DataType::Int64)
            .reads("n", DataType::Int64)
            .writes("distinct", DataType::Int64)
    }

    fn process(
        &self,
        input: &RecordBatch,
        store: &mut KeyedStore,
        output: &mut KernelOutput,
    ) -> Result<(), ArrowError> {
        let mut is_new = Vec::new();
        let mut counts = Vec::new();
        for &n in input.column(0).as_primitive::<Int64Type>().values() {
            is_new.push(store.get(n.to_be_bytes()).is_none());
            store.put(n.to_be_bytes(), vec![0; if n == STORES_TOO_MUCH { 1 << 20 } else { 0 }]);
            assert!(n != PANICS, "{SECRET}");
            if n == CLEARS {
                for name in Vec::from_iter(store.entries().into_iter().map(|(name, _)| name.to_vec())) {
                    store.delete(name);
                }
            }
            counts.push(store.entries().len() as i64);
        }
        output.retain(BooleanArray::from(is_new));
        output.set("distinct", Int64Array::from(counts));
        Ok(())
    }
}

const SINK: &str = "{ name = 'out', from = 'first', sink = { topic = 'out', format = 'json' } }";

fn config(tables: &str, processor: &str, later_nodes: &str) -> Result<Config, ConfigError> {
    let source = "{ name = 'in', source = { topics = ['in'], input = { format = 'json' } } }";
    let nodes = format!("{source}, {{ name = 'first', from = 'in', distinct = {processor} }}, {later_nodes}");
    let topology = format!("[[topology]]\nname = 't'\nnode = [{nodes}]\n{tables}");
    parse(&topology, Extensions::new().processor::<Distinct>("distinct"))
}

fn run_numbers(settings: &str, numbers: &[i64]) -> Driver {
    let mut driver = Driver::topology(&config(settings, "{}", SINK).unwrap(), "t").unwrap();
    send_all(&mut driver, numbers.iter().map(|n| json!({ "user": 7, "n": n })));
    driver.finish().unwrap();
    driver
}

#[test]
fn the_store_puts_gets_lists_and_deletes() {
    let driver = run_numbers("", &[5, 6, 5, CLEARS, 5]);
    assert_eq!(column(&driver, "out", "distinct"), json!([1, 2, 0, 1]));
}

#[test]
fn each_key_has_its_own_state_whichever_partition_its_rows_are_in_and_through_crashes() {
    let row = |index: i64| json!({ "user": index % 5, "n": index % 35, "__partition": index % 3 });
    let expected = (0..5).flat_map(|user| (1..=7).map(move |count| json!({ "user": user, "distinct": count })));
    let expected: Vec<_> = expected.map(|row| row.to_string()).collect();
    for seed in 0..8 {
        let mut driver = Driver::topology(&config("", "{}", SINK).unwrap(), "t").unwrap();
        send_all(&mut driver, (0..140).map(row));
        driver.inject(Fault::Crashes(seed));
        driver.finish().unwrap();
        driver.expect(&expected).unwrap();
    }
}

#[test]
fn a_failed_call_leaves_no_state_and_makes_one_bad_record() {
    for (n, expected) in [(PANICS, "it panicked at"), (STORES_TOO_MUCH, "over 512 KiB")] {
        let driver = run_numbers("on_error = 'skip'", &[5, 6, n, 7, 5]);
        assert_eq!(column(&driver, "out", "distinct"), json!([1, 2, 3]));
        assert_one_error(&driver, expected);
    }
}

#[test]
fn by_default_a_panic_stalls_the_topology_and_loses_nothing() {
    let driver = run_numbers("", &[5, PANICS, 7]);
    assert!(driver.rows("out").len() <= 1);
    assert_one_error(&driver, "it panicked at");
}

#[test]
fn the_dead_letter_has_the_processors_input() {
    let driver = run_numbers("on_error = 'dead-letter'\ndead_letter_topic = 'dead'", &[5, PANICS]);
    let [dead_letter] = &driver.rows("dead")[..] else { panic!("{:?}", driver.errors()) };
    let dead_letter: Value = serde_json::from_str(dead_letter).unwrap();
    assert_eq!(dead_letter["__headers"]["weir.error.class"], "custom");
    assert_eq!([&dead_letter["user"], &dead_letter["n"]], [7, PANICS], "{dead_letter}");
}

#[test]
fn a_window_behind_a_processor_gets_its_rows_at_their_event_times() {
    let nodes = "{ name = 'counts', from = 'first', group_by = { window = '1m', emit = 'final', aggregates = { n = \
                 'count(*)' } } }, { name = 'out', from = 'counts', sink = { topic = 'out', format = 'json' } }";
    let mut driver = Driver::topology(&config("", "{}", nodes).unwrap(), "t").unwrap();
    let row = |second: i64| json!({ "user": second % 4, "n": second / 8, "__timestamp": second * 1000 });
    send_all(&mut driver, (0..120).map(row));
    driver.finish().unwrap();
    driver.expect(&[r#"{"n": 32}"#, r#"{"n": 28}"#]).unwrap();
}

#[test]
fn a_hidden_column_may_not_reach_a_processor() {
    let pipeline = "[[pipeline]]\nname = 'p'\non = 'fetch'\ntopics = ['in']\ninput = { format = 'json' }\n\
                    steps = [{ drop = ['n'] }]";
    let error = config(pipeline, "{}", SINK).unwrap_err().to_string();
    assert!(error.contains("`n`"), "{error}");
}

#[test]
fn a_mistake_in_a_processors_config_or_effects_is_a_config_error() {
    for (processor, expected) in [("7", "invalid type"), ("{ panics_in_effects = true }", "it panicked at")] {
        let error = config("", processor, SINK).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains(SECRET), "{error}");
    }
}

//! Hopping windows, sessions, top lists and `dedup`, each held to a plain model through random orders and crashes.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::*;

/// Runs a node on three partitions of events, and returns those. The last of each partition has the key `end`.
fn run(node: &str, seed: u64) -> (Cluster, Vec<Vec<Json>>) {
    let mut rng = Rng::with_seed(seed);
    let mut cluster = Cluster::new(&through(node), rng.usize(1..5));
    let partitions = Vec::from_iter((0..3).map(|partition| events(&mut rng, partition * 100)));
    for (partition, events) in partitions.iter().enumerate() {
        cluster.produce(0, partition, events);
    }
    cluster.run_randomly(&mut rng);
    cluster.run_to_end();
    (cluster, partitions)
}

/// Returns the standing results, but for those of the last events. A final result must have come once.
fn results(cluster: &Cluster, emit: &str) -> Vec<Json> {
    let rows = if emit == "final" { cluster.rows("out") } else { cluster.current("out") };
    rows.into_iter().filter(|row| row["key"] != "end").collect()
}

/// Returns the events of each key and window start, for windows of 100 ms that start every 30 and have a grace of 50.
fn hopping(partitions: &[Vec<Json>]) -> BTreeMap<(Option<&str>, i64), Vec<&Json>> {
    let mut windows: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for events in partitions {
        let mut stream_time = NEVER;
        for event in events.iter().filter(|event| event["key"] != "end") {
            let at = long(event, "at");
            for start in (at - 99..=at).filter(|start| start % 30 == 0 && start + 150 > stream_time) {
                windows.entry((event["key"].as_str(), start)).or_default().push(event);
            }
            stream_time = stream_time.max(at);
        }
    }
    windows
}

const HOPPING: &str = "keys = 'key', window = '100ms', every = '30ms', grace = '50ms'";

fn distinct(events: &[&Json]) -> usize {
    BTreeSet::from_iter(events.iter().filter_map(|event| event["n"].as_i64())).len()
}

#[test]
fn a_row_counts_in_each_of_its_windows_that_is_open() {
    let aggregates = "rows = 'count(*)', kinds = 'count(DISTINCT n)', about = 'approx_distinct(n)', \
        last = 'max_by(n, id)', first = 'first_value(n ORDER BY id)', ids = 'array_agg(id ORDER BY id DESC LIMIT 2)', \
        range = 'max(id) - min(id)'";
    for (seed, emit) in (0..12).zip(["final", "updates"].into_iter().cycle()) {
        let (cluster, input) =
            run(&format!("group_by = {{ {HOPPING}, emit = '{emit}', aggregates = {{ {aggregates} }} }}"), seed);
        let expected = hopping(&input).into_iter().map(|((key, start), own)| {
            let ids = Vec::from_iter(own.iter().rev().map(|event| long(event, "id")));
            json!({
                "key": key, "window_start": start, "window_end": start + 100, "rows": own.len(),
                "kinds": distinct(&own), "about": distinct(&own), "first": own[0]["n"],
                "last": own.iter().rev().find_map(|event| event["n"].as_i64()),
                "ids": ids[..ids.len().min(2)], "range": ids[0] - ids[ids.len() - 1],
            })
        });
        assert_eq!(sorted(results(&cluster, emit)), sorted(expected.collect()), "seed {seed}");
        assert_eq!(cluster.stored(b'm'), 0, "the distinct values go with their windows");
    }
}

#[test]
fn rows_within_the_gap_share_a_session_and_merged_sessions_are_deleted() {
    let mut tombstones = 0;
    for (seed, emit) in (0..16).zip(["final", "updates"].into_iter().cycle()) {
        let aggregates = "aggregates = { rows = 'count(*)', kinds = 'count(DISTINCT n)' }";
        let node =
            format!("group_by = {{ keys = 'key', session = '25ms', grace = '200ms', emit = '{emit}', {aggregates} }}");
        let (cluster, input) = run(&node, seed);
        let timely = Vec::from_iter(input.iter().flat_map(|events| on_time(events, |at, now| at + 200 < now)));
        let mut expected = Vec::new();
        for (key, mut own) in groups(timely.iter().filter(|it| it["key"] != "end"), |event| event["key"].as_str()) {
            own.sort_by_key(|event| long(event, "at"));
            expected.extend(own.chunk_by(|one, next| long(next, "at") - long(one, "at") <= 25).map(|session| {
                json!({
                    "key": key, "window_start": session[0]["at"], "window_end": long(session[session.len() - 1], "at") + 25,
                    "rows": session.len(), "kinds": distinct(session),
                })
            }));
        }
        assert_eq!(sorted(results(&cluster, emit)), sorted(expected), "seed {seed}");
        assert_eq!(cluster.count("m", "late") as usize, 3 * 61 - timely.len());
        assert_eq!([b's', b't', b'm'].map(|kind| cluster.stored(kind)), [1, 1, 0], "only the last session is left");
        tombstones += cluster.rows("out").iter().filter(|row| row.is_null()).count();
    }
    assert!(tombstones > 0);
}

#[test]
fn a_top_list_has_the_first_rows_of_its_group() {
    let first_three = |start: Json, mut own: Vec<&Json>| {
        own.sort_by_key(|event| (Reverse(event["n"].as_i64()), long(event, "id")));
        Vec::from_iter((1..=3).zip(own).map(|(rank, event)| json!([start, event["key"], event["id"], rank])))
    };
    for (seed, emit) in (0..15).zip(["final", "updates", ""].into_iter().cycle()) {
        let windows = if emit.is_empty() { "keys = 'key'".to_owned() } else { format!("{HOPPING}, emit = '{emit}'") };
        let (cluster, input) = run(&format!("top = {{ {windows}, by = 'n DESC, id', n = 3 }}"), seed);
        let expected: Vec<_> = if emit.is_empty() {
            let lists = groups(input.iter().flatten().filter(|it| it["key"] != "end"), |event| event["key"].as_str());
            assert_eq!(cluster.stored(b'n'), 3 * lists.len() + 1, "the other rows are not kept");
            lists.into_values().flat_map(|own| first_three(Json::Null, own)).collect()
        } else {
            hopping(&input).into_iter().flat_map(|((_, start), own)| first_three(start.into(), own)).collect()
        };
        let found = columns(&results(&cluster, emit), &["window_start", "key", "id", "rank"]);
        assert_eq!(found, sorted(expected), "seed {seed}");
    }
}

#[test]
fn a_row_passes_unchanged_unless_a_near_one_of_its_key_has() {
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let mut cluster = Cluster::new(&through("dedup = { key = 'key', within = '60ms', grace = '200ms' }"), 3);
        let input = events(&mut rng, 0);
        cluster.produce(0, 0, &input);
        cluster.run_randomly(&mut rng);
        cluster.run_to_end();
        let mut passed: Vec<Json> = Vec::new();
        for event in on_time(&input, |at, now| at + 200 < now) {
            let repeats = |it: &Json| it["key"] == event["key"] && (long(it, "at") - long(&event, "at")).abs() < 60;
            if event["key"].is_null() || !passed.iter().any(repeats) {
                passed.push(event);
            }
        }
        assert_eq!(sorted(cluster.rows("out")), sorted(passed), "seed {seed}");
        let is_unchanged = |sent: &OwnedRecord| {
            cluster.input[&(0, 0)].iter().any(|it| (&it.key, &it.value) == (&sent.key, &sent.value))
        };
        assert!(cluster.sent("out").iter().all(is_unchanged));
        assert_eq!(cluster.stored(b'd'), 1, "only the last key is remembered");
    }
}

#[test]
fn approximate_aggregates_stay_within_their_errors() {
    let aggregates =
        "kinds = 'approx_distinct(n)', median = 'approx_percentile(n, 0.5)', p99 = 'approx_percentile(n, 0.99)'";
    let mut cluster = Cluster::new(&through(&format!("group_by.aggregates = {{ {aggregates} }}")), 2);
    for (partition, numbers) in [(0, 1..=9000), (1, 9001..=10_000)] {
        cluster.produce(0, partition, &Vec::from_iter(numbers.map(|n| event(n, None, Some(n), 1))));
    }
    cluster.run_to_end();
    let [row] = &cluster.current("out")[..] else { panic!("there is one group") };
    for (name, exact, error) in [("kinds", 10_000.0, 0.025), ("median", 5000.0, 0.004), ("p99", 9900.0, 0.004)] {
        assert!((row[name].as_f64().unwrap() / exact - 1.0).abs() <= error, "{name} in {row}");
    }
}

//! Aggregates, sinks and bad records.

use super::*;

const AGGREGATES: &str = "aggregates = { rows = 'count(*)', some = 'count(n)', sum = 'sum(n)', min = 'min(n)', big = 'max(n) FILTER (WHERE n < 50)' }";

fn aggregated(events: &[&Json]) -> Json {
    let ns = || events.iter().filter_map(|event| event["n"].as_i64());
    let sum = ns().next().map(|_| ns().sum::<i64>());
    json!({ "rows": events.len(), "some": ns().count(), "sum": sum, "min": ns().min(), "big": ns().filter(|n| *n < 50).max() })
}

fn merged(one: Json, other: Json) -> Json {
    [one, other].iter().flat_map(|object| object.as_object().unwrap().clone()).collect()
}

fn grouped(group_by: &str, slots: usize) -> Cluster {
    Cluster::new(
        &format!(
            "node = [{SOURCE}, {{ name = 'g', from = 'a', group_by = {{ {group_by} }} }}, {{ name = 'out', from = 'g', sink.topic = 'out' }}]"
        ),
        slots,
    )
}

#[test]
fn the_last_update_of_each_key_is_right_whatever_the_order_and_the_crashes() {
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let mut all = Vec::new();
        let mut cluster = grouped(&format!("keys = ['key'], {AGGREGATES}"), rng.usize(1..5));
        for partition in 0..4 {
            all.extend(events(&mut rng, 0));
            cluster.produce(0, partition, &all[partition * 61..]);
        }
        cluster.run_randomly(&mut rng);
        cluster.run_to_end();
        let keys = cluster.sent("out").iter().map(|sent| String::from_utf8(sent.key.clone().unwrap()).unwrap());
        let last: BTreeMap<_, _> = keys.zip(cluster.rows("out")).collect();
        assert_eq!(last.len(), 5);
        for (key, row) in last {
            let own: Vec<_> = all.iter().filter(|event| event["key"] == row["key"]).collect();
            assert_eq!(key, json!({ "key": row["key"] }).to_string());
            assert_eq!(row, merged(json!({ "key": row["key"] }), aggregated(&own)), "seed {seed}");
        }
    }
}

#[test]
fn each_window_comes_out_once_with_all_its_rows_that_were_not_late() {
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let mut counted = Vec::new();
        let mut cluster = grouped(
            &format!("keys = ['key'], window = '100ms', grace = '50ms', emit = 'final', {AGGREGATES}"),
            rng.usize(1..7),
        );
        for partition in 0..4 {
            let own = events(&mut rng, 0);
            cluster.produce(0, partition, &own);
            counted.extend(on_time(&own, |at, stream_time| at / 100 * 100 + 150 <= stream_time));
        }
        cluster.run_randomly(&mut rng);
        cluster.run_to_end();
        let mut windows: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for event in counted.iter().filter(|event| event["key"] != "end") {
            windows.entry((event["key"].as_str(), event["at"].as_i64().unwrap() / 100 * 100)).or_default().push(event);
        }
        let row = |((key, start), own): ((Option<&str>, i64), Vec<&Json>)| {
            merged(json!({ "key": key, "window_start": start, "window_end": start + 100 }), aggregated(&own))
        };
        assert_eq!(sorted(cluster.rows("out")), sorted(windows.into_iter().map(row).collect()), "seed {seed}");
        assert_eq!(cluster.count("g", "late") as usize, 4 * 61 - counted.len());
        // Only the open window and each slot's watermarks are left.
        assert_eq!(cluster.slots.iter().map(|slot| slot.executor.store.len() - 1).sum::<usize>(), 1);
    }
}

#[test]
fn a_window_can_feed_a_longer_one() {
    let nodes = format!(
        "node = [{SOURCE}, {{ name = 'out', from = 'long', sink.topic = 'out' }},
        {{ name = 'long', from = 'short', group_by = {{ window = '300ms', grace = 0, emit = 'final', aggregates.rows = 'sum(rows)' }} }},
        {{ name = 'short', from = 'a', group_by = {{ keys = 'key', window = '100ms', grace = '1s', emit = 'final', aggregates.rows = 'count(*)' }} }}]"
    );
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let mut cluster = Cluster::new(&nodes, 3);
        let mut expected = BTreeMap::new();
        for partition in 0..3 {
            let own = events(&mut rng, 0);
            cluster.produce(0, partition, &own);
            for event in &own[..60] {
                *expected.entry(event["at"].as_i64().unwrap() / 300 * 300).or_insert(0) += 1;
            }
        }
        cluster.run_randomly(&mut rng);
        cluster.run_to_end();
        let row = |(start, rows): (i64, i64)| json!({ "window_start": start, "window_end": start + 300, "rows": rows });
        assert_eq!(sorted(cluster.rows("out")), sorted(expected.into_iter().map(row).collect()), "seed {seed}");
    }
}

#[test]
fn a_quiet_partition_holds_windows_open_until_it_is_idle() {
    let mut cluster = grouped("window = '100ms', grace = 0, emit = 'final', aggregates.rows = 'count(*)'", 2);
    cluster.produce(0, 0, &[event(1, None, None, 10), event(2, None, None, 500)]);
    cluster.produce(0, 1, &[event(3, None, None, 20)]);
    cluster.run_to_end();
    assert_eq!(cluster.sent("out"), []);
    cluster.idle.push((0, 1));
    cluster.run_to_end();
    cluster.idle.clear();
    cluster.produce(0, 1, &[event(4, None, None, 30)]);
    cluster.run_to_end();
    assert_eq!(cluster.rows("out"), [json!({ "window_start": 0, "window_end": 100, "rows": 2 })]);
    assert_eq!((cluster.sent("out")[0].timestamp, cluster.count("g", "late")), (Some(99), 1));
}

#[test]
fn a_slot_that_was_idle_before_it_died_does_not_lose_its_backlog() {
    for shuffle in [true, false] {
        let mut cluster = grouped(
            &format!("window = '100ms', grace = 0, emit = 'final', shuffle = {shuffle}, aggregates.rows = 'count(*)'"),
            3,
        );
        cluster.produce(0, 0, &[]);
        cluster.produce(0, 1, &[]);
        cluster.idle = vec![(0, 0), (0, 1)];
        cluster.run_to_end();
        cluster.idle.clear();
        cluster.produce(0, 0, &[event(1, None, None, 500)]);
        cluster.produce(0, 1, &[event(2, None, None, 20), event(3, None, None, 500)]);
        cluster.read((0, 0), 1);
        for slot in [0, 2, 0, 2, 0] {
            cluster.receive(slot, usize::MAX);
            cluster.commit(slot).unwrap();
        }
        cluster.crash(1);
        cluster.run_to_end();
        assert_eq!(cluster.rows("out"), [json!({ "window_start": 0, "window_end": 100, "rows": 1 })]);
    }
}

#[test]
fn neither_a_tombstone_nor_an_open_window_runs_ahead_of_event_time() {
    let mut cluster = grouped("window = '1d', grace = 0, aggregates.rows = 'count(*)'", 1);
    cluster.produce(0, 0, &[event(1, None, None, 10), Json::Null, event(2, None, None, 20)]);
    cluster.run_to_end();
    assert_eq!((&cluster.rows("out")[0]["rows"], cluster.sent("out")[0].timestamp), (&json!(2), Some(20)));
}

#[test]
fn event_time_is_taken_before_any_step_drops_or_changes_a_row() {
    let before_the_scan = "{ filter = '__offset <> 1' }, { with_columns.at = '0' }";
    let in_the_scan = "{ with_columns.at = '0' }, { filter = 'id <> 2 AND CAST(__timestamp AS BIGINT) < 1000' }";
    for (steps, has_bad_row) in [before_the_scan, in_the_scan].map(|steps| [(steps, false), (steps, true)]).concat() {
        let group = "window = '100ms', grace = 0, emit = 'final', aggregates.rows = 'count(*)'";
        let nodes = format!(
            "on_error = 'skip'\nnode = [{SOURCE}, {{ name = 'g', from = 'a', steps = [{steps}], group_by = {{ {group} }} }},
            {{ name = 'out', from = 'g', sink.topic = 'out' }}]"
        );
        let mut cluster = Cluster::new(&nodes, 1);
        // The second is dropped, and yet makes the third late.
        cluster.produce(0, 0, &[event(1, None, None, 110), event(2, None, None, 500), event(3, None, None, 120)]);
        cluster.produce(0, 0, &Vec::from_iter(has_bad_row.then(|| event(4, None, None, NOW * 2))));
        cluster.run_to_end();
        assert_eq!(cluster.rows("out"), [json!({ "window_start": 100, "window_end": 200, "rows": 1 })], "{steps}");
        assert_eq!((cluster.count("g", "late"), cluster.count("a", "skipped")), (1, has_bad_row.into()), "{steps}");
    }
}

#[test]
fn without_a_shuffle_each_partition_has_its_own_groups() {
    let mut cluster = grouped("shuffle = false, aggregates.sum = 'sum(n)'", 2);
    for partition in 0..3 {
        cluster.produce(0, partition, &[1, 10].map(|n| event(0, None, Some(n << partition), 0)));
    }
    cluster.run_to_end();
    assert_eq!(
        (sorted(cluster.rows("out")), cluster.topics.len()),
        ([11, 22, 44].map(|sum| json!({ "sum": sum })).into(), 1)
    );
}

#[test]
fn decimals_stay_exact_and_floats_lose_nothing_to_their_order() {
    let aggregates = "sum = 'sum(CAST(n AS DECIMAL(18, 2)))', avg = 'avg(CAST(id AS DECIMAL(4, 1)))', float = 'sum(CAST(n AS DOUBLE))', \
        mean = 'avg(id)', var = 'var(id)', deviation = 'stddev_pop(at)', last = 'max(key)', all = 'bool_and(id < 4)'";
    let nodes = format!(
        "node = [{SOURCE}, {{ name = 'g', from = 'a', group_by.aggregates = {{ {aggregates} }} }}, {{ name = 'out', from = 'g', sink = {{ topic = 'out', format = 'json' }} }}]"
    );
    let mut cluster = Cluster::new(&nodes, 2);
    cluster.produce(0, 0, &[event(1, Some("b"), Some(1 << 53), 5), event(1, Some("a"), Some(1), 5)]);
    cluster.produce(0, 1, &[event(4, None, Some(1), 5)]);
    cluster.run_to_end();
    let text = String::from_utf8(cluster.sent("out").last().unwrap().value.clone().unwrap()).unwrap();
    assert!(text.starts_with(r#"{"sum":9007199254740994.00,"avg":2.00000,"#), "{text}");
    let row = cluster.rows("out").pop().unwrap();
    assert_eq!(
        ["float", "mean", "var", "deviation"].map(|name| row[name].as_f64().unwrap()),
        [9007199254740994.0, 2.0, 3.0, 0.0]
    );
    assert_eq!((&row["last"], &row["all"]), (&json!("b"), &json!(false)));
}

#[test]
fn a_sum_that_overflows_is_a_bad_row() {
    let nodes = format!(
        "node = [{SOURCE}, {{ name = 'g', from = 'a', group_by.aggregates.sum = 'sum(n)' }}, {{ name = 'out', from = 'g', sink.topic = 'out' }}]"
    );
    let huge = [0, 1].map(|id| event(id, None, Some(i64::MAX), 0));
    let mut failing = Cluster::new(&nodes.replace("group_by.", "group_by.shuffle = false, group_by."), 1);
    failing.produce(0, 0, &huge);
    failing.read((0, 0), 2);
    assert_eq!(failing.commit(0).unwrap_err().to_string(), "node g: `sum` overflows");
    let mut cluster = Cluster::new(&format!("on_error = 'dead-letter'\ndead_letter_topic = 'dead'\n{nodes}"), 1);
    cluster.produce(0, 0, &huge);
    cluster.run_to_end();
    cluster.produce(0, 0, &[event(2, None, Some(-i64::MAX), 0)]);
    cluster.run_to_end();
    assert_eq!(
        (cluster.rows("dead"), cluster.rows("out")),
        (vec![json!({ "sum": null })], vec![json!({ "sum": i64::MAX })])
    );
}

#[test]
fn a_sink_straight_after_a_source_copies_what_it_cannot_decode() {
    let mut cluster = Cluster::new(
        "node = [{ name = 'a', source.topics = ['a'] }, { name = 'out', from = 'a', sink.topic = 'out' }]",
        1,
    );
    let records = [Some(b"\xffanything".to_vec()), None].map(keyed);
    cluster.input.insert((0, 0), records.to_vec());
    cluster.run_to_end();
    assert_eq!(cluster.sent("out"), records);
}

#[test]
fn branches_fan_out_and_merge_into_sinks_of_every_format() {
    let formats = ["avro", "protobuf", "json-schema", "json", "arrow"];
    let sinks = formats.map(|format| {
        format!("{{ name = '{format}', from = ['low', 'high'], sink = {{ topic = '{format}', format = '{format}' }} }}")
    });
    let nodes = format!(
        "node = [{SOURCE}, {{ name = 'low', from = 'a', steps = [{{ filter = 'id < 2' }}, {{ select = ['id'] }}] }},
        {{ name = 'high', from = 'a', steps = [{{ filter = 'id > 2' }}, {{ select = ['at'] }}] }}, {}]",
        sinks.join(", ")
    );
    let mut cluster = Cluster::new(&nodes, 1);
    cluster.produce(0, 0, &[3, 0, 2, 1].map(|id| event(id, None, None, 7)));
    cluster.run_to_end();
    for format in &formats[..4] {
        assert_eq!(cluster.rows(format), [json!({ "at": 7 }), json!({ "id": 0 }), json!({ "id": 1 })], "{format}");
    }
    let streams = cluster
        .sent("arrow")
        .iter()
        .map(|sent| crate::codec::ipc::read(sent.value.as_ref().unwrap(), 1 << 20).unwrap().num_rows());
    assert_eq!(
        (Vec::from_iter(streams), cluster.count("low", "dropped"), cluster.count("arrow", "written")),
        (vec![1, 2], 2, 3)
    );
    assert!(cluster.library.versions().iter().any(|version| version.subject == "protobuf-value"));
}

#[test]
fn a_bad_record_is_dead_lettered_once_or_stops_every_branch_before_it() {
    let nodes = format!(
        "node = [{SOURCE}, {{ name = 'all', from = 'a', sink.topic = 'all' }}, {{ name = 'ok', from = 'a', steps = [{{ require = 'id > 0' }}] }},
        {{ name = 'one', from = 'ok', sink.topic = 'one' }}, {{ name = 'two', from = 'ok', sink.topic = 'two' }}]"
    );
    let input = [event(1, None, None, 0), event(0, None, None, 0), event(2, None, None, NOW + 3_700_000), Json::Null];
    let [failing, dead_lettering] = ["", "on_error = 'dead-letter'\ndead_letter_topic = 'dead'\n"].map(|policy| {
        let mut cluster = Cluster::new(&format!("{policy}{nodes}"), 1);
        cluster.produce(0, 0, &input);
        cluster.run_to_end();
        cluster
    });
    assert_eq!((failing.rows("all"), failing.rows("two")), (input[..1].to_vec(), input[..1].to_vec()));
    let why = "node ok, step 1-require: the requirement on `id` is not met";
    assert_eq!(failing.stalls[&(0, 0)], Stall { row: 1, why: why.to_owned(), is_waiting: false });
    assert_eq!(
        (dead_lettering.rows("dead"), dead_lettering.rows("one")),
        (input[1..3].to_vec(), vec![input[0].clone(), Json::Null])
    );
    let header = |index: usize, name: &str| {
        str::from_utf8(dead_lettering.sent("dead")[index].record().headers.last(name.as_bytes()).unwrap()).unwrap()
    };
    assert_eq!([header(0, "weir.error.message"), header(1, "weir.source.offset")], [why, "2"]);
    assert_eq!(header(1, "weir.error.message"), "node a: the timestamp is further ahead of the clock than max_future");
}

#[test]
fn a_row_that_one_branch_drops_can_still_be_bad_in_the_branch_that_it_merges_with() {
    let branch = |name, x| format!("{{ name = '{name}', from = 'a', steps = [{{ with_columns.n = '{x}' }}] }}");
    let nodes = format!(
        "node = [{SOURCE}, {}, {}, {{ name = 'out', from = ['one', 'zero'], steps = [{{ filter = '10 / n > 20' }}], sink.topic = 'out' }}]",
        branch("one", "id"),
        branch("zero", "id - 1"),
    );
    let mut cluster = Cluster::new(&format!("on_error = 'skip'\n{nodes}"), 1);
    cluster.produce(0, 0, &[event(1, None, None, 0), event(5, None, None, 0)]);
    cluster.run_to_end();
    assert_eq!((cluster.count("out", "dropped"), cluster.count("out", "skipped")), (3, 1));
}

#[test]
fn a_commit_logs_only_the_keys_that_changed() {
    let mut store =
        Store::new((0..1000_u32).map(|key| (key.to_be_bytes().into(), [0].into())).collect(), Arc::default());
    let size = store.total_bytes();
    for (key, value) in [
        (&[0, 0, 0, 1][..], Some(&[1][..])),
        (&[0, 0, 0, 1], Some(&[2])),
        (&[0, 0, 0, 2], Some(&[0])),
        (b"new", Some(&[])),
        (b"new", None),
    ] {
        store.put(key, value);
    }
    let mut logged = Vec::new();
    let log = |key: &[u8], value: Option<&[u8]>| {
        logged.push((key.to_vec(), value.map(Vec::from)));
        Ok::<_, TaskError>(())
    };
    assert_eq!((store.flushed().is_none(), store.flush(log).unwrap(), store.total_bytes()), (true, 1, size));
    assert_eq!(logged, [(vec![0, 0, 0, 1], Some(vec![2]))]);
}

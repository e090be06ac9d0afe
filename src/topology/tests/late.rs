//! Late rows, the default grace, and windows that close early.

use super::*;
use crate::store::encoding::Reader;

const LATE: &str = "weir-t-v1-late";
const HOUR: i64 = 3_600_000;
const FINAL: &str = "window = '100ms', grace = 0, emit = 'final'";

fn toml(settings: &str, steps: &str, window: &str) -> String {
    format!(
        "{settings}\nnode = [{SOURCE}, {{ name = 'out', from = 'g', sink.topic = 'out' }},
        {{ name = 'g', from = 'a', steps = [{steps}], group_by = {{ {window}, aggregates.rows = 'count(*)' }} }}]\n"
    )
}

fn at(times: &[i64]) -> Vec<Json> {
    times.iter().map(|time| event(*time, Some("secret"), Some(1), *time)).collect()
}

fn run_with_times(toml: &str, times: &[i64]) -> Cluster {
    let mut cluster = Cluster::new(toml, 2);
    cluster.produce(0, 0, &at(times));
    cluster.run_to_end();
    cluster
}

/// Returns the last count of each window, by its start.
fn counts(cluster: &Cluster) -> BTreeMap<i64, i64> {
    let pair = |row: &Json| (row["window_start"].as_i64().unwrap(), row["rows"].as_i64().unwrap());
    cluster.rows("out").iter().map(pair).collect()
}

fn header(sent: &OwnedRecord, name: &str) -> String {
    let value = sent.record().headers.iter().find(|(key, _)| *key == name.as_bytes()).and_then(|(_, value)| value);
    String::from_utf8(value.unwrap().to_vec()).unwrap()
}

fn late_offsets(cluster: &Cluster) -> Vec<(String, String)> {
    let source_position = |sent| (header(sent, "weir.source.partition"), header(sent, "weir.source.offset"));
    cluster.sent(LATE).iter().map(source_position).collect()
}

#[test]
fn updates_take_rows_for_a_day() {
    let cluster = run_with_times(&toml("", "", "window = '1m'"), &[0, HOUR, 1, 24 * HOUR, 2, 25 * HOUR, 3]);
    assert_eq!(counts(&cluster)[&0], 3);
    assert_eq!(cluster.rows(LATE), at(&[3]));
}

#[test]
fn a_late_row_is_written_as_the_steps_leave_it() {
    let whole = run_with_times(&toml("", "", FINAL), &[500, 7]);
    let [dead_letter] = whole.sent(LATE) else { panic!("{:?}", whole.sent(LATE)) };
    assert_eq!((&dead_letter.key, &dead_letter.value), (&Some(b"k".to_vec()), &whole.input[&(0, 0)][1].value));
    let headers = ["weir.error.class", "weir.event.time", "weir.source.offset"].map(|name| header(dead_letter, name));
    assert_eq!(headers, ["late", "7", "1"]);
    assert!(whole.bad_records.is_empty() && whole.count("g", "late") == 1);

    let masked = run_with_times(&toml("dead_letter_topic = 'dead'", "{ mask.columns = ['key'] }", FINAL), &[500, 7]);
    assert_eq!(masked.rows("dead"), [event(7, Some("******"), Some(1), 7)]);

    let reshaped = run_with_times(&toml("", "{ drop = ['key'] }", FINAL), &[500, 7]);
    assert_eq!(reshaped.rows(LATE), [json!({ "id": 7, "n": 1, "at": 7 })]);
}

#[test]
fn a_late_row_holds_no_more_than_the_state_where_it_would_show_a_hidden_column() {
    let hides = "[[pipeline]]\nname = 'p'\non = 'fetch'\ntopics = ['a']\nsteps = [{ mask.columns = ['key'] }]";
    let by_n = format!("keys = ['n'], {FINAL}");
    for (steps, expected) in [
        ("", json!({ "n": 1, "rows": true })),
        ("{ with_columns.copy = 'key' }, { drop = ['key'] }", json!({ "n": 1, "rows": true })),
        ("{ drop = ['key'] }", json!({ "id": 7, "n": 1, "at": 7 })),
    ] {
        let cluster = run_with_times(&(toml("", steps, &by_n) + hides), &[500, 7]);
        assert_eq!((cluster.rows(LATE), &cluster.sent(LATE)[0].key), (vec![expected], &None), "{steps}");
    }
}

#[test]
fn a_late_row_can_be_skipped_or_stall_its_partition() {
    let skipping = run_with_times(&toml("on_late = 'skip'", "", FINAL), &[500, 7, 900]);
    assert_eq!(
        (skipping.count("g", "late"), counts(&skipping), skipping.topics.get(LATE)),
        (1, [(500, 1)].into(), None)
    );

    let failing = run_with_times(&toml("on_late = 'fail'", "", FINAL), &[500, 7, 900]);
    let stall = &failing.stalls[&(0, 0)];
    assert_eq!((stall.row, stall.why.as_str()), (1, "node g: the row is late: its window has closed"));
}

#[test]
fn a_row_that_is_late_on_both_sides_of_a_join_has_a_dead_letter_for_each() {
    let join = "{ name = 'j', join = { left = 'a', right = 'a', left_key = 'id', right_key = 'id', window = '10ms' } }";
    let cluster = run_with_times(
        &format!("node = [{SOURCE}, {join}, {{ name = 'out', from = 'j', sink.topic = 'out' }}]"),
        &[500, 7],
    );
    assert_eq!(cluster.rows(LATE), at(&[7, 7]));
    assert_ne!(header(&cluster.sent(LATE)[0], "weir.error.id"), header(&cluster.sent(LATE)[1], "weir.error.id"));
}

#[test]
fn each_row_is_counted_or_written_as_late_once_whatever_idles_closes_early_and_crashes() {
    let mut late = 0;
    let mut closed_early = 0;
    for seed in 0..24 {
        let mut rng = Rng::with_seed(seed);
        let window = if seed % 2 == 0 { "window = '20ms'" } else { "window = '20ms', emit = 'final'" };
        let mut cluster = Cluster::new(&toml("max_state = '1KiB'", "", window), rng.usize(1..4));
        let all = Vec::from_iter((0..3).map(|_| events(&mut rng, 0)));
        for round in 0..4 {
            for (partition, own) in all.iter().enumerate() {
                cluster.produce(0, partition, &own[round * 15..if round == 3 { 61 } else { round * 15 + 15 }]);
            }
            // An idle partition that has more to read stands for one that becomes active again.
            cluster.idle = (0..3).filter(|_| rng.bool()).map(|partition| (0, partition)).collect();
            cluster.run_randomly(&mut rng);
        }
        cluster.has_ended = true;
        cluster.run_to_end();
        let mut offsets = late_offsets(&cluster);
        assert_eq!(counts(&cluster).values().sum::<i64>() as usize + offsets.len(), 3 * 61, "seed {seed}");
        offsets.sort();
        offsets.dedup();
        assert_eq!(offsets.len() as u64, cluster.count("g", "late"), "seed {seed}");
        late += offsets.len();
        closed_early += cluster.metrics.windows_closed_early.with_label_values(&["t", "g"]).get();
    }
    assert!(late > 50 && closed_early > 50, "{late} late, {closed_early} closed early");
}

#[test]
fn near_max_state_the_oldest_windows_close_and_stay_closed() {
    let mut cluster = Cluster::new(&toml("max_state = '8KiB'", "", "window = '10ms'"), 1);
    for start in (0..5000).step_by(50) {
        cluster.produce(0, 0, &at(&Vec::from_iter((start..start + 50).step_by(10))));
        cluster.run_to_end();
        assert!(cluster.slots[0].executor.store.bytes() <= 8192);
    }
    cluster.crash_all();
    cluster.produce(0, 0, &at(&[1, 4801]));
    cluster.run_to_end();
    assert_eq!((counts(&cluster)[&0], counts(&cluster)[&4800], cluster.rows(LATE)), (1, 2, at(&[1])));
}

/// Truncates a watermark row to its first format: the watermark, when it last moved, and three numbers for each of the two slots.
fn in_first_format((key, value): (Box<[u8]>, Box<[u8]>)) -> (Box<[u8]>, Box<[u8]>) {
    if key[0] != crate::store::WATERMARKS {
        return (key, value);
    }
    let mut reader = Reader(&value);
    for _ in 0..8 {
        reader.long().unwrap();
    }
    (key, value[..value.len() - reader.0.len()].into())
}

#[test]
fn a_window_that_a_shorter_grace_has_closed_does_not_open_again() {
    let before = run_with_times(&toml("", "", "window = '100ms', grace = '100ms'"), &[0, 1, 150, 320]);
    for is_of_first_release in [false, true] {
        let mut after = Cluster::new(&toml("", "", "window = '100ms'"), 2);
        for (slot, stored) in after.slots.iter_mut().zip(&before.slots) {
            let rows = &stored.committed.rows;
            slot.committed.rows = if is_of_first_release {
                rows.clone().into_iter().map(in_first_format).collect()
            } else {
                rows.clone()
            };
        }
        after.crash_all();
        after.produce(0, 0, &at(&[2, 900, 321]));
        after.run_to_end();
        assert_eq!((counts(&after), after.rows(LATE)), ([(300, 2), (900, 1)].into(), at(&[2])));
    }
}

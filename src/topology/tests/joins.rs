//! Interval joins.

use super::*;
use crate::operators::api::EMITTED_AT_ONCE;
use crate::topology::source::alignment::ReadAhead;

fn joining(options: &str, slots: usize) -> Cluster {
    let join = format!(
        "left = 'a', right = 'b', left_key = 'key', right_key = 'key', window = '40ms', grace = '100ms', {options}"
    );
    let sink = "{ name = 'out', from = 'j', sink.topic = 'out' }";
    Cluster::new(
        &format!("node = [{SOURCE}, {}, {{ name = 'j', join = {{ {join} }} }}, {sink}]", SOURCE.replace("'a'", "'b'")),
        slots,
    )
}

#[test]
fn every_pair_within_the_window_comes_out_once() {
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let join_type = ["inner", "left", "full"][seed as usize % 3];
        let mut sides = [Vec::new(), Vec::new()];
        let mut cluster = joining(&format!("type = '{join_type}'"), rng.usize(1..5));
        for (source, partition) in [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)] {
            let own = events(&mut rng, (source * 1000 + partition * 100) as i64);
            cluster.produce(source, partition, &own);
            sides[source].extend(on_time(&own, |at, stream_time| at + 100 < stream_time));
        }
        cluster.run_randomly(&mut rng);
        cluster.run_to_end();
        let mut expected = Vec::new();
        for left in &sides[0] {
            let is_near = |right: &&Json| (left["at"].as_i64().unwrap() - right["at"].as_i64().unwrap()).abs() <= 40;
            let partners: Vec<_> = sides[1]
                .iter()
                .filter(|right| !left["key"].is_null() && right["key"] == left["key"])
                .filter(is_near)
                .collect();
            if join_type != "inner" && partners.is_empty() {
                expected.push(json!([left["id"], left["n"], null]));
            }
            expected.extend(partners.iter().map(|right| json!([left["id"], left["n"], right["id"]])));
        }
        let is_alone = |right: &&Json| join_type == "full" && expected.iter().all(|pair| pair[2] != right["id"]);
        expected.extend(Vec::from_iter(sides[1].iter().filter(is_alone).map(|right| json!([null, null, right["id"]]))));
        let pairs = cluster.rows("out").into_iter().map(|row| json!([row["left_id"], row["left_n"], row["right_id"]]));
        assert_eq!(sorted(pairs.collect()), sorted(expected), "seed {seed}");
        assert_eq!(cluster.stored(b'j'), 5, "only the last events are left");
        assert!(cluster.stored(b't') <= 5, "and their timers");
    }
}

#[test]
fn a_pair_has_the_left_key_the_later_time_and_its_prefixes() {
    let mut cluster = joining("left_prefix = '', right_prefix = 'paid_'", 1);
    let order = event(1, Some("x"), None, 10);
    cluster.produce(0, 0, &[order.clone(), order]);
    cluster.produce(1, 0, &[event(2, Some("x"), Some(5), 50)]);
    cluster.run_to_end();
    let pair =
        json!({ "id": 1, "key": "x", "n": null, "at": 10, "paid_id": 2, "paid_key": "x", "paid_n": 5, "paid_at": 50 });
    assert_eq!(cluster.rows("out"), [pair.clone(), pair]);
    assert_eq!((cluster.sent("out")[0].key.as_deref(), cluster.sent("out")[0].timestamp), (Some(&b"k"[..]), Some(50)));
}

#[test]
fn a_row_with_more_partners_than_are_emitted_at_once_meets_each_once() {
    let mut cluster = joining("type = 'left'", 1);
    let count = 2 * EMITTED_AT_ONCE as i64 + 1;
    let end = event(-1, Some("end"), None, 100_000);
    cluster.produce(0, 0, &Vec::from_iter((0..count).map(|id| event(id, Some("x"), None, 10))));
    cluster.produce(1, 0, &[]);
    cluster.run_to_end();
    cluster.produce(1, 0, &[event(7, Some("x"), None, 20), end.clone()]);
    cluster.produce(0, 0, &[end]);
    cluster.run_to_end();
    let pairs = cluster.rows("out").into_iter().map(|row| json!([row["left_id"], row["right_id"]]));
    let expected = (0..count).map(|id| json!([id, 7])).chain([json!([-1, -1])]);
    assert_eq!(sorted(pairs.collect()), sorted(expected.collect()));
}

#[test]
fn the_alignment_watermark_lies_a_window_and_its_grace_beyond_the_slower_side() {
    let mut cluster = joining("type = 'inner'", 1);
    cluster.produce(0, 0, &[event(1, Some("x"), None, 1000)]);
    cluster.produce(1, 0, &[event(2, Some("x"), None, 9000)]);
    cluster.run_to_end();
    let alignment_watermark = cluster.slots[0].executor.alignment_watermark(1).unwrap();
    let mut read_ahead = ReadAhead::default();
    for time in [1140, 1141] {
        read_ahead.add(time, [800].into_iter());
    }
    assert_eq!(
        (
            alignment_watermark,
            read_ahead.bytes_beyond(alignment_watermark),
            read_ahead.bytes_beyond(alignment_watermark + 1)
        ),
        (1140, 1000, 0)
    );
}

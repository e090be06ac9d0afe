//! Nodes that follow tables and updates, each held to a plain model through random orders and crashes.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::*;

/// The tables `left` and `right`, on the topics `a` and `b`.
pub const TABLES: &str = "
[[table]]\nname = 'left'\ntopic = 'a'\ninput.key = 'string'
[[table]]\nname = 'right'\ntopic = 'b'\ninput.key = 'string'";

/// Returns changes to twelve rows, whose `n` is often the id of another.
pub fn changes(rng: &mut Rng) -> Vec<(i64, Option<Json>)> {
    let change = |at| {
        let id = rng.i64(0..12);
        let key = rng.choice([None, Some("x"), Some("y"), Some("z")]).unwrap();
        (id, (rng.u8(..4) > 0).then(|| event(id, key, (rng.u8(..6) > 0).then(|| rng.i64(0..14)), at)))
    };
    (0..30).map(change).collect()
}

/// Changes the tables on these topics in three turns, and calls `check` with their rows after each.
fn run(nodes: &str, topics: &[&str], check: impl Fn(&Cluster, &[Vec<Json>])) {
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let mut cluster = Cluster::new(&format!("node = [{nodes}]{TABLES}"), rng.usize(1..5));
        let mut tables = vec![BTreeMap::new(); topics.len()];
        for turn in 0..3 {
            for (topic, table) in topics.iter().zip(&mut tables) {
                let changes = changes(&mut rng);
                cluster.change(topic, &changes);
                table.extend(changes);
            }
            cluster.run_randomly(&mut rng);
            cluster.run_to_end();
            println!("seed {seed}, turn {turn}");
            check(&cluster, &Vec::from_iter(tables.iter().map(|table| table.values().flatten().cloned().collect())));
        }
    }
}

#[test]
fn aggregates_follow_rows_from_group_to_group_and_a_count_of_counts_is_right() {
    let nodes = "
        { name = 'g', from = 'left', group_by = { keys = 'key', aggregates = { rows = 'count(*)', sum = 'sum(n)',
            real = 'sum(CAST(n AS DOUBLE))', min = 'min(n)', kinds = 'count(DISTINCT n)', last = 'max_by(n, id)',
            median = 'approx_percentile(n, 0.5)', ids = 'array_agg(id ORDER BY id)' } } },
        { name = 'h', from = 'g', group_by = { keys = 'rows', aggregates.groups = 'count(*)' } },
        { name = 'groups', from = 'g', sink.topic = 'groups' },
        { name = 'large', from = 'g', steps = [{ filter = 'rows > 2' }], sink.topic = 'large' },
        { name = 'sizes', from = 'h', sink.topic = 'sizes' }";
    run(nodes, &["a"], |cluster, tables| {
        let group = |(key, own): (Option<&str>, Vec<&Json>)| {
            let mut ns = Vec::from_iter(own.iter().filter_map(|row| row["n"].as_i64()));
            let last = ns.last().copied();
            let sum = last.map(|_| ns.iter().sum::<i64>());
            ns.sort_unstable();
            json!({
                "key": key, "rows": own.len(), "sum": sum, "real": sum.map(|sum| sum as f64), "min": ns.first(),
                "kinds": BTreeSet::from_iter(&ns).len(), "last": last,
                "median": last.map(|_| ns[(ns.len() - 1) / 2] as f64), "ids": Vec::from_iter(own.iter().map(|row| &row["id"])),
            })
        };
        let mut expected = sorted(groups(&tables[0], |row| row["key"].as_str()).into_iter().map(group).collect());
        assert_eq!(cluster.current("groups"), expected);
        let sizes = groups(&expected, |group| long(group, "rows"));
        let sizes = sizes.iter().map(|(rows, own)| json!({ "rows": rows, "groups": own.len() }));
        assert_eq!(cluster.current("sizes"), sorted(sizes.collect()));
        expected.retain(|group| long(group, "rows") > 2);
        assert_eq!(cluster.current("large"), expected);
    });
}

#[test]
fn a_row_moves_up_in_a_top_list_when_another_leaves() {
    let nodes = "
        { name = 'best', from = 'left', top = { keys = 'key', by = 'n DESC, id', n = 2 } },
        { name = 'out', from = 'best', sink.topic = 'out' },
        { name = 'ids', from = 'best', sink = { topic = 'ids', key = 'id' } },
        { name = 'ranks', from = 'best', sink = { topic = 'ranks', key = ['key', 'rank'] } }";
    run(nodes, &["a"], |cluster, tables| {
        let mut expected = Vec::new();
        for mut own in groups(&tables[0], |row| row["key"].as_str()).into_values() {
            own.sort_by_key(|row| Reverse(row["n"].as_i64()));
            expected.extend((1..=2).zip(own).map(|(rank, row)| json!([row["key"], row["id"], rank])));
        }
        for topic in ["out", "ids", "ranks"] {
            assert_eq!(columns(&cluster.current(topic), &["key", "id", "rank"]), sorted(expected.clone()), "{topic}");
        }
    });
}

#[test]
fn a_join_of_two_tables_has_the_pairs_of_their_current_rows() {
    for (join_type, column, keys, sink) in [
        ("inner", "id", "", ""),
        ("full", "id", "", ""),
        ("left", "n", "left_key = 'n',", ""),
        ("full", "n", "left_key = 'n', right_key = 'id',", ", key = ['left_id', 'right_id']"),
    ] {
        let nodes = format!(
            "{{ name = 'j', join = {{ left = 'left', right = 'right', {keys} type = '{join_type}' }} }},
            {{ name = 'out', from = 'j', sink = {{ topic = 'out' {sink} }} }}"
        );
        run(&nodes, &["a", "b"], |cluster, tables| {
            let pair = |left: &Json, right: &Json| json!([left["id"], left["at"], right["id"], right["at"]]);
            let mut expected = Vec::new();
            for left in &tables[0] {
                let partner = tables[1].iter().find(|right| right["id"] == left[column]);
                expected
                    .extend(partner.or((join_type != "inner").then_some(&Json::Null)).map(|right| pair(left, right)));
            }
            let is_alone = |right: &&Json| join_type == "full" && tables[0].iter().all(|it| it[column] != right["id"]);
            expected.extend(tables[1].iter().filter(is_alone).map(|right| pair(&Json::Null, right)));
            let found = columns(&cluster.current("out"), &["left_id", "left_at", "right_id", "right_at"]);
            assert_eq!(found, sorted(expected), "{join_type} by {column}");
        });
    }
}

#[test]
fn a_stream_is_joined_only_once_the_table_has_been_read() {
    let nodes = format!(
        "node = [{SOURCE}, {{ name = 'j', join = {{ left = 'a', right = 'right', left_key = 'id', type = 'left' }} }},
        {{ name = 'out', from = 'j', sink.topic = 'out' }}]{TABLES}"
    );
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let mut cluster = Cluster::new(&nodes, rng.usize(1..5));
        let changes = changes(&mut rng);
        cluster.produce(0, 0, &Vec::from_iter((0..13).map(|id| event(id, None, None, 5))));
        cluster.change("b", &changes);
        cluster.run_randomly(&mut rng);
        cluster.run_to_end();
        let table = BTreeMap::from_iter(changes);
        let expected = (0..13).map(|id| json!([id, table.get(&id).cloned().flatten().unwrap_or_default()["at"]]));
        assert_eq!(columns(&cluster.rows("out"), &["left_id", "right_at"]), sorted(expected.collect()), "seed {seed}");
    }
}

#[test]
fn a_final_window_counts_only_the_last_update_of_each_group() {
    let nodes = format!(
        "node = [{SOURCE}, {{ name = 'out', from = 'h', sink.topic = 'out' }},
        {{ name = 'g', from = 'a', group_by = {{ keys = 'key', window = '100ms', grace = '1s', aggregates.rows = 'count(*)' }} }},
        {{ name = 'h', from = 'g', group_by = {{ window = '200ms', grace = 0, emit = 'final', aggregates.rows = 'sum(rows)' }} }}]"
    );
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let mut cluster = Cluster::new(&nodes, rng.usize(1..4));
        let input = events(&mut rng, 0);
        cluster.produce(0, 0, &input);
        cluster.run_randomly(&mut rng);
        cluster.run_to_end();
        let windows = groups(&input[..60], |event| long(event, "at") / 200 * 200);
        let expected = windows.iter().map(|(start, own)| json!([start, own.len()]));
        assert_eq!(columns(&cluster.rows("out"), &["window_start", "rows"]), sorted(expected.collect()), "seed {seed}");
    }
}

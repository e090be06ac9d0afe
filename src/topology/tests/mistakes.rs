//! The mistakes in a topology that `weir check` finds before any record is read.

use super::*;
use crate::topology::manifest::Manifest;

const JOIN: &str = "join = { left = 'a', right = 'a', left_key = 'id', right_key = 'n', window = '1s' }";

fn topology(middle: &str) -> String {
    format!("node = [{SOURCE}, {{ name = 'm', {middle} }}, {{ name = 'out', from = 'm', sink.topic = 'out' }}]")
}

#[test]
fn mistakes_in_the_graph_are_config_errors() {
    let count = "aggregates.rows = 'count(*)'";
    let after_updates = |node: &str| format!("{node} }}, {{ name = 'g', from = 'a', group_by.{count}");
    let join = |keys: &str| after_updates(&format!("join = {{ left_key = 'id', right_key = 'id', {keys} }}"));
    for (middle, message) in [
        ("from = 'aa'", "no node is named `aa`"),
        ("from = ['a', 'm']", "behind a cycle"),
        ("from = 'a' }, { name = 'm', from = 'a'", "two nodes are named `m`"),
        ("from = 'a' }, { name = 'spare', from = 'a'", "nothing reads the node `spare`"),
        ("from = 'a', sink.topic = 'x'", "`out` reads the sink `m`"),
        ("from = 'a' }, { name = 'back', from = 'a', sink.topic = 'a'", "would read what it writes to `a`"),
        ("from = ['a', 'b'] }, { name = 'b', source.topics = ['a']", "reads `a` twice"),
        (
            &after_updates(&format!("from = 'g', group_by = {{ session = '1s', {count} }}")),
            "a session cannot take back",
        ),
        (&join("left = 'a', right = 'g', window = '1s'"), "a join with a window cannot take back"),
        (&join("left = 'g', right = 'a'"), "only be on the right side"),
        (&join("left = 'a', right = 'g', type = 'full'"), "cannot be full"),
        (&join("left = 'a', right = 'a'"), "`window` is missing"),
        (
            &format!("from = 'a', group_by = {{ window = '1s', session = '1s', {count} }}"),
            "both `window` and `session`",
        ),
        (&format!("from = 'a', group_by = {{ window = '1s', every = '2s', {count} }}"), "would be in none"),
        (&format!("from = 'a', group_by = {{ window = '1h', every = '1ms', {count} }}"), "over 20000 windows"),
        ("from = 'a', top = { by = 'n DESC LIMIT 1', n = 1 }", "only expressions and their directions"),
        ("from = 'a', top = { by = 'random()', n = 1 }", "may not feed a topology"),
        (
            &after_updates(&format!(
                "from = 'g', steps = [{{ lookup = {{ table = 'left', key = 'rows', as = 'x' }} }}], group_by.{count}"
            )),
            "cannot run on changes before `m`",
        ),
        (
            &after_updates(
                "from = 'g', steps = [{ lookup = { table = 'left', key = 'rows', as = 'x' } }, \
                 { with_columns.y = 'x.n' }, { filter = 'y > 0' }]",
            ),
            "could miss tombstones",
        ),
        ("from = 'a', dedup.key = 'id'", "`within` is missing"),
        ("from = 'a', steps = [{ explode = '*.tags' }]", "not the path of one column"),
        (
            &format!("from = 'j', group_by = {{ shuffle = false, {count} }} }}, {{ name = 'j', {JOIN}"),
            "`m` keeps state per partition, but the rows of `j` have none",
        ),
        ("from = 'a', steps = [{ with_columns.r = 'random()' }]", "may not feed a topology"),
        ("from = 'a', steps = [{ divert = { when = 'true', topic = 'x' } }]", "cannot divert"),
        ("from = 'a', steps = [{ validate = true, on_error = 'dead-letter' }]", "`dead_letter_topic` is missing"),
        (&format!("from = 'a', group_by = {{ emit = 'final', {count} }}"), "need a window"),
        (&format!("from = 'a', group_by = {{ keys.rows = 'key', {count} }}"), "two columns would be named `rows`"),
        ("from = 'a', group_by.aggregates.x = 'summ(n)'", "did you mean `sum`"),
        ("from = 'a', group_by.aggregates.x = 'sum(DISTINCT n)'", "write sum(x)"),
        ("from = 'a', group_by.aggregates.x = 'n + 1'", "it has no aggregate"),
        ("from = 'a', group_by.aggregates.x = 'approx_percentile(n, 95)'", "write approx_percentile(x, 0.95)"),
        ("from = 'a', group_by.aggregates.x = 'array_agg(n LIMIT 0)'", "must be from 1 to 10000"),
        (
            "join = { left = 'a', right = 'a', left_key = 'id', right_key = ['id', 'n'], window = '1s' }",
            "different numbers of keys",
        ),
    ] {
        let report = config(&(topology(middle) + changes::TABLES)).unwrap_err();
        assert!(report.contains(message), "{middle}: {report}");
    }
}

#[test]
fn mistakes_in_columns_and_types_are_found_from_the_schemas() {
    let join = |rest: &str| format!("join = {{ left = 'a', right = 'a', left_key = 'id', window = '1s', {rest} }}");
    let after = "from = 'g', steps = [{ filter = 'totl > 0' }] }, { name = 'g', from = 'a', group_by.aggregates.total = 'sum(n)'";
    for (middle, message) in [
        (
            "from = 'a', steps = [{ filter = 'idd > 0' }]",
            "node m, step 1-filter: the schema has no column `idd` (did you mean `id`?)",
        ),
        ("from = 'a', group_by.aggregates.x = 'sum(key)'", "node m: `x` cannot be computed from Utf8"),
        ("from = 'a', group_by.aggregates.x = 'bool_and(n)'", "node m: `x` cannot be computed from Int64"),
        ("from = 'a', group_by.aggregates.x = 'bool_or(key)'", "node m: `x` cannot be computed from Utf8"),
        (
            "from = 'a', steps = [{ drop = ['n'] }], group_by.aggregates.x = 'sum(n)'",
            "node m: an earlier step has removed `n`",
        ),
        ("from = 'a', steps = [{ explode = 'n' }]", "node m, step 1-explode: `n` is Int64, and no list"),
        (after, "node m, step 1-filter: the schema has no column `totl` (did you mean `total`?)"),
        (&join("right_key = 'key'"), "node m: `key 1` is Int64 from one input and Utf8 from another; CAST it"),
        (
            &join("right_key = 'n', right_prefix = 'left_'"),
            "node m: both sides give a column `left_id`; set left_prefix or right_prefix",
        ),
    ] {
        let config = config(&topology(middle)).unwrap();
        let library = library();
        let found = Plan::new(&config.topologies[0], Default::default(), &library, &config.environment())
            .map_or_else(|found| found, |plan| plan.check(&library).0);
        assert_eq!(found.problem_messages(), [message]);
    }
}

#[test]
fn only_a_change_to_what_the_state_means_is_a_conflict() {
    let original = topology(
        "from = 'a', steps = [{ filter = 'n > 0' }], group_by = { window = '1m', aggregates.total = 'sum(n)' }",
    );
    let plan = Cluster::new(&original, 1).simulator.plan;
    let manifest =
        Manifest::parse(&serde_json::to_vec(&Manifest::new(&plan.config, 4, BTreeMap::new(), &plan.types)).unwrap())
            .unwrap();
    assert_eq!(manifest.types().unwrap(), plan.types);
    for (old, new, conflicts) in [
        ("n > 0", "n > 1", false),
        ("'sum(n)'", "'sum( n )'", false),
        ("topic = 'out'", "topic = 'elsewhere'", false),
        ("node = ", "slots = 4\nnode = ", false),
        ("node = ", "slots = 5\nnode = ", true),
        ("'1m'", "'2m'", true),
        ("sum(n)", "max(n)", true),
        ("timestamp = 'at'", "timestamp = 'id'", true),
        ("['a']", "['a', 'b']", true),
        ("'m'", "'renamed'", true),
    ] {
        let conflict = manifest.conflict(&config(&original.replace(old, new)).unwrap().topologies[0]);
        assert_eq!(conflict.is_some(), conflicts, "{new}: {conflict:?}");
    }
}

#[test]
fn spaces_in_a_literal_and_the_prefixes_of_a_join_belong_to_the_state() {
    let keyed = "from = 'a', group_by = { keys.is = \"key = 'a b'\", aggregates.rows = 'count(*)' }";
    for (middle, old, new) in [(keyed, "a b", "ab"), (JOIN, "window", "left_prefix = 'l_', window")] {
        let plan = Cluster::new(&topology(middle), 1).simulator.plan;
        let manifest = Manifest::new(&plan.config, 1, BTreeMap::new(), &plan.types);
        let changed = config(&topology(&middle.replace(old, new))).unwrap();
        assert!(manifest.conflict(&changed.topologies[0]).is_some(), "{new}");
    }
}

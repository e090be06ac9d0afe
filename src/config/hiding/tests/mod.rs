use super::*;
use crate::config::{Config, Overrides};
use crate::engine::effects::{Column, Root};

const MASK: &str = "{ mask.columns = 'card' }";
const DEAD_LETTERS: &str = "on_error = 'dead-letter'\ndead_letter_topic = 'orders-dead'";
const DIVERT: &str = "{ divert = { when = 'amount > 9', topic = 'orders-large' } }";
const SINK: &str = "sink.topic = 'copy'";

fn pipeline(name: &str, on: &str, topics: &str, keys: &str, steps: &str) -> String {
    format!("[[pipeline]]\nname = '{name}'\non = '{on}'\ntopics = '{topics}'\n{keys}\nsteps = [{steps}]\n")
}

fn on_produce(keys: &str, steps: &str) -> String {
    pipeline("writing", "produce", "orders", keys, steps)
}

fn on_fetch(steps: &str) -> String {
    pipeline("reading", "fetch", "orders", "", steps)
}

fn checking(on: &str, keys: &str) -> String {
    pipeline("checking", on, "orders", &format!("{DEAD_LETTERS}\n{keys}"), "{ require = 'amount > 0' }")
}

/// A source of orders, and a node that has these keys. Unless that is a sink, one follows.
fn topology(keys: &str, node: &str) -> String {
    let sink = format!("[[topology.node]]\nname = 'out'\nfrom = 'next'\n{SINK}\n");
    format!(
        "[[topology]]\nname = 't'\n{keys}\n[[topology.node]]\nname = 'in'\nsource.topics = 'orders'\n\
         [[topology.node]]\nname = 'next'\nfrom = 'in'\n{node}\n{}",
        if node.contains("sink.") { "" } else { &sink }
    )
}

fn grouping(keys: &str, aggregate: &str) -> String {
    topology("", &format!("group_by = {{ keys.k = \"{keys}\", aggregates.n = \"{aggregate}\" }}"))
}

fn copying(steps: &str) -> String {
    topology("", &format!("steps = [{steps}]\n{SINK}"))
}

fn parse(toml: &str) -> Result<Config, String> {
    let text = format!("registry.url = 'http://r'\nkeys.k.secrets = '{}'\n{toml}", "ab".repeat(32));
    Config::parse(&text, "proxy.toml", &Overrides::default()).map_err(|error| error.to_string())
}

#[track_caller]
fn passes(parts: &[String]) -> Config {
    parse(&parts.concat()).unwrap_or_else(|report| panic!("{}\n{report}", parts.concat()))
}

#[track_caller]
fn leaks(parts: &[String], message: &str) {
    let Err(report) = parse(&parts.concat()) else { panic!("it passed:\n{}", parts.concat()) };
    assert!(report.contains(message) && report.contains("allow_clear"), "{}\n{report}", parts.concat());
}

fn matches(config: &Config, pipeline: &str, topic: &str) -> bool {
    config.pipelines.iter().find(|it| it.name == pipeline).unwrap().has_topic(topic, &config.own_topics)
}

#[test]
fn a_refusal_names_the_column_the_way_out_and_the_remedy() {
    let report = parse(&(checking("produce", "") + &on_produce("", "{ mask.columns = ['card', 'cvv'] }"))).unwrap_err();
    let expected = "proxy.toml:8:21: pipeline `checking` would write `card` and `cvv`, which pipeline `writing` hides, \
                    in the clear to its dead letters in `orders-dead`";
    assert_eq!(report.lines().next(), Some(expected));
    assert!(report.ends_with(r#"set allow_clear = ["card", "cvv"] on pipeline `checking`"#), "{report}");
}

#[test]
fn dead_letters_may_not_hold_what_their_own_or_a_later_pipeline_hides() {
    for (step, column) in [
        (MASK, "`card`"),
        ("{ drop = ['*.email'] }", "`*.email`"),
        ("{ mask.tags = 'PII' }", "the columns tagged `PII`"),
        ("{ mask.except = 'id' }", "all columns but `id`"),
        ("{ select = ['id'] }", "all columns but `id`"),
        ("{ select_headers = ['trace*'] }", "all headers but `trace*`"),
        ("{ drop = ['__headers.auth'] }", "`__headers.auth`"),
        ("{ encrypt = { columns = 'card', key = 'k' } }", "`card`"),
        ("{ with_columns.card = \"encode(sha256(card), 'hex')\" }", "`card`"),
        ("{ with_columns.card = 'NULL' }", "`card`"),
    ] {
        leaks(&[on_produce(DEAD_LETTERS, step)], column);
        leaks(&[checking("produce", ""), on_produce("", step)], column);
        leaks(&[checking("produce", ""), on_fetch(step)], column);
        leaks(&[checking("fetch", ""), on_fetch(step)], column);
        passes(&[on_produce("", step), checking("produce", "")]);
        passes(&[on_fetch(step), checking("fetch", "")]);
        passes(&[on_produce("", step), checking("fetch", "")]);
        passes(&[checking("produce", "dead_letter_raw = true"), on_produce("", step)]);
        passes(&[checking("produce", "mode = 'observe'"), on_produce("", step)]);
        passes(&[checking("produce", ""), on_produce("mode = 'observe'", step)]);
    }
}

#[test]
fn allow_clear_lets_out_only_what_it_names() {
    let hiding = on_produce("", "{ mask = { columns = ['card', 'customer.email', '__headers.auth'], tags = 'PII' } }");
    for allowed in ["'card', 'customer.email', '__headers.auth', 'PII'", "'c*', '__headers', 'PII'"] {
        passes(&[checking("produce", &format!("allow_clear = [{allowed}]")), hiding.clone()]);
    }
    let allowing = checking("produce", "allow_clear = ['card', '__headers', 'PII']");
    leaks(&[allowing, hiding], "would write `customer.email`, which");
    passes(&[checking("produce", "allow_clear = '**'"), on_produce("", "{ select = ['id'] }")]);
}

#[test]
fn only_pipelines_that_can_meet_on_a_topic_and_a_client_are_compared() {
    let check = |topics, keys| {
        pipeline("checking", "produce", topics, &format!("{DEAD_LETTERS}\n{keys}"), "{ validate = true }")
    };
    let hide = |topics, keys| pipeline("hiding", "produce", topics, keys, MASK);
    leaks(&[check("sales-*", ""), hide("*-eu", "")], "`card`");
    passes(&[check("sales-*", ""), hide("refunds-*", "")]);
    leaks(&[check("sales", "principals = 'till-*'"), hide("sales", "principals = '*-7'")], "`card`");
    passes(&[check("sales", "principals = 'till-*'"), hide("sales", "except_principals = 'till*'")]);

    // The earlier mask is for some topics or readers only.
    leaks(&[pipeline("first", "produce", "sales-eu", "", MASK), check("sales-*", ""), hide("sales-*", "")], "`card`");
    leaks(
        &[pipeline("partners", "fetch", "orders", "principals = 'partner-*'", MASK), checking("fetch", "")],
        "`card`",
    );
}

#[test]
fn a_divert_may_not_take_a_record_past_what_hides_it() {
    let divert_and_mask = format!("{DIVERT}, {MASK}");
    leaks(&[on_produce("", &divert_and_mask)], "`card`, which it hides, in the clear to `orders-large`");
    leaks(&[pipeline("p", "produce", "orders*", "", &divert_and_mask)], "`card`");
    leaks(&[on_produce("", DIVERT), pipeline("later", "produce", "orders", "", MASK)], "`card`");
    leaks(&[on_produce("", DIVERT), pipeline("there", "produce", "orders-large", "", MASK)], "`card`");
    leaks(&[on_produce("", DIVERT), on_fetch(MASK)], "`card`");
    passes(&[on_produce("", &format!("{MASK}, {DIVERT}"))]);
    passes(&[on_produce("allow_clear = 'card'", &divert_and_mask)]);
    passes(&[on_produce("", DIVERT), pipeline("reading", "fetch", "orders*", "", MASK)]);

    let for_partners =
        |name, topic, principals| pipeline(name, "fetch", topic, &format!("principals = '{principals}'"), MASK);
    passes(&[
        on_produce("", DIVERT),
        for_partners("a", "orders", "partner-1"),
        for_partners("b", "orders-large", "partner-*"),
    ]);
    leaks(
        &[
            on_produce("", DIVERT),
            for_partners("a", "orders", "partner-*"),
            for_partners("b", "orders-large", "partner-1"),
        ],
        "`card`",
    );
}

#[test]
fn a_glob_that_hides_matches_the_dead_letters_of_others() {
    let everywhere = pipeline("reading", "fetch", "*", "", MASK);
    assert!(matches(&passes(&[checking("produce", ""), everywhere.clone()]), "reading", "orders-dead"));
    assert!(!matches(
        &passes(&[checking("produce", "dead_letter_raw = true"), everywhere.clone()]),
        "reading",
        "orders-dead"
    ));
    assert!(!matches(&passes(&[everywhere.clone(), checking("fetch", "")]), "reading", "orders-dead"));

    let config = passes(&[everywhere, topology(DEAD_LETTERS, SINK)]);
    assert!(matches(&config, "reading", "orders-dead"));
    assert!(!matches(&config, "reading", "weir-t-v1-changelog"));

    let filtering = |condition| {
        [checking("produce", ""), pipeline("reading", "fetch", "*", "", &format!("{{ filter = '{condition}' }}"))]
    };
    assert!(matches(&passes(&filtering("tenant = __principal")), "reading", "orders-dead"));
    assert!(!matches(&passes(&filtering("amount > 0")), "reading", "orders-dead"));
}

#[test]
fn a_dead_letter_topic_that_is_never_written_stays_in_every_glob() {
    for keys in ["mode = 'observe'\non_error = 'dead-letter'", "on_error = 'skip'"] {
        let naming =
            pipeline("other", "produce", "x", &format!("{keys}\ndead_letter_topic = 'orders'"), "{ validate = true }");
        let config = passes(&[naming, pipeline("reading", "fetch", "ord*", "", "{ filter = 'amount > 0' }")]);
        assert!(matches(&config, "reading", "orders"));
    }
}

#[test]
fn a_masked_column_may_not_stay_behind_as_a_copy() {
    for copy in ["card", "upper(card)", "'no. ' || card", "CASE WHEN amount > 0 THEN card END"] {
        let copying = format!("{{ with_columns.backup = \"{copy}\" }}");
        leaks(&[on_produce("", &format!("{copying}, {MASK}"))], "to its copy `backup`");
        leaks(&[on_produce("", &copying), on_fetch(MASK)], "to its copy `backup`");
        leaks(&[self::copying(&format!("{copying}, {MASK}"))], "to its sink `copy`");
        passes(&[on_produce("", &format!("{MASK}, {copying}"))]);
        passes(&[on_produce("", &format!("{copying}, {{ mask.columns = ['card', 'backup'] }}"))]);
        passes(&[on_produce("allow_clear = 'backup'", &format!("{copying}, {MASK}"))]);
        leaks(&[on_produce("", &format!("{copying}, {{ with_columns.card = 'md5(card)' }}"))], "to its copy `backup`");
        passes(&[on_produce("", &format!("{copying}, {{ with_columns.card = 'trim(card)' }}"))]);
        // That renames it.
        passes(&[on_produce("", &format!("{copying}, {{ drop = ['card'] }}"))]);
    }
    let in_header = "{ set_headers.backup = 'upper(card)' }";
    for step in [MASK, "{ drop = ['card'] }", "{ mask.except = 'id' }"] {
        leaks(&[on_produce("", &format!("{in_header}, {step}"))], "to its copy `__headers.backup`");
    }
    passes(&[on_produce("", &format!("{in_header}, {{ drop = ['card'], allow_clear = '__headers.backup' }}"))]);
    passes(&[on_produce("", &format!("{{ with_columns.issuer = 'left(card, 6)' }}, {MASK}"))]);
}

#[test]
fn a_topology_may_not_write_what_a_fetch_pipeline_hides() {
    let hiding = on_fetch("{ mask.columns = ['card', 'customer.email', 'items.price'] }");
    for key in ["card", "lower(customer.email)", "customer", "items[1].price", "left(card, 12)", "customer['email']"] {
        leaks(&[hiding.clone(), grouping(key, "count(*)")], "to the state of node `next`");
    }
    leaks(&[hiding.clone(), grouping("id", "max(card)")], "`card`");
    for key in ["customer.country", "items[1].sku", "md5(card)", "right(card, 4)", "card LIKE '4%'"] {
        passes(&[hiding.clone(), grouping(key, "count(card)")]);
    }

    let everywhere = pipeline("reading", "fetch", "*", "", MASK);
    leaks(&[everywhere.clone(), grouping("card", "count(*)")], "changelog");
    leaks(&[on_fetch(MASK), copying("")], "to its sink `copy`");
    leaks(&[on_fetch(MASK), topology(DEAD_LETTERS, "group_by.aggregates.n = 'count(*)'")], "dead letters");
    leaks(&[everywhere.clone(), copying("{ with_columns.pan = 'card' }")], "`card`");
    leaks(&[everywhere.clone(), copying("{ set_headers.pan = 'card' }, { select = ['id'] }")], "`card`");
    passes(&[everywhere, copying("")]);
    passes(&[
        on_fetch(MASK),
        topology("allow_clear = 'card'", "group_by = { keys = 'card', aggregates.n = 'count(*)' }"),
    ]);
    for steps in [MASK, "{ drop = ['c*'] }", "{ select = ['id', 'a*'] }", "{ with_columns.card = 'md5(card)' }"] {
        passes(&[on_fetch(MASK), copying(steps)]);
    }
}

#[test]
fn a_topology_is_held_to_keys_headers_selections_and_event_times() {
    leaks(&[on_fetch("{ mask.columns = '__key' }"), copying("{ select = ['id'] }")], "`__key`");
    leaks(&[on_fetch("{ drop = ['__headers.x-*'] }"), grouping("header('x-user')", "count(*)")], "`__headers.x-user`");
    passes(&[on_fetch("{ drop = ['__headers.x-*'] }"), copying("{ select_headers = ['trace*'] }")]);
    passes(&[on_fetch("{ mask.columns = '__key' }"), grouping("country", "count(*)")]);

    let narrow = on_fetch("{ select = ['id', 'customer.country'] }");
    passes(&[narrow.clone(), grouping("customer.country", "max(id)")]);
    leaks(&[narrow.clone(), grouping("customer.country", "sum(amount)")], "`amount`");
    leaks(&[narrow.clone(), copying("{ select = ['customer'] }")], "in `customer`");
    let timed = copying("{ select = ['id'] }").replace("source.topics", "source.timestamp = 'birthday'\nsource.topics");
    leaks(&[narrow, timed], "`birthday`");
}

#[test]
fn a_join_keeps_whole_rows() {
    let join = |left_steps: &str, later_steps: &str| {
        format!(
            "[[topology]]\nname = 't'\nnode = [\
             {{ name = 'a', source.topics = 'orders', steps = [{left_steps}] }}, {{ name = 'b', source.topics = 'payments' }}, \
             {{ name = 'j', join = {{ left = 'a', right = 'b', left_key = 'id', right_key = 'id', window = '1m' }} }}, \
             {{ name = 'out', from = 'j', steps = [{later_steps}], {SINK} }}]\n"
        )
    };
    leaks(&[on_fetch(MASK), join("", "{ drop = ['left_card'] }")], "to the state of node `j`");
    passes(&[on_fetch(MASK), join("{ select = ['id'] }", "")]);
    passes(&[join("", "{ drop = ['left_card'] }, { select = ['left_id'] }")]);
    leaks(&[pipeline("there", "produce", "copy", "", "{ mask.columns = 'left_card' }"), join("", "")], "`left_card`");
    passes(&[pipeline("there", "produce", "copy", "", MASK), join("", "")]);
}

#[test]
fn what_every_producer_has_had_hidden_does_not_count() {
    let by_card = grouping("card", "count(*)");
    passes(&[on_produce("", MASK), by_card.clone()]);
    passes(&[on_produce("", MASK), on_fetch(MASK), by_card.clone()]);
    passes(&[pipeline("all", "produce", "*", "", MASK), by_card.replace("keys.k", "keys.card")]);
    leaks(&[on_produce("principals = 'till'", MASK), on_fetch(MASK), by_card.clone()], "`card`");
    leaks(&[on_produce("", "{ with_columns.card = 'trim(card)' }"), on_fetch(MASK), by_card], "`card`");

    let encrypting = on_produce("", "{ encrypt = { columns = 'card', key = 'k' } }");
    passes(&[encrypting.clone(), on_fetch(MASK), copying("")]);
    leaks(&[encrypting, on_fetch(MASK), copying("{ decrypt = { columns = 'card', key = 'k' } }")], "`card`");
}

#[test]
fn a_sink_may_not_write_what_its_topics_produce_pipeline_hides() {
    let there = pipeline("there", "produce", "copy", "", MASK);
    leaks(&[there.clone(), copying("")], "`card`, which pipeline `there` hides");
    leaks(&[there.clone(), grouping("pan", "count(*)").replace("keys.k", "keys.card")], "`card`");
    passes(&[there.clone(), copying(MASK)]);
    passes(&[there, grouping("country", "count(*)")]);
}

#[test]
fn a_reload_names_each_column_that_it_hides_less() {
    let changes = |old: &[String], new: &[String]| -> Vec<_> {
        less_hidden(&passes(old), &passes(new)).iter().map(|it| format!("{} {}", it.column, it.place)).collect()
    };
    let both = [on_fetch("{ mask.columns = ['card', 'email'] }")];
    let card = ["card on fetch of `orders`"];
    let all = [card[0], "email on fetch of `orders`"];
    assert_eq!(changes(&both, &[]), all);
    assert_eq!(changes(&both, &[on_fetch("{ mask.columns = 'email' }")]), card);
    assert_eq!(changes(&both, &[both[0].replace("topics", "mode = 'observe'\ntopics")]), all);
    assert_eq!(changes(&both, &[both[0].replace("topics", "except_principals = 'bi-*'\ntopics")]), all);
    assert_eq!(changes(&[on_fetch(MASK)], &[on_fetch("{ mask = { columns = 'card', keep_last = 4 } }")]), card);
    assert_eq!(changes(&[on_fetch("{ select = ['id'] }")], &[on_fetch("{ select = ['id', 'card'] }")]), card);
    assert_eq!(changes(&[], &[on_fetch("{ decrypt = { columns = 'card', key = 'k' } }")]), card);
    let glob = pipeline("reading", "fetch", "orders*", "", MASK);
    assert_eq!(changes(&[glob], &[on_fetch(MASK)]), ["card on fetch of `orders*`"]);
    assert_eq!(changes(&[copying(MASK)], &[copying("")]), ["card in its results"]);
    assert_eq!(
        changes(
            &[on_fetch(MASK)],
            &[
                on_fetch("{ mask.columns = 'card', allow_clear = '__key' }"),
                checking("produce", "dead_letter_raw = true")
            ]
        ),
        ["card to its dead letters in `orders-dead`", "card in `__key`"]
    );

    for as_much in
        [both[0].replace("reading", "renamed"), on_fetch("{ drop = ['card', 'e*'] }"), on_fetch("{ select = ['id'] }")]
    {
        assert_eq!(changes(&both, &[as_much]), [""; 0]);
    }
}

#[test]
fn each_kind_of_reader_is_told_apart() {
    let config = passes(&[
        on_produce("", "{ with_columns.email = 'lower(email)' }, { encrypt = { tags = 'PCI', key = 'k' } }"),
        pipeline(
            "billing",
            "fetch",
            "orders",
            "principals = 'billing'",
            "{ decrypt = { columns = 'card', key = 'k' } }",
        ),
        pipeline("partners", "fetch", "orders", "principals = 'partner-*'", "{ drop = ['email', '__headers.auth'] }"),
    ]);
    let column = |name: &str| SchemaColumn {
        name: name.to_owned(),
        spellings: vec![Column::new(Root::Value, &[name.to_owned()])],
        tags: if name == "card" { vec!["PCI".into()] } else { Vec::new() },
    };
    let lines: Vec<_> = (exposure(&config, "orders", Some(["id", "card", "email"].map(column).into())).iter())
        .map(|it| format!("{}: {:?}", it.readers, it.columns).replace('"', ""))
        .collect();
    let rest = "__headers.auth, __key, (other headers)";
    assert_eq!(
        lines,
        [
            "principals partner-*, clients with no known principal: \
             {Clear: [id, __key, (other headers)], Hidden: [card], Absent: [email, __headers.auth]}"
                .to_owned(),
            format!("principal billing: {{Clear: [id, card, {rest}], Rewritten: [email]}}"),
            format!("other principals: {{Clear: [id, {rest}], Rewritten: [email], Hidden: [card]}}"),
            format!(
                "a reader that goes straight to the brokers: {{Clear: [id, {rest}], Rewritten: [email], Hidden: [card]}}"
            ),
        ]
    );
}

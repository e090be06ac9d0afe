use super::*;

#[test]
fn a_violation_names_the_column_the_egress_and_the_remedy() {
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
}

#[test]
fn an_expression_is_a_copy_unless_it_is_known_to_leave_something_out() {
    let before_mask = |sql: &str| [on_produce("", &format!("{{ with_columns.made = {sql:?} }}, {MASK}"))];
    for copy in [
        "replace(card, '-', '')",
        "translate(card, '-', '')",
        "regexp_replace(card, '[^0-9]', '', 'g')",
        "regexp_extract(card, '.*')",
        "regexp_extract(card, '-?([0-9]+)', 1)",
        "regexp_extract(card, note, 1)",
        "regexp_match(card, '[0-9]+')",
        "left(card, 19)",
        "left(card, -1)",
        "substring(card, 1)",
        "split_part(card, '/', 1)",
        "array_join(split(card, '-'), '')",
        "overlay(card PLACING '' FROM 1)",
        "greatest(card, '')",
        "unbase64(card)",
        "to_char(card, 'YYYY-MM-DD')",
        "map(['card'], [card])",
    ] {
        leaks(&before_mask(copy), "to its copy `made`");
    }
    for part in [
        "left(card, 6)",
        "upper(substring(replace(card, '-', ''), 1, 8))",
        "split_part(card, '@', 2)",
        "regexp_extract(card, '@(.*)', 1)",
        "sha1(card)",
        "crc32(card)",
        "year(card)",
        "time_bucket(INTERVAL '1 year', card)",
        "date_diff(year, card, DATE '2030-01-01')",
        "round(card * 1.19, 2)",
        "floor(card / 10)",
        "strpos(card, '-')",
    ] {
        passes(&before_mask(part));
    }
}

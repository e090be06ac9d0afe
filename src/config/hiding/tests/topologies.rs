use super::*;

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
fn every_column_that_an_aggregate_takes_is_state() {
    for aggregate in [
        "max_by(card, id)",
        "min_by(id, card)",
        "array_agg(card LIMIT 3)",
        "first_value(id ORDER BY card)",
        "last_value(card)",
        "count(DISTINCT card)",
        "length(max(card)) + count(*)",
    ] {
        leaks(&[on_fetch(MASK), grouping("id", aggregate)], "to the state of node `next`");
        passes(&[on_fetch(MASK), grouping("id", &aggregate.replace("card", "md5(card)"))]);
    }
    let there = pipeline("there", "produce", "copy", "", MASK);
    leaks(&[there, grouping("id", "upper(max_by(pan, id))").replace("aggregates.n", "aggregates.card")], "`card`");
}

#[test]
fn top_lists_repeats_and_tables_keep_whole_rows() {
    let there = pipeline("there", "produce", "copy", "", MASK);
    for node in ["top = { by = 'id', n = 1 }", "dedup = { key = 'id', within = '1h' }"] {
        leaks(&[on_fetch(MASK), topology("", node)], "to the state of node `next`");
        leaks(&[there.clone(), topology("", node)], "to its sink `copy`");
        passes(&[on_fetch(MASK), there.clone(), topology("", &format!("steps = [{MASK}]\n{node}"))]);
    }
    let header = on_fetch("{ drop = ['__headers.user'] }");
    leaks(&[header.clone(), topology("", "dedup = { key = 'id', within = '1h' }")], "`__headers.user`");
    passes(&[header, topology("", "top = { by = 'id', n = 1 }")]);

    let joined = |steps: &str| {
        format!(
            "[[table]]\nname = 'o'\ntopic = 'orders'\n[[topology]]\nname = 't'\nnode = [\
             {{ name = 'a', source.topics = 'payments' }}, {{ name = 'b', source.table = 'o', steps = [{steps}] }}, \
             {{ name = 'j', join = {{ left = 'a', right = 'b', left_key = 'id' }} }}, {{ name = 'out', from = 'j', {SINK} }}]\n"
        )
    };
    leaks(&[on_fetch(MASK), joined("")], "to the state of node `b/table`");
    passes(&[on_fetch(MASK), joined("{ select = ['id'] }")]);
    leaks(&[on_fetch("{ mask.columns = '__key' }"), joined("{ select = ['id'] }")], "`__key`");
    leaks(&[there.replace("card", "right_card"), joined("")], "`right_card`");
}

#[test]
fn a_new_key_and_exploded_rows_are_followed_to_the_sink() {
    let everywhere = pipeline("reading", "fetch", "*", "", MASK);
    let keyed = |key: &str| topology("", &format!("{SINK}\nsink.key = {key}"));
    for key in ["'card'", "['id', 'card']", "{ pan = 'upper(card)' }"] {
        leaks(&[everywhere.clone(), keyed(key)], "to its sink `copy`");
    }
    passes(&[everywhere, keyed("'md5(card)'")]);
    let old_key = on_fetch("{ mask.columns = '__key' }");
    passes(&[old_key.clone(), keyed("'id'")]);
    leaks(&[old_key, keyed("['id', '__key']")], "`__key`");
    leaks(
        &[
            pipeline("there", "produce", "copy", "", "{ mask = { columns = '__key', with = 'hmac', key = 's' } }"),
            keyed("'id'"),
        ],
        "`__key`",
    );

    let explode = "{ explode = 'items' }";
    let prices = "{ mask.columns = 'items.price' }";
    leaks(&[on_fetch(prices), copying(explode)], "`items.price`");
    passes(&[on_fetch(prices), copying(&format!("{explode}, {prices}"))]);
    let by_tag = pipeline("reading", "fetch", "*", "", "{ mask = { tags = 'PII', optional = true } }");
    passes(&[by_tag.clone(), copying("")]);
    leaks(&[by_tag, copying(explode)], "PII");
}

use super::*;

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

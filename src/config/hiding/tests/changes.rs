use super::*;
use crate::config::hiding::less_hidden;

#[test]
fn a_reload_names_each_column_that_it_hides_less() {
    let changes = |old: &[String], new: &[String]| -> Vec<_> {
        let changes = less_hidden(&passes(old).dataflow(), &passes(new).dataflow());
        changes.iter().map(|change| format!("{} {}", change.column, change.destination)).collect()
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

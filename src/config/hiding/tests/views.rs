use super::*;

fn view(keys: &str, steps: &str) -> String {
    format!("[[view]]\nname = 'shared'\ntopic = 'orders'\n{keys}\nsteps = [{steps}]\n")
}

#[test]
fn a_view_has_its_topics_pipelines_and_the_fetch_pipelines_of_its_own_name() {
    let config = passes(&[
        on_fetch(MASK),
        pipeline("by-name", "fetch", "shar*", "", MASK),
        pipeline("unused", "produce", "shar*", "", MASK),
        view("", ""),
    ]);
    let on_view = ["reading", "by-name", "unused", "shared"].map(|pipeline| matches(&config, pipeline, "shared"));
    assert_eq!(on_view, [true, true, false, true]);
    assert!(!matches(&config, "shared", "orders") && !matches(&config, "by-name", "orders"));
}

#[test]
fn what_a_view_hides_may_not_reach_its_dead_letters_or_its_readers_as_a_copy() {
    leaks(&[view(DEAD_LETTERS, MASK)], "view `shared` would write `card`");
    leaks(&[on_fetch("{ with_columns.copy = 'card' }"), view("", MASK)], "which view `shared` hides");
    passes(&[on_fetch(MASK), view(DEAD_LETTERS, "{ require = 'amount > 0' }")]);
}

#[test]
fn what_a_view_hides_is_no_secret_on_its_topic() {
    passes(&[checking("produce", ""), view("", MASK)]);
    passes(&[checking("fetch", ""), view("", MASK)]);
    passes(&[view("", MASK), copying("")]);
}

#[test]
fn a_views_name_is_no_topic_to_write_or_to_read_directly() {
    let over_view = "[[view]]\nname = 'second'\ntopic = 'shared'\n".to_owned();
    let diverting = on_produce("", &DIVERT.replace("orders-large", "shared"));
    let reading = copying("").replace("'orders'", "'shared'");
    for user in [over_view, diverting, reading, pipeline("p", "produce", "shared", "", MASK)] {
        let report = parse(&(view("", "") + &user)).unwrap_err();
        assert!(report.contains("names the topic `shared`, but that is a view"), "{report}");
    }
}

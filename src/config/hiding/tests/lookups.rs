use super::*;

const LOOKUP: &str = "{ lookup = { table = 'users', key = 'user', as = 'profile' } }";
const DROP: &str = "{ drop = 'profile.email' }";

/// Returns a table, and a fetch pipeline with these keys that masks its `email`.
fn users(keys: &str) -> String {
    let masking = pipeline("emails", "fetch", "users", keys, "{ mask.columns = 'email' }");
    format!("[[table]]\nname = 'users'\ntopic = 'users'\n{masking}")
}

fn after_lookup(steps: &str) -> String {
    format!("{LOOKUP}, {steps}")
}

#[test]
fn a_lookup_may_not_bring_a_hidden_column_to_its_readers() {
    let message = "would write `email`, which pipeline `emails` hides, in the clear from table `users`";
    leaks(&[users(""), on_fetch(LOOKUP)], message);
    leaks(&[users(""), on_produce("", LOOKUP)], message);
    leaks(&[users(""), format!("[[view]]\nname = 'v'\ntopic = 'orders'\nsteps = [{LOOKUP}]\n")], message);
    leaks(
        &[users(""), on_fetch(&after_lookup("{ with_columns.to = 'profile.email' }, { drop = 'profile' }"))],
        message,
    );
    leaks(&[users(""), on_fetch(&after_lookup("{ set_headers.to = 'profile.email' }, { drop = 'profile' }"))], message);
    leaks(&[users(""), on_fetch(&after_lookup("{ drop = 'email' }"))], message);
    leaks(&[users(""), on_fetch(&format!("{DROP}, {LOOKUP}"))], message);
}

#[test]
fn a_looked_up_column_passes_once_it_is_hidden_again() {
    for steps in [DROP, "{ drop = 'profile' }", "{ mask.columns = '*.email' }", "{ select = ['id', 'profile.plan'] }"] {
        passes(&[users(""), on_fetch(&after_lookup(steps))]);
    }
    passes(&[users(""), on_produce("", LOOKUP), on_fetch(DROP)]);
    passes(&[users(""), on_produce("allow_clear = 'email'", LOOKUP)]);
    let for_staff = pipeline("staff", "fetch", "orders", "principals = 'staff'", LOOKUP);
    // A client with no known principal gets both pipelines.
    leaks(&[users("except_principals = 'staff'"), for_staff], "to its consumers");
}

#[test]
fn a_looked_up_column_may_not_leave_by_a_side_door() {
    let dropping = pipeline("dropping", "produce", "orders", "", DROP);
    leaks(
        &[users(""), on_produce("", LOOKUP), checking("produce", ""), dropping],
        "to the dead letters in `orders-dead`",
    );
    leaks(&[users(""), on_produce("input.format = 'json'", &format!("{LOOKUP}, {DIVERT}, {DROP}"))], "by a divert");
}

#[test]
fn a_copy_of_a_looked_up_column_that_is_masked_later_is_a_leak() {
    let steps = after_lookup("{ with_columns.to = 'profile.phone' }, { mask.columns = 'profile.phone' }");
    leaks(&["[[table]]\nname = 'users'\ntopic = 'users'\n".to_owned(), on_fetch(&steps)], "to its copy `to`");
}

#[test]
fn a_topology_may_not_write_or_keep_a_looked_up_column() {
    let grouping = |key: &str| {
        topology("", &format!("steps = [{LOOKUP}]\ngroup_by = {{ keys.k = '{key}', aggregates.n = 'count(*)' }}"))
    };
    leaks(&[users(""), copying(LOOKUP)], "to its sink `copy`");
    leaks(&[users(""), grouping("profile.email")], "to the state of node `next`");
    let behind_state =
        super::grouping("user", "count(*)").replace("from = 'next'", &format!("from = 'next'\nsteps = [{LOOKUP}]"));
    leaks(&[users(""), behind_state], "to its sink `copy`");
    passes(&[users(""), copying(&after_lookup(DROP))]);
    passes(&[users(""), grouping("profile.plan")]);
}

#[test]
fn a_tag_on_the_tables_topic_leaves_a_guard_on_the_table() {
    let tagged = users("").replace("mask.columns = 'email'", "mask.tags = 'PII'");
    leaks(&[tagged.clone(), on_fetch(LOOKUP)], "the columns tagged `PII`");
    let keeping_one = on_fetch(&after_lookup("{ select = 'profile.plan' }"));
    assert_eq!(passes(&[tagged.clone(), keeping_one]).tables[0].input.guards.len(), 1);
    assert!(passes(&[tagged, on_fetch(&after_lookup("{ drop = 'profile' }"))]).tables[0].input.guards.is_empty());
}

#[test]
fn a_table_has_the_envelope_of_the_pipelines_that_hide_its_columns() {
    let report = parse(&(users("input.envelope = 'debezium'") + &on_fetch(&after_lookup(DROP)))).unwrap_err();
    assert!(report.contains("table `users` has another input.envelope than pipeline `emails`"), "{report}");
}

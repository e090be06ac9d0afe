use super::*;

const RENAME: &str = "{ rename.pan = 'card' }";
const RENAME_AWAY: &str = "{ rename.card = 'pan' }";

#[test]
fn a_rename_hides_nothing() {
    passes(&[on_produce(DEAD_LETTERS, RENAME)]);
    passes(&[on_fetch(RENAME), copying("")]);
}

#[test]
fn the_old_name_of_a_hidden_column_is_hidden_too() {
    let both = format!("{RENAME}, {MASK}");
    leaks(&[on_produce(&format!("{DEAD_LETTERS}\nallow_clear = 'card'"), &both)], "`pan`");
    leaks(&[on_produce(&format!("{DEAD_LETTERS}\nallow_clear = 'card'"), RENAME), on_fetch(MASK)], "`pan`");
    leaks(&[on_fetch(&both), grouping("pan", "count(*)")], "`pan`");
    leaks(&[on_produce("", &format!("{{ with_columns.copy = 'pan' }}, {both}"))], "to its copy `copy`");
    leaks(
        &[on_fetch("{ rename.payer = 'buyer' }, { mask.columns = 'buyer.card' }"), grouping("payer", "count(*)")],
        "`payer.card`",
    );
    passes(&[on_produce("", &both), checking("produce", "")]);
    passes(&[on_fetch(&both), grouping("id", "count(*)")]);
}

#[test]
fn a_later_step_may_not_miss_a_column_by_its_old_name() {
    for step in [MASK, "{ drop = { columns = 'card', optional = true } }", "{ mask.columns = '**.card' }"] {
        leaks(&[on_produce("", &format!("{RENAME_AWAY}, {step}"))], "`pan`");
        leaks(&[on_produce("", RENAME_AWAY), on_fetch(step)], "`pan`");
        passes(&[on_produce("", &format!("{step}, {RENAME_AWAY}")), checking("produce", "")]);
    }
    passes(&[on_produce("", "{ rename.payer = 'buyer' }, { mask.columns = '**.card' }")]);
}

#[test]
fn a_topology_cannot_rename_a_column_out_of_hiding() {
    leaks(&[on_fetch(MASK), copying(RENAME_AWAY)], "`card`");
    leaks(&[on_fetch(MASK), copying(&format!("{RENAME_AWAY}, {{ select = ['pan'] }}"))], "`card`");
    leaks(&[on_fetch("{ select = ['id'] }"), copying("{ rename.card = 'id' }, { select = ['id'] }")], "`card`");
    passes(&[on_fetch(MASK), copying(&format!("{RENAME_AWAY}, {{ mask.columns = 'pan' }}"))]);
    passes(&[on_fetch(MASK), copying(&format!("{MASK}, {RENAME_AWAY}"))]);
}

#[test]
fn tags_and_selections_follow_a_rename() {
    passes(&[on_produce("", &format!("{RENAME}, {{ mask.tags = 'PII' }}")), checking("produce", "")]);
    passes(&[on_produce("", &format!("{RENAME}, {{ select = ['card'] }}")), checking("produce", "")]);
}

#[test]
fn a_rename_names_single_fields_of_one_record() {
    for (entries, message) in [
        ("'a.b' = 'c.b'", "stays in its record"),
        ("'*.a' = 'b'", "does not name one field"),
        ("__key = 'b'", "does not name one field"),
        ("a = ''", "does not name one field"),
        ("a = 'b', b = 'a'", "overlap"),
        ("a = 'c', b = 'c'", "overlap"),
        ("", "renames nothing"),
    ] {
        let report = parse(&on_produce("", &format!("{{ rename = {{ {entries} }} }}"))).unwrap_err();
        assert!(report.contains(message), "{report}");
    }
}

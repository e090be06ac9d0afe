use std::time::Instant;

use super::{MAX_STALENESS, Rewind, Rows, Table, Value};

fn value(text: &str) -> Option<Value> {
    Some(text.as_bytes().into())
}

fn with_history() -> Rows {
    let mut rows = Rows::default();
    rows.keeps_history = true;
    rows
}

#[test]
fn a_rewind_goes_back_through_the_changes_of_the_keys_that_were_found() {
    let mut rows = with_history();
    rows.put(b"ann", value("a1"), 10);
    rows.put(b"bob", value("b1"), 20);
    rows.put(b"eve", value("e1"), 25);
    rows.put(b"ann", None, 30);
    rows.put(b"bob", value("b2"), 40);

    let mut seen = Vec::new();
    let mut rewind = Some(Rewind::none());
    while let Some(own) = rewind {
        seen.push([b"ann", b"bob"].map(|key| rows.get(key, Some(&own)).cloned()));
        rewind = own.further();
    }
    let expected =
        [[None, value("b2")], [None, value("b1")], [value("a1"), value("b1")], [value("a1"), None], [None, None]];
    assert_eq!(seen, expected);
}

#[test]
fn the_size_returns_to_zero_once_rows_are_deleted_and_changes_forgotten() {
    let mut rows = with_history();
    rows.put(b"ann", value("first"), 20);
    rows.put(b"ann", value("from a slow clock"), 10);
    rows.put(b"ann", None, 30);
    rows.put(b"absent", None, 30);
    assert_eq!((rows.count(), rows.size()), (0, rows.history_size()));
    rows.forget_before(25);
    assert!(rows.size() > 0);
    rows.forget_before(31);
    assert_eq!(rows.size(), 0);
}

#[test]
fn a_table_is_current_only_for_a_while_after_its_end_was_read() {
    let table = Table::new("users", false);
    table.note_read(None);
    assert!(table.current().is_none());
    table.note_read(Instant::now().checked_sub(MAX_STALENESS));
    assert!(table.current().is_none());
    table.note_read(Some(Instant::now() + MAX_STALENESS * 60));
    assert!(table.current().is_some());
    table.clear();
    assert!(table.current().is_none());
}

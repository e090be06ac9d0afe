use crate::testing::compare::{Rules, differences};
use crate::testing::json::Json;

fn lines(expected: &[&str], got: &[&str], is_exact: bool, is_ordered: bool) -> Vec<String> {
    let parse = |rows: &[&str]| Vec::from_iter(rows.iter().map(|row| Json::parse(row).unwrap()));
    differences(&Vec::from_iter((1..).zip(parse(expected))), &parse(got), Rules { is_exact, is_ordered })
}

#[test]
fn numbers_are_equal_by_value_to_the_last_digit() {
    assert!(
        lines(&[r#"{"n": [100, 0.5, -0, 1e2]}"#], &[r#"{"n": [1.00E+2, 50e-2, 0.0, 100.0]}"#], true, true).is_empty()
    );
    let found = lines(&[r#"{"n": [9007199254740993.01, -1]}"#], &[r#"{"n": [9007199254740993.02, 1]}"#], true, true);
    assert_eq!(
        found[1..],
        ["  n[1]: expected 9007199254740993.01, got 9007199254740993.02", "  n[2]: expected -1, got 1"]
    );
}

#[test]
fn numbers_that_are_not_finite_equal_themselves() {
    let row = r#"{"n": [NaN, Infinity, "NaN"]}"#;
    assert!(lines(&[row], &[&format!("\u{feff}{row}")], true, true).is_empty());
    assert_eq!(lines(&["[Infinity]"], &["[-Infinity]"], true, true)[1..], ["  [1]: expected Infinity, got -Infinity"]);
}

#[test]
fn a_vague_row_does_not_take_the_partner_of_a_precise_one() {
    let expected = [r#"{"a": 1}"#, r#"{"a": 1, "b": 1}"#];
    let got = [r#"{"a": 1, "b": 1}"#, r#"{"a": 1, "b": 2}"#];
    assert!(lines(&expected, &got, false, false).is_empty());
    assert_eq!(lines(&expected, &got, false, true), ["the expected rows came in the order 2, 1"]);
}

#[test]
fn one_row_too_many_or_too_few_is_one_difference() {
    let few = [r#"{"a":1}"#, r#"{"a":3}"#];
    let many = [r#"{"a":1}"#, r#"{"a":2}"#, r#"{"a":3}"#];
    assert_eq!(lines(&few, &many, false, true), [r#"a row came that was not expected: {"a":2}"#]);
    assert_eq!(lines(&many, &few, false, true), [r#"expected row 2 did not come: {"a":2}"#]);
}

#[test]
fn exact_counts_every_field_but_metadata() {
    let got = [r#"{"a": {"b": 1, "c": null}, "__key": "k"}"#];
    assert!(lines(&[r#"{"a": {"b": 1}}"#], &got, false, true).is_empty());
    assert_eq!(lines(&[r#"{"a": {"b": 1}}"#], &got, true, true)[1..], ["  a.c: expected no such field, got null"]);
}

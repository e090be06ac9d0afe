//! Says how rows differ from those that a test expects.

use super::json::{Json, canonical};
use crate::codec::json::NON_FINITE;

/// The metadata columns, which are compared only where an expected row names them.
const METADATA: [&str; 6] = ["__key", "__headers", "__timestamp", "__topic", "__partition", "__offset"];

/// How many rows a test may miss before they are no longer paired with the nearest that came.
const MAX_PAIRED: usize = 100;

#[derive(Clone, Copy)]
pub struct Rules {
    /// Whether a field that is not expected is a difference.
    pub is_exact: bool,
    pub is_ordered: bool,
}

/// Returns the differences line by line, and none if the rows are as expected. Each expected row has its number in the
/// test.
pub fn differences(expected: &[(usize, Json)], got: &[Json], rules: Rules) -> Vec<String> {
    let field_differences = |row: usize, other: usize| {
        let mut found = Vec::new();
        compare("", &expected[row].1, &got[other], rules.is_exact, &mut found);
        found
    };
    let fits = |row: usize, other: usize| field_differences(row, other).is_empty();
    if expected.len() == got.len() && (0..got.len()).all(|row| fits(row, row)) {
        return Vec::new();
    }
    // For each row that came, the index of the expected row that it is paired with.
    let mut partners = vec![None; got.len()];
    let mut missing = Vec::new();
    for row in 0..expected.len() {
        if !pair(row, &fits, &mut partners, &mut vec![false; got.len()]) {
            missing.push(row);
        }
    }
    let mut lines = Vec::new();
    if rules.is_ordered && missing.is_empty() && expected.len() == got.len() {
        let order: Vec<_> = partners.iter().flatten().map(|row| expected[*row].0.to_string()).collect();
        lines.push(format!("the expected rows came in the order {}", order.join(", ")));
    }
    for row in &missing {
        let (number, wanted) = &expected[*row];
        let unpaired = (0..got.len()).filter(|other| partners[*other].is_none() && missing.len() <= MAX_PAIRED);
        let candidates = unpaired.map(|other| (other, field_differences(*row, other)));
        match candidates.min_by_key(|(_, fields)| fields.len()) {
            Some((other, fields)) => {
                partners[other] = Some(*row);
                lines.push(format!("expected row {number} differs from what came:"));
                lines.extend(fields.iter().map(|field| format!("  {field}")));
            }
            None => lines.push(format!("expected row {number} did not come: {wanted}")),
        }
    }
    let extra = got.iter().zip(partners).filter(|(_, partner)| partner.is_none());
    lines.extend(extra.map(|(row, _)| format!("a row came that was not expected: {row}")));
    lines
}

/// Finds a partner for `row`, if need be by moving another's: an expected row that names few fields fits many.
fn pair(row: usize, fits: &impl Fn(usize, usize) -> bool, partners: &mut [Option<usize>], tried: &mut [bool]) -> bool {
    if let Some(free) = (0..partners.len()).find(|other| partners[*other].is_none() && fits(row, *other)) {
        partners[free] = Some(row);
        return true;
    }
    for other in 0..partners.len() {
        if tried[other] || !fits(row, other) {
            continue;
        }
        tried[other] = true;
        if partners[other].is_some_and(|holder| pair(holder, fits, partners, tried)) {
            partners[other] = Some(row);
            return true;
        }
    }
    false
}

fn compare(path: &str, expected: &Json, got: &Json, is_exact: bool, found: &mut Vec<String>) {
    let inner = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    match (expected, got) {
        (Json::Object(wanted), Json::Object(members)) => {
            for (key, wanted) in wanted {
                match got.get(key) {
                    Some(value) => compare(&inner(key), wanted, value, is_exact, found),
                    // A record with no key or header has null for it in an expression too.
                    None if *wanted == Json::Null && (inner(key) == "__key" || path == "__headers") => {}
                    None if inner(key) == "__headers" => compare(key, wanted, &Json::object([]), is_exact, found),
                    None => found.push(format!("{}: expected {wanted}, but there is no such field", inner(key))),
                }
            }
            let is_extra = |key: &str| expected.get(key).is_none() && !(path.is_empty() && METADATA.contains(&key));
            let extra = members.iter().filter(|(key, _)| is_exact && is_extra(key));
            found.extend(extra.map(|(key, value)| format!("{}: expected no such field, got {value}", inner(key))));
        }
        (Json::List(wanted), Json::List(items)) if wanted.len() == items.len() => {
            for ((wanted, item), number) in wanted.iter().zip(items).zip(1..) {
                compare(&format!("{path}[{number}]"), wanted, item, is_exact, found);
            }
        }
        (Json::Number(wanted), Json::Number(number)) if canonical(wanted) == canonical(number) => {}
        (Json::Text(wanted), Json::Number(word)) if wanted == word && NON_FINITE.contains(&word.as_str()) => {}
        _ if expected == got => {}
        _ => found.push(format!("{path}: expected {expected}, got {got}")),
    }
}

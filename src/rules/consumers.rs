//! The rules that a derived schema keeps.

use super::expression::Expression;
use crate::schema::model::Schema;
use crate::schema::rules::{CEL, ENCRYPT, ENCRYPT_PAYLOAD, Mode, Rule, RuleSet};

/// Returns those of a writer's rules that consumers must still run on its records, once they have the `derived` schema.
///
/// `has_ciphertext` says whether the fields that an `ENCRYPT` rule covers there still hold what it encrypted.
pub fn for_consumers(
    rules: &RuleSet,
    writer: &Schema,
    derived: &Schema,
    has_ciphertext: impl Fn(&Rule) -> bool,
) -> RuleSet {
    let is_gone = |path: &[String]| derived.resolve(path).len() < writer.resolve(path).len();
    let is_needed = |rule: &Rule| {
        if rule.is(ENCRYPT) {
            has_ciphertext(rule)
        } else if rule.is(CEL) && rule.is_condition() {
            // A condition on a column that is gone would fail on every record.
            !Expression::of(rule).is_ok_and(|expression| expression.paths().any(is_gone))
        } else {
            !rule.is(ENCRYPT_PAYLOAD)
        }
    };
    rules.retaining(|rule| rule.runs_on(Mode::Read) && is_needed(rule))
}

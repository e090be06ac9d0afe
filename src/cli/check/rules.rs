//! The part of `weir check --online` for the step `rules`.

use crate::document::problem::printable;
use crate::engine::config::InputConfig;
use crate::engine::{RuleNotes, key_refusal};
use crate::registry::Registry;
use crate::schema::dek::{DekQuery, DekVersion};
use crate::schema::rules::Mode;
use crate::schema::{Lookup, LookupResult};

pub(super) const NO_KEY: &str = "correct the rule, its KEK or [registry.kms]";

/// Prints the rules that run on a topic, and returns why any of them cannot run. It registers nothing.
pub(super) async fn check(input: &InputConfig, topic: &str, notes: &RuleNotes, registry: &Registry) -> Vec<String> {
    if notes.names.is_empty() {
        println!("    warning: the latest schema has no rule that runs in this direction");
    } else {
        println!("    runs the rules {}", printable(&notes.names.join(", ")));
    }
    for warning in &notes.warnings {
        println!("    warning: {}", printable(warning));
    }
    let mut problems = Vec::new();
    if let Ok(LookupResult::Found(key)) = registry.fetch(&Lookup::Latest(format!("{topic}-key").into())).await {
        problems.extend(key_refusal(&key, notes.mode));
    }
    let subject = input.subject_strategy.subject(topic, &notes.record_name);
    let version = if notes.mode == Mode::Write { DekVersion::DryRun } else { DekVersion::Numbered(1) };
    for (name, params) in &notes.keys {
        let query = DekQuery { params: params.clone(), subject: subject.as_str().into(), version };
        match registry.fetch(&Lookup::Dek(query)).await {
            Ok(LookupResult::Refused(why)) => problems.push(format!("the rule `{name}` cannot be run: {why}")),
            Err(why) => problems.push(format!("the rule `{name}` cannot be run: {why}")),
            Ok(LookupResult::Unknown) => println!("    the rule `{}` has no DEK for {subject} yet", printable(name)),
            Ok(_) => {}
        }
    }
    problems
}

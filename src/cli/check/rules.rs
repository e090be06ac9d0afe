//! The part of `weir check --online` for the step `rules`.

use std::sync::Arc;

use crate::document::problem::printable;
use crate::engine::config::InputConfig;
use crate::engine::{RuleNotes, key_contract};
use crate::registry::Registry;
use crate::schema::dek::{DekQuery, DekVersion, KeyParams};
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
    let subject = input.subject_strategy.subject(topic, &notes.record_name);
    let keys = notes.keys.iter().map(|(name, params)| (name.as_str(), params));
    let mut problems = check_deks(keys, &subject, notes.mode, registry).await;
    let of_key = check_key(&format!("{topic}-key"), notes.mode, registry).await;
    problems.extend(of_key.iter().map(|problem| format!("in the key, {problem}")));
    problems
}

/// Does the same for the rules of the key's schema.
async fn check_key(subject: &str, mode: Mode, registry: &Registry) -> Vec<String> {
    let Ok(LookupResult::Found(key)) = registry.fetch(&Lookup::Latest(subject.into())).await else { return Vec::new() };
    match key_contract(&key, mode) {
        Ok(Some(contract)) => {
            println!("    runs the key's rules {}", printable(&Vec::from_iter(contract.names()).join(", ")));
            check_deks(contract.keys(), subject, mode, registry).await
        }
        Ok(None) => Vec::new(),
        Err(why) => vec![why],
    }
}

/// Returns why any of these encrypting rules would get no DEK.
async fn check_deks<'a>(
    rules: impl Iterator<Item = (&'a str, &'a Arc<KeyParams>)>,
    subject: &str,
    mode: Mode,
    registry: &Registry,
) -> Vec<String> {
    let mut problems = Vec::new();
    let version = if mode == Mode::Write { DekVersion::DryRun } else { DekVersion::Numbered(1) };
    for (name, params) in rules {
        let query = DekQuery { params: params.clone(), subject: subject.into(), version };
        match registry.fetch(&Lookup::Dek(query)).await {
            Ok(LookupResult::Refused(why)) => problems.push(format!("the rule `{name}` cannot be run: {why}")),
            Err(why) => problems.push(format!("the rule `{name}` cannot be run: {why}")),
            Ok(LookupResult::Unknown) => println!("    the rule `{}` has no DEK for {subject} yet", printable(name)),
            Ok(_) => {}
        }
    }
    problems
}

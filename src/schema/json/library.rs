//! Builds the validators of the `jsonschema` crate.

use jsonschema::{Draft, PatternOptions, Validator};
use serde_json::Value;

use super::graph::Graph;
use super::pattern;

/// The backtracking limit. Only patterns with look-around or back-references backtrack. The others take linear time.
const MAX_BACKTRACKING: usize = 100_000;
const MAX_PATTERN_SIZE: usize = 4 << 20;

pub fn draft(graph: &Graph) -> Draft {
    if graph.is_modern { Draft::Draft201909 } else { Draft::Draft7 }
}

pub fn build(schema: &Value, draft: Draft, checks_formats: bool) -> Result<Validator, String> {
    let patterns = PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKING).size_limit(MAX_PATTERN_SIZE);
    let options = jsonschema::options().offline().with_draft(draft).should_validate_formats(checks_formats);
    options
        .with_pattern_options(patterns)
        .build(schema)
        .map_err(|error| format!("it is not a valid JSON Schema: {error}"))
}

/// Returns a test of whether a key matches a pattern of `patternProperties`. An invalid pattern may mean any key.
pub fn key_matcher(pattern: &str) -> impl Fn(&str) -> bool + use<> {
    let validator = build(&serde_json::json!({ "pattern": pattern::strict(pattern) }), Draft::Draft7, false).ok();
    move |key| validator.as_ref().is_none_or(|validator| validator.is_valid(&key.into()))
}

/// Returns whether a float compares as the library's numbers do, which may be integers of 64 bits.
#[inline]
pub fn is_exact_float(number: f64) -> bool {
    number.abs() < (1_u64 << 53) as f64
}

//! Validation against a schema's text.

use std::sync::{Arc, OnceLock};

use jsonschema::{Draft, PatternOptions, Validator};
use serde_json::Value;

use super::graph::Graph;
use super::{dialects, pattern};

/// The backtracking limit. Only patterns with look-around or back-references backtrack. The others take linear time.
const MAX_BACKTRACKING: usize = 100_000;
const MAX_PATTERN_SIZE: usize = 4 << 20;

/// How many subschemas the validator may be inside at once, so that it fits a thread's stack.
const MAX_STACK_DEPTH: usize = 512;

/// The detail of a schema that has JSON Schema text.
pub struct Document {
    pub(super) graph: Arc<Graph>,
    /// The validator is built on first use: registries hold schemas that break the meta-schema, and most pipelines
    /// never validate.
    validator: OnceLock<Result<Validator, String>>,
}

impl Document {
    pub(super) fn new(graph: Arc<Graph>) -> Self {
        Self { graph, validator: OnceLock::new() }
    }

    pub fn validator(&self) -> Result<&Validator, String> {
        let build = || {
            let options = jsonschema::options()
                .offline()
                .with_draft(if self.graph.is_modern { Draft::Draft201909 } else { Draft::Draft7 })
                .should_validate_formats(self.graph.checks_formats)
                .with_pattern_options(patterns());
            options
                .build(&dialects::strict(&self.graph).to_json())
                .map_err(|error| format!("it is not a valid JSON Schema: {error}"))
        };
        self.validator.get_or_init(build).as_ref().map_err(String::clone)
    }

    /// Returns the deepest nesting of a value that `check` may be given.
    pub fn max_nesting(&self) -> usize {
        MAX_STACK_DEPTH / self.graph.longest_chain.max(1)
    }

    /// Validates a value. The error names a keyword and its location in the schema, and nothing of the value.
    pub fn check(&self, json: &str) -> Result<(), String> {
        let validator = self.validator()?;
        let value: Value = serde_json::from_str(json)
            .map_err(|_| "it nests too deep, or has a number too large, to be validated".to_owned())?;
        if validator.is_valid(&value) {
            return Ok(());
        }
        validator.validate(&value).map_err(|error| {
            format!("it breaks `{}` at #{} of its JSON Schema", error.kind().keyword(), error.schema_path())
        })
    }
}

fn patterns() -> PatternOptions<jsonschema::FancyRegex> {
    PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKING).size_limit(MAX_PATTERN_SIZE)
}

/// Returns a test of whether a key matches a pattern of `patternProperties`. An invalid pattern may mean any key.
pub(super) fn key_matcher(pattern: &str) -> impl Fn(&str) -> bool + use<> {
    let options = jsonschema::options().offline().with_pattern_options(patterns());
    let validator = options.build(&serde_json::json!({ "pattern": pattern::strict(pattern) })).ok();
    move |key| validator.as_ref().is_none_or(|validator| validator.is_valid(&key.into()))
}

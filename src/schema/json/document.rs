//! Validation against a schema's text.

use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use serde_json::Value;

use super::compiled::Compiled;
use super::graph::Graph;
use super::{dialects, library};

/// How many subschemas the validator may be inside at once, so that it fits a thread's stack.
const MAX_STACK_DEPTH: usize = 512;

/// The detail of a schema that has JSON Schema text.
pub struct Document {
    pub(super) graph: Arc<Graph>,
    /// The validators are built on first use: registries hold schemas that break the meta-schema, and most pipelines
    /// never validate.
    validators: OnceLock<Result<(Validator, Compiled), String>>,
}

impl Document {
    pub(super) fn new(graph: Arc<Graph>) -> Self {
        Self { graph, validators: OnceLock::new() }
    }

    fn validators(&self) -> Result<&(Validator, Compiled), String> {
        let build = || {
            let strict = dialects::strict(&self.graph);
            let validator = library::build(&strict.to_json(), library::draft(&strict), strict.checks_formats)?;
            Ok((validator, Compiled::new(&strict)))
        };
        self.validators.get_or_init(build).as_ref().map_err(String::clone)
    }

    pub fn compiled(&self) -> Result<&Compiled, String> {
        Ok(&self.validators()?.1)
    }

    /// Returns the deepest nesting of a value that `check` may be given.
    pub fn max_nesting(&self) -> usize {
        MAX_STACK_DEPTH / self.graph.longest_chain.max(1)
    }

    /// Validates a value with the library. The error names a keyword and its location in the schema, and nothing of the value.
    pub fn check(&self, json: &str) -> Result<(), String> {
        let (validator, _) = self.validators()?;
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

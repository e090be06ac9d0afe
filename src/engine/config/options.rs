//! A pipeline's options, and what all pipelines of a config share.

use std::sync::Arc;

use arrow::datatypes::Fields;

use super::expression::NamedExpr;
use super::formats::{InputConfig, OutputConfig};
use super::table::TableSource;
use crate::engine::errors::OnError;
use crate::framing::Framing;
use crate::kms::Keyring;
use crate::schema::model::Schema;
use crate::schema::rules::NamedRules;

/// The environment that all pipelines of a config share.
#[derive(Clone)]
pub struct Environment {
    pub framing: Framing,
    pub max_nesting: usize,
    /// The keyrings by name. A pipeline holds them, so that data keys outlast the plans that use them.
    pub keyrings: Vec<(String, Arc<Keyring>)>,
    pub rule_sets: Vec<Arc<NamedRules>>,
    /// The tables that steps look up.
    pub tables: Vec<Arc<TableSource>>,
}

impl Environment {
    pub fn table(&self, name: &str) -> Option<&Arc<TableSource>> {
        self.tables.iter().find(|source| source.table.name == name)
    }
}

#[derive(Clone)]
pub struct PipelineOptions {
    pub name: Arc<str>,
    pub input: InputConfig,
    pub output: OutputConfig,
    /// The policy for the output. Each step has its own.
    pub on_error: OnError,
    /// The topic of its dead letters. With one, a bad row comes out as it entered the pipeline.
    pub dead_letter_topic: Option<Arc<str>>,
    pub dead_letter_raw: bool,
    pub drop_tombstones: bool,
    /// Whether rejections are only reported, and every row passes as it came.
    pub observe: bool,
    /// Whether the pipeline is part of the policy, which those behind it may not weaken.
    pub is_policy: bool,
    /// Whether the records are about to be written. Keys must then stay distinct, and ciphertext readable.
    pub is_for_writing: bool,
    /// The schema of input in the format `Rows`.
    pub row_schema: Option<Arc<Schema>>,
    /// Gives each row its timestamp, ahead of the first step that reads the value and in the same scan.
    pub event_time: Option<NamedExpr>,
    /// Has the pipeline give Arrow columns, as a rule in place of an output in a schema of the registry.
    pub projection: Option<Projection>,
}

/// The Arrow columns that a pipeline computes from each row that has passed its steps.
#[derive(Clone, Default)]
pub struct Projection {
    pub columns: Vec<NamedExpr>,
    /// The types that the columns are cast to. With `None`, the pipeline is planned only to learn their types.
    pub types: Option<Fields>,
    /// The columns in which the whole value is encoded too, as an Avro datum with no prefix.
    pub row_columns: Option<Fields>,
    /// Whether the caller keeps the record's key.
    pub keeps_key: bool,
    pub keeps_headers: bool,
    /// Whether the pipeline also writes its output, as it would with no projection.
    pub is_beside_output: bool,
}

impl PipelineOptions {
    /// Returns the options of a pipeline whose records are written to a topic, and which has no special mode.
    pub fn new(name: &str, input: InputConfig, output: OutputConfig, on_error: OnError) -> Self {
        Self {
            name: name.into(),
            input,
            output,
            on_error,
            dead_letter_topic: None,
            dead_letter_raw: false,
            drop_tombstones: false,
            observe: false,
            is_policy: false,
            is_for_writing: true,
            row_schema: None,
            event_time: None,
            projection: None,
        }
    }

    /// Returns whether a projection takes the place of the output.
    pub fn only_projects(&self) -> bool {
        self.projection.as_ref().is_some_and(|projection| !projection.is_beside_output)
    }
}

//! A pipeline's plan for one schema, and how it runs.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::pass::Pass;
use crate::engine::context::ExecContext;
use crate::engine::errors::{OutOfMemory, Reason};
use crate::engine::hiding::leaks;
use crate::engine::output::Output;
use crate::engine::step::ColumnNotes;
use crate::schema::SchemaRef;
use crate::schema::model::Schema;

pub struct Plan {
    pub passes: Vec<Pass>,
    pub output: Output,
    pub notes: PlanNotes,
    /// Whether no step hides a column of the writer. It is worked out only for nested Protobuf messages.
    pub hides_nothing: bool,
}

/// The findings of planning, apart from the passes to run.
#[derive(Default)]
pub struct PlanNotes {
    pub columns: ColumnNotes,
    /// The schema that the steps leave.
    pub schema: Option<Arc<Schema>>,
    /// The step that rejects every record that reaches it, and why.
    pub refusal: Option<(usize, Reason)>,
    /// The types of a projection's columns. They are `None` where each record has its own.
    pub projected: Vec<Option<DataType>>,
    /// The type of the expression that gives rows their timestamps, where that is fixed.
    pub event_time: Option<DataType>,
    /// About how many bytes the expressions keep in memory.
    pub weight: usize,
    /// The steps that change an embedded schema, each with the text that it leaves.
    pub embedded_schemas: Vec<(usize, String)>,
}

impl PlanNotes {
    /// Returns the embedded schema that the steps before this one leave, if they change it.
    pub fn embedded_schema_before(&self, step: usize) -> Option<&str> {
        self.embedded_schemas.iter().rfind(|(own, _)| *own < step).map(|(_, text)| text.as_str())
    }
}

impl Plan {
    /// Makes a plan that no record passes.
    pub fn rejecting(reason: Reason) -> Self {
        Self { passes: Vec::new(), output: Output::Reject(reason), notes: PlanNotes::default(), hides_nothing: false }
    }

    /// Returns about how many bytes it keeps in memory. Each scanner and derived schema is as large as the `writer`.
    pub fn weight(&self, writer: &Schema) -> usize {
        let for_output = if matches!(self.output, Output::Unchanged) { 0 } else { 4 };
        (1 + self.passes.len() + for_output) * writer.weight() + self.notes.weight
    }

    /// Runs the steps and the output. `named` is the schema that the values name, if they name one.
    pub fn run(
        &self,
        context: &mut ExecContext,
        named: Option<SchemaRef>,
        selection: &mut Vec<u32>,
    ) -> Result<(), OutOfMemory> {
        self.run_steps(context, named, selection)?;
        // Keys and headers become columns of the stream.
        if matches!(self.output, Output::Arrow(_)) {
            leaks::reject_among(context, selection)?;
        }
        if selection.is_empty() { Ok(()) } else { self.output.run(context, named, selection) }
    }

    pub fn run_steps(
        &self,
        context: &mut ExecContext,
        named: Option<SchemaRef>,
        selection: &mut Vec<u32>,
    ) -> Result<(), OutOfMemory> {
        for pass in &self.passes {
            if !selection.is_empty() {
                pass.run(context, named, selection)?;
            }
        }
        Ok(())
    }
}

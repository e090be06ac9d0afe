//! A pipeline's plan for one schema, and how it runs.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::pass::Pass;
use super::rules::RuleNotes;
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
    /// The plan for a client with no principal, if rules decrypt and may not do so for it.
    pub for_anonymous: Option<Box<Plan>>,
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
    pub rules: Option<RuleNotes>,
}

impl PlanNotes {
    /// Returns the embedded schema that the steps before this one leave, if they change it.
    pub fn embedded_schema_before(&self, step: usize) -> Option<&str> {
        self.embedded_schemas.iter().rfind(|(own, _)| *own < step).map(|(_, text)| text.as_str())
    }
}

impl Plan {
    pub fn new(passes: Vec<Pass>, output: Output, notes: PlanNotes) -> Self {
        Self { passes, output, notes, hides_nothing: false, for_anonymous: None }
    }

    /// Makes a plan that no record passes.
    pub fn rejecting(reason: Reason) -> Self {
        Self::new(Vec::new(), Output::Reject(reason), PlanNotes::default())
    }

    /// Returns about how many bytes it keeps in memory. Each scanner and derived schema is as large as the `writer`.
    pub fn weight(&self, writer: &Schema) -> usize {
        let for_output = if matches!(self.output, Output::Unchanged) { 0 } else { 4 };
        let for_anonymous = self.for_anonymous.as_ref().map_or(0, |plan| plan.weight(writer));
        (1 + self.passes.len() + for_output) * writer.weight() + self.notes.weight + for_anonymous
    }

    #[inline]
    fn for_client(&self, context: &ExecContext) -> &Self {
        self.for_anonymous.as_deref().filter(|_| context.chain.is_anonymous).unwrap_or(self)
    }

    /// Runs the steps and the output. `named` is the schema that the values name, if they name one.
    pub fn run(
        &self,
        context: &mut ExecContext,
        named: Option<SchemaRef>,
        selection: &mut Vec<u32>,
    ) -> Result<(), OutOfMemory> {
        self.run_steps(context, named, selection)?;
        let output = &self.for_client(context).output;
        // Keys and headers become columns of the stream.
        if matches!(output, Output::Arrow(_)) {
            leaks::reject_among(context, selection)?;
        }
        if selection.is_empty() { Ok(()) } else { output.run(context, named, selection) }
    }

    pub fn run_steps(
        &self,
        context: &mut ExecContext,
        named: Option<SchemaRef>,
        selection: &mut Vec<u32>,
    ) -> Result<(), OutOfMemory> {
        for pass in &self.for_client(context).passes {
            if !selection.is_empty() {
                pass.run(context, named, selection)?;
            }
        }
        Ok(())
    }
}

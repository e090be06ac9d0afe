//! A step that runs a kernel on the columns that its effects name.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;

use super::assign::write_column;
use super::context::StepContext;
use super::kernel::{CheckedOutput, DeclaredOutput, KernelError, KernelOutput, call_kernel};
use super::physical::PhysicalStep;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::expr::{BoundColumn, BoundExpr, bisect_errors};

pub type Kernel = Box<dyn Fn(&RecordBatch, &mut KernelOutput) -> Result<(), ArrowError> + Send + Sync>;

pub struct KernelStep {
    pub kernel: Kernel,
    /// The schema of the kernel's input.
    pub schema: SchemaRef,
    /// Each input column, with its name in messages.
    pub inputs: Vec<(String, BoundExpr)>,
    /// The output columns, in the order in which they must be written.
    pub outputs: Vec<DeclaredOutput>,
    /// The column of the value for each of `outputs`.
    pub columns: Vec<BoundColumn>,
    /// The indexes of the `columns` that the step hides in JSON with no schema.
    pub hidden_free_form: Vec<usize>,
    pub filters: bool,
}

impl PhysicalStep for KernelStep {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        self.reject_absent(context);
        let typed = self.inputs.iter().zip(self.schema.fields());
        let inputs = typed.map(|((name, value), field)| (value, field.data_type(), name.as_str()));
        let input = context.evaluator().evaluate_all(inputs)?;
        let mut size = 0;
        for (range, result) in bisect_errors(&input.columns, input.rows.len(), |columns, rows| self.call(columns, rows))
        {
            let rows = &input.rows[range];
            match result {
                Ok(output) => {
                    let size_of = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(0);
                    size += output.columns.iter().map(size_of).sum::<usize>();
                    OutOfMemory::check(size, context.exec.scope.budget)?;
                    self.apply(context, rows, &output)?;
                }
                Err(error) => {
                    let reason = Reason::error(ErrorClass::Custom, format!("the step has failed: {error}"));
                    context.exec.reject_all(rows, context.step, &reason);
                }
            }
        }
        Ok(())
    }
}

impl KernelStep {
    /// Rejects JSON with no schema that lacks a column to hide. The secret may be there under another name.
    fn reject_absent(&self, context: &mut StepContext) {
        let selection = context.selection;
        let step = context.step;
        for column in self.hidden_free_form.iter().map(|index| &self.columns[*index]) {
            let (scan, exec) = context.scan();
            for row in selection.iter().filter(|row| scan.is_absent(column.selector, **row)) {
                let message = format!("the value has no `{}` to hide", column.name);
                exec.reject(*row, step, Reason::error(ErrorClass::Schema, message));
            }
        }
    }

    fn call(&self, columns: &[ArrayRef], rows: usize) -> Result<CheckedOutput, KernelError> {
        let output = call_kernel(&self.kernel, &self.schema, columns.to_vec(), rows, &self.outputs)?;
        if output.selection.is_some() && !self.filters {
            return Err(KernelError::UndeclaredFilter);
        }
        Ok(output)
    }

    fn apply(&self, context: &mut StepContext, rows: &[u32], output: &CheckedOutput) -> Result<(), OutOfMemory> {
        for (index, row) in rows.iter().enumerate() {
            if let Some(message) = output.errors[index] {
                context.reject(*row, Reason::error(ErrorClass::Custom, message));
            } else if !output.is_kept(index) {
                context.reject(*row, Reason::Dropped);
            }
        }
        // A rejected row's value may not fit its column. The row keeps its first rejection all the same.
        for (column, values) in self.columns.iter().zip(&output.columns) {
            write_column(context, column, rows, values)?;
        }
        Ok(())
    }
}

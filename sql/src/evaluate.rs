//! Evaluates a planned expression.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::concat;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use datafusion_common::{DataFusionError, Result};
use datafusion_physical_expr::PhysicalExpr;

use crate::comparison::Comparison;
use crate::kernel::strict_cast;
use crate::{budget, numbers};

/// The most rows to evaluate in one call, if records bring the regular expressions.
const PATTERNS_AT_ONCE: usize = 4;

/// Why a row could not be evaluated. Arrow's own messages quote values, so they stay here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EvaluationError {
    DivisionByZero,
    Overflow,
    Cast,
    /// One row needs more memory than any may have.
    TooLarge,
    LongPattern,
    NotJson,
    /// A condition is null, and reads a key that an object or each item of a list lacks.
    AbsentKey,
    /// The rows together need more than the budget. No row is wrong by itself.
    OverBudget,
    Other,
}

impl std::error::Error for EvaluationError {}

impl std::fmt::Display for EvaluationError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::DivisionByZero => "division by zero",
            Self::Overflow => "a number overflows",
            Self::Cast => "a value cannot be converted",
            Self::TooLarge => "a function's result would be over 16 MiB",
            Self::LongPattern => "a pattern that the record brings is over 2 KiB",
            Self::NotJson => "a text is not valid JSON",
            Self::AbsentKey => {
                "it is neither true nor false, as the record lacks a key that it reads; \
                 write (…) IS TRUE to drop such records, or (…) IS NOT FALSE to keep them"
            }
            Self::OverBudget => "the results take more memory than there is",
            Self::Other => "a function refuses its argument",
        })
    }
}

impl From<EvaluationError> for DataFusionError {
    fn from(error: EvaluationError) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for EvaluationError {
    fn from(error: DataFusionError) -> Self {
        let error = match error.find_root() {
            DataFusionError::ArrowError(error, _) => error,
            DataFusionError::External(own) => return own.downcast_ref().copied().unwrap_or(Self::Other),
            _ => return Self::Other,
        };
        match **error {
            ArrowError::DivideByZero => Self::DivisionByZero,
            ArrowError::ArithmeticOverflow(_) => Self::Overflow,
            ArrowError::CastError(_) | ArrowError::ParseError(_) => Self::Cast,
            _ => Self::Other,
        }
    }
}

/// An expression that is planned for the types of its inputs.
#[derive(Debug)]
pub struct Compiled {
    pub(crate) physical: Arc<dyn PhysicalExpr>,
    pub(crate) schema: SchemaRef,
    pub(crate) data_type: DataType,
    pub(crate) comparison: Option<Comparison>,
    /// The stack that its evaluation needs, if that may be more than a thread has.
    pub(crate) stack: Option<usize>,
    /// The size of its largest constant, of which each row may get a copy.
    pub(crate) largest_constant: usize,
    /// Whether records bring its regular expressions. Each can take 10 MB, and all are kept until a call ends.
    pub(crate) compiles_patterns: bool,
    /// The plan in microseconds, for rows that this one fails on.
    pub(crate) coarse: Option<Box<Compiled>>,
    /// Whether it is such a plan, and so is given inputs in a finer unit.
    pub(crate) casts_inputs: bool,
    /// Whether it makes a number of nanoseconds, or names that unit.
    pub(crate) counts_nanoseconds: bool,
    /// The estimated bytes that it takes itself.
    pub(crate) size: usize,
}

impl Compiled {
    #[inline]
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// Returns the estimated bytes that the plan takes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Evaluates `rows` rows, given an array for each input. One failing row fails them all.
    /// What its functions make beyond their arguments is taken off the `budget`, unless it fails.
    // Inlined, since this crate is not optimised.
    #[inline]
    pub fn evaluate(&self, inputs: &[ArrayRef], rows: usize, budget: &mut usize) -> Result<ArrayRef, EvaluationError> {
        match (self.evaluate_as_planned(inputs, rows, budget), &self.coarse) {
            (Err(_), Some(coarse)) if rows == 1 || !self.takes(inputs) => {
                coarse.evaluate_as_planned(inputs, rows, budget)
            }
            (result, _) => result,
        }
    }

    /// Returns whether `inputs` have the types that this plan was made for.
    fn takes(&self, inputs: &[ArrayRef]) -> bool {
        inputs.iter().zip(self.schema.fields()).all(|(input, field)| input.data_type() == field.data_type())
    }

    #[inline]
    fn evaluate_as_planned(
        &self,
        inputs: &[ArrayRef],
        rows: usize,
        budget: &mut usize,
    ) -> Result<ArrayRef, EvaluationError> {
        let cast_inputs;
        let mut inputs = inputs;
        if self.casts_inputs {
            let fields = self.schema.fields().iter();
            let each = inputs.iter().zip(fields).map(|(input, field)| strict_cast(input, field.data_type()));
            cast_inputs = each.collect::<Result<Vec<_>>>()?;
            inputs = &cast_inputs;
        }
        let evaluate = || match (&self.comparison, self.stack) {
            (Some(comparison), _) => Ok(comparison.evaluate(inputs)?),
            (None, Some(stack)) => stacker::maybe_grow(stack, stack, || self.evaluate_in_parts(inputs, rows)),
            (None, None) => self.evaluate_in_parts(inputs, rows),
        };
        let mut left = budget.checked_sub(self.largest_constant * rows).ok_or(EvaluationError::OverBudget)?;
        // Some functions panic on extreme arguments, and the arguments come from the network.
        let result = budget::within(&mut left, || catch_unwind(AssertUnwindSafe(evaluate)));
        let values = result.map_err(|_| EvaluationError::Other)??;
        *budget = left;
        Ok(values)
    }

    #[inline]
    fn evaluate_in_parts(&self, inputs: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let all = batch(self.schema.clone(), inputs.iter().map(numbers::one_nan).collect(), rows)?;
        let evaluate = |part: &RecordBatch| self.physical.evaluate(part)?.into_array(part.num_rows());
        if !self.compiles_patterns || rows <= PATTERNS_AT_ONCE {
            return evaluate(&all);
        }
        let parts =
            (0..rows).step_by(PATTERNS_AT_ONCE).map(|start| all.slice(start, PATTERNS_AT_ONCE.min(rows - start)));
        let results = parts.map(|part| evaluate(&part)).collect::<Result<Vec<_>>>()?;
        Ok(concat(&Vec::from_iter(results.iter().map(AsRef::as_ref)))?)
    }
}

#[inline]
pub fn batch(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

//! Evaluates expressions on a selection of rows, so that a failure costs only its own row.

use std::borrow::Cow;
use std::collections::BTreeMap;

use arrow::array::{ArrayRef, UInt32Array, new_empty_array};
use arrow::datatypes::DataType;
use smallvec::SmallVec;
use weir_sql::{Compiled, EvaluationError};

use super::bisect::bisect_errors;
use super::bound::BoundExpr;
use super::inputs;
use crate::codec::{DynamicColumn, Scan};
use crate::engine::adapt::checked_cast;
use crate::engine::context::ExecContext;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::record::Projected;

/// The type that a result is cast to.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Type(&'a DataType),
    /// Bytes if it is bytes, else text.
    Header,
    Unchanged,
}

/// Sets of rows, each with an array that has a value for every row.
pub type Evaluated<'s> = SmallVec<[(Cow<'s, [u32]>, ArrayRef); 1]>;

/// One item for each input of an expression.
type Inputs<T> = SmallVec<[T; 2]>;

/// Evaluates the expressions of one step.
pub struct Evaluator<'e, 's, 'r, 'a> {
    pub context: &'e mut ExecContext<'r, 'a>,
    pub step: usize,
    pub selection: &'s [u32],
    pub scan: Option<&'e dyn Scan>,
    /// How many bytes the step's expressions may still make beyond their inputs.
    pub budget: &'e mut usize,
}

enum ComputeError {
    Evaluation(EvaluationError),
    Cast,
}

impl<'s> Evaluator<'_, 's, '_, '_> {
    /// Evaluates an expression. Rows on which it fails are rejected, and are in no part of the result.
    /// `name` is for messages.
    pub fn evaluate(&mut self, value: &BoundExpr, target: Target, name: &str) -> Result<Evaluated<'s>, OutOfMemory> {
        let mut evaluated = Evaluated::new();
        let mut columns = Inputs::new();
        for source in &value.sources {
            match inputs::build(source, self.context, self.step, self.scan, self.selection)? {
                Some(column) => columns.push(column),
                None => return Ok(evaluated),
            }
        }
        for (rows, arrays) in by_signature(columns, self.selection) {
            let types = || arrays.iter().map(|array| array.data_type().clone()).collect();
            if let Some(compiled) = value.compiled() {
                self.compute(compiled, rows, &arrays, target, name, &mut evaluated)?;
            } else if let Some(compiled) = value.compiled_for(types()) {
                self.compute(&compiled, rows, &arrays, target, name, &mut evaluated)?;
            } else {
                // The planner's own message would quote the keys of the record's objects.
                let message = format!("{name} cannot be computed from values of the types that this record has");
                self.context.reject_all(&rows, self.step, &Reason::error(ErrorClass::Expression, message));
            }
        }
        Ok(evaluated)
    }

    /// Evaluates several named expressions into one array each, for the rows on which none of them fails.
    pub fn evaluate_all<'v>(
        &mut self,
        values: impl Iterator<Item = (&'v BoundExpr, &'v DataType, &'v str)>,
    ) -> Result<Projected, OutOfMemory> {
        let mut evaluated = Vec::new();
        for (value, data_type, name) in values {
            evaluated.push((self.evaluate(value, Target::Type(data_type), name)?, data_type));
        }
        let mut rows = self.selection.to_vec();
        self.context.narrow(&mut rows);
        let mut columns = Vec::with_capacity(evaluated.len());
        for (parts, data_type) in evaluated {
            if let [(own, array)] = &parts[..]
                && own.len() == rows.len()
            {
                columns.push(array.clone());
                continue;
            }
            let parts =
                parts.into_iter().map(|(own, array)| Projected { rows: own.into_owned(), columns: vec![array] });
            let mut merged = Projected::merge(parts.collect(), |row| !self.context.is_rejected(row))?;
            columns.push(merged.columns.pop().unwrap_or_else(|| new_empty_array(data_type)));
        }
        Ok(Projected { rows, columns })
    }

    fn compute(
        &mut self,
        compiled: &Compiled,
        rows: Cow<'s, [u32]>,
        inputs: &[ArrayRef],
        target: Target,
        name: &str,
        evaluated: &mut Evaluated<'s>,
    ) -> Result<(), OutOfMemory> {
        let target = match target {
            Target::Type(data_type) => data_type,
            Target::Header if compiled.data_type().is_binary() => &DataType::Binary,
            Target::Header => &DataType::Utf8,
            Target::Unchanged => compiled.data_type(),
        };
        let compute = |inputs: &[ArrayRef], rows| {
            let values = compiled.evaluate(inputs, rows, self.budget).map_err(ComputeError::Evaluation)?;
            checked_cast(values, target).ok_or(ComputeError::Cast)
        };
        for (range, result) in bisect_errors(inputs, rows.len(), compute) {
            let message = match result {
                Ok(values) => {
                    let own = match &rows {
                        Cow::Borrowed(rows) => Cow::Borrowed(&rows[range]),
                        Cow::Owned(rows) => Cow::Owned(rows[range].to_vec()),
                    };
                    evaluated.push((own, values));
                    continue;
                }
                Err(ComputeError::Evaluation(EvaluationError::OverBudget)) => return Err(OutOfMemory),
                Err(ComputeError::Evaluation(error)) => format!("{name} cannot be computed: {error}"),
                Err(ComputeError::Cast) if target.is_nested() => {
                    format!("the new value of {name} does not fit its type")
                }
                Err(ComputeError::Cast) => format!("the new value of {name} does not fit its type, {target}"),
            };
            self.context.reject(rows[range.start], self.step, Reason::error(ErrorClass::Expression, message));
        }
        Ok(())
    }
}

/// Rows within which each input has one type, and those inputs.
type Uniform<'s> = (Cow<'s, [u32]>, Inputs<ArrayRef>);

/// For each input, the index of one of its arrays.
type Signature = SmallVec<[usize; 4]>;

/// Some rows, and for each input the indexes of their values in its array.
type Gathered = (Vec<u32>, Vec<Vec<u32>>);

/// Splits rows by the types of their inputs.
fn by_signature(mut inputs: Inputs<DynamicColumn>, rows: &[u32]) -> SmallVec<[Uniform<'_>; 1]> {
    if inputs.iter().all(|input| input.arrays.len() == 1) {
        return [(rows.into(), inputs.iter_mut().filter_map(|input| input.arrays.pop()).collect())].into();
    }
    let mut sets: BTreeMap<Signature, Gathered> = BTreeMap::new();
    let mut taken: Vec<_> = inputs.iter().map(|input| vec![0; input.arrays.len()]).collect();
    for (index, row) in rows.iter().enumerate() {
        let picks = || inputs.iter().map(|input| input.array_indexes.get(index).map_or(0, |pick| *pick as usize));
        let (rows, indexes) =
            sets.entry(picks().collect()).or_insert_with(|| (Vec::new(), vec![Vec::new(); inputs.len()]));
        rows.push(*row);
        for ((pick, indexes), taken) in picks().zip(indexes).zip(&mut taken) {
            indexes.push(taken[pick]);
            taken[pick] += 1;
        }
    }
    let gather = |(signature, (rows, indexes)): (Signature, Gathered)| {
        let arrays = inputs.iter().zip(signature).zip(indexes).map(|((input, pick), indexes)| {
            arrow::compute::take(&input.arrays[pick], &UInt32Array::from(indexes), None)
                .expect("a part of an array is no larger than the whole")
        });
        (rows.into(), arrays.collect())
    };
    sets.into_iter().map(gather).collect()
}

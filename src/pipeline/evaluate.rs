//! Evaluates an expression on the rows that are alive, so that a failure costs only its own row.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::DataType;
use smallvec::SmallVec;
use weir_sql::{Compiled, EvaluationError, Expression, Numbers};

use super::bind::Source;
use super::cache::Cache;
use super::inputs;
use super::outcome::{ErrorClass, Exit};
use super::run::Run;
use crate::codec::{DynamicColumn, Scan};
use crate::operator::{by_rows, fit};

/// A result is held as an array, as a new value, and in its record.
const COPIES: usize = 3;

/// An expression, and where its inputs come from.
pub struct Bound {
    pub sources: Vec<Source>,
    typing: Typing,
}

enum Typing {
    Known(Compiled),
    /// Free-form JSON and decoded keys have the types that each record gives them.
    PerRow(Box<Planner>),
}

struct Planner {
    expression: Expression,
    inner: Vec<usize>,
    numbers: Numbers,
    plans: Cache<Vec<DataType>, Option<Arc<Compiled>>>,
}

/// What a result is converted to.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Type(&'a DataType),
    /// Bytes if it is bytes, else text.
    Header,
    AsItIs,
}

/// Sets of rows, with a value for each row.
pub type Evaluated<'r> = SmallVec<[(Cow<'r, [u32]>, ArrayRef); 1]>;

/// One for each input of an expression.
type Inputs<T> = SmallVec<[T; 2]>;

impl Bound {
    /// Each input with the number of its path's last parts that lie inside its column.
    pub fn new(expression: &Expression, inputs: Vec<(Source, usize)>, wants_exact: bool) -> Result<Self, String> {
        let types =
            inputs.iter().map(|(source, inner)| Some((source.data_type()?, *inner))).collect::<Option<Vec<_>>>();
        let (sources, inner): (Vec<_>, _) = inputs.into_iter().unzip();
        let is_free_form = |source: &Source| source.column().is_some_and(|column| column.data_type.is_none());
        let numbers = Numbers { wants_exact, are_untyped: sources.iter().any(is_free_form) };
        let typing = match types {
            Some(types) => Typing::Known(expression.compile(&types, numbers).map_err(|error| error.to_string())?),
            None => Typing::PerRow(Box::new(Planner {
                expression: expression.clone(),
                inner,
                numbers,
                plans: Cache::new(),
            })),
        };
        Ok(Self { sources, typing })
    }

    /// `None` if it differs from row to row.
    pub fn data_type(&self) -> Option<&DataType> {
        if let Typing::Known(compiled) = &self.typing { Some(compiled.data_type()) } else { None }
    }

    /// About the bytes that it keeps in memory.
    pub fn weight(&self) -> usize {
        if let Typing::Known(compiled) = &self.typing { compiled.size() } else { 0 }
    }

    /// The type that it has whatever the types of its inputs, as a cast has.
    pub fn fixed_type(&self) -> Option<DataType> {
        let types = self.sources.iter().map(|source| source.data_type().unwrap_or(DataType::Null));
        let guessed = || Some(self.planned_for(types.collect())?.data_type().clone()).filter(|ty| !ty.is_null());
        self.data_type().cloned().or_else(guessed)
    }

    fn planned_for(&self, types: Vec<DataType>) -> Option<Arc<Compiled>> {
        let Typing::PerRow(planner) = &self.typing else { return None };
        let Planner { expression, inner, numbers, plans } = &**planner;
        plans.get_with(&types, || {
            let columns: Vec<_> = types.iter().cloned().zip(inner.iter().copied()).collect();
            let compiled = expression.compile(&columns, *numbers).ok().map(Arc::new);
            let own = compiled.as_ref().map_or(0, |compiled| compiled.size());
            (compiled, own + types.iter().map(DataType::size).sum::<usize>())
        })
    }
}

/// One step at work on the rows that reach it.
pub struct Stage<'s, 'r, 'a> {
    pub run: &'s mut Run<'r, 'a>,
    pub step: usize,
    pub alive: &'s [u32],
    /// What its expressions may still make beyond their inputs.
    budget: usize,
}

impl<'s, 'r, 'a> Stage<'s, 'r, 'a> {
    pub fn new(run: &'s mut Run<'r, 'a>, step: usize, alive: &'s [u32]) -> Self {
        Self { budget: run.room / COPIES, run, step, alive }
    }

    /// Rows on which it fails leave, and are in no part of the result. `name` is for messages.
    pub fn evaluate(&mut self, value: &Bound, scan: Option<&dyn Scan>, target: Target, name: &str) -> Evaluated<'s> {
        let inputs = value.sources.iter().map(|source| inputs::build(source, self.run, self.step, scan, self.alive));
        let mut evaluated = Evaluated::new();
        let Some(inputs) = inputs.collect::<Option<Inputs<_>>>() else { return evaluated };
        for (rows, arrays) in by_signature(inputs, self.alive) {
            let planned = match &value.typing {
                Typing::Known(_) => None,
                Typing::PerRow(_) => value.planned_for(arrays.iter().map(|array| array.data_type().clone()).collect()),
            };
            match (&value.typing, planned.as_deref()) {
                (Typing::Known(compiled), _) | (_, Some(compiled)) => {
                    self.compute(compiled, rows, &arrays, target, name, &mut evaluated);
                }
                // The planner's own message would quote the keys of the record's objects.
                _ => {
                    let message = format!("{name} cannot be computed from values of the types that this record has");
                    self.run.leave_all(&rows, self.step, &Exit::bad(ErrorClass::Expression, message));
                }
            }
        }
        evaluated
    }

    fn compute(
        &mut self,
        compiled: &Compiled,
        rows: Cow<'s, [u32]>,
        inputs: &[ArrayRef],
        target: Target,
        name: &str,
        evaluated: &mut Evaluated<'s>,
    ) {
        let target = match target {
            Target::Type(data_type) => data_type,
            Target::Header if compiled.data_type().is_binary() => &DataType::Binary,
            Target::Header => &DataType::Utf8,
            Target::AsItIs => compiled.data_type(),
        };
        let compute = |inputs: &[ArrayRef], rows| {
            fit(compiled.evaluate(inputs, rows, &mut self.budget).map_err(Some)?, target).ok_or(None::<EvaluationError>)
        };
        for (places, result) in by_rows(inputs, rows.len(), compute) {
            let message = match (result, &rows) {
                (Ok(values), Cow::Borrowed(rows)) => {
                    evaluated.push((rows[places].into(), values));
                    continue;
                }
                (Ok(values), Cow::Owned(rows)) => {
                    evaluated.push((rows[places].to_vec().into(), values));
                    continue;
                }
                (Err(Some(error @ EvaluationError::OverBudget)), _) => {
                    self.run.is_cramped = true;
                    error.to_string()
                }
                (Err(Some(error)), _) => format!("{name} cannot be computed: {error}"),
                (Err(None), _) if target.is_nested() => format!("the new value of {name} does not fit its type"),
                (Err(None), _) => format!("the new value of {name} does not fit its type, {target}"),
            };
            self.run.leave(rows[places.start], self.step, Exit::bad(ErrorClass::Expression, message));
        }
    }
}

/// Rows within which each input has one type, and those inputs.
type Alike<'r> = (Cow<'r, [u32]>, Inputs<ArrayRef>);

/// For each input, which of its arrays.
type Signature = SmallVec<[usize; 4]>;

/// Some rows, and for each input their indexes in its array.
type Picked = (Vec<u32>, Vec<Vec<u32>>);

fn by_signature(mut inputs: Inputs<DynamicColumn>, rows: &[u32]) -> SmallVec<[Alike<'_>; 1]> {
    if inputs.iter().all(|input| input.arrays.len() == 1) {
        return [(rows.into(), inputs.iter_mut().filter_map(|input| input.arrays.pop()).collect())].into();
    }
    let mut sets: BTreeMap<Signature, Picked> = BTreeMap::new();
    let mut taken: Vec<_> = inputs.iter().map(|input| vec![0; input.arrays.len()]).collect();
    for (place, row) in rows.iter().enumerate() {
        let picks = || inputs.iter().map(|input| input.picks.get(place).map_or(0, |pick| *pick as usize));
        let (rows, indexes) =
            sets.entry(picks().collect()).or_insert_with(|| (Vec::new(), vec![Vec::new(); inputs.len()]));
        rows.push(*row);
        for ((pick, indexes), taken) in picks().zip(indexes).zip(&mut taken) {
            indexes.push(taken[pick]);
            taken[pick] += 1;
        }
    }
    let gather = |(signature, (rows, indexes)): (Signature, Picked)| {
        let arrays = inputs.iter().zip(signature).zip(indexes).map(|((input, pick), indexes)| {
            arrow::compute::take(&input.arrays[pick], &UInt32Array::from(indexes), None)
                .expect("a part of an array is no larger than the whole")
        });
        (rows.into(), arrays.collect())
    };
    sets.into_iter().map(gather).collect()
}

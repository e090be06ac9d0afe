//! An expression that is bound to its inputs.

use std::sync::Arc;

use arrow::datatypes::DataType;
use weir_sql::{Compiled, Expression, Numbers, TimeViews};

use super::error::PlanError;
use super::source::{BoundColumn, Source};
use crate::engine::context::Cache;

pub struct BoundExpr {
    pub sources: Vec<Source>,
    typing: Typing,
}

enum Typing {
    Known(Compiled),
    /// Free-form JSON, decoded keys and some of Connect's decimals have the types that each record gives them.
    PerRow(Box<PerRow>),
}

struct PerRow {
    expression: Expression,
    /// For each input, how many of its path's last parts lie inside its column.
    inner: Vec<usize>,
    numbers: Numbers,
    compiled: Cache<Vec<DataType>, Option<Arc<Compiled>>>,
}

impl BoundExpr {
    /// Takes each input with the number of its path's last parts that lie inside its column.
    pub fn new(
        expression: &Expression,
        inputs: Vec<(Source, usize)>,
        target: Option<&DataType>,
    ) -> Result<Self, PlanError> {
        let types: Option<Vec<_>> = inputs.iter().map(|(source, inner)| Some((source.data_type()?, *inner))).collect();
        let (sources, inner): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
        let is_free_form = |source: &Source| source.column().is_some_and(BoundColumn::is_free_form);
        let wants_exact = target.is_some_and(|target| target.is_integer() || target.is_decimal());
        let numbers = Numbers { wants_exact, are_untyped: sources.iter().any(is_free_form) };
        let views = sources.iter().map(Source::time_view).collect();
        let expression = expression
            .with_time_views(TimeViews { inputs: views, wants_time: target.is_some_and(DataType::is_temporal) });
        let typing = match types {
            Some(types) => Typing::Known(expression.compile(&types, numbers).map_err(|error| error.to_string())?),
            None => {
                let common = sources.iter().zip(&inner).map(|(source, inner)| Some((source.common_type()?, *inner)));
                // A mistake shows now, and not in each record.
                if let Some(common) = common.collect::<Option<Vec<_>>>() {
                    expression.compile(&common, numbers).map_err(|error| error.to_string())?;
                }
                Typing::PerRow(Box::new(PerRow { expression, inner, numbers, compiled: Cache::new() }))
            }
        };
        Ok(Self { sources, typing })
    }

    /// Returns the compiled expression, unless the types of its inputs differ from row to row.
    #[inline]
    pub fn compiled(&self) -> Option<&Compiled> {
        if let Typing::Known(compiled) = &self.typing { Some(compiled) } else { None }
    }

    /// Compiles an expression whose inputs differ from row to row for inputs of these types, if they fit.
    pub fn compiled_for(&self, types: Vec<DataType>) -> Option<Arc<Compiled>> {
        let Typing::PerRow(per_row) = &self.typing else { return None };
        per_row.compiled.get_with(&types, || {
            let columns: Vec<_> = types.iter().cloned().zip(per_row.inner.iter().copied()).collect();
            let compiled = per_row.expression.compile(&columns, per_row.numbers).ok().map(Arc::new);
            let own = compiled.as_ref().map_or(0, |compiled| compiled.size());
            (compiled, own + types.iter().map(DataType::size).sum::<usize>())
        })
    }

    /// Returns the result's type, or `None` if it may differ from row to row.
    pub fn data_type(&self) -> Option<&DataType> {
        self.compiled().map(Compiled::data_type)
    }

    /// Returns the type that the result has whatever the types of the inputs, as that of a cast has.
    pub fn fixed_type(&self) -> Option<DataType> {
        if let Some(known) = self.data_type() {
            return Some(known.clone());
        }
        let types = self.sources.iter().map(|source| source.common_type().unwrap_or(DataType::Null));
        Some(self.compiled_for(types.collect())?.data_type().clone()).filter(|data_type| !data_type.is_null())
    }

    /// Returns about how many bytes it keeps in memory.
    pub fn weight(&self) -> usize {
        self.compiled().map_or(0, Compiled::size)
    }
}

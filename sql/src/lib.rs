//! Turns SQL expressions into DataFusion physical expressions, for weir alone.
//!
//! DataFusion's planner is generic, so it is compiled in whichever crate calls it. Behind this
//! crate's plain interface it is compiled once, and not with every change to weir.

mod aggregate;
mod budget;
mod catalog;
mod comparison;
mod compile;
mod disclosure;
mod evaluate;
mod functions;
mod intervals;
mod kernel;
mod lambdas;
mod listing;
mod marks;
mod numbers;
mod operands;
mod parse;
mod patterns;
mod syntax;
mod time_views;
mod times;

#[cfg(test)]
mod tests;

pub use aggregate::{AggregateCall, AggregateExpression, OrderTerm};
pub use compile::Numbers;
pub use datafusion_common::float_semantics::normalize_floats;
pub use disclosure::{Disclosure, Extent};
pub use evaluate::{Compiled, EvaluationError};
pub use listing::{ListedFunction, list_functions};
pub use marks::{JSON_TEXT, Mark};
pub use numbers::one_nan;
pub use parse::{Expression, Input, Usage};
pub use time_views::TimeViews;

/// Why an expression does not parse or plan. It never quotes a record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SqlError(String);

impl std::fmt::Display for SqlError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for SqlError {}

impl From<datafusion_common::DataFusionError> for SqlError {
    fn from(error: datafusion_common::DataFusionError) -> Self {
        use datafusion_common::DataFusionError::SQL;
        let message = match error.find_root() {
            SQL(error, _) => error.to_string().replace("sql parser error: ", ""),
            other => other.message().into_owned(),
        };
        Self(message.lines().next().unwrap_or_default().to_owned())
    }
}

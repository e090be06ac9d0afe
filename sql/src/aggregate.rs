//! Takes a call of an aggregate function apart. weir accumulates by itself, so only the argument is planned.

use datafusion_sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments};

use crate::{Expression, SqlError, syntax};

pub struct AggregateCall {
    /// The function's name, in lower case.
    pub function: String,
    /// The argument, which is null for the rows that do not count. For `count`, it is true for all others.
    pub argument: Expression,
}

impl AggregateCall {
    pub fn parse(sql: &str) -> Result<Self, SqlError> {
        syntax::with_deep_stack(|| Self::take_apart(sql))
    }

    fn take_apart(sql: &str) -> Result<Self, SqlError> {
        let refuse = |reason: &str| Err(SqlError(reason.to_owned()));
        let Expr::Function(call) = syntax::parse(sql, |_| Ok(()))?.expr else {
            return refuse("an aggregate must be one call, such as sum(amount)");
        };
        let function = call.name.to_string().to_lowercase();
        let FunctionArguments::List(list) = &call.args else { return refuse("the aggregate has no argument") };
        if list.duplicate_treatment.is_some() || !list.clauses.is_empty() || call.over.is_some() {
            return refuse("DISTINCT, ORDER BY and OVER need state that grows with the rows");
        }
        let argument = match &list.args[..] {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if function == "count" => "true".to_owned(),
            [FunctionArg::Unnamed(FunctionArgExpr::Expr(value))] if function == "count" => {
                format!("CASE WHEN ({value}) IS NOT NULL THEN true END")
            }
            [FunctionArg::Unnamed(FunctionArgExpr::Expr(value))] => value.to_string(),
            _ => return refuse("an aggregate takes one argument"),
        };
        let argument = call.filter.map_or(argument.clone(), |filter| format!("CASE WHEN {filter} THEN {argument} END"));
        Ok(Self { function, argument: Expression::parse(&argument)? })
    }
}

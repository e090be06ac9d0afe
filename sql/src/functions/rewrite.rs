//! Rewrites what DataFusion lacks in terms of what the catalog has.
//!
//! It runs before anything else looks at an expression, so the limits, the check on hiding and volatility all see
//! what is computed, whatever name it was called by.

use arrow::array::timezone::Tz;
use datafusion_sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgOperator, FunctionArgumentClause, FunctionArguments,
};

use super::lambda_calls::LambdaFunction;
use super::shorthands::{SHORTHANDS, Shorthand};
use super::{calendar, operators, template};
use crate::SqlError;

/// Rewrites the outermost operation of `expr`.
pub fn rewrite(expr: &mut Expr) -> Result<(), SqlError> {
    let Expr::Function(call) = expr else { return operators::rewrite(expr) };
    let name = call.name.to_string().to_lowercase();
    let FunctionArguments::List(list) = &mut call.args else { return Ok(()) };
    if let Some(function) = LambdaFunction::named(&name) {
        if let Some(rewritten) = function.rewrite(&name, &mut list.args)? {
            *expr = rewritten;
        }
    } else if name == "from_unixtime"
        && let [
            FunctionArg::Unnamed(FunctionArgExpr::Expr(seconds)),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(other)),
        ] = &mut list.args[..]
        && is_date_pattern(other)
    {
        *expr =
            template::fill("date_format(from_unixtime($1), $2)", vec![template::take(seconds), template::take(other)])?;
    } else if SHORTHANDS.iter().any(|shorthand| shorthand.is_named(&name)) {
        *expr = expand(&name, call)?;
    }
    Ok(())
}

/// Returns whether an argument is text that names no time zone. DataFusion takes a zone where Spark takes a pattern.
fn is_date_pattern(argument: &Expr) -> bool {
    let Expr::Value(literal) = argument else { return false };
    literal.value.clone().into_string().is_some_and(|text| text.parse::<Tz>().is_err())
}

fn expand(name: &str, call: &mut Function) -> Result<Expr, SqlError> {
    let forms = || SHORTHANDS.iter().filter(|shorthand| shorthand.is_named(name));
    let misuse = || {
        let usages = Vec::from_iter(forms().map(|form| format!("{name}({})", form.parameters)));
        SqlError(format!("`{name}` is called as {}", usages.join(" or ")))
    };
    let is_plain = call.filter.is_none() && call.over.is_none() && call.within_group.is_empty();
    let list = match &mut call.args {
        FunctionArguments::List(list) if is_plain && list.duplicate_treatment.is_none() => list,
        _ => return Err(misuse()),
    };
    let mut arguments = Vec::new();
    for argument in list.args.drain(..) {
        match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => arguments.push(value),
            FunctionArg::Named {
                name: key,
                arg: FunctionArgExpr::Expr(value),
                operator: FunctionArgOperator::Value,
            } if name == "json_object" => {
                arguments.extend([template::text(&key.value), value]);
            }
            _ => return Err(misuse()),
        }
    }
    let Shorthand { parameters, sql, .. } = forms().find(|form| form.takes(arguments.len())).ok_or_else(misuse)?;
    if parameters.starts_with("unit")
        && let Expr::Identifier(word) = &arguments[0]
        && word.quote_style.is_none()
        && calendar::Unit::parse(&word.value).is_ok()
    {
        arguments[0] = template::text(&word.value);
    }
    let expanded = template::fill(sql, arguments)?;
    match &list.clauses[..] {
        [] => Ok(expanded),
        [FunctionArgumentClause::JsonReturningClause(returning)] => {
            template::fill(&format!("CAST($1 AS {})", returning.data_type), vec![expanded])
        }
        _ => Err(misuse()),
    }
}

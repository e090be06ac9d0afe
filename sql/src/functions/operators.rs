//! Rewrites the operators that DataFusion parses but cannot compute: those of JSON, and `RLIKE`.

use datafusion_sql::sqlparser::ast::{BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::template::{fill, take, text};
use crate::SqlError;
use crate::syntax::with_deep_stack;

pub fn rewrite(expr: &mut Expr) -> Result<(), SqlError> {
    use BinaryOperator::{Arrow, HashArrow, HashLongArrow, LongArrow};
    match expr {
        Expr::BinaryOp { left, op: op @ (Arrow | LongArrow | HashArrow | HashLongArrow), right } => {
            // The depth of the operands is not checked yet.
            with_deep_stack(|| rewrite(left))?;
            *expr = extraction(take(left), op, take(right))?;
        }
        Expr::RLike { negated, expr: subject, pattern, .. } => {
            let template = if *negated { "NOT regexp_like($1, $2)" } else { "regexp_like($1, $2)" };
            *expr = fill(template, vec![take(subject), take(pattern)])?;
        }
        Expr::IsJson { expr: subject, kind: None, unique_keys: None, negated } => {
            let template = if *negated { r#"NOT "is json"($1)"# } else { r#""is json"($1)"# };
            *expr = fill(template, vec![take(subject)])?;
        }
        Expr::Cast { data_type: data_type @ DataType::JSONB, .. } => *data_type = DataType::JSON,
        _ => {}
    }
    Ok(())
}

/// Returns the call that an arrow stands for. The parser binds `||` more tightly, and so would take `'a' || 'b'` for
/// the key in `doc ->> 'a' || 'b'`.
fn extraction(document: Expr, arrow: &BinaryOperator, path: Expr) -> Result<Expr, SqlError> {
    use BinaryOperator::{HashArrow, HashLongArrow, LongArrow, StringConcat};
    let joined = |left, right| Expr::BinaryOp { left: Box::new(left), op: StringConcat, right: Box::new(right) };
    match (document, path) {
        (document, Expr::BinaryOp { left, op: StringConcat, right }) => {
            Ok(joined(with_deep_stack(|| extraction(document, arrow, *left))?, *right))
        }
        (Expr::BinaryOp { left, op: StringConcat, right }, path) => Ok(joined(*left, extraction(*right, arrow, path)?)),
        (document, path) => {
            let steps = if matches!(arrow, HashArrow | HashLongArrow) { listed_steps(&path)? } else { vec![path] };
            let found = with_steps(document, steps)?;
            if matches!(arrow, LongArrow | HashLongArrow) { fill(r#""as text"($1)"#, vec![found]) } else { Ok(found) }
        }
    }
}

/// Makes one call of a chain of arrows, so that the check on hiding sees the whole path.
fn with_steps(mut document: Expr, steps: Vec<Expr>) -> Result<Expr, SqlError> {
    if let Expr::Function(call) = &mut document
        && call.name.to_string() == "json extract"
        && let FunctionArguments::List(list) = &mut call.args
    {
        list.args.extend(steps.into_iter().map(|step| FunctionArg::Unnamed(FunctionArgExpr::Expr(step))));
        return Ok(document);
    }
    fill(r#""json extract"(*)"#, [document].into_iter().chain(steps).collect())
}

/// Splits a path as PostgreSQL writes it, `'{a,0,b}'`.
fn listed_steps(path: &Expr) -> Result<Vec<Expr>, SqlError> {
    let listed = if let Expr::Value(literal) = path { literal.value.clone().into_string() } else { None };
    let steps = listed.as_deref().and_then(|listed| listed.strip_prefix('{')?.strip_suffix('}'));
    let steps = steps.filter(|steps| !steps.contains(['"', '\\']));
    let steps = steps.ok_or_else(|| SqlError("`#>` and `#>>` take a path such as '{a,0,b}'".to_owned()))?;
    Ok(steps.split_terminator(',').map(|step| text(step.trim())).collect())
}

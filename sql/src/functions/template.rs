//! Builds syntax from SQL that has `$1` for an argument, and a call's last `*` for all later arguments.

use std::ops::ControlFlow;

use datafusion_sql::parser::DFParser;
use datafusion_sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectNamePart, Value, visit_expressions_mut,
};

use crate::SqlError;

/// Returns the template with the arguments moved in. It must use each only once, or nested calls would double in size.
pub fn fill(template: &str, arguments: Vec<Expr>) -> Result<Expr, SqlError> {
    let mut filled = DFParser::parse_sql_into_expr(template)?.expr;
    let mut arguments = Vec::from_iter(arguments.into_iter().map(Some));
    let _ = visit_expressions_mut(&mut filled, |expr| {
        if let Some(argument) = position(expr).and_then(|at| arguments.get_mut(at)?.take()) {
            *expr = argument;
        } else if let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = expr {
            // A kernel's name has a space and no quotes, so no user can write it.
            if let [ObjectNamePart::Identifier(name)] = &mut name.0[..] {
                name.quote_style = None;
            }
            if list.args.pop_if(|last| matches!(last, FunctionArg::Unnamed(FunctionArgExpr::Wildcard))).is_some() {
                let later = arguments.iter_mut().filter_map(Option::take);
                list.args.extend(later.map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))));
            }
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(filled)
}

fn position(expr: &Expr) -> Option<usize> {
    let Expr::Value(literal) = expr else { return None };
    let Value::Placeholder(name) = &literal.value else { return None };
    name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
}

pub fn text(text: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(text.to_owned()))
}

/// Moves an expression out of the tree.
pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

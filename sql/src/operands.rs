//! Tests on an expression and its operands, which the rewrites share.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::{Expr, ExprSchemable, Operator};

/// Returns whether the type of `expr` is known, and passes `test`.
pub fn has_type(expr: &Expr, schema: &DFSchema, test: fn(&DataType) -> bool) -> bool {
    expr.get_type(schema).is_ok_and(|ty| test(&ty))
}

pub fn has_operand(expr: &Expr, test: impl Fn(&Expr) -> bool) -> Result<bool> {
    let stop_at =
        |operand: &Expr| Ok(if test(operand) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    Ok(expr.apply_children(stop_at)? == TreeNodeRecursion::Stop)
}

/// Returns whether `expr` reads the parameter of a lambda.
pub fn reads_items(expr: &Expr) -> bool {
    expr.exists(|it| Ok(matches!(it, Expr::LambdaVariable(_)))).unwrap_or(true)
}

pub fn is_list_of(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    matches!(data_type, DataType::List(item) if test(item.data_type()))
}

pub fn is_comparison(expr: &Expr) -> bool {
    match expr {
        Expr::BinaryExpr(it) => is_comparison_by(it.op),
        other => matches!(other, Expr::Between(_) | Expr::InList(_)),
    }
}

pub fn is_comparison_by(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

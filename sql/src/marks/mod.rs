//! The parts of a value that Arrow has no type for, and what expressions may do with them.

mod mark;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_common::{DFSchema, Result, plan_err};
use datafusion_expr::{Expr, ExprSchemable};
pub use mark::Mark;

use crate::catalog::CATALOG;
use crate::functions::reads_json;

/// The type of an input that is given as JSON text. No column has it otherwise.
pub const JSON_TEXT: DataType = DataType::LargeUtf8;

/// Has operations read JSON text as the value that it stands for, and refuses those that would give a wrong result.
pub fn resolve(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let has = |expr: &Expr, mark: Mark| picked_field(expr, schema).is_some_and(|field| mark.is_on(&field));
    let holds = |expr: &Expr, mark: Mark| expr.get_type(schema).is_ok_and(|ty| mark.is_inside(&ty));
    expr.transform_up(|expr| {
        let call = if let Expr::ScalarFunction(call) = &expr { Some(call) } else { None };
        let json_call = call.filter(|call| reads_json(call.name()));
        if has(&expr, Mark::Recursion) || json_call.is_some_and(|call| holds(&call.args[0], Mark::Recursion)) {
            return plan_err!("it reads a record inside itself; take that from its column with `->` or `->>`");
        }
        if call.is_some_and(|call| call.name().starts_with("array_has") && holds(&call.args[0], Mark::Json)) {
            return plan_err!("the items have several types; use array_any_match");
        }
        if json_call.is_some() || matches!(expr, Expr::Lambda(_) | Expr::HigherOrderFunction(_)) {
            return Ok(Transformed::no(expr));
        }
        let as_text = |operand: Expr| CATALOG.call("as text", vec![operand]).map(Transformed::yes);
        expr.map_children(
            |operand| if has(&operand, Mark::Json) { as_text(operand) } else { Ok(Transformed::no(operand)) },
        )
    })
    .data()
}

/// Returns the field or the item that an expression takes out of a value.
fn picked_field(expr: &Expr, schema: &DFSchema) -> Option<FieldRef> {
    let (name, arguments) = match expr {
        Expr::LambdaVariable(parameter) => return parameter.field.clone(),
        Expr::ScalarFunction(call) => (call.name(), &call.args),
        Expr::HigherOrderFunction(call) => (call.func.name(), &call.args),
        _ => return None,
    };
    match (name, &arguments[..]) {
        ("array_element" | "array_first", [list, _]) => match list.get_type(schema).ok()? {
            DataType::List(item) => Some(item),
            _ => None,
        },
        ("get_field", [value, keys @ ..]) => {
            let whole = FieldRef::new(Field::new("", value.get_type(schema).ok()?, true));
            keys.iter().try_fold(whole, |field, key| match field.data_type() {
                DataType::Struct(fields) => Some(fields.find(key.as_literal()?.try_as_str()??)?.1.clone()),
                DataType::Map(entry, _) if let DataType::Struct(fields) = entry.data_type() => fields.last().cloned(),
                _ => None,
            })
        }
        _ => None,
    }
}

//! The parts of a value that Arrow has no type for, and what expressions may do with them.

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_common::{DFSchema, Result, plan_err};
use datafusion_expr::{Expr, ExprSchemable};

use crate::catalog::CATALOG;
use crate::functions::reads_json;

/// The type of an input that is given as JSON text. No column has it otherwise.
pub const JSON_TEXT: DataType = DataType::LargeUtf8;

const KEY: &str = "weir.mark";

/// What a field of a struct, or the item of a list, stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    /// Values of several types, as their JSON text.
    Json,
    /// A record inside itself, which reads as null.
    Recursion,
}

impl Mark {
    fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Recursion => "recursion",
        }
    }

    pub fn set_on(self, field: &mut Field) {
        field.metadata_mut().insert(KEY.to_owned(), self.name().to_owned());
    }

    #[inline]
    pub fn is_on(self, field: &Field) -> bool {
        field.metadata().get(KEY).is_some_and(|name| name == self.name())
    }

    fn is_inside(self, data_type: &DataType) -> bool {
        let is_on_or_inside = |field: &FieldRef| self.is_on(field) || self.is_inside(field.data_type());
        match data_type {
            DataType::List(item) | DataType::Map(item, _) => is_on_or_inside(item),
            DataType::Struct(fields) => fields.iter().any(is_on_or_inside),
            _ => false,
        }
    }
}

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

//! Plans the calls that take a lambda: its parameter's type, absent keys of items, and exact sums.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNumericType, AsArray, ListArray, PrimitiveArray, new_null_array};
use arrow::compute::sum_checked;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int64Type};
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result, plan_err};
use datafusion_expr::expr::{HigherOrderFunction, LambdaVariable};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr, RawScalarExpr};
use datafusion_expr::{Expr, ExprSchemable, GetFieldAccess, cast};

use crate::evaluate::EvaluationError;
use crate::kernel::{self, strict_cast};
use crate::operands::has_type;

const ABSENT_KEY: &str = "absent key";

/// Gives each lambda's parameter the type of its list's items, which a rewrite may have changed.
pub fn retyped(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.resolve_lambda_variables(schema).data()
}

/// Checks that conditions are booleans, and makes the items that a lambda computes nullable. Otherwise a list's type
/// would change whenever a rewrite finds that no item can be null.
pub fn settle_results(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let settled = expr.transform_up(|mut expr| {
        let Expr::HigherOrderFunction(HigherOrderFunction { func, args }) = &mut expr else {
            return Ok(Transformed::no(expr));
        };
        let [list, Expr::Lambda(lambda)] = &mut args[..] else { return Ok(Transformed::no(expr)) };
        let body = std::mem::take(&mut *lambda.body);
        *lambda.body = match body.get_type(schema)? {
            _ if func.name() == "array_transform" => {
                let item = match list.get_type(schema)? {
                    DataType::List(item) => Some(item),
                    _ => None,
                };
                // With the parameter among its arguments, the call is not folded into a constant.
                let parameter = Expr::LambdaVariable(LambdaVariable::new(lambda.params[0].clone(), item));
                kernel::call_by_first("nullable", vec![body, parameter], DataType::clone, |it, _| Ok(it[0].clone()))
            }
            DataType::Boolean => body,
            DataType::Null => cast(body, DataType::Boolean),
            _ => return plan_err!("the lambda of {} must be a condition", func.name()),
        };
        Ok(Transformed::yes(expr))
    });
    retyped(settled?.data, schema)
}

/// Coerces each list before the lambda that reads it, since coercion can change the type of its items.
pub fn coerce_lists(expr: Expr, schema: &DFSchema, coerce: &dyn Fn(Expr) -> Result<Expr>) -> Result<Expr> {
    expr.transform_down(|mut expr| {
        let Expr::HigherOrderFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
        let [list, Expr::Lambda(lambda)] = &mut call.args[..] else { return Ok(Transformed::no(expr)) };
        *list = coerce(coerce_lists(std::mem::take(list), schema, coerce)?)?;
        let list_type = list.get_type(schema)?;
        let body = std::mem::take(&mut *lambda.body).transform_up(|mut inner| {
            if let (Expr::LambdaVariable(variable), DataType::List(item)) = (&mut inner, &list_type)
                && lambda.params.contains(&variable.name)
            {
                variable.field = Some(item.clone());
            }
            Ok(Transformed::yes(inner))
        });
        *lambda.body = coerce_lists(body?.data, schema, coerce)?;
        Ok(Transformed::new(expr, true, TreeNodeRecursion::Jump))
    })
    .data()
}

/// Makes a condition fail where it is null, if it reads a key that no item has.
pub fn fail_if_undecided(condition: Expr, schema: &DFSchema) -> Result<Expr> {
    let lacks_key = condition.exists(|it| Ok(matches!(it, Expr::ScalarFunction(call) if call.name() == ABSENT_KEY)))?;
    if !lacks_key || !has_type(&condition, schema, |ty| matches!(ty, DataType::Boolean | DataType::Null)) {
        return Ok(condition);
    }
    Ok(kernel::call("decided", vec![cast(condition, DataType::Boolean)], DataType::Boolean, |results, _| {
        if results[0].null_count() > 0 { Err(EvaluationError::AbsentKey.into()) } else { Ok(results[0].clone()) }
    }))
}

/// Reads a key that an object, or each item of a list, lacks as null, for JSON with no schema.
#[derive(Debug)]
pub struct AbsentKeys;

impl ExprPlanner for AbsentKeys {
    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::NamedStructField { name } = &access.field_access
            && let DataType::Struct(fields) = access.expr.get_type(schema)?
            && name.try_as_str().flatten().is_some_and(|name| fields.find(name).is_none())
        {
            let nulls = |items: &[ArrayRef], null: &DataType| Ok(new_null_array(null, items[0].len()));
            return Ok(PlannerResult::Planned(kernel::call(ABSENT_KEY, vec![access.expr], DataType::Null, nulls)));
        }
        Ok(PlannerResult::Original(access))
    }
}

/// Sums what a lambda gives in its own type. DataFusion's `array_sum` makes floats of integers and decimals, which
/// derived schemas rely on for other lists.
#[derive(Debug)]
pub struct ExactSums;

impl ExprPlanner for ExactSums {
    fn plan_scalar(&self, call: RawScalarExpr, schema: &DFSchema) -> Result<PlannerResult<RawScalarExpr>> {
        let is_of_numbers = |ty: &DataType| matches!(ty, DataType::List(item) if item.data_type().is_numeric());
        if let ("array_sum", [list]) = (call.func.name(), &call.args[..])
            && list.exists(|it| Ok(matches!(it, Expr::Lambda(_) | Expr::LambdaVariable(_))))?
            && has_type(list, schema, is_of_numbers)
        {
            return Ok(PlannerResult::Planned(kernel::call_by_first("exact sum", call.args, type_of_sum, sum)));
        }
        Ok(PlannerResult::Original(call))
    }
}

fn type_of_sum(list: &DataType) -> DataType {
    let DataType::List(item) = list else { return DataType::Float64 };
    match *item.data_type() {
        DataType::Decimal128(_, scale) => DataType::Decimal128(38, scale),
        DataType::Decimal256(_, scale) => DataType::Decimal256(76, scale),
        ref integer if integer.is_integer() => DataType::Int64,
        _ => DataType::Float64,
    }
}

fn sum(arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
    let lists = arguments[0].as_list::<i32>();
    match result {
        DataType::Int64 => sum_each::<Int64Type>(lists, result),
        DataType::Decimal128(..) => sum_each::<Decimal128Type>(lists, result),
        DataType::Decimal256(..) => sum_each::<Decimal256Type>(lists, result),
        _ => sum_each::<Float64Type>(lists, result),
    }
}

fn sum_each<T: ArrowNumericType>(lists: &ListArray, result: &DataType) -> Result<ArrayRef> {
    let sums = lists.iter().map(|items| match items {
        Some(items) => Ok(sum_checked(strict_cast(&items, result)?.as_primitive::<T>())?),
        None => Ok(None),
    });
    Ok(Arc::new(sums.collect::<Result<PrimitiveArray<T>>>()?.with_data_type(result.clone())))
}

//! Compares intervals by their length. Arrow compares months, then days, then the rest, so that 400 days
//! between two times would be less than an interval of 2 days.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::datatypes::{
    DataType, Decimal128Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use arrow::error::ArrowError;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion_expr::conditional_expressions::CaseBuilder;
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{Expr, ExprSchemable, lit, when};

use crate::kernel::{self, strict_cast};
use crate::operands::{has_operand, has_type, is_comparison, is_comparison_by, is_list_of};

const NANOS_IN_A_DAY: i128 = 86_400_000_000_000;

/// The days in a month, as PostgreSQL counts.
const DAYS_IN_A_MONTH: i128 = 30;

pub fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

/// Rewrites comparisons of intervals. It must run before coercion, whose cast of a duration to an interval overflows at
/// 292 years.
pub fn compare_by_length(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let is_span = |expr: &Expr| has_type(expr, schema, is_interval);
    let is_list = |expr: &Expr| has_type(expr, schema, |ty| is_list_of(ty, is_interval));
    let compares = |expr: &Expr| match expr {
        Expr::ScalarFunction(call) => call.name().starts_with("array_") && call.name() != "array_element",
        other => is_comparison(other),
    };
    expr.transform_up(|expr| match expr {
        _ if compares(&expr) && has_operand(&expr, is_list)? => {
            plan_err!("the intervals in an array cannot be compared; use greatest, least or IN")
        }
        Expr::Case(mut case) if case.expr.as_deref().is_some_and(is_span) => {
            for operand in case.expr.iter_mut().chain(case.when_then_expr.iter_mut().map(|(when, _)| when)) {
                **operand = length(std::mem::take(operand));
            }
            Ok(Transformed::yes(Expr::Case(case)))
        }
        Expr::ScalarFunction(call) if call.args.iter().all(is_span) => choose(call),
        Expr::BinaryExpr(sum) if is_span(&sum.left) && is_span(&sum.right) && !is_comparison_by(sum.op) => {
            let types = [sum.left.get_type(schema)?, sum.right.get_type(schema)?];
            let has_interval = types.iter().any(|data_type| matches!(data_type, DataType::Interval(_)));
            Expr::BinaryExpr(sum).map_children(|operand| match operand.get_type(schema)? {
                DataType::Duration(_) if has_interval => Ok(Transformed::yes(in_days(operand))),
                _ => Ok(Transformed::no(operand)),
            })
        }
        comparison if is_comparison(&comparison) && has_operand(&comparison, is_span)? => {
            comparison.map_children(|operand| Ok(Transformed::yes(length(operand))))
        }
        other => Ok(Transformed::no(other)),
    })
    .data()
}

/// Converts a duration to an interval of days and the rest. Arrow's cast gives one with no days.
fn in_days(duration: Expr) -> Expr {
    kernel::call("in_days", vec![duration], DataType::Interval(IntervalUnit::MonthDayNano), |arguments, _| {
        let intervals = nanoseconds(&arguments[0])?.try_unary::<_, IntervalMonthDayNanoType, _>(|length| {
            let days = i32::try_from(length / NANOS_IN_A_DAY);
            let days = days.map_err(|_| ArrowError::ArithmeticOverflow("an interval overflows".to_owned()))?;
            Ok::<_, ArrowError>(IntervalMonthDayNano::new(0, days, (length % NANOS_IN_A_DAY) as i64))
        })?;
        Ok(Arc::new(intervals))
    })
}

/// Rewrites the functions that pick one of their arguments by comparing them.
fn choose(call: ScalarFunction) -> Result<Transformed<Expr>> {
    let lengths = Vec::from_iter(call.args.iter().cloned().map(length));
    let mut chosen = None::<CaseBuilder>;
    match (call.name(), &call.args[..]) {
        ("nullif", [first, _]) => {
            let is_other = lengths[0].clone().eq(lengths[1].clone()).is_not_true();
            return when(is_other, first.clone()).end().map(Transformed::yes);
        }
        ("greatest" | "least", _) => {}
        _ => return Ok(Transformed::no(Expr::ScalarFunction(call))),
    }
    let best = call.func.call(lengths.clone());
    for (length, argument) in lengths.into_iter().zip(call.args) {
        let is_best = length.eq(best.clone());
        chosen = Some(match chosen {
            Some(mut earlier) => earlier.when(is_best, argument),
            None => when(is_best, argument),
        });
    }
    chosen.map_or(Ok(lit(ScalarValue::Null)), |case| case.end()).map(Transformed::yes)
}

fn length(interval: Expr) -> Expr {
    kernel::call("interval_length", vec![interval], DataType::Decimal128(38, 0), |arguments, result| {
        Ok(Arc::new(nanoseconds(&arguments[0])?.with_data_type(result.clone())))
    })
}

/// Returns the lengths in nanoseconds of intervals, of durations, or of intervals written as text.
pub fn nanoseconds(intervals: &ArrayRef) -> Result<Decimal128Array> {
    if let DataType::Duration(unit) = intervals.data_type() {
        let scale = match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        };
        let counts = strict_cast(intervals, &DataType::Int64)?;
        return Ok(counts.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(|count| i128::from(count) * scale));
    }
    let intervals = strict_cast(intervals, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    Ok(intervals.as_primitive::<IntervalMonthDayNanoType>().unary(|interval| {
        let days = i128::from(interval.months) * DAYS_IN_A_MONTH + i128::from(interval.days);
        days * NANOS_IN_A_DAY + i128::from(interval.nanoseconds)
    }))
}

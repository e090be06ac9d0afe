//! Columns that are both a time and an integer or text, as those of Kafka Connect and Debezium are.
//!
//! Such a column has the type that its schema declares. Its *view* is the other type, and takes its place only where
//! an operation needs that. The difference of two such integers has a duration as its view.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use chrono::NaiveDate;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::{Expr, ExprSchemable, Operator};

use crate::evaluate::EvaluationError;
use crate::kernel::{self, strict_cast};
use crate::lambdas::retyped;
use crate::operands::is_comparison;

/// The functions that take a time, and have no use for its integer.
const TIME_FUNCTIONS: [&str; 10] = [
    "date_bin",
    "date_part",
    "date_trunc",
    "time bucket",
    "timezone",
    "to_char",
    "to_date",
    "to_local_time",
    "to_time",
    "to_unixtime",
];

/// The functions whose arguments must have one type.
const CHOICES: [&str; 5] = ["coalesce", "greatest", "least", "nullif", "nvl"];

/// The other types of an expression's inputs.
#[derive(Debug, Clone, Default)]
pub struct TimeViews {
    /// For each input that holds such times, its type with each of them as its view.
    pub inputs: Vec<Option<DataType>>,
    /// Whether the result goes to a time.
    pub wants_time: bool,
}

/// The type of an operand, and its view if it has one.
struct Operand {
    data_type: DataType,
    view: Option<DataType>,
    is_integer_text: bool,
}

impl Operand {
    /// Returns its type as a time, if it is one or can be viewed as one.
    fn time(&self) -> Option<&DataType> {
        self.view.iter().chain([&self.data_type]).find(|data_type| data_type.is_temporal())
    }

    fn is_duration(&self) -> bool {
        matches!(self.view, Some(DataType::Duration(_)))
    }
}

#[derive(PartialEq)]
enum Wanted {
    Times,
    Integers,
    AsDeclared,
}

/// Converts the operands that their operations need as their views. `viewed` is the schema with the views' types.
pub fn convert(expr: Expr, schema: &DFSchema, viewed: &DFSchema, wants_time: bool) -> Result<Expr> {
    let mut views = Vec::new();
    retyped(expr.clone(), viewed).unwrap_or_else(|_| expr.clone()).transform_up(|node| {
        views.push(node.get_type(viewed).ok());
        Ok(Transformed::no(node))
    })?;
    let mut views = views.into_iter();
    let mut stack: Vec<Operand> = Vec::new();
    let converted = expr.transform_up(|node| {
        let mut count = 0;
        node.apply_children(|_| {
            count += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        let operands = stack.split_off(stack.len() - count);
        let wanted = wanted_by(&node, &operands);
        let duration = duration_of(&node, &operands);
        let mut operands = operands.iter();
        let node =
            node.map_children(|child| Ok(Transformed::yes(viewed_as(&wanted, child, operands.next())))).data()?;
        let data_type = node.get_type(schema).unwrap_or(DataType::Null);
        let text = node.as_literal().and_then(|literal| literal.try_as_str()?);
        let view = views.next().flatten().filter(|view| is_view_of(view, &data_type));
        stack.push(Operand {
            view: view.or(duration.filter(|_| data_type.is_integer())),
            is_integer_text: text.is_some_and(|text| text.parse::<i64>().is_ok()),
            data_type,
        });
        Ok(Transformed::yes(node))
    })?;
    let is_duration = stack.last().is_some_and(Operand::is_duration);
    let wanted = if wants_time && !is_duration { Wanted::Times } else { Wanted::AsDeclared };
    retyped(viewed_as(&wanted, converted.data, stack.last()), schema)
}

/// Returns the duration that a node gives, if it subtracts two times, or adds or subtracts two durations.
fn duration_of(node: &Expr, operands: &[Operand]) -> Option<DataType> {
    let (Expr::BinaryExpr(it), [left, right]) = (node, operands) else { return None };
    let is_duration = it.op == Operator::Minus || it.op == Operator::Plus && left.is_duration();
    let view = left.view.as_ref().filter(|_| is_duration && left.view == right.view)?;
    unit_of(view).map(DataType::Duration)
}

fn unit_of(time: &DataType) -> Option<TimeUnit> {
    use DataType::{Duration, Time32, Time64, Timestamp};
    if let Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit) = time { Some(*unit) } else { None }
}

/// Returns whether the integers of two times can be compared or added as they are.
fn counts_alike(one: &DataType, other: &DataType) -> bool {
    let has_duration = [one, other].iter().any(|time| matches!(time, DataType::Duration(_)));
    one == other || has_duration && unit_of(one) == unit_of(other)
}

fn is_view_of(view: &DataType, declared: &DataType) -> bool {
    let is_point_in_time = |ty: &DataType| {
        matches!(ty, DataType::Date32 | DataType::Time32(_) | DataType::Time64(_) | DataType::Timestamp(..))
    };
    is_point_in_time(view) && (declared.is_integer() || declared.is_string() || matches!(declared, DataType::Struct(_)))
        || view.is_integer() && is_point_in_time(declared)
}

fn wanted_by(node: &Expr, operands: &[Operand]) -> Wanted {
    let is_time_of_day = |operand: &Operand| matches!(operand.view, Some(DataType::Time32(_) | DataType::Time64(_)));
    let is_text_or_record = |operand: &Operand| operand.view.is_some() && !operand.data_type.is_primitive();
    let is_number = |operand: &Operand| is_time_of_day(operand) || operand.is_duration();
    match node {
        Expr::Cast(it) if it.field.data_type().is_temporal() => Wanted::Times,
        Expr::TryCast(it) if it.field.data_type().is_temporal() => Wanted::Times,
        Expr::ScalarFunction(call) if TIME_FUNCTIONS.contains(&call.name()) => Wanted::Times,
        Expr::ScalarFunction(call) if call.name().starts_with("to_timestamp") && !operands.iter().any(is_number) => {
            Wanted::Times
        }
        Expr::ScalarFunction(call) if CHOICES.contains(&call.name()) => wanted_together(operands, false),
        Expr::BinaryExpr(it) if it.op == Operator::Minus && operands.iter().all(is_text_or_record) => Wanted::Times,
        Expr::BinaryExpr(it) if matches!(it.op, Operator::Plus | Operator::Minus) => wanted_together(operands, false),
        Expr::Case(_) => wanted_together(operands, false),
        _ if is_comparison(node) => wanted_together(operands, true),
        _ => Wanted::AsDeclared,
    }
}

/// Returns the type on which the operands of one operation can meet.
fn wanted_together(operands: &[Operand], is_comparison: bool) -> Wanted {
    let plain = || operands.iter().filter(|operand| operand.view.is_none());
    if plain().any(|operand| operand.data_type.is_numeric() || operand.is_integer_text) {
        return if is_comparison { Wanted::Integers } else { Wanted::AsDeclared };
    }
    let times = Vec::from_iter(operands.iter().filter_map(Operand::time));
    let has_other_units = times.windows(2).any(|pair| !counts_alike(pair[0], pair[1]));
    let has_time = operands.iter().any(|operand| operand.data_type.is_temporal());
    let has_text = plain().any(|operand| operand.data_type.is_string());
    let has_record = operands.iter().any(|operand| operand.view.is_some() && operand.data_type.is_nested());
    let has_viewed_text = operands.iter().any(|operand| operand.view.is_some() && operand.data_type.is_string());
    if has_other_units || has_time || is_comparison && (has_text || has_record || has_viewed_text) {
        Wanted::Times
    } else {
        Wanted::AsDeclared
    }
}

fn viewed_as(wanted: &Wanted, expr: Expr, operand: Option<&Operand>) -> Expr {
    match (wanted, operand.and_then(|operand| operand.view.as_ref())) {
        (Wanted::Times, Some(view)) if view.is_temporal() => kernel::call("as time", vec![expr], view.clone(), view_of),
        (Wanted::Integers, Some(view)) if view.is_integer() => {
            kernel::call("as integer", vec![expr], view.clone(), view_of)
        }
        _ => expr,
    }
}

fn view_of(arguments: &[ArrayRef], view: &DataType) -> Result<ArrayRef> {
    if arguments[0].data_type().is_string() {
        return strict_cast(&arguments[0], view);
    }
    let ticks =
        if arguments[0].data_type().is_nested() { ticks_of_record(&arguments[0])? } else { arguments[0].clone() };
    // Arrow casts a time only to and from the integer of its own width.
    let is_narrow = |ty: &DataType| matches!(ty, DataType::Date32 | DataType::Time32(_));
    let integer = if is_narrow(view) || is_narrow(ticks.data_type()) { DataType::Int32 } else { DataType::Int64 };
    strict_cast(&strict_cast(&ticks, &integer)?, view)
}

/// Returns the days of each `google.type.Date`, or the nanoseconds of each `google.type.TimeOfDay`.
fn ticks_of_record(records: &ArrayRef) -> Result<ArrayRef> {
    let parts = records.as_struct().columns().iter().map(|part| strict_cast(part, &DataType::Int64));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let ticks = |row: usize| {
        let part = |index: usize| parts[index].as_primitive::<Int64Type>().value(row);
        if records.is_null(row) {
            return Ok(None);
        }
        if parts.len() == 4 {
            return Ok(Some(
                ((part(0) * 60 + part(1)) * 60 + part(2)).saturating_mul(1_000_000_000).saturating_add(part(3)),
            ));
        }
        // A date with a zero in it is partial, or masked.
        if part(0) == 0 || part(1) == 0 || part(2) == 0 {
            return Ok(None);
        }
        let date = NaiveDate::from_ymd_opt(part(0) as i32, part(1) as u32, part(2) as u32);
        date.map(|date| Some(Date32Type::from_naive_date(date).into())).ok_or(EvaluationError::Overflow)
    };
    Ok(Arc::new((0..records.len()).map(ticks).collect::<Result<Int64Array, _>>()?))
}

//! Makes times reach the year 9999, and puts every instant in UTC.
//!
//! DataFusion counts in nanoseconds wherever it has the choice, and those end in 2262.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, TimestampMicrosecondArray};
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::{DataType, FieldRef, Int64Type, TimeUnit};
use arrow::error::ArrowError;
use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, NaiveDate};
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, binary_expr, cast, lit, try_cast};
use datafusion_functions::datetime::expr_fn::date_trunc;
use datafusion_functions::math::expr_fn::round;

use crate::intervals::is_interval;
use crate::kernel::{self, strict_cast};
use crate::operands::{has_type, is_comparison};
use crate::patterns::DURATION_FORMATS;

pub const UTC: &str = "+00:00";

/// The years 1700 to 2099, in Unix seconds. Nanoseconds reach them all, and the rules of time zones end with them.
const KNOWN_YEARS: Range<i64> = -8_520_336_000..4_102_444_800;

pub fn instant(unit: TimeUnit) -> DataType {
    DataType::Timestamp(unit, Some(UTC.into()))
}

/// Replaces the casts and functions that go through nanoseconds, or that give an instant in another zone.
pub fn replace_functions(expr: Expr, schema: &DFSchema, keeps_nanoseconds: bool) -> Result<Expr> {
    let finest = if keeps_nanoseconds { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    let is_number = |expr: &Expr| has_type(expr, schema, DataType::is_numeric);
    expr.transform_up(|expr| {
        Ok(Transformed::yes(match expr {
            Expr::ScalarFunction(call) => replace_call(call, schema, finest)?,
            // DataFusion reads a BIGINT as seconds, and any other number as nanoseconds.
            Expr::Cast(it) if is_nanosecond_time(it.field.data_type()) && is_number(&it.expr) => {
                cast(from_seconds(*it.expr, cast, schema)?, with_unit(it.field.data_type(), finest))
            }
            Expr::TryCast(it) if is_nanosecond_time(it.field.data_type()) && is_number(&it.expr) => {
                try_cast(from_seconds(*it.expr, try_cast, schema)?, with_unit(it.field.data_type(), finest))
            }
            Expr::BinaryExpr(it) if matches!(it.op, Operator::Plus | Operator::Minus) => keep_time_of_day(it, schema)?,
            other if is_comparison(&other) => compare_times_of_day(other, schema)?,
            other => with_finest_unit(other, finest),
        }))
    })
    .data()
}

/// Gives the times of day in a comparison one unit. DataFusion refuses to compare two.
fn compare_times_of_day(comparison: Expr, schema: &DFSchema) -> Result<Expr> {
    let is_coarse = |ty: &DataType| matches!(ty, DataType::Time32(_) | DataType::Time64(TimeUnit::Microsecond));
    let widened = |operand: Expr| match has_type(&operand, schema, is_coarse) {
        true => Transformed::yes(cast(operand, DataType::Time64(TimeUnit::Nanosecond))),
        false => Transformed::no(operand),
    };
    comparison.map_children(|operand| Ok(widened(operand))).data()
}

/// Widens a date to a timestamp where it meets an interval with a time. Arrow would give a date, and so lose the
/// interval's hours.
fn keep_time_of_day(BinaryExpr { left, op, right }: BinaryExpr, schema: &DFSchema) -> Result<Expr> {
    let has_time = |operand: &Expr| match operand.as_literal() {
        Some(ScalarValue::IntervalMonthDayNano(Some(interval))) => Ok(interval.nanoseconds != 0),
        _ => operand.get_type(schema).map(|data_type| is_interval(&data_type)),
    };
    let is_timed = has_time(&left)? || has_time(&right)?;
    let widened = |operand: Expr| -> Result<Expr> {
        if is_timed && operand.get_type(schema)? == DataType::Date32 {
            Ok(as_timestamp(operand, &DataType::Date32))
        } else {
            Ok(operand)
        }
    };
    Ok(binary_expr(widened(*left)?, op, widened(*right)?))
}

fn replace_call(mut call: ScalarFunction, schema: &DFSchema, finest: TimeUnit) -> Result<Expr> {
    let types = call.args.iter().map(|argument| argument.get_type(schema)).collect::<Result<Vec<_>>>()?;
    let unit = match call.name() {
        "to_timestamp" => Some(finest),
        "to_timestamp_micros" => Some(TimeUnit::Microsecond),
        "to_timestamp_millis" => Some(TimeUnit::Millisecond),
        "to_timestamp_seconds" | "to_unixtime" => Some(TimeUnit::Second),
        _ => None,
    };
    let names_zone = |format: &Expr| literal_text(format).is_some_and(|format| format.contains("%Z"));
    Ok(match (call.name(), &types[..], unit) {
        (name, [text, ..], Some(unit)) if text.is_string() && !call.args.iter().any(names_zone) => {
            let gives_number = name == "to_unixtime";
            let time = match types.len() {
                1 => call.args.remove(0),
                _ => kernel::call("parse_timestamp", call.args, instant(TimeUnit::Microsecond), parse_timestamps),
            };
            if gives_number { unix_seconds(time) } else { cast(time, instant(unit)) }
        }
        ("to_unixtime", [DataType::Timestamp(..)], _) => unix_seconds(call.args.remove(0)),
        ("to_timestamp", [number], _) if number.is_numeric() => {
            cast(from_seconds(call.args.remove(0), cast, schema)?, instant(finest))
        }
        ("to_timestamp", [_], _) => cast(call.args.remove(0), instant(finest)),
        ("date_trunc" | "timezone", [_, time], _) if !matches!(time, DataType::Time32(_) | DataType::Time64(_)) => {
            let time = match call.args.remove(1) {
                // As in PostgreSQL. Text that has an offset can be nothing else.
                text if time.is_string() && call.name() == "timezone" => cast(text, instant(finest)),
                other => as_timestamp(other, time),
            };
            let shift = shift_to_known_year(time.clone(), schema)?;
            call.args.push(time - shift.clone());
            let result = Expr::ScalarFunction(call);
            match result.get_type(schema)? {
                DataType::Timestamp(unit, Some(_)) => cast(result, instant(unit)) + shift,
                _ => result + shift,
            }
        }
        // A key that JSON lacks has no type, and DataFusion would refuse it.
        ("date_part", [_, DataType::Null], _) => {
            call.args[1] = cast(std::mem::take(&mut call.args[1]), instant(finest));
            Expr::ScalarFunction(call)
        }
        // DataFusion would take the text for a date, and lose its time of day.
        ("to_char", [text, _], _) if text.is_string() => {
            call.args[0] = cast(std::mem::take(&mut call.args[0]), instant(finest));
            Expr::ScalarFunction(call)
        }
        // A time with a zone, or an origin in another unit, would have the time coerced to nanoseconds.
        ("date_bin", [_, time @ DataType::Timestamp(unit, _), ..], _) => {
            call.args[1] = cast(std::mem::take(&mut call.args[1]), DataType::Timestamp(*unit, None));
            if let Some(origin) = call.args.get_mut(2) {
                let given = vec![std::mem::take(origin)];
                let data_type = DataType::Timestamp(TimeUnit::Nanosecond, None);
                *origin = kernel::call("origin", given, data_type, |given, to| strict_cast(&given[0], to));
            }
            cast(Expr::ScalarFunction(call), time.clone())
        }
        ("to_char", [span, _], _)
            if is_interval(span) && literal_text(&call.args[1]).is_some_and(|format| format.contains('%')) =>
        {
            return plan_err!("a duration takes no date pattern, only {}", DURATION_FORMATS.join(" or "));
        }
        _ => Expr::ScalarFunction(call),
    })
}

/// Converts a time to Unix seconds. A plain cast would round a time before 1970 up.
fn unix_seconds(time: Expr) -> Expr {
    let second = date_trunc(lit("second"), cast(time, instant(TimeUnit::Microsecond)));
    cast(cast(second, instant(TimeUnit::Second)), DataType::Int64)
}

fn literal_text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

fn as_timestamp(time: Expr, data_type: &DataType) -> Expr {
    match data_type {
        DataType::Timestamp(..) => time,
        _ => cast(time, DataType::Timestamp(TimeUnit::Microsecond, None)),
    }
}

fn from_seconds(seconds: Expr, cast: fn(Expr, DataType) -> Expr, schema: &DFSchema) -> Result<Expr> {
    if seconds.get_type(schema)?.is_integer() {
        return Ok(cast(cast(seconds, DataType::Int64), instant(TimeUnit::Second)));
    }
    let microseconds = round(vec![cast(seconds, DataType::Float64) * lit(1e6)]);
    Ok(cast(cast(microseconds, DataType::Int64), instant(TimeUnit::Microsecond)))
}

/// Returns how far a time lies from the same moment of a known year that has the same calendar.
fn shift_to_known_year(time: Expr, schema: &DFSchema) -> Result<Expr> {
    let DataType::Timestamp(unit, _) = time.get_type(schema)? else { return plan_err!("it is no timestamp") };
    Ok(kernel::call("calendar_shift", vec![time], DataType::Duration(unit), |arguments, result| {
        let seconds = strict_cast(&strict_cast(&arguments[0], &instant(TimeUnit::Second))?, &DataType::Int64)?;
        let shift = |time| if KNOWN_YEARS.contains(&time) { 0 } else { seconds_from_twin_year(time).unwrap_or(0) };
        let shifts: Int64Array = seconds.as_primitive::<Int64Type>().unary(shift);
        strict_cast(&strict_cast(&shifts, &DataType::Duration(TimeUnit::Second))?, result)
    }))
}

fn seconds_from_twin_year(time: i64) -> Option<i64> {
    let own = DateTime::from_timestamp(time, 0)?.date_naive().with_ordinal(1)?;
    // Any 28 years within a century have every calendar.
    let candidates = if time < 0 { 1701..1729 } else { 2072..2100 };
    let mut starts = candidates.filter_map(|year| NaiveDate::from_yo_opt(year, 1));
    let twin = starts.find(|start| (start.weekday(), start.leap_year()) == (own.weekday(), own.leap_year()))?;
    Some((own - twin).num_seconds())
}

/// Parses the texts of the first argument, with the formats of the others tried in turn.
fn parse_timestamps(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let texts = arguments.iter().map(|array| strict_cast(array, &DataType::Utf8)).collect::<Result<Vec<_>>>()?;
    let parse_row = |(row, text): (usize, Option<&str>)| {
        let formats = texts[1..].iter().filter(|formats| formats.is_valid(row));
        let mut formats = formats.map(|formats| formats.as_string::<i32>().value(row)).peekable();
        let Some(text) = text.filter(|_| formats.peek().is_some()) else { return Ok(None) };
        let time = formats.find_map(|format| parse_timestamp(text, format));
        time.map(Some).ok_or_else(|| ArrowError::ParseError("no format fits".to_owned()))
    };
    let times: Result<TimestampMicrosecondArray, _> =
        texts[0].as_string::<i32>().iter().enumerate().map(parse_row).collect();
    Ok(Arc::new(times?.with_timezone(UTC)))
}

fn parse_timestamp(text: &str, format: &str) -> Option<i64> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    // These fail, and change nothing, where the text has given a value.
    if parsed.timestamp().is_none() {
        parsed.set_hour(0).ok();
        parsed.set_minute(0).ok();
    }
    parsed.set_offset(0).ok();
    Some(parsed.to_datetime().ok()?.timestamp_micros())
}

fn is_nanosecond_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _))
}

pub fn holds_nanoseconds(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) | DataType::Map(item, _) => holds_nanoseconds(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| holds_nanoseconds(field.data_type())),
        other => is_nanosecond_time(other) || *other == DataType::Duration(TimeUnit::Nanosecond),
    }
}

/// Returns the type with microseconds for nanoseconds.
pub fn in_microseconds(data_type: &DataType) -> DataType {
    let field = |field: &FieldRef| Arc::new((**field).clone().with_data_type(in_microseconds(field.data_type())));
    match data_type {
        DataType::List(item) => DataType::List(field(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(field(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        time if is_nanosecond_time(time) => with_unit(time, TimeUnit::Microsecond),
        other => other.clone(),
    }
}

/// Returns whether one of the literals is a time beyond the range of nanoseconds.
pub fn names_far_time(literals: &[String]) -> bool {
    let mut times = literals.iter().filter_map(|text| string_to_datetime(&chrono::Utc, text).ok());
    times.any(|time| time.timestamp_nanos_opt().is_none())
}

/// Returns whether an expression converts to nanoseconds by name, or shows them as a number.
pub fn counts_nanoseconds(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    let has_them = |expr: &Expr| has_type(expr, schema, holds_nanoseconds);
    expr.exists(|expr| {
        Ok(match expr {
            Expr::Cast(it) => it.field.data_type().is_numeric() && has_them(&it.expr),
            Expr::TryCast(it) => it.field.data_type().is_numeric() && has_them(&it.expr),
            Expr::ScalarFunction(call) => matches!(call.name(), "to_timestamp_nanos" | "arrow_cast") && has_them(expr),
            _ => false,
        })
    })
}

/// Turns the casts to nanoseconds into casts to microseconds.
pub fn use_microseconds(expr: Expr) -> Result<Expr> {
    expr.transform_up(|expr| Ok(Transformed::yes(with_finest_unit(expr, TimeUnit::Microsecond)))).data()
}

/// Undoes the coercion of `to_char`'s argument. It prints any unit, but its signature has every instant coerced to
/// nanoseconds.
pub fn print_in_own_unit(expr: Expr) -> Result<Expr> {
    expr.transform_up(|expr| match expr {
        Expr::ScalarFunction(mut call) if call.name() == "to_char" => {
            call.args[0] = with_finest_unit(std::mem::take(&mut call.args[0]), TimeUnit::Microsecond);
            Ok(Transformed::yes(Expr::ScalarFunction(call)))
        }
        other => Ok(Transformed::no(other)),
    })
    .data()
}

fn with_finest_unit(expr: Expr, finest: TimeUnit) -> Expr {
    match expr {
        Expr::Cast(it) if is_nanosecond_time(it.field.data_type()) => {
            cast(*it.expr, with_unit(it.field.data_type(), finest))
        }
        Expr::TryCast(it) if is_nanosecond_time(it.field.data_type()) => {
            try_cast(*it.expr, with_unit(it.field.data_type(), finest))
        }
        other => other,
    }
}

fn with_unit(timestamp: &DataType, unit: TimeUnit) -> DataType {
    let zone = if let DataType::Timestamp(_, zone) = timestamp { zone.clone() } else { None };
    DataType::Timestamp(unit, zone)
}

//! The kernels that count in a unit of time, which their first argument names.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNano, TimeUnit, TimestampMicrosecondType};
use chrono::{DateTime, Datelike, Months};
use datafusion_common::{Result, plan_err};

use crate::evaluate::EvaluationError;
use crate::kernel::{Latest, strict_cast, texts};

const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;
const WEEK: i64 = 7 * DAY;

#[derive(Clone, Copy)]
pub enum Unit {
    Months(i64),
    Microseconds(i64),
}

impl Unit {
    pub fn parse(name: &str) -> Result<Self> {
        let name = name.to_lowercase();
        Ok(match name.strip_suffix('s').unwrap_or(&name) {
            "year" => Self::Months(12),
            "quarter" => Self::Months(3),
            "month" => Self::Months(1),
            "week" => Self::Microseconds(WEEK),
            "day" => Self::Microseconds(DAY),
            "hour" => Self::Microseconds(3600 * SECOND),
            "minute" => Self::Microseconds(60 * SECOND),
            "second" => Self::Microseconds(SECOND),
            "millisecond" => Self::Microseconds(1000),
            "microsecond" => Self::Microseconds(1),
            _ => {
                return plan_err!(
                    "a unit is year, quarter, month, week, day, hour, minute, second, millisecond or microsecond"
                );
            }
        })
    }
}

/// Counts how often a new unit starts between two times. Weeks are whole weeks between the dates, as in DuckDB.
pub fn boundaries(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    between(arguments, |unit, start, end| match unit {
        Unit::Months(length) => Some(month_of(end)?.div_euclid(length) - month_of(start)?.div_euclid(length)),
        Unit::Microseconds(WEEK) => Some((end.div_euclid(DAY) - start.div_euclid(DAY)) / 7),
        Unit::Microseconds(length) => end.div_euclid(length).checked_sub(start.div_euclid(length)),
    })
}

/// Counts the whole units between two times.
pub fn whole_units(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    between(arguments, |unit, start, end| match unit {
        Unit::Months(length) if end < start => Some(-whole_months(end, start)? / length),
        Unit::Months(length) => Some(whole_months(start, end)? / length),
        Unit::Microseconds(length) => Some(end.checked_sub(start)? / length),
    })
}

/// Makes an interval of a number of units.
pub fn interval(arguments: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let interval = |unit, count: i64| match unit {
        Unit::Months(length) => Some(IntervalMonthDayNano::new(count.checked_mul(length)?.try_into().ok()?, 0, 0)),
        Unit::Microseconds(length) => {
            let total = count.checked_mul(length)?;
            Some(IntervalMonthDayNano::new(0, (total / DAY).try_into().ok()?, total % DAY * 1000))
        }
    };
    let counts = strict_cast(&arguments[1], &DataType::Int64)?;
    let intervals = with_units(&arguments[0], counts.as_primitive::<Int64Type>().iter(), interval)?;
    Ok(Arc::new(IntervalMonthDayNanoArray::from(intervals)))
}

fn between(arguments: &[ArrayRef], count: fn(Unit, i64, i64) -> Option<i64>) -> Result<ArrayRef> {
    let times = |at: usize| -> Result<_> {
        let times = strict_cast(&arguments[at], &DataType::Timestamp(TimeUnit::Microsecond, None))?;
        Ok(times.as_primitive::<TimestampMicrosecondType>().clone())
    };
    let (starts, ends) = (times(1)?, times(2)?);
    let spans = starts.iter().zip(&ends).map(|(start, end)| start.zip(end));
    let counts = with_units(&arguments[0], spans, |unit, (start, end)| count(unit, start, end))?;
    Ok(Arc::new(Int64Array::from(counts)))
}

/// Computes each row from its unit and its operand. `compute` returns `None` for an overflow.
fn with_units<T, R>(
    units: &ArrayRef,
    operands: impl Iterator<Item = Option<T>>,
    compute: impl Fn(Unit, T) -> Option<R>,
) -> Result<Vec<Option<R>>> {
    let units = texts(units)?;
    let mut parsed = Latest::new(Unit::parse);
    let rows = units.iter().zip(operands).map(|(unit, operand)| {
        let Some((unit, operand)) = unit.zip(operand) else { return Ok(None) };
        Ok(Some(compute(*parsed.of(unit)?, operand).ok_or(EvaluationError::Overflow)?))
    });
    rows.collect()
}

/// Returns the months from the year 0 to a time.
pub fn month_of(time: i64) -> Option<i64> {
    let time = DateTime::from_timestamp_micros(time)?;
    Some(i64::from(time.year()) * 12 + i64::from(time.month0()))
}

fn whole_months(earlier: i64, later: i64) -> Option<i64> {
    let months = month_of(later)? - month_of(earlier)?;
    let reached = DateTime::from_timestamp_micros(earlier)?.checked_add_months(Months::new(months.try_into().ok()?))?;
    Some(months - i64::from(reached.timestamp_micros() > later))
}

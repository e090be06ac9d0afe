//! The kernel of `time_bucket`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::datatypes::{
    DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit, TimestampMicrosecondType,
};
use chrono::{NaiveDate, NaiveTime};
use datafusion_common::{Result, plan_err};
use datafusion_expr::ScalarUDF;

use super::calendar::{DAY, month_of};
use crate::evaluate::EvaluationError;
use crate::kernel::{self, strict_cast};
use crate::times::instant;

/// Monday, 3 January 2000, in Unix microseconds. Buckets start then by default, or in that month.
const ORIGIN: i64 = 10_959 * DAY;

const LOCAL: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// Returns the kernel, which takes a time, a width and perhaps an origin.
pub fn kernel() -> Arc<ScalarUDF> {
    let result = |time: &DataType| match time {
        DataType::Date32 => DataType::Date32,
        DataType::Timestamp(_, None) => LOCAL,
        _ => instant(TimeUnit::Microsecond),
    };
    kernel::function_by_first("time bucket", result, starts)
}

fn starts(arguments: &[ArrayRef], result: &DataType) -> Result<ArrayRef> {
    if arguments.iter().any(|argument| argument.data_type().is_numeric()) {
        return plan_err!("`time_bucket` takes an interval and times");
    }
    let times = strict_cast(&arguments[0], &LOCAL)?;
    let widths = strict_cast(&arguments[1], &DataType::Interval(IntervalUnit::MonthDayNano))?;
    let origins = match arguments.get(2) {
        Some(origins) => strict_cast(origins, &LOCAL)?.as_primitive().clone(),
        None => TimestampMicrosecondArray::from_value(ORIGIN, times.len()),
    };
    let rows =
        times.as_primitive::<TimestampMicrosecondType>().iter().zip(widths.as_primitive::<IntervalMonthDayNanoType>());
    let starts = rows.zip(&origins).map(|((time, width), origin)| match (time, width, origin) {
        (Some(time), Some(width), Some(origin)) => start(time, width, origin).map(Some).ok_or(EvaluationError::Other),
        _ => Ok(None),
    });
    let starts = starts.collect::<Result<TimestampMicrosecondArray, _>>()?;
    strict_cast(&starts, result)
}

/// Returns `None` unless the width is positive, and either months or else days and less.
fn start(time: i64, width: IntervalMonthDayNano, origin: i64) -> Option<i64> {
    let floor = |at: i64, origin: i64, width: i64| at.checked_sub(at.checked_sub(origin)?.rem_euclid(width));
    match (width.months, i64::from(width.days).checked_mul(DAY)?.checked_add(width.nanoseconds / 1000)?) {
        (0, microseconds @ 1..) => floor(time, origin, microseconds),
        (months @ 1.., 0) => {
            let month = floor(month_of(time)?, month_of(origin)?, months.into())?;
            let date =
                NaiveDate::from_ymd_opt(month.div_euclid(12).try_into().ok()?, month.rem_euclid(12) as u32 + 1, 1)?;
            Some(date.and_time(NaiveTime::MIN).and_utc().timestamp_micros())
        }
        _ => None,
    }
}

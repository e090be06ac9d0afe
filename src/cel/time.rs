//! Timestamps and durations.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Datelike, SecondsFormat, Timelike, Utc};

use super::{Budget, Result};
use crate::codec::dynamic::{NANOS_PER_SECOND, Value};

const OUT_OF_RANGE: &str = "a time is out of range";

/// The first second of the year 1, and of the year 10000.
const SECONDS: std::ops::Range<i128> = -62_135_596_800..253_402_300_800;

/// About 10,000 years.
const MAX_DURATION: i128 = 315_576_000_000 * NANOS_PER_SECOND;

const MINUTE: i128 = 60 * NANOS_PER_SECOND;
const HOUR: i128 = 60 * MINUTE;
const MILLISECOND: i128 = 1_000_000;

const UNITS: [(&str, i128); 7] =
    [("ns", 1), ("us", 1000), ("µs", 1000), ("ms", MILLISECOND), ("s", NANOS_PER_SECOND), ("m", MINUTE), ("h", HOUR)];

pub fn timestamp<'a>(nanos: i128) -> Result<Value<'a>> {
    let is_in_range = SECONDS.contains(&nanos.div_euclid(NANOS_PER_SECOND));
    if is_in_range { Ok(Value::Timestamp(nanos, None)) } else { Err(OUT_OF_RANGE.into()) }
}

pub fn duration<'a>(nanos: i128) -> Result<Value<'a>> {
    if nanos.abs() <= MAX_DURATION { Ok(Value::Duration(nanos)) } else { Err(OUT_OF_RANGE.into()) }
}

fn date_time(nanos: i128) -> Result<DateTime<Utc>> {
    timestamp(nanos)?;
    let seconds = nanos.div_euclid(NANOS_PER_SECOND) as i64;
    Ok(DateTime::from_timestamp(seconds, nanos.rem_euclid(NANOS_PER_SECOND) as u32).ok_or(OUT_OF_RANGE)?)
}

pub fn timestamp_text(nanos: i128) -> Result<String> {
    Ok(date_time(nanos)?.to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

pub fn call<'a>(name: &str, arguments: &[Value<'a>], _: &mut Budget) -> Result<Option<Value<'a>>> {
    use Value::{Duration, Int, Text, Timestamp};
    Ok(Some(match (name, arguments) {
        ("timestamp", [Timestamp(nanos, _)] | [Timestamp(nanos, Some(_)), Int(_)]) => timestamp(*nanos)?,
        ("timestamp", [Int(seconds)]) => timestamp(i128::from(*seconds) * NANOS_PER_SECOND)?,
        ("timestamp", [Int(count), Int(digits @ (0 | 3 | 6 | 9))]) => {
            timestamp(i128::from(*count) * 10_i128.pow(9 - *digits as u32))?
        }
        ("timestamp", [Text(text)]) => {
            let parsed = DateTime::parse_from_rfc3339(text).map_err(|_| "a string is no timestamp")?;
            timestamp(i128::from(parsed.timestamp()) * NANOS_PER_SECOND + i128::from(parsed.timestamp_subsec_nanos()))?
        }
        ("duration", [Duration(nanos)]) => Duration(*nanos),
        ("duration", [Text(text)]) => duration(parse_duration(text).ok_or("a string is no duration")?)?,
        ("timestamp" | "duration", _) => return Ok(None),
        ("getHours", [Duration(nanos)]) => Int((nanos / HOUR) as i64),
        ("getMinutes", [Duration(nanos)]) => Int((nanos / MINUTE) as i64),
        ("getSeconds", [Duration(nanos)]) => Int((nanos / NANOS_PER_SECOND) as i64),
        ("getMilliseconds", [Duration(nanos)]) => Int((nanos / MILLISECOND) as i64),
        (_, [Timestamp(nanos, _)]) => Int(part(name, &date_time(*nanos)?)),
        (_, [Timestamp(nanos, _), Text(zone)]) => {
            let zone: Tz = zone.parse().map_err(|_| "a time zone is not known")?;
            Int(part(name, &date_time(*nanos)?.with_timezone(&zone)))
        }
        _ => return Ok(None),
    }))
}

fn part(function: &str, time: &(impl Datelike + Timelike)) -> i64 {
    i64::from(match function {
        "getFullYear" => return time.year().into(),
        "getMonth" => time.month0(),
        "getDate" => time.day(),
        "getDayOfMonth" => time.day0(),
        "getDayOfWeek" => time.weekday().num_days_from_sunday(),
        "getDayOfYear" => time.ordinal0(),
        "getHours" => time.hour(),
        "getMinutes" => time.minute(),
        "getSeconds" => time.second(),
        _ => time.nanosecond() / MILLISECOND as u32,
    })
}

/// Parses a text such as `1h30m` or `-1.5s` into nanoseconds.
fn parse_duration(text: &str) -> Option<i128> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(0);
    }
    let mut total = 0_i128;
    loop {
        let (number, after) =
            rest.split_at(rest.find(|character: char| !character.is_ascii_digit() && character != '.')?);
        let (name, unit) = UNITS.into_iter().find(|(name, _)| after.starts_with(name))?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let scaled = format!("{whole}{fraction}").parse::<i128>().ok()?.checked_mul(unit)?;
        total = total.checked_add(scaled / 10_i128.checked_pow(fraction.len().try_into().ok()?)?)?;
        rest = &after[name.len()..];
        if rest.is_empty() {
            return Some(if text.starts_with('-') { -total } else { total });
        }
    }
}

//! Parses and formats dates and times as ISO 8601 has them, in any year.

use arrow::datatypes::TimeUnit;
use chrono::{Datelike, NaiveDate};

use crate::codec::EncodeError;
use crate::codec::common::time::{NANOS_PER_SECOND, ticks_per_second};
use crate::schema::model::Unit;

const SECONDS_PER_DAY: i64 = 86_400;

/// The calendar repeats itself after this many years, which extends it beyond those that chrono knows.
const YEARS_PER_CYCLE: i64 = 400;
const DAYS_PER_CYCLE: i64 = 146_097;

fn per_second(unit: Unit) -> i64 {
    ticks_per_second(match unit {
        Unit::Millis => TimeUnit::Millisecond,
        Unit::Micros => TimeUnit::Microsecond,
        Unit::Nanos => TimeUnit::Nanosecond,
    })
}

fn digits(text: &[u8]) -> Option<i64> {
    text.iter().try_fold(0, |number, digit| digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0')))
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|digit| digit.is_ascii_digit()).count())
}

/// Returns the sign at the start of a text as 1 or -1, and the text that follows. ISO 8601's own minus is U+2212.
fn sign(text: &[u8]) -> Option<(i64, &[u8])> {
    match text {
        [b'+', rest @ ..] => Some((1, rest)),
        [b'-', rest @ ..] | [0xe2, 0x88, 0x92, rest @ ..] => Some((-1, rest)),
        _ => None,
    }
}

/// Parses a date into days since 1970, and returns the text that follows too. The digits are read here, as chrono's
/// parser takes other forms too.
fn calendar(text: &[u8]) -> Option<(i64, &[u8])> {
    let (sign, unsigned) = sign(text).unwrap_or((1, text));
    let (leading, after) = split_digits(unsigned);
    let (year, month, day, rest) = match (leading.len(), after) {
        (4..=12, [b'-', _, _, b'-', _, _, rest @ ..]) => (leading, &after[1..3], &after[4..6], rest),
        (8, _) => (&leading[..4], &leading[4..6], &leading[6..], after),
        _ => return None,
    };
    let year = sign * digits(year)?;
    let in_cycle = year.rem_euclid(YEARS_PER_CYCLE) as i32;
    let days = NaiveDate::from_ymd_opt(in_cycle, digits(month)? as u32, digits(day)? as u32)?.to_epoch_days();
    Some((year.div_euclid(YEARS_PER_CYCLE) * DAYS_PER_CYCLE + i64::from(days), rest))
}

/// Parses a date into days since 1970. It must have hyphens, as digits alone could be anything.
pub fn date(text: &[u8]) -> Option<i64> {
    calendar(text).filter(|(_, rest)| rest.is_empty() && text.len() >= 10).map(|(days, _)| days)
}

/// Parses `hh`, `hh:mm` or `hh:mm:ss`, with or without colons. Returns the seconds, whether those were written, and the
/// text that follows.
fn whole_seconds(text: &[u8]) -> Option<(i64, bool, &[u8])> {
    let (hours, mut rest) = text.split_at_checked(2)?;
    let mut seconds = digits(hours)? * 3600;
    // A leap second has the number 60.
    for (size, greatest) in [(60, 59), (1, 60)] {
        let part = rest.strip_prefix(b":").unwrap_or(rest).split_at_checked(2);
        let Some((count, after)) = part.and_then(|(part, after)| Some((digits(part)?, after))) else {
            return Some((seconds, false, rest));
        };
        seconds += (count <= greatest).then_some(count * size)?;
        rest = after;
    }
    Some((seconds, true, rest))
}

/// Parses a time of day into units since midnight, and returns the text that follows too. Finer digits are cut. The day
/// ends at 24:00.
fn clock(text: &[u8], unit: Unit) -> Option<(i64, &[u8])> {
    let (seconds, has_seconds, rest) = whole_seconds(text).filter(|(seconds, ..)| *seconds <= SECONDS_PER_DAY)?;
    let whole = seconds * per_second(unit);
    let ([b'.' | b',', rest @ ..], true) = (rest, has_seconds) else { return Some((whole, rest)) };
    let (fraction, rest) = split_digits(rest);
    let kept = &fraction[..fraction.len().min(9)];
    let nanos = digits(kept)? * 10_i64.pow(9 - kept.len() as u32);
    (!kept.is_empty()).then_some((whole + nanos / (NANOS_PER_SECOND / per_second(unit)), rest))
}

/// Parses a time of day into units since midnight. It must have a colon, as digits alone could be anything.
pub fn time(text: &[u8], unit: Unit) -> Option<i64> {
    let (time, rest) = clock(text, unit)?;
    (rest.is_empty() && text.contains(&b':') && time < SECONDS_PER_DAY * per_second(unit)).then_some(time)
}

/// Parses an offset from UTC into seconds. A zone's name may follow in brackets, as Java writes it.
fn offset(text: &[u8]) -> Option<i64> {
    let (seconds, rest) = match text.strip_prefix(b" ").unwrap_or(text) {
        [b'Z' | b'z', rest @ ..] | [b'U', b'T', b'C', rest @ ..] => (0, rest),
        signed => {
            let (sign, unsigned) = sign(signed)?;
            let (seconds, _, rest) = whole_seconds(unsigned)?;
            (sign * seconds, rest)
        }
    };
    (seconds.abs() < SECONDS_PER_DAY && matches!(rest, [] | [b'[', .., b']'])).then_some(seconds)
}

/// Parses a timestamp into units since 1970. An instant must have an offset, and a local timestamp must not.
pub fn timestamp(text: &[u8], unit: Unit, is_local: bool) -> Option<i128> {
    let (days, [b'T' | b't' | b' ', rest @ ..]) = calendar(text)? else { return None };
    let (time, zone) = clock(rest, unit)?;
    let offset = if is_local { zone.is_empty().then_some(0) } else { offset(zone) }?;
    let midnight = i128::from(days) * i128::from(SECONDS_PER_DAY) - i128::from(offset);
    Some(midnight * i128::from(per_second(unit)) + i128::from(time))
}

#[inline(always)]
fn write_digits(mut number: i64, width: u32, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + width as usize, b'0');
    for digit in out[start..].iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
}

/// Writes a date. A year outside 0 to 9999 has a sign.
pub fn write_date(days: i64, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    let date = NaiveDate::from_epoch_days(days.rem_euclid(DAYS_PER_CYCLE) as i32).ok_or("it is not a date")?;
    let year = days.div_euclid(DAYS_PER_CYCLE) * YEARS_PER_CYCLE + i64::from(date.year());
    match year {
        ..0 => out.push(b'-'),
        0..=9999 => {}
        _ => out.push(b'+'),
    }
    write_digits(year.abs(), year.abs().max(1000).ilog10() + 1, out);
    for part in [date.month(), date.day()] {
        out.push(b'-');
        write_digits(part.into(), 2, out);
    }
    Ok(())
}

/// Writes a time of day with 0, 3, 6 or 9 digits after the second, as few as lose nothing.
pub fn write_time(time: i64, per_second: i64, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    if !(0..SECONDS_PER_DAY * per_second).contains(&time) {
        return Err("it is not a time of day");
    }
    let seconds = time / per_second;
    let mut fraction = time % per_second * (NANOS_PER_SECOND / per_second);
    let mut width = 9;
    write_digits(seconds / 3600, 2, out);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        write_digits(part, 2, out);
    }
    if fraction != 0 {
        while fraction % 1000 == 0 {
            fraction /= 1000;
            width -= 3;
        }
        out.push(b'.');
        write_digits(fraction, width, out);
    }
    Ok(())
}

pub fn write_timestamp(time: i64, per_second: i64, is_local: bool, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    write_date(time.div_euclid(SECONDS_PER_DAY * per_second), out)?;
    out.push(b'T');
    write_time(time.rem_euclid(SECONDS_PER_DAY * per_second), per_second, out)?;
    if !is_local {
        out.push(b'Z');
    }
    Ok(())
}

/// Returns the text of an instant in any year, to the nanosecond.
pub fn instant_text(seconds: i64, nanos: i64) -> Option<String> {
    let mut text = Vec::new();
    write_date(seconds.div_euclid(SECONDS_PER_DAY), &mut text).ok()?;
    text.push(b'T');
    write_time(seconds.rem_euclid(SECONDS_PER_DAY) * NANOS_PER_SECOND + nanos, NANOS_PER_SECOND, &mut text).ok()?;
    text.push(b'Z');
    String::from_utf8(text).ok()
}

//! Parses and formats dates and times as RFC 3339 has them, in the years 0 to 9999.

use arrow::datatypes::TimeUnit;
use chrono::{Datelike, NaiveDate};

use crate::codec::EncodeError;
use crate::codec::common::time::{NANOS_PER_SECOND, ticks_per_second};
use crate::schema::model::Unit;

const SECONDS_PER_DAY: i64 = 86_400;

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

/// Parses a date into days since 1970. The digits are read here, as chrono's parser takes other forms too.
pub fn date(text: &[u8]) -> Option<i32> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text else { return None };
    let year = digits(&text[..4])? as i32;
    let month = digits(&text[5..7])? as u32;
    let day = digits(&text[8..])? as u32;
    Some(NaiveDate::from_ymd_opt(year, month, day)?.to_epoch_days())
}

/// Parses a time of day into units since midnight, and returns the text that follows too. Finer digits are cut.
fn clock(text: &[u8], unit: Unit) -> Option<(i64, &[u8])> {
    let [_, _, b':', _, _, b':', _, _, rest @ ..] = text else { return None };
    let hour = digits(&text[..2]).filter(|hour| *hour < 24)?;
    let minute = digits(&text[3..5]).filter(|minute| *minute < 60)?;
    let second = digits(&text[6..8]).filter(|second| *second <= 60)?;
    let whole = (hour * 3600 + minute * 60 + second) * per_second(unit);
    let Some(rest) = rest.strip_prefix(b".") else { return Some((whole, rest)) };
    let (fraction, rest) = rest.split_at(rest.iter().take_while(|digit| digit.is_ascii_digit()).count());
    let kept = &fraction[..fraction.len().min(9)];
    let nanos = digits(kept)? * 10_i64.pow(9 - kept.len() as u32);
    (!kept.is_empty()).then_some((whole + nanos / (NANOS_PER_SECOND / per_second(unit)), rest))
}

pub fn time(text: &[u8], unit: Unit) -> Option<i64> {
    clock(text, unit)
        .filter(|(time, rest)| rest.is_empty() && *time < SECONDS_PER_DAY * per_second(unit))
        .map(|(time, _)| time)
}

/// Parses a timestamp into units since 1970. An instant must have an offset, and a local timestamp must not.
pub fn timestamp(text: &[u8], unit: Unit, is_local: bool) -> Option<i64> {
    let (day, [b'T' | b't' | b' ', rest @ ..]) = text.split_at_checked(10)? else { return None };
    let (time, zone) = clock(rest, unit)?;
    let offset = match (zone, is_local) {
        ([], true) | ([b'Z' | b'z'], false) => 0,
        ([sign @ (b'+' | b'-'), _, _, b':', _, _], false) => {
            let hours = digits(&zone[1..3]).filter(|hours| *hours < 24)?;
            let minutes = digits(&zone[4..]).filter(|minutes| *minutes < 60)?;
            (hours * 3600 + minutes * 60) * if *sign == b'-' { -1 } else { 1 }
        }
        _ => return None,
    };
    let midnight = i64::from(date(day)?) * SECONDS_PER_DAY - offset;
    let ticks = i128::from(midnight) * i128::from(per_second(unit)) + i128::from(time);
    ticks.try_into().ok()
}

fn write_digits(number: i64, width: u32, out: &mut Vec<u8>) {
    out.extend((0..width).rev().map(|power| b'0' + (number / 10_i64.pow(power) % 10) as u8));
}

pub fn write_date(days: i64, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    let date = i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days);
    let date = date.filter(|date| (0..=9999).contains(&date.year())).ok_or("it is not in the years 0 to 9999")?;
    write_digits(date.year().into(), 4, out);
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

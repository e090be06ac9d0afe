//! Dates and times as RFC 3339 spells them, in the years 0 to 9999.

use crate::codec::EncodeError;
use crate::schema::model::Unit;

const DAY: i64 = 86_400;
const NANOS: i64 = 1_000_000_000;

/// The calendar repeats after 400 years. Years here start in March, so that the leap day comes last.
const ERA: i64 = 146_097;
const EPOCH: i64 = 719_468;

pub fn per_second(unit: Unit) -> i64 {
    match unit {
        Unit::Millis => 1_000,
        Unit::Micros => 1_000_000,
        Unit::Nanos => NANOS,
    }
}

fn days_before(year_of_era: i64) -> i64 {
    year_of_era * 365 + year_of_era / 4 - year_of_era / 100
}

fn civil(days: i64) -> (i64, i64, i64) {
    let (era, day) = ((days + EPOCH).div_euclid(ERA), (days + EPOCH).rem_euclid(ERA));
    let year = (day - day / 1460 + day / 36_524 - day / (ERA - 1)) / 365;
    let day = day - days_before(year);
    let month = (5 * day + 2) / 153;
    (era * 400 + year + month / 10, (month + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

fn digits(text: &[u8]) -> Option<i64> {
    text.iter().try_fold(0, |number, digit| digit.is_ascii_digit().then(|| number * 10 + i64::from(digit - b'0')))
}

/// Days since 1970.
pub fn date(text: &[u8]) -> Option<i64> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text else { return None };
    let (year, month, day) = (digits(&text[..4])?, digits(&text[5..7])?, digits(&text[8..])?);
    let from_march = year - i64::from(month < 3);
    let day_of_era = days_before(from_march.rem_euclid(400)) + (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    let days = from_march.div_euclid(400) * ERA + day_of_era - EPOCH;
    (civil(days) == (year, month, day)).then_some(days)
}

/// Units since midnight, and the text that follows. Finer digits are cut.
fn clock(text: &[u8], unit: Unit) -> Option<(i64, &[u8])> {
    let [_, _, b':', _, _, b':', _, _, rest @ ..] = text else { return None };
    let (hour @ ..24, minute @ ..60, second @ ..=60) =
        (digits(&text[..2])?, digits(&text[3..5])?, digits(&text[6..8])?)
    else {
        return None;
    };
    let whole = (hour * 3600 + minute * 60 + second) * per_second(unit);
    let Some(rest) = rest.strip_prefix(b".") else { return Some((whole, rest)) };
    let (fraction, rest) = rest.split_at(rest.iter().take_while(|digit| digit.is_ascii_digit()).count());
    let kept = &fraction[..fraction.len().min(9)];
    let nanos = digits(kept)? * 10_i64.pow(9 - kept.len() as u32);
    (!kept.is_empty()).then_some((whole + nanos / (NANOS / per_second(unit)), rest))
}

pub fn time(text: &[u8], unit: Unit) -> Option<i64> {
    clock(text, unit).filter(|(time, rest)| rest.is_empty() && *time < DAY * per_second(unit)).map(|(time, _)| time)
}

/// Units since 1970. An instant must have an offset, and a local timestamp must not.
pub fn timestamp(text: &[u8], unit: Unit, is_local: bool) -> Option<i64> {
    let (day, [b'T' | b't' | b' ', rest @ ..]) = text.split_at_checked(10)? else { return None };
    let (time, zone) = clock(rest, unit)?;
    let offset = match (zone, is_local) {
        ([], true) | ([b'Z' | b'z'], false) => 0,
        ([sign @ (b'+' | b'-'), _, _, b':', _, _], false) => {
            let (hours @ ..24, minutes @ ..60) = (digits(&zone[1..3])?, digits(&zone[4..])?) else { return None };
            (hours * 3600 + minutes * 60) * if *sign == b'-' { -1 } else { 1 }
        }
        _ => return None,
    };
    (i128::from(date(day)? * DAY - offset) * i128::from(per_second(unit)) + i128::from(time)).try_into().ok()
}

fn write_digits(number: i64, width: u32, out: &mut Vec<u8>) {
    out.extend((0..width).rev().map(|place| b'0' + (number / 10_i64.pow(place) % 10) as u8));
}

pub fn write_date(days: i64, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    let (year @ 0..=9999, month, day) = civil(days) else { return Err("it is not in the years 0 to 9999") };
    write_digits(year, 4, out);
    for part in [month, day] {
        out.push(b'-');
        write_digits(part, 2, out);
    }
    Ok(())
}

/// With 0, 3, 6 or 9 digits after the second, as few as lose nothing.
pub fn write_time(time: i64, per_second: i64, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    if !(0..DAY * per_second).contains(&time) {
        return Err("it is not a time of day");
    }
    let (seconds, mut fraction, mut width) = (time / per_second, time % per_second * (NANOS / per_second), 9);
    write_digits(seconds / 3600, 2, out);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        write_digits(part, 2, out);
    }
    if fraction != 0 {
        while fraction % 1000 == 0 {
            (fraction, width) = (fraction / 1000, width - 3);
        }
        out.push(b'.');
        write_digits(fraction, width, out);
    }
    Ok(())
}

pub fn write_timestamp(time: i64, per_second: i64, is_local: bool, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    write_date(time.div_euclid(DAY * per_second), out)?;
    out.push(b'T');
    write_time(time.rem_euclid(DAY * per_second), per_second, out)?;
    out.extend((!is_local).then_some(b'Z'));
    Ok(())
}

//! Date patterns as PostgreSQL and Java write them. DataFusion knows only those of `strftime`, and prints others as text.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use datafusion_common::{Result, exec_datafusion_err};
use datafusion_expr::ScalarUDF;

use crate::kernel::{self, strict_cast};

/// The formats that `to_char` takes for a duration.
pub const DURATION_FORMATS: [&str; 2] = ["pretty", "ISO8601"];

/// The name of the function that translates a pattern which a record brings. No user can write it without quotes.
pub const TRANSLATE: &str = "date pattern";

/// A `strftime` format, and the SQL that finishes what it prints, with `?` for that.
#[derive(Debug, PartialEq, Eq)]
pub struct Part {
    pub format: String,
    pub finish: &'static str,
}

const UNCHANGED: &str = "?";

/// PostgreSQL's patterns for numbers, the longest first. They match in any case.
const POSTGRES_NUMBERS: [(&str, &str); 20] = [
    ("TZH:TZM", "%:z"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("YYYY", "%Y"),
    ("IYYY", "%G"),
    ("DDD", "%j"),
    ("FF3", "%3f"),
    ("FF6", "%6f"),
    ("HH", "%I"),
    ("MI", "%M"),
    ("SSSS", ""),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("YY", "%y"),
    ("MM", "%m"),
    ("DD", "%d"),
    ("IW", "%V"),
    ("ID", "%u"),
    ("Q", "%q"),
];

/// PostgreSQL's patterns for names, each with whether it is padded to nine characters. The case of the pattern is that
/// of the name.
const POSTGRES_NAMES: [(&str, &str, bool); 6] = [
    ("MONTH", "%B", true),
    ("MON", "%b", false),
    ("DAY", "%A", true),
    ("DY", "%a", false),
    ("AM", "%p", false),
    ("PM", "%p", false),
];

pub fn takes_pattern(function: &str) -> bool {
    function.starts_with("to_timestamp") || matches!(function, "to_char" | "to_date" | "to_time" | "to_unixtime")
}

/// Translates a date pattern into `strftime` formats. `prefers_java` decides a pattern that both dialects could have
/// written. The error quotes no pattern.
pub fn translate(pattern: &str, prefers_java: bool, prints: bool) -> Result<Vec<Part>, String> {
    if pattern.contains('%') || DURATION_FORMATS.iter().any(|format| format.eq_ignore_ascii_case(pattern)) {
        return Ok(vec![Part { format: pattern.to_owned(), finish: UNCHANGED }]);
    }
    let unquoted: String = pattern.split(['\'', '"']).step_by(2).collect();
    let has = |marks: &[&str]| marks.iter().any(|mark| unquoted.contains(mark));
    let is_postgres = ["HH24", "HH12", "MI", "MON", "FM"].iter().any(|mark| unquoted.to_uppercase().contains(mark));
    let has_mixed_case = has(&["yy", "dd", "mm", "ss"]) && has(&["MM", "HH"]);
    let is_java = has_mixed_case
        || pattern.contains('\'')
        || has(&["MMM", "EEE", "hh:mm", "h:mm", "mm:ss"])
        || prefers_java && !has(&["YY", "DD", "mm-dd", "dd-mm", "mm/dd", "dd/mm", "dd.mm"]);
    if is_java && !is_postgres { java(pattern, prints) } else { postgres(pattern) }
}

/// Joins parts into one format, for a function that reads, or where the pattern is not known until a record comes.
pub fn one_format(parts: Vec<Part>, prints: bool) -> Result<String, String> {
    if prints && parts.iter().any(|part| part.finish != UNCHANGED) {
        return Err("a padded or capitalised name needs a pattern in single quotes".to_owned());
    }
    Ok(parts.into_iter().map(|part| part.format).collect())
}

/// Returns the function that translates patterns row by row. Its arguments are the pattern, `prefers_java` and
/// `prints`.
pub fn translator() -> Arc<ScalarUDF> {
    kernel::function(TRANSLATE, DataType::Utf8, |arguments, _| {
        let patterns = strict_cast(&arguments[0], &DataType::Utf8)?;
        let flag = |at: usize| arguments[at].as_boolean().value(0);
        let format = |pattern| translate(pattern, flag(1), flag(2)).and_then(|parts| one_format(parts, flag(2)));
        let formats: Result<StringArray, _> =
            patterns.as_string::<i32>().iter().map(|pattern| pattern.map(format).transpose()).collect();
        Ok(Arc::new(formats.map_err(|reason| exec_datafusion_err!("{reason}"))?) as ArrayRef)
    })
}

fn push(parts: &mut Vec<Part>, format: &str, finish: &'static str) {
    match parts.last_mut() {
        Some(last) if last.finish == UNCHANGED && finish == UNCHANGED => last.format.push_str(format),
        _ => parts.push(Part { format: format.to_owned(), finish }),
    }
}

fn postgres(mut rest: &str) -> Result<Vec<Part>, String> {
    let starts = |text: &str, with: &str| text.get(..with.len()).is_some_and(|start| start.eq_ignore_ascii_case(with));
    let mut parts = vec![Part { format: String::new(), finish: UNCHANGED }];
    while let Some(first) = rest.chars().next() {
        let is_unpadded = starts(rest, "FM");
        let field = &rest[if is_unpadded { 2 } else { 0 }..];
        if let Some((name, format, is_padded)) = POSTGRES_NAMES.iter().find(|(name, ..)| starts(field, name)) {
            let is_upper = |at: usize| field.as_bytes()[at].is_ascii_uppercase();
            let finish = match (is_upper(0), is_upper(1), *is_padded && !is_unpadded) {
                (true, true, false) if *format != "%p" => "upper(?)",
                (true, true, true) => "rpad(upper(?), 9)",
                (true, _, false) => UNCHANGED,
                (true, false, true) => "rpad(?, 9)",
                (false, _, false) => "lower(?)",
                (false, _, true) => "rpad(lower(?), 9)",
            };
            push(&mut parts, format, finish);
            rest = &field[name.len()..];
        } else if let Some((name, format)) = POSTGRES_NUMBERS.iter().find(|(name, _)| starts(field, name))
            && !format.is_empty()
        {
            let is_plain = is_unpadded && format.len() == 2;
            push(&mut parts, &if is_plain { format.replace('%', "%-") } else { (*format).to_owned() }, UNCHANGED);
            rest = &field[name.len()..];
        } else if first == '"' {
            let (quoted, after) = rest[1..].split_once('"').ok_or("the date pattern has an open quote")?;
            push(&mut parts, quoted, UNCHANGED);
            rest = after;
        } else if first.is_ascii_alphabetic() && (!"TZ".contains(first) || starts(rest, "TZ") || starts(rest, "TH")) {
            return Err(unknown_letter(first, "PostgreSQL", "double"));
        } else {
            push(&mut parts, &rest[..first.len_utf8()], UNCHANGED);
            rest = &rest[first.len_utf8()..];
        }
    }
    Ok(parts)
}

fn java(mut rest: &str, prints: bool) -> Result<Vec<Part>, String> {
    let mut format = String::new();
    while let Some(first) = rest.chars().next() {
        if first == '\'' {
            let (quoted, after) = rest[1..].split_once('\'').ok_or("the date pattern has an open quote")?;
            format.push_str(if quoted.is_empty() { "'" } else { quoted });
            rest = after;
            continue;
        }
        let after = rest.trim_start_matches(first);
        let run = &rest[..rest.len() - after.len()];
        format.push_str(match run {
            "y" | "yyyy" | "uuuu" => "%Y",
            "yy" | "uu" => "%y",
            "M" => "%-m",
            "MM" => "%m",
            "MMM" => "%b",
            "MMMM" => "%B",
            "d" => "%-d",
            "dd" => "%d",
            "DDD" => "%j",
            "E" | "EE" | "EEE" => "%a",
            "EEEE" => "%A",
            "H" => "%-H",
            "HH" => "%H",
            "h" => "%-I",
            "hh" => "%I",
            "a" => "%p",
            "m" => "%-M",
            "mm" => "%M",
            "s" => "%-S",
            "ss" => "%S",
            "SSS" => "%3f",
            "SSSSSS" => "%6f",
            "SSSSSSSSS" => "%9f",
            "Z" | "xx" => "%z",
            "xxx" => "%:z",
            // Every instant is in UTC.
            "X" | "XX" | "XXX" if prints => "Z",
            "X" | "XX" | "XXX" => "%#z",
            _ if first.is_ascii_alphabetic() => return Err(unknown_letter(first, "Java", "single")),
            text => text,
        });
        rest = after;
    }
    Ok(vec![Part { format, finish: UNCHANGED }])
}

fn unknown_letter(letter: char, dialect: &str, quotes: &str) -> String {
    format!(
        "the date pattern reads as {dialect}'s, in which weir does not know this use of `{letter}`; put text in {quotes} quotes, or write a format such as '%Y-%m-%d'"
    )
}

//! The functions on strings. Positions count code points.

use regex::{Regex, RegexBuilder};

use super::functions::to_text;
use super::{Budget, ITEM_COST, Result};
use crate::codec::dynamic::Value;

/// The most memory of a compiled pattern, and so the cost of compiling one for a record.
const MAX_PATTERN_SIZE: usize = 1 << 20;

const OUT_OF_RANGE: &str = "a position in a string is out of range";

/// Compiles a pattern of RE2, whose classes such as `\d` are ASCII.
pub fn regex(pattern: &str) -> Result<Regex> {
    let mut translated = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            translated.push(character);
            continue;
        }
        match characters.next() {
            Some('d') => translated.push_str("[0-9]"),
            Some('D') => translated.push_str("[^0-9]"),
            Some('w') => translated.push_str("[0-9A-Za-z_]"),
            Some('W') => translated.push_str("[^0-9A-Za-z_]"),
            Some('s') => translated.push_str(r"[\t\n\f\r ]"),
            Some('S') => translated.push_str(r"[^\t\n\f\r ]"),
            Some('b') => translated.push_str(r"(?-u:\b)"),
            Some(itself @ ('<' | '>')) => translated.push(itself),
            other => translated.extend(['\\'].into_iter().chain(other)),
        }
    }
    // The error would quote a pattern that may come from a record.
    let compiled = RegexBuilder::new(&translated).size_limit(MAX_PATTERN_SIZE).build();
    compiled.map_err(|_| "the pattern of `matches` is not valid, or is too large".into())
}

pub fn call<'a>(name: &str, arguments: &[Value<'a>], budget: &mut Budget) -> Result<Option<Value<'a>>> {
    use Value::{Bool, Int, Text};
    let (text, rest) = match arguments {
        [Value::List(items)] if name == "join" => return join(items, "", budget),
        [Value::List(items), Text(separator)] if name == "join" => return join(items, separator, budget),
        [Text(text), rest @ ..] => (&**text, rest),
        _ => return Ok(None),
    };
    // A negative limit is none.
    let limit = |given: &i64| usize::try_from(*given).unwrap_or(usize::MAX);
    Ok(Some(match (name, rest) {
        ("contains", [Text(part)]) => Bool(text.contains(&**part)),
        ("startsWith", [Text(part)]) => Bool(text.starts_with(&**part)),
        ("endsWith", [Text(part)]) => Bool(text.ends_with(&**part)),
        ("matches", [Text(pattern)]) => {
            budget.spend(MAX_PATTERN_SIZE)?;
            Bool(regex(pattern)?.is_match(text))
        }
        ("lowerAscii", []) => Value::text(text.to_ascii_lowercase()),
        ("upperAscii", []) => Value::text(text.to_ascii_uppercase()),
        ("trim", []) => Value::text(text.trim().to_owned()),
        ("charAt", [Int(at)]) => Value::text(String::from_iter(text[offset(text, *at)?..].chars().take(1))),
        ("substring", [Int(start)]) => Value::text(text[offset(text, *start)?..].to_owned()),
        ("substring", [Int(start), Int(end)]) => {
            Value::text(text.get(offset(text, *start)?..offset(text, *end)?).ok_or(OUT_OF_RANGE)?.to_owned())
        }
        ("indexOf", [Text(part)]) => position(text, text.find(&**part)),
        ("indexOf", [Text(part), Int(from)]) => {
            let from = offset(text, *from)?;
            position(text, text[from..].find(&**part).map(|at| from + at))
        }
        ("lastIndexOf", [Text(part)]) => position(text, text.rfind(&**part)),
        ("lastIndexOf", [Text(part), Int(last)]) => {
            let end = text.floor_char_boundary(offset(text, *last)? + part.len());
            position(text, text[..end].rfind(&**part))
        }
        ("replace", [Text(old), Text(new)]) => replace(text, old, new, usize::MAX, budget)?,
        ("replace", [Text(old), Text(new), Int(most)]) => replace(text, old, new, limit(most), budget)?,
        ("split", [Text(separator)]) => split(text, separator, usize::MAX, budget)?,
        ("split", [Text(separator), Int(most)]) => split(text, separator, limit(most), budget)?,
        _ => return Ok(None),
    }))
}

/// Fills in the clauses `%s`, `%d`, `%f` and `%.Nf`, and `%x` of text and bytes.
pub fn format<'a>(_: &str, arguments: &[Value<'a>], budget: &mut Budget) -> Result<Option<Value<'a>>> {
    const MISMATCH: &str = "the clauses of `format` do not fit its list";
    let [Value::Text(template), Value::List(items)] = arguments else { return Ok(None) };
    let (mut rest, mut items) = (&**template, items.iter());
    let mut formatted = String::new();
    while let Some((before, clause)) = rest.split_once('%') {
        let (precision, after) =
            clause.split_at(clause.find(|it: char| it != '.' && !it.is_ascii_digit()).unwrap_or(0));
        let (verb, after) = after.split_at_checked(1).ok_or(MISMATCH)?;
        let item = if verb == "%" { None } else { items.next() };
        let digits = precision.strip_prefix('.').and_then(|digits| digits.parse::<u8>().ok());
        let text = match (verb, precision, item) {
            ("%", "", _) => Some("%".to_owned()),
            ("s", "", Some(item)) | ("d", "", Some(item @ (Value::Int(_) | Value::Uint(_)))) => to_text(item)?,
            ("f", _, Some(item)) if precision.is_empty() || digits.is_some() => {
                item.as_double().map(|number| format!("{number:.*}", digits.unwrap_or(6).into()))
            }
            ("x", "", Some(Value::Text(text))) => Some(hex::encode(&**text)),
            ("x", "", Some(Value::Bytes(bytes))) => Some(hex::encode(bytes)),
            _ => None,
        };
        let text = text.ok_or(MISMATCH)?;
        budget.spend(ITEM_COST + text.len())?;
        formatted.extend([before, &text]);
        rest = after;
    }
    if items.next().is_some() { Err(MISMATCH.into()) } else { Ok(Some(Value::text(formatted + rest))) }
}

/// Returns the offset of a position, which may be the end.
fn offset(text: &str, position: i64) -> Result<usize> {
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    Ok(usize::try_from(position).ok().and_then(|position| offsets.nth(position)).ok_or(OUT_OF_RANGE)?)
}

fn position<'a>(text: &str, offset: Option<usize>) -> Value<'a> {
    Value::Int(offset.map_or(-1, |offset| text[..offset].chars().count() as i64))
}

fn replace<'a>(text: &str, old: &str, new: &str, most: usize, budget: &mut Budget) -> Result<Value<'a>> {
    let count = text.matches(old).take(most).count();
    budget.spend(count.saturating_mul(new.len()))?;
    Ok(Value::text(text.replacen(old, new, count)))
}

fn split<'a>(text: &str, separator: &str, most: usize, budget: &mut Budget) -> Result<Value<'a>> {
    budget.spend(text.split(separator).take(most).count() * ITEM_COST)?;
    let part = |part: &str| Value::text(part.to_owned());
    if !separator.is_empty() {
        return Ok(Value::list(text.splitn(most, separator).map(part).collect()));
    }
    let mut bounds: Vec<_> = text.char_indices().map(|(offset, _)| offset).take(most).collect();
    bounds.push(text.len());
    Ok(Value::list(bounds.windows(2).map(|pair| part(&text[pair[0]..pair[1]])).collect()))
}

fn join<'a>(items: &[Value<'a>], separator: &str, budget: &mut Budget) -> Result<Option<Value<'a>>> {
    let mut parts = Vec::new();
    for item in items {
        let Value::Text(part) = item else { return Ok(None) };
        budget.spend(ITEM_COST + part.len() + separator.len())?;
        parts.push(&**part);
    }
    Ok(Some(Value::text(parts.join(separator))))
}

//! Finds values in JSON text. It builds no tree, so numbers keep their digits and a document takes no more memory.

use std::borrow::Cow;

use datafusion_common::{Result, plan_datafusion_err};
use serde::de::IgnoredAny;

/// One level of a JSON path.
pub enum Step<'a> {
    /// A key. In an array, one that is a number counts as an index.
    Key(&'a str),
    /// An index from 0, or from the end if it is negative.
    Index(i64),
}

/// Parses a path such as `$.a[0]."b c"`. Text that does not start like one is a single key.
pub fn parse_path(path: &str) -> Result<Vec<Step<'_>>> {
    // SQL's modes differ in whether a path that finds nothing is an error, which Flink then makes null too.
    let modeless =
        ["lax ", "strict "].iter().find_map(|mode| path.strip_prefix(mode).filter(|rest| rest.starts_with('$')));
    let Some(mut rest) =
        modeless.unwrap_or(path).strip_prefix('$').filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    else {
        return Ok(vec![Step::Key(path)]);
    };
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (step, after) = first_step(rest)
            .ok_or_else(|| plan_datafusion_err!("a JSON path has only keys and indexes, as in '$.items[0].sku'"))?;
        steps.push(step);
        rest = after;
    }
    Ok(steps)
}

fn first_step(path: &str) -> Option<(Step<'_>, &str)> {
    for (open, close) in [(".\"", "\""), ("['", "']"), ("[\"", "\"]")] {
        if let Some(quoted) = path.strip_prefix(open) {
            return quoted.split_once(close).map(|(key, rest)| (Step::Key(key), rest));
        }
    }
    if let Some(subscript) = path.strip_prefix('[') {
        let (index, rest) = subscript.split_once(']')?;
        let index = index.strip_prefix('#').filter(|from_end| from_end.starts_with('-')).unwrap_or(index);
        return Some((Step::Index(index.parse().ok()?), rest));
    }
    let path = path.strip_prefix('.')?;
    let (key, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
    (!matches!(key, "" | "*" | "**")).then_some((Step::Key(key), rest))
}

pub fn is_valid(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Returns the part of a valid value that a step leads to. Of two equal keys, the last counts.
pub fn follow<'a>(value: &'a str, step: &Step) -> Option<&'a str> {
    match *step {
        Step::Key(key) if value.starts_with('[') => follow(value, &Step::Index(key.parse().ok()?)),
        Step::Key(key) => {
            let named = members(value).filter(|(own, _)| unquote(own).is_some_and(|own| own == key));
            named.last().map(|(_, member)| member)
        }
        Step::Index(index) => {
            let from_start = if index < 0 { index + items(value).count() as i64 } else { index };
            items(value).nth(usize::try_from(from_start).ok()?)
        }
    }
}

/// Returns an array's items, and nothing for another value.
pub fn items(value: &str) -> impl Iterator<Item = &str> {
    parts(value.strip_prefix('[').unwrap_or_default())
}

/// Returns an object's keys in their quotes, each with its value, and nothing for another value.
pub fn members(value: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut parts = parts(value.strip_prefix('{').unwrap_or_default());
    std::iter::from_fn(move || parts.next().zip(parts.next()))
}

/// Returns the values up to a closing bracket, with a comma or a colon between each two.
fn parts(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let (part, after) = rest.split_at(values.byte_offset());
        rest = after.trim_start().get(1..)?;
        Some(part.trim_start())
    })
}

/// Returns the text of a JSON string, or `None` if it has half a surrogate pair.
pub fn unquote(string: &str) -> Option<Cow<'_, str>> {
    if string.contains('\\') {
        return serde_json::from_str(string).ok().map(Cow::Owned);
    }
    string.get(1..string.len() - 1).map(Cow::Borrowed)
}

/// Removes the white space between the tokens of a valid value.
pub fn compact(value: &str) -> Cow<'_, str> {
    if !value.starts_with(['[', '{']) {
        return Cow::Borrowed(value);
    }
    let mut is_in_string = false;
    let mut is_escaped = false;
    let is_kept = |character: &char| {
        is_in_string ^= *character == '"' && !is_escaped;
        is_escaped = *character == '\\' && !is_escaped;
        is_in_string || !character.is_ascii_whitespace()
    };
    value.chars().filter(is_kept).collect()
}

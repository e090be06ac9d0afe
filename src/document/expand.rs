//! Expands `${VAR}`, `${VAR:-default}` and `${file:PATH}` inside strings.

use std::ops::Range;
use std::path::Path;

/// One reference in a string, and the text that replaced it.
#[cfg_attr(test, derive(Debug))]
pub struct Inserted {
    /// The reference without its default, as in `${VAR}`.
    reference: String,
    value: String,
}

/// A string that holds something from outside the file, which may be a secret.
pub struct Expansion {
    pub span: Range<usize>,
    pub text: String,
    pub inserted: Vec<Inserted>,
}

/// Returns the expanded text, and what was inserted. `$${` stands for `${`. Inserted text is not expanded again.
pub fn expand(
    text: &str,
    folder: &Path,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<(String, Vec<Inserted>), String> {
    let mut expanded = String::new();
    let mut inserted = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or("a `${` is not closed")?;
        let value = if let Some(path) = reference.strip_prefix("file:") {
            let contents =
                std::fs::read_to_string(folder.join(path)).map_err(|error| format!("cannot read {path}: {error}"))?;
            // Editors and `echo` add these, and a key must not change with them.
            contents.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
        } else if let Some((name, default)) = reference.split_once(":-") {
            variable(name).filter(|value| !value.is_empty()).unwrap_or_else(|| default.to_owned())
        } else {
            variable(reference).ok_or_else(|| format!("the variable {reference} is not set"))?
        };
        expanded.extend([before, &value]);
        let (name, default) = reference.split_once(":-").unwrap_or((reference, ""));
        if !value.is_empty() && value != default {
            inserted.push(Inserted { reference: format!("${{{name}}}"), value });
        }
        rest = after;
    }
    Ok((expanded + rest, inserted))
}

/// Returns the paths of a string's `${file:PATH}` references.
pub fn inserted_files(text: &str) -> impl Iterator<Item = &str> {
    text.split("${file:").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

/// Removes the text of variables and files from a message about the part of the file at `span`.
///
/// Any message may quote a whole string. One about the string itself may quote any word of it, as SQL's parser does.
pub fn conceal(message: &str, span: Option<&Range<usize>>, expansions: &[Expansion]) -> String {
    let mut message = message.to_owned();
    for Expansion { span: own, text, inserted } in expansions {
        if span.is_some_and(|span| span.start <= own.start && own.end <= span.end) {
            message = mask_inserted(&message, inserted);
            continue;
        }
        for quote in ['`', '"'] {
            let concealed = mask_inserted(text, inserted);
            message = message.replace(&format!("{quote}{text}{quote}"), &format!("{quote}{concealed}{quote}"));
        }
    }
    message
}

/// Replaces each inserted value by its reference, and each word of such a value by `***`.
fn mask_inserted(message: &str, inserted: &[Inserted]) -> String {
    /// A shorter word reveals nothing, and is likely the message's own.
    const MIN_REVEALING_LENGTH: usize = 4;
    let is_break = |character: char| !character.is_alphanumeric();
    let mut kept = String::new();
    let mut rest = message;
    while let Some(first) = rest.chars().next() {
        let word_end = rest.find(is_break).unwrap_or(rest.len());
        let word = &rest[..word_end.max(first.len_utf8())];
        let starts_here = |value: &str| rest.starts_with(value) && value.len() >= word.len();
        let reveals = |value: &str| {
            word.len() >= MIN_REVEALING_LENGTH
                && value.split(is_break).any(|own| own.to_lowercase() == word.to_lowercase())
                || value.len() >= MIN_REVEALING_LENGTH && word.contains(value)
        };
        let (length, shown) = match inserted.iter().find(|it| starts_here(&it.value)) {
            Some(Inserted { reference, value }) => (value.len(), reference.as_str()),
            None if inserted.iter().any(|it| reveals(&it.value)) => (word.len(), "***"),
            None => (word.len(), word),
        };
        kept.push_str(shown);
        rest = &rest[length..];
    }
    kept
}

//! `${VAR}`, `${VAR:-default}` and `${file:PATH}` inside strings.

use std::ops::Range;
use std::path::Path;

/// A reference, and what a variable or file put in its place.
pub type Inserted = (String, String);

/// A string that holds something from outside the file, which may be a secret.
pub struct Expansion {
    pub span: Range<usize>,
    pub text: String,
    pub inserted: Vec<Inserted>,
}

/// `$${` stands for `${`. What is put in is not expanded again.
pub fn expand(
    text: &str,
    folder: &Path,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<(String, Vec<Inserted>), String> {
    let (mut expanded, mut inserted, mut rest) = (String::new(), Vec::new(), text);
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
        inserted.extend((!value.is_empty() && value != default).then(|| (format!("${{{name}}}"), value)));
        rest = after;
    }
    Ok((expanded + rest, inserted))
}

/// The paths of a string's `${file:PATH}` references.
pub fn inserted_files(text: &str) -> impl Iterator<Item = &str> {
    text.split("${file:").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

/// Takes what variables and files gave out of a message about the part of the file at `span`.
///
/// Any message may quote a whole string. One about the string itself may quote any word of it, as SQL's parser does.
pub fn conceal(message: &str, span: Option<&Range<usize>>, expansions: &[Expansion]) -> String {
    let mut message = message.to_owned();
    for Expansion { span: own, text, inserted } in expansions {
        if span.is_some_and(|span| span.start <= own.start && own.end <= span.end) {
            message = without(&message, inserted);
            continue;
        }
        for quote in ['`', '"'] {
            let concealed = without(text, inserted);
            message = message.replace(&format!("{quote}{text}{quote}"), &format!("{quote}{concealed}{quote}"));
        }
    }
    message
}

fn without(message: &str, inserted: &[Inserted]) -> String {
    /// A shorter word tells nothing, and is likely the message's own.
    const TELLING: usize = 4;
    let is_break = |character: char| !character.is_alphanumeric();
    let (mut kept, mut rest) = (String::new(), message);
    while let Some(first) = rest.chars().next() {
        let word = &rest[..rest.find(is_break).unwrap_or(rest.len()).max(first.len_utf8())];
        let starts_here = |value: &str| rest.starts_with(value) && value.len() >= word.len();
        let tells = |value: &str| {
            word.len() >= TELLING && value.split(is_break).any(|own| own.to_lowercase() == word.to_lowercase())
                || value.len() >= TELLING && word.contains(value)
        };
        let (length, shown) = match inserted.iter().find(|(_, value)| starts_here(value)) {
            Some((reference, value)) => (value.len(), reference.as_str()),
            None if inserted.iter().any(|(_, value)| tells(value)) => (word.len(), "***"),
            None => (word.len(), word),
        };
        kept.push_str(shown);
        rest = &rest[length..];
    }
    kept
}

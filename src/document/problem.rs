//! The problems of a configuration, and how they are printed.

use std::fmt::{self, Write};
use std::ops::Range;
use std::path::Path;

/// Every problem of a configuration, each with its location, its line and a remedy.
///
/// It shows no password, token or key, and nothing that a variable or a file has given.
#[derive(Debug)]
pub struct ConfigError(pub(super) Vec<Problem>);

#[derive(Debug, PartialEq)]
pub(super) struct Problem {
    /// The file or flag that has the problem.
    pub source: String,
    pub line_and_column: Option<(usize, usize)>,
    pub quote: Option<Quote>,
    pub message: String,
    pub remedy: String,
}

#[derive(Debug, PartialEq)]
pub(super) struct Quote {
    pub text: String,
    /// The part of `text` to underline, in characters.
    pub marked: Range<usize>,
}

impl Problem {
    pub fn new(source: &str, message: String, remedy: &str) -> Self {
        Self { source: source.to_owned(), line_and_column: None, quote: None, message, remedy: remedy.to_owned() }
    }
}

impl ConfigError {
    pub(super) fn unreadable(path: &Path, error: &std::io::Error) -> Self {
        let remedy = match error.kind() {
            std::io::ErrorKind::InvalidData => "save it as UTF-8",
            _ => "name a config file with --config, or run a pass-through proxy with --bootstrap-servers alone",
        };
        Self::about(&path.display().to_string(), format!("cannot read the file: {error}"), remedy)
    }

    pub(crate) fn about(source: &str, message: String, remedy: &str) -> Self {
        Self(vec![Problem::new(source, message, remedy)])
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for (index, Problem { source, line_and_column, quote, message, remedy }) in self.0.iter().enumerate() {
            let separator = if index == 0 { "" } else { "\n\n" };
            let position = line_and_column.map(|(line, column)| format!(":{line}:{column}")).unwrap_or_default();
            writeln!(formatter, "{separator}{source}{position}: {}", printable(message))?;
            if let Some(((line, _), Quote { text, marked })) = line_and_column.zip(quote.as_ref()) {
                writeln!(formatter, "{}", format!("{line:>6} | {text}").trim_end())?;
                writeln!(formatter, "       | {}{}", " ".repeat(marked.start), "^".repeat(marked.len()))?;
            }
            write!(formatter, "  help: {}", printable(remedy))?;
        }
        Ok(())
    }
}

impl std::error::Error for ConfigError {}

/// Escapes, as JSON would, each character that could drive a terminal, break a line or reverse its direction.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let is_bidi_or_separator = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || is_bidi_or_separator {
            write!(shown, "\\u{:04x}", u32::from(character)).ok();
        } else {
            shown.push(character);
        }
    }
    shown
}

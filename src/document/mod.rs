//! Reads typed values out of TOML, noting every problem instead of stopping at the first.

pub mod declare;
pub mod expand;
pub mod files;
mod item;
mod merge;
pub mod problem;
mod quote;
mod table;
mod usage;
pub mod values;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};
use typed_arena::Arena;

pub use item::Item;
pub use table::Table;

use self::declare::Keys;
use self::expand::{Expansion, conceal};
use self::files::{Failure, File, Files, INCLUDE, INCLUDE_FLAG};
use self::merge::{Conflict, merge, shift_table, shifted};
use self::problem::{ConfigError, Problem};
use self::quote::Quoter;
use self::usage::Usage;

/// The TOML files of a config that are being read, with the problems that are found in them.
pub struct Document<'a> {
    /// The texts of all files, one behind the other. Every span lies in this.
    text: &'a str,
    /// Each file with its place in `text`. The main file is the first.
    parts: Vec<(&'a File, Range<usize>)>,
    problems: RefCell<Vec<(Option<Range<usize>>, Problem)>>,
    expansions: RefCell<Vec<Expansion>>,
    usage: Usage,
    /// The kind and name of each thing that steps can refer to, and whether a policy file declares it.
    declared: RefCell<HashMap<(&'static str, String), bool>>,
    /// The parsed defaults of the keys that were read. Items borrow from them.
    defaults: Arena<Spanned<DeValue<'static>>>,
}

/// The span and the message of a syntax error.
type SyntaxError = (Range<usize>, String);

impl<'a> Document<'a> {
    /// Runs `read` on the top-level table. It may return `None` only after it has noted a problem.
    pub fn read<T>(
        files: &Files,
        keys: &'static Keys,
        read: impl FnOnce(&Table) -> Option<T>,
    ) -> Result<T, ConfigError> {
        Self::read_pruned(files, keys, |_| {}, read)
    }

    /// Runs `read` on what `prune` leaves of the top-level table.
    pub fn read_pruned<T>(
        files: &Files,
        keys: &'static Keys,
        prune: impl FnOnce(&mut DeTable),
        read: impl FnOnce(&Table) -> Option<T>,
    ) -> Result<T, ConfigError> {
        let mut text = String::new();
        let mut parts = Vec::new();
        for file in [&files.main].into_iter().chain(&files.included) {
            parts.push((file, text.len()..text.len() + file.text.0.len()));
            text.extend([&file.text.0, "\n"]);
        }
        let document = Document {
            text: &text,
            parts,
            problems: RefCell::default(),
            expansions: RefCell::default(),
            usage: Usage::default(),
            declared: RefCell::default(),
            defaults: Arena::new(),
        };
        let (mut root, errors) = document.parse(&text, keys);
        prune(&mut root);
        // Broken TOML is read too, but only to learn which of its values are safe to quote.
        let value = read(&Table::new(&document, keys, Some(&root), None));
        let is_valid_toml = errors.is_empty();
        // Other problems may only follow from what is broken or missing.
        if !is_valid_toml || !files.failures.is_empty() {
            document.problems.take();
            document.note_syntax_errors(errors);
            for Failure { span, message, remedy } in &files.failures {
                document
                    .problems
                    .borrow_mut()
                    .push((span.clone(), Problem::new(INCLUDE_FLAG, message.clone(), remedy)));
            }
        }
        match value {
            Some(value) if document.problems.borrow().is_empty() => Ok(value),
            _ => Err(document.report(&Quoter::new(&text, &root, &document.usage, is_valid_toml))),
        }
    }

    /// Parses each file in `text`, and merges them in the order in which they load.
    fn parse<'t>(&self, text: &'t str, keys: &Keys) -> (DeTable<'t>, Vec<SyntaxError>) {
        let mut root = DeTable::new();
        let mut errors = Vec::new();
        let (main, included) = self.parts.split_at(1);
        for (_, range) in included.iter().chain(main) {
            let (table, own_errors) = DeTable::parse_recoverable(&text[range.clone()]);
            let located = |error: &toml::de::Error| {
                (shifted(error.span().unwrap_or_default(), range.start), error.message().to_owned())
            };
            errors.extend(own_errors.iter().map(located));
            let mut table = shift_table(table.into_inner(), range.start);
            if range.start > 0
                && let Some((key, _)) = table.remove_entry(INCLUDE)
            {
                let message = "an included file cannot include others".to_owned();
                self.note(Some(key.span()), message, "list them all in the including file");
            }
            for Conflict { name, earlier, later } in merge(&mut root, table, keys) {
                let message = format!("`{name}` is already set at {}", self.location(earlier.start));
                self.note(Some(later), message, "remove it here: no file overrides another");
            }
        }
        (root, errors)
    }

    /// Notes the first syntax error of each line.
    fn note_syntax_errors(&self, mut errors: Vec<SyntaxError>) {
        errors.sort_by_key(|(span, _)| span.start);
        errors.dedup_by_key(|(span, _)| self.location(span.start));
        for (span, message) in errors {
            let (file, _) = self.part_at(span.start);
            let line = file.text.0.lines().nth(self.line_and_column(span.start).0 - 1);
            self.note(Some(span), message, syntax_remedy(line.unwrap_or_default()));
        }
    }

    fn report(&self, quoter: &Quoter) -> ConfigError {
        let finish = |(span, problem): (Option<Range<usize>>, Problem)| {
            let conceal = |text: &str| conceal(text, span.as_ref(), &self.expansions.borrow());
            let part = span.as_ref().map(|span| self.part_at(span.start));
            Problem {
                line_and_column: span.as_ref().map(|span| self.line_and_column(span.start)),
                quote: span.as_ref().zip(part).map(|(span, (_, file))| quoter.quote(span, file)),
                message: conceal(&problem.message),
                remedy: conceal(&problem.remedy),
                source: part.map_or(problem.source, |(file, _)| file.path.display().to_string()),
            }
        };
        let mut problems = self.problems.take();
        problems.sort_by_key(|(span, _)| span.as_ref().map(|span| span.start));
        let mut problems: Vec<_> = problems.into_iter().map(finish).collect();
        problems.dedup();
        ConfigError(problems)
    }

    /// Returns the file that an offset lies in, with its place in the text.
    fn part_at(&self, offset: usize) -> &(&'a File, Range<usize>) {
        &self.parts[self.parts.partition_point(|(_, range)| range.start <= offset) - 1]
    }

    fn file_at(&self, offset: usize) -> &'a File {
        self.part_at(offset).0
    }

    fn policy_declares(&self, kind: &'static str, name: &str) -> Option<bool> {
        self.declared.borrow().get(&(kind, name.to_owned())).copied()
    }

    fn line_and_column(&self, offset: usize) -> (usize, usize) {
        let (_, range) = self.part_at(offset);
        let before = &self.text[range.start..self.text.floor_char_boundary(offset.min(range.end))];
        let column = before.chars().rev().take_while(|character| *character != '\n').count();
        (before.matches('\n').count() + 1, column + 1)
    }

    /// Returns the file and line of an offset, as in `proxy.toml:12`.
    fn location(&self, offset: usize) -> String {
        format!("{}:{}", self.file_at(offset).path.display(), self.line_and_column(offset).0)
    }

    fn note(&self, span: Option<Range<usize>>, message: String, remedy: &str) {
        let main = self.file_at(0).path.display().to_string();
        self.problems.borrow_mut().push((span, Problem::new(&main, message, remedy)));
    }
}

/// Makes an entry that stands in no file, for [`Document::read_pruned`].
pub fn text_entry<'t>(key: &'t str, text: String) -> (Spanned<DeString<'t>>, Spanned<DeValue<'t>>) {
    (Spanned::new(0..0, key.into()), Spanned::new(0..0, DeValue::String(text.into())))
}

/// Returns the remedy for a syntax error. It names hard-to-see characters from a web page or a word processor.
fn syntax_remedy(line: &str) -> &'static str {
    let remedy = |character| match character {
        '\u{a0}' => Some("the line has a no-break space; replace it with a plain one"),
        '“' | '”' | '‘' | '’' => Some("the line has curly quotes; replace them with straight ones"),
        '\r' => Some("save the file with LF or CRLF line endings"),
        _ => None,
    };
    line.chars().find_map(remedy).unwrap_or("the file must be valid TOML")
}

/// Returns the known name that is most similar to `given`, if any is similar enough.
fn nearest<'k>(given: &str, known: impl Iterator<Item = &'k str>) -> Option<&'k str> {
    let given = given.to_lowercase();
    let score = |name: &str| {
        // Two letters that are swapped weigh too much in a short word.
        let is_typo = name.len() > 2 && strsim::damerau_levenshtein(&given, name) <= 1;
        strsim::jaro_winkler(&given, name) + f64::from(is_typo)
    };
    let scored = known.map(|name| (score(&name.to_lowercase()), name));
    let (best_score, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (best_score > 0.8).then_some(name)
}

/// Returns "did you mean …" if one of `known` is similar to `given`.
pub fn suggest<'k>(given: &str, known: impl Iterator<Item = &'k str>) -> Option<String> {
    nearest(given, known).map(|name| format!("did you mean `{name}`?"))
}

pub const NAME_RULE: &str = "use 1 to 249 letters, digits, dots, hyphens and underscores";

/// Returns true if the text follows [`NAME_RULE`], which is Kafka's rule for topics.
pub fn is_name(text: &str) -> bool {
    (1..=249).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

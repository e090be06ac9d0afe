//! Reads typed values out of TOML, noting every problem instead of stopping at the first.

pub mod declare;
pub mod expand;
mod item;
pub mod problem;
mod quote;
mod table;
mod usage;
pub mod values;

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use typed_arena::Arena;

pub use item::Item;
pub use table::Table;

use self::declare::Keys;
use self::expand::{Expansion, conceal};
use self::problem::{ConfigError, Problem};
use self::quote::Quoter;
use self::usage::Usage;

/// A TOML file that is being read, with the problems that are found in it.
pub struct Document<'a> {
    text: &'a str,
    path: &'a Path,
    problems: RefCell<Vec<(Option<Range<usize>>, Problem)>>,
    expansions: RefCell<Vec<Expansion>>,
    usage: Usage,
    /// The parsed defaults of the keys that were read. Items borrow from them.
    defaults: Arena<Spanned<DeValue<'static>>>,
}

pub fn read_file(path: &Path) -> Result<String, ConfigError> {
    let text = std::fs::read_to_string(path).map_err(|error| ConfigError::unreadable(path, &error))?;
    // A failed template or a half-written file can leave an empty config, which would run with no masks.
    if text.trim_start_matches('\u{feff}').trim().is_empty() {
        let remedy = "write a config, or for a pass-through proxy remove the file and pass --bootstrap-servers";
        return Err(ConfigError::about(&path.display().to_string(), "the file is empty".to_owned(), remedy));
    }
    Ok(text)
}

impl<'a> Document<'a> {
    fn new(text: &'a str, path: &'a Path) -> Self {
        Self {
            text,
            path,
            problems: RefCell::default(),
            expansions: RefCell::default(),
            usage: Usage::default(),
            defaults: Arena::new(),
        }
    }

    /// Runs `read` on the top-level table. It may return `None` only after it has noted a problem.
    pub fn read<T>(
        text: &str,
        path: &Path,
        keys: &'static Keys,
        read: impl FnOnce(&Table) -> Option<T>,
    ) -> Result<T, ConfigError> {
        Self::read_pruned(text, path, keys, |_| {}, read)
    }

    /// Runs `read` on what `prune` leaves of the top-level table.
    pub fn read_pruned<T>(
        text: &str,
        path: &Path,
        keys: &'static Keys,
        prune: impl FnOnce(&mut DeTable),
        read: impl FnOnce(&Table) -> Option<T>,
    ) -> Result<T, ConfigError> {
        let text = &text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let document = Document::new(text, path);
        let (root, mut errors) = DeTable::parse_recoverable(text);
        let mut root = root.into_inner();
        prune(&mut root);
        // Broken TOML is read too, but only to learn which of its values are safe to quote.
        let value = read(&Table::new(&document, keys, Some(&root), None));
        if !errors.is_empty() {
            document.problems.take();
            errors.sort_by_key(|error| error.span().map(|span| span.start));
            errors.dedup_by_key(|error| error.span().map(|span| document.line_and_column(span.start).0));
            for error in &errors {
                let line = error.span().and_then(|span| text.lines().nth(document.line_and_column(span.start).0 - 1));
                document.note(error.span(), error.message().to_owned(), syntax_remedy(line.unwrap_or_default()));
            }
        }
        match value {
            Some(value) if document.problems.borrow().is_empty() => Ok(value),
            _ => Err(document.report(&Quoter::new(text, &root, &document.usage, errors.is_empty()))),
        }
    }

    fn report(&self, quoter: &Quoter) -> ConfigError {
        let finish = |(span, problem): (Option<Range<usize>>, Problem)| {
            let conceal = |text: &str| conceal(text, span.as_ref(), &self.expansions.borrow());
            Problem {
                line_and_column: span.as_ref().map(|span| self.line_and_column(span.start)),
                quote: span.as_ref().map(|span| quoter.quote(span)),
                message: conceal(&problem.message),
                remedy: conceal(&problem.remedy),
                source: problem.source,
            }
        };
        let mut problems: Vec<_> = self.problems.take().into_iter().map(finish).collect();
        problems.sort_by_key(|problem| problem.line_and_column);
        problems.dedup();
        ConfigError(problems)
    }

    fn line_and_column(&self, offset: usize) -> (usize, usize) {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        let column = before.chars().rev().take_while(|character| *character != '\n').count();
        (before.matches('\n').count() + 1, column + 1)
    }

    fn note(&self, span: Option<Range<usize>>, message: String, remedy: &str) {
        self.problems.borrow_mut().push((span, Problem::new(&self.path.display().to_string(), message, remedy)));
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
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

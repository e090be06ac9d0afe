//! Reads typed values out of TOML, noting every problem instead of stopping at the first.

mod item;

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;

use toml::de::DeTable;

pub use item::Item;

use super::expand::{Expansion, conceal};
use super::problem::{ConfigError, Problem};
use super::quote::Quoter;
use super::usage::{Usage, Use};

pub struct Document<'a> {
    text: &'a str,
    path: &'a Path,
    problems: RefCell<Vec<(Option<Range<usize>>, Problem)>>,
    expansions: RefCell<Vec<Expansion>>,
    usage: Usage,
}

pub fn read_file(path: &Path) -> Result<String, ConfigError> {
    let text = std::fs::read_to_string(path).map_err(|error| ConfigError::unreadable(path, &error))?;
    // What a failed template or a half-written file leaves would run with none of its masks.
    if text.trim_start_matches('\u{feff}').trim().is_empty() {
        let remedy = "write a config, or for a pass-through proxy remove the file and pass --bootstrap-servers";
        return Err(ConfigError::about(&path.display().to_string(), "the file is empty".to_owned(), remedy));
    }
    Ok(text)
}

impl<'a> Document<'a> {
    fn new(text: &'a str, path: &'a Path) -> Self {
        Self { text, path, problems: RefCell::default(), expansions: RefCell::default(), usage: Usage::default() }
    }

    /// Runs `read` on the top-level table. It may give `None` only after it has noted a problem.
    pub fn read<T>(text: &str, path: &Path, read: impl FnOnce(&Table) -> Option<T>) -> Result<T, ConfigError> {
        Self::read_pruned(text, path, |_| {}, read)
    }

    /// The same, on what `prune` leaves of the file.
    pub fn read_pruned<T>(
        text: &str,
        path: &Path,
        prune: impl FnOnce(&mut DeTable),
        read: impl FnOnce(&Table) -> Option<T>,
    ) -> Result<T, ConfigError> {
        let text = &text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let (document, (root, mut errors)) = (Document::new(text, path), DeTable::parse_recoverable(text));
        let mut root = root.into_inner();
        prune(&mut root);
        // Broken TOML is read too, but only to learn which of its values are safe to quote.
        let value = read(&Table::new(&document, Some(&root), None));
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

    /// What `read` asks of each table and value, by path.
    pub fn survey(text: &str, read: impl FnOnce(&Table)) -> Vec<(Vec<String>, Use)> {
        let (document, (root, _)) = (Document::new(text, Path::new("")), DeTable::parse_recoverable(text));
        read(&Table::new(&document, Some(root.get_ref()), None));
        document.usage.by_path(root.get_ref())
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

/// When it is dropped, each key that nothing asked for becomes a problem.
pub struct Table<'a> {
    document: &'a Document<'a>,
    entries: Option<&'a DeTable<'a>>,
    span: Option<Range<usize>>,
    asked: RefCell<Vec<&'static str>>,
}

impl<'a> Table<'a> {
    fn new(document: &'a Document<'a>, entries: Option<&'a DeTable<'a>>, span: Option<Range<usize>>) -> Self {
        Self { document, entries, span, asked: RefCell::default() }
    }

    fn used(&self, how: Use) {
        if let Some(entries) = self.entries {
            self.document.usage.of_table(entries, how);
        }
    }

    pub fn folder(&self) -> &Path {
        self.document.folder()
    }

    /// As in `proxy.toml:12`.
    pub fn place(&self) -> String {
        let line = self.span.as_ref().map_or(1, |span| self.document.line_and_column(span.start).0);
        format!("{}:{line}", self.document.path.display())
    }

    pub fn has(&self, key: &'static str) -> bool {
        self.used(Use::Asks(key));
        self.entries.is_some_and(|entries| entries.contains_key(key))
    }

    pub fn get(&self, key: &'static str) -> Option<Item<'a>> {
        self.asked.borrow_mut().push(key);
        self.used(Use::Asks(key));
        Some(Item { document: self.document, key, value: self.entries?.get(key)? }.used(Use::Known))
    }

    pub fn require(&self, key: &'static str, example: &str) -> Option<Item<'a>> {
        self.used(Use::Requires(key));
        self.get(key)
            .or_else(|| self.problem(format!("`{key}` is missing"), &format!("add it, as in {key} = {example}")))
    }

    pub fn flag(&self, key: &'static str) -> bool {
        self.get(key).and_then(Item::boolean).unwrap_or(false)
    }

    /// A table that may be left out, and is then empty.
    pub fn section(&self, key: &'static str) -> Table<'a> {
        self.get(key).and_then(Item::table).unwrap_or_else(|| self.empty())
    }

    pub fn empty(&self) -> Table<'a> {
        Table::new(self.document, None, self.span.clone())
    }

    pub fn tables(&self, key: &'static str) -> Vec<Table<'a>> {
        self.get(key).into_iter().flat_map(Item::one_or_many).filter_map(Item::table).collect()
    }

    pub fn problem<T>(&self, message: String, remedy: &str) -> Option<T> {
        self.document.note(self.span.clone(), message, remedy);
        None
    }

    /// For what shows only once the whole file is read. `offset` is that of an [`Item`].
    pub fn problem_at(&self, offset: usize, message: String, remedy: &str) {
        self.document.note(Some(offset..offset), message, remedy);
    }

    /// Notes a problem at the part of this table that `find` gives.
    pub fn problem_within(&self, find: impl FnOnce(&DeTable) -> Option<Range<usize>>, message: String, remedy: &str) {
        self.document.note(self.entries.and_then(find), message, remedy);
    }

    /// Parses the flag if it was given, else the key. The file's value is then not even expanded.
    pub fn overridden<T>(
        &self,
        key: &'static str,
        (flag, given): (&str, Option<&str>),
        remedy: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<T> {
        let item = self.get(key);
        let Some(given) = given else {
            let item = item?;
            return parse(&item.texts()?.join(",")).map_or_else(|message| item.problem(message, remedy), Some);
        };
        let note = |message| self.document.problems.borrow_mut().push((None, Problem::new(flag, message, remedy)));
        parse(given).map_err(note).ok()
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        let asked = self.asked.get_mut();
        for (key, value) in self.entries.into_iter().flatten() {
            if !asked.contains(&key.get_ref().as_ref()) {
                if let Some(meant) = nearest(key.get_ref(), asked.iter().copied()) {
                    self.document.usage.of_value(value, Use::StandsFor(meant));
                }
                let remedy = key_remedy(key.get_ref(), asked);
                self.document.note(Some(key.span()), format!("unknown key `{key}`"), &remedy);
            }
        }
    }
}

/// Names what a web page or a word processor has left in the line, as it cannot be seen there.
fn syntax_remedy(line: &str) -> &'static str {
    let remedy = |character| match character {
        '\u{a0}' => Some("the line has a no-break space; replace it with a plain one"),
        '“' | '”' | '‘' | '’' => Some("the line has curly quotes; replace them with straight ones"),
        '\r' => Some("save the file with LF or CRLF line endings"),
        _ => None,
    };
    line.chars().find_map(remedy).unwrap_or("the file must be valid TOML")
}

fn key_remedy(unknown: &str, known: &[&'static str]) -> String {
    let is_client_setting = known.contains(&"properties") && ["security", "ssl", "client"].contains(&unknown);
    match suggest(unknown, known.iter().copied()) {
        _ if ["namespace", "data_dir", "drain_timeout"].contains(&unknown) => {
            "move it to the top of the file, before any [table]".to_owned()
        }
        _ if is_client_setting => {
            "set up TLS with `tls` and a login with `sasl`; the rest goes in `properties`".to_owned()
        }
        suggestion => suggestion.unwrap_or_else(|| "remove it".to_owned()),
    }
}

fn nearest<'k>(given: &str, known: impl Iterator<Item = &'k str>) -> Option<&'k str> {
    let given = given.to_lowercase();
    let score = |name: &str| {
        // Two letters that are swapped weigh too much in a short word.
        let is_slip = name.len() > 2 && strsim::damerau_levenshtein(&given, name) <= 1;
        strsim::jaro_winkler(&given, name) + f64::from(is_slip)
    };
    let scored = known.map(|name| (score(&name.to_lowercase()), name));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score > 0.8).map(|(_, name)| name)
}

/// "did you mean …", if one of `known` is near.
pub fn suggest<'k>(given: &str, known: impl Iterator<Item = &'k str>) -> Option<String> {
    nearest(given, known).map(|name| format!("did you mean `{name}`?"))
}

pub const NAME_RULE: &str = "use 1 to 249 letters, digits, dots, hyphens and underscores";

pub fn is_name(text: &str) -> bool {
    (1..=249).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

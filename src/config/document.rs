//! Reads typed values out of TOML, noting every problem instead of stopping at the first.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::expand::{Expansion, conceal, expand};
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
                document.note(error.span(), error.message().to_owned(), "the file must be valid TOML");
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
                let remedy = suggest(key.get_ref(), asked.iter().copied()).unwrap_or_else(|| "remove it".to_owned());
                self.document.note(Some(key.span()), format!("unknown key `{key}`"), &remedy);
            }
        }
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

#[derive(Clone, Copy)]
pub struct Item<'a> {
    document: &'a Document<'a>,
    key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Item<'a> {
    fn used(self, how: Use) -> Self {
        self.document.usage.of_value(self.value, how);
        self
    }

    pub fn problem<T>(self, message: String, remedy: &str) -> Option<T> {
        self.document.note(Some(self.value.span()), message, remedy);
        None
    }

    fn expected<T>(self, what: &str, example: &str) -> Option<T> {
        let message = format!("`{}` must be {what}, but is of type {}", self.key, self.value.get_ref().type_str());
        self.problem(message, &format!("write it as {example}"))
    }

    pub fn offset(self) -> usize {
        self.value.span().start
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn is_integer(self) -> bool {
        self.value.get_ref().is_integer()
    }

    pub fn text(self) -> Option<String> {
        let written = self.used(Use::Text).value.get_ref().as_str();
        let written = written.or_else(|| self.expected("a string", "\"text in quotes\""))?;
        match expand(written, self.document.folder(), |name| std::env::var(name).ok()) {
            Ok((text, inserted)) => {
                let expansion = Expansion { span: self.value.span(), text: text.clone(), inserted };
                self.document.expansions.borrow_mut().extend(Some(expansion).filter(|it| !it.inserted.is_empty()));
                Some(text)
            }
            Err(message) => self.problem(message, "provide it, use ${VAR:-default}, or write $${ for a plain ${"),
        }
    }

    /// A string, or a number or boolean as it is spelt.
    pub fn scalar_text(self) -> Option<String> {
        match self.used(Use::Scalar).value.get_ref() {
            DeValue::Integer(_) | DeValue::Boolean(_) => Some(self.document.text[self.value.span()].replace('_', "")),
            _ => self.text(),
        }
    }

    /// A name as Kafka allows for topics.
    pub fn name(self) -> Option<String> {
        let name = self.text()?;
        if is_name(&name) {
            Some(name)
        } else {
            self.problem(format!("`{name}` is not a valid {}", self.key), NAME_RULE)
        }
    }

    pub fn boolean(self) -> Option<bool> {
        self.used(Use::Boolean).value.get_ref().as_bool().or_else(|| self.expected("a boolean", "true or false"))
    }

    pub fn count(self) -> Option<usize> {
        let integer = self
            .used(Use::Count)
            .value
            .get_ref()
            .as_integer()
            .or_else(|| self.expected("a whole number", "4, with no quotes"))?;
        let parsed = u32::from_str_radix(integer.as_str(), integer.radix());
        parsed.map_or_else(
            |_| self.problem(format!("`{}` is out of range", self.key), "use 0 to 4294967295"),
            |count| Some(count as usize),
        )
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.used(Use::Choice(choices.iter().map(|(name, _)| (*name).to_owned()).collect())).text()?;
        choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value).or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
            self.problem(format!("`{}` cannot be \"{text}\"", self.key), &format!("use one of {}", names.join(", ")))
        })
    }

    pub fn one_or_many(self) -> Vec<Self> {
        match self.used(Use::Many).value.get_ref().as_array() {
            Some(values) => values.iter().map(|value| Self { value, ..self }).collect(),
            None => vec![self],
        }
    }

    /// Reads each of one or more values. An empty list is a problem.
    pub fn list<T>(self, read: impl Fn(Self) -> Option<T>) -> Option<Vec<T>> {
        let read: Vec<_> = self.one_or_many().into_iter().map(read).collect();
        if read.is_empty() {
            return self.problem(format!("`{}` is empty", self.key), "list at least one");
        }
        read.into_iter().collect()
    }

    pub fn texts(self) -> Option<Vec<String>> {
        self.list(Self::text)
    }

    fn entries(self) -> Option<&'a DeTable<'a>> {
        self.value.get_ref().as_table().or_else(|| self.expected("a table", "{ key = value }"))
    }

    pub fn table(self) -> Option<Table<'a>> {
        Some(Table::new(self.document, Some(self.used(Use::Table).entries()?), Some(self.value.span())))
    }

    /// The entries of a table whose keys the user chooses, in file order.
    pub fn named_entries(self) -> Vec<(&'a str, Self)> {
        let entries = self.used(Use::Named).entries().into_iter().flatten();
        let mut named: Vec<_> =
            entries.map(|(key, value)| (&**key.get_ref(), Self { key: key.get_ref(), value, ..self })).collect();
        named.sort_by_key(|(_, item)| item.value.span().start);
        named
    }

    /// The same. TOML makes nested tables of an unquoted `a.b = …`, so those are joined up again.
    pub fn dotted_entries(self) -> Vec<(String, Self)> {
        let mut flat = Vec::new();
        for (key, item) in self.used(Use::Dotted).named_entries() {
            if item.is_table() {
                flat.extend(item.dotted_entries().into_iter().map(|(rest, item)| (format!("{key}.{rest}"), item)));
            } else {
                flat.push((key.to_owned(), item.used(Use::Known)));
            }
        }
        flat.sort_by_key(|(_, item)| item.value.span().start);
        flat
    }
}

pub const NAME_RULE: &str = "use 1 to 249 letters, digits, dots, hyphens and underscores";

pub fn is_name(text: &str) -> bool {
    (1..=249).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

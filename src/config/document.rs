//! Reads typed values out of TOML, noting every problem instead of stopping at the first.

use std::cell::RefCell;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::expand::expand;
use super::problem::{ConfigError, Problem};

pub struct Document<'a> {
    text: &'a str,
    path: &'a Path,
    problems: RefCell<Vec<Problem>>,
}

impl Document<'_> {
    /// Runs `read` on the top-level table. It may give `None` only after it has noted a problem.
    pub fn read<T>(text: &str, path: &Path, read: impl FnOnce(&Table) -> Option<T>) -> Result<T, ConfigError> {
        let text = text.trim_start_matches('\u{feff}');
        let document = Document { text, path, problems: RefCell::default() };
        let value = match DeTable::parse(text) {
            Ok(root) => read(&Table::new(&document, Some(root.get_ref()), None)),
            Err(error) => {
                document.note(
                    error.span().map(|span| span.start),
                    error.message().to_owned(),
                    "the file must be valid TOML",
                );
                None
            }
        };
        let mut problems = document.problems.into_inner();
        problems.sort_by_key(|problem| problem.line_and_column);
        value.filter(|_| problems.is_empty()).ok_or(ConfigError(problems))
    }

    fn note(&self, offset: Option<usize>, message: String, remedy: &str) {
        let line_and_column = offset.and_then(|offset| self.text.get(..offset)).map(|before| {
            (
                before.matches('\n').count() + 1,
                before.chars().rev().take_while(|character| *character != '\n').count() + 1,
            )
        });
        let source = self.path.display().to_string();
        self.problems.borrow_mut().push(Problem { source, line_and_column, message, remedy: remedy.to_owned() });
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}

/// When it is dropped, each key that nothing asked for becomes a problem.
pub struct Table<'a> {
    document: &'a Document<'a>,
    entries: Option<&'a DeTable<'a>>,
    offset: Option<usize>,
    asked: RefCell<Vec<&'static str>>,
}

impl<'a> Table<'a> {
    fn new(document: &'a Document<'a>, entries: Option<&'a DeTable<'a>>, offset: Option<usize>) -> Self {
        Self { document, entries, offset, asked: RefCell::default() }
    }

    pub fn folder(&self) -> &Path {
        self.document.folder()
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.is_some_and(|entries| entries.contains_key(key))
    }

    pub fn get(&self, key: &'static str) -> Option<Item<'a>> {
        self.asked.borrow_mut().push(key);
        Some(Item { document: self.document, key, value: self.entries?.get(key)? })
    }

    pub fn require(&self, key: &'static str, example: &str) -> Option<Item<'a>> {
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
        Table::new(self.document, None, self.offset)
    }

    pub fn tables(&self, key: &'static str) -> Vec<Table<'a>> {
        self.get(key).into_iter().flat_map(Item::one_or_many).filter_map(Item::table).collect()
    }

    /// Refuses keys of features that weir does not have, so that none is silently ignored.
    pub fn unsupported(&self, keys: &[&'static str]) {
        for item in keys.iter().filter_map(|key| self.get(key)) {
            item.unsupported::<()>(&format!("`{}`", item.key));
        }
    }

    pub fn problem<T>(&self, message: String, remedy: &str) -> Option<T> {
        self.document.note(self.offset, message, remedy);
        None
    }

    /// For what shows only once the whole file is read. `offset` is that of an [`Item`].
    pub fn problem_at(&self, offset: usize, message: String, remedy: &str) {
        self.document.note(Some(offset), message, remedy);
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
        let note = |message| self.document.problems.borrow_mut().extend(ConfigError::about(flag, message, remedy).0);
        parse(given).map_err(note).ok()
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        let asked = self.asked.get_mut();
        for key in self.entries.into_iter().flat_map(|entries| entries.keys()) {
            if !asked.contains(&key.get_ref().as_ref()) {
                let remedy = suggest(key.get_ref(), asked.iter().copied()).unwrap_or_else(|| "remove it".to_owned());
                self.document.note(Some(key.span().start), format!("unknown key `{key}`"), &remedy);
            }
        }
    }
}

/// "did you mean …", if one of `known` is near.
pub fn suggest<'k>(given: &str, known: impl Iterator<Item = &'k str>) -> Option<String> {
    let scored = known.map(|name| (strsim::jaro_winkler(given, name), name));
    let (score, nearest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.8).then(|| format!("did you mean `{nearest}`?"))
}

#[derive(Clone, Copy)]
pub struct Item<'a> {
    document: &'a Document<'a>,
    key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Item<'a> {
    pub fn problem<T>(self, message: String, remedy: &str) -> Option<T> {
        self.document.note(Some(self.value.span().start), message, remedy);
        None
    }

    pub fn unsupported<T>(self, what: &str) -> Option<T> {
        self.problem(format!("{what} is not supported by this version of weir"), "remove it")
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

    pub fn text(self) -> Option<String> {
        let text = self.value.get_ref().as_str().or_else(|| self.expected("a string", "\"text in quotes\""))?;
        expand(text, self.document.folder(), |name| std::env::var(name).ok()).map_or_else(
            |message| self.problem(message, "provide it, use ${VAR:-default}, or write $${ for a plain ${"),
            Some,
        )
    }

    /// A string, or a number or boolean as it is spelt.
    pub fn scalar_text(self) -> Option<String> {
        match self.value.get_ref() {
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
        self.value.get_ref().as_bool().or_else(|| self.expected("a boolean", "true or false"))
    }

    pub fn count(self) -> Option<usize> {
        let integer =
            self.value.get_ref().as_integer().or_else(|| self.expected("a whole number", "4, with no quotes"))?;
        let parsed = u32::from_str_radix(integer.as_str(), integer.radix());
        parsed.map_or_else(
            |_| self.problem(format!("`{}` is out of range", self.key), "use 0 to 4294967295"),
            |count| Some(count as usize),
        )
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text()?;
        choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value).or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
            self.problem(format!("`{}` cannot be \"{text}\"", self.key), &format!("use one of {}", names.join(", ")))
        })
    }

    pub fn one_or_many(self) -> Vec<Self> {
        match self.value.get_ref().as_array() {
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
        Some(Table::new(self.document, Some(self.entries()?), Some(self.value.span().start)))
    }

    /// The entries of a table whose keys the user chooses.
    pub fn named_entries(self) -> Vec<(&'a str, Self)> {
        let entries = self.entries().into_iter().flatten();
        entries.map(|(key, value)| (&**key.get_ref(), Self { key: key.get_ref(), value, ..self })).collect()
    }

    /// The entries of a table whose keys the user chooses, in file order. TOML makes nested tables
    /// of an unquoted `a.b = …`, so those are joined up again.
    pub fn dotted_entries(self) -> Vec<(String, Self)> {
        let mut flat = Vec::new();
        for (key, value) in self.entries().into_iter().flatten() {
            let item = Self { key: key.get_ref(), value, ..self };
            if value.get_ref().is_table() {
                flat.extend(item.dotted_entries().into_iter().map(|(rest, item)| (format!("{key}.{rest}"), item)));
            } else {
                flat.push((key.to_string(), item));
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

//! One table of a config, read by the declarations of its keys.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::{Document, Item, nearest, suggest};
use crate::document::declare::{Key, Keys, Kind, Presence};
use crate::document::problem::Problem;
use crate::document::usage::Use;

/// A table that is being read. When it is dropped, each key that was not read becomes a problem.
pub struct Table<'a> {
    document: &'a Document<'a>,
    declared: &'static Keys,
    entries: Option<&'a DeTable<'a>>,
    span: Option<Range<usize>>,
    read_keys: RefCell<Vec<&'static str>>,
}

impl<'a> Table<'a> {
    pub(super) fn new(
        document: &'a Document<'a>,
        declared: &'static Keys,
        entries: Option<&'a DeTable<'a>>,
        span: Option<Range<usize>>,
    ) -> Self {
        Self { document, declared, entries, span, read_keys: RefCell::default() }
    }

    fn offset(&self) -> usize {
        self.span.as_ref().map_or(0, |span| span.start)
    }

    /// Returns the folder of the table's file. The keys of `[kafka]` and the other top-level sections may come from
    /// several files, so use [`Item::folder`] for those.
    pub fn folder(&self) -> &Path {
        self.document.file_at(self.offset()).folder()
    }

    /// Returns whether the table stands in a policy file.
    pub fn is_policy(&self) -> bool {
        self.document.file_at(self.offset()).is_policy
    }

    /// Returns whether a policy file [declares](Item::declares) this name.
    pub fn policy_declares(&self, kind: &'static str, name: &str) -> bool {
        self.document.policy_declares(kind, name) == Some(true)
    }

    /// Returns the table's file and line, as in `proxy.toml:12`.
    pub fn location(&self) -> String {
        self.document.location(self.offset())
    }

    pub fn has(&self, key: Key) -> bool {
        let is_declared = || self.declared.all().iter().any(|own| own.name == key.name && own.doc == key.doc);
        debug_assert!(
            matches!(key.kind, Kind::Any) || is_declared(),
            "`{}` is not declared for this table, so `weir schema` lacks it",
            key.name
        );
        self.document.usage.note_key(key.name);
        self.entries.is_some_and(|entries| entries.contains_key(key.name))
    }

    /// Returns the value that the file gives a key.
    pub fn get(&self, key: Key) -> Option<Item<'a>> {
        self.read_keys.borrow_mut().push(key.name);
        let value = self.entries.filter(|_| self.has(key))?.get(key.name)?;
        let how = if matches!(key.kind, Kind::List(_) | Kind::Either(_)) { Use::Several } else { Use::Known };
        Some(self.item(key, self.document.text, value).used(how))
    }

    pub fn get_or_default(&self, key: Key) -> Option<Item<'a>> {
        self.get(key).or_else(|| self.default(key))
    }

    fn default(&self, key: Key) -> Option<Item<'a>> {
        let Presence::Default(text) = key.presence else { return None };
        let value = self.document.defaults.alloc(DeValue::parse(text).expect("a default is TOML"));
        Some(self.item(key, text, value))
    }

    fn item(&self, key: Key, source: &'a str, value: &'a toml::Spanned<DeValue<'a>>) -> Item<'a> {
        Item { document: self.document, key: key.name, kind: key.kind, source, value }
    }

    /// Reads a key that has a default. The default also stands in for a wrong value, so that the rest is checked too.
    pub fn value<T>(&self, key: Key, read: impl Fn(Item<'a>) -> Option<T>) -> T {
        let value = self.get(key).and_then(&read).or_else(|| read(self.default(key)?));
        value.expect("the key has a default that its reader accepts")
    }

    pub fn flag(&self, key: Key) -> bool {
        self.value(key, Item::boolean)
    }

    pub fn require(&self, key: Key) -> Option<Item<'a>> {
        let (Presence::Required(example) | Presence::RequiredAtTimes(example)) = key.presence else {
            unreachable!("`{}` is not declared as required", key.name)
        };
        self.get(key).or_else(|| self.missing(key, example))
    }

    pub fn missing<T>(&self, key: Key, example: &str) -> Option<T> {
        self.problem(format!("`{}` is missing", key.name), &format!("add it, as in {} = {example}", key.name))
    }

    /// Returns a table that may be left out, and is then empty.
    pub fn section(&self, key: Key) -> Table<'a> {
        self.get(key).and_then(Item::table).unwrap_or_else(|| self.empty(key))
    }

    /// Returns an empty table that stands in for the one under `key`.
    pub fn empty(&self, key: Key) -> Table<'a> {
        Table::new(self.document, key.kind.keys().expect("the key is declared as a table"), None, self.span.clone())
    }

    pub fn tables(&self, key: Key) -> Vec<Table<'a>> {
        self.get(key).into_iter().flat_map(Item::one_or_many).filter_map(Item::table).collect()
    }

    /// Notes a problem at this table, and returns `None`.
    pub fn problem<T>(&self, message: String, remedy: &str) -> Option<T> {
        self.document.note(self.span.clone(), message, remedy);
        None
    }

    /// Notes a problem that shows only once the whole file is read. `offset` is that of an [`Item`].
    pub fn problem_at(&self, offset: usize, message: String, remedy: &str) {
        self.document.note(Some(offset..offset), message, remedy);
    }

    /// Notes a problem at the part of this table that `find` returns.
    pub fn problem_within(&self, find: impl FnOnce(&DeTable) -> Option<Range<usize>>, message: String, remedy: &str) {
        self.document.note(self.entries.and_then(find), message, remedy);
    }

    /// Parses the flag if it was given, else the key or its default. With a flag, the file's value is not even expanded.
    pub fn overridden<T>(
        &self,
        key: Key,
        (flag, given): (&str, Option<&str>),
        remedy: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<T> {
        let item = self.get_or_default(key);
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
        let read_keys = self.read_keys.get_mut();
        for (key, value) in self.entries.into_iter().flatten() {
            if !read_keys.contains(&key.get_ref().as_ref()) {
                if let Some(meant) = nearest(key.get_ref(), read_keys.iter().copied()) {
                    self.document.usage.note_value(value, Use::TypoOf(meant));
                }
                let remedy = key_remedy(key.get_ref(), read_keys);
                self.document.note(Some(key.span()), format!("unknown key `{key}`"), &remedy);
            }
        }
    }
}

fn key_remedy(unknown: &str, known: &[&'static str]) -> String {
    let is_client_setting = known.contains(&"properties") && ["security", "ssl", "client"].contains(&unknown);
    if ["include", "namespace", "data_dir", "drain_timeout"].contains(&unknown) {
        "move it to the top of the file, before any [table]".to_owned()
    } else if is_client_setting {
        "set up TLS with `tls` and a login with `sasl`; the rest goes in `properties`".to_owned()
    } else {
        suggest(unknown, known.iter().copied()).unwrap_or_else(|| "remove it".to_owned())
    }
}

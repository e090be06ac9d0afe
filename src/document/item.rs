//! One value of a config, read as the type that its key needs.

use std::path::Path;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Document, NAME_RULE, Table, is_name};
use crate::document::declare::Kind;
use crate::document::expand::{Expansion, expand};
use crate::document::usage::Use;

#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub(super) document: &'a Document<'a>,
    pub(super) key: &'a str,
    /// The declared kind of the value, or of the list or map that holds it.
    pub(super) kind: Kind,
    /// The text that the value's span lies in: the config's, or a default.
    pub(super) source: &'a str,
    pub(super) value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Item<'a> {
    pub(super) fn used(self, how: Use) -> Self {
        self.document.usage.note_value(self.value, how);
        self
    }

    /// Notes a problem at this value, and returns `None`.
    pub fn problem<T>(self, message: String, remedy: &str) -> Option<T> {
        self.document.note(Some(self.value.span()), message, remedy);
        None
    }

    fn expected<T>(self, what: &str, example: &str) -> Option<T> {
        let message = format!("`{}` must be {what}, but is of type {}", self.key, self.value.get_ref().type_str());
        self.problem(message, &format!("write it as {example}"))
    }

    /// Returns the byte offset of the value in the config's text.
    pub fn offset(self) -> usize {
        self.value.span().start
    }

    /// Returns the folder of the value's file, at which a relative path starts.
    pub fn folder(self) -> &'a Path {
        self.document.file_at(self.offset()).folder()
    }

    /// Returns whether the value stands in a policy file.
    pub fn is_policy(self) -> bool {
        self.document.file_at(self.offset()).is_policy
    }

    /// Notes that the value declares something that steps can refer to by name, such as a key or a table.
    pub fn declares(self, kind: &'static str, name: &str) {
        self.document.declared.borrow_mut().entry((kind, name.to_owned())).or_insert(self.is_policy());
    }

    /// Notes a problem if the value is part of the policy, and refers to something that the including file declares.
    pub fn refers_to(self, kind: &'static str, name: &str) {
        if self.is_policy() && self.document.policy_declares(kind, name) == Some(false) {
            let message = format!("the policy cannot use the {kind} `{name}`, as the including file declares that");
            self.problem::<()>(message, "declare it in a policy file");
        }
    }

    /// Returns the name of the key that has this value.
    pub fn key(self) -> &'a str {
        self.key
    }

    /// Deserializes the value, with its strings expanded. It also returns the value as JSON, with its keys sorted.
    pub fn deserialize<T: DeserializeOwned>(self) -> Option<(T, serde_json::Value)> {
        let json = self.to_json()?;
        match T::deserialize(&json) {
            Ok(value) => Some((value, json)),
            Err(error) => self.problem(format!("`{}` is not valid: {error}", self.key), "correct its settings"),
        }
    }

    fn to_json(self) -> Option<serde_json::Value> {
        let out_of_range = || self.problem(format!("`{}` is out of range", self.key), "use a smaller number");
        match self.value.get_ref() {
            DeValue::String(_) => self.text().map(Into::into),
            DeValue::Boolean(flag) => Some((*flag).into()),
            DeValue::Integer(integer) => {
                i64::from_str_radix(integer.as_str(), integer.radix()).ok().map(Into::into).or_else(out_of_range)
            }
            DeValue::Float(float) => float.as_str().parse::<f64>().ok().map(Into::into).or_else(out_of_range),
            DeValue::Datetime(time) => Some(time.to_string().into()),
            DeValue::Array(_) => self.one_or_many().into_iter().map(Self::to_json).collect(),
            DeValue::Table(_) => {
                let mut entries = self.named_entries();
                entries.sort_by_key(|(name, _)| *name);
                entries.into_iter().map(|(name, item)| Some((name, item.to_json()?))).collect()
            }
        }
    }

    pub fn is_table(self) -> bool {
        self.value.get_ref().is_table()
    }

    pub fn is_list(self) -> bool {
        self.value.get_ref().is_array()
    }

    pub fn is_text(self) -> bool {
        self.value.get_ref().is_str()
    }

    pub fn is_integer(self) -> bool {
        self.value.get_ref().is_integer()
    }

    /// Reads a string, and expands its references.
    pub fn text(self) -> Option<String> {
        let written = self.value.get_ref().as_str();
        let written = written.or_else(|| self.expected("a string", "\"text in quotes\""))?;
        match expand(written, self.folder(), |name| std::env::var(name).ok()) {
            Ok((text, inserted)) => {
                if !inserted.is_empty() {
                    let expansion = Expansion { span: self.value.span(), text: text.clone(), inserted };
                    self.document.expansions.borrow_mut().push(expansion);
                }
                Some(text)
            }
            Err(message) => self.problem(message, "provide it, use ${VAR:-default}, or write $${ for a plain ${"),
        }
    }

    /// Reads a string, or a number or boolean as it is written.
    pub fn scalar_text(self) -> Option<String> {
        match self.value.get_ref() {
            DeValue::Integer(_) | DeValue::Boolean(_) => Some(self.source[self.value.span()].replace('_', "")),
            _ => self.text(),
        }
    }

    /// Reads a name such as Kafka allows for topics.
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
        match parsed {
            Ok(count) => Some(count as usize),
            Err(_) => self.problem(format!("`{}` is out of range", self.key), "use 0 to 4294967295"),
        }
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        let text = self.used(Use::Choice).text()?;
        choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value).or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
            self.problem(format!("`{}` cannot be \"{text}\"", self.key), &format!("use one of {}", names.join(", ")))
        })
    }

    /// Returns the items of a list, or else this value alone.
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
        self.value
            .get_ref()
            .as_table()
            .or_else(|| self.expected("a table", "{ key = value }, or as {} if it needs no key"))
    }

    pub fn table(self) -> Option<Table<'a>> {
        let declared = self.kind.keys().expect("the key is declared as a table");
        Some(Table::new(self.document, declared, Some(self.entries()?), Some(self.value.span())))
    }

    /// Returns the entries of a table whose keys the user chooses, in file order.
    pub fn named_entries(self) -> Vec<(&'a str, Self)> {
        let entries = self.entries().into_iter().flatten();
        let mut named: Vec<_> =
            entries.map(|(key, value)| (&**key.get_ref(), Self { key: key.get_ref(), value, ..self })).collect();
        named.sort_by_key(|(_, item)| item.value.span().start);
        named
    }

    /// Returns the entries of a table whose keys may have dots, in file order.
    ///
    /// TOML makes nested tables of an unquoted `a.b = …`, so those are joined up again.
    pub fn dotted_entries(self) -> Vec<(String, Self)> {
        let mut flat = Vec::new();
        for (key, item) in self.named_entries() {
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

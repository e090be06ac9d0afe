//! Digests of what a config was made from, to tell when it has changed and in which parts.

mod hashes;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};

use toml::Value;
use xxhash_rust::xxh3::Xxh3;

pub use hashes::Hashes;

use self::hashes::served_sections;
use crate::document::expand::{expand, inserted_files};
use crate::document::files::Files;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sources {
    pub texts: Files,
    /// For each top-level key, a digest of its expanded values and the files that they name.
    sections: BTreeMap<String, u64>,
    /// The included files, and all that any file names.
    pub files: BTreeSet<PathBuf>,
}

impl Sources {
    pub fn of(texts: Files) -> Self {
        let mut files: BTreeSet<_> = texts.included.iter().map(|file| file.path.clone()).collect();
        let mut sections = BTreeMap::new();
        for file in texts.in_order() {
            for (key, value) in served_sections(file) {
                let mut digest = Xxh3::new();
                (sections.get(&key), file.is_policy).hash(&mut digest);
                hash_value(&key, &value, file.folder(), &mut digest, &mut files);
                sections.insert(key, digest.finish());
            }
        }
        Self { texts, sections, files }
    }

    pub fn hashes(&self) -> Hashes {
        Hashes::of(&self.texts)
    }

    /// Returns true if any of these top-level keys differs.
    pub fn differ_in(&self, other: &Self, sections: &[&str]) -> bool {
        sections.iter().any(|section| self.sections.get(*section) != other.sections.get(*section))
    }

    /// Returns the top-level keys that differ.
    pub fn changes<'a>(&'a self, other: &'a Self) -> Vec<&'a str> {
        let added = other.sections.keys().filter(|key| !self.sections.contains_key(*key));
        self.sections.keys().chain(added).map(String::as_str).filter(|key| self.differ_in(other, &[key])).collect()
    }
}

/// Adds a value and the files that it names to `digest`, and the paths of those files to `files`.
fn hash_value(key: &str, value: &Value, folder: &Path, digest: &mut Xxh3, files: &mut BTreeSet<PathBuf>) {
    key.hash(digest);
    match value {
        Value::Table(table) => {
            table.len().hash(digest);
            for (key, value) in table {
                hash_value(key, value, folder, digest, files);
            }
        }
        Value::Array(values) => {
            values.len().hash(digest);
            for value in values {
                hash_value(key, value, folder, digest, files);
            }
        }
        Value::String(text) => {
            let expanded = expand(text, folder, |name| std::env::var(name).ok()).ok().map(|(text, _)| text);
            let names_a_file = key.ends_with("file") || key.ends_with("files");
            let file = expanded.as_ref().filter(|_| names_a_file).map(|name| folder.join(name));
            let contents = file.as_ref().and_then(|file| std::fs::read(file).ok());
            (expanded, contents).hash(digest);
            files.extend(inserted_files(text).map(|name| folder.join(name)).chain(file));
        }
        other => other.to_string().hash(digest),
    }
}

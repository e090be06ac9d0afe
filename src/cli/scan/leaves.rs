//! Lists every text in a record, with the column that it is in.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

use super::decode::{Decoded, Encoding};
use super::names::Names;
use crate::cli::init::path::{self, Path, Segment};
use crate::testing::json::Json;

/// No shorter text holds anything that is looked for.
const SHORTEST: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Root {
    Value,
    Key,
    Headers,
}

/// A column, a part of the key, or a header.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    pub root: Root,
    pub path: Path,
    /// Whether it stands for the keys of the map at `path`, or the headers' names, and not for values.
    pub is_names: bool,
}

impl Location {
    /// Formats it as a step's `columns` take it.
    pub fn pattern(&self) -> String {
        let prefix = match self.root {
            Root::Value if self.path.is_empty() => return "**".to_owned(),
            Root::Value => return path::pattern(&self.path),
            Root::Key => "__key",
            Root::Headers => "__headers",
        };
        if self.path.is_empty() { prefix.to_owned() } else { format!("{prefix}.{}", path::pattern(&self.path)) }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub struct Leaf {
    pub location: Location,
    /// The nearest name above it, which may be data.
    pub name: String,
    pub text: String,
}

pub fn list(record: &Decoded, names: &Names) -> Vec<Leaf> {
    let location = |root, path| Location { root, path, is_names: false };
    let mut walk = Walk { names, at: location(Root::Value, Vec::new()), is_opaque: false, leaves: Vec::new() };
    if let Some(value) = &record.value {
        if !matches!(value.json, Json::Object(_)) && value.encoding != Encoding::Arrow {
            walk.at.path.push(Segment::Name("value".to_owned()));
        }
        walk.is_opaque = value.encoding == Encoding::Bytes;
        walk.json(&value.json, "");
    }
    if let Some(key) = &record.key {
        walk.at = location(Root::Key, Vec::new());
        walk.is_opaque = !matches!(key.json, Json::Object(_));
        walk.json(&key.json, "");
    }
    for (name, value) in &record.headers {
        walk.at = location(Root::Headers, Vec::new());
        walk.is_opaque = false;
        walk.enter(name);
        walk.is_opaque = true;
        walk.text(value, name);
    }
    walk.leaves
}

/// Returns the object or list that a text holds as JSON.
pub fn embedded_json(text: &str) -> Option<Json> {
    text.trim_start().starts_with(['{', '[']).then(|| Json::parse(text).ok())?
}

struct Walk<'n> {
    names: &'n Names,
    at: Location,
    /// Whether no path reaches further in, so that all below counts for the current location.
    is_opaque: bool,
    leaves: Vec<Leaf>,
}

impl Walk<'_> {
    fn json(&mut self, json: &Json, name: &str) {
        match json {
            Json::Null | Json::Boolean(_) => {}
            Json::Number(number) => self.add(number, name),
            Json::Text(text) => self.text(text, name),
            Json::List(items) => items.iter().for_each(|item| self.json(item, name)),
            Json::Object(members) => {
                let depth = self.at.path.len();
                for (key, value) in members {
                    self.enter(key);
                    // Avro's JSON encoding puts a union's value under the name of its type.
                    self.json(value, if ["string", "long"].contains(&key.as_str()) { name } else { key });
                    self.at.path.truncate(depth);
                }
            }
        }
    }

    /// Goes into a member of an object. A key that is no known name is searched as well.
    fn enter(&mut self, key: &str) {
        if self.is_opaque {
            return self.add(key, "");
        }
        if self.names.has(key) {
            return self.at.path.push(Segment::Name(key.to_owned()));
        }
        self.at.is_names = true;
        self.add(key, "");
        self.at.is_names = false;
        self.at.path.push(Segment::AnyKey);
    }

    /// Adds a text, and what it holds as JSON, in a URL's escapes or in Base64, which is also how bytes come.
    fn text(&mut self, text: &str, name: &str) {
        if let Some(inner) = embedded_json(text) {
            return self.json(&inner, name);
        }
        let unescaped = percent_decode_str(text).decode_utf8_lossy();
        self.add(&unescaped, name);
        if let Some(decoded) = BASE64_STANDARD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok()) {
            let was_opaque = std::mem::replace(&mut self.is_opaque, true);
            if !decoded.is_empty() {
                self.text(&decoded, name);
            }
            self.is_opaque = was_opaque;
        }
    }

    fn add(&mut self, text: &str, name: &str) {
        if text.len() >= SHORTEST {
            self.leaves.push(Leaf { location: self.at.clone(), name: name.to_owned(), text: text.to_owned() });
        }
    }
}

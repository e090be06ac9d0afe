//! Paths into a record's key and headers: `__key`, `__key.FIELD` and `__headers.NAME`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use globset::{Glob, GlobMatcher};
use weir_sql::Input;

use super::columns::{Column, Columns, Root};
use super::metadata::Metadata;
use crate::document::{Item, suggest};
use crate::framing::always_names_schema;
use crate::path::{Part, Pattern};

const KEY: &str = "__key";
const HEADERS: &str = "__headers";
const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// A header's name, or a glob. A dot is an ordinary character in both.
#[derive(Debug, Clone)]
pub struct HeaderPattern {
    /// The pattern as the config writes it, with `__headers.` if it has that.
    pub text: String,
    matcher: Matcher,
}

/// Names and prefixes are the usual patterns, and cost far less than a glob.
#[derive(Debug, Clone)]
enum Matcher {
    Name(String),
    Prefix(String),
    Glob(GlobMatcher),
}

impl HeaderPattern {
    pub fn parse(text: &str, name: &str) -> Result<Self, String> {
        let stem = name.trim_end_matches('*');
        let matcher = if name.is_empty() {
            return Err(format!("`{text}` names no header"));
        } else if stem.contains(WILDCARDS) {
            let glob = Glob::new(name).map_err(|error| format!("`{text}` is not a valid pattern: {}", error.kind()))?;
            Matcher::Glob(glob.compile_matcher())
        } else if stem == name {
            Matcher::Name(name.to_owned())
        } else {
            Matcher::Prefix(stem.to_owned())
        };
        Ok(Self { text: text.to_owned(), matcher })
    }

    #[inline]
    pub fn matches(&self, header: &[u8]) -> bool {
        match &self.matcher {
            Matcher::Name(name) => name.as_bytes() == header,
            Matcher::Prefix(prefix) => header.starts_with(prefix.as_bytes()),
            Matcher::Glob(glob) => glob.is_match(OsStr::from_bytes(header)),
        }
    }

    /// Returns the pattern as a path of one part.
    pub fn path(&self) -> Pattern {
        let (text, part) = match &self.matcher {
            Matcher::Name(name) => (name.clone(), Part::Name(name.clone())),
            Matcher::Glob(glob) => (glob.glob().to_string(), Part::Glob(glob.clone())),
            Matcher::Prefix(prefix) => {
                let text = format!("{prefix}*");
                let glob = Glob::new(&text).map(|glob| Part::Glob(glob.compile_matcher()));
                (text, glob.unwrap_or_else(|_| Part::Name(prefix.clone())))
            }
        };
        Pattern { text, parts: vec![part] }
    }

    /// Returns the header's name, unless the pattern is a glob.
    pub fn name(&self) -> Option<&str> {
        if let Matcher::Name(name) = &self.matcher { Some(name) } else { None }
    }
}

/// The paths that a step names in a record's key and headers.
#[derive(Debug, Clone, Default)]
pub struct MetadataPaths {
    /// `__key`, the whole key.
    pub key: bool,
    /// The paths that follow `__key.`.
    pub key_fields: Vec<Pattern>,
    pub headers: Vec<HeaderPattern>,
}

impl MetadataPaths {
    pub fn is_empty(&self) -> bool {
        !self.names_key() && self.headers.is_empty()
    }

    /// Returns whether the paths name the key or a field of it.
    pub fn names_key(&self) -> bool {
        self.key || !self.key_fields.is_empty()
    }

    pub fn names_header(&self, header: &[u8]) -> bool {
        self.headers.iter().any(|pattern| pattern.matches(header))
    }

    /// Returns the paths as the config writes them: the key, then its fields, then the headers.
    pub fn texts(&self) -> Vec<String> {
        let key = self.key.then(|| KEY.to_owned());
        let fields = self.key_fields.iter().map(|field| format!("{KEY}.{}", field.text));
        let headers = self.headers.iter().map(|header| header.text.clone());
        key.into_iter().chain(fields).chain(headers).collect()
    }

    pub fn columns(&self) -> Vec<Columns> {
        let key = self.key.then(|| Columns::only(&Column::whole(Root::Key)));
        let fields = self.key_fields.iter().map(|field| Columns::Path(Root::Key, field.clone()));
        let headers = self.headers.iter().map(|header| Columns::Path(Root::Headers, header.path()));
        key.into_iter().chain(fields).chain(headers).collect()
    }

    /// Returns the inputs through which an expression reads what these paths name.
    pub fn inputs(&self) -> Vec<Input> {
        let whole = |name: &str| Input::Path(vec![name.to_owned()]);
        let header = |header: &HeaderPattern| header.name().map_or(whole(HEADERS), |name| Input::Header(name.into()));
        self.names_key().then(|| whole(KEY)).into_iter().chain(self.headers.iter().map(header)).collect()
    }

    /// Adds a path. Returns false for a path into the value.
    fn add(&mut self, text: &str) -> Result<bool, String> {
        match text.split_once('.') {
            None if text == KEY => self.key = true,
            None if text == HEADERS => self.headers.push(HeaderPattern::parse(text, "*")?),
            Some((KEY, field)) => self.key_fields.push(Pattern::parse(field)?),
            Some((HEADERS, name)) => self.headers.push(HeaderPattern::parse(text, name)?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn read(&mut self, item: Item) -> Option<bool> {
        let remedy = "write __key, __key.FIELD or __headers.NAME";
        self.add(&item.text()?).map_or_else(|message| item.problem(message, remedy), Some)
    }
}

/// Reads a path into the value.
pub fn value_path(item: Item) -> Option<Pattern> {
    let text = item.text()?;
    let is_metadata = Metadata::of(&Input::Path(text.split('.').map(str::to_owned).collect())).is_some();
    if is_metadata || text.starts_with("__headers.") {
        let remedy = "name fields of the value; the `columns` of a mask take the key and headers, and select_headers picks headers";
        return item.problem(format!("`{text}` is not part of the value"), remedy);
    }
    Pattern::parse(&text).map_or_else(|message| item.problem(message, "write a dotted path"), Some)
}

/// Reads a step's `columns`: the paths into the value, and those into the key and headers.
pub fn columns(item: Item) -> Option<(Vec<Pattern>, MetadataPaths)> {
    let mut metadata = MetadataPaths::default();
    let mut columns = Vec::new();
    for path in item.list(Some)? {
        match metadata.read(path) {
            Some(false) => columns.push(value_path(path)),
            Some(true) => {}
            None => columns.push(None),
        }
    }
    let mut names = metadata.headers.iter().filter_map(HeaderPattern::name);
    if let Some(name) = names.find(|name| always_names_schema(name.as_bytes())) {
        return item.problem(format!("the header `{name}` says how the record is decoded"), "leave it alone");
    }
    if metadata.key && !metadata.key_fields.is_empty() {
        return item.problem("`__key` already covers every field of the key".to_owned(), "name the key or its fields");
    }
    Some((columns.into_iter().collect::<Option<_>>()?, metadata))
}

/// Reads a step's `allow_clear`, if it has one.
pub fn allow_clear(list: Option<Item>) -> MetadataPaths {
    let mut allowed = MetadataPaths::default();
    for path in list.into_iter().flat_map(Item::one_or_many) {
        if allowed.read(path) == Some(false) {
            let text = path.text().unwrap_or_default();
            let remedy = suggest(&text, [KEY, HEADERS].into_iter())
                .unwrap_or_else(|| "write __key, __key.FIELD, __headers or __headers.NAME".to_owned());
            path.problem::<()>(format!("on a step, allow_clear lists the key or headers, and not `{text}`"), &remedy);
        }
    }
    allowed
}

/// Reads the `allow_clear` of a pipeline or a topology. Each entry is a path, or a tag.
pub fn allowed_columns(list: Option<Item>) -> Vec<Columns> {
    let mut metadata = MetadataPaths::default();
    let mut allowed = Vec::new();
    for item in list.into_iter().flat_map(Item::one_or_many) {
        if metadata.read(item) == Some(false)
            && let Some(path) = value_path(item)
        {
            allowed.push(Columns::Tag(path.text.clone()));
            allowed.push(Columns::Path(Root::Value, path));
        }
    }
    allowed.extend(metadata.columns());
    allowed
}

//! Sets of columns as a config can name them, compared without a schema.

use std::collections::BTreeSet;
use std::fmt;

use weir_sql::Input;

use super::metadata::Metadata;
use crate::glob::{self, FILLER};
use crate::path::{Part, Pattern};
use crate::rules::tags::Effect;

/// The parts of a record that a path can start at.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Root {
    Value,
    Key,
    Headers,
    Timestamp,
}

impl Root {
    /// Formats a path that starts here, as a config writes it.
    fn format_path(self, path: &str) -> String {
        let prefix = match self {
            Self::Value => return if path.is_empty() { "**" } else { path }.to_owned(),
            Self::Key => "__key",
            Self::Headers => "__headers",
            Self::Timestamp => "__timestamp",
        };
        if path.is_empty() { prefix.to_owned() } else { format!("{prefix}.{path}") }
    }
}

/// One column, with all that is inside it. With no names it is the whole of its root.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Column {
    pub root: Root,
    pub names: Vec<String>,
}

impl Column {
    pub fn whole(root: Root) -> Self {
        Self { root, names: Vec::new() }
    }

    /// Makes a column of a path. A name with dots is the same column as the nested form.
    pub fn new(root: Root, names: &[String]) -> Self {
        Self { root, names: names.iter().flat_map(|name| name.split('.')).map(str::to_owned).collect() }
    }

    /// Makes the column of a header. Its name is one part, with any dots in it.
    pub fn header(name: &str) -> Self {
        Self { root: Root::Headers, names: vec![name.to_owned()] }
    }

    /// Returns the column that an expression's input reads, unless no step can hide it, as with `__offset`.
    pub fn of(input: &Input) -> Option<Self> {
        match (Metadata::of(input), input) {
            (None, Input::Path(names)) => Some(Self::new(Root::Value, names)),
            (Some(Metadata::Key), _) => Some(Self::whole(Root::Key)),
            (Some(Metadata::KeyField(names)), _) => Some(Self::new(Root::Key, &names)),
            (Some(Metadata::Headers), _) => Some(Self::whole(Root::Headers)),
            (Some(Metadata::Header(name)), _) => Some(Self::header(&name)),
            (Some(Metadata::Timestamp), _) => Some(Self::whole(Root::Timestamp)),
            _ => None,
        }
    }

    /// Returns the names that lead from `outer` to this column, if it is `outer` or lies inside it.
    pub fn inside(&self, outer: &Self) -> Option<&[String]> {
        self.names.strip_prefix(&outer.names[..]).filter(|_| self.root == outer.root)
    }

    pub fn join(&self, names: &[String]) -> Self {
        Self { root: self.root, names: [&self.names, names].concat() }
    }
}

impl fmt::Display for Column {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.root.format_path(&self.names.join(".")))
    }
}

/// The columns that a step picks by one path, by one tag, or by leaving others out.
#[derive(Debug, Clone, PartialEq)]
pub enum Columns {
    /// A pattern with no parts is the whole root.
    Path(Root, Pattern),
    Tag(String),
    AllBut(Root, Vec<Pattern>),
}

/// Whether some columns have a value at or inside one column, as far as the config alone shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Overlap {
    None,
    /// Only a schema or a record can tell: by a tag, an alias, or a name that a wildcard finds.
    Possible,
    Certain,
}

impl Columns {
    pub fn only(column: &Column) -> Self {
        Self::Path(column.root, Pattern::literal(&column.names))
    }

    pub fn root(&self) -> Root {
        match self {
            Self::Path(root, _) | Self::AllBut(root, _) => *root,
            Self::Tag(_) => Root::Value,
        }
    }

    /// Returns whether these columns include all of `column`.
    pub fn include(&self, column: &Column) -> bool {
        match self {
            _ if self.root() != column.root => false,
            Self::Path(_, path) => follow(path, &column.names).is_none() || path.matches_everything(),
            Self::Tag(_) => false,
            Self::AllBut(_, kept) => {
                kept.iter().all(|path| follow(path, &column.names).is_some_and(|open| open.is_empty()))
            }
        }
    }

    pub fn overlap(&self, column: &Column) -> Overlap {
        match self {
            _ if self.root() != column.root => Overlap::None,
            _ if column.names.is_empty() => Overlap::Certain,
            Self::AllBut(_, kept) if kept.iter().any(|path| follow(path, &column.names).is_none()) => Overlap::None,
            Self::AllBut(..) => Overlap::Certain,
            Self::Tag(_) => Overlap::Possible,
            Self::Path(root, path) => match follow(path, &column.names) {
                None => Overlap::Certain,
                Some(open) if open.iter().any(|matched| path.is_named_at(*matched)) => Overlap::Certain,
                _ if *root == Root::Value => Overlap::Possible,
                // No schema of a key is looked at, so a doubt counts.
                Some(open) if !open.is_empty() => Overlap::Certain,
                _ => Overlap::None,
            },
        }
    }

    /// Returns typical names of a path's columns inside `outer`, from there on. A set that includes all of them
    /// includes all that the path can match there.
    pub fn samples_inside(&self, outer: &Column) -> Vec<Vec<String>> {
        match self {
            Self::Path(root, path) if *root == outer.root => match follow(path, &outer.names) {
                None => vec![Vec::new()],
                Some(open) => open.iter().flat_map(|matched| samples(&path.parts[*matched..])).collect(),
            },
            _ => Vec::new(),
        }
    }

    /// Returns the paths that a path's columns had before `from` was renamed `to`, where they differ.
    pub fn before_rename(&self, from: &Column, to: &Column) -> Vec<Self> {
        let Self::Path(Root::Value, path) = self else { return Vec::new() };
        match follow(path, &to.names) {
            same if same == follow(path, &from.names) => Vec::new(),
            None => vec![Self::only(from)],
            Some(open) => {
                let former = |matched| Self::Path(Root::Value, path.rest_behind(&from.names, matched));
                open.into_iter().map(former).collect()
            }
        }
    }

    /// Returns typical columns of a path.
    pub fn samples(&self) -> Vec<Column> {
        let whole = Column::whole(self.root());
        self.samples_inside(&whole).iter().map(|names| whole.join(names)).collect()
    }

    /// Returns the columns as `allow_clear` names them.
    pub fn text(&self) -> String {
        match self {
            Self::Path(root, path) => root.format_path(&path.text),
            Self::Tag(tag) => tag.clone(),
            Self::AllBut(root, _) => root.format_path(""),
        }
    }
}

impl fmt::Display for Columns {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(..) => write!(formatter, "`{}`", self.text()),
            Self::Tag(tag) if let Some(effect) = Effect::of(tag) => formatter.write_str(effect.describe()),
            Self::Tag(tag) => write!(formatter, "the columns tagged `{tag}`"),
            Self::AllBut(root, kept) => {
                let all = if *root == Root::Headers { "all headers" } else { "all columns" };
                let kept: Vec<_> = kept.iter().map(|path| format!("`{}`", path.text)).collect();
                if kept.is_empty() {
                    formatter.write_str(all)
                } else {
                    write!(formatter, "{all} but {}", kept.join(", "))
                }
            }
        }
    }
}

/// Returns how many parts of `path` can have matched behind these names, or `None` if it has ended and so names them.
fn follow(path: &Pattern, names: &[String]) -> Option<BTreeSet<usize>> {
    let mut open = BTreeSet::from([0]);
    for name in names {
        if open.contains(&path.parts.len()) {
            return None;
        }
        for matched in std::mem::take(&mut open) {
            path.advance_one(matched, name, &[], &mut |reached| open.extend([reached]));
        }
    }
    (!open.contains(&path.parts.len())).then_some(open)
}

fn samples(parts: &[Part]) -> Vec<Vec<String>> {
    let Some((first, rest)) = parts.split_first() else { return vec![Vec::new()] };
    let filler = |count| vec![FILLER.to_owned(); count];
    let starts = match first {
        Part::Name(name) => vec![vec![name.clone()]],
        Part::Glob(matcher) => glob::samples(matcher.glob().glob()).into_iter().map(|name| vec![name]).collect(),
        Part::AnyDepth if rest.is_empty() => vec![filler(1)],
        // The second is deeper than any path that a config spells out.
        Part::AnyDepth => vec![filler(0), filler(16)],
    };
    let ends = samples(rest);
    starts.iter().flat_map(|start| ends.iter().map(move |end| [&start[..], end].concat())).collect()
}

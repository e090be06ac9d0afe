//! The paths of columns and masks.

use crate::engine::effects::Metadata;

/// The characters that make a part of a path a glob.
const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Segment {
    Name(String),
    /// `*`: the keys of an object that no schema declares, or that are data.
    AnyKey,
    /// `**`: any number of levels.
    AnyDepth,
}

pub type Path = Vec<Segment>;

/// Returns true if `mask` names the column at `path`, or a record around it.
pub fn covers(mask: &[Segment], path: &[Segment]) -> bool {
    match (mask, path) {
        ([], _) => true,
        ([Segment::AnyDepth, rest @ ..], _) => (0..path.len()).any(|skipped| covers(rest, &path[skipped..])),
        ([first, rest @ ..], [name, inside @ ..]) => {
            (first == name || *first == Segment::AnyKey) && covers(rest, inside)
        }
        (_, []) => false,
    }
}

/// Formats a path as a step takes it.
pub fn pattern(path: &[Segment]) -> String {
    let part = |(index, segment): (usize, &Segment)| match segment {
        // At the start of a path, the plain name would mean the record's key or the like.
        Segment::Name(name) if index == 0 && Metadata::names().any(|taken| taken == name) => {
            format!("[_]{}", &name[1..])
        }
        Segment::Name(name) => literal(name),
        Segment::AnyKey => "*".to_owned(),
        Segment::AnyDepth => "**".to_owned(),
    };
    path.iter().enumerate().map(part).collect::<Vec<_>>().join(".")
}

/// Returns a part of a path that matches `name`, whatever characters that has.
fn literal(name: &str) -> String {
    if name.is_empty() {
        return "*".to_owned();
    }
    let escaped = |part: &str| globset::escape(&part.replace('\\', r"\\"));
    // A path has no empty parts, so such dots are written as the narrowest range that has them.
    if name.split('.').any(str::is_empty) {
        return escaped(name).replace('.', "[,-/]");
    }
    let part = |part: &str| if part.contains(WILDCARDS) { escaped(part) } else { part.to_owned() };
    Vec::from_iter(name.split('.').map(part)).join(".")
}

//! Checks whether one Avro schema can read what another wrote, by the specification's rules of resolution.

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem::discriminant;

use serde_json::Value;

use super::Attributes;
use crate::schema::model::{Field, Kind, Logical, Schema, Type, TypeId};

const MAX_ERRORS: usize = 100;

/// The longest path in a message. Named types can nest as deep as a schema is long, and each level would copy the path.
const MAX_PATH: usize = 512;

/// Returns the reasons why `reader` cannot read all that `writer` can write. A pair of types is compared once, where it
/// first occurs.
pub fn incompatibilities(reader: &Schema, writer: &Schema) -> Vec<String> {
    let mut resolution =
        Resolution { reader, writer, seen: HashSet::new(), pending: VecDeque::new(), errors: Vec::new() };
    resolution.resolve(reader.value_type(), writer.value_type(), "");
    while let Some((read, written, path)) = resolution.pending.pop_front() {
        resolution.compare(read, written, &path);
    }
    resolution.errors
}

struct Resolution<'a> {
    reader: &'a Schema,
    writer: &'a Schema,
    seen: HashSet<(TypeId, TypeId)>,
    /// Types that match, and whose insides are yet to be compared.
    pending: VecDeque<(TypeId, TypeId, String)>,
    errors: Vec<String>,
}

impl Resolution<'_> {
    fn report(&mut self, path: &str, error: String) {
        if self.errors.len() < MAX_ERRORS {
            self.errors.push(if path.is_empty() { error } else { format!("`{path}`: {error}") });
        }
    }

    /// Finds the reader's match for each branch that the writer may take.
    fn resolve(&mut self, read: TypeId, written: TypeId, path: &str) {
        let reader = self.reader;
        let writer = self.writer;
        for &written in writer.branches(&written) {
            let ranked = |branch: &TypeId| Some((match_of(&reader[*branch], &writer[written])?, *branch));
            match reader.branches(&read).iter().filter_map(ranked).min_by_key(|(rank, _)| *rank) {
                Some((_, branch)) if self.seen.insert((branch, written)) => {
                    self.pending.push_back((branch, written, path.to_owned()));
                }
                Some(_) => {}
                None if self.errors.len() < MAX_ERRORS => {
                    let wanted: Vec<_> =
                        reader.branches(&read).iter().map(|branch| describe(&reader[*branch])).collect();
                    let wanted = if wanted.is_empty() { "an empty union".to_owned() } else { wanted.join(" or ") };
                    self.report(path, format!("{} cannot be read as {wanted}", describe(&writer[written])));
                }
                None => {}
            }
        }
    }

    fn compare(&mut self, read: TypeId, written: TypeId, path: &str) {
        let reader = self.reader;
        let writer = self.writer;
        let read = &reader[read];
        let written = &writer[written];
        let is_decimal = |ty: &Type| matches!(ty.logical, Logical::Decimal { .. });
        let decimals_differ = is_decimal(read) && is_decimal(written) && read.logical != written.logical;
        let sizes_differ = matches!((&read.kind, &written.kind), (Kind::Fixed(a), Kind::Fixed(b)) if a != b);
        if decimals_differ || sizes_differ {
            return self.report(path, format!("{} cannot be read as {}", describe(written), describe(read)));
        }
        match (&read.kind, &written.kind) {
            (Kind::Record(read), Kind::Record(written)) => self.compare_fields(read, written, path),
            (Kind::Array(read), Kind::Array(written)) => self.resolve(*read, *written, &extend(path, "[]")),
            (Kind::Map(read), Kind::Map(written)) => self.resolve(*read, *written, &extend(path, "{}")),
            (Kind::Enum(known), Kind::Enum(symbols)) => {
                let known: HashSet<_> = known.iter().map(String::as_str).collect();
                let default = attribute(read, "default").and_then(Value::as_str);
                let unknown: Vec<_> = symbols.iter().map(String::as_str).filter(|name| !known.contains(name)).collect();
                if !unknown.is_empty() && !default.is_some_and(|default| known.contains(default)) {
                    self.report(path, format!("the reader's enum lacks {}, and has no default", unknown.join(", ")));
                }
            }
            _ => {}
        }
    }

    fn compare_fields(&mut self, read: &[Field], written: &[Field], path: &str) {
        let written: HashMap<_, _> = written.iter().map(|field| (&field.name, field.ty)).collect();
        for field in read {
            let path = if path.is_empty() { field.name.clone() } else { extend(path, &format!(".{}", field.name)) };
            match [&field.name].into_iter().chain(&field.aliases).find_map(|name| written.get(name)) {
                Some(written) => self.resolve(field.ty, *written, &path),
                None if field.default.is_some() => {}
                None => self.report(&path, "the writer lacks this field, and the reader has no default".to_owned()),
            }
        }
    }
}

/// How well two types match, the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    Same,
    Renamed,
    Promoted,
}

fn match_of(read: &Type, written: &Type) -> Option<Match> {
    use Kind::{BareBytes, Bytes, Double, Float, Int, Long, String};
    match (&written.kind, &read.kind) {
        (Int, Long | Float | Double) | (Long, Float | Double) | (Float, Double) => Some(Match::Promoted),
        (String, Bytes | BareBytes) | (Bytes | BareBytes, String) | (Bytes, BareBytes) | (BareBytes, Bytes) => {
            Some(Match::Promoted)
        }
        (written, read) if discriminant(written) != discriminant(read) => None,
        _ if !read.is_named() || (&read.namespace, &read.name) == (&written.namespace, &written.name) => {
            Some(Match::Same)
        }
        _ => (read.name == written.name || has_alias_for(read, written)).then_some(Match::Renamed),
    }
}

/// Returns whether `read` has an alias for `written`. An alias with no dot is in the namespace of the type that has it.
fn has_alias_for(read: &Type, written: &Type) -> bool {
    let aliases = attribute(read, "aliases").and_then(Value::as_array).into_iter().flatten();
    let mut names =
        aliases.filter_map(Value::as_str).map(|alias| alias.rsplit_once('.').unwrap_or((&read.namespace, alias)));
    names.any(|(namespace, name)| namespace == written.namespace && name == written.name)
}

fn attribute<'a>(ty: &'a Type, key: &str) -> Option<&'a Value> {
    ty.detail.get::<Attributes>()?.0.get(key)
}

fn describe(ty: &Type) -> String {
    let base = match ty.kind {
        Kind::Record(_) => format!("record {}", ty.full_name()),
        Kind::Enum(_) => format!("enum {}", ty.full_name()),
        Kind::Fixed(size) => format!("fixed {} of {size} bytes", ty.full_name()),
        _ => ty.name.clone(),
    };
    match ty.logical {
        Logical::Decimal { precision, scale } => format!("decimal({precision}, {scale}) in {base}"),
        _ => base,
    }
}

fn extend(path: &str, step: &str) -> String {
    if path.len() < MAX_PATH { format!("{path}{step}") } else { format!("{}…", path.trim_end_matches('…')) }
}

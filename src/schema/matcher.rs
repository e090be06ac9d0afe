//! Matches one selector against a field or a map's key.
//!
//! A walk over the schema applies these rules once. Where only a datum can tell which names there
//! are, a codec applies them to each record.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use smallvec::{SmallVec, smallvec};

use super::Format;
use super::connect::Embedded;
use super::model::{Field, FieldRole, Kind, Schema, Type, TypeId};
use super::selection::{KEPT, Selector};
use crate::path::{Part, Pattern};

/// A path's index, and the number of its parts that have matched.
pub type Position = (usize, usize);

/// The positions of the paths that go on into a value.
pub type Open = SmallVec<[Position; 8]>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing in the value is selected.
    #[default]
    Skip,
    Enter,
    Select,
}

/// The result of passing a field or a key.
#[derive(Debug, Default)]
pub struct Transition {
    pub verdict: Verdict,
    /// The indexes of the paths that end at the value, and of the tags that it has. Tags are counted after the paths.
    pub ended: SmallVec<[usize; 4]>,
    /// The positions of the paths that go on into the value.
    pub onward: Open,
    /// Those of `onward` that got here by a name, and not by a wildcard.
    pub waypoints: Open,
}

impl Transition {
    fn reach(&mut self, path: &Pattern, (index, matched): Position, reached: usize) {
        if reached == path.parts.len() {
            if !self.ended.contains(&index) {
                self.ended.push(index);
            }
            return;
        }
        self.carry((index, reached));
        if reached > matched && path.is_named_at(reached) {
            self.waypoints.push((index, reached));
        }
    }

    fn carry(&mut self, position: Position) {
        if !self.onward.contains(&position) {
            self.onward.push(position);
        }
    }
}

/// The positions from which a path names a declared field inside a type, by type.
pub type DeclaredCache = [OnceLock<BTreeSet<Position>>];

#[derive(Clone, Copy)]
pub struct Matcher<'a> {
    pub schema: &'a Schema,
    pub selector: &'a Selector,
    /// The cache for [`Self::declares`], which may be empty.
    pub cache: &'a DeclaredCache,
}

impl<'a> Matcher<'a> {
    pub fn new(schema: &'a Schema, selector: &'a Selector) -> Self {
        Self { schema, selector, cache: &[] }
    }

    /// Returns a field's role. Only Protobuf's own encoding has the structure of a `Struct` or an `Any`.
    pub fn role(&self, field: &Field) -> FieldRole {
        if self.schema.format == Format::Protobuf { field.role } else { FieldRole::Column }
    }

    /// Returns the transition at a declared field.
    pub fn field(&self, open: &[Position], field: &Field) -> Transition {
        let role = self.role(field);
        // An alias may name a field for a step that hides it, where more is safe.
        let aliases = if matches!(self.selector, Selector::Any { .. }) { &field.aliases[..] } else { &[] };
        let mut transition = Transition::default();
        for (position, path) in self.paths(open) {
            let mut reach = |reached| {
                if role == FieldRole::Column || self.names_structure(path, position.1, reached, field) {
                    transition.reach(path, position, reached);
                }
            };
            if self.selector.is_column() {
                path.advance_exactly(position.1, &field.name, aliases, &mut reach);
                continue;
            }
            path.advance(position.1, &field.name, aliases, &mut reach);
            let names_type_url = matches!(&path.parts[position.1..], [Part::Name(name)] if name == "type_url");
            if role == FieldRole::Transparent || role == FieldRole::Payload && !names_type_url {
                transition.carry(position);
            }
        }
        for (index, tag) in self.selector.tags().iter().enumerate() {
            if field.has_tag(tag) {
                transition.ended.push(self.selector.paths().len() + index);
            }
        }
        // A payload is of no use without its type, nor a map's value without its key.
        let is_structure = role == FieldRole::TypeUrl || field.is_kept_key;
        let is_kept = open.contains(&KEPT) || is_structure && self.selector.is_inverse();
        let has_fields = role == FieldRole::Payload || self.schema.holds_fields(field.ty);
        if !has_fields && !self.searches_field(field, &transition) {
            transition.onward.clear();
        }
        self.decide(transition, is_kept, has_fields)
    }

    /// Returns the transition at a key of a map whose values are of type `value`.
    pub fn key(&self, open: &[Position], key: &str, value: TypeId) -> Transition {
        let mut transition = Transition::default();
        for (position, path) in self.paths(open) {
            if self.names_keys(position, value) {
                path.advance(position.1, key, &[], &mut |reached| transition.reach(path, position, reached));
            }
            if self.skips_keys(position, value) {
                transition.carry(position);
            }
        }
        let has_fields = self.schema.holds_fields(value);
        if !has_fields && !self.schema.holds_undeclared(value) {
            transition.onward.clear();
        }
        self.decide(transition, open.contains(&KEPT), has_fields)
    }

    /// Returns the positions that decide which fields the schema keeps in a map's values: a field is removed only if it
    /// is removed under every key. Returns `None` if none is removed.
    pub fn values(&self, open: &[Position], value: TypeId) -> Option<Open> {
        if !self.schema.holds_fields(value) {
            return None;
        }
        if open.contains(&KEPT) {
            return Some(smallvec![KEPT]);
        }
        let is_inverse = self.selector.is_inverse();
        let mut transition = Transition::default();
        for (position, path) in self.paths(open) {
            let part = &path.parts[position.1];
            if self.skips_keys(position, value) || matches!(part, Part::AnyDepth) {
                transition.carry(position);
            }
            if self.names_keys(position, value) && (is_inverse || is_star(part)) {
                transition.reach(path, position, position.1 + 1);
            }
        }
        let is_spared = is_inverse && !transition.ended.is_empty();
        let goes_on = !transition.onward.is_empty() || !self.selector.tags().is_empty();
        (goes_on && !is_spared).then_some(transition.onward)
    }

    /// Returns whether what is selected in a map depends on its keys.
    pub fn reads_keys(&self, open: &[Position], value: TypeId) -> bool {
        self.paths(open).any(|(position, _)| self.names_keys(position, value))
    }

    /// Returns whether some path is open. A walk may also go on for tags or for undeclared fields alone.
    pub fn has_paths(&self, open: &[Position]) -> bool {
        !self.selector.is_column() && self.paths(open).next().is_some()
    }

    /// Returns whether the rest of a path names a declared field inside a value of `ty`.
    pub fn declares(&self, ty: TypeId, position: Position) -> bool {
        let paths = self.selector.paths();
        let declares = |(index, matched): &Position| names_declared_field(self.schema, ty, &paths[*index], *matched);
        let Some(cached) = self.cache.get(ty as usize) else { return declares(&position) };
        let all =
            paths.iter().enumerate().flat_map(|(index, path)| (0..path.parts.len()).map(move |part| (index, part)));
        cached.get_or_init(|| all.filter(declares).collect()).contains(&position)
    }

    fn paths<'o>(&self, open: &'o [Position]) -> impl Iterator<Item = (Position, &'a Pattern)> + use<'a, 'o> {
        let paths = self.selector.paths();
        open.iter().filter_map(move |position| Some((*position, paths.get(position.0)?)))
    }

    fn decide(&self, mut transition: Transition, is_kept: bool, has_fields: bool) -> Transition {
        let is_named = is_kept || !transition.ended.is_empty();
        let goes_on = !transition.onward.is_empty() || has_fields && !self.selector.tags().is_empty();
        transition.verdict = match self.selector {
            Selector::Unselected(_) if is_named && has_fields => {
                transition.onward = smallvec![KEPT];
                Verdict::Enter
            }
            Selector::Unselected(_) | Selector::Except(_) if is_named => Verdict::Skip,
            _ if is_named => Verdict::Select,
            _ if goes_on => Verdict::Enter,
            Selector::Unselected(_) | Selector::Except(_) => Verdict::Select,
            _ => Verdict::Skip,
        };
        transition
    }

    /// Returns whether paths go on into a field that declares no fields, to look for keys or JSON text.
    fn searches_field(&self, field: &Field, transition: &Transition) -> bool {
        let schema = self.schema;
        let has_keys = |ty: &Type| matches!(ty.kind, Kind::Map(_)) || ty.is_json_text;
        let is_expected = || {
            !transition.waypoints.is_empty()
                || self.role(field) == FieldRole::Transparent
                || schema.holds(field.ty, &has_keys)
        };
        schema.holds_undeclared(field.ty)
            && match self.selector {
                Selector::Any { .. } => true,
                // A list of plain strings can still become null as a whole.
                Selector::Except(_) => {
                    is_expected() || !schema.holds(field.ty, &|ty| matches!(ty.kind, Kind::Array(_)))
                }
                // A wildcard would keep every string in the schema.
                Selector::Unselected(_) => is_expected(),
                Selector::FreeForm(_) => Embedded::of(schema).is_some(),
                _ => false,
            }
    }

    /// Returns whether a path names a field of a `Struct` or an `Any` itself. A wildcard means keys and payloads, and
    /// not the fields that hold them. `*`, `**` and `*_value` do reach a scalar, which has no other name.
    fn names_structure(&self, path: &Pattern, matched: usize, reached: usize, field: &Field) -> bool {
        if reached > matched && path.is_named_at(reached) {
            return true;
        }
        let means_scalars = |last: &Part| match last {
            Part::Glob(glob) if glob.glob().glob().ends_with("value") => !self.selector.is_inverse(),
            _ => is_star(last) || matches!(last, Part::AnyDepth),
        };
        reached == path.parts.len()
            && !self.schema.holds_fields(field.ty)
            && path.parts.last().is_some_and(means_scalars)
    }

    /// Returns whether a path goes on into a map's values with no part for the key.
    fn skips_keys(&self, position: Position, value: TypeId) -> bool {
        let part = &self.selector.paths()[position.0].parts[position.1];
        if let Some(fields) = self.structure(value) {
            return matches!(part, Part::Name(name) if fields.iter().any(|field| field.name == *name));
        }
        self.schema.holds_fields(value)
            && (!self.selector.is_inverse() || matches!(part, Part::AnyDepth) || self.declares(value, position))
    }

    /// Returns whether a path's next part can name a key. A path that spares one field of a map's records must not
    /// spare a whole record whose key has that name.
    fn names_keys(&self, position: Position, value: TypeId) -> bool {
        !self.selector.is_inverse() || !self.skips_keys(position, value)
    }

    /// Returns the fields of `ty` if it is a `Struct`, a `Value`, a `ListValue` or an `Any`.
    pub fn structure(&self, ty: TypeId) -> Option<&'a [Field]> {
        match &self.schema[ty].kind {
            Kind::Record(fields) if self.role(fields.first()?) != FieldRole::Column => Some(fields),
            _ => None,
        }
    }
}

fn is_star(part: &Part) -> bool {
    matches!(part, Part::Glob(glob) if glob.glob().glob() == "*")
}

/// Returns whether the rest of a path, behind `matched` parts, names a declared field inside a value of `ty`.
fn names_declared_field(schema: &Schema, ty: TypeId, path: &Pattern, matched: usize) -> bool {
    let mut seen = BTreeSet::new();
    let mut queue = vec![(ty, matched)];
    while let Some((ty, matched)) = queue.pop() {
        if matched == path.parts.len() {
            return true;
        }
        if !seen.insert((ty, matched)) {
            continue;
        }
        let Kind::Record(fields) = &schema[ty].kind else {
            queue.extend(schema[ty].children().into_iter().map(|child| (child, matched)));
            continue;
        };
        for field in fields {
            path.advance(matched, &field.name, &field.aliases, &mut |reached| queue.push((field.ty, reached)));
        }
    }
    false
}

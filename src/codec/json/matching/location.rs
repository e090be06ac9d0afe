//! A walk's location in a datum, and the transition that the next key or item makes from there.

use std::collections::{BTreeMap, BTreeSet};

use super::bind::PathId;
use crate::schema::model::TypeId;
use crate::schema::selection::{Positions, State};

/// A position in a datum, as far as the schema and the selectors can tell.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Location {
    /// The types that are declared here: several where the records of a union share a key, and none under an undeclared
    /// key or inside free-form JSON.
    pub types: BTreeSet<TypeId>,
    pub state: State,
    /// The selectors that have selected a value around here. Their other paths go on only to be counted as found.
    pub covered: BTreeSet<usize>,
    /// Whether a key on the path to here has dots.
    pub is_flat: bool,
}

/// The effect of passing a key, or of entering an array.
#[derive(Default)]
pub struct Transition {
    /// The selectors that select the value, each with its declared type.
    pub captures: BTreeMap<usize, Option<TypeId>>,
    /// The selectors for a column that the key names a part of.
    pub parts: BTreeSet<usize>,
    /// The paths and tags that name the value. A selector's tags are numbered behind its paths.
    pub found: BTreeSet<PathId>,
    pub types: BTreeSet<TypeId>,
    pub onward: BTreeMap<usize, Positions>,
    pub is_flat: bool,
}

impl Transition {
    pub fn capture(&mut self, selector_index: usize, ty: Option<TypeId>) {
        let known = self.captures.entry(selector_index).or_default();
        *known = known.or(ty);
    }

    pub fn carry(&mut self, state: impl IntoIterator<Item = (usize, Positions)>) {
        for (selector_index, positions) in state {
            self.onward.entry(selector_index).or_default().extend(positions);
        }
    }

    /// Follows the paths of one selector past a key.
    pub fn follow(&mut self, selector_index: usize, (ended, mut onward): (Vec<usize>, Positions), ty: Option<TypeId>) {
        if !ended.is_empty() {
            self.capture(selector_index, ty);
            onward.retain(|(path, _)| !ended.contains(path));
            self.found.extend(ended.into_iter().map(|path| (selector_index, path)));
        }
        if !onward.is_empty() {
            self.carry([(selector_index, onward)]);
        }
    }

    /// Adds another reading of the same key. What either selects is selected.
    pub fn merge(&mut self, other: Self) {
        for (selector_index, ty) in other.captures {
            self.capture(selector_index, ty);
        }
        self.parts.extend(other.parts);
        self.found.extend(other.found);
        self.types.extend(other.types);
        self.carry(other.onward);
        self.is_flat |= other.is_flat;
    }
}

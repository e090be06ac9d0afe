//! Keys that stand for something else than one name: a union's wrapper, or several names with dots between.

use super::passage::{Passage, Place};
use super::rules::Rules;
use super::typed::field_named;
use super::wrapper::{is_plain_key, names_branch, wrapped_branches};
use crate::path::Pattern;
use crate::schema::model::{Kind, TypeId};
use crate::schema::selection::Selector;

impl Rules<'_> {
    /// What follows from a key, in every way that it can be taken. `holds_object` is about its value.
    pub fn member(&mut self, place: &Place, key: &str, holds_object: bool) -> Passage {
        if !self.is_wrapper_key(place, key) {
            return self.plain_member(place, key);
        }
        let mut passage = self.wrapper(place, key);
        if place.types.iter().any(|ty| is_plain_key(self.0.schema, *ty, key, holds_object)) {
            passage.merge(self.plain_member(place, key));
        }
        passage
    }

    pub fn is_wrapper_key(&self, place: &Place, key: &str) -> bool {
        !self.wrapped(place, key).is_empty()
    }

    /// The branches that `key` names.
    fn wrapped(&self, place: &Place, key: &str) -> Vec<TypeId> {
        let schema = self.0.schema;
        let branches = place.types.iter().flat_map(|ty| wrapped_branches(schema, ty));
        branches.filter(|branch| names_branch(key, &schema[*branch])).collect()
    }

    /// Paths pass through a wrapper, and one that hides may also spell it out.
    fn wrapper(&self, place: &Place, key: &str) -> Passage {
        let branches = self.wrapped(place, key);
        let mut passage = Passage::default();
        passage.carry(place.state.clone());
        for (probe, positions) in &place.state {
            if let selector @ Selector::Any { paths, .. } = self.selector(*probe) {
                let (mut ended, onward) = selector.advance(positions, key, &[]);
                // `**.long` means longitudes, and not every `{"long": 1}`.
                let is_spelt_out = |path: &Pattern| path.is_literal_to(path.parts.len()) && path.text.ends_with(key);
                ended.retain(|path| is_spelt_out(&paths[*path]));
                passage.follow(*probe, (ended, onward), branches.first().copied());
            }
        }
        passage.types.extend(branches);
        passage
    }

    /// A key such as `customer.email` gets the tags, aliases and type of the field that it spells.
    fn plain_member(&mut self, place: &Place, key: &str) -> Passage {
        let mut passage = self.key(place, key);
        if self.declared_start(place, key).is_none() {
            return passage;
        }
        // It is not an undeclared key after all.
        passage.captures.retain(|probe, _| !self.selector(*probe).is_inverse());
        let mut place = place.clone();
        place.state.retain(|(probe, _)| !self.selector(*probe).is_column());
        let mut rest = key;
        while let Some((name, after)) = self.declared_start(&place, rest) {
            let mut outer = self.key(&place, name);
            place = self.destination(&place, &mut outer);
            // The value is only a part of what was selected, and so of another type.
            outer.captures.values_mut().for_each(|ty| *ty = None);
            passage.merge(outer);
            rest = after;
        }
        passage.merge(self.key(&place, rest));
        passage
    }

    /// Splits an undeclared key at the dot behind the name of a field that has keys of its own.
    fn declared_start<'k>(&self, place: &Place, key: &'k str) -> Option<(&'k str, &'k str)> {
        let schema = self.0.schema;
        let objects = self.objects(place);
        let declares = |object: &TypeId| match &schema[*object].kind {
            Kind::Record(fields) => field_named(fields, key).is_some(),
            _ => false,
        };
        if objects.iter().any(declares) {
            return None;
        }
        for field in objects.iter().flat_map(|object| schema.fields(object)) {
            for name in field.aliases.iter().chain([&field.name]) {
                let Some(after) = key.strip_prefix(name.as_str()).and_then(|rest| rest.strip_prefix('.')) else {
                    continue;
                };
                let inside = Place { types: [field.ty].into(), ..Place::default() };
                if schema.is_free_form(field.ty) || !self.objects(&inside).is_empty() {
                    return Some((&key[..name.len()], after));
                }
            }
        }
        None
    }
}

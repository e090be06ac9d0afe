//! Decides what the selectors select at a key or an item.
//!
//! Declared fields follow the rules of every format. JSON adds keys that nothing declares, and values of another shape
//! than declared, and neither may carry anything past a mask. A key may also stand for something other than one name: a
//! union's wrapper, or several names with dots between.

use std::collections::BTreeSet;

use super::bind::{by_undeclared_tags, is_any, tags_only};
use super::location::{Location, Transition};
use super::unfold::twin;
use crate::codec::json::value::typed::field_named;
use crate::codec::json::value::wrapper::{is_plain_key, names_branch, wrapped_branches};
use crate::path::{Part, Pattern};
use crate::schema::connect::Embedded;
use crate::schema::json::{other_keys, undeclared};
use crate::schema::model::{BARE_VALUE, Field, Kind, Logical, Schema, TypeId};
use crate::schema::selection::{FieldSelector, KEPT, Positions, Selection, Selector, State};

pub struct SelectorRules<'a>(pub Selection<'a>);

impl<'a> SelectorRules<'a> {
    pub fn root(&mut self) -> Transition {
        let schema = self.0.schema;
        let (whole, state) = self.0.start();
        let mut transition = Transition::default();
        for selector_index in whole {
            transition.capture(selector_index, Some(schema.value_type()));
        }
        for (selector_index, _) in &state {
            if matches!(self.selector(*selector_index), Selector::FreeForm(path) if path.parts.is_empty()) {
                transition.capture(*selector_index, None);
            }
        }
        if schema.is_bare {
            for value in schema.fields(&schema.root) {
                self.field(value, &value.name, &state, &mut transition);
            }
        } else {
            transition.types.insert(schema.root);
            transition.carry(state);
        }
        transition
    }

    /// Returns the transition to a whole value that is an array. With no schema, it is also the column `value`.
    pub fn root_array(&mut self) -> Transition {
        let mut transition = self.root();
        if !self.0.schema.is_free_form(self.0.schema.root) {
            return transition;
        }
        for (selector_index, FieldSelector { selector, .. }) in self.0.selectors.iter().enumerate() {
            for (index, path) in selector.paths().iter().enumerate() {
                let is_value = matches!(path.parts.first(), Some(Part::Name(name)) if name == BARE_VALUE);
                // To a step that hides, `value` alone is a key of the items.
                let takes_all = match selector {
                    Selector::Any { .. } => matches!(path.parts[..], [Part::AnyDepth]),
                    _ => selector.is_column() && is_value && path.parts.len() == 1,
                };
                if takes_all {
                    transition.follow(selector_index, (vec![index], Positions::new()), None);
                } else if is_value && path.parts.len() > 1 {
                    transition.carry([(selector_index, [(index, 1)].into())]);
                }
            }
        }
        transition
    }

    /// Returns the transition for a key that is taken as one name. [`Self::member`] adds its other readings.
    pub fn key(&mut self, location: &Location, key: &str) -> Transition {
        let schema = self.0.schema;
        let mut transition = Transition { is_flat: key.contains('.'), ..Transition::default() };
        let mut is_declared = false;
        let mut has_record = false;
        let mut maps = Vec::new();
        let mut other_keys = Vec::new();
        for object in self.objects(location) {
            match &schema[object].kind {
                Kind::Record(fields) => {
                    has_record = true;
                    if let Some(ty) = other_keys::type_of(&schema[object]) {
                        other_keys.push(ty);
                    }
                    if let Some(index) = field_named(fields, key) {
                        is_declared = true;
                        self.field(&fields[index], key, &location.state, &mut transition);
                    } else if is_any(fields) {
                        self.payload_tags(location, key, &mut transition);
                    } else if let Some(others) = undeclared(&schema[object]) {
                        for selector_index in by_undeclared_tags(&mut self.0, object, &location.state) {
                            transition.capture(selector_index, None);
                            self.note_tags(selector_index, others, &location.state, &mut transition);
                        }
                    }
                }
                Kind::Map(value) => maps.push(*value),
                _ => {}
            }
        }
        if !maps.is_empty() {
            // A path may name the keys of a map, or leave them out.
            transition.types.extend(&maps);
            transition.carry(self.0.items(location.state.clone()));
        }
        if is_declared {
            return transition;
        }
        let has_any_key = !maps.is_empty() || !has_record && self.is_free_form(location);
        for (selector_index, positions) in &location.state {
            let selector = self.selector(*selector_index);
            let (ended, mut onward) = selector.advance(positions, key, &[]);
            // To `select`, a key that the schema gives a type is as good as declared.
            let is_typed = matches!(selector, Selector::Unselected(_)) && !other_keys.is_empty();
            let has_any_key = has_any_key || is_typed;
            if is_typed {
                transition.types.extend(&other_keys);
                onward.extend(positions.get(&KEPT));
            }
            if !selector.is_inverse() {
                if ended.is_empty() && selector.is_column() && names_part(selector, positions, key) {
                    transition.parts.insert(*selector_index);
                }
                transition.follow(*selector_index, (ended, onward), maps.first().copied());
            } else if has_any_key && !ended.is_empty() {
                transition.found.extend(ended.into_iter().map(|path| (*selector_index, path)));
                transition.onward.remove(selector_index);
                if matches!(selector, Selector::Unselected(_)) {
                    transition.carry([(*selector_index, [KEPT].into())]);
                }
            } else if has_any_key && !onward.is_empty() {
                transition.carry([(*selector_index, onward)]);
            } else if maps.is_empty() {
                transition.capture(*selector_index, None);
            }
        }
        transition
    }

    /// Follows tags into a `google.protobuf.Any`, whose JSON has the keys of its payload beside `@type`. That can come
    /// last, so a key has the tags that any payload gives it.
    fn payload_tags(&mut self, location: &Location, key: &str, transition: &mut Transition) {
        let schema = self.0.schema;
        let state = tags_only(&self.0, &location.state);
        for payload in schema.payloads.iter().filter(|_| !state.is_empty()) {
            if let Kind::Record(fields) = &schema[*payload].kind
                && let Some(index) = field_named(fields, key)
            {
                self.field(&fields[index], key, &state, transition);
            }
        }
    }

    fn field(&mut self, field: &Field, key: &str, state: &State, transition: &mut Transition) {
        let (selecting, below) = self.0.field(field, state);
        for selector_index in selecting {
            transition.capture(selector_index, Some(field.ty));
            self.note_tags(selector_index, field, state, transition);
        }
        transition.types.insert(field.ty);
        transition.carry(below);
        // A path goes on even into a plain value, since an object may stand in its offset.
        for (selector_index, positions) in state {
            if let selector @ Selector::Any { .. } = self.selector(*selector_index) {
                transition.follow(
                    *selector_index,
                    selector.advance(positions, &field.name, &field.aliases),
                    Some(field.ty),
                );
                // A glob may match the alias that the record uses.
                transition.follow(*selector_index, selector.advance(positions, key, &[]), Some(field.ty));
            }
        }
    }

    /// Notes which of a selector's tags are on or in a field that it selects.
    fn note_tags(&self, selector_index: usize, field: &Field, state: &State, transition: &mut Transition) {
        let selector = self.selector(selector_index);
        if !selector.tags().is_empty() {
            let tags =
                self.0.counters(selector_index, field, state).into_iter().filter(|tag| *tag >= selector.paths().len());
            transition.found.extend(tags.map(|tag| (selector_index, tag)));
        }
    }

    /// Returns the transition to an item. Where no array is declared, each item is taken for the value that is.
    pub fn item(&self, location: &Location) -> Transition {
        let item = |ty: TypeId| if let Kind::Array(item) = self.0.schema[ty].kind { Some(item) } else { None };
        let mut transition =
            Transition { types: self.branches(location).filter_map(item).collect(), ..Transition::default() };
        if transition.types.is_empty() && !self.is_free_form(location) {
            transition.types = location.types.clone();
        }
        transition.carry(self.0.items(location.state.clone()));
        transition
    }

    /// Returns the location that a transition leads to, with only the selectors that can still select something.
    pub fn destination(&self, from: &Location, transition: &mut Transition) -> Location {
        let mut location = Location { types: std::mem::take(&mut transition.types), ..Location::default() };
        let may_have_record = !self.objects(&location).is_empty();
        for (selector_index, positions) in std::mem::take(&mut transition.onward) {
            let selector = self.selector(selector_index);
            if transition.captures.contains_key(&selector_index) || from.covered.contains(&selector_index) {
                if matches!(selector, Selector::Any { .. }) && !positions.is_empty() {
                    location.covered.insert(selector_index);
                    location.state.push((selector_index, positions));
                }
            } else if may_have_record || (selector.is_inverse() || !positions.is_empty()) && !positions.contains(&KEPT)
            {
                location.is_flat |= selector.is_column() && (from.is_flat || transition.is_flat);
                location.state.push((selector_index, positions));
            }
        }
        location
    }

    /// Returns the records and maps that an object may be. Where only an array is declared, it is taken for an item.
    pub fn objects(&self, location: &Location) -> Vec<TypeId> {
        let schema = self.0.schema;
        let mut types: BTreeSet<_> = self.branches(location).collect();
        while !types.is_empty() {
            let is_object = |ty: &TypeId| matches!(schema[*ty].kind, Kind::Record(_) | Kind::Map(_));
            if types.iter().any(is_object) {
                let objects = types.into_iter().filter(is_object);
                return objects.flat_map(|object| [object].into_iter().chain(twin(schema, object))).collect();
            }
            let items: Vec<_> = types.iter().flat_map(|ty| schema[*ty].children()).collect();
            types = items.iter().flat_map(|item| schema.branches(item)).copied().collect();
        }
        Vec::new()
    }

    /// Returns the keys that may lead somewhere else than the others do, and whether globs tell still more apart.
    pub fn notable_keys(&self, location: &Location) -> (BTreeSet<String>, bool) {
        let schema = self.0.schema;
        let mut objects = self.objects(location);
        if objects.iter().any(|object| matches!(&schema[*object].kind, Kind::Record(fields) if is_any(fields))) {
            objects.extend(&schema.payloads);
        }
        let fields = objects.iter().flat_map(|object| schema.fields(object));
        let mut keys: BTreeSet<_> =
            fields.flat_map(|field| field.aliases.iter().chain([&field.name])).cloned().collect();
        for branch in location.types.iter().flat_map(|ty| wrapped_branches(schema, ty)) {
            keys.extend([schema[branch].name.clone(), schema[branch].full_name()]);
        }
        let mut has_globs = false;
        for (selector_index, positions) in &location.state {
            for (path, matched) in positions {
                let parts =
                    self.selector(*selector_index).paths().get(*path).map_or(&[][..], |path| &path.parts[*matched..]);
                match parts.iter().find(|part| !matches!(part, Part::AnyDepth)) {
                    Some(Part::Name(name)) => keys.extend([name.clone()]),
                    Some(Part::Glob(glob)) => has_globs |= glob.glob().glob() != "*",
                    _ => {}
                }
            }
        }
        (keys, has_globs)
    }

    /// Returns whether the next part of some path is a wildcard.
    pub fn has_wildcard(&self, location: &Location) -> bool {
        location.state.iter().any(|(selector_index, positions)| {
            let next = |(path, matched): &(usize, usize)| {
                self.selector(*selector_index).paths().get(*path)?.parts.get(*matched)
            };
            positions.iter().filter_map(next).any(|part| !matches!(part, Part::Name(_)))
        })
    }

    /// Returns whether a selector selects a string, number or boolean that stands where its paths go on.
    pub fn takes_scalar(&self, location: &Location, selector_index: usize, positions: &Positions) -> bool {
        match self.selector(selector_index) {
            _ if location.covered.contains(&selector_index) => false,
            Selector::Except(_) => true,
            Selector::Unselected(_) => !positions.contains(&KEPT),
            // The string holds the record's own fields, and no others.
            selector @ Selector::Any { tags, .. } if self.is_string_record(location) => {
                let mut fields = location.types.iter().flat_map(|ty| self.0.schema.fields(ty));
                fields.any(|field| !selector.advance(positions, &field.name, &field.aliases).0.is_empty())
                    || self.holds_tags(location, tags)
            }
            // What should have been a record may be that record as text.
            Selector::Any { tags, .. } => {
                !self.allows_scalar(location)
                    && location.types.iter().any(|ty| self.holds_object(*ty))
                    && (!positions.is_empty() || self.holds_tags(location, tags))
            }
            _ => false,
        }
    }

    /// Returns whether only records that Protobuf's JSON has as one string are declared here.
    fn is_string_record(&self, location: &Location) -> bool {
        let schema = self.0.schema;
        let mut branches = location.types.iter().flat_map(|ty| schema.value_branches(ty)).peekable();
        branches.peek().is_some() && branches.all(|ty| schema[ty].spelling.is_string_record())
    }

    /// Returns whether a selector looks for JSON text in a string that stands where its paths go on.
    pub fn searches_text(&self, location: &Location, selector_index: usize, positions: &Positions) -> bool {
        let allows_text = self.allows(location, |kind| matches!(kind, Kind::String));
        match self.selector(selector_index) {
            _ if positions.is_empty() || positions.contains(&KEPT) => false,
            Selector::Any { .. } => !self.takes_scalar(location, selector_index, positions),
            Selector::Except(_) | Selector::Unselected(_) => allows_text,
            Selector::FreeForm(_) => {
                self.is_free_form(location) || allows_text && Embedded::of(self.0.schema).is_some()
            }
            _ => false,
        }
    }

    /// Returns whether a value can be or hold a record or free-form JSON, with no record between.
    fn holds_object(&self, ty: TypeId) -> bool {
        let ty = &self.0.schema[ty];
        matches!(ty.kind, Kind::Record(_))
            || ty.logical == Logical::Json
            || ty.children().into_iter().any(|child| self.holds_object(child))
    }

    fn holds_tags(&self, location: &Location, tags: &[String]) -> bool {
        let schema = self.0.schema;
        let mut seen = BTreeSet::new();
        let mut queue = Vec::from_iter(location.types.iter().copied());
        while let Some(ty) = queue.pop() {
            if schema.fields(&ty).chain(undeclared(&schema[ty])).any(|field| tags.iter().any(|tag| field.has_tag(tag)))
            {
                return true;
            }
            queue.extend(schema[ty].children().into_iter().filter(|child| seen.insert(*child)));
        }
        false
    }

    pub fn allows_scalar(&self, location: &Location) -> bool {
        self.allows(location, |kind| !matches!(kind, Kind::Null | Kind::Array(_) | Kind::Map(_) | Kind::Record(_)))
    }

    pub fn allows_array(&self, location: &Location) -> bool {
        self.allows(location, |kind| matches!(kind, Kind::Array(_)))
    }

    fn allows(&self, location: &Location, is_wanted: fn(&Kind) -> bool) -> bool {
        self.is_free_form(location) || self.branches(location).any(|ty| is_wanted(&self.0.schema[ty].kind))
    }

    fn is_free_form(&self, location: &Location) -> bool {
        location.types.is_empty() || self.starts_free_form(location)
    }

    fn starts_free_form(&self, location: &Location) -> bool {
        self.branches(location).any(|ty| self.0.schema[ty].logical == Logical::Json)
    }

    /// Returns whether the schema says that a string here holds JSON text.
    pub fn is_json_text(&self, location: &Location) -> bool {
        self.branches(location).any(|ty| self.0.schema[ty].is_json_text)
    }

    /// Returns whether a path that names no declared field must find a key, given a value here.
    pub fn enters(&self, location: &Location, selector_index: usize, (path, matched): (usize, usize)) -> bool {
        let Selector::Any { paths, .. } = self.selector(selector_index) else { return false };
        let is_fieldless = !location.types.is_empty() && !location.types.iter().any(|ty| self.holds_object(*ty));
        self.starts_free_form(location)
            || self.is_json_text(location)
            || is_fieldless && paths[path].is_named_at(matched)
    }

    fn branches<'p>(&self, location: &'p Location) -> impl Iterator<Item = TypeId> + use<'a, 'p>
    where
        'a: 'p,
    {
        let schema: &'p Schema = self.0.schema;
        location.types.iter().flat_map(move |ty| schema.branches(ty)).copied()
    }

    pub fn selector(&self, selector_index: usize) -> &Selector {
        &self.0.selectors[selector_index].selector
    }

    /// Returns the transition for a key, in all of its readings. `holds_object` tells whether its value is an object.
    pub fn member(&mut self, location: &Location, key: &str, holds_object: bool) -> Transition {
        if !self.is_wrapper_key(location, key) {
            return self.plain_member(location, key);
        }
        let mut transition = self.wrapper(location, key);
        if location.types.iter().any(|ty| is_plain_key(self.0.schema, *ty, key, holds_object)) {
            transition.merge(self.plain_member(location, key));
        }
        transition
    }

    pub fn is_wrapper_key(&self, location: &Location, key: &str) -> bool {
        !self.wrapped(location, key).is_empty()
    }

    /// Returns the branches that `key` names.
    fn wrapped(&self, location: &Location, key: &str) -> Vec<TypeId> {
        let schema = self.0.schema;
        let branches = location.types.iter().flat_map(|ty| wrapped_branches(schema, ty));
        branches.filter(|branch| names_branch(key, &schema[*branch])).collect()
    }

    /// Returns the transition through a wrapper. Paths pass through it, and one that hides may also name it.
    fn wrapper(&self, location: &Location, key: &str) -> Transition {
        let branches = self.wrapped(location, key);
        let mut transition = Transition::default();
        transition.carry(location.state.clone());
        for (selector_index, positions) in &location.state {
            if let selector @ Selector::Any { paths, .. } = self.selector(*selector_index) {
                let (mut ended, onward) = selector.advance(positions, key, &[]);
                // `**.long` means longitudes, and not every `{"long": 1}`.
                let is_named_literally =
                    |path: &Pattern| path.is_literal_to(path.parts.len()) && path.text.ends_with(key);
                ended.retain(|path| is_named_literally(&paths[*path]));
                transition.follow(*selector_index, (ended, onward), branches.first().copied());
            }
        }
        transition.types.extend(branches);
        transition
    }

    /// Returns the transition for a key that is no wrapper. A key such as `customer.email` gets the tags, aliases and
    /// type of the field that it names.
    fn plain_member(&mut self, location: &Location, key: &str) -> Transition {
        let mut transition = self.key(location, key);
        if self.declared_start(location, key).is_none() {
            return transition;
        }
        // It is not an undeclared key after all.
        transition.captures.retain(|selector_index, _| !self.selector(*selector_index).is_inverse());
        let mut location = location.clone();
        location.state.retain(|(selector_index, _)| !self.selector(*selector_index).is_column());
        let mut rest = key;
        while let Some((name, after)) = self.declared_start(&location, rest) {
            let mut outer = self.key(&location, name);
            location = self.destination(&location, &mut outer);
            // The value is only a part of what was selected, and so of another type.
            for ty in outer.captures.values_mut() {
                *ty = None;
            }
            transition.merge(outer);
            rest = after;
        }
        transition.merge(self.key(&location, rest));
        transition
    }

    /// Splits an undeclared key at the dot behind the name of a field that has keys of its own.
    fn declared_start<'k>(&self, location: &Location, key: &'k str) -> Option<(&'k str, &'k str)> {
        let schema = self.0.schema;
        let objects = self.objects(location);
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
                let inside = Location { types: [field.ty].into(), ..Location::default() };
                if schema.is_free_form(field.ty) || !self.objects(&inside).is_empty() {
                    return Some((&key[..name.len()], after));
                }
            }
        }
        None
    }
}

/// Returns whether a column's path ends at one of the dots in `key`.
fn names_part(column: &Selector, positions: &Positions, key: &str) -> bool {
    let mut is_ended = false;
    for (index, matched) in positions {
        let path = &column.paths()[*index];
        path.advance(*matched, key, &[], &mut |reached| is_ended |= reached == path.parts.len());
    }
    is_ended
}

//! What the probes make of a key or an item.
//!
//! Declared fields follow the rules of every format. JSON adds keys that nothing declares, and
//! values of another shape than declared, and neither may carry anything past a mask.

use std::collections::BTreeSet;

use super::passage::{Passage, Place};
use super::survey::by_undeclared_tags;
use super::typed::field_named;
use super::unfold::twin;
use super::wrapper::wrapped_branches;
use crate::path::Part;
use crate::schema::json::{other_keys, undeclared};
use crate::schema::model::{Field, Kind, Logical, Schema, TypeId};
use crate::schema::selection::{KEPT, Positions, Selection, Selector, State};

pub struct Rules<'a>(pub Selection<'a>);

impl<'a> Rules<'a> {
    pub fn root(&mut self) -> Passage {
        let (schema, (whole, state)) = (self.0.schema, self.0.start());
        let mut passage = Passage::default();
        whole.into_iter().for_each(|probe| passage.capture(probe, Some(schema.value_type())));
        for (probe, _) in &state {
            if matches!(self.selector(*probe), Selector::FreeForm(path) if path.parts.is_empty()) {
                passage.capture(*probe, None);
            }
        }
        if schema.is_bare {
            schema.fields(&schema.root).for_each(|value| self.field(value, &value.name, &state, &mut passage));
        } else {
            passage.types.insert(schema.root);
            passage.carry(state);
        }
        passage
    }

    /// A key taken as one name. `spelling` has the other ways to take it.
    pub fn key(&mut self, place: &Place, key: &str) -> Passage {
        let schema = self.0.schema;
        let mut passage = Passage { is_flat: key.contains('.'), ..Passage::default() };
        let mut is_declared = false;
        let mut has_record = false;
        let (mut maps, mut other_keys) = (Vec::new(), Vec::new());
        for object in self.objects(place) {
            match &schema[object].kind {
                Kind::Record(fields) => {
                    has_record = true;
                    other_keys.extend(other_keys::type_of(&schema[object]));
                    if let Some(index) = field_named(fields, key) {
                        is_declared = true;
                        self.field(&fields[index], key, &place.state, &mut passage);
                    } else if let Some(others) = undeclared(&schema[object]) {
                        for probe in by_undeclared_tags(&mut self.0, object, &place.state) {
                            passage.capture(probe, None);
                            self.note_tags(probe, others, &place.state, &mut passage);
                        }
                    }
                }
                Kind::Map(value) => maps.push(*value),
                _ => {}
            }
        }
        if !maps.is_empty() {
            // A path may name the keys of a map, or leave them out.
            passage.types.extend(&maps);
            passage.carry(self.0.items(place.state.clone()));
        }
        if is_declared {
            return passage;
        }
        let has_any_key = !maps.is_empty() || !has_record && self.is_free_form(place);
        for (probe, positions) in &place.state {
            let selector = self.selector(*probe);
            let (ended, mut onward) = selector.advance(positions, key, &[]);
            // To `select`, a key that the schema gives a type is as good as declared.
            let is_typed = matches!(selector, Selector::Unselected(_)) && !other_keys.is_empty();
            let has_any_key = has_any_key || is_typed;
            if is_typed {
                passage.types.extend(&other_keys);
                onward.extend(positions.get(&KEPT));
            }
            if !selector.is_inverse() {
                if ended.is_empty() && selector.is_column() && spells_part(selector, positions, key) {
                    passage.parts.insert(*probe);
                }
                passage.follow(*probe, (ended, onward), maps.first().copied());
            } else if has_any_key && !ended.is_empty() {
                passage.found.extend(ended.into_iter().map(|path| (*probe, path)));
                passage.onward.remove(probe);
                if matches!(selector, Selector::Unselected(_)) {
                    passage.carry([(*probe, [KEPT].into())]);
                }
            } else if has_any_key && !onward.is_empty() {
                passage.carry([(*probe, onward)]);
            } else if maps.is_empty() {
                passage.capture(*probe, None);
            }
        }
        passage
    }

    fn field(&mut self, field: &Field, key: &str, state: &State, passage: &mut Passage) {
        let (selecting, below) = self.0.field(field, state);
        for probe in selecting {
            passage.capture(probe, Some(field.ty));
            self.note_tags(probe, field, state, passage);
        }
        passage.types.insert(field.ty);
        passage.carry(below);
        // A path goes on even into a plain value, since an object may stand in its place.
        for (probe, positions) in state {
            if let selector @ Selector::Any { .. } = self.selector(*probe) {
                passage.follow(*probe, selector.advance(positions, &field.name, &field.aliases), Some(field.ty));
                // A glob may match the alias that the record uses.
                passage.follow(*probe, selector.advance(positions, key, &[]), Some(field.ty));
            }
        }
    }

    /// Notes which of a probe's tags are on or in a field that it selects.
    fn note_tags(&self, probe: usize, field: &Field, state: &State, passage: &mut Passage) {
        let selector = self.selector(probe);
        if !selector.tags().is_empty() {
            let tags = self.0.counters(probe, field, state).into_iter().filter(|tag| *tag >= selector.paths().len());
            passage.found.extend(tags.map(|tag| (probe, tag)));
        }
    }

    /// Where no array is declared, each item is taken for the value that is.
    pub fn item(&self, place: &Place) -> Passage {
        let item = |ty: TypeId| if let Kind::Array(item) = self.0.schema[ty].kind { Some(item) } else { None };
        let mut passage = Passage { types: self.branches(place).filter_map(item).collect(), ..Passage::default() };
        if passage.types.is_empty() && !self.is_free_form(place) {
            passage.types = place.types.clone();
        }
        passage.carry(self.0.items(place.state.clone()));
        passage
    }

    /// The place that a passage leads to, with only the probes that can still select something.
    pub fn destination(&self, from: &Place, passage: &mut Passage) -> Place {
        let mut place = Place { types: std::mem::take(&mut passage.types), ..Place::default() };
        let may_have_record = !self.objects(&place).is_empty();
        for (probe, positions) in std::mem::take(&mut passage.onward) {
            let selector = self.selector(probe);
            if passage.captures.contains_key(&probe) || from.covered.contains(&probe) {
                if matches!(selector, Selector::Any { .. }) && !positions.is_empty() {
                    place.covered.insert(probe);
                    place.state.push((probe, positions));
                }
            } else if may_have_record || (selector.is_inverse() || !positions.is_empty()) && !positions.contains(&KEPT)
            {
                place.is_flat |= selector.is_column() && (from.is_flat || passage.is_flat);
                place.state.push((probe, positions));
            }
        }
        place
    }

    /// The records and maps that an object may be. Where only an array is declared, it is taken for an item.
    pub fn objects(&self, place: &Place) -> Vec<TypeId> {
        let schema = self.0.schema;
        let mut types: BTreeSet<_> = self.branches(place).collect();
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

    /// The keys that may lead somewhere else than the others do, and whether globs tell still more apart.
    pub fn notable_keys(&self, place: &Place) -> (BTreeSet<String>, bool) {
        let (schema, objects) = (self.0.schema, self.objects(place));
        let fields = objects.iter().flat_map(|object| schema.fields(object));
        let mut keys: BTreeSet<_> =
            fields.flat_map(|field| field.aliases.iter().chain([&field.name])).cloned().collect();
        for branch in place.types.iter().flat_map(|ty| wrapped_branches(schema, ty)) {
            keys.extend([schema[branch].name.clone(), schema[branch].full_name()]);
        }
        let mut has_globs = false;
        for (probe, positions) in &place.state {
            for (path, matched) in positions {
                let parts = self.selector(*probe).paths().get(*path).map_or(&[][..], |path| &path.parts[*matched..]);
                match parts.iter().find(|part| !matches!(part, Part::AnyDepth)) {
                    Some(Part::Name(name)) => keys.extend([name.clone()]),
                    Some(Part::Glob(glob)) => has_globs |= glob.glob().glob() != "*",
                    _ => {}
                }
            }
        }
        (keys, has_globs)
    }

    /// Whether the next part of some path is a wildcard.
    pub fn has_wildcard(&self, place: &Place) -> bool {
        place.state.iter().any(|(probe, positions)| {
            let next = |(path, matched): &(usize, usize)| self.selector(*probe).paths().get(*path)?.parts.get(*matched);
            positions.iter().filter_map(next).any(|part| !matches!(part, Part::Name(_)))
        })
    }

    /// Whether a probe selects a string, number or boolean that stands where its paths go on.
    pub fn takes_scalar(&self, place: &Place, probe: usize, positions: &Positions) -> bool {
        match self.selector(probe) {
            _ if place.covered.contains(&probe) => false,
            Selector::Except(_) => true,
            Selector::Unselected(_) => !positions.contains(&KEPT),
            // What should have been a record may be that record as text.
            Selector::Any { tags, .. } => {
                !self.allows_scalar(place)
                    && place.types.iter().any(|ty| self.holds_object(*ty))
                    && (!positions.is_empty() || self.holds_tags(place, tags))
            }
            _ => false,
        }
    }

    /// Whether a probe looks for JSON text in a string that stands where its paths go on.
    pub fn searches_text(&self, place: &Place, probe: usize, positions: &Positions) -> bool {
        let allows_text = self.allows(place, |kind| matches!(kind, Kind::String));
        match self.selector(probe) {
            _ if positions.is_empty() || positions.contains(&KEPT) => false,
            Selector::Any { .. } => !self.takes_scalar(place, probe, positions),
            Selector::Except(_) | Selector::Unselected(_) => allows_text,
            Selector::FreeForm(_) => self.is_free_form(place),
            _ => false,
        }
    }

    /// Whether a value can be or hold a record or free-form JSON, with no record between.
    fn holds_object(&self, ty: TypeId) -> bool {
        let ty = &self.0.schema[ty];
        matches!(ty.kind, Kind::Record(_))
            || ty.logical == Logical::Json
            || ty.children().into_iter().any(|child| self.holds_object(child))
    }

    fn holds_tags(&self, place: &Place, tags: &[String]) -> bool {
        let (schema, mut seen, mut queue) =
            (self.0.schema, BTreeSet::new(), Vec::from_iter(place.types.iter().copied()));
        while let Some(ty) = queue.pop() {
            if schema.fields(&ty).chain(undeclared(&schema[ty])).any(|field| tags.iter().any(|tag| field.has_tag(tag)))
            {
                return true;
            }
            queue.extend(schema[ty].children().into_iter().filter(|child| seen.insert(*child)));
        }
        false
    }

    pub fn allows_scalar(&self, place: &Place) -> bool {
        self.allows(place, |kind| !matches!(kind, Kind::Null | Kind::Array(_) | Kind::Map(_) | Kind::Record(_)))
    }

    pub fn allows_array(&self, place: &Place) -> bool {
        self.allows(place, |kind| matches!(kind, Kind::Array(_)))
    }

    fn allows(&self, place: &Place, is_wanted: fn(&Kind) -> bool) -> bool {
        self.is_free_form(place) || self.branches(place).any(|ty| is_wanted(&self.0.schema[ty].kind))
    }

    fn is_free_form(&self, place: &Place) -> bool {
        place.types.is_empty() || self.starts_free_form(place)
    }

    fn starts_free_form(&self, place: &Place) -> bool {
        self.branches(place).any(|ty| self.0.schema[ty].logical == Logical::Json)
    }

    /// Whether the schema says that a string here holds JSON text.
    pub fn is_json_text(&self, place: &Place) -> bool {
        self.branches(place).any(|ty| self.0.schema[ty].is_json_text)
    }

    /// Whether a path that names no declared field must find a key, given a value here.
    pub fn enters(&self, place: &Place, probe: usize, (path, matched): (usize, usize)) -> bool {
        let Selector::Any { paths, .. } = self.selector(probe) else { return false };
        let is_fieldless = !place.types.is_empty() && !place.types.iter().any(|ty| self.holds_object(*ty));
        self.starts_free_form(place) || self.is_json_text(place) || is_fieldless && paths[path].is_named_at(matched)
    }

    fn branches<'p>(&self, place: &'p Place) -> impl Iterator<Item = TypeId> + use<'a, 'p>
    where
        'a: 'p,
    {
        let schema: &'p Schema = self.0.schema;
        place.types.iter().flat_map(move |ty| schema.branches(ty)).copied()
    }

    pub fn selector(&self, probe: usize) -> &Selector {
        &self.0.probes[probe].selector
    }
}

/// Whether a column's path ends at one of the dots in `key`.
fn spells_part(column: &Selector, positions: &Positions, key: &str) -> bool {
    let mut is_ended = false;
    for (index, matched) in positions {
        let path = &column.paths()[*index];
        path.advance(*matched, key, &[], &mut |reached| is_ended |= reached == path.parts.len());
    }
    is_ended
}

//! Which fields of a schema a step means, whatever the format.
//!
//! A walk down the schema carries a [`State`]: how far each selector's paths have matched. There are only so many
//! states, so a walk that visits each pair of a type and a state once always ends, also for a selector that matches at
//! any depth of a recursive type.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::Format;
use super::matcher::{Matcher, Open, Position, Transition, Verdict};
use super::model::connect::ConnectType;
use super::model::{Field, FieldRole, Kind, Logical, Schema, Type, TypeId};
use crate::path::{Part, Pattern};

/// Which values a step wants.
#[derive(Debug, Clone)]
pub enum Selector {
    /// The whole value, as the root's type.
    Whole,
    /// One column: through records and unions only, so at most one value in a datum.
    Column(Pattern),
    /// One column whose path ends at or inside free-form JSON, and so has no type of its own.
    FreeForm(Pattern),
    /// The position for a field that the schema lacks, and that `output` has.
    Added { path: Pattern, output: Arc<Schema> },
    /// Whatever these paths or tags name, through arrays and maps too. Unless it is `optional`,
    /// each path into free-form JSON must find something.
    Any { paths: Vec<Pattern>, tags: Vec<String>, optional: bool },
    /// Everything that these paths do not name, for a mask.
    Except(Vec<Pattern>),
    /// The fields that these paths do not name, and at every depth those that the schema does not declare.
    Unselected(Vec<Pattern>),
}

/// Pairs of a path's index and the number of its parts that have matched.
pub type Positions = BTreeSet<(usize, usize)>;

/// The position of an `Unselected` selector inside a field that is kept whole.
pub const KEPT: (usize, usize) = (usize::MAX, 0);

/// The selectors that may still select something below, each as its selector index and its positions.
pub type State = Vec<(usize, Positions)>;

impl Selector {
    pub fn paths(&self) -> &[Pattern] {
        match self {
            Self::Whole => &[],
            Self::Column(path) | Self::FreeForm(path) | Self::Added { path, .. } => std::slice::from_ref(path),
            Self::Any { paths, .. } | Self::Except(paths) | Self::Unselected(paths) => paths,
        }
    }

    pub fn tags(&self) -> &[String] {
        if let Self::Any { tags, .. } = self { tags } else { &[] }
    }

    /// Returns whether it is for one column, which is read or written.
    pub fn is_column(&self) -> bool {
        matches!(self, Self::Column(_) | Self::FreeForm(_) | Self::Added { .. })
    }

    /// Returns whether it selects what its paths do not name.
    pub fn is_inverse(&self) -> bool {
        matches!(self, Self::Except(_) | Self::Unselected(_))
    }

    /// Passes a field. Returns the indexes of the paths that end at it, and the positions of those that go on.
    pub fn advance(&self, positions: &Positions, name: &str, aliases: &[String]) -> (Vec<usize>, Positions) {
        let mut ended = Vec::new();
        let mut next = Positions::new();
        for (index, matched) in positions {
            let Some(path) = self.paths().get(*index) else { continue };
            let mut note = |reached| {
                if reached == path.parts.len() { ended.push(*index) } else { next.extend([(*index, reached)]) }
            };
            if self.is_column() {
                path.advance_exactly(*matched, name, aliases, &mut note);
            } else {
                path.advance(*matched, name, aliases, &mut note);
            }
        }
        (ended, next)
    }
}

/// A selector, and what a walk over the schema has shown of it.
#[derive(Debug, Clone)]
pub struct FieldSelector {
    pub selector: Selector,
    /// The name and type of each field that it selects.
    pub selected: BTreeSet<(String, TypeId)>,
    /// The indexes of the selectors whose values may be, hold or lie inside this one's.
    pub overlaps: BTreeSet<usize>,
    /// The indexes of the selectors whose values earlier steps of the same scan replace or remove.
    pub follows: BTreeSet<usize>,
    /// The reason why it cannot mean what its author meant, if there is one.
    pub error: Option<String>,
    /// The paths and tags that matched a declared field.
    matched: BTreeSet<String>,
    /// The paths that go on into a value in which only a datum shows the names.
    searching: BTreeSet<String>,
}

impl FieldSelector {
    pub fn new(selector: Selector) -> Self {
        Self {
            selector,
            selected: BTreeSet::new(),
            overlaps: BTreeSet::new(),
            follows: BTreeSet::new(),
            error: None,
            matched: BTreeSet::new(),
            searching: BTreeSet::new(),
        }
    }

    /// Returns the paths and tags that can match nothing in any datum.
    pub fn unmatched(&self) -> impl Iterator<Item = &str> {
        let names = self.selector.paths().iter().map(|path| &path.text).chain(self.selector.tags());
        names.filter(|name| !self.matched.contains(*name) && !self.searching.contains(*name)).map(String::as_str)
    }

    /// Returns whether a path goes on into a value in which only a datum shows the names.
    pub fn is_searching(&self) -> bool {
        !self.searching.is_empty()
    }

    /// Fails if it selects a field of a decimal that is a record. Readers need each of them, under its own name.
    pub fn refuse_decimal_parts(&self, schema: &Schema) -> Result<(), String> {
        let decimals = (0..).zip(&schema.types).filter(|(_, ty)| ty.connect == Some(ConnectType::VariableScaleDecimal));
        for (decimal, _) in decimals {
            if let Some(part) = schema.fields(&decimal).find(|it| self.selected.contains(&(it.name.clone(), it.ty))) {
                return Err(format!(
                    "`{}` is part of a decimal, which is not valid without it; name the decimal whole",
                    part.name
                ));
            }
        }
        Ok(())
    }

    /// Returns the indexes of the paths that each datum must show to be right, since the schema cannot.
    pub fn awaited(&self) -> impl Iterator<Item = usize> {
        let paths = match &self.selector {
            Selector::Any { paths, optional: false, .. } => &paths[..],
            _ => &[],
        };
        (0..paths.len()).filter(|path| !self.matched.contains(&paths[*path].text))
    }

    /// Notes that a path or a tag has matched. `index` counts the paths, and then the tags.
    fn note_matched(&mut self, index: usize) {
        let mut names = self.selector.paths().iter().map(|path| &path.text).chain(self.selector.tags());
        self.matched.extend(names.nth(index).cloned());
    }

    fn note_searching(&mut self, open: &[Position]) {
        let paths = open.iter().filter_map(|(path, _)| self.selector.paths().get(*path));
        self.searching.extend(paths.map(|path| path.text.clone()));
    }
}

/// Returns one selector's positions in a state.
pub fn open_in(state: &State, selector_index: usize) -> Open {
    state.iter().filter(|(index, _)| *index == selector_index).flat_map(|(_, positions)| positions).copied().collect()
}

/// A walk down a schema, which notes in the selectors what it finds.
pub struct Selection<'a> {
    pub schema: &'a Schema,
    pub selectors: &'a mut [FieldSelector],
}

impl Selection<'_> {
    pub fn matcher(&self, selector_index: usize) -> Matcher<'_> {
        Matcher::new(self.schema, &self.selectors[selector_index].selector)
    }

    /// Returns the indexes of the selectors that select the whole value, and the state at the root.
    pub fn start(&mut self) -> (Vec<usize>, State) {
        let mut selecting = Vec::new();
        let mut state = State::new();
        for (index, FieldSelector { selector, .. }) in self.selectors.iter().enumerate() {
            match selector {
                Selector::Whole => selecting.push(index),
                _ => state.push((index, (0..selector.paths().len()).map(|path| (path, 0)).collect())),
            }
        }
        self.note_searches(self.schema.root, &state);
        self.note_overlaps(&selecting, &state);
        (selecting, state)
    }

    /// Walks all of the schema with all the selectors at once, only to make the notes.
    pub fn walk(&mut self, max_parts: usize) -> Result<(), String> {
        let schema = self.schema;
        let mut queue = vec![(schema.root, self.start().1)];
        let mut seen = HashSet::new();
        while let Some((ty, mut state)) = queue.pop() {
            self.fieldless(ty, &mut state);
            self.keep_structure(ty, &mut state);
            if state.is_empty() || !seen.insert((ty, state.clone())) {
                continue;
            }
            match &schema[ty].kind {
                Kind::Record(fields) => {
                    queue.extend(fields.iter().map(|field| (field.ty, self.field(field, &state).1)))
                }
                Kind::Array(item) => queue.push((*item, self.items(state))),
                Kind::Map(value) => queue.push((*value, self.values(*value, state))),
                _ => queue.extend(schema[ty].children().into_iter().map(|branch| (branch, state.clone()))),
            }
            if seen.len() > max_parts {
                return Err(format!("the schema unfolds into over {max_parts} parts"));
            }
        }
        Ok(())
    }

    /// Returns the indexes of the selectors that select a field of a record, and the state inside the field.
    pub fn field(&mut self, field: &Field, state: &State) -> (Vec<usize>, State) {
        let mut selecting = Vec::new();
        let mut below = State::new();
        for (index, _) in state {
            let transition = self.matcher(*index).field(&open_in(state, *index), field);
            for ended in &transition.ended {
                self.selectors[*index].note_matched(*ended);
            }
            match transition.verdict {
                Verdict::Skip => {}
                Verdict::Enter => {
                    self.note_entered(*index, field, &transition);
                    below.push((*index, transition.onward.into_iter().collect()));
                }
                Verdict::Select => {
                    self.note_selected(*index, field, &transition);
                    selecting.push(*index);
                }
            }
            if !transition.ended.is_empty() && self.selectors[*index].selector.is_inverse() {
                self.note_covered(*index, field, &open_in(state, *index));
            }
        }
        self.note_searches(field.ty, &below);
        self.note_overlaps(&selecting, &below);
        (selecting, below)
    }

    /// Returns the counters that a selected field adds to: the indexes of the selector's paths, and behind those of its
    /// tags, that name the field or something inside it.
    pub fn counters(&self, selector_index: usize, field: &Field, state: &State) -> Vec<usize> {
        let matcher = self.matcher(selector_index);
        if matcher.selector.is_inverse() {
            return vec![0];
        }
        let Transition { ended, onward, .. } = matcher.field(&open_in(state, selector_index), field);
        let inside = onward.into_iter().filter(|position| matcher.declares(field.ty, *position)).map(|(path, _)| path);
        let counters: BTreeSet<_> =
            ended.into_iter().chain(inside).chain(self.tags_inside(selector_index, field)).collect();
        counters.into_iter().collect()
    }

    /// Returns the positions at which the paths of [`FieldSelector::awaited`] pass a field by its name.
    pub fn waypoints(&self, selector_index: usize, field: &Field, state: &State) -> Open {
        let mut transition = self.matcher(selector_index).field(&open_in(state, selector_index), field);
        transition
            .waypoints
            .retain(|(path, _)| self.selectors[selector_index].awaited().any(|awaited| awaited == *path));
        transition.waypoints
    }

    /// Removes from the state each selector whose paths have no name to match inside `ty`, as in the long of [Card,
    /// long]. Returns the indexes of those that select the value for that reason. It must be called for each branch,
    /// item or map value.
    pub fn fieldless(&mut self, ty: TypeId, state: &mut State) -> Vec<usize> {
        if self.schema.holds_fields(ty) || matches!(self.schema[ty].kind, Kind::Null) {
            return Vec::new();
        }
        let name = &self.schema[ty].name;
        let mut selecting = Vec::new();
        for (index, positions) in std::mem::take(state) {
            let open: Open = positions.iter().copied().collect();
            if self.schema.holds_undeclared(ty) && self.matcher(index).has_paths(&open) {
                state.push((index, positions));
            } else if let Selector::Except(_) = self.selectors[index].selector {
                self.selectors[index].selected.insert((name.clone(), ty));
                selecting.push(index);
            } else {
                self.refuse_plain(index, name, &open);
            }
        }
        self.note_overlaps(&selecting, state);
        selecting
    }

    /// Returns the state that decides which fields the schema keeps in the values of a map.
    pub fn values(&self, value: TypeId, state: State) -> State {
        let state = self.items(state);
        let inside = |(index, _): &(usize, Positions)| {
            let open = self.matcher(*index).values(&open_in(&state, *index), value)?;
            Some((*index, open.into_iter().collect()))
        };
        state.iter().filter_map(inside).collect()
    }

    /// Removes inverse selectors from the state at a `Struct` or an `Any`, whose fields stay in any schema.
    pub fn keep_structure(&self, ty: TypeId, state: &mut State) {
        state.retain(|(index, _)| {
            let matcher = self.matcher(*index);
            !matcher.selector.is_inverse() || matcher.structure(ty).is_none()
        });
    }

    /// Returns the state for the items of an array, which no column reaches.
    pub fn items(&self, mut state: State) -> State {
        state.retain(|(index, _)| {
            matches!(
                self.selectors[*index].selector,
                Selector::Any { .. } | Selector::Except(_) | Selector::Unselected(_)
            )
        });
        state
    }

    /// Returns the indexes of the selectors that add a field to a record that is reached in this state.
    pub fn gains(&self, state: &State) -> Vec<usize> {
        let ends_here = |(index, positions): &&(usize, Positions)| match &self.selectors[*index].selector {
            Selector::Added { path, .. } => positions.contains(&(0, path.parts.len() - 1)),
            _ => false,
        };
        state.iter().filter(ends_here).map(|(index, _)| *index).collect()
    }

    fn note_selected(&mut self, index: usize, field: &Field, transition: &Transition) {
        self.selectors[index].selected.insert((field.name.clone(), field.ty));
        for tag in self.tags_inside(index, field) {
            self.selectors[index].note_matched(tag);
        }
        self.note_inside(index, field, &transition.onward);
    }

    /// Notes the other paths of an inverse selector that lead into a field which one of them spares whole.
    fn note_covered(&mut self, index: usize, field: &Field, open: &[Position]) {
        let positions = open.iter().copied().collect();
        let onward: Open = self.selectors[index].selector.advance(&positions, &field.name, &[]).1.into_iter().collect();
        self.note_inside(index, field, &onward);
    }

    /// Notes the paths into a value that another path takes whole. Each has matched, unless it may as well be a typo.
    fn note_inside(&mut self, index: usize, field: &Field, onward: &[Position]) {
        for position in onward {
            let matcher = self.matcher(index);
            let path = &matcher.selector.paths()[position.0];
            let is_named = path.parts[..position.1].iter().all(|part| matches!(part, Part::Name(_))) && position.1 > 0;
            if is_named || matcher.declares(field.ty, *position) {
                self.selectors[index].note_matched(position.0);
            } else if self.schema.holds(field.ty, &|ty| ty.logical == Logical::Json) {
                self.selectors[index].note_searching(&[*position]);
            }
        }
    }

    fn note_entered(&mut self, index: usize, field: &Field, transition: &Transition) {
        let schema = self.schema;
        let is_plain_text = |ty: &Type| ty.is_text() && !ty.is_json_text;
        let has_map = schema.holds(field.ty, &|ty| matches!(ty.kind, Kind::Map(_)));
        if self.matcher(index).role(field) == FieldRole::Payload {
            for tag in self.tags_inside(index, field) {
                self.selectors[index].note_matched(tag);
            }
        } else if schema.holds_fields(field.ty) {
            if schema.holds(field.ty, &is_plain_text) {
                self.refuse_plain(index, "string", &transition.onward);
            }
        } else if matches!(self.selectors[index].selector, Selector::Except(_))
            && transition.waypoints.is_empty()
            && !has_map
        {
            // Most such strings hold no JSON, and are masked whole.
            self.selectors[index].selected.insert((field.name.clone(), field.ty));
        }
    }

    /// Notes an error if `select` would have to remove a value that is only one branch of its column.
    fn refuse_plain(&mut self, index: usize, name: &str, open: &[Position]) {
        let FieldSelector { selector, error: refusal, .. } = &mut self.selectors[index];
        if let (Selector::Unselected(paths), Some((path, _))) = (&*selector, open.first())
            && let Some(Pattern { text, .. }) = paths.get(*path)
        {
            *refusal = Some(format!("`{text}` passes a value that may also be a plain {name}; select that whole"));
        }
    }

    /// Notes the paths that go on into a value of `ty` in which only a datum shows the names.
    fn note_searches(&mut self, ty: TypeId, state: &State) {
        let schema = self.schema;
        let is_structure = |ty: &Type| {
            let Kind::Record(fields) = &ty.kind else { return false };
            schema.format == Format::Protobuf && fields.iter().any(|field| field.role != FieldRole::Column)
        };
        let is_searched = schema.holds_undeclared(ty) || schema.holds(ty, &is_structure);
        let is_free_form = schema.holds(ty, &|ty| ty.logical == Logical::Json);
        let mut searching = Vec::new();
        for (index, _) in state {
            let open = open_in(state, *index);
            let searches = is_searched && self.matcher(*index).has_paths(&open);
            if searches || is_free_form {
                self.selectors[*index].note_searching(&open);
            }
            if searches {
                searching.push(*index);
            }
        }
        // A search rewrites the value whole.
        self.note_overlaps(&searching, state);
    }

    fn note_overlaps(&mut self, selecting: &[usize], below: &State) {
        for one in selecting {
            for other in selecting.iter().chain(below.iter().map(|(index, _)| index)).filter(|other| *other != one) {
                self.selectors[*one].overlaps.insert(*other);
                self.selectors[*other].overlaps.insert(*one);
            }
        }
    }

    /// Returns the selector's tags that some field inside this one has, as indexes behind those of its paths.
    fn tags_inside(&self, selector_index: usize, field: &Field) -> Vec<usize> {
        let schema = self.schema;
        let selector = &self.selectors[selector_index].selector;
        if selector.tags().is_empty() {
            return Vec::new();
        }
        let mut types = schema.reachable_from(&[field.ty]);
        let is_payload = |field: &Field| self.matcher(selector_index).role(field) == FieldRole::Payload;
        if is_payload(field) || types.iter().any(|ty| schema.fields(ty).any(is_payload)) {
            types.extend(schema.reachable_from(&schema.payloads));
        }
        let is_inside = |tag: &String| types.iter().any(|ty| schema.fields(ty).any(|field| field.has_tag(tag)));
        let tags = (selector.paths().len()..).zip(selector.tags());
        tags.filter(|(_, tag)| is_inside(tag)).map(|(index, _)| index).collect()
    }
}

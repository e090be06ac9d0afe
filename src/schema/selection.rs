//! Which fields of a schema a step means, whatever the format.
//!
//! A walk down the schema carries a [`State`]: how far each probe's paths have matched. There are
//! only so many states, so a walk that visits each pair of a type and a state once always ends,
//! also for a probe that matches at any depth of a recursive type.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::Format;
use super::matcher::{Matcher, Open, Position, Transition, Verdict};
use super::model::{Field, FieldRole, Kind, Logical, Schema, Type, TypeId};
use crate::path::{Part, Pattern};

/// Which values a probe wants.
#[derive(Debug, Clone)]
pub enum Selector {
    /// The whole value, as the root's type.
    Whole,
    /// One column: through records and unions only, so at most one value in a datum.
    Column(Pattern),
    /// The same, for a path that ends at or inside free-form JSON, and so has no type of its own.
    FreeForm(Pattern),
    /// The place for a field that the schema lacks, and that `output` has.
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

/// The position of an `Unselected` probe inside a field that is kept whole.
pub const KEPT: (usize, usize) = (usize::MAX, 0);

/// The probes that may still select something below, by their index.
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

    /// Whether it is for one column, which is read or written.
    pub fn is_column(&self) -> bool {
        matches!(self, Self::Column(_) | Self::FreeForm(_) | Self::Added { .. })
    }

    /// Whether it selects what its paths do not name.
    pub fn is_inverse(&self) -> bool {
        matches!(self, Self::Except(_) | Self::Unselected(_))
    }

    /// On passing a field: the indexes of the paths that end at it, and the positions of those that go on.
    pub fn advance(&self, positions: &Positions, name: &str, aliases: &[String]) -> (Vec<usize>, Positions) {
        let (mut ended, mut next) = (Vec::new(), Positions::new());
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
    /// The probes whose values may be, hold or lie inside this one's.
    pub overlaps: BTreeSet<usize>,
    /// Why it cannot mean what its author meant.
    pub refusal: Option<String>,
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
            refusal: None,
            matched: BTreeSet::new(),
            searching: BTreeSet::new(),
        }
    }

    /// The paths and tags that can match nothing in any datum.
    pub fn unmatched(&self) -> impl Iterator<Item = &str> {
        let names = self.selector.paths().iter().map(|path| &path.text).chain(self.selector.tags());
        names.filter(|name| !self.matched.contains(*name) && !self.searching.contains(*name)).map(String::as_str)
    }

    /// The indexes of the paths that each datum must show to be right, since the schema cannot.
    pub fn awaited(&self) -> impl Iterator<Item = usize> {
        let paths = match &self.selector {
            Selector::Any { paths, optional: false, .. } => &paths[..],
            _ => &[],
        };
        (0..paths.len()).filter(|path| !self.matched.contains(&paths[*path].text))
    }

    /// `index` counts the paths, and then the tags.
    fn note_matched(&mut self, index: usize) {
        let mut names = self.selector.paths().iter().map(|path| &path.text).chain(self.selector.tags());
        self.matched.extend(names.nth(index).cloned());
    }

    fn note_searching(&mut self, open: &[Position]) {
        let paths = open.iter().filter_map(|(path, _)| self.selector.paths().get(*path));
        self.searching.extend(paths.map(|path| path.text.clone()));
    }
}

/// One probe's positions in a state.
pub fn open_in(state: &State, probe: usize) -> Open {
    state.iter().filter(|(index, _)| *index == probe).flat_map(|(_, positions)| positions).copied().collect()
}

/// The rules of a walk. They note in the probes what they find.
pub struct Selection<'a> {
    pub schema: &'a Schema,
    pub probes: &'a mut [FieldSelector],
}

impl Selection<'_> {
    pub fn matcher(&self, probe: usize) -> Matcher<'_> {
        Matcher::new(self.schema, &self.probes[probe].selector)
    }

    /// The probes that select the whole value, and the state at the root.
    pub fn start(&mut self) -> (Vec<usize>, State) {
        let mut selecting = Vec::new();
        let mut state = State::new();
        for (index, probe) in self.probes.iter().enumerate() {
            match probe.selector {
                Selector::Whole => selecting.push(index),
                _ => state.push((index, (0..probe.selector.paths().len()).map(|path| (path, 0)).collect())),
            }
        }
        self.note_searches(self.schema.root, &state);
        self.note_overlaps(&selecting, &state);
        (selecting, state)
    }

    /// Walks all of the schema with all the probes at once, for the notes alone.
    pub fn survey(&mut self, max_parts: usize) -> Result<(), String> {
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

    /// The probes that select a field of a record, and the state inside the field.
    pub fn field(&mut self, field: &Field, state: &State) -> (Vec<usize>, State) {
        let mut selecting = Vec::new();
        let mut below = State::new();
        for (index, _) in state {
            let transition = self.matcher(*index).field(&open_in(state, *index), field);
            for ended in &transition.ended {
                self.probes[*index].note_matched(*ended);
            }
            match transition.verdict {
                Verdict::Spare => {}
                Verdict::Enter => {
                    self.note_entered(*index, field, &transition);
                    below.push((*index, transition.onward.into_iter().collect()));
                }
                Verdict::Select => {
                    self.note_selected(*index, field, &transition);
                    selecting.push(*index);
                }
            }
            if !transition.ended.is_empty() && self.probes[*index].selector.is_inverse() {
                self.note_covered(*index, field, &open_in(state, *index));
            }
        }
        self.note_searches(field.ty, &below);
        self.note_overlaps(&selecting, &below);
        (selecting, below)
    }

    /// Which of a probe's counts a field adds to that the probe selects in this state: the indexes of
    /// the paths, and behind those of the tags, that name the field or something inside it.
    pub fn counters(&self, probe: usize, field: &Field, state: &State) -> Vec<usize> {
        let matcher = self.matcher(probe);
        if matcher.selector.is_inverse() {
            return vec![0];
        }
        let Transition { ended, onward, .. } = matcher.field(&open_in(state, probe), field);
        let inside = onward.into_iter().filter(|position| matcher.declares(field.ty, *position)).map(|(path, _)| path);
        let counters: BTreeSet<_> = ended.into_iter().chain(inside).chain(self.tags_inside(probe, field)).collect();
        counters.into_iter().collect()
    }

    /// The positions at which paths that await evidence pass a field by its name.
    pub fn waypoints(&self, probe: usize, field: &Field, state: &State) -> Open {
        let mut transition = self.matcher(probe).field(&open_in(state, probe), field);
        transition.waypoints.retain(|(path, _)| self.probes[probe].awaited().any(|awaited| awaited == *path));
        transition.waypoints
    }

    /// To be called for each branch, item or map value. Where `ty` has no name inside for a probe's
    /// paths to match, as the long in [Card, long] has none, it takes the probe from the state. It
    /// gives the probes that select the value for that reason.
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
            } else if let Selector::Except(_) = self.probes[index].selector {
                self.probes[index].selected.insert((name.clone(), ty));
                selecting.push(index);
            } else {
                self.refuse_plain(index, name, &open);
            }
        }
        self.note_overlaps(&selecting, state);
        selecting
    }

    /// The state that decides which fields the schema keeps in the values of a map.
    pub fn values(&self, value: TypeId, state: State) -> State {
        let state = self.items(state);
        let inside = |(index, _): &(usize, Positions)| {
            let open = self.matcher(*index).values(&open_in(&state, *index), value)?;
            Some((*index, open.into_iter().collect()))
        };
        state.iter().filter_map(inside).collect()
    }

    /// Takes inverse probes from the state at a `Struct` or an `Any`, whose fields stay in any schema.
    pub fn keep_structure(&self, ty: TypeId, state: &mut State) {
        state.retain(|(index, _)| {
            let matcher = self.matcher(*index);
            !matcher.selector.is_inverse() || matcher.structure(ty).is_none()
        });
    }

    /// The state for the items of an array, which no column reaches.
    pub fn items(&self, mut state: State) -> State {
        state.retain(|(index, _)| {
            matches!(self.probes[*index].selector, Selector::Any { .. } | Selector::Except(_) | Selector::Unselected(_))
        });
        state
    }

    /// The probes that add a field to a record that is reached in this state.
    pub fn gains(&self, state: &State) -> Vec<usize> {
        let ends_here = |(index, positions): &&(usize, Positions)| match &self.probes[*index].selector {
            Selector::Added { path, .. } => positions.contains(&(0, path.parts.len() - 1)),
            _ => false,
        };
        state.iter().filter(ends_here).map(|(index, _)| *index).collect()
    }

    fn note_selected(&mut self, index: usize, field: &Field, transition: &Transition) {
        self.probes[index].selected.insert((field.name.clone(), field.ty));
        for tag in self.tags_inside(index, field) {
            self.probes[index].note_matched(tag);
        }
        self.note_inside(index, field, &transition.onward);
    }

    /// Notes the other paths of an inverse probe that lead into a field which one of them spares whole.
    fn note_covered(&mut self, index: usize, field: &Field, open: &[Position]) {
        let positions = open.iter().copied().collect();
        let onward: Open = self.probes[index].selector.advance(&positions, &field.name, &[]).1.into_iter().collect();
        self.note_inside(index, field, &onward);
    }

    /// A path into a value that another path takes whole has matched, unless it may as well be misspelt.
    fn note_inside(&mut self, index: usize, field: &Field, onward: &[Position]) {
        for position in onward {
            let matcher = self.matcher(index);
            let path = &matcher.selector.paths()[position.0];
            let is_named = path.parts[..position.1].iter().all(|part| matches!(part, Part::Name(_))) && position.1 > 0;
            if is_named || matcher.declares(field.ty, *position) {
                self.probes[index].note_matched(position.0);
            } else if self.schema.holds(field.ty, &|ty| ty.logical == Logical::Json) {
                self.probes[index].note_searching(&[*position]);
            }
        }
    }

    fn note_entered(&mut self, index: usize, field: &Field, transition: &Transition) {
        let schema = self.schema;
        let is_plain_text = |ty: &Type| ty.is_text() && !ty.is_json_text;
        let has_map = schema.holds(field.ty, &|ty| matches!(ty.kind, Kind::Map(_)));
        if self.matcher(index).role(field) == FieldRole::Payload {
            for tag in self.tags_inside(index, field) {
                self.probes[index].note_matched(tag);
            }
        } else if schema.holds_fields(field.ty) {
            if schema.holds(field.ty, &is_plain_text) {
                self.refuse_plain(index, "string", &transition.onward);
            }
        } else if matches!(self.probes[index].selector, Selector::Except(_))
            && transition.waypoints.is_empty()
            && !has_map
        {
            // Most such strings hold no JSON, and are masked whole.
            self.probes[index].selected.insert((field.name.clone(), field.ty));
        }
    }

    /// `select` cannot remove a value that is only one branch of its column.
    fn refuse_plain(&mut self, index: usize, name: &str, open: &[Position]) {
        let probe = &mut self.probes[index];
        if let (Selector::Unselected(paths), Some((path, _))) = (&probe.selector, open.first())
            && let Some(Pattern { text, .. }) = paths.get(*path)
        {
            probe.refusal = Some(format!("`{text}` passes a value that may also be a plain {name}; select that whole"));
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
                self.probes[*index].note_searching(&open);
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
                self.probes[*one].overlaps.insert(*other);
                self.probes[*other].overlaps.insert(*one);
            }
        }
    }

    /// The probe's tags that some field inside this one has, as indexes behind those of its paths.
    fn tags_inside(&self, probe: usize, field: &Field) -> Vec<usize> {
        let schema = self.schema;
        let selector = &self.probes[probe].selector;
        if selector.tags().is_empty() {
            return Vec::new();
        }
        let mut types = schema.reachable_from(&[field.ty]);
        let is_payload = |field: &Field| self.matcher(probe).role(field) == FieldRole::Payload;
        if is_payload(field) || types.iter().any(|ty| schema.fields(ty).any(is_payload)) {
            types.extend(schema.reachable_from(&schema.payloads));
        }
        let is_inside = |tag: &String| types.iter().any(|ty| schema.fields(ty).any(|field| field.has_tag(tag)));
        let tags = (selector.paths().len()..).zip(selector.tags());
        tags.filter(|(_, tag)| is_inside(tag)).map(|(index, _)| index).collect()
    }
}

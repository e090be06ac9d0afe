//! The search that Avro and Protobuf share, which follows paths where only a datum shows the names: into the keys of
//! maps, the payload of an `Any`, and JSON text in a string.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use crate::codec::json::{Embedded, Evidence, Scope, Waypoint, may_be_json};
use crate::codec::{CodecError, Leaf, Redact};
use crate::schema::matcher::{Matcher, Position, Transition, Verdict};
use crate::schema::model::{Schema, TypeId};
use crate::schema::selection::{FieldSelector, Selector};

/// The action to take on the values that a search finds.
#[derive(Clone, Copy)]
pub enum Task<'a> {
    Mask(&'a dyn Redact),
    Null,
    Remove,
    /// The values stay, and the searcher's visitor sees them.
    Visit,
}

pub enum Visitor<'a> {
    None,
    Leaves(&'a mut dyn FnMut(Leaf<'_>)),
    Counts(&'a mut [u64]),
}

/// The result of searching inside one value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// Nothing was changed, as the caller must hide the value whole.
    Whole,
}

/// The result of searching inside a string.
pub enum Text<'t> {
    Same,
    Changed(&'t [u8]),
    /// The caller must hide the string whole.
    Whole,
}

/// One selector's search, for all datums of a schema.
pub struct Search {
    schema: Arc<Schema>,
    selector: Selector,
    cache: Box<[OnceLock<BTreeSet<Position>>]>,
    embedded: Embedded,
    /// The paths that must find something in each datum.
    awaited: Vec<usize>,
    max_nesting: usize,
}

impl Search {
    /// Creates the search for a selector that has been bound to the schema.
    pub fn new(schema: &Arc<Schema>, selector: &FieldSelector, max_nesting: usize) -> Self {
        Self {
            schema: schema.clone(),
            selector: selector.selector.clone(),
            cache: schema.types.iter().map(|_| OnceLock::new()).collect(),
            embedded: Embedded::new(&selector.selector),
            awaited: selector.awaited().collect(),
            max_nesting,
        }
    }

    pub fn searcher<'a>(&'a self, visitor: Visitor<'a>, budget: usize) -> Searcher<'a> {
        let tracked = self.awaited.last().map_or(0, |last| last + 1);
        Searcher {
            search: self,
            matcher: Matcher { schema: &self.schema, selector: &self.selector, cache: &self.cache },
            visitor,
            row: 0,
            budget,
            spare: Vec::new(),
            evidence: vec![Evidence::default(); tracked],
            text: Vec::new(),
        }
    }
}

/// A search in progress, which handles one row after the other.
pub struct Searcher<'a> {
    search: &'a Search,
    pub matcher: Matcher<'a>,
    pub visitor: Visitor<'a>,
    pub row: u32,
    pub budget: usize,
    /// A buffer for the codec, which saves it an allocation for each value.
    pub spare: Vec<u8>,
    /// The evidence for each path by its index, up to the last path that is awaited.
    evidence: Vec<Evidence>,
    text: Vec<u8>,
}

impl Searcher<'_> {
    pub fn start_row(&mut self, row: u32) {
        self.row = row;
        self.evidence.fill(Evidence::default());
    }

    /// Fails if the row lacks what a path must find.
    pub fn finish_row(&self) -> Result<(), CodecError> {
        match self.search.awaited.iter().find(|path| !self.evidence[**path].is_satisfied()) {
            Some(path) => Err(CodecError::Missing(self.search.selector.paths()[*path].text.clone())),
            None => Ok(()),
        }
    }

    pub fn is_inverse(&self) -> bool {
        self.search.selector.is_inverse()
    }

    /// Returns the outcome for a value that has no names inside for the open paths to match.
    pub fn plain(&self) -> Outcome {
        if self.is_inverse() { Outcome::Whole } else { Outcome::Done }
    }

    /// Gathers the evidence of a field or a key. `is_vacant` tells whether its value is null or empty.
    pub fn note(&mut self, transition: &Transition, is_vacant: impl FnOnce() -> bool) {
        for path in &transition.ended {
            self.note_found(*path);
        }
        // A path can let nothing pass inside a value that is hidden whole.
        self.note_waypoints(&transition.waypoints, || transition.verdict == Verdict::Select || is_vacant());
    }

    pub fn note_waypoints(&mut self, waypoints: &[Position], is_vacant: impl FnOnce() -> bool) {
        if waypoints.is_empty() || self.evidence.is_empty() {
            return;
        }
        let is_vacant = is_vacant();
        for &(path, matched) in waypoints {
            if let Some(evidence) = self.evidence.get_mut(path) {
                let is_literal = self.search.selector.paths()[path].is_literal_to(matched);
                evidence.pass(&Waypoint { path, depth: matched as u32, is_literal }, is_vacant);
            }
        }
    }

    /// Counts the paths as found that name a field which `ty` declares.
    pub fn note_declared(&mut self, ty: TypeId, open: &[Position]) {
        for position in open {
            if position.0 < self.evidence.len() && self.matcher.declares(ty, *position) {
                self.note_found(position.0);
            }
        }
    }

    fn note_found(&mut self, path: usize) {
        if let Some(evidence) = self.evidence.get_mut(path) {
            evidence.is_found = true;
        }
    }

    /// Counts a value for the paths and tags that name it, if that is what the visitor wants.
    pub fn count(&mut self, counters: &[usize]) {
        let counters = if self.is_inverse() { &[0] } else { counters };
        if let Visitor::Counts(counts) = &mut self.visitor {
            for counter in counters {
                counts[*counter] += 1;
            }
        }
    }

    /// Follows the open paths into a string of type `ty`, whose field or key is `name`.
    pub fn text(
        &mut self,
        task: Task,
        ty: TypeId,
        name: &str,
        open: &[Position],
        text: &[u8],
    ) -> Result<Text<'_>, CodecError> {
        if !self.matcher.has_paths(open) {
            return Ok(Text::Same);
        }
        let is_declared = self.search.schema[ty].is_json_text;
        let mut json = None;
        if is_declared || may_be_json(text) {
            let positions = &open.iter().copied().collect();
            let scope = Scope { positions, is_declared, max_nesting: self.search.max_nesting, budget: self.budget };
            json = self.search.embedded.search(text, scope)?;
        }
        let Some(json) = json else { return Ok(if self.is_inverse() { Text::Whole } else { Text::Same }) };
        for path in json.found() {
            self.note_found(path);
        }
        self.text.clear();
        let is_changed = match task {
            Task::Mask(redactor) => json.mask(Some(redactor), self.budget, &mut self.text)?,
            Task::Null => json.mask(None, self.budget, &mut self.text)?,
            Task::Remove => json.remove(&mut self.text)?,
            Task::Visit => {
                match &mut self.visitor {
                    Visitor::Leaves(visit) => json.leaves(self.row, name, visit),
                    Visitor::Counts(_) => json.matches(&mut |path| self.count(&[path])),
                    Visitor::None => {}
                }
                false
            }
        };
        Ok(if is_changed { Text::Changed(&self.text) } else { Text::Same })
    }
}

//! Compiles the selector's rules into tables, so that a scan pays one lookup for a key, or none.
//!
//! Free-form JSON can have any number of keys, so the tables are filled as datums need them, and are thrown away when
//! they have grown too large.

use std::collections::HashMap;
use std::sync::Arc;

use super::bind::PathId;
use super::evidence::Waypoint;
use super::finding::Finding;
use super::keys::Keys;
use super::location::{Location, Transition};
use super::selector::SelectorRules;
use super::unfold::is_original;
use crate::codec::json::text::error::{Checked, JsonError};
use crate::schema::model::{Schema, TypeId};
use crate::schema::selection::{FieldSelector, Positions, Selection, Selector};

pub type StepId = u32;
pub type NodeId = u32;

/// The step to a value that is only checked.
pub const IGNORE: StepId = 0;
/// The node of a value with nothing to find inside.
pub const OPAQUE: NodeId = 0;

const MAX_LEARNED_KEYS: usize = 4096;
const MAX_LEARNED_LENGTH: usize = 128;
/// The most nodes. The automaton is cleared at half of this, so only a single datum can reach it.
const MAX_NODES: usize = 50_000;

/// The actions to take on the value behind a key, or on an item.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Step {
    pub node: NodeId,
    pub captures: Box<[Capture]>,
    /// The indexes of the tracked paths that the step satisfies.
    pub found: Box<[usize]>,
    pub waypoints: Box<[Waypoint]>,
    pub is_flat: bool,
    /// Whether one selector takes the value, and another that follows or precedes it takes or enters it too.
    pub has_overlap: bool,
    /// The step to take instead if the value is an object, which shows the key to be a wrapper's.
    pub for_object: Option<StepId>,
}

/// A span that a step notes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Capture {
    pub selector_index: usize,
    pub finding: Finding,
    pub origin: Option<u32>,
}

/// The actions to take inside a value.
#[derive(Default)]
pub struct Node {
    pub location: Arc<Location>,
    keys: Option<Keys>,
    item: Option<StepId>,
    /// The selectors that take a scalar here.
    pub scalar_takers: Box<[usize]>,
    /// The selectors that look for JSON text in a string here, as indexes into the location's state.
    pub searchers: Box<[usize]>,
    pub declared: Option<TypeId>,
    /// The selectors for one column that pass here, and how many parts of their paths lie behind.
    pub columns: Box<[(usize, u32)]>,
    /// The indexes of the tracked paths that must find a key if there is a value here.
    pub entering: Box<[usize]>,
    /// Whether a selector and one that follows it both go on from here, and so could both take a scalar or search a text.
    pub is_shared: bool,
    pub is_json_text: bool,
    /// Whether the values here are the items of pairs, whose keys a mask keeps.
    pub keeps_pair_key: bool,
    pub allows_scalar: bool,
    pub allows_array: bool,
}

/// The steps to a datum's value.
#[derive(Clone, Copy)]
pub struct Root {
    pub array: StepId,
    pub other: StepId,
}

pub struct Automaton {
    schema: Arc<Schema>,
    selectors: Vec<FieldSelector>,
    /// The paths that a walk gathers evidence of, in ascending order.
    pub tracked: Vec<PathId>,
    pub steps: Vec<Step>,
    pub nodes: Vec<Node>,
    root: Option<Root>,
    /// For each selector, the steps to the value of a JSON text.
    entries: Vec<HashMap<Positions, StepId>>,
    step_ids: HashMap<Step, StepId>,
    node_ids: HashMap<Arc<Location>, NodeId>,
    learned_keys: usize,
}

impl Automaton {
    pub fn new(schema: Arc<Schema>, selectors: Vec<FieldSelector>, tracked: Vec<PathId>) -> Self {
        Self {
            schema,
            entries: vec![HashMap::new(); selectors.len()],
            selectors,
            tracked,
            steps: vec![Step::default()],
            nodes: vec![Node::default()],
            root: None,
            step_ids: [(Step::default(), IGNORE)].into(),
            node_ids: HashMap::new(),
            learned_keys: 0,
        }
    }

    fn rules(&mut self) -> SelectorRules<'_> {
        SelectorRules(Selection { schema: &self.schema, selectors: &mut self.selectors })
    }

    pub fn selector_count(&self) -> usize {
        self.selectors.len()
    }

    pub fn selector(&self, selector_index: usize) -> &Selector {
        &self.selectors[selector_index].selector
    }

    /// Returns the steps to a datum's value. Ids from earlier datums are void.
    #[inline]
    pub fn start(&mut self) -> Checked<Root> {
        match self.root {
            Some(root) if self.learned_keys < MAX_LEARNED_KEYS && self.nodes.len() < MAX_NODES / 2 => Ok(root),
            _ => self.restart(),
        }
    }

    #[cold]
    fn restart(&mut self) -> Checked<Root> {
        *self = Self::new(self.schema.clone(), std::mem::take(&mut self.selectors), std::mem::take(&mut self.tracked));
        let array = self.rules().root_array();
        let other = self.rules().root();
        let root =
            Root { array: self.step(&Location::default(), array)?, other: self.step(&Location::default(), other)? };
        Ok(*self.root.insert(root))
    }

    /// Returns the step to the value of a JSON text, for a selector whose paths have matched this far.
    pub fn entry(&mut self, selector_index: usize, positions: &Positions) -> Checked<StepId> {
        if let Some(step) = self.entries[selector_index].get(positions) {
            return Ok(*step);
        }
        let string = Location { state: vec![(selector_index, positions.clone())], ..Location::default() };
        let mut transition = Transition::default();
        transition.carry(string.state.clone());
        let step = self.step(&string, transition)?;
        self.entries[selector_index].insert(positions.clone(), step);
        Ok(step)
    }

    /// Returns the step for a key, or `None` if the key has yet to be learned.
    #[inline(always)]
    pub fn member(&self, node: NodeId, key: &[u8]) -> Option<StepId> {
        self.nodes[node as usize].keys.as_ref()?.get(key)
    }

    #[cold]
    pub fn learn(&mut self, node: NodeId, key: &str) -> Checked<StepId> {
        let location = self.nodes[node as usize].location.clone();
        if self.nodes[node as usize].keys.is_none() {
            self.nodes[node as usize].keys = Some(self.keys(&location)?);
        }
        if let Some(step) = self.member(node, key.as_bytes()) {
            return Ok(step);
        }
        let step = self.step_for_key(&location, key)?;
        if self.learned_keys < MAX_LEARNED_KEYS && key.len() <= MAX_LEARNED_LENGTH {
            self.learned_keys += 1;
            if let Some(keys) = &mut self.nodes[node as usize].keys {
                keys.insert(key, step);
            }
        }
        Ok(step)
    }

    fn keys(&mut self, location: &Location) -> Checked<Keys> {
        let (notable, has_globs) = self.rules().notable_keys(location);
        let unremarkable = "_".repeat(notable.iter().map(String::len).max().unwrap_or(0) + 1);
        let other = if has_globs { None } else { Some(self.step_for_key(location, &unremarkable)?) };
        let mut keys = Keys::new(other);
        // A wildcard matches the first part of any key with dots.
        if self.rules().has_wildcard(location) {
            keys.watch_all_dots();
        }
        for key in &notable {
            let step = self.step_for_key(location, key)?;
            if Some(step) != other {
                keys.insert(key, step);
                keys.watch_dots_after(key);
            }
        }
        Ok(keys)
    }

    fn step_for_key(&mut self, location: &Location, key: &str) -> Checked<StepId> {
        let transition = self.rules().member(location, key, false);
        let mut step = self.compile(location, transition)?;
        if self.rules().is_wrapper_key(location, key) {
            let transition = self.rules().member(location, key, true);
            let for_object = self.compile(location, transition)?;
            if for_object != step {
                step.for_object = Some(self.intern(for_object));
            }
        }
        Ok(self.intern(step))
    }

    #[inline]
    pub fn item(&mut self, node: NodeId) -> Checked<StepId> {
        self.nodes[node as usize].item.map_or_else(|| self.learn_item(node), Ok)
    }

    #[cold]
    fn learn_item(&mut self, node: NodeId) -> Checked<StepId> {
        let location = self.nodes[node as usize].location.clone();
        let transition = self.rules().item(&location);
        let step = self.step(&location, transition)?;
        Ok(*self.nodes[node as usize].item.insert(step))
    }

    fn step(&mut self, from: &Location, transition: Transition) -> Checked<StepId> {
        let step = self.compile(from, transition)?;
        Ok(self.intern(step))
    }

    fn intern(&mut self, step: Step) -> StepId {
        *self.step_ids.entry(step).or_insert_with_key(|step| {
            self.steps.push(step.clone());
            self.steps.len() as StepId - 1
        })
    }

    fn compile(&mut self, from: &Location, mut transition: Transition) -> Checked<Step> {
        let location = self.rules().destination(from, &mut transition);
        let mut found: Vec<_> =
            transition.found.iter().filter_map(|path| self.tracked.binary_search(path).ok()).collect();
        let mut waypoints = Vec::new();
        for (selector_index, waypoint) in self.waypoints(from, &location) {
            // All that the path can name is hidden with the value.
            if waypoint.is_literal && location.covered.contains(&selector_index) {
                found.push(waypoint.path);
            }
            waypoints.push(waypoint);
        }
        let captures = self.captures(from, &transition);
        let taking = || captures.iter().map(|capture| capture.selector_index);
        let entering = location.state.iter().map(|(selector_index, _)| *selector_index);
        Ok(Step {
            has_overlap: taking().chain(entering).any(|one| taking().any(|other| self.are_in_turn(one, other))),
            is_flat: (from.is_flat || transition.is_flat) && !(captures.is_empty() && location.state.is_empty()),
            node: if location.state.is_empty() { OPAQUE } else { self.node(location)? },
            captures,
            found: found.into(),
            waypoints: waypoints.into(),
            for_object: None,
        })
    }

    /// Returns whether one of two selectors follows the other.
    fn are_in_turn(&self, one: usize, other: usize) -> bool {
        self.selectors[one].follows.contains(&other) || self.selectors[other].follows.contains(&one)
    }

    /// Returns one span to hide or read for each selector, and one to count for each further path or tag.
    fn captures(&self, from: &Location, transition: &Transition) -> Box<[Capture]> {
        let mut captures = Vec::new();
        for (&selector_index, ty) in &transition.captures {
            let ty = ty.filter(|ty| is_original(&self.schema, *ty));
            let mut origins =
                transition.found.range((selector_index, 0)..(selector_index + 1, 0)).map(|(_, origin)| *origin as u32);
            if self.selector(selector_index).is_inverse() {
                captures.push(Capture { selector_index, finding: Finding::Value(ty), origin: Some(0) });
                continue;
            }
            if !from.covered.contains(&selector_index) {
                captures.push(Capture { selector_index, finding: Finding::Value(ty), origin: origins.next() });
            }
            captures.extend(origins.map(|origin| Capture {
                selector_index,
                finding: Finding::Covered,
                origin: Some(origin),
            }));
        }
        captures.extend(transition.parts.iter().map(|&selector_index| Capture {
            selector_index,
            finding: Finding::Part,
            origin: None,
        }));
        captures.into()
    }

    /// Returns the tracked paths that name the key between two locations literally, each with its selector.
    fn waypoints(&self, from: &Location, to: &Location) -> Vec<(usize, Waypoint)> {
        let mut waypoints = Vec::new();
        for (selector_index, positions) in
            to.state.iter().filter(|(selector_index, _)| !self.selector(*selector_index).is_inverse())
        {
            let before = from.state.iter().find(|(other, _)| other == selector_index).map(|(_, positions)| positions);
            for (index, matched) in positions.iter().filter(|at| before.is_none_or(|before| !before.contains(at))) {
                let Ok(path) = self.tracked.binary_search(&(*selector_index, *index)) else { continue };
                let pattern = &self.selector(*selector_index).paths()[*index];
                if pattern.is_named_at(*matched) {
                    let is_literal = pattern.is_literal_to(*matched);
                    waypoints.push((*selector_index, Waypoint { path, depth: *matched as u32, is_literal }));
                }
            }
        }
        waypoints
    }

    fn node(&mut self, location: Location) -> Checked<NodeId> {
        if let Some(id) = self.node_ids.get(&location) {
            return Ok(*id);
        }
        if self.nodes.len() >= MAX_NODES {
            return Err(JsonError::TooIntricate);
        }
        let location = Arc::new(location);
        let id = self.nodes.len() as NodeId;
        let present = || location.state.iter().map(|(selector_index, _)| *selector_index);
        let is_shared = present().any(|one| present().any(|other| self.are_in_turn(one, other)));
        let rules = SelectorRules(Selection { schema: &self.schema, selectors: &mut self.selectors });
        let positions = || {
            location
                .state
                .iter()
                .flat_map(|(selector_index, positions)| positions.iter().map(|position| (*selector_index, *position)))
        };
        let entering =
            positions().filter(|(selector_index, position)| rules.enters(&location, *selector_index, *position));
        let takers = location
            .state
            .iter()
            .filter(|(selector_index, positions)| rules.takes_scalar(&location, *selector_index, positions));
        let searches =
            |index: &usize| rules.searches_text(&location, location.state[*index].0, &location.state[*index].1);
        let node = Node {
            scalar_takers: takers.map(|(selector_index, _)| *selector_index).collect(),
            searchers: (0..location.state.len()).filter(searches).collect(),
            declared: location.types.first().copied().filter(|ty| is_original(rules.0.schema, *ty)),
            columns: positions()
                .filter(|(selector_index, _)| rules.selector(*selector_index).is_column())
                .map(|(selector_index, (_, behind))| (selector_index, behind as u32))
                .collect(),
            entering: entering
                .filter_map(|(selector_index, (path, _))| self.tracked.binary_search(&(selector_index, path)).ok())
                .collect(),
            is_shared,
            is_json_text: rules.is_json_text(&location),
            keeps_pair_key: location.types.iter().any(|ty| rules.0.schema[*ty].keeps_pair_key()),
            allows_scalar: rules.allows_scalar(&location),
            allows_array: rules.allows_array(&location),
            location: location.clone(),
            keys: None,
            item: None,
        };
        self.nodes.push(node);
        self.node_ids.insert(location, id);
        Ok(id)
    }
}

//! Compiles what a selector selects into a table for each pair of a message and a state.

use std::collections::{HashMap, HashSet};

use super::search::{Target, element};
use crate::schema::matcher::Open;
use crate::schema::model::{FieldRole, Kind, TypeId};
use crate::schema::protobuf::Origin;
use crate::schema::protobuf::declared::{Member, Role};
use crate::schema::selection::{KEPT, Selection, Selector, State, open_in};

pub const MAX_PARTS: usize = 1_000_000;

/// The action that a selector takes at a member.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// The member's occurrences are ignored.
    Skip,
    /// The member stays, but unknown fields with its number may go, or it shares a oneof with one that changes.
    Keep,
    /// The member leads to this node.
    Enter(usize),
    /// The member is selected. A message that may be masked has the node that selects all inside it.
    Take(Option<usize>),
    /// The selection inside the member depends on names that only a datum shows. This is the index of its search.
    Search(usize),
}

/// The type and the open paths that a search starts with.
#[derive(Debug)]
pub struct Start {
    ty: TypeId,
    open: Open,
}

impl Start {
    pub fn target<'t>(&'t self, name: &'t str) -> Target<'t> {
        Target { ty: self.ty, name, open: &self.open, is_packed: false }
    }
}

#[derive(Debug, Default)]
pub struct Node {
    pub message: usize,
    /// The step for each member.
    pub steps: Vec<Step>,
    /// For each member that is taken, the paths and tags that name it.
    pub counters: Vec<Vec<usize>>,
    /// For each member, the positions at which paths that await evidence pass it by its name.
    pub waypoints: Vec<Open>,
    /// The members that are not skipped.
    pub watched: Vec<usize>,
    pub drops_unknown: bool,
    /// Whether an `Added` selector puts its field here.
    pub gains: bool,
}

/// The index of a message, and that of one of its members.
pub type Hop = (usize, usize);

/// The tables of one selector: a node for each message that it enters. The first node is that of the root.
#[derive(Debug)]
pub struct FieldTable {
    pub nodes: Vec<Node>,
    /// The members that lead to a column. It is empty for any other selector.
    pub path: Vec<Hop>,
    pub searches: Vec<Start>,
    /// The search that replaces all nodes, where the root is a `Struct` or an `Any`.
    pub root_search: Option<usize>,
    /// The node that selects all inside each message, for searches to use.
    pub whole: HashMap<(usize, Role), usize>,
}

/// The key that identifies a node. The state is `None` inside a message that is selected whole.
type Key = (usize, Role, Option<State>);

fn check_size(parts: usize) -> Result<(), String> {
    if parts > MAX_PARTS { Err(format!("the schema unfolds into over {MAX_PARTS} parts")) } else { Ok(()) }
}

impl FieldTable {
    /// Compiles the table of one selector. `state` is that of all the selectors at the root.
    pub fn compile(
        selection: &mut Selection,
        origin: &Origin,
        selector_index: usize,
        state: &State,
    ) -> Result<Self, String> {
        let own: State = state.iter().filter(|(index, _)| *index == selector_index).cloned().collect();
        let selector = selection.selectors[selector_index].selector.clone();
        let root = selection.schema.root;
        let mut compiler = Compiler {
            selection,
            origin,
            selector_index,
            selector,
            keys: Vec::new(),
            known: HashMap::new(),
            searches: Vec::new(),
            whole: HashMap::new(),
        };
        compiler.node_for((origin.root, Role::Record, Some(own.clone())));
        let root_search = compiler.search(root, &own);
        // A queue, as a chain of messages can be longer than the stack is deep.
        let mut nodes = Vec::new();
        let mut parts = 0;
        while let Some(key) = compiler.keys.get(nodes.len()).cloned() {
            let node = compiler.node(key);
            parts += 1 + node.steps.len();
            check_size(parts)?;
            nodes.push(node);
        }
        skip_dead_ends(&mut nodes);
        for node in nodes.iter_mut() {
            watch(node, &origin.declarations.messages[node.message].members);
        }
        let path = if matches!(compiler.selector, Selector::Column(_)) { path(&nodes) } else { Vec::new() };
        Ok(Self { nodes, path, searches: compiler.searches, root_search, whole: compiler.whole })
    }
}

struct Compiler<'a, 'b> {
    selection: &'a mut Selection<'b>,
    origin: &'a Origin,
    selector_index: usize,
    selector: Selector,
    keys: Vec<Key>,
    known: HashMap<Key, usize>,
    searches: Vec<Start>,
    whole: HashMap<(usize, Role), usize>,
}

impl Compiler<'_, '_> {
    fn node_for(&mut self, key: Key) -> usize {
        *self.known.entry(key).or_insert_with_key(|key| {
            self.keys.push(key.clone());
            self.keys.len() - 1
        })
    }

    fn node(&mut self, (message, role, state): Key) -> Node {
        let schema = self.selection.schema;
        let origin = self.origin;
        let record = origin.records.get(&message).filter(|_| role == Role::Record);
        let mut fields = record.into_iter().flat_map(|record| schema.fields(record));
        let members = &origin.declarations.messages[message].members;
        let mut counters = vec![Vec::new(); members.len()];
        let mut waypoints = vec![Open::new(); members.len()];
        let step = |(index, member): (usize, &Member)| match (&state, fields.next()) {
            _ if role == Role::Entry && index == 0 => Step::Skip,
            (None, Some(field)) if field.is_kept_key => Step::Skip,
            (None, _) => Step::Take(self.whole_node(member)),
            (Some(state), Some(field)) => match self.selection.field(field, state) {
                (selecting, below) if selecting.is_empty() => {
                    waypoints[index] = self.selection.waypoints(self.selector_index, field, state);
                    let search = self.search(element(schema, field.ty), &below);
                    search.map_or_else(|| self.enter(member, below), Step::Search)
                }
                _ => {
                    counters[index] = self.selection.counters(self.selector_index, field, state);
                    self.take(member)
                }
            },
            // The model has no field here, so no path moves on.
            (Some(state), None) => self.enter(member, state.clone()),
        };
        let steps = members.iter().enumerate().map(step).collect();
        let gains = role == Role::Record && state.iter().any(|state| !self.selection.gains(state).is_empty());
        Node {
            message,
            steps,
            counters,
            waypoints,
            watched: Vec::new(),
            drops_unknown: state.is_none() || self.selector.is_inverse(),
            gains,
        }
    }

    fn take(&mut self, member: &Member) -> Step {
        let may_mask = matches!(self.selector, Selector::Any { .. } | Selector::Except(_));
        Step::Take(if may_mask { self.whole_node(member) } else { None })
    }

    fn whole_node(&mut self, member: &Member) -> Option<usize> {
        member.is_message().then(|| self.node_for((member.target, member.role, None)))
    }

    /// Starts a search, if what the selector selects in a value of `ty` depends on names that only a datum shows.
    fn search(&mut self, ty: TypeId, state: &State) -> Option<usize> {
        let matcher = self.selection.matcher(self.selector_index);
        let schema = matcher.schema;
        let open = open_in(state, self.selector_index);
        let has_paths = matcher.has_paths(&open);
        let has_tags = !state.is_empty() && !self.selector.tags().is_empty();
        let is_searched = match &schema[ty].kind {
            Kind::Map(value) => has_paths && matcher.reads_keys(&open, *value),
            Kind::Record(_) if matcher.structure(ty).is_none() => false,
            Kind::Record(fields) => {
                has_paths || has_tags && fields.iter().any(|field| field.role == FieldRole::Payload)
            }
            _ => has_paths && schema[ty].is_text(),
        };
        if !is_searched {
            return None;
        }
        if self.searches.is_empty() {
            for member in self.origin.declarations.messages.iter().flat_map(|message| &message.members) {
                if let Some(node) = self.whole_node(member) {
                    self.whole.insert((member.target, member.role), node);
                }
            }
        }
        self.searches.push(Start { ty, open });
        Some(self.searches.len() - 1)
    }

    fn enter(&mut self, member: &Member, mut state: State) -> Step {
        if member.is_repeated() {
            state = self.selection.items(state);
        }
        // Timestamps, wrappers and map entries have no fields in the model, but can hold unknown ones.
        if state.is_empty() && matches!(self.selector, Selector::Unselected(_)) {
            state.push((self.selector_index, [KEPT].into()));
        }
        if state.is_empty() || !member.is_message() {
            return Step::Skip;
        }
        // The values of a map whose keys do not matter.
        if let Some(record) = self.origin.records.get(&member.target).filter(|_| member.role == Role::Record)
            && let Some(search) = self.search(*record, &state)
        {
            return Step::Search(search);
        }
        Step::Enter(self.node_for((member.target, member.role, Some(state))))
    }
}

/// Skips the members that lead to no match. A tag or `**` is looked for in every message, but most have none.
fn skip_dead_ends(nodes: &mut [Node]) {
    let mut parents = vec![Vec::new(); nodes.len()];
    let mut queue = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        for step in &node.steps {
            if let Step::Enter(child) = step {
                parents[*child].push(index);
            }
        }
        if node.drops_unknown
            || node.gains
            || node.steps.iter().any(|step| matches!(step, Step::Take(_) | Step::Search(_)))
        {
            queue.push(index);
        }
    }
    let mut has_effect = vec![false; nodes.len()];
    while let Some(index) = queue.pop() {
        has_effect[index] = true;
        queue.append(&mut parents[index]);
    }
    for step in nodes.iter_mut().flat_map(|node| &mut node.steps) {
        if matches!(step, Step::Enter(child) if !has_effect[*child]) {
            *step = Step::Skip;
        }
    }
}

fn watch(node: &mut Node, members: &[Member]) {
    let acted_on = members.iter().zip(&node.steps).filter(|(_, step)| **step != Step::Skip);
    let oneofs: HashSet<_> = acted_on.filter_map(|(member, _)| member.oneof).collect();
    for (index, (member, step)) in members.iter().zip(&mut node.steps).enumerate() {
        if *step == Step::Skip && (node.drops_unknown || member.oneof.is_some_and(|oneof| oneofs.contains(&oneof))) {
            *step = Step::Keep;
        }
        if *step != Step::Skip {
            node.watched.push(index);
        }
    }
}

fn path(nodes: &[Node]) -> Vec<Hop> {
    let mut path = Vec::new();
    let mut node = &nodes[0];
    while path.len() < nodes.len()
        && let Some(member) = node.steps.iter().position(|step| matches!(step, Step::Enter(_) | Step::Take(_)))
    {
        path.push((node.message, member));
        let Step::Enter(next) = node.steps[member] else { return path };
        node = &nodes[next];
    }
    Vec::new()
}

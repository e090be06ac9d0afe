//! Compiles a schema and a set of selectors into a scanner program.
//!
//! A routine is made for each pair of a type and the state of the selectors on reaching it.

use std::collections::HashMap;

use super::scan::{Label, LabelId, Op, Program, Purpose, RoutineId};
use super::skip::{Leaf, SkipRun};
use crate::schema::model::{Kind, Schema, TypeId};
use crate::schema::selection::{FieldSelector, Selection, Selector, State, open_in};

const MAX_ROUTINES: usize = 100_000;

/// The most operations that a record may have to be copied into its parent's routine.
const MAX_INLINED: usize = 64;

/// Compiles the program for a schema. If `check_text` is set, every string must be UTF-8, and not only those that are
/// read.
pub fn compile(
    schema: &Schema,
    selectors: &mut [FieldSelector],
    check_text: bool,
    max_nesting: usize,
) -> Result<Program, String> {
    let count = selectors.len();
    let mut selection = Selection { schema, selectors };
    selection.walk(MAX_ROUTINES)?;
    let (whole, state) = selection.start();
    let mut compiler = Compiler {
        selection,
        check_text,
        routines: vec![Vec::new()],
        labels: Vec::new(),
        searches: vec![false; count],
        known: HashMap::new(),
        queue: Vec::new(),
    };
    let mut ops = Vec::new();
    let spans = compiler.labelled(&whole, "", |_| Purpose::Selected(Vec::new()));
    around(&spans, schema.root, &mut ops, |ops| compiler.contents(schema.root, "", state, ops));
    compiler.routines[0] = ops;
    // A queue, as a chain of named types can be longer than the stack is deep.
    while let Some((id, Routine { ty, name, is_map_entry, state })) = compiler.queue.pop() {
        if compiler.routines.len() > MAX_ROUTINES {
            return Err(format!("the schema unfolds into over {MAX_ROUTINES} parts"));
        }
        let mut ops = if is_map_entry { vec![compiler.text()] } else { Vec::new() };
        compiler.contents(ty, name, state, &mut ops);
        compiler.routines[id as usize] = ops;
    }
    let routines = inline_flat_records(compiler.routines);
    let routines = inline_flat_items(routines.into_iter().map(join_leaves).collect());
    Ok(Program { routines, labels: compiler.labels, searches: compiler.searches, max_nesting })
}

/// The key that identifies a routine.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Routine<'a> {
    ty: TypeId,
    /// The field that holds the value, where a span may need its name.
    name: &'a str,
    is_map_entry: bool,
    state: State,
}

struct Compiler<'a> {
    selection: Selection<'a>,
    check_text: bool,
    routines: Vec<Vec<Op>>,
    labels: Vec<Label>,
    searches: Vec<bool>,
    known: HashMap<Routine<'a>, RoutineId>,
    queue: Vec<(RoutineId, Routine<'a>)>,
}

impl<'a> Compiler<'a> {
    fn routine(&mut self, ty: TypeId, name: &'a str, is_map_entry: bool, state: State) -> RoutineId {
        let needs_name = !state.is_empty() && !matches!(self.selection.schema[ty].kind, Kind::Record(_));
        let routine = Routine { ty, name: if needs_name { name } else { "" }, is_map_entry, state };
        *self.known.entry(routine).or_insert_with_key(|routine| {
            let id = self.routines.len() as RoutineId;
            self.routines.push(Vec::new());
            self.queue.push((id, routine.clone()));
            id
        })
    }

    fn text(&self) -> Op {
        Op::Leaf(if self.check_text { Leaf::Text } else { Leaf::Bytes })
    }

    /// Pairs each of the selectors with a new label.
    fn labelled(
        &mut self,
        selectors: &[usize],
        name: &str,
        purpose: impl Fn((&Selection, usize)) -> Purpose,
    ) -> Vec<(usize, LabelId)> {
        let label = |selector_index: &usize| {
            let purpose = purpose((&self.selection, *selector_index));
            self.searches[*selector_index] |= !matches!(purpose, Purpose::Selected(_));
            self.labels.push(Label { name: name.to_owned(), purpose });
            (*selector_index, self.labels.len() as LabelId - 1)
        };
        selectors.iter().map(label).collect()
    }

    /// Appends the operations of a routine.
    fn contents(&mut self, ty: TypeId, name: &'a str, state: State, ops: &mut Vec<Op>) {
        let schema = self.selection.schema;
        let Kind::Record(fields) = &schema[ty].kind else { return self.value(ty, name, state, ops) };
        for field in fields {
            let (selecting, below) = self.selection.field(field, &state);
            for (selector_index, _) in &below {
                let waypoints = self.selection.waypoints(*selector_index, field, &state);
                if !waypoints.is_empty() {
                    let span = self.labelled(&[*selector_index], &field.name, |_| Purpose::Waypoint(waypoints.clone()));
                    around(&span, field.ty, ops, |_| {});
                }
            }
            let spans = self.labelled(&selecting, &field.name, |(selection, selector_index)| {
                Purpose::Selected(selection.counters(selector_index, field, &state))
            });
            around(&spans, field.ty, ops, |ops| self.value(field.ty, &field.name, below, ops));
        }
        for selector_index in self.selection.gains(&state) {
            if let Selector::Added { path, output } = &self.selection.selectors[selector_index].selector
                && let Some(ty) = output.resolve(&path.names()).last().map(|added| added[0].ty)
            {
                around(&self.labelled(&[selector_index], "", |_| Purpose::Selected(Vec::new())), ty, ops, |_| {});
            }
        }
    }

    fn value(&mut self, ty: TypeId, name: &'a str, mut state: State, ops: &mut Vec<Op>) {
        let schema = self.selection.schema;
        let selecting = self.selection.fieldless(ty, &mut state);
        if !selecting.is_empty() {
            let spans = self.labelled(&selecting, name, |_| Purpose::Selected(vec![0]));
            return around(&spans, ty, ops, |ops| self.value(ty, name, state, ops));
        }
        if let Some(index) =
            state.iter().position(|(selector_index, _)| self.starts_search(*selector_index, ty, &state))
        {
            return self.search(state[index].0, ty, name, state, ops);
        }
        let is_added = |(selector_index, _): &(usize, _)| {
            matches!(self.selection.selectors[*selector_index].selector, Selector::Added { .. })
        };
        let op = match &schema[ty].kind {
            Kind::Null => return,
            Kind::Boolean => Op::Leaf(Leaf::Boolean),
            Kind::Int => Op::Leaf(Leaf::Int),
            Kind::Long => Op::Leaf(Leaf::Long),
            Kind::Float => Op::Leaf(Leaf::Skip(4)),
            Kind::Double => Op::Leaf(Leaf::Skip(8)),
            Kind::Fixed(size) => Op::Leaf(Leaf::Skip(*size as u32)),
            Kind::Bytes => Op::Leaf(Leaf::Bytes),
            Kind::BareBytes => Op::Leaf(Leaf::Rest),
            Kind::String => self.text(),
            Kind::Enum(symbols) => Op::Leaf(Leaf::Enum(symbols.len() as u32)),
            Kind::Record(_) if schema[ty].is_empty && !state.iter().any(is_added) => {
                // Compiled for what the selectors match in it, but never run: it has no bytes, and
                // records of empty records can unfold without end.
                self.routine(ty, name, false, state);
                return;
            }
            Kind::Record(_) => Op::Call(self.routine(ty, name, false, state)),
            Kind::Union(branches) => match (&branches[..], schema.null_branch(ty)) {
                ([_, _], Some(null)) if state.is_empty() && self.is_unchecked_bytes(branches[1 - null]) => {
                    Op::Leaf(Leaf::OptionalBytes(null as u8))
                }
                _ => {
                    Op::Union(branches.iter().map(|branch| self.routine(*branch, name, false, state.clone())).collect())
                }
            },
            Kind::Array(item) | Kind::Map(item) => {
                let is_map = matches!(schema[ty].kind, Kind::Map(_));
                let state = if is_map { self.selection.values(*item, state) } else { self.selection.items(state) };
                let has_selectors = !state.is_empty();
                let routine = self.routine(*item, name, is_map, state);
                if schema[*item].is_empty && !is_map {
                    Op::EmptyBlocks
                } else {
                    Op::Blocks { item: routine, has_selectors }
                }
            }
        };
        ops.push(op);
    }

    /// Returns whether what a selector selects in a value of `ty` depends on names that only a datum shows.
    fn starts_search(&self, selector_index: usize, ty: TypeId, state: &State) -> bool {
        let matcher = self.selection.matcher(selector_index);
        let schema = matcher.schema;
        let open = open_in(state, selector_index);
        match &schema[ty].kind {
            _ if !matcher.has_paths(&open) => false,
            Kind::Map(value) => matcher.reads_keys(&open, *value),
            Kind::Null => false,
            // A value that turns out to be plain is hidden whole, which for a union may mean null.
            _ if matcher.selector.is_inverse() => !schema.holds_fields(ty),
            _ => schema[ty].is_text() || self.optional_text(ty).is_some(),
        }
    }

    /// Returns the index of the null branch, if `ty` is a union of null and a string that is not declared as JSON.
    fn optional_text(&self, ty: TypeId) -> Option<u8> {
        let schema = self.selection.schema;
        let Kind::Union(branches) = &schema[ty].kind else { return None };
        let null = schema.null_branch(ty)?;
        let other = &schema[*branches.get(1 - null.min(1))?];
        (branches.len() == 2 && other.is_text() && !other.is_json_text).then_some(null as u8)
    }

    /// Gives one selector a span to search at a value, and scans the value for the other selectors.
    fn search(&mut self, selector_index: usize, ty: TypeId, name: &'a str, mut state: State, ops: &mut Vec<Op>) {
        let own = &self.selection.schema[ty];
        let open = open_in(&state, selector_index);
        state.retain(|(other, _)| *other != selector_index);
        let span = self.labelled(&[selector_index], name, |_| Purpose::Searched(open.clone()));
        let is_inverse = self.selection.selectors[selector_index].selector.is_inverse();
        if is_inverse || own.is_json_text || matches!(own.kind, Kind::Map(_)) {
            return around(&span, ty, ops, |ops| self.value(ty, name, state, ops));
        }
        // `**` reaches every string, and few hold JSON.
        ops.push(Op::Text {
            selector_index: selector_index as u32,
            ty,
            label: span[0].1,
            null: self.optional_text(ty),
        });
        self.value(ty, name, state, ops);
    }

    fn is_unchecked_bytes(&self, ty: TypeId) -> bool {
        let kind = &self.selection.schema[ty].kind;
        matches!(kind, Kind::Bytes) || matches!(kind, Kind::String) && !self.check_text
    }
}

/// Encloses the operations that `inside` appends in a span of type `ty` for each of the selectors.
fn around(selectors: &[(usize, LabelId)], ty: TypeId, ops: &mut Vec<Op>, inside: impl FnOnce(&mut Vec<Op>)) {
    ops.extend(
        selectors.iter().map(|(selector_index, label)| Op::ValueSpan(*selector_index as u32, Some((ty, *label)))),
    );
    inside(ops);
    ops.extend(selectors.iter().map(|(selector_index, _)| Op::ValueSpan(*selector_index as u32, None)));
}

/// Saves a call for each small nested record that has no record of its own inside.
fn inline_flat_records(routines: Vec<Vec<Op>>) -> Vec<Vec<Op>> {
    let is_flat = |ops: &[Op]| ops.len() <= MAX_INLINED && !ops.iter().any(|op| matches!(op, Op::Call(_)));
    let inlined = |op: &Op| match op {
        Op::Call(callee) if is_flat(&routines[*callee as usize]) => routines[*callee as usize].clone(),
        other => vec![other.clone()],
    };
    routines.iter().map(|ops| ops.iter().flat_map(inlined).collect()).collect()
}

fn join_leaves(ops: Vec<Op>) -> Vec<Op> {
    let leaf = |op: &Op| if let Op::Leaf(leaf) = op { Some(*leaf) } else { None };
    let join = |run: &[Op]| {
        if leaf(&run[0]).is_some() { Op::Leaves(SkipRun::of(run.iter().filter_map(leaf))) } else { run[0].clone() }
    };
    ops.chunk_by(|one, next| leaf(one).and(leaf(next)).is_some()).map(join).collect()
}

fn inline_flat_items(routines: Vec<Vec<Op>>) -> Vec<Vec<Op>> {
    let inlined = |op: &Op| match op {
        Op::Blocks { item, has_selectors: false }
            if let [Op::Leaves(leaves)] = &routines[*item as usize][..]
                && leaves.len() <= MAX_INLINED =>
        {
            Op::LeafBlocks(leaves.clone())
        }
        other => other.clone(),
    };
    routines.iter().map(|ops| ops.iter().map(inlined).collect()).collect()
}

//! Binds the selectors to a schema: walks it once, to note in each what it matches.

use std::collections::{BTreeSet, HashSet};

use crate::schema::json::undeclared;
use crate::schema::model::{Field, FieldRole, Kind, Schema, TypeId};
use crate::schema::selection::{FieldSelector, Positions, Selection, Selector, State};

const MAX_LOCATIONS: usize = 100_000;

/// A selector, and the index of one of its paths.
pub type PathId = (usize, usize);

/// Returns the paths to gather evidence of. Those that are not optional, and that name no declared
/// field, must find a key wherever they enter free-form JSON. Those of an inverse selector decide whether it
/// takes a string for JSON text.
pub fn bind(schema: &Schema, selectors: &mut [FieldSelector]) -> Result<Vec<PathId>, String> {
    let mut awaited = BTreeSet::new();
    for (index, selector) in selectors.iter().enumerate() {
        if let Selector::Any { paths, optional: false, .. } = &selector.selector {
            awaited.extend((0..paths.len()).map(|path| (index, path)));
        }
    }
    let inverse = selectors.iter().enumerate().filter(|(_, selector)| selector.selector.is_inverse());
    let sparing: Vec<_> = inverse
        .flat_map(|(index, selector)| (0..selector.selector.paths().len()).map(move |path| (index, path)))
        .collect();
    let mut selection = Selection { schema, selectors };
    let mut seen = HashSet::new();
    let mut queue = vec![(schema.root, selection.start().1)];
    while let Some((ty, mut state)) = queue.pop() {
        selection.fieldless(ty, &mut state);
        if state.is_empty() || !seen.insert((ty, state.clone())) {
            continue;
        }
        if seen.len() > MAX_LOCATIONS {
            return Err(format!("the schema unfolds into over {MAX_LOCATIONS} parts"));
        }
        match &schema[ty].kind {
            Kind::Array(inner) | Kind::Map(inner) => queue.push((*inner, selection.items(state))),
            Kind::Union(branches) => queue.extend(branches.iter().map(|branch| (*branch, state.clone()))),
            Kind::Record(fields) => {
                for field in fields {
                    for (selector_index, positions) in &state {
                        let ended = selection.selectors[*selector_index]
                            .selector
                            .advance(positions, &field.name, &field.aliases)
                            .0;
                        awaited.retain(|(owner, path)| owner != selector_index || !ended.contains(path));
                    }
                    queue.push((field.ty, selection.field(field, &state).1));
                }
                by_undeclared_tags(&mut selection, ty, &state);
                if is_any(fields) {
                    let state = tags_only(&selection, &state);
                    queue.extend(schema.payloads.iter().map(|payload| (*payload, state.clone())));
                }
            }
            _ => {}
        }
    }
    awaited.extend(sparing);
    Ok(awaited.into_iter().collect())
}

/// Returns the selectors that select all the keys that a record does not declare, by the tags that those have.
pub fn by_undeclared_tags(selection: &mut Selection, record: TypeId, state: &State) -> Vec<usize> {
    let Some(others) = undeclared(&selection.schema[record]) else { return Vec::new() };
    let state = tags_only(selection, state);
    selection.field(others, &state).0
}

/// Returns the selectors that have tags, without their paths.
pub fn tags_only(selection: &Selection, state: &State) -> State {
    let with_tags =
        state.iter().filter(|(selector_index, _)| !selection.selectors[*selector_index].selector.tags().is_empty());
    with_tags.map(|(selector_index, _)| (*selector_index, Positions::new())).collect()
}

/// Returns whether these are the fields of a `google.protobuf.Any`.
pub fn is_any(fields: &[Field]) -> bool {
    fields.iter().any(|field| field.role == FieldRole::Payload)
}

//! A slot's state at a cut, in a container with an entry for each stateful node and one for the inputs.
//!
//! An entry is a version byte, and then each of the store's keys and values behind its length.

use std::collections::BTreeMap;

use super::container;
use crate::store::encoding::{CorruptState, Reader};
use crate::store::{self, Rows, Store};
use crate::topology::plan::Plan;
use crate::topology::state::position::Position;
use crate::wire::varint;

const VERSION: u8 = 1;

/// No node can have this name.
const INPUTS: &str = "(inputs)";

/// Well within the default limit of a record's size.
const CHUNK: usize = 512 << 10;

/// Returns the container in chunks, made as they are taken, so that the state is never in memory twice.
/// The error names a node with more state than an entry can hold.
///
/// It leaves out the position in the `shuffle` topic and the barrier, which mean nothing after a restore.
pub fn chunks<'s>(
    plan: &'s Plan,
    store: &'s Store,
    shuffle: &'s str,
) -> Result<impl Iterator<Item = Vec<u8>>, &'s str> {
    let mut prefixes = BTreeMap::from([(INPUTS, vec![vec![store::POSITION]])]);
    for node in &plan.stateful {
        prefixes.insert(&plan.config.nodes[node.node].name, store::node_prefixes(node.number).map(Vec::from).collect());
    }
    let fields = move |prefixes: Vec<Vec<u8>>| {
        let rows = prefixes.into_iter().flat_map(move |prefix| store.with_prefix(&prefix));
        rows.filter(move |(key, _)| Position::parse_key(key).is_none_or(|(topic, _)| topic != shuffle))
            .flat_map(|(key, value)| [key, value])
    };
    let mut entries = Vec::new();
    for (name, prefixes) in prefixes {
        let length: usize = fields(prefixes.clone()).map(|field| varint::size(field.len() as i64) + field.len()).sum();
        let head = [container::entry_header(name, 1 + length).ok_or(name)?, vec![VERSION]].concat();
        entries.push((head, fields(prefixes)));
    }
    let mut pending = container::header(entries.len());
    entries.reverse();
    Ok(std::iter::from_fn(move || {
        while let Some((head, fields)) = entries.last_mut().filter(|_| pending.len() < CHUNK) {
            pending.append(head);
            match fields.next() {
                Some(field) => varint::write_prefixed(&mut pending, &field),
                None => drop(entries.pop()),
            }
        }
        let rest = pending.split_off(pending.len().min(CHUNK));
        Some(std::mem::replace(&mut pending, rest)).filter(|chunk| !chunk.is_empty())
    }))
}

pub fn parse(bytes: &[u8]) -> Result<Rows, CorruptState> {
    let mut rows = Rows::new();
    for (_, state) in container::parse(bytes).ok_or(CorruptState)? {
        let mut reader = Reader(state.strip_prefix(&[VERSION]).ok_or(CorruptState)?);
        while !reader.0.is_empty() {
            rows.insert(reader.bytes()?.into(), reader.bytes()?.into());
        }
    }
    Ok(rows)
}

//! A slot's state at a cut, in a container with an entry for each stateful node and one for the inputs.
//!
//! An entry is a version byte, and then each of the store's keys and values behind its length. A node with more state
//! than an entry can hold has further ones, whose names end in `#` and a number.

use std::collections::{BTreeMap, VecDeque};

use super::container::{self, Piece};
use crate::store::encoding::{BoxedRow, CorruptState, take_rows};
use crate::store::{self, DiskError, Store, StoredRow};
use crate::topology::plan::Plan;
use crate::topology::state::position::Position;
use crate::wire::varint;

const VERSION: u8 = 1;

/// No node can have this name.
const INPUTS: &str = "(inputs)";

/// Well within the default limit of a record's size.
const CHUNK: usize = 512 << 10;

/// The most that a container's lengths can say.
const MAX_ENTRY: usize = i32::MAX as usize;

/// Returns the container in chunks, made as they are taken, so that the state need not be in memory. It reads all the
/// state first, to measure it. The chunks count only if the store passes its check after the last one.
///
/// It leaves out the position in the `shuffle` topic and the barrier, which mean nothing after a restore.
pub fn chunks<'s>(
    plan: &'s Plan,
    store: &'s Store,
    shuffle: &'s str,
) -> Result<impl Iterator<Item = Vec<u8>> + Send, DiskError> {
    chunks_with_entries_of(MAX_ENTRY, plan, store, shuffle)
}

pub fn chunks_with_entries_of<'s>(
    max_entry: usize,
    plan: &'s Plan,
    store: &'s Store,
    shuffle: &'s str,
) -> Result<impl Iterator<Item = Vec<u8>> + Send, DiskError> {
    let mut prefixes = BTreeMap::from([(INPUTS, vec![vec![store::POSITION]])]);
    for node in &plan.stateful {
        prefixes.insert(&plan.config.nodes[node.node].name, store::node_prefixes(node.number).map(Vec::from).collect());
    }
    let rows_of = move |prefixes: Vec<Vec<u8>>| {
        let rows = prefixes.into_iter().flat_map(move |prefix| store.with_prefix(&prefix));
        rows.filter(move |(key, _)| Position::parse_key(key).is_none_or(|(topic, _)| topic != shuffle))
    };
    // The header of each entry, and the number of its rows.
    let mut entries = VecDeque::new();
    for (name, prefixes) in &prefixes {
        for (index, (length, rows)) in measure(rows_of(prefixes.clone()), max_entry).into_iter().enumerate() {
            let name = if index == 0 { (*name).to_owned() } else { format!("{name}#{index:06}") };
            entries.push_back((
                [container::entry_header(&name, length).unwrap_or_default(), vec![VERSION]].concat(),
                rows,
            ));
        }
    }
    store.check()?;
    let mut rows = prefixes.into_values().flat_map(rows_of);
    let mut pending = container::header(entries.len());
    Ok(std::iter::from_fn(move || {
        while let Some((head, left)) = entries.front_mut().filter(|_| pending.len() < CHUNK) {
            pending.append(head);
            match (*left > 0).then(|| rows.next()).flatten() {
                Some((key, value)) => {
                    varint::write_prefixed(&mut pending, &key);
                    varint::write_prefixed(&mut pending, &value);
                    *left -= 1;
                }
                None => drop(entries.pop_front()),
            }
        }
        let rest = pending.split_off(pending.len().min(CHUNK));
        Some(std::mem::replace(&mut pending, rest)).filter(|chunk| !chunk.is_empty())
    }))
}

/// Divides rows among entries, and returns the length of each and the number of its rows.
fn measure<'s>(rows: impl Iterator<Item = StoredRow<'s>>, max_entry: usize) -> Vec<(usize, usize)> {
    let empty = size_of_val(&VERSION);
    let mut entries = vec![(empty, 0)];
    for (key, value) in rows {
        let size = varint::size(key.len() as i64) + key.len() + varint::size(value.len() as i64) + value.len();
        match entries.last_mut().filter(|(length, _)| length + size <= max_entry) {
            Some((length, count)) => (*length, *count) = (*length + size, *count + 1),
            None => entries.push((empty + size, 1)),
        }
    }
    entries
}

/// Reads a snapshot chunk by chunk.
#[derive(Default)]
pub struct Parser {
    container: container::Parser,
    /// What has come of the container's next header.
    unparsed: Vec<u8>,
    /// What has come of the next row.
    row: Vec<u8>,
    is_version_due: bool,
}

impl Parser {
    /// Returns the rows that this chunk completes.
    pub fn push(&mut self, chunk: &[u8]) -> Result<Vec<BoxedRow>, CorruptState> {
        self.unparsed.extend_from_slice(chunk);
        let mut rest = &self.unparsed[..];
        let mut rows = Vec::new();
        while let Some(piece) = self.container.next(&mut rest)? {
            match piece {
                Piece::Entry(_) if self.is_version_due || !self.row.is_empty() => return Err(CorruptState),
                Piece::Entry(_) => self.is_version_due = true,
                Piece::State(mut state) => {
                    if std::mem::take(&mut self.is_version_due) {
                        state = state.strip_prefix(&[VERSION]).ok_or(CorruptState)?;
                    }
                    self.row.extend_from_slice(state);
                    take_rows(&mut self.row, &mut rows);
                }
            }
        }
        self.unparsed = rest.to_vec();
        Ok(rows)
    }

    pub fn is_finished(&self) -> bool {
        self.container.is_finished() && !self.is_version_due && self.row.is_empty()
    }
}

/// Reads a whole snapshot, in chunks so small that they split every header.
#[cfg(test)]
pub fn parse(bytes: &[u8]) -> Result<store::Rows, CorruptState> {
    let mut parser = Parser::default();
    let mut rows = store::Rows::new();
    for chunk in bytes.chunks(3) {
        rows.extend(parser.push(chunk)?);
    }
    parser.is_finished().then_some(rows).ok_or(CorruptState)
}

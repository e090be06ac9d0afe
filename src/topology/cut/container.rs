//! krabka's snapshot container: a version, a count, and entries in the order of their names' bytes.

use crate::store::encoding::CorruptState;

const VERSION: i32 = 1;

/// Returns the header of a container with this many entries.
pub fn header(entries: usize) -> Vec<u8> {
    [VERSION, entries as i32].map(i32::to_be_bytes).concat()
}

/// Returns the header of an entry, or `None` if the `length` of its state is 2 GiB or more.
pub fn entry_header(name: &str, length: usize) -> Option<Vec<u8>> {
    let length = i32::try_from(length).ok()?;
    Some([&(name.len() as i32).to_be_bytes(), name.as_bytes(), &length.to_be_bytes()].concat())
}

/// Reads a container that comes in chunks.
#[derive(Default)]
pub struct Parser {
    /// How many entries have yet to begin, once the container's header has been read.
    entries_left: Option<usize>,
    state_left: usize,
}

pub enum Piece<'a> {
    /// The start of the entry with this name.
    Entry(#[cfg_attr(not(test), expect(dead_code))] &'a str),
    /// The next bytes of that entry's state.
    State(&'a [u8]),
}

impl Parser {
    /// Takes the next piece off `bytes`. Returns `None` if it needs more of them.
    pub fn next<'a>(&mut self, bytes: &mut &'a [u8]) -> Result<Option<Piece<'a>>, CorruptState> {
        if self.entries_left.is_none() {
            let Some(header) = bytes.split_off(..8) else { return Ok(None) };
            self.entries_left = length(&mut header.strip_prefix(&VERSION.to_be_bytes()).ok_or(CorruptState)?)?;
        }
        if bytes.is_empty() {
            return Ok(None);
        }
        if self.state_left > 0 {
            let state = bytes.split_off(..self.state_left.min(bytes.len())).unwrap_or_default();
            self.state_left -= state.len();
            return Ok(Some(Piece::State(state)));
        }
        let entries_left = self.entries_left.and_then(|count| count.checked_sub(1)).ok_or(CorruptState)?;
        let mut rest = *bytes;
        let Some(name) = length(&mut rest)?.and_then(|length| rest.split_off(..length)) else { return Ok(None) };
        let Some(state_length) = length(&mut rest)? else { return Ok(None) };
        (*bytes, self.entries_left, self.state_left) = (rest, Some(entries_left), state_length);
        Ok(Some(Piece::Entry(str::from_utf8(name).map_err(|_| CorruptState)?)))
    }

    pub fn is_finished(&self) -> bool {
        self.entries_left == Some(0) && self.state_left == 0
    }
}

fn length(bytes: &mut &[u8]) -> Result<Option<usize>, CorruptState> {
    let Some((length, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    *bytes = rest;
    usize::try_from(i32::from_be_bytes(*length)).map(Some).map_err(|_| CorruptState)
}

/// Returns each entry's name and state, or `None` if the container is malformed.
#[cfg(test)]
pub fn parse(mut bytes: &[u8]) -> Option<Vec<(&str, &[u8])>> {
    let mut parser = Parser::default();
    let mut entries = Vec::new();
    while let Some(piece) = parser.next(&mut bytes).ok()? {
        match piece {
            Piece::Entry(name) => entries.push((name, &[][..])),
            Piece::State(state) => entries.last_mut()?.1 = state,
        }
    }
    parser.is_finished().then_some(entries)
}

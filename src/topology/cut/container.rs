//! krabka's snapshot container: a version, a count, and entries in the order of their names' bytes.

use crate::wire::reader::Reader;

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

/// Returns each entry's name and state, or `None` if the container is malformed.
pub fn parse(bytes: &[u8]) -> Option<Vec<(&str, &[u8])>> {
    let mut reader = Reader::new(bytes.strip_prefix(&VERSION.to_be_bytes())?, false);
    let count = reader.length().ok()??;
    let mut field = || reader.nullable_bytes().ok()?;
    let entries = (0..count).map(|_| Some((str::from_utf8(field()?).ok()?, field()?))).collect::<Option<_>>()?;
    (reader.remaining() == 0).then_some(entries)
}

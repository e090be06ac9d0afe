//! A value in a table: the length of the headers that name its schema, those headers, and the value itself.

use crate::framing::Framing;
use crate::table::Value;
use crate::wire::record::{Headers, Record};

/// Returns what a table keeps of a record, which is nothing for a tombstone.
pub fn encode(framing: Framing, record: &Record) -> Option<Value> {
    let value = record.value?;
    let naming = record.headers.iter().filter(|(name, _)| framing.names_schema(name));
    let mut headers = Vec::new();
    if naming.clone().next().is_some() {
        Headers::encode(naming, &mut headers);
    }
    Some([&(headers.len() as u32).to_le_bytes()[..], &headers, value].concat().into())
}

pub fn decode(stored: &[u8]) -> Record<'_> {
    let (length, rest) = stored.split_first_chunk().expect("a stored value starts with a length");
    let (headers, value) = rest.split_at(u32::from_le_bytes(*length) as usize);
    Record { value: Some(value), headers: Headers::parse(headers).unwrap_or_default(), ..Record::default() }
}

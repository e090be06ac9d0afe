//! Rows that have one schema.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::framing::Indexes;
use crate::schema::{Registered, SchemaRef};

/// Rows of one schema and, in Protobuf, of one message.
pub struct Group {
    pub named: SchemaRef,
    pub writer: Arc<Registered>,
    pub indexes: Indexes,
    /// The other messages that these values may be. A key never has any.
    pub candidates: Vec<Candidate>,
    pub rows: Vec<u32>,
}

/// Another Protobuf message that a group's values may be.
pub struct Candidate {
    pub indexes: Indexes,
    /// It lacks some of their fields, and the group's own message has them all.
    pub is_partial: bool,
}

pub type Sorted<K> = SmallVec<[(K, Vec<u32>); 1]>;

/// Sorts rows by a key, and leaves out those that have none. It is quick where a row has the key of the one before.
#[inline]
pub fn sort<K: Eq + Hash + Clone>(rows: &[u32], mut key_of: impl FnMut(u32) -> Option<K>) -> Sorted<K> {
    let mut groups: Sorted<K> = Sorted::new();
    let mut later = HashMap::new();
    let mut current = 0;
    for row in rows {
        let Some(key) = key_of(*row) else { continue };
        match groups.first() {
            None => groups.push((key, Vec::with_capacity(rows.len()))),
            _ if groups[current].0 == key => {}
            Some((first, _)) if *first == key => current = 0,
            _ => {
                current = *later.entry(key.clone()).or_insert_with(|| {
                    groups.push((key, Vec::new()));
                    groups.len() - 1
                });
            }
        }
        groups[current].1.push(*row);
    }
    groups
}

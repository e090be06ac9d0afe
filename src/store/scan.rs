//! Merges a store's rows in memory with those on disk.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::iter::Peekable;

use super::tree::OwnedRow;

pub type Rows = BTreeMap<Box<[u8]>, Box<[u8]>>;

/// A key and its value, as a scan gives them.
pub type StoredRow<'s> = (Cow<'s, [u8]>, Cow<'s, [u8]>);

/// Both sides are sorted, and no key is on both.
pub struct Scan<'s, M: Iterator> {
    pub memory: Peekable<M>,
    pub disk: Option<Peekable<Box<dyn Iterator<Item = OwnedRow> + Send + 's>>>,
}

impl<'s, M: Iterator<Item = (&'s [u8], &'s [u8])>> Iterator for Scan<'s, M> {
    type Item = StoredRow<'s>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if let Some(disk) = &mut self.disk
            && let Some((key, value)) = disk.next_if(|(key, _)| self.memory.peek().is_none_or(|(own, _)| **key < **own))
        {
            return Some((Cow::Owned(key), Cow::Owned(value)));
        }
        self.memory.next().map(|(key, value)| (Cow::Borrowed(key), Cow::Borrowed(value)))
    }
}

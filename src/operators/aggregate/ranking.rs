//! The aggregates that give the first values in some order, such as `max_by`, `first_value` and `array_agg`.
//!
//! An item is a sort key, the encoded value, and the sort key's length in four bytes. Items sort as their sort keys do.

use super::basic::Overflow;
use crate::operators::api::{NULL, PRESENT};
use crate::operators::state::{Argument, Direction, Scalar, write_sort_key};
use crate::store::Store;
use crate::store::encoding::{CorruptState, Reader};
use crate::wire::varint;

/// The most bytes of a list. It must fit a record of the changelog, with the group's other aggregates.
const MAX_BYTES: usize = 4 << 20;

#[derive(Debug, Clone)]
pub struct Ranking {
    /// The terms of the order: a column of the call, or else the event time, and its direction.
    pub order: Vec<(Option<usize>, Direction)>,
    /// Whether a row goes before the earlier ones that the order does not tell from it.
    pub prefers_later: bool,
    /// Whether equal items count once.
    pub is_distinct: bool,
    pub extent: Extent,
}

/// How many values a result has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    One,
    /// A list of the first so many.
    First(usize),
    /// A list of all. More than so many overflow.
    All(usize),
}

/// The first items so far, where none can be withdrawn.
#[derive(Debug, Clone, Default)]
pub struct Leaders {
    items: Vec<Vec<u8>>,
    bytes: usize,
    has_overflowed: bool,
}

fn split(item: &[u8]) -> (&[u8], &[u8]) {
    let parts =
        item.split_last_chunk().and_then(|(both, length)| both.split_at_checked(u32::from_be_bytes(*length) as usize));
    parts.unwrap_or((&[], &[NULL]))
}

impl Ranking {
    /// Returns the ranking that gives the least or the greatest value of the call's first column.
    pub fn extreme(direction: Direction) -> Self {
        Self { order: vec![(Some(0), direction)], prefers_later: false, is_distinct: false, extent: Extent::One }
    }

    fn limit(&self) -> usize {
        match self.extent {
            Extent::One => 1,
            Extent::First(limit) | Extent::All(limit) => limit,
        }
    }

    /// Replaces `item` with that of the row at `index`. `terms` has an argument for each term of the order with a column.
    pub fn make_item(&self, terms: &[Argument], index: usize, time: i64, value: &[u8], item: &mut Vec<u8>) {
        item.clear();
        let mut terms = terms.iter();
        for (column, direction) in &self.order {
            let term =
                if column.is_some() { terms.next().and_then(|term| term.get(index)) } else { Some(Scalar::Long(time)) };
            write_sort_key(term, *direction, item);
        }
        let length = item.len() as u32;
        item.extend_from_slice(value);
        item.extend(length.to_be_bytes());
    }

    /// Adds the item of a later row, and returns how many bytes the leaders have grown by.
    pub fn add(&self, leaders: &mut Leaders, item: &[u8]) -> usize {
        let key = split(item).0;
        let is_ahead = |other: &Vec<u8>| if self.prefers_later { split(other).0 < key } else { split(other).0 <= key };
        let place = leaders.items.partition_point(is_ahead);
        if self.is_distinct && place > 0 && split(&leaders.items[place - 1]).0 == key {
            return 0;
        }
        let before = leaders.bytes;
        leaders.has_overflowed |= leaders.items.len() >= self.limit() && matches!(self.extent, Extent::All(_));
        if place < self.limit() {
            leaders.items.insert(place, item.to_vec());
            leaders.bytes += item.len();
        }
        while leaders.items.len() > self.limit() || leaders.bytes > MAX_BYTES && leaders.items.len() > 1 {
            leaders.has_overflowed |= leaders.items.len() <= self.limit();
            leaders.bytes -= leaders.items.pop().map_or(0, |last| last.len());
        }
        leaders.bytes.saturating_sub(before)
    }

    pub fn merge(&self, leaders: &mut Leaders, later: Leaders) {
        leaders.has_overflowed |= later.has_overflowed;
        for item in &later.items {
            self.add(leaders, item);
        }
    }

    /// Returns the leaders among the items under a prefix, each of which maps to the number of its copies.
    pub fn stored_leaders(&self, store: &Store, prefix: &[u8]) -> Result<Leaders, CorruptState> {
        let wanted = self.limit() + usize::from(matches!(self.extent, Extent::All(_)));
        let mut leaders = Leaders::default();
        for (key, copies) in store.with_prefix(prefix).take(wanted) {
            for _ in 0..Reader(&copies).long()?.min(wanted as i64) {
                self.add(&mut leaders, &key[prefix.len()..]);
            }
        }
        Ok(leaders)
    }

    /// Appends the result as a nullable Avro value. If that overflows, it appends null.
    pub fn write_result(&self, leaders: &Leaders, out: &mut Vec<u8>) -> Result<(), Overflow> {
        match &leaders.items[..] {
            _ if leaders.has_overflowed => {
                out.push(NULL);
                return Err(Overflow);
            }
            [] => out.push(NULL),
            [first, ..] if self.extent == Extent::One => out.extend_from_slice(split(first).1),
            items => {
                out.push(PRESENT);
                varint::write(out, items.len() as i64);
                items.iter().for_each(|item| out.extend_from_slice(split(item).1));
                out.push(0);
            }
        }
        Ok(())
    }
}

impl Leaders {
    /// Appends whether they have overflowed, the number of items, and each item behind its length.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.push(self.has_overflowed.into());
        varint::write(out, self.items.len() as i64);
        for item in &self.items {
            varint::write_prefixed(out, item);
        }
    }

    pub fn read(reader: &mut Reader) -> Result<Self, CorruptState> {
        let has_overflowed = reader.fixed()? != [0];
        let items: Vec<_> = (0..reader.long()?).map(|_| reader.bytes().map(Vec::from)).collect::<Result<_, _>>()?;
        Ok(Self { bytes: items.iter().map(Vec::len).sum(), items, has_overflowed })
    }
}

//! Reads values into Arrow arrays.

use std::fmt::Write;

use arrow::array::StringBuilder;

use super::column::{Column, Values};
use super::found::{Found, Places, ROOT, Standing, is_listed};
use super::route::Hop;
use super::wire::take_packed;
use super::{Decoded, Fault};
use crate::schema::protobuf::declared::{FieldType, Label, Member, Message, Role};
use crate::schema::protobuf::scalar::{self, Wire, read_number};

pub const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// The member at the end of a path, and its live occurrences. `None` inside a message that is null.
#[inline]
pub fn locate<'a>(found: &mut Found<'a>, path: &[Hop], depth: u32) -> Decoded<Option<(&'a Member, Places)>> {
    let (mut reached, mut live) = (None::<&Member>, ROOT);
    for (level, (message, index)) in path.iter().enumerate() {
        if live.is_empty() && reached.is_some_and(|parent| parent.label == Label::Optional) {
            return Ok(None);
        }
        let message = &found.declarations.messages[*message];
        let member = &message.members[*index];
        let matters =
            |other: usize| other == *index || member.oneof.is_some() && message.members[other].oneof == member.oneof;
        let mut gathered =
            found.gather(message, live, depth.saturating_sub(level as u32), |other| other.is_some_and(matters))?;
        (reached, live) = (Some(member), found.take(&mut gathered, *index).live);
    }
    Ok(reached.map(|member| (member, live)))
}

/// Each read adds one row to its column, whatever is wrong with the value, so that all children
/// keep their lengths. Once room has run out, the column is of no use.
pub struct Reader<'a> {
    pub found: Found<'a>,
    pub fault: Option<Fault>,
    room: usize,
    /// A map's keys, each with the place of its entry.
    keys: Vec<((i64, &'a [u8]), usize)>,
}

impl<'a> Reader<'a> {
    pub fn new(found: Found<'a>, room: usize) -> Self {
        Self { found, fault: None, room, keys: Vec::new() }
    }

    pub fn whole(&mut self, root: &'a Message, depth: u32, into: &mut Column) {
        self.spend(into.row_cost);
        self.record(root, ROOT, depth, into);
    }

    #[inline]
    pub fn column(&mut self, path: &[Hop], depth: u32, into: &mut Column) {
        self.spend(into.row_cost);
        if let [(message, index)] = *path
            && let member = &self.found.declarations.messages[message].members[index]
            && !member.is_repeated()
            && !member.is_message()
            && let Some(span) = self.found.only(member, depth)
        {
            return self.scalar(member, span.payload(self.found.datum), into);
        }
        let located = locate(&mut self.found, path, depth);
        match self.noting(located).flatten() {
            Some((member, live)) => self.member(member, live, depth.saturating_sub(path.len() as u32), into),
            None => into.push_null(),
        }
    }

    #[inline]
    fn noting<T>(&mut self, result: Decoded<T>) -> Option<T> {
        if let Err(fault) = result
            && (self.fault.is_none() || fault == Fault::OutOfMemory)
        {
            self.fault = Some(fault);
        }
        result.ok()
    }

    #[inline]
    fn spend(&mut self, bytes: usize) -> bool {
        let left = self.noting(self.room.checked_sub(bytes).ok_or(Fault::OutOfMemory));
        self.room = left.unwrap_or(0);
        left.is_some()
    }

    /// A message that is malformed reads as an empty one.
    fn gather(&mut self, message: &Message, pieces: Places, depth: u32) -> Places {
        let first = self.found.stack.len();
        let gathered = self.found.gather(message, pieces, depth, |index| index.is_some());
        self.noting(gathered).unwrap_or(first..first)
    }

    /// `depth` is that of the member's own message, if it has one.
    #[inline]
    fn member(&mut self, member: &'a Member, live: Places, depth: u32, into: &mut Column) {
        if member.is_repeated() {
            self.repeated(member, live, depth, into);
        } else if !member.is_message() {
            match self.found.last_payload(member, &live) {
                Some(payload) => self.scalar(member, payload, into),
                None => into.push_null(),
            }
        } else if live.is_empty() && member.label == Label::Optional {
            into.push_null();
        } else {
            self.message(member, live, depth, into);
        }
    }

    #[inline]
    fn scalar(&mut self, member: &Member, payload: &[u8], into: &mut Column) {
        match &mut into.values {
            Values::Text(builder) => self.text(member, payload, builder),
            Values::Binary(builder) => builder.append_value(if self.spend(payload.len()) { payload } else { &[] }),
            _ => into.push_number(read_number(member.ty, payload)),
        }
    }

    /// A string, an enum or a map's key.
    fn text(&mut self, member: &Member, payload: &[u8], into: &mut StringBuilder) {
        const MOST_DIGITS: usize = 20;
        let number = || read_number(member.ty, payload);
        let text = match member.ty {
            FieldType::String => self.noting(str::from_utf8(payload).map_err(|_| Fault::NotUtf8)).or(Some("")),
            FieldType::Enum => self.found.declarations.enums[member.target].symbol(number() as i32),
            FieldType::Bool => Some(if number() == 0 { "false" } else { "true" }),
            _ => None,
        };
        let has_room = self.spend(text.map_or(MOST_DIGITS, str::len));
        if text.is_none() {
            let is_unsigned = matches!(member.ty, FieldType::Uint64 | FieldType::Fixed64);
            write!(into, "{}", if is_unsigned { i128::from(number() as u64) } else { number().into() }).ok();
        }
        into.append_value(text.filter(|_| has_room).unwrap_or_default());
    }

    fn message(&mut self, member: &Member, pieces: Places, depth: u32, into: &mut Column) {
        let message = &self.found.declarations.messages[member.target];
        if member.role == Role::Record {
            return self.record(message, pieces, depth, into);
        }
        let mut rest = self.gather(message, pieces, depth);
        let first = rest.start;
        if member.role == Role::Timestamp {
            let [seconds, nanos] = [0, 1].map(|index| {
                let (member, live) = (&message.members[index], self.found.take(&mut rest, index).live);
                self.found.last_payload(member, &live).map_or(0, |payload| read_number(member.ty, payload))
            });
            let total = i128::from(seconds) * i128::from(NANOS_PER_SECOND) + i128::from(nanos);
            let total = i64::try_from(total.div_euclid(super::nanos_per_tick(&into.data_type).unwrap_or(1).into()));
            let total = total.ok().filter(|_| (0..NANOS_PER_SECOND).contains(&nanos));
            into.push_number(self.noting(total.ok_or(Fault::Timestamp)).unwrap_or(0));
        } else {
            let live = self.found.take(&mut rest, 0).live;
            self.member(&message.members[0], live, depth.saturating_sub(1), into);
        }
        self.found.stack.truncate(first);
    }

    fn record(&mut self, message: &'a Message, pieces: Places, depth: u32, into: &mut Column) {
        // Arrow has no type for a message inside itself.
        let Values::Struct(columns) = &mut into.values else { return into.push_null() };
        let mut rest = self.gather(message, pieces, depth);
        let first = rest.start;
        for (index, (member, column)) in message.members.iter().zip(columns).enumerate() {
            let live = self.found.take(&mut rest, index).live;
            self.member(member, live, depth.saturating_sub(1), column);
        }
        self.found.stack.truncate(first);
        into.validity.append_non_null();
    }

    fn repeated(&mut self, member: &'a Member, live: Places, depth: u32, into: &mut Column) {
        let Values::Repeated { ends, keys, items } = &mut into.values else { return into.push_null() };
        let count = match keys {
            Some(keys) => self.entries(&self.found.declarations.messages[member.target], live, depth, keys, items),
            None => live.map(|place| self.items(member, place, depth, items)).sum(),
        };
        ends.push(ends[ends.len() - 1] + count);
        into.validity.append_non_null();
    }

    /// Reads one occurrence of a list, and says how many items it has.
    fn items(&mut self, member: &Member, place: usize, depth: u32, into: &mut Column) -> i32 {
        let mut payload = self.found.payload(place);
        if self.found.stack[place].span.wire != Wire::Delimited || !scalar::is_packable(member.ty) {
            match self.spend(into.row_cost) {
                false => return 0,
                true if member.is_message() => self.message(member, place..place + 1, depth, into),
                true => self.scalar(member, payload, into),
            }
            return 1;
        }
        let mut count = 0;
        while !payload.is_empty()
            && let Some(value) = self.noting(take_packed(&mut payload, scalar::wire(member.ty)))
        {
            if is_listed(self.found.declarations, member, value) && self.spend(into.row_cost) {
                self.scalar(member, value, into);
                count += 1;
            }
        }
        count
    }

    /// Reads a map, and says how many entries it has.
    fn entries(
        &mut self,
        entry: &'a Message,
        live: Places,
        depth: u32,
        keys: &mut StringBuilder,
        values: &mut Column,
    ) -> i32 {
        let ([key, value], first, mut count) = ([0, 1].map(|index| &entry.members[index]), self.found.stack.len(), 0);
        if live.len() > 1 || value.ty == FieldType::Enum {
            self.mark_dead_entries(entry, live.clone(), depth);
        }
        for place in live {
            if self.found.stack[place].standing == Standing::Live && self.spend(size_of::<i32>() + values.row_cost) {
                let mut rest = self.gather(entry, place..place + 1, depth);
                let [key_places, value_places] = [0, 1].map(|index| self.found.take(&mut rest, index).live);
                self.text(key, self.found.last_payload(key, &key_places).unwrap_or_default(), keys);
                self.member(value, value_places, depth.saturating_sub(1), values);
                self.found.stack.truncate(first);
                count += 1;
            }
        }
        count
    }

    /// The last entry with a key wins. One with a number that its closed enum lacks is an unknown field.
    fn mark_dead_entries(&mut self, entry: &'a Message, live: Places, depth: u32) {
        let (key, first) = (&entry.members[0], self.found.stack.len());
        self.keys.clear();
        for place in live {
            let mut rest = self.gather(entry, place..place + 1, depth);
            let [keys, values] = [0, 1].map(|index| self.found.take(&mut rest, index));
            let payload = self.found.last_payload(key, &keys.live).unwrap_or_default();
            let is_unlisted = entry.members[1].ty == FieldType::Enum
                && values.live.is_empty()
                && self.found.stack[values.dead].iter().any(|value| value.span.wire == Wire::Varint);
            if is_unlisted {
                self.found.stack[place].standing = Standing::Unknown;
            } else {
                let key =
                    if key.ty == FieldType::String { (0, payload) } else { (read_number(key.ty, payload), &[][..]) };
                self.keys.push((key, place));
            }
            self.found.stack.truncate(first);
        }
        self.keys.sort_unstable();
        for pair in self.keys.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
            self.found.stack[pair[0].1].standing = Standing::Displaced;
        }
    }
}

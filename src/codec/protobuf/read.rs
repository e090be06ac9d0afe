//! Reads values into Arrow arrays.

use std::fmt::Write;

use arrow::array::StringBuilder;
use arrow::datatypes::DataType;

use super::error::{Decoded, ProtobufError};
use super::field_table::Hop;
use super::occurrences::{Liveness, Occurrences, ROOT, StackRange, is_listed};
use super::wire::take_packed;
use crate::codec::common::builder::{ColumnBuilder, Values};
use crate::codec::common::time::{NANOS_PER_SECOND, ticks_per_second};
use crate::codec::json::instant_text;
use crate::schema::protobuf::declared::{FieldType, Label, Member, Message, Role};
use crate::schema::protobuf::scalar::{self, WireType, read_number};

/// Returns the member at the end of a path and its live occurrences, or `None` inside a message that is null.
#[inline]
pub fn locate<'a>(
    occurrences: &mut Occurrences<'a>,
    path: &[Hop],
    depth: u32,
) -> Decoded<Option<(&'a Member, StackRange)>> {
    let mut reached = None::<&Member>;
    let mut live = ROOT;
    for (level, (message, index)) in path.iter().enumerate() {
        if live.is_empty() && reached.is_some_and(|parent| parent.label == Label::Optional) {
            return Ok(None);
        }
        let message = &occurrences.declarations.messages[*message];
        let member = &message.members[*index];
        let matters =
            |other: usize| other == *index || member.oneof.is_some() && message.members[other].oneof == member.oneof;
        let mut gathered = occurrences
            .gather(message, live, depth.saturating_sub(level as u32), |other| other.is_some_and(matters))?;
        reached = Some(member);
        live = occurrences.take(&mut gathered, *index).live;
    }
    Ok(reached.map(|member| (member, live)))
}

/// Reads occurrences into columns. Each read adds one row, whatever is wrong with the value, so that all children keep
/// their lengths. Once the budget has run out, the column is of no use.
pub struct Reader<'a> {
    pub occurrences: Occurrences<'a>,
    pub error: Option<ProtobufError>,
    budget: usize,
    /// A map's keys, each with the stack index of its entry.
    keys: Vec<((i64, &'a [u8]), usize)>,
}

impl<'a> Reader<'a> {
    pub fn new(occurrences: Occurrences<'a>, budget: usize) -> Self {
        Self { occurrences, error: None, budget, keys: Vec::new() }
    }

    pub fn whole(&mut self, root: &'a Message, depth: u32, into: &mut ColumnBuilder) {
        self.spend(into.row_cost);
        self.record(root, ROOT, depth, into);
    }

    #[inline]
    pub fn column(&mut self, path: &[Hop], depth: u32, into: &mut ColumnBuilder) {
        self.spend(into.row_cost);
        if let [(message, index)] = *path
            && let member = &self.occurrences.declarations.messages[message].members[index]
            && !member.is_repeated()
            && !member.is_message()
            && let Some(span) = self.occurrences.only(member, depth)
        {
            return self.scalar(member, span.payload(self.occurrences.datum), into);
        }
        let located = locate(&mut self.occurrences, path, depth);
        match self.note_error(located).flatten() {
            Some((member, live)) => self.member(member, live, depth.saturating_sub(path.len() as u32), into),
            None => into.append_null(),
        }
    }

    #[inline]
    pub(super) fn note_error<T>(&mut self, result: Decoded<T>) -> Option<T> {
        if let Err(error) = result
            && (self.error.is_none() || error == ProtobufError::OutOfMemory)
        {
            self.error = Some(error);
        }
        result.ok()
    }

    #[inline]
    fn spend(&mut self, bytes: usize) -> bool {
        let left = self.note_error(self.budget.checked_sub(bytes).ok_or(ProtobufError::OutOfMemory));
        self.budget = left.unwrap_or(0);
        left.is_some()
    }

    /// Gathers the declared fields of a message. A message that is malformed reads as an empty one.
    pub(super) fn gather(&mut self, message: &Message, pieces: StackRange, depth: u32) -> StackRange {
        let first = self.occurrences.stack.len();
        let gathered = self.occurrences.gather(message, pieces, depth, |index| index.is_some());
        self.note_error(gathered).unwrap_or(first..first)
    }

    /// Reads the value of a member. `depth` is that of the member's own message, if it has one.
    #[inline]
    fn member(&mut self, member: &'a Member, live: StackRange, depth: u32, into: &mut ColumnBuilder) {
        if member.is_repeated() {
            self.repeated(member, live, depth, into);
        } else if !member.is_message() {
            match self.occurrences.last_payload(member, &live) {
                Some(payload) => self.scalar(member, payload, into),
                None => into.append_null(),
            }
        } else if live.is_empty() && member.label == Label::Optional {
            into.append_null();
        } else {
            self.message(member, live, depth, into);
        }
    }

    #[inline]
    fn scalar(&mut self, member: &Member, payload: &[u8], into: &mut ColumnBuilder) {
        match &mut into.values {
            Values::Text(builder) => self.text(member, payload, builder),
            Values::Binary(builder) => builder.append_value(if self.spend(payload.len()) { payload } else { &[] }),
            _ => into.append_number(read_number(member.ty, payload)),
        }
    }

    /// Reads a string, an enum or a map's key as text.
    fn text(&mut self, member: &Member, payload: &[u8], into: &mut StringBuilder) {
        const MAX_DIGITS: usize = 20;
        let number = || read_number(member.ty, payload);
        let text = match member.ty {
            FieldType::String => {
                self.note_error(str::from_utf8(payload).map_err(|_| ProtobufError::NotUtf8)).or(Some(""))
            }
            FieldType::Enum => self.occurrences.declarations.enums[member.target].symbol(number() as i32),
            FieldType::Bool => Some(if number() == 0 { "false" } else { "true" }),
            _ => None,
        };
        let fits = self.spend(text.map_or(MAX_DIGITS, str::len));
        if text.is_none() {
            let is_unsigned = matches!(member.ty, FieldType::Uint64 | FieldType::Fixed64);
            write!(into, "{}", if is_unsigned { i128::from(number() as u64) } else { number().into() }).ok();
        }
        into.append_value(text.filter(|_| fits).unwrap_or_default());
    }

    fn message(&mut self, member: &Member, pieces: StackRange, depth: u32, into: &mut ColumnBuilder) {
        let message = &self.occurrences.declarations.messages[member.target];
        if member.role == Role::Record {
            return self.record(message, pieces, depth, into);
        }
        let mut rest = self.gather(message, pieces, depth);
        let first = rest.start;
        if member.role == Role::Timestamp {
            let [seconds, nanos] = [0, 1].map(|index| {
                let member = &message.members[index];
                let live = self.occurrences.take(&mut rest, index).live;
                self.occurrences.last_payload(member, &live).map_or(0, |payload| read_number(member.ty, payload))
            });
            self.timestamp(seconds, nanos, into);
        } else {
            let live = self.occurrences.take(&mut rest, 0).live;
            self.member(&message.members[0], live, depth.saturating_sub(1), into);
        }
        self.occurrences.stack.truncate(first);
    }

    /// Reads a timestamp in the column's unit, or as text.
    fn timestamp(&mut self, seconds: i64, nanos: i64, into: &mut ColumnBuilder) {
        let nanos = Some(nanos).filter(|nanos| (0..NANOS_PER_SECOND).contains(nanos));
        if let Values::Text(builder) = &mut into.values {
            let text = nanos.and_then(|nanos| instant_text(seconds, nanos)).ok_or(ProtobufError::Timestamp);
            return builder.append_option(self.note_error(text).filter(|text| self.spend(text.len())));
        }
        let per_second = match &into.data_type {
            DataType::Timestamp(unit, _) => ticks_per_second(*unit),
            _ => NANOS_PER_SECOND,
        };
        let whole = i128::from(seconds) * i128::from(per_second);
        let ticks = nanos.map(|nanos| whole + i128::from(nanos / (NANOS_PER_SECOND / per_second)));
        let ticks = ticks.and_then(|ticks| i64::try_from(ticks).ok());
        into.append_number(self.note_error(ticks.ok_or(ProtobufError::Timestamp)).unwrap_or(0));
    }

    fn record(&mut self, message: &'a Message, pieces: StackRange, depth: u32, into: &mut ColumnBuilder) {
        let Values::Struct(columns) = &mut into.values else { return self.unopened(message, pieces, depth, into) };
        let mut rest = self.gather(message, pieces, depth);
        let first = rest.start;
        for (index, (member, column)) in message.members.iter().zip(columns).enumerate() {
            let live = self.occurrences.take(&mut rest, index).live;
            self.member(member, live, depth.saturating_sub(1), column);
        }
        self.occurrences.stack.truncate(first);
        into.validity.append_non_null();
    }

    /// Reads a message that Arrow has no struct for, as it contains itself: as its datum, as JSON text, or as null.
    #[inline(never)]
    fn unopened(&mut self, message: &'a Message, pieces: StackRange, depth: u32, into: &mut ColumnBuilder) {
        let mut bytes = Vec::new();
        match &mut into.values {
            Values::Binary(builder) => {
                // Readers merge the pieces of a message as if they were one.
                for piece in pieces {
                    bytes.extend_from_slice(self.occurrences.payload(piece));
                }
                builder.append_value(if self.spend(bytes.len()) { &bytes[..] } else { &[] });
            }
            Values::Text(builder) => {
                self.json(message, pieces, depth, &mut bytes);
                builder.append_option(str::from_utf8(&bytes).ok().filter(|text| self.spend(text.len())));
            }
            _ => into.append_null(),
        }
    }

    fn repeated(&mut self, member: &'a Member, live: StackRange, depth: u32, into: &mut ColumnBuilder) {
        let Values::Repeated { ends, keys, items } = &mut into.values else { return into.append_null() };
        let count = match keys {
            Some(keys) => {
                self.entries(&self.occurrences.declarations.messages[member.target], live, depth, keys, items)
            }
            None => live.map(|index| self.items(member, index, depth, items)).sum(),
        };
        ends.push(ends[ends.len() - 1] + count);
        into.validity.append_non_null();
    }

    /// Reads one occurrence of a list, and returns how many items it has.
    fn items(&mut self, member: &Member, index: usize, depth: u32, into: &mut ColumnBuilder) -> i32 {
        let mut payload = self.occurrences.payload(index);
        if self.occurrences.stack[index].span.wire != WireType::Len || !scalar::is_packable(member.ty) {
            if !self.spend(into.row_cost) {
                return 0;
            }
            if member.is_message() {
                self.message(member, index..index + 1, depth, into);
            } else {
                self.scalar(member, payload, into);
            }
            return 1;
        }
        let mut count = 0;
        while !payload.is_empty()
            && let Some(value) = self.note_error(take_packed(&mut payload, scalar::wire(member.ty)))
        {
            if is_listed(self.occurrences.declarations, member, value) && self.spend(into.row_cost) {
                self.scalar(member, value, into);
                count += 1;
            }
        }
        count
    }

    /// Reads a map, and returns how many entries it has.
    fn entries(
        &mut self,
        entry: &'a Message,
        live: StackRange,
        depth: u32,
        keys: &mut StringBuilder,
        values: &mut ColumnBuilder,
    ) -> i32 {
        let [key, value] = [0, 1].map(|index| &entry.members[index]);
        let first = self.occurrences.stack.len();
        let mut count = 0;
        if live.len() > 1 || value.ty == FieldType::Enum {
            self.mark_dead_entries(entry, live.clone(), depth);
        }
        for index in live {
            if self.occurrences.stack[index].liveness == Liveness::Live
                && self.spend(size_of::<i32>() + values.row_cost)
            {
                let mut rest = self.gather(entry, index..index + 1, depth);
                let [key_indexes, value_indexes] = [0, 1].map(|index| self.occurrences.take(&mut rest, index).live);
                self.text(key, self.occurrences.last_payload(key, &key_indexes).unwrap_or_default(), keys);
                self.member(value, value_indexes, depth.saturating_sub(1), values);
                self.occurrences.stack.truncate(first);
                count += 1;
            }
        }
        count
    }

    /// Marks the entries of a map that readers ignore. The last entry with a key wins, and one with a number that its
    /// closed enum lacks is an unknown field.
    pub(super) fn mark_dead_entries(&mut self, entry: &'a Message, live: StackRange, depth: u32) {
        let key = &entry.members[0];
        let first = self.occurrences.stack.len();
        self.keys.clear();
        for index in live {
            let mut rest = self.gather(entry, index..index + 1, depth);
            let [keys, values] = [0, 1].map(|index| self.occurrences.take(&mut rest, index));
            let payload = self.occurrences.last_payload(key, &keys.live).unwrap_or_default();
            let is_unlisted = entry.members[1].ty == FieldType::Enum
                && values.live.is_empty()
                && self.occurrences.stack[values.dead].iter().any(|value| value.span.wire == WireType::Varint);
            if is_unlisted {
                self.occurrences.stack[index].liveness = Liveness::Unknown;
            } else {
                let key =
                    if key.ty == FieldType::String { (0, payload) } else { (read_number(key.ty, payload), &[][..]) };
                self.keys.push((key, index));
            }
            self.occurrences.stack.truncate(first);
        }
        self.keys.sort_unstable();
        for pair in self.keys.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
            self.occurrences.stack[pair[0].1].liveness = Liveness::Displaced;
        }
    }
}

//! The occurrences of a message's fields, and which of them a reader uses.
//!
//! A message may come in several pieces, which readers merge. So the pieces are themselves occurrences, of a field in
//! the message around it, and all levels share one stack.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::error::{Decoded, ProtobufError};
use super::wire::{self, Span};
use crate::schema::protobuf::declared::{Declarations, FieldType, Label, Member, Message};
use crate::schema::protobuf::scalar::{self, WireType};

const UNDECLARED: u32 = u32::MAX;

/// A range of indexes into the stack of occurrences.
pub type StackRange = Range<usize>;

/// The range of the outermost message.
pub const ROOT: StackRange = 0..1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Liveness {
    Live,
    /// Another member of its oneof comes later.
    Displaced,
    /// Readers take it for an unknown field, even if its number is declared.
    Unknown,
}

#[derive(Debug, Clone, Copy)]
pub struct Occurrence {
    pub span: Span,
    pub member: u32,
    pub liveness: Liveness,
}

/// The occurrences with one member's number.
pub struct Run {
    pub live: StackRange,
    pub dead: StackRange,
}

pub struct Occurrences<'a> {
    pub declarations: &'a Declarations,
    pub datum: &'a [u8],
    pub stack: Vec<Occurrence>,
    max_len: usize,
}

impl<'a> Occurrences<'a> {
    pub fn new(declarations: &'a Declarations, budget: usize) -> Self {
        Self { declarations, datum: &[], stack: Vec::new(), max_len: budget / size_of::<Occurrence>() }
    }

    /// Starts on a datum, with whole fields between `start` and `end` as the message at [`ROOT`].
    #[inline]
    pub fn open(&mut self, datum: &'a [u8], start: u32, end: u32) {
        let span = Span {
            number: 0,
            wire: WireType::StartGroup,
            start,
            tag_end: start,
            payload_start: start,
            payload_end: end,
            end,
        };
        self.datum = datum;
        self.stack.clear();
        self.stack.push(Occurrence { span, member: UNDECLARED, liveness: Liveness::Live });
    }

    #[inline]
    pub fn payload(&self, index: usize) -> &'a [u8] {
        self.stack[index].span.payload(self.datum)
    }

    /// Returns the field at [`ROOT`], if there is just one and it is a value of `member`. There is then nothing to
    /// sort.
    #[inline(always)]
    pub fn only(&self, member: &Member, depth: u32) -> Option<Span> {
        let Span { payload_start, payload_end, .. } = self.stack[ROOT.start].span;
        let span =
            wire::field(&self.datum[..payload_end as usize], payload_start as usize, depth.checked_sub(1)?).ok()?;
        let is_all = span.end == payload_end && span.number == member.number;
        (is_all && is_read(self.declarations, member, &span, self.datum)).then_some(span)
    }

    /// Returns the payload that a singular scalar reads as.
    #[inline]
    pub fn last_payload(&self, member: &'a Member, live: &StackRange) -> Option<&'a [u8]> {
        live.clone().next_back().map(|index| self.payload(index)).or(member.absent.as_deref())
    }

    /// Pushes the fields in `pieces` that are wanted, ordered by member, with the undeclared last. If a member of a
    /// oneof is wanted, all of that oneof must be.
    #[inline]
    pub fn gather(
        &mut self,
        message: &Message,
        pieces: StackRange,
        depth: u32,
        is_wanted: impl Fn(Option<usize>) -> bool,
    ) -> Decoded<StackRange> {
        let first = self.stack.len();
        for piece in pieces {
            let depth = depth.checked_sub(1).ok_or(ProtobufError::TooDeep)?;
            let Span { payload_start, payload_end, .. } = self.stack[piece].span;
            let bytes = &self.datum[..payload_end as usize];
            let mut at = payload_start as usize;
            while at < bytes.len() {
                let span = wire::field(bytes, at, depth)?;
                at = span.end as usize;
                let index = message.find(span.number);
                if !is_wanted(index) {
                    continue;
                } else if self.stack.len() >= self.max_len {
                    return Err(ProtobufError::OutOfMemory);
                }
                let is_live =
                    index.is_some_and(|index| is_read(self.declarations, &message.members[index], &span, bytes));
                let liveness = if is_live { Liveness::Live } else { Liveness::Unknown };
                self.stack.push(Occurrence { span, member: index.map_or(UNDECLARED, |index| index as u32), liveness });
            }
        }
        if self.stack.len() > first + 1 {
            order(message, &mut self.stack[first..]);
        }
        Ok(first..self.stack.len())
    }

    /// Takes a member's occurrences off the front of what `gather` returned. Members must be taken in order.
    #[inline]
    pub fn take(&self, rest: &mut StackRange, member: usize) -> Run {
        let mut pass = |is_passed: &dyn Fn(&Occurrence) -> bool| {
            let start = rest.start;
            while rest.start < rest.end && is_passed(&self.stack[rest.start]) {
                rest.start += 1;
            }
            start..rest.start
        };
        pass(&|occurrence| (occurrence.member as usize) < member);
        let live = pass(&|occurrence| occurrence.member as usize == member && occurrence.liveness == Liveness::Live);
        Run { live, dead: pass(&|occurrence| occurrence.member as usize == member) }
    }
}

/// Returns whether readers take a field for a value of the member that has its number.
#[inline(always)]
pub fn is_read(declarations: &Declarations, member: &Member, span: &Span, datum: &[u8]) -> bool {
    if span.wire != scalar::wire(member.ty) {
        return span.wire == WireType::Len && member.label == Label::Repeated && scalar::is_packable(member.ty);
    }
    member.ty != FieldType::Enum || is_listed(declarations, member, span.payload(datum))
}

/// Returns false only for a number that a closed enum lacks.
#[inline]
pub fn is_listed(declarations: &Declarations, member: &Member, payload: &[u8]) -> bool {
    member.ty != FieldType::Enum
        || declarations.enums[member.target].admits(scalar::read_number(member.ty, payload) as i32)
}

fn order(message: &Message, occurrences: &mut [Occurrence]) {
    if !message.oneofs.is_empty() {
        // For each oneof, going backwards: its winner, and whether another member has been passed.
        let mut oneofs: SmallVec<[(Option<u32>, bool); 32]> = smallvec![(None, false); message.oneofs.len()];
        for occurrence in occurrences.iter_mut().rev().filter(|occurrence| occurrence.liveness == Liveness::Live) {
            let Some(oneof) = message.members[occurrence.member as usize].oneof else { continue };
            let (winner, is_cut_off) = &mut oneofs[oneof];
            *is_cut_off |= *winner.get_or_insert(occurrence.member) != occurrence.member;
            if *is_cut_off {
                occurrence.liveness = Liveness::Displaced;
            }
        }
    }
    occurrences.sort_unstable_by_key(|occurrence| (occurrence.member, occurrence.liveness, occurrence.span.start));
}

/// Returns the occurrences that make up each of a member's values: the pieces of a message, or the copies of a scalar.
#[inline]
pub fn values_in(member: &Member, live: StackRange) -> impl Iterator<Item = StackRange> + use<> {
    let width = if member.is_repeated() { 1 } else { live.len().max(1) };
    live.step_by(width).map(move |start| start..start + width)
}

//! The occurrences of a message's fields, and which of them a reader goes by.
//!
//! A message may come in several pieces, which readers merge. So the pieces are themselves
//! occurrences, of a field in the message around it, and all levels share one stack.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::wire::{self, Span};
use super::{Decoded, Fault};
use crate::schema::protobuf::declared::{Declarations, FieldType, Label, Member, Message};
use crate::schema::protobuf::scalar::{self, Wire};

const UNDECLARED: u32 = u32::MAX;

/// Places in the stack.
pub type Places = Range<usize>;

/// The place of the outermost message.
pub const ROOT: Places = 0..1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Live,
    /// Another member of its oneof comes later.
    Displaced,
    /// An unknown field to readers, even if its number is declared.
    Unknown,
}

#[derive(Debug, Clone, Copy)]
pub struct Occurrence {
    pub span: Span,
    pub member: u32,
    pub standing: Standing,
}

/// The occurrences with one member's number.
pub struct Run {
    pub live: Places,
    pub dead: Places,
}

pub struct Found<'a> {
    pub declarations: &'a Declarations,
    pub datum: &'a [u8],
    pub stack: Vec<Occurrence>,
    most: usize,
}

impl<'a> Found<'a> {
    pub fn new(declarations: &'a Declarations, room: usize) -> Self {
        Self { declarations, datum: &[], stack: Vec::new(), most: room / size_of::<Occurrence>() }
    }

    /// Starts on a datum, with whole fields between `start` and `end` as the message at [`ROOT`].
    #[inline]
    pub fn open(&mut self, datum: &'a [u8], start: u32, end: u32) {
        let span =
            Span { number: 0, wire: Wire::Group, start, tag_end: start, payload_start: start, payload_end: end, end };
        self.datum = datum;
        self.stack.clear();
        self.stack.push(Occurrence { span, member: UNDECLARED, standing: Standing::Live });
    }

    #[inline]
    pub fn payload(&self, place: usize) -> &'a [u8] {
        self.stack[place].span.payload(self.datum)
    }

    /// The field at [`ROOT`], if there is just one and it is a value of `member`. There is then nothing to sort out.
    #[inline(always)]
    pub fn only(&self, member: &Member, depth: u32) -> Option<Span> {
        let Span { payload_start, payload_end, .. } = self.stack[ROOT.start].span;
        let span =
            wire::field(&self.datum[..payload_end as usize], payload_start as usize, depth.checked_sub(1)?).ok()?;
        let is_all = span.end == payload_end && span.number == member.number;
        (is_all && is_read(self.declarations, member, &span, self.datum)).then_some(span)
    }

    /// The payload that a singular scalar reads as.
    #[inline]
    pub fn last_payload(&self, member: &'a Member, live: &Places) -> Option<&'a [u8]> {
        live.clone().next_back().map(|place| self.payload(place)).or(member.absent.as_deref())
    }

    /// Pushes the fields in `pieces` that are wanted, ordered by member, with the undeclared last.
    /// With a member of a oneof, all of that oneof must be wanted.
    #[inline]
    pub fn gather(
        &mut self,
        message: &Message,
        pieces: Places,
        depth: u32,
        is_wanted: impl Fn(Option<usize>) -> bool,
    ) -> Decoded<Places> {
        let first = self.stack.len();
        for piece in pieces {
            let depth = depth.checked_sub(1).ok_or(Fault::TooDeep)?;
            let Span { payload_start, payload_end, .. } = self.stack[piece].span;
            let (bytes, mut at) = (&self.datum[..payload_end as usize], payload_start as usize);
            while at < bytes.len() {
                let span = wire::field(bytes, at, depth)?;
                at = span.end as usize;
                let index = message.find(span.number);
                if !is_wanted(index) {
                    continue;
                } else if self.stack.len() >= self.most {
                    return Err(Fault::OutOfMemory);
                }
                let is_live =
                    index.is_some_and(|index| is_read(self.declarations, &message.members[index], &span, bytes));
                let standing = if is_live { Standing::Live } else { Standing::Unknown };
                self.stack.push(Occurrence { span, member: index.map_or(UNDECLARED, |index| index as u32), standing });
            }
        }
        if self.stack.len() > first + 1 {
            order(message, &mut self.stack[first..]);
        }
        Ok(first..self.stack.len())
    }

    /// Takes a member's occurrences off the front of what `gather` gave. Members must be asked for in order.
    #[inline]
    pub fn take(&self, rest: &mut Places, member: usize) -> Run {
        let mut pass = |is_passed: &dyn Fn(&Occurrence) -> bool| {
            let start = rest.start;
            while rest.start < rest.end && is_passed(&self.stack[rest.start]) {
                rest.start += 1;
            }
            start..rest.start
        };
        pass(&|occurrence| (occurrence.member as usize) < member);
        let live = pass(&|occurrence| occurrence.member as usize == member && occurrence.standing == Standing::Live);
        Run { live, dead: pass(&|occurrence| occurrence.member as usize == member) }
    }
}

/// Whether readers take a field for a value of the member that has its number.
#[inline(always)]
pub fn is_read(declarations: &Declarations, member: &Member, span: &Span, datum: &[u8]) -> bool {
    if span.wire != scalar::wire(member.ty) {
        return span.wire == Wire::Delimited && member.label == Label::Repeated && scalar::is_packable(member.ty);
    }
    member.ty != FieldType::Enum || is_listed(declarations, member, span.payload(datum))
}

/// False only for a number that a closed enum lacks.
#[inline]
pub fn is_listed(declarations: &Declarations, member: &Member, payload: &[u8]) -> bool {
    member.ty != FieldType::Enum
        || declarations.enums[member.target].admits(scalar::read_number(member.ty, payload) as i32)
}

fn order(message: &Message, occurrences: &mut [Occurrence]) {
    if !message.oneofs.is_empty() {
        // For each oneof, going backwards: its winner, and whether another member has been passed.
        let mut oneofs: SmallVec<[(Option<u32>, bool); 32]> = smallvec![(None, false); message.oneofs.len()];
        for occurrence in occurrences.iter_mut().rev().filter(|occurrence| occurrence.standing == Standing::Live) {
            let Some(oneof) = message.members[occurrence.member as usize].oneof else { continue };
            let (winner, is_cut_off) = &mut oneofs[oneof];
            *is_cut_off |= *winner.get_or_insert(occurrence.member) != occurrence.member;
            if *is_cut_off {
                occurrence.standing = Standing::Displaced;
            }
        }
    }
    occurrences.sort_unstable_by_key(|occurrence| (occurrence.member, occurrence.standing, occurrence.span.start));
}

/// The occurrences that make up each of a member's values: the pieces of a message, or the copies of a scalar.
#[inline]
pub fn values_in(member: &Member, live: Places) -> impl Iterator<Item = Places> + use<> {
    let width = if member.is_repeated() { 1 } else { live.len().max(1) };
    live.step_by(width).map(move |start| start..start + width)
}

//! Masks, writes and removes fields, so that no old copy stays and no dead one comes to life.

use std::ops::Range;

use super::found::{Found, Places, ROOT, Run, Standing, is_listed, values_in};
use super::route::{Node, Route, Step};
use super::search::Follower;
use super::splice::Edits;
use super::wire::{prefixed, take_packed, write_tag};
use super::{Decoded, Fault};
use crate::codec::search::Searcher;
use crate::codec::{CipherError, CodecError, Redact};
use crate::schema::protobuf::Origin;
use crate::schema::protobuf::declared::{Declarations, FieldType, Label, Member};
use crate::schema::protobuf::scalar::{self, Wire};

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Mask {
        how: &'a dyn Redact,
        /// Whether an empty value is replaced by one that is not, so that an absent field appears.
        fills: bool,
    },
    Null,
    Remove,
    /// The values stay, and a searcher's visitor sees them.
    Visit,
    /// A member's new occurrences, tags included. Null and an implicit zero have none.
    Write(&'a Member, &'a [u8]),
}

impl<'a> Action<'a> {
    pub fn mask(how: &'a dyn Redact) -> Self {
        let mut replacement = Vec::new();
        how.text("", &mut replacement).and(how.bytes(&[], &mut replacement)).ok();
        Self::Mask { how, fills: !replacement.is_empty() }
    }
}

pub struct Editor<'a, 'e> {
    pub found: Found<'a>,
    /// Whether the last edit reached the message of the member that it writes.
    pub has_written: bool,
    origin: &'a Origin,
    route: &'a Route,
    /// The one outermost member that the route takes, if that is a string or bytes.
    lone: Option<&'a Member>,
    pub edits: &'e mut Edits,
    row: u32,
}

/// The message that is being edited.
pub struct Level {
    pub gathered: Places,
    /// Where a new field goes.
    pub end: u32,
    pub depth: u32,
}

impl<'a, 'e> Editor<'a, 'e> {
    pub fn new(origin: &'a Origin, route: &'a Route, room: usize, edits: &'e mut Edits) -> Self {
        let found = Found::new(&origin.declarations, room);
        let root = &route.nodes[0];
        let lone = match root.watched[..] {
            [index] if root.steps[index] == Step::Take(None) && !root.drops_unknown => {
                Some(&found.declarations.messages[root.message].members[index])
            }
            _ => None,
        };
        let lone = lone.filter(|member| matches!(member.ty, FieldType::String | FieldType::Bytes));
        Self { found, has_written: false, origin, route, lone, edits, row: 0 }
    }

    /// Edits the datum that `found` has open, along a route that has no search.
    #[inline]
    pub fn edit(&mut self, row: u32, action: Action, depth: u32) -> Result<(), CodecError> {
        (self.row, self.has_written) = (row, false);
        if let (Action::Mask { how, .. }, Some(member)) = (action, self.lone)
            && let Some(span) = self.found.only(member, depth)
        {
            let (datum, payload) = (self.found.datum, span.payload(self.found.datum));
            let write = |out: &mut Vec<u8>| masked_text(member, payload, how, out);
            return Ok(self.edits.replace((row, depth), datum, span.start..span.end, write)?);
        }
        self.message(0, ROOT, action, depth, None)
    }

    /// The same along any route.
    pub fn search(&mut self, row: u32, action: Action, depth: u32, searcher: &mut Searcher) -> Result<(), CodecError> {
        self.row = row;
        searcher.start_row(row);
        match self.route.root_search {
            Some(search) => {
                let target = self.route.searches[search].target("");
                self.follower(searcher, action).root(target, depth)?;
            }
            None => self.message(0, ROOT, action, depth, Some(searcher))?,
        }
        searcher.finish_row()
    }

    fn follower<'f, 's>(&'f mut self, searcher: &'f mut Searcher<'s>, action: Action<'f>) -> Follower<'f, 'a, 'e, 's> {
        Follower { origin: self.origin, editor: self, searcher, action }
    }

    fn message(
        &mut self,
        node: usize,
        pieces: Places,
        action: Action,
        depth: u32,
        mut searcher: Option<&mut Searcher>,
    ) -> Result<(), CodecError> {
        let node = &self.route.nodes[node];
        let message = &self.found.declarations.messages[node.message];
        let end = self.found.stack[pieces.end - 1].span.payload_end;
        let is_wanted = |index: Option<usize>| match index {
            Some(index) => node.steps[index] != Step::Skip,
            None => node.drops_unknown || node.gains,
        };
        let gathered = self.found.gather(message, pieces, depth, is_wanted)?;
        let (mut rest, level) = (gathered.clone(), Level { gathered, end, depth });
        for index in &node.watched {
            let (member, run) = (&message.members[*index], self.found.take(&mut rest, *index));
            if let Some(searcher) = &mut searcher {
                searcher.note_waypoints(&node.waypoints[*index], || self.is_vacant(member, &run, depth));
            }
            match (node.steps[*index], action, searcher.as_deref_mut()) {
                (Step::Search(search), _, Some(searcher)) => {
                    let target = self.route.searches[search].target(&member.name);
                    self.follower(searcher, action).member(&level, member, run, target)?;
                }
                (Step::Take(_), Action::Visit, Some(searcher)) => {
                    let counters = &node.counters[*index];
                    self.follower(searcher, action).visit(&level, member, run.live, &member.name, counters)?;
                }
                (Step::Skip | Step::Keep, ..) => self.keep(&level, node, member, run, action)?,
                (Step::Enter(inner), _, searcher) | (Step::Take(Some(inner)), Action::Mask { .. }, searcher) => {
                    self.enter(&level, member, run, inner, action, searcher)?
                }
                (Step::Take(_) | Step::Search(_), ..) => self.take(&level, member, run, action)?,
            }
        }
        if node.drops_unknown {
            if let Action::Mask { how, .. } = action
                && self.found.stack[level.gathered.clone()].iter().any(|field| field.standing == Standing::Unknown)
            {
                how.may_zero().map_err(|_| CodecError::Refused(CipherError::Undeclared))?;
            }
            self.delete(&level, rest)?;
        } else if let (true, Action::Write(member, encoded)) = (node.gains, action) {
            self.add(&level, member, encoded, rest)?;
        }
        self.found.stack.truncate(level.gathered.start);
        Ok(())
    }

    fn enter(
        &mut self,
        level: &Level,
        member: &Member,
        run: Run,
        node: usize,
        action: Action,
        mut searcher: Option<&mut Searcher>,
    ) -> Result<(), CodecError> {
        self.delete(level, run.dead)?;
        if run.live.is_empty() && member.label == Label::Required && matches!(action, Action::Write(..)) {
            return Err(Fault::Required.into());
        }
        for pieces in values_in(member, run.live) {
            let enclosure = self.enclose(level, pieces.clone())?;
            self.message(node, pieces, action, level.depth - 1, searcher.as_deref_mut())?;
            if self.edits.count() == enclosure.end {
                self.edits.truncate(enclosure.start);
            }
        }
        Ok(())
    }

    /// Has the lengths of a message's pieces follow the edits inside them. Gives the edits that this adds.
    #[inline]
    pub fn enclose(&mut self, level: &Level, pieces: Places) -> Decoded<Range<usize>> {
        let before = self.edits.count();
        for piece in self.found.stack[pieces].iter().filter(|piece| piece.span.wire == Wire::Delimited) {
            self.edits.enclose((self.row, level.depth), &piece.span)?;
        }
        Ok(before..self.edits.count())
    }

    /// Takes a member that a search has selected.
    pub fn take_whole(&mut self, level: &Level, member: &Member, run: Run, action: Action) -> Result<(), CodecError> {
        if member.is_message() && matches!(action, Action::Mask { .. }) {
            return self.enter(level, member, run, self.route.whole[&(member.target, member.role)], action, None);
        }
        Ok(self.take(level, member, run, action)?)
    }

    fn keep(&mut self, level: &Level, node: &Node, member: &Member, run: Run, action: Action) -> Decoded<()> {
        let message = &self.found.declarations.messages[node.message];
        let is_displaced_now = matches!(action, Action::Write(written, [_, ..])
            if written.oneof == member.oneof && node.steps.contains(&Step::Take(None)));
        if is_displaced_now {
            self.delete(level, run.live)?;
        }
        if run.dead.is_empty() {
            return Ok(());
        }
        // When one member of a oneof goes, those that it displaced would count again.
        let has_changed_rival = member.oneof.is_some()
            && self.found.stack[level.gathered.clone()].iter().any(|other| {
                other.standing != Standing::Unknown
                    && message.members[other.member as usize].oneof == member.oneof
                    && node.steps[other.member as usize] != Step::Keep
            });
        for place in run.dead {
            let is_unknown = self.found.stack[place].standing == Standing::Unknown;
            if if is_unknown { node.drops_unknown } else { is_displaced_now || has_changed_rival } {
                self.delete(level, place..place + 1)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, level: &Level, member: &Member, Run { live, dead }: Run, action: Action) -> Decoded<()> {
        self.delete(level, dead)?;
        match action {
            Action::Null if member.label == Label::Required => Err(Fault::Required),
            Action::Null | Action::Remove => self.delete(level, live),
            Action::Visit => Ok(()),
            Action::Write(_, encoded) => {
                self.has_written = true;
                self.replace_last(level, live, |out| {
                    out.extend_from_slice(encoded);
                    Ok(())
                })
            }
            Action::Mask { how, fills } => self.mask(level, member, live, how, fills),
        }
    }

    #[inline]
    fn mask(&mut self, level: &Level, member: &Member, live: Places, how: &dyn Redact, fills: bool) -> Decoded<()> {
        let declarations = self.found.declarations;
        if declarations.is_json_null(member) {
            return Ok(());
        }
        if live.is_empty()
            && (fills || how.zero(member.zero).is_some())
            && member.label == Label::Implicit
            && scalar::wire(member.ty) == Wire::Delimited
        {
            return self.replace_last(level, live, |out| masked_text(member, &[], how, out));
        }
        for copies in values_in(member, live) {
            let (wire, payload) = (self.found.stack[copies.end - 1].span.wire, self.found.payload(copies.end - 1));
            self.replace_last(level, copies, |out| match scalar::wire(member.ty) {
                Wire::Delimited => masked_text(member, payload, how, out),
                _ => {
                    how.may_zero()?;
                    masked_numbers(declarations, member, wire, payload, out)
                }
            })?;
        }
        Ok(())
    }

    /// Unknown fields with the number of the new one would be taken for it.
    fn add(&mut self, level: &Level, member: &Member, encoded: &[u8], unknown: Places) -> Decoded<()> {
        for place in unknown {
            if self.found.stack[place].span.number == member.number {
                self.delete(level, place..place + 1)?;
            }
        }
        self.take(level, member, Run { live: 0..0, dead: 0..0 }, Action::Write(member, encoded))
    }

    /// Puts what `write` writes in place of the last of `copies`, or at the end, and deletes the others.
    #[inline]
    pub fn replace_last(
        &mut self,
        level: &Level,
        mut copies: Places,
        write: impl FnOnce(&mut Vec<u8>) -> Decoded<()>,
    ) -> Decoded<()> {
        let last = copies.next_back().map(|place| self.found.stack[place].span);
        self.delete(level, copies)?;
        let range = last.map_or(level.end..level.end, |span| span.start..span.end);
        self.edits.replace((self.row, level.depth), self.found.datum, range, write)
    }

    #[inline]
    pub fn delete(&mut self, level: &Level, places: Places) -> Decoded<()> {
        for place in places {
            let span = &self.found.stack[place].span;
            self.edits.replace((self.row, level.depth), self.found.datum, span.start..span.end, |_| Ok(()))?;
        }
        Ok(())
    }
}

#[inline]
fn masked_text(member: &Member, payload: &[u8], how: &dyn Redact, out: &mut Vec<u8>) -> Decoded<()> {
    let start = out.len();
    write_tag(member.number, Wire::Delimited, out);
    let tag_end = out.len();
    match member.ty {
        _ if let Some(zero) = how.zero(member.zero) => prefixed(out, |out| out.extend_from_slice(zero)),
        FieldType::String => prefixed(out, |out| how.unchecked_text(payload, out)).ok_or(Fault::NotUtf8)??,
        FieldType::Bytes => prefixed(out, |out| how.bytes(payload, out))?,
        _ => how.may_zero().map(|()| out.push(0))?,
    }
    if member.label == Label::Implicit && out.len() == tag_end + 1 {
        out.truncate(start);
    }
    Ok(())
}

/// A zero for each value in one occurrence. An enum's is its first symbol.
fn masked_numbers(
    declarations: &Declarations,
    member: &Member,
    wire: Wire,
    mut payload: &[u8],
    out: &mut Vec<u8>,
) -> Decoded<()> {
    let zero = |out: &mut Vec<u8>| match scalar::wire(member.ty) {
        Wire::Eight => out.extend([0; 8]),
        Wire::Four => out.extend([0; 4]),
        _ if member.ty == FieldType::Enum => {
            scalar::write_integer(member.ty, declarations.enums[member.target].values[0].1.into(), out);
        }
        _ => out.push(0),
    };
    if member.label == Label::Implicit {
        return Ok(());
    }
    write_tag(member.number, wire, out);
    if wire != Wire::Delimited {
        zero(out);
        return Ok(());
    }
    prefixed(out, |out| {
        while !payload.is_empty() {
            if is_listed(declarations, member, take_packed(&mut payload, scalar::wire(member.ty))?) {
                zero(out);
            }
        }
        Ok(())
    })
}

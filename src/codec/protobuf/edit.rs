//! Masks, writes and removes fields, so that no old copy stays and no dead one comes to life.

use super::found::{Found, Places, ROOT, Run, Standing, is_listed, values_in};
use super::route::{Node, Route, Step};
use super::splice::Edits;
use super::wire::{prefixed, take_packed, write_tag};
use super::{Decoded, Fault};
use crate::codec::{Redact, Refusal};
use crate::schema::protobuf::declared::{Declarations, FieldType, Label, Member, Message};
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
    route: &'a Route,
    /// The one outermost member that the route takes, if that is a string or bytes.
    lone: Option<&'a Member>,
    edits: &'e mut Edits,
    row: u32,
}

/// The message that is being edited.
struct Level<'a> {
    node: &'a Node,
    message: &'a Message,
    gathered: Places,
    /// Where a new field goes.
    end: u32,
    depth: u32,
}

impl<'a, 'e> Editor<'a, 'e> {
    pub fn new(route: &'a Route, found: Found<'a>, edits: &'e mut Edits) -> Self {
        let root = &route.nodes[0];
        let lone = match root.watched[..] {
            [index] if root.steps[index] == Step::Take(None) && !root.drops_unknown => {
                Some(&found.declarations.messages[root.message].members[index])
            }
            _ => None,
        };
        let lone = lone.filter(|member| matches!(member.ty, FieldType::String | FieldType::Bytes));
        Self { found, has_written: false, route, lone, edits, row: 0 }
    }

    /// Edits the datum that `found` has open.
    #[inline]
    pub fn edit(&mut self, row: u32, action: Action, depth: u32) -> Decoded<()> {
        (self.row, self.has_written) = (row, false);
        if let (Action::Mask { how, .. }, Some(member)) = (action, self.lone)
            && let Some(span) = self.found.only(member, depth)
        {
            let (datum, payload) = (self.found.datum, span.payload(self.found.datum));
            return self
                .edits
                .replace((row, depth), datum, span.start..span.end, |out| masked_text(member, payload, how, out));
        }
        self.message(0, ROOT, action, depth)
    }

    fn message(&mut self, node: usize, pieces: Places, action: Action, depth: u32) -> Decoded<()> {
        let node = &self.route.nodes[node];
        let message = &self.found.declarations.messages[node.message];
        let end = self.found.stack[pieces.end - 1].span.payload_end;
        let is_wanted = |index: Option<usize>| match index {
            Some(index) => node.steps[index] != Step::Skip,
            None => node.drops_unknown || node.gains,
        };
        let gathered = self.found.gather(message, pieces, depth, is_wanted)?;
        let (mut rest, level) = (gathered.clone(), Level { node, message, gathered, end, depth });
        for index in &node.watched {
            let (member, run) = (&message.members[*index], self.found.take(&mut rest, *index));
            match (node.steps[*index], action) {
                (Step::Skip | Step::Keep, _) => self.keep(&level, member, run, action)?,
                (Step::Enter(inner), _) | (Step::Take(Some(inner)), Action::Mask { .. }) => {
                    self.enter(&level, member, run, inner, action)?
                }
                (Step::Take(_), _) => self.take(&level, member, run, action)?,
            }
        }
        if node.drops_unknown {
            if let Action::Mask { how, .. } = action
                && self.found.stack[level.gathered.clone()].iter().any(|field| field.standing == Standing::Unknown)
            {
                how.may_zero().map_err(|_| Refusal::Undeclared)?;
            }
            self.delete(&level, rest)?;
        } else if let (true, Action::Write(member, encoded)) = (node.gains, action) {
            self.add(&level, member, encoded, rest)?;
        }
        self.found.stack.truncate(level.gathered.start);
        Ok(())
    }

    fn enter(&mut self, level: &Level, member: &Member, run: Run, node: usize, action: Action) -> Decoded<()> {
        self.delete(level, run.dead)?;
        if run.live.is_empty() && member.label == Label::Required && matches!(action, Action::Write(..)) {
            return Err(Fault::Required);
        }
        for pieces in values_in(member, run.live) {
            let before = self.edits.count();
            for piece in self.found.stack[pieces.clone()].iter().filter(|piece| piece.span.wire == Wire::Delimited) {
                self.edits.enclose((self.row, level.depth), &piece.span)?;
            }
            let enclosed = self.edits.count();
            self.message(node, pieces, action, level.depth - 1)?;
            if self.edits.count() == enclosed {
                self.edits.truncate(before);
            }
        }
        Ok(())
    }

    fn keep(&mut self, level: &Level, member: &Member, run: Run, action: Action) -> Decoded<()> {
        let Level { node, message, .. } = level;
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
        if live.is_empty() && fills && member.label == Label::Implicit && scalar::wire(member.ty) == Wire::Delimited {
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
    fn replace_last(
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
    fn delete(&mut self, level: &Level, places: Places) -> Decoded<()> {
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

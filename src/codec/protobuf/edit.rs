//! Masks, writes and removes fields, so that no old copy stays and no overridden one takes effect again.

use std::ops::Range;

use super::error::{Decoded, ProtobufError};
use super::field_table::{FieldTable, Node, Step};
use super::occurrences::{Liveness, Occurrences, ROOT, Run, StackRange, is_listed, values_in};
use super::search::{Rewriter, is_vacant};
use super::splice::Edits;
use super::wire::{prefixed, take_packed, write_tag};
use crate::codec::search::Searcher;
use crate::codec::{CipherError, CodecError, Redact};
use crate::schema::model::connect::MaskedForm;
use crate::schema::protobuf::Origin;
use crate::schema::protobuf::declared::{Declarations, FieldType, Label, Member, Role};
use crate::schema::protobuf::scalar::{self, WireType};

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Mask {
        redactor: &'a dyn Redact,
        /// Whether an empty value is replaced by one that is not, so that an absent field appears.
        fills: bool,
    },
    Null,
    Remove,
    /// The values stay, and a searcher's visitor sees them.
    Visit,
    /// Writes a member's new occurrences, tags included. Null and an implicit zero have none.
    Write(&'a Member, &'a [u8]),
}

impl<'a> Action<'a> {
    pub fn mask(redactor: &'a dyn Redact) -> Self {
        let mut replacement = Vec::new();
        redactor.text("", &mut replacement).and(redactor.bytes(&[], &mut replacement)).ok();
        Self::Mask { redactor, fills: !replacement.is_empty() }
    }
}

pub struct Editor<'a, 'e> {
    pub occurrences: Occurrences<'a>,
    /// Whether the last edit reached the message of the member that it writes.
    pub has_written: bool,
    origin: &'a Origin,
    table: &'a FieldTable,
    /// The one outermost member that the field table takes, if that is a string or bytes.
    only_member: Option<&'a Member>,
    pub edits: &'e mut Edits,
    row: u32,
}

/// The message that is being edited.
pub struct Level {
    pub gathered: StackRange,
    /// The offset at which a new field goes.
    pub end: u32,
    pub depth: u32,
}

impl<'a, 'e> Editor<'a, 'e> {
    pub fn new(origin: &'a Origin, table: &'a FieldTable, budget: usize, edits: &'e mut Edits) -> Self {
        let occurrences = Occurrences::new(&origin.declarations, budget);
        let root = &table.nodes[0];
        let only_member = match root.watched[..] {
            [index] if root.steps[index] == Step::Take(None) && !root.drops_unknown => {
                Some(&occurrences.declarations.messages[root.message].members[index])
            }
            _ => None,
        };
        let only_member = only_member.filter(|member| matches!(member.ty, FieldType::String | FieldType::Bytes));
        Self { occurrences, has_written: false, origin, table, only_member, edits, row: 0 }
    }

    /// Edits the datum that `occurrences` has open, along a field table that has no search.
    #[inline]
    pub fn edit(&mut self, row: u32, action: Action, depth: u32) -> Result<(), CodecError> {
        self.row = row;
        self.has_written = false;
        if let (Action::Mask { redactor, .. }, Some(member)) = (action, self.only_member)
            && let Some(span) = self.occurrences.only(member, depth)
        {
            let datum = self.occurrences.datum;
            let payload = span.payload(self.occurrences.datum);
            let write = |out: &mut Vec<u8>| masked_text(member, payload, redactor, out);
            return Ok(self.edits.replace((row, depth), datum, span.start..span.end, write)?);
        }
        self.message(0, ROOT, action, depth, None)
    }

    /// Edits the open datum along any field table, with or without searches.
    pub fn search(&mut self, row: u32, action: Action, depth: u32, searcher: &mut Searcher) -> Result<(), CodecError> {
        self.row = row;
        searcher.start_row(row);
        match self.table.root_search {
            Some(search) => {
                let target = self.table.searches[search].target("");
                self.rewriter(searcher, action).root(target, depth)?;
            }
            None => self.message(0, ROOT, action, depth, Some(searcher))?,
        }
        searcher.finish_row()
    }

    fn rewriter<'f, 's>(&'f mut self, searcher: &'f mut Searcher<'s>, action: Action<'f>) -> Rewriter<'f, 'a, 'e, 's> {
        Rewriter { origin: self.origin, editor: self, searcher, action }
    }

    fn message(
        &mut self,
        node: usize,
        pieces: StackRange,
        action: Action,
        depth: u32,
        mut searcher: Option<&mut Searcher>,
    ) -> Result<(), CodecError> {
        let node = &self.table.nodes[node];
        let message = &self.occurrences.declarations.messages[node.message];
        let end = self.occurrences.stack[pieces.end - 1].span.payload_end;
        let is_wanted = |index: Option<usize>| match index {
            Some(index) => node.steps[index] != Step::Skip,
            None => node.drops_unknown || node.gains,
        };
        let gathered = self.occurrences.gather(message, pieces, depth, is_wanted)?;
        let mut rest = gathered.clone();
        let level = Level { gathered, end, depth };
        for index in &node.watched {
            let member = &message.members[*index];
            let run = self.occurrences.take(&mut rest, *index);
            if let Some(searcher) = &mut searcher {
                searcher.note_waypoints(&node.waypoints[*index], || self.is_vacant(member, &run, depth));
            }
            match (node.steps[*index], action, searcher.as_deref_mut()) {
                (Step::Search(search), _, Some(searcher)) => {
                    let target = self.table.searches[search].target(&member.name);
                    self.rewriter(searcher, action).member(&level, member, run, target)?;
                }
                (Step::Take(_), Action::Visit, Some(searcher)) => {
                    let counters = &node.counters[*index];
                    self.rewriter(searcher, action).visit(&level, member, run.live, &member.name, counters)?;
                }
                (Step::Skip | Step::Keep, ..) => self.keep(&level, node, member, run, action)?,
                (Step::Enter(inner), _, searcher) | (Step::Take(Some(inner)), Action::Mask { .. }, searcher) => {
                    self.enter(&level, member, run, inner, action, searcher)?
                }
                (Step::Take(_) | Step::Search(_), ..) => self.take(&level, member, run, action)?,
            }
        }
        if node.drops_unknown {
            if let Action::Mask { redactor, .. } = action
                && self.occurrences.stack[level.gathered.clone()]
                    .iter()
                    .any(|field| field.liveness == Liveness::Unknown)
            {
                redactor.may_zero().map_err(|_| CodecError::Cipher(CipherError::Undeclared))?;
            }
            self.delete(&level, rest)?;
        } else if let (true, Action::Write(member, encoded)) = (node.gains, action) {
            self.add(&level, member, encoded, rest)?;
        }
        self.occurrences.stack.truncate(level.gathered.start);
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
            return Err(ProtobufError::Required.into());
        }
        let is_nullable_scalar = member.role == Role::Wrapper && member.label == Label::Optional;
        let take_erased =
            || matches!(action, Action::Mask { redactor, .. } if is_nullable_scalar && redactor.take_erased());
        for pieces in values_in(member, run.live) {
            let enclosure = self.enclose(level, pieces.clone())?;
            // An earlier value that had no null may have left its mark.
            take_erased();
            self.message(node, pieces.clone(), action, level.depth - 1, searcher.as_deref_mut())?;
            if take_erased() {
                self.edits.truncate(enclosure.start);
                self.delete(level, pieces)?;
            } else if self.edits.count() == enclosure.end {
                self.edits.truncate(enclosure.start);
            }
        }
        Ok(())
    }

    /// Makes the lengths of a message's pieces follow the edits inside them. Returns the edits that this adds.
    #[inline]
    pub fn enclose(&mut self, level: &Level, pieces: StackRange) -> Decoded<Range<usize>> {
        let before = self.edits.count();
        for piece in self.occurrences.stack[pieces].iter().filter(|piece| piece.span.wire == WireType::Len) {
            self.edits.enclose((self.row, level.depth), &piece.span)?;
        }
        Ok(before..self.edits.count())
    }

    /// Takes a member that a search has selected.
    pub fn take_whole(&mut self, level: &Level, member: &Member, run: Run, action: Action) -> Result<(), CodecError> {
        if member.is_message() && matches!(action, Action::Mask { .. }) {
            return self.enter(level, member, run, self.table.whole[&(member.target, member.role)], action, None);
        }
        Ok(self.take(level, member, run, action)?)
    }

    fn keep(&mut self, level: &Level, node: &Node, member: &Member, run: Run, action: Action) -> Decoded<()> {
        let message = &self.occurrences.declarations.messages[node.message];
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
            && self.occurrences.stack[level.gathered.clone()].iter().any(|other| {
                other.liveness != Liveness::Unknown
                    && message.members[other.member as usize].oneof == member.oneof
                    && node.steps[other.member as usize] != Step::Keep
            });
        for index in run.dead {
            let is_unknown = self.occurrences.stack[index].liveness == Liveness::Unknown;
            let is_deleted = if is_unknown { node.drops_unknown } else { is_displaced_now || has_changed_rival };
            if is_deleted {
                self.delete(level, index..index + 1)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, level: &Level, member: &Member, Run { live, dead }: Run, action: Action) -> Decoded<()> {
        self.delete(level, dead)?;
        match action {
            Action::Null if member.label == Label::Required => Err(ProtobufError::Required),
            Action::Null | Action::Remove => self.delete(level, live),
            Action::Visit => Ok(()),
            Action::Write(_, encoded) => {
                self.has_written = true;
                self.replace_last(level, live, |out| {
                    out.extend_from_slice(encoded);
                    Ok(())
                })
            }
            Action::Mask { redactor, fills } => self.mask(level, member, live, redactor, fills),
        }
    }

    #[inline]
    fn mask(
        &mut self,
        level: &Level,
        member: &Member,
        live: StackRange,
        redactor: &dyn Redact,
        fills: bool,
    ) -> Decoded<()> {
        let declarations = self.occurrences.declarations;
        if declarations.is_json_null(member) {
            return Ok(());
        }
        let form = redactor.form(&member.masked_form);
        if let (FieldType::Int32, Some(MaskedForm::Constant(varint))) = (member.ty, form) {
            return self.replace_last(level, live, |out| {
                write_tag(member.number, WireType::Varint, out);
                out.extend_from_slice(varint);
                Ok(())
            });
        }
        if live.is_empty()
            && (fills && form.is_none() || matches!(form, Some(MaskedForm::Constant(_))))
            && member.label == Label::Implicit
            && scalar::wire(member.ty) == WireType::Len
        {
            return self.replace_last(level, live, |out| masked_text(member, &[], redactor, out));
        }
        for copies in values_in(member, live) {
            let wire = self.occurrences.stack[copies.end - 1].span.wire;
            let payload = self.occurrences.payload(copies.end - 1);
            self.replace_last(level, copies, |out| match scalar::wire(member.ty) {
                WireType::Len => masked_text(member, payload, redactor, out),
                _ => {
                    redactor.may_zero()?;
                    masked_numbers(declarations, member, wire, payload, out)
                }
            })?;
        }
        Ok(())
    }

    /// Adds a field, and deletes the unknown fields with its number, which readers would take for it.
    fn add(&mut self, level: &Level, member: &Member, encoded: &[u8], unknown: StackRange) -> Decoded<()> {
        for index in unknown {
            if self.occurrences.stack[index].span.number == member.number {
                self.delete(level, index..index + 1)?;
            }
        }
        self.take(level, member, Run { live: 0..0, dead: 0..0 }, Action::Write(member, encoded))
    }

    /// Puts what `write` writes in place of the last of `copies`, or at the end, and deletes the others.
    #[inline]
    pub fn replace_last(
        &mut self,
        level: &Level,
        mut copies: StackRange,
        write: impl FnOnce(&mut Vec<u8>) -> Decoded<()>,
    ) -> Decoded<()> {
        let last = copies.next_back().map(|index| self.occurrences.stack[index].span);
        self.delete(level, copies)?;
        let range = last.map_or(level.end..level.end, |span| span.start..span.end);
        self.edits.replace((self.row, level.depth), self.occurrences.datum, range, write)
    }

    #[inline]
    pub fn delete(&mut self, level: &Level, indexes: StackRange) -> Decoded<()> {
        for index in indexes {
            let span = &self.occurrences.stack[index].span;
            self.edits.replace((self.row, level.depth), self.occurrences.datum, span.start..span.end, |_| Ok(()))?;
        }
        Ok(())
    }

    /// Returns whether a member is absent, or has nothing but nulls and empty values.
    pub fn is_vacant(&self, member: &Member, run: &Run, depth: u32) -> bool {
        run.live
            .clone()
            .all(|index| is_vacant(self.occurrences.declarations, member, self.occurrences.payload(index), depth))
    }
}

#[inline]
fn masked_text(member: &Member, payload: &[u8], redactor: &dyn Redact, out: &mut Vec<u8>) -> Decoded<()> {
    let start = out.len();
    write_tag(member.number, WireType::Len, out);
    let tag_end = out.len();
    match member.ty {
        _ if let Some(form) = redactor.form(&member.masked_form) => {
            prefixed(out, |out| redactor.in_form(form, payload, out))?
        }
        FieldType::String => {
            prefixed(out, |out| redactor.unchecked_text(payload, out)).ok_or(ProtobufError::NotUtf8)??
        }
        FieldType::Bytes => prefixed(out, |out| redactor.bytes(payload, out))?,
        _ => redactor.may_zero().map(|()| out.push(0))?,
    }
    let is_empty = out.len() == tag_end + 1;
    if is_empty && (member.label == Label::Implicit || member.label == Label::Optional && redactor.take_erased()) {
        out.truncate(start);
    }
    Ok(())
}

/// Appends a zero for each value in one occurrence. An enum's zero is its first symbol.
fn masked_numbers(
    declarations: &Declarations,
    member: &Member,
    wire: WireType,
    mut payload: &[u8],
    out: &mut Vec<u8>,
) -> Decoded<()> {
    let zero = |out: &mut Vec<u8>| match scalar::wire(member.ty) {
        WireType::I64 => out.extend([0; 8]),
        WireType::I32 => out.extend([0; 4]),
        _ if member.ty == FieldType::Enum => {
            scalar::write_integer(member.ty, declarations.enums[member.target].values[0].1.into(), out);
        }
        _ => out.push(0),
    };
    if member.label == Label::Implicit {
        return Ok(());
    }
    write_tag(member.number, wire, out);
    if wire != WireType::Len {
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

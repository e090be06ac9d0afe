//! Follows paths where no field table can be compiled: into the keys of maps and of a `Struct`, into the
//! payload of an `Any`, and into JSON text.

use smallvec::smallvec;

use super::edit::{Action, Editor, Level};
use super::error::{Decoded, ProtobufError};
use super::leaves::{Leaves, MAX_DIGITS, Selected, each_field, key_text};
use super::occurrences::{ROOT, Run, StackRange, values_in};
use super::wire::{prefixed, write_tag};
use crate::codec::CodecError;
use crate::codec::search::{Outcome, Searcher, Task, Text, Visitor};
use crate::schema::matcher::{Open, Position, Transition, Verdict};
use crate::schema::model::{FieldRole, Kind, Schema, TypeId};
use crate::schema::protobuf::Origin;
use crate::schema::protobuf::declared::{Declarations, FieldType, Label, Member, Message, Role};
use crate::schema::protobuf::scalar::{self, WireType};
use crate::schema::selection::{KEPT, Selector};

/// A `google.protobuf.Value` that is null.
const NULL_VALUE: &[u8] = b"\x08\x00";

/// A value that paths go on into.
#[derive(Clone, Copy)]
pub struct Target<'t> {
    /// The value's type, without the lists and nulls around it.
    pub ty: TypeId,
    /// The value's field or key.
    pub name: &'t str,
    pub open: &'t [Position],
    /// Whether it lies in the payload of an `Any`.
    pub is_packed: bool,
}

/// Returns `ty` without the lists and nulls around it.
pub fn element(schema: &Schema, mut ty: TypeId) -> TypeId {
    loop {
        ty = match &schema[ty].kind {
            Kind::Array(item) => *item,
            Kind::Union(_) if let Some(only) = schema.value_branches(&ty).next() => only,
            _ => return ty,
        };
    }
}

pub struct Rewriter<'f, 'a, 'e, 's> {
    pub editor: &'f mut Editor<'a, 'e>,
    pub searcher: &'f mut Searcher<'s>,
    pub origin: &'a Origin,
    pub action: Action<'f>,
}

impl<'a> Rewriter<'_, 'a, '_, '_> {
    /// Follows paths into a datum whose own message is a `Struct`, or another type of that kind.
    pub fn root(&mut self, target: Target, depth: u32) -> Result<(), CodecError> {
        let message = &self.origin.declarations.messages[self.origin.root];
        let edits = self.editor.edits.count();
        if self.record(message, ROOT, depth, target)? == Outcome::Whole {
            self.editor.edits.truncate(edits);
            let level = Level { gathered: ROOT, end: 0, depth };
            self.editor.replace_last(&level, ROOT, |out| {
                out.extend_from_slice(NULL_VALUE);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Follows paths into each value of a member, and hides those whole that must be.
    pub fn member(&mut self, level: &Level, member: &'a Member, run: Run, target: Target) -> Result<(), CodecError> {
        self.editor.delete(level, run.dead)?;
        if run.live.is_empty() && !member.is_message() && self.searcher.is_inverse() {
            return self.hide(level, member, run.live, target.name, &[]);
        }
        for pieces in values_in(member, run.live) {
            if self.value(level, member, pieces.clone(), target)? == Outcome::Whole {
                self.hide(level, member, pieces, target.name, &[])?;
            }
        }
        Ok(())
    }

    fn value(
        &mut self,
        level: &Level,
        member: &'a Member,
        pieces: StackRange,
        target: Target,
    ) -> Result<Outcome, CodecError> {
        if member.ty == FieldType::String {
            return self.text(level, member, pieces, target);
        }
        if !member.is_message() || member.role == Role::Timestamp && self.searcher.matcher.has_paths(target.open) {
            return Ok(self.searcher.plain());
        }
        let message = &self.origin.declarations.messages[member.target];
        self.nested(level, pieces.clone(), |this, depth| match member.role {
            Role::Record => this.record(message, pieces, depth, target),
            Role::Entry => this.entry(message, pieces, depth, target),
            Role::Wrapper | Role::Timestamp => this.wrapper(message, pieces, depth, target),
        })
    }

    /// Runs `inside` on the message that `pieces` make up, and makes their lengths follow its edits.
    fn nested(
        &mut self,
        level: &Level,
        pieces: StackRange,
        inside: impl FnOnce(&mut Self, u32) -> Result<Outcome, CodecError>,
    ) -> Result<Outcome, CodecError> {
        let height = self.editor.occurrences.stack.len();
        let enclosure = self.editor.enclose(level, pieces)?;
        let outcome = inside(self, level.depth - 1)?;
        if outcome == Outcome::Whole || self.editor.edits.count() == enclosure.end {
            self.editor.edits.truncate(enclosure.start);
        }
        self.editor.occurrences.stack.truncate(height);
        Ok(outcome)
    }

    fn gather(&mut self, message: &Message, pieces: StackRange, depth: u32) -> Decoded<Level> {
        let end = self.editor.occurrences.stack[pieces.end - 1].span.payload_end;
        let gathered = self.editor.occurrences.gather(message, pieces, depth, |_| true)?;
        Ok(Level { gathered, end, depth })
    }

    fn record(
        &mut self,
        message: &'a Message,
        pieces: StackRange,
        depth: u32,
        target: Target,
    ) -> Result<Outcome, CodecError> {
        let matcher = self.searcher.matcher;
        let level = self.gather(message, pieces, depth)?;
        let mut rest = level.gathered.clone();
        let mut type_url = &[][..];
        for (index, (member, field)) in message.members.iter().zip(matcher.schema.fields(&target.ty)).enumerate() {
            let run = self.editor.occurrences.take(&mut rest, index);
            if field.role == FieldRole::Transparent && run.live.is_empty() && run.dead.is_empty() {
                continue;
            }
            if field.role == FieldRole::TypeUrl {
                type_url = self.editor.occurrences.last_payload(member, &run.live).unwrap_or_default();
            }
            let transition = matcher.field(target.open, field);
            self.note(&transition, member, &run, depth);
            let name = if field.role == FieldRole::Column { &field.name } else { target.name };
            let inner = Target { ty: element(matcher.schema, field.ty), name, open: &transition.onward, ..target };
            // A `Value` needs a kind, so it cannot lose the one that it has.
            let is_kind = field.role == FieldRole::Transparent
                && member.oneof.is_some()
                && !run.live.is_empty()
                && matches!(self.action, Action::Null | Action::Remove);
            match transition.verdict {
                Verdict::Skip => self.spare(&level, member, run, inner)?,
                Verdict::Select if is_kind => return Ok(Outcome::Whole),
                Verdict::Select => {
                    self.editor.delete(&level, run.dead)?;
                    self.hide(&level, member, run.live, name, &transition.ended)?;
                }
                Verdict::Enter if field.role == FieldRole::Payload => {
                    self.payload(&level, member, run, type_url, inner)?;
                }
                Verdict::Enter if is_kind => {
                    self.editor.delete(&level, run.dead)?;
                    if self.value(&level, member, run.live, inner)? == Outcome::Whole {
                        return Ok(Outcome::Whole);
                    }
                }
                Verdict::Enter => self.member(&level, member, run, inner)?,
            }
        }
        if target.is_packed {
            self.delete_reserved(&level, message, rest.clone())?;
        }
        self.finish(&level, rest)
    }

    fn entry(
        &mut self,
        entry: &'a Message,
        pieces: StackRange,
        depth: u32,
        target: Target,
    ) -> Result<Outcome, CodecError> {
        let matcher = self.searcher.matcher;
        let Kind::Map(ty) = matcher.schema[target.ty].kind else { return Ok(self.searcher.plain()) };
        let level = self.gather(entry, pieces, depth)?;
        let mut rest = level.gathered.clone();
        let keys = self.editor.occurrences.take(&mut rest, 0);
        let run = self.editor.occurrences.take(&mut rest, 1);
        let key = &entry.members[0];
        let value = &entry.members[1];
        let mut digits = [0; MAX_DIGITS];
        let name =
            key_text(key, self.editor.occurrences.last_payload(key, &keys.live).unwrap_or_default(), &mut digits);
        let transition = matcher.key(target.open, &name, ty);
        self.note(&transition, value, &run, depth);
        self.editor.delete(&level, run.dead)?;
        let inner = Target { ty: element(matcher.schema, ty), name: &name, open: &transition.onward, ..target };
        let outcome = match transition.verdict {
            Verdict::Skip => {
                self.spare(&level, value, Run { live: run.live.clone(), dead: 0..0 }, inner)?;
                Outcome::Done
            }
            Verdict::Select => Outcome::Whole,
            Verdict::Enter if !run.live.is_empty() => self.value(&level, value, run.live.clone(), inner)?,
            Verdict::Enter if matcher.schema.holds_fields(ty) => Outcome::Done,
            Verdict::Enter => self.searcher.plain(),
        };
        if outcome == Outcome::Whole {
            let is_removed = match self.action {
                Action::Remove => true,
                Action::Null => !self.is_json_value(value),
                _ => false,
            };
            if is_removed {
                return Ok(Outcome::Whole);
            }
            self.hide(&level, value, run.live, &name, &transition.ended)?;
        }
        if self.searcher.is_inverse() {
            self.editor.delete(&level, keys.dead)?;
        }
        self.finish(&level, rest)
    }

    /// Searches a message that stands for its one member, or a timestamp that is kept.
    fn wrapper(
        &mut self,
        message: &'a Message,
        pieces: StackRange,
        depth: u32,
        target: Target,
    ) -> Result<Outcome, CodecError> {
        let level = self.gather(message, pieces, depth)?;
        let mut rest = level.gathered.clone();
        for (index, member) in message.members.iter().enumerate() {
            let run = self.editor.occurrences.take(&mut rest, index);
            if !member.is_message() && !self.searcher.matcher.has_paths(target.open) {
                self.spare(&level, member, run, target)?;
            } else if member.is_repeated() || member.is_message() {
                self.member(&level, member, run, target)?;
            } else {
                self.editor.delete(&level, run.dead)?;
                if run.live.is_empty() {
                    return Ok(self.searcher.plain());
                }
                if self.value(&level, member, run.live, target)? == Outcome::Whole {
                    return Ok(Outcome::Whole);
                }
            }
        }
        self.finish(&level, rest)
    }

    fn payload(
        &mut self,
        level: &Level,
        member: &'a Member,
        run: Run,
        url: &[u8],
        target: Target,
    ) -> Result<(), CodecError> {
        if target.open.contains(&KEPT) {
            return Ok(self.editor.delete(level, run.dead)?);
        }
        let last = self.only_last(level, run)?;
        let is_empty = last.clone().all(|index| self.editor.occurrences.payload(index).is_empty());
        let Some((message, ty)) = self.origin.payload(url) else {
            if is_empty {
                return Ok(());
            }
            let paths = self.searcher.matcher.selector.paths();
            let is_named = target.open.iter().any(|(path, matched)| paths[*path].is_literal_to(*matched));
            if is_named || !self.searcher.is_inverse() {
                return Err(ProtobufError::UnknownPayload.into());
            }
            // What a wildcard might have spared is hidden with the rest.
            return self.hide(level, member, last, target.name, &[]);
        };
        self.searcher.note_declared(ty, target.open);
        if !is_empty {
            let target = Target { ty, is_packed: true, ..target };
            if self.nested(level, last.clone(), |this, depth| this.record(message, last.clone(), depth, target))?
                == Outcome::Whole
            {
                self.hide(level, member, last, target.name, &[])?;
            }
        }
        Ok(())
    }

    fn text(
        &mut self,
        level: &Level,
        member: &Member,
        copies: StackRange,
        target: Target,
    ) -> Result<Outcome, CodecError> {
        let task = match self.action {
            Action::Mask { redactor, .. } => Task::Mask(redactor),
            Action::Null => Task::Null,
            Action::Remove => Task::Remove,
            Action::Visit | Action::Write(..) => Task::Visit,
        };
        let text = self.editor.occurrences.payload(copies.end - 1);
        match self.searcher.text(task, target.ty, target.name, target.open, text)? {
            Text::Whole => return Ok(Outcome::Whole),
            Text::Same => self.editor.delete(level, copies.start..copies.end - 1)?,
            Text::Changed(text) => self.editor.replace_last(level, copies, |out| {
                write_field(member, text, out);
                Ok(())
            })?,
        }
        Ok(Outcome::Done)
    }

    /// Deletes all copies of a scalar but the one that readers use, and returns that one.
    fn only_last(&mut self, level: &Level, Run { live, dead }: Run) -> Decoded<StackRange> {
        let last = live.end.saturating_sub(1).max(live.start);
        self.editor.delete(level, dead)?;
        self.editor.delete(level, live.start..last)?;
        Ok(last..live.end)
    }

    /// Keeps a member, except for what `select` removes at any depth, and for displaced copies, which would count again
    /// if another member of their oneof went.
    fn spare(&mut self, level: &Level, member: &'a Member, run: Run, target: Target) -> Result<(), CodecError> {
        if matches!(self.searcher.matcher.selector, Selector::Unselected(_)) && member.is_message() {
            let open: Open = smallvec![KEPT];
            return self.member(level, member, run, Target { open: &open, ..target });
        }
        if member.oneof.is_some() || self.searcher.is_inverse() {
            self.editor.delete(level, run.dead)?;
        }
        Ok(())
    }

    fn hide(
        &mut self,
        level: &Level,
        member: &'a Member,
        live: StackRange,
        name: &str,
        counters: &[usize],
    ) -> Result<(), CodecError> {
        match self.action {
            Action::Visit => self.visit(level, member, live, name, counters)?,
            Action::Null if self.is_json_value(member) && member.label != Label::Optional => {
                for pieces in values_in(member, live) {
                    self.editor.replace_last(level, pieces, |out| {
                        write_field(member, NULL_VALUE, out);
                        Ok(())
                    })?;
                }
            }
            // The schema may still have the field.
            Action::Remove if member.label == Label::Required && !live.is_empty() => {
                let declarations = &self.origin.declarations;
                let budget = self.searcher.budget;
                self.editor
                    .replace_last(level, live, |out| write_empty(declarations, member, level.depth, budget, out))?;
            }
            action => self.editor.take_whole(level, member, Run { live, dead: 0..0 }, action)?,
        }
        Ok(())
    }

    pub fn visit(
        &mut self,
        level: &Level,
        member: &Member,
        live: StackRange,
        name: &str,
        counters: &[usize],
    ) -> Decoded<()> {
        let declarations = &*self.origin.declarations;
        for index in live {
            let wire = self.editor.occurrences.stack[index].span.wire;
            let payload = self.editor.occurrences.payload(index);
            let is_null = declarations.is_json_null(member) || self.is_json_value(member) && payload == NULL_VALUE;
            if !is_null {
                self.searcher.count(counters);
            }
            if let Visitor::Leaves(visit) = &mut self.searcher.visitor {
                let selected = Selected { member, name, wire, payload, counters, depth: level.depth - 1 };
                Leaves { origin: self.origin, row: self.searcher.row, visit }.selected(selected)?;
            }
        }
        Ok(())
    }

    /// Deletes the fields with reserved numbers. An earlier step may have taken a field from a message's declaration
    /// and left it in a payload, where no path could name it any more.
    fn delete_reserved(&mut self, level: &Level, message: &Message, undeclared: StackRange) -> Decoded<()> {
        if self.searcher.is_inverse() {
            return Ok(());
        }
        for index in undeclared {
            let number = self.editor.occurrences.stack[index].span.number;
            if message.reserved.iter().any(|range| range.contains(&number)) {
                self.editor.delete(level, index..index + 1)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, level: &Level, undeclared: StackRange) -> Result<Outcome, CodecError> {
        if self.searcher.is_inverse() {
            self.editor.delete(level, undeclared)?;
        }
        Ok(Outcome::Done)
    }

    fn note(&mut self, transition: &Transition, member: &Member, run: &Run, depth: u32) {
        self.searcher.note(transition, || self.editor.is_vacant(member, run, depth));
    }

    fn is_json_value(&self, member: &Member) -> bool {
        member.is_message() && self.origin.declarations.messages[member.target].name.full == "google.protobuf.Value"
    }
}

/// Returns whether an occurrence holds nothing but nulls and empty values.
pub fn is_vacant(declarations: &Declarations, member: &Member, payload: &[u8], depth: u32) -> bool {
    if !member.is_message() {
        return payload.is_empty() || declarations.is_json_null(member);
    }
    let message = &declarations.messages[member.target];
    let mut is_empty = member.role == Role::Wrapper || message.is_json_like() || message.is_any();
    let read = each_field(declarations, message, payload, depth, |index, span| {
        is_empty = is_empty && is_vacant(declarations, &message.members[index], span.payload(payload), depth - 1);
        Ok(())
    });
    is_empty && read.is_ok()
}

fn write_field(member: &Member, payload: &[u8], out: &mut Vec<u8>) {
    write_tag(member.number, WireType::Len, out);
    prefixed(out, |out| out.extend_from_slice(payload));
}

/// Appends a required member with its default, or with nothing but what its message requires.
fn write_empty(
    declarations: &Declarations,
    member: &Member,
    depth: u32,
    budget: usize,
    out: &mut Vec<u8>,
) -> Decoded<()> {
    let depth = depth.checked_sub(1).ok_or(ProtobufError::TooDeep)?;
    if out.len() > budget {
        return Err(ProtobufError::OutOfMemory);
    }
    let write_payload = |out: &mut Vec<u8>| {
        if !member.is_message() {
            out.extend_from_slice(member.absent.as_deref().unwrap_or_default());
            return Ok(());
        }
        let mut required =
            declarations.messages[member.target].members.iter().filter(|inner| inner.label == Label::Required);
        required.try_for_each(|inner| write_empty(declarations, inner, depth, budget, out))
    };
    let wire = scalar::wire(member.ty);
    write_tag(member.number, wire, out);
    if wire == WireType::Len {
        return prefixed(out, write_payload);
    }
    write_payload(out)?;
    if wire == WireType::StartGroup {
        write_tag(member.number, WireType::EndGroup, out);
    }
    Ok(())
}

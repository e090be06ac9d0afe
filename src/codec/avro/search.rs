//! Follows paths into the keys of maps and into JSON text, and copies a value with what they select hidden.
//!
//! The scanner has checked the value's structure and bounded its depth.

use super::cursor::Cursor;
use super::error::{AvroError, Decoded};
use super::leaves::Leaves;
use super::redact::{copy, null_value, redact_value};
use super::scan::{Label, Purpose, ValueSpan};
use super::value::{is_null, skip};
use crate::codec::search::{Outcome, Searcher, Task, Text, Visitor};
use crate::codec::{CodecError, Redact, RedactResult};
use crate::schema::matcher::{Matcher, Position, Transition, Verdict};
use crate::schema::model::{Kind, Schema, TypeId};
use crate::wire::varint;

pub struct Rewriter<'r, 'a> {
    pub searcher: &'r mut Searcher<'a>,
    pub task: Task<'r>,
}

impl Rewriter<'_, '_> {
    /// Appends the replacement for a span.
    pub fn span(&mut self, datum: &[u8], span: &ValueSpan, label: &Label, out: &mut Vec<u8>) -> Result<(), CodecError> {
        let schema = self.searcher.matcher.schema;
        let mut cursor = Cursor::new(datum, span.start as usize);
        match (&label.purpose, self.task) {
            (Purpose::Selected(_), Task::Remove) => {}
            (Purpose::Selected(counters), _) => self.hide(span.ty, &label.name, counters, &mut cursor, out)?,
            (Purpose::Searched(open), _) => self.rewrite(span.ty, &label.name, open, &mut cursor, out)?,
            (Purpose::Waypoint(open), _) => {
                self.searcher.note_waypoints(open, || is_vacant(schema, span.ty, &mut cursor))
            }
        }
        if out.len() > self.searcher.budget { Err(CodecError::OutOfMemory) } else { Ok(()) }
    }

    /// Appends the value at the cursor, which paths enter at the `open` positions.
    fn rewrite(
        &mut self,
        ty: TypeId,
        name: &str,
        open: &[Position],
        cursor: &mut Cursor,
        out: &mut Vec<u8>,
    ) -> Result<(), CodecError> {
        let matcher = self.searcher.matcher;
        let start = out.len();
        self.item(ty, name, open, cursor, out)?;
        if matches!(self.task, Task::Remove) && matcher.schema.holds_fields(ty) {
            let mut blanked = std::mem::take(&mut self.searcher.spare);
            blanked.clear();
            blanked.extend(out.drain(start..));
            strip(matcher, ty, open, &mut Cursor::new(&blanked, 0), out)?;
            self.searcher.spare = blanked;
        }
        Ok(())
    }

    /// Enters a value that cannot be removed, or hides it whole where it is.
    fn item(
        &mut self,
        ty: TypeId,
        name: &str,
        open: &[Position],
        cursor: &mut Cursor,
        out: &mut Vec<u8>,
    ) -> Result<(), CodecError> {
        if self.enter(ty, name, open, cursor, out)? == Outcome::Whole {
            self.hide(ty, name, &[], cursor, out)?;
        }
        Ok(())
    }

    /// Does what [`Self::enter`] does, for the value of a field or a key.
    fn follow(
        &mut self,
        transition: &Transition,
        ty: TypeId,
        name: &str,
        cursor: &mut Cursor,
        out: &mut Vec<u8>,
    ) -> Result<Outcome, CodecError> {
        let schema = self.searcher.matcher.schema;
        self.searcher.note(transition, || is_vacant(schema, ty, &mut cursor.clone()));
        match transition.verdict {
            Verdict::Skip => Ok(copy(schema, ty, cursor, out).map(|()| Outcome::Done)?),
            Verdict::Enter => self.enter(ty, name, &transition.onward, cursor, out),
            Verdict::Select => Ok(Outcome::Whole),
        }
    }

    /// Searches inside a value and appends it. If it returns [`Outcome::Whole`], the cursor and `out` are as they were.
    fn enter(
        &mut self,
        ty: TypeId,
        name: &str,
        open: &[Position],
        cursor: &mut Cursor,
        out: &mut Vec<u8>,
    ) -> Result<Outcome, CodecError> {
        let matcher = self.searcher.matcher;
        let schema = matcher.schema;
        let start = *cursor;
        let written = out.len();
        let mut outcome = Outcome::Done;
        match &schema[ty].kind {
            Kind::Record(_) if schema[ty].is_empty => {}
            Kind::Record(fields) => {
                for field in fields {
                    let transition = matcher.field(open, field);
                    if self.follow(&transition, field.ty, &field.name, cursor, out)? == Outcome::Whole {
                        self.hide(field.ty, &field.name, &transition.ended, cursor, out)?;
                    }
                }
            }
            Kind::Union(branches) => {
                let branch = *cursor.pick(branches)?.1;
                out.extend_from_slice(cursor.since(start.at));
                outcome = self.enter(branch, name, open, cursor, out)?;
            }
            Kind::Array(item) if !schema[*item].is_empty => {
                blocks(cursor, out, |cursor, out| self.item(*item, name, open, cursor, out))?;
            }
            Kind::Map(value) => blocks(cursor, out, |cursor, out| self.entry(*value, open, cursor, out))?,
            Kind::String if schema[ty].is_text() => {
                match self.searcher.text(self.task, ty, name, open, cursor.bytes()?)? {
                    Text::Same => out.extend_from_slice(cursor.since(start.at)),
                    Text::Changed(text) => varint::write_prefixed(out, text),
                    Text::Whole => outcome = Outcome::Whole,
                }
            }
            _ => {
                copy(schema, ty, cursor, out)?;
                if matcher.has_paths(open) {
                    outcome = self.searcher.plain();
                }
            }
        }
        if outcome == Outcome::Whole {
            *cursor = start;
            out.truncate(written);
        }
        if out.len() > self.searcher.budget { Err(CodecError::OutOfMemory) } else { Ok(outcome) }
    }

    /// Searches one entry of a map and appends it, or appends nothing if the entry is removed.
    fn entry(
        &mut self,
        ty: TypeId,
        open: &[Position],
        cursor: &mut Cursor,
        out: &mut Vec<u8>,
    ) -> Result<(), CodecError> {
        let schema = self.searcher.matcher.schema;
        let start = cursor.at;
        let written = out.len();
        // Readers mend such bytes.
        let key = String::from_utf8_lossy(cursor.bytes()?);
        out.extend_from_slice(cursor.since(start));
        let transition = self.searcher.matcher.key(open, &key, ty);
        if self.follow(&transition, ty, &key, cursor, out)? == Outcome::Done {
            return Ok(());
        }
        let is_removed = match self.task {
            Task::Remove => true,
            Task::Null => schema.null_branch(ty).is_none(),
            Task::Mask(_) | Task::Visit => false,
        };
        if is_removed {
            out.truncate(written);
            return Ok(skip(schema, ty, cursor)?);
        }
        Ok(self.hide(ty, &key, &transition.ended, cursor, out)?)
    }

    fn hide(
        &mut self,
        ty: TypeId,
        name: &str,
        counters: &[usize],
        cursor: &mut Cursor,
        out: &mut Vec<u8>,
    ) -> Decoded<()> {
        let schema = self.searcher.matcher.schema;
        match self.task {
            Task::Mask(redactor) => redact_value(schema, ty, cursor, redactor, self.searcher.budget, out),
            Task::Null | Task::Remove => blank(schema, ty, cursor, out),
            Task::Visit => {
                if !is_null(schema, ty, *cursor) {
                    self.searcher.count(counters);
                }
                match &mut self.searcher.visitor {
                    Visitor::Leaves(visit) => Leaves { schema, row: self.searcher.row, visit }.value(ty, name, cursor),
                    _ => skip(schema, ty, cursor),
                }
            }
        }
    }
}

/// Copies the blocks of an array or a map, with each item as `item` appends it. An item that
/// appends nothing is removed.
fn blocks(
    cursor: &mut Cursor,
    out: &mut Vec<u8>,
    mut item: impl FnMut(&mut Cursor, &mut Vec<u8>) -> Result<(), CodecError>,
) -> Result<(), CodecError> {
    loop {
        let start = cursor.at;
        let (count, _) = cursor.block()?;
        let header = out.len()..out.len() + cursor.at - start;
        out.extend_from_slice(cursor.since(start));
        if count == 0 {
            return Ok(());
        }
        let mut kept = 0;
        for _ in 0..count {
            let written = out.len();
            item(cursor, out)?;
            kept += i64::from(out.len() > written);
        }
        if kept == 0 {
            out.truncate(header.start);
        } else if out[header.start..] != *cursor.since(start) {
            let length = out.len() - header.end;
            varint::write(out, kept);
            varint::move_to_front(out, header, length);
        }
    }
}

/// The mask that empties a value that cannot be removed, as its schema still has it.
struct Blank;

impl Redact for Blank {
    fn text(&self, _: &str, _: &mut Vec<u8>) -> RedactResult {
        Ok(())
    }

    fn bytes(&self, _: &[u8], _: &mut Vec<u8>) -> RedactResult {
        Ok(())
    }

    fn may_zero(&self) -> RedactResult {
        Ok(())
    }
}

/// Appends null, or else the emptiest value of the type.
fn blank(schema: &Schema, ty: TypeId, cursor: &mut Cursor, out: &mut Vec<u8>) -> Decoded<()> {
    if schema[ty].is_empty || null_value(schema, ty, out) {
        return skip(schema, ty, cursor);
    }
    match &schema[ty].kind {
        Kind::Record(fields) => fields.iter().try_for_each(|field| blank(schema, field.ty, cursor, out)),
        Kind::Union(branches) => {
            let (index, branch) = cursor.pick(branches)?;
            varint::write(out, index as i64);
            blank(schema, *branch, cursor, out)
        }
        Kind::Array(_) | Kind::Map(_) => {
            out.push(0);
            skip(schema, ty, cursor)
        }
        _ => redact_value(schema, ty, cursor, &Blank, usize::MAX, out),
    }
}

/// Copies a value without the fields that the derived schema lacks. The others that a step removes,
/// under some keys only, have been blanked.
fn strip(
    matcher: Matcher,
    ty: TypeId,
    open: &[Position],
    cursor: &mut Cursor,
    out: &mut Vec<u8>,
) -> Result<(), CodecError> {
    let schema = matcher.schema;
    let start = cursor.at;
    match &schema[ty].kind {
        _ if schema[ty].is_empty => Ok(()),
        Kind::Record(fields) => fields.iter().try_for_each(|field| {
            let transition = matcher.field(open, field);
            match transition.verdict {
                Verdict::Skip => Ok(copy(schema, field.ty, cursor, out)?),
                Verdict::Enter => strip(matcher, field.ty, &transition.onward, cursor, out),
                Verdict::Select => Ok(skip(schema, field.ty, cursor)?),
            }
        }),
        Kind::Union(branches) => {
            let branch = *cursor.pick(branches)?.1;
            out.extend_from_slice(cursor.since(start));
            strip(matcher, branch, open, cursor, out)
        }
        // An item may have no bytes left, so this cannot count them by what they append.
        Kind::Array(item) if !schema[*item].is_empty && schema.holds_fields(*item) => {
            while let (count @ 1.., _) = cursor.block()? {
                varint::write(out, count as i64);
                (0..count).try_for_each(|_| strip(matcher, *item, open, cursor, out))?;
            }
            out.push(0);
            Ok(())
        }
        Kind::Map(value) if let Some(open) = matcher.values(open, *value) => blocks(cursor, out, |cursor, out| {
            let start = cursor.at;
            cursor.bytes()?;
            out.extend_from_slice(cursor.since(start));
            strip(matcher, *value, &open, cursor, out)
        }),
        _ => Ok(copy(schema, ty, cursor, out)?),
    }
}

/// Returns whether a value is null, an empty map, or an array of nothing but such values.
fn is_vacant(schema: &Schema, ty: TypeId, cursor: &mut Cursor) -> bool {
    let mut check = || -> Result<bool, AvroError> {
        Ok(match &schema[ty].kind {
            Kind::Null => true,
            Kind::Union(branches) => is_vacant(schema, *cursor.pick(branches)?.1, cursor),
            Kind::Map(_) => cursor.block()?.0 == 0,
            Kind::Array(item) => {
                while let (count @ 1.., _) = cursor.block()? {
                    if !(0..count).all(|_| is_vacant(schema, *item, cursor)) {
                        return Ok(false);
                    }
                }
                true
            }
            _ => false,
        })
    };
    check().unwrap_or(false)
}

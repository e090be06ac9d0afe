//! Visits and replaces the scalars of a Protobuf datum.

use std::rc::Rc;

use super::Datum;
use super::fields::{FieldSet, Site, Visitor};
use super::protobuf_read::{Message, Occurrence};
use super::protobuf_write::{Writer, framed};
use super::value::{ItemCount, Record, Value};
use crate::codec::CodecError;
use crate::schema::model::{Kind, Schema};
use crate::schema::protobuf::declared::{FieldType, Label, Member, Role};

pub fn rewrite<'a, E: From<CodecError>>(
    datum: Datum<'a>,
    fields: &FieldSet,
    visit: Visitor<'_, 'a, E>,
) -> Result<Option<Vec<u8>>, E> {
    Walk { schema: datum.schema, fields, visit }.message(Message::root(datum)?, Role::Record, None)
}

struct Walk<'f, 'v, 'a, E> {
    schema: &'a Schema,
    fields: &'f FieldSet,
    visit: Visitor<'v, 'a, E>,
}

/// The new occurrences of a member, which take the position of its last.
struct Replacement {
    member: usize,
    position: Option<usize>,
    bytes: Vec<u8>,
}

impl<'a, E: From<CodecError>> Walk<'_, '_, 'a, E> {
    /// Returns a message's new payload, if it changes. The value of a map's entry or of a wrapper lies at `outer`.
    fn message(&mut self, message: Message<'a>, role: Role, outer: Option<Site<'_, 'a>>) -> Result<Option<Vec<u8>>, E> {
        let schema = self.schema;
        let members = &message.declared().members;
        let all = message.occurrences()?;
        let holder = Record::Protobuf(message.clone());
        let record = message.origin.records.get(&message.index).filter(|_| role == Role::Record);
        let mut replacements = Vec::new();
        for (index, member) in members.iter().enumerate() {
            let site = match record.map(|ty| (*ty, &schema[*ty].kind)) {
                Some((ty, Kind::Record(fields))) if self.fields.contains(ty, index) => {
                    Some(Site::new(&fields[index], &holder))
                }
                Some((_, Kind::Record(fields))) if self.fields.is_inside(fields[index].ty) => None,
                None if index + 1 == members.len() => outer,
                _ => continue,
            };
            let own = message.counting(&all, index);
            let position = all.iter().rposition(|occurrence| occurrence.member == Some(index));
            // What a later member of a `oneof` replaces is never read, but would stay in the bytes unvisited.
            let is_replaced = own.is_empty() && position.is_some();
            let bytes = if is_replaced { Some(Vec::new()) } else { self.member(&message, member, &own, site)? };
            replacements.extend(bytes.map(|bytes| Replacement { member: index, position, bytes }));
        }
        Ok((!replacements.is_empty()).then(|| replace(&all, &replacements)))
    }

    /// Returns a member's new occurrences, if they change.
    fn member(
        &mut self,
        message: &Message<'a>,
        member: &'a Member,
        own: &[Occurrence<'a>],
        site: Option<Site<'_, 'a>>,
    ) -> Result<Option<Vec<u8>>, E> {
        if !member.is_message() || member.role == Role::Timestamp {
            // A field that has no presence is visited with its default.
            let site = site.filter(|_| !own.is_empty() || member.label == Label::Implicit);
            return site.map_or(Ok(None), |site| self.scalars(message, member, own, site));
        }
        let mut out = Vec::new();
        let mut is_changed = false;
        for merged in own.chunks(if member.is_repeated() { 1 } else { usize::MAX }) {
            let Some(payload) = self.message(message.child(member, merged)?, member.role, site)? else {
                out.extend(merged.iter().flat_map(|occurrence| occurrence.whole));
                continue;
            };
            is_changed = true;
            framed::<CodecError>(member, &mut out, |out| {
                out.extend(payload);
                Ok(())
            })?;
        }
        Ok(is_changed.then_some(out))
    }

    fn scalars(
        &mut self,
        message: &Message<'a>,
        member: &'a Member,
        own: &[Occurrence<'a>],
        site: Site<'_, 'a>,
    ) -> Result<Option<Vec<u8>>, E> {
        let site = Site { type_name: type_name(member.ty), ..site };
        let mut value = message.read(member, own, &mut ItemCount::default())?;
        let scalars = match &mut value {
            Value::List(items) => &mut Rc::make_mut(items)[..],
            one => std::slice::from_mut(one),
        };
        let mut is_changed = false;
        for scalar in scalars {
            if let Some(new) = (self.visit)(&site, scalar)? {
                *scalar = new;
                is_changed = true;
            }
        }
        if !is_changed {
            return Ok(None);
        }
        let mut out = Vec::new();
        Writer(&message.origin.declarations).member(member, &value, &mut out)?;
        Ok(Some(out))
    }
}

fn replace(all: &[Occurrence], replacements: &[Replacement]) -> Vec<u8> {
    let mut out = Vec::new();
    for (position, occurrence) in all.iter().enumerate() {
        match replacements.iter().find(|replacement| occurrence.member == Some(replacement.member)) {
            None => out.extend_from_slice(occurrence.whole),
            Some(replacement) if replacement.position == Some(position) => out.extend_from_slice(&replacement.bytes),
            Some(_) => {}
        }
    }
    for replacement in replacements.iter().filter(|replacement| replacement.position.is_none()) {
        out.extend_from_slice(&replacement.bytes);
    }
    out
}

fn type_name(ty: FieldType) -> &'static str {
    use FieldType::*;
    match ty {
        String => "STRING",
        Bytes => "BYTES",
        Bool => "BOOLEAN",
        Float => "FLOAT",
        Double => "DOUBLE",
        Enum => "ENUM",
        Int32 | Sint32 | Uint32 | Fixed32 | Sfixed32 => "INT",
        _ => "LONG",
    }
}

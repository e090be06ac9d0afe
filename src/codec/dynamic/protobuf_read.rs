//! Reads single values in Protobuf. Well-known types are what they stand for, as CEL has them.

use std::rc::Rc;

use super::Datum;
use super::value::{Entries, ItemCount, Key, NANOS_PER_SECOND, Record, UNFIT, Value};
use crate::codec::CodecError;
use crate::codec::protobuf::error::ProtobufError;
use crate::codec::protobuf::wire;
use crate::schema::model::Schema;
use crate::schema::protobuf::Origin;
use crate::schema::protobuf::declared::{self, FieldType, Label, Member, Role};
use crate::schema::protobuf::scalar::{self, WireType};

pub(super) const DURATION: &str = "google.protobuf.Duration";
pub(super) const JSON_VALUE: &str = "google.protobuf.Value";

#[derive(Clone)]
pub struct Message<'a> {
    pub(super) origin: &'a Origin,
    /// The index of its declaration.
    pub(super) index: usize,
    /// The payloads of its occurrences, which readers merge.
    pub(super) parts: Rc<[&'a [u8]]>,
    /// How many more messages may open.
    depth: u32,
}

/// One field on the wire.
#[derive(Clone, Copy)]
pub(super) struct Occurrence<'a> {
    /// The index of its member, unless readers take it for an unknown field.
    pub member: Option<usize>,
    wire: WireType,
    payload: &'a [u8],
    pub whole: &'a [u8],
}

pub(super) fn origin_of(schema: &Schema) -> Result<&Origin, CodecError> {
    Origin::of(schema).map_err(|why| CodecError::Undecodable(why.into()))
}

impl<'a> Message<'a> {
    pub(super) fn root(Datum { schema, bytes, max_nesting }: Datum<'a>) -> Result<Self, CodecError> {
        let origin = origin_of(schema)?;
        Ok(Self { origin, index: origin.root, parts: [bytes].into(), depth: max_nesting as u32 })
    }

    pub(super) fn child(&self, member: &Member, occurrences: &[Occurrence<'a>]) -> Result<Self, CodecError> {
        let depth = self.depth.checked_sub(1).ok_or(ProtobufError::TooDeep)?;
        let parts = occurrences.iter().map(|occurrence| occurrence.payload).collect();
        Ok(Self { origin: self.origin, index: member.target, parts, depth })
    }

    pub(super) fn declared(&self) -> &'a declared::Message {
        &self.origin.declarations.messages[self.index]
    }

    pub(super) fn occurrences(&self) -> Result<Vec<Occurrence<'a>>, CodecError> {
        let declared = self.declared();
        let mut all = Vec::new();
        for part in self.parts.iter().copied() {
            let mut at = 0;
            while at < part.len() {
                let span = wire::field(part, at, self.depth)?;
                let fits = |index: &usize| {
                    let member = &declared.members[*index];
                    span.wire == scalar::wire(member.ty) || span.wire == WireType::Len && may_be_packed(member)
                };
                let member = declared.find(span.number).filter(fits);
                let whole = &part[at..span.end as usize];
                all.push(Occurrence { member, wire: span.wire, payload: span.payload(part), whole });
                at += whole.len();
            }
        }
        Ok(all)
    }

    /// Returns the occurrences of a member that no later member of its `oneof` replaces.
    pub(super) fn counting(&self, all: &[Occurrence<'a>], index: usize) -> Vec<Occurrence<'a>> {
        let members = &self.declared().members;
        let oneof = members[index].oneof;
        let mut own = Vec::new();
        for occurrence in all {
            match occurrence.member {
                Some(member) if member == index => own.push(*occurrence),
                Some(other) if oneof.is_some() && members[other].oneof == oneof => own.clear(),
                _ => {}
            }
        }
        own
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.declared().members.iter().position(|member| member.name == name)
    }

    pub(super) fn get(&self, name: &str) -> Result<Option<Value<'a>>, CodecError> {
        self.position(name).map(|index| self.member(index, &mut ItemCount::default())).transpose()
    }

    pub(super) fn has(&self, name: &str) -> Result<bool, CodecError> {
        let Some(index) = self.position(name) else { return Ok(false) };
        Ok(is_set(&self.declared().members[index], &self.counting(&self.occurrences()?, index)))
    }

    /// Returns the members that are set.
    pub(super) fn entries(&self) -> Result<Entries<'a>, CodecError> {
        self.set_members(&mut ItemCount::default())
    }

    fn set_members(&self, count: &mut ItemCount) -> Result<Entries<'a>, CodecError> {
        let all = self.occurrences()?;
        let mut entries = Entries::new();
        for (index, member) in self.declared().members.iter().enumerate() {
            let own = self.counting(&all, index);
            if is_set(member, &own) {
                entries.insert(Key::Text(member.name.as_str().into()), self.read(member, &own, count)?);
            }
        }
        Ok(entries)
    }

    pub(super) fn size(&self) -> usize {
        self.parts.iter().map(|part| part.len()).sum()
    }

    pub(super) fn full_name(&self) -> &'a str {
        &self.declared().name.full
    }

    fn member(&self, index: usize, count: &mut ItemCount) -> Result<Value<'a>, CodecError> {
        let Some(member) = self.declared().members.get(index) else { return Ok(Value::Null) };
        self.read(member, &self.counting(&self.occurrences()?, index), count)
    }

    pub(super) fn read(
        &self,
        member: &'a Member,
        own: &[Occurrence<'a>],
        count: &mut ItemCount,
    ) -> Result<Value<'a>, CodecError> {
        match member.label {
            Label::Map => {
                let mut entries = Entries::new();
                for occurrence in own.chunks(1) {
                    let entry = self.child(member, occurrence)?;
                    entries.insert(entry.member(0, count)?.to_key().ok_or(UNFIT)?, entry.member(1, count)?);
                }
                Ok(Value::Map(Rc::new(entries)))
            }
            Label::Repeated => self.items(member, own, count).map(Value::list),
            _ => self.one(member, own, count),
        }
    }

    fn items(
        &self,
        member: &'a Member,
        own: &[Occurrence<'a>],
        count: &mut ItemCount,
    ) -> Result<Vec<Value<'a>>, CodecError> {
        let mut items = Vec::new();
        for occurrence in own {
            if occurrence.wire != WireType::Len || !may_be_packed(member) {
                items.push(self.one(member, &[*occurrence], count)?);
                continue;
            }
            let mut rest = occurrence.payload;
            while !rest.is_empty() {
                let payload = wire::take_packed(&mut rest, scalar::wire(member.ty))?;
                items.push(self.one(member, &[Occurrence { payload, ..*occurrence }], count)?);
            }
        }
        Ok(items)
    }

    /// Reads the one value that these occurrences make. With none, that is the member's default.
    fn one(&self, member: &'a Member, own: &[Occurrence<'a>], count: &mut ItemCount) -> Result<Value<'a>, CodecError> {
        count.add()?;
        if !member.is_message() {
            let default = || member.absent.as_deref().or(member.default.as_ref().map(|it| &it.payload[..]));
            let payload = own.last().map(|last| last.payload).or_else(default).unwrap_or_default();
            let is_null = self.origin.declarations.is_json_null(member);
            return if is_null { Ok(Value::Null) } else { read_scalar(member.ty, payload) };
        }
        let child = self.child(member, own)?;
        Ok(match (member.role, child.full_name()) {
            (Role::Wrapper, _) if own.is_empty() => Value::Null,
            (Role::Wrapper, _) => child.member(0, count)?,
            (Role::Timestamp, _) => Value::Timestamp(child.nanos(count)?, None),
            (_, DURATION) => Value::Duration(child.nanos(count)?),
            (_, JSON_VALUE) => child.set_members(count)?.into_values().next().unwrap_or(Value::Null),
            _ if child.declared().is_json_like() => child.member(0, count)?,
            _ => Value::Record(Record::Protobuf(child)),
        })
    }

    /// Reads a message of seconds and nanoseconds.
    fn nanos(&self, count: &mut ItemCount) -> Result<i128, CodecError> {
        let seconds = self.member(0, count)?.as_integer().unwrap_or_default();
        Ok(seconds * NANOS_PER_SECOND + self.member(1, count)?.as_integer().unwrap_or_default())
    }
}

fn may_be_packed(member: &Member) -> bool {
    member.is_repeated() && scalar::is_packable(member.ty)
}

fn is_set(member: &Member, own: &[Occurrence]) -> bool {
    own.last().is_some_and(|last| match (member.label, last.wire) {
        (Label::Implicit, WireType::Len) => member.is_message() || !last.payload.is_empty(),
        (Label::Implicit, _) => scalar::read_number(member.ty, last.payload) != 0,
        _ => true,
    })
}

fn read_scalar(ty: FieldType, payload: &[u8]) -> Result<Value<'_>, CodecError> {
    use FieldType::*;
    let number = || scalar::read_number(ty, payload);
    Ok(match ty {
        String => Value::text(str::from_utf8(payload).map_err(|_| ProtobufError::NotUtf8)?),
        Bytes => Value::Bytes(payload.into()),
        Bool => Value::Bool(number() != 0),
        Float => Value::Double(f32::from_bits(number() as u32).into()),
        Double => Value::Double(f64::from_bits(number() as u64)),
        Uint32 | Uint64 | Fixed32 | Fixed64 => Value::Uint(number() as u64),
        _ => Value::Int(number()),
    })
}

pub fn read_datum(datum: Datum) -> Result<Value, CodecError> {
    Ok(Value::Record(Record::Protobuf(Message::root(datum)?)))
}

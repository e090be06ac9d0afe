//! Writes single values in Protobuf.

use super::protobuf_read::{DURATION, JSON_VALUE, origin_of};
use super::value::{Key, NANOS_PER_SECOND, Record, UNFIT, Value};
use crate::codec::CodecError;
use crate::codec::protobuf::wire;
use crate::schema::model::Schema;
use crate::schema::protobuf::declared::{Declarations, FieldType, Label, Member, Role};
use crate::schema::protobuf::scalar::{self, WireType};

pub fn write_datum(schema: &Schema, value: &Value, out: &mut Vec<u8>) -> Result<(), CodecError> {
    let origin = origin_of(schema)?;
    Writer(&origin.declarations).message(origin.root, Role::Record, value, out)
}

#[derive(Clone, Copy)]
pub(super) struct Writer<'d>(pub &'d Declarations);

impl Writer<'_> {
    pub fn member(self, member: &Member, value: &Value, out: &mut Vec<u8>) -> Result<(), CodecError> {
        match (member.label, value) {
            (Label::Required, Value::Null) => Err(UNFIT),
            (_, Value::Null) => Ok(()),
            (Label::Repeated, Value::List(items)) => items.iter().try_for_each(|item| self.one(member, item, out)),
            (Label::Repeated, _) => Err(UNFIT),
            (Label::Map, _) => value.entries()?.ok_or(UNFIT)?.iter().try_for_each(|(key, value)| {
                let entry = &self.0.messages[member.target].members;
                framed(member, out, |out| {
                    self.one(&entry[0], &key.to_value(), out)?;
                    self.one(&entry[1], value, out)
                })
            }),
            _ => self.one(member, value, out),
        }
    }

    /// Writes one occurrence of a member.
    fn one(self, member: &Member, value: &Value, out: &mut Vec<u8>) -> Result<(), CodecError> {
        framed(member, out, |out| {
            match (member.ty, value) {
                _ if member.is_message() => self.message(member.target, member.role, value, out)?,
                (FieldType::String, Value::Text(text)) => out.extend(text.bytes()),
                (FieldType::Bytes, Value::Bytes(bytes)) => out.extend_from_slice(bytes),
                (FieldType::Bool, Value::Bool(flag)) => out.push((*flag).into()),
                (FieldType::Bool, _) => return Err(UNFIT),
                (FieldType::Float, _) => out.extend((value.as_double().ok_or(UNFIT)? as f32).to_le_bytes()),
                (FieldType::Double, _) => out.extend(value.as_double().ok_or(UNFIT)?.to_le_bytes()),
                (FieldType::Enum, Value::Text(symbol)) => {
                    let number = self.0.enums[member.target].number(symbol).ok_or(UNFIT)?;
                    scalar::write_integer(member.ty, number.into(), out).ok_or(UNFIT)?;
                }
                (ty, _) => scalar::write_integer(ty, value.as_integer().ok_or(UNFIT)?, out).ok_or(UNFIT)?,
            }
            Ok(())
        })
    }

    fn message(self, index: usize, role: Role, value: &Value, out: &mut Vec<u8>) -> Result<(), CodecError> {
        let declared = &self.0.messages[index];
        let mut write =
            |position: usize, value: &Value| self.member(declared.members.get(position).ok_or(UNFIT)?, value, out);
        let whole = |seconds: i128| i64::try_from(seconds).map(Value::Int).map_err(|_| UNFIT);
        match (role, declared.name.full.as_str(), value) {
            (Role::Wrapper, ..) => write(0, value),
            (Role::Timestamp, _, Value::Timestamp(nanos, _)) => {
                write(0, &whole(nanos.div_euclid(NANOS_PER_SECOND))?)?;
                write(1, &whole(nanos.rem_euclid(NANOS_PER_SECOND))?)
            }
            (_, DURATION, Value::Duration(nanos)) => {
                write(0, &whole(nanos / NANOS_PER_SECOND)?)?;
                write(1, &whole(nanos % NANOS_PER_SECOND)?)
            }
            // Its members are the null, the number, the string, the boolean, the object and the list.
            (_, JSON_VALUE, _) => match value {
                Value::Null => write(0, &Value::Int(0)),
                Value::Text(_) => write(2, value),
                Value::Bool(_) => write(3, value),
                Value::Map(_) | Value::Record(_) => write(4, value),
                Value::List(_) => write(5, value),
                _ => write(1, value),
            },
            _ if declared.is_json_like() => write(0, value),
            (_, _, Value::Record(Record::Protobuf(message))) if message.index == index => {
                out.extend(message.parts.concat());
                Ok(())
            }
            _ => {
                let entries = value.entries()?.ok_or(UNFIT)?;
                let mut written = 0;
                for (position, member) in declared.members.iter().enumerate() {
                    let given = entries.get(&Key::Text(member.name.as_str().into()));
                    written += usize::from(given.is_some());
                    write(position, given.unwrap_or(&Value::Null))?;
                }
                if written < entries.len() {
                    Err(CodecError::Encode("it has a key that names no field"))
                } else {
                    Ok(())
                }
            }
        }
    }
}

/// Writes a member's tag, and then its payload in the form that the tag announces.
pub(super) fn framed<E>(
    member: &Member,
    out: &mut Vec<u8>,
    payload: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    let wire = scalar::wire(member.ty);
    wire::write_tag(member.number, wire, out);
    if wire == WireType::Len {
        return wire::prefixed(out, payload);
    }
    payload(out)?;
    if wire == WireType::StartGroup {
        wire::write_tag(member.number, WireType::EndGroup, out);
    }
    Ok(())
}

//! Lists what a field table selects, and the scalars inside it, without editing anything.
//!
//! Every copy of a field counts, since a step hides them all. An error ends the visit of its row, and
//! the step that edits the row reports it.

use std::borrow::Cow;
use std::io::Write;

use super::error::{Decoded, ProtobufError};
use super::field_table::{FieldTable, Step};
use super::occurrences::{is_listed, is_read};
use super::wire::{self, Span, take_packed};
use crate::codec::common::time::NANOS_PER_SECOND;
use crate::codec::{Leaf, Scalar};
use crate::schema::protobuf::Origin;
use crate::schema::protobuf::declared::{Declarations, FieldType, Member, Message, Role};
use crate::schema::protobuf::scalar::{self, WireType, read_number};

/// The length of the longest integer, in decimal.
pub const MAX_DIGITS: usize = 20;

/// One occurrence of a field that a selector selects.
pub struct Selected<'a> {
    pub member: &'a Member,
    pub name: &'a str,
    pub wire: WireType,
    pub payload: &'a [u8],
    /// The paths and tags that name it.
    pub counters: &'a [usize],
    /// The number of messages that may still open, its own included.
    pub depth: u32,
}

/// Calls `visit` for each field of a message that a field table with no search takes.
#[inline]
pub fn each_selected(
    declarations: &Declarations,
    table: &FieldTable,
    node: usize,
    bytes: &[u8],
    depth: u32,
    visit: &mut impl FnMut(Selected),
) -> Decoded<()> {
    let node = &table.nodes[node];
    let message = &declarations.messages[node.message];
    each_field(declarations, message, bytes, depth, |index, span| {
        let member = &message.members[index];
        let payload = span.payload(bytes);
        match node.steps[index] {
            Step::Skip | Step::Keep | Step::Search(_) => {}
            Step::Enter(inner) => each_selected(declarations, table, inner, payload, depth - 1, visit)?,
            Step::Take(_) => {
                let counters = &node.counters[index];
                visit(Selected { member, name: &member.name, wire: span.wire, payload, counters, depth: depth - 1 });
            }
        }
        Ok(())
    })
}

/// Calls `visit` with the index of each field that readers take for a member.
#[inline(always)]
pub fn each_field(
    declarations: &Declarations,
    message: &Message,
    bytes: &[u8],
    depth: u32,
    mut visit: impl FnMut(usize, Span) -> Decoded<()>,
) -> Decoded<()> {
    let depth = depth.checked_sub(1).ok_or(ProtobufError::TooDeep)?;
    let mut at = 0;
    while at < bytes.len() {
        let span = wire::field(bytes, at, depth)?;
        at = span.end as usize;
        if let Some(index) = message.find(span.number)
            && is_read(declarations, &message.members[index], &span, bytes)
        {
            visit(index, span)?;
        }
    }
    Ok(())
}

/// Returns a map's key as a path names it.
pub fn key_text<'a>(key: &Member, payload: &'a [u8], digits: &'a mut [u8; MAX_DIGITS]) -> Cow<'a, str> {
    let text = match key.ty {
        FieldType::String => payload,
        FieldType::Bool if read_number(key.ty, payload) == 0 => b"false",
        FieldType::Bool => b"true",
        _ => {
            let mut rest = &mut digits[..];
            write!(rest, "{}", integer(key.ty, payload)).ok();
            let length = MAX_DIGITS - rest.len();
            &digits[..length]
        }
    };
    String::from_utf8_lossy(text)
}

fn integer(ty: FieldType, payload: &[u8]) -> i128 {
    let number = read_number(ty, payload);
    if matches!(ty, FieldType::Uint64 | FieldType::Fixed64) { (number as u64).into() } else { number.into() }
}

pub struct Leaves<'a> {
    pub origin: &'a Origin,
    pub row: u32,
    pub visit: &'a mut dyn FnMut(Leaf<'_>),
}

impl Leaves<'_> {
    #[inline]
    pub fn selected(&mut self, Selected { member, name, wire, payload, depth, .. }: Selected) -> Decoded<()> {
        if member.ty == FieldType::String {
            (self.visit)(Leaf { row: self.row, name, value: Scalar::Text(payload) });
            return Ok(());
        }
        self.occurrence(member, name, wire, payload, depth)
    }

    fn occurrence(
        &mut self,
        member: &Member,
        name: &str,
        wire: WireType,
        mut payload: &[u8],
        depth: u32,
    ) -> Decoded<()> {
        if member.is_message() {
            return self.message(&self.origin.declarations.messages[member.target], member.role, name, payload, depth);
        }
        if wire == scalar::wire(member.ty) {
            self.scalar(member, name, payload);
            return Ok(());
        }
        while !payload.is_empty() {
            let item = take_packed(&mut payload, scalar::wire(member.ty))?;
            if is_listed(&self.origin.declarations, member, item) {
                self.scalar(member, name, item);
            }
        }
        Ok(())
    }

    fn message(&mut self, message: &Message, role: Role, name: &str, bytes: &[u8], depth: u32) -> Decoded<()> {
        let mut digits = [0; MAX_DIGITS];
        let name = match role {
            Role::Timestamp => {
                let [seconds, nanos] = self.last_payloads(message, bytes, depth)?;
                let total = integer(FieldType::Int64, seconds) * i128::from(NANOS_PER_SECOND);
                let value = Scalar::Integer(total + integer(FieldType::Int32, nanos));
                (self.visit)(Leaf { row: self.row, name, value });
                return Ok(());
            }
            Role::Entry => key_text(&message.members[0], self.last_payloads(message, bytes, depth)?[0], &mut digits),
            Role::Record | Role::Wrapper => name.into(),
        };
        if message.is_any() {
            let [url, payload] = self.last_payloads(message, bytes, depth)?;
            if let Some((packed, _)) = self.origin.payload(url) {
                return self.message(packed, Role::Record, &name, payload, depth - 1);
            }
        }
        let has_own_names = role == Role::Record && !message.is_json_like();
        each_field(&self.origin.declarations, message, bytes, depth, |index, span| {
            if role == Role::Entry && index == 0 {
                return Ok(());
            }
            let member = &message.members[index];
            let name = if has_own_names { &member.name[..] } else { &name };
            self.occurrence(member, name, span.wire, span.payload(bytes), depth - 1)
        })
    }

    /// Returns the payloads that the two members of a message read as.
    fn last_payloads<'b>(&self, message: &Message, bytes: &'b [u8], depth: u32) -> Decoded<[&'b [u8]; 2]> {
        let mut payloads = [&[][..]; 2];
        each_field(&self.origin.declarations, message, bytes, depth, |index, span| {
            payloads[index] = span.payload(bytes);
            Ok(())
        })?;
        Ok(payloads)
    }

    fn scalar(&mut self, member: &Member, name: &str, payload: &[u8]) {
        let number = || read_number(member.ty, payload);
        let value = match member.ty {
            FieldType::String => Scalar::Text(payload),
            FieldType::Bytes => Scalar::Bytes(payload),
            FieldType::Bool => Scalar::Boolean(number() != 0),
            FieldType::Float => Scalar::Float(f32::from_bits(number() as u32).into()),
            FieldType::Double => Scalar::Float(f64::from_bits(number() as u64)),
            FieldType::Enum if self.origin.declarations.is_json_null(member) => return,
            FieldType::Enum => match self.origin.declarations.enums[member.target].symbol(number() as i32) {
                Some(symbol) => Scalar::Text(symbol.as_bytes()),
                None => Scalar::Integer(number().into()),
            },
            _ => Scalar::Integer(integer(member.ty, payload)),
        };
        (self.visit)(Leaf { row: self.row, name, value });
    }
}

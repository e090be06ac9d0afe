//! Tells from a datum's bytes whether it can be an encoding of a given message.

use super::error::{Decoded, ProtobufError};
use super::wire::{self, Span};
use crate::schema::model::Schema;
use crate::schema::protobuf::Origin;
use crate::schema::protobuf::declared::{Declarations, FieldType, Label, Member, Message};
use crate::schema::protobuf::scalar::{self, WireType};

/// The degree to which a datum fits a message, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fit {
    /// The message declares every field of the datum.
    Exact,
    /// The message declares only some fields. The producer may have a newer class than it registered.
    Partial,
    /// No serializer writes this datum for the message.
    Impossible,
}

pub fn fit(schema: &Schema, datum: &[u8], max_nesting: usize) -> Fit {
    let Ok(Origin { declarations, root, .. }) = Origin::of(schema) else { return Fit::Partial };
    match message_fit(declarations, &declarations.messages[*root], datum, max_nesting as u32 + 1) {
        Ok(fit) => fit,
        Err(ProtobufError::TooDeep) => Fit::Partial,
        Err(_) => Fit::Impossible,
    }
}

fn message_fit(declarations: &Declarations, message: &Message, bytes: &[u8], depth: u32) -> Decoded<Fit> {
    let depth = depth.checked_sub(1).ok_or(ProtobufError::TooDeep)?;
    let checks_text = declarations.units[message.name.unit].is_proto3;
    let mut worst = Fit::Exact;
    let mut at = 0;
    while at < bytes.len() && worst != Fit::Impossible {
        let span = wire::field(bytes, at, depth)?;
        at = span.end as usize;
        let payload = span.payload(bytes);
        let own = match message.find(span.number).map(|index| &message.members[index]) {
            None => Fit::Partial,
            Some(member) if is_packed(member, &span, payload) => Fit::Exact,
            Some(member) if span.wire != scalar::wire(member.ty) => Fit::Impossible,
            Some(member) if member.is_message() => {
                message_fit(declarations, &declarations.messages[member.target], payload, depth)?
            }
            Some(member) if member.ty == FieldType::String && checks_text && str::from_utf8(payload).is_err() => {
                Fit::Impossible
            }
            Some(_) => Fit::Exact,
        };
        worst = worst.max(own);
    }
    Ok(worst)
}

fn is_packed(member: &Member, span: &Span, mut payload: &[u8]) -> bool {
    if span.wire != WireType::Len || member.label != Label::Repeated || !scalar::is_packable(member.ty) {
        return false;
    }
    while !payload.is_empty() {
        if wire::take_packed(&mut payload, scalar::wire(member.ty)).is_err() {
            return false;
        }
    }
    true
}

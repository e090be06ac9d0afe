//! Checks all of a datum, for `validate`.

use super::error::{Decoded, ProtobufError};
use super::occurrences::{Occurrences, StackRange, is_read, values_in};
use super::wire;
use crate::schema::protobuf::declared::{Declarations, FieldType, Label, Message};
use crate::schema::protobuf::scalar::{self, WireType};

/// Checks the encoding of every occurrence. Parsers fail on a malformed one even if a later one replaces it.
pub fn check_encoding(declarations: &Declarations, message: &Message, bytes: &[u8], depth: u32) -> Decoded<()> {
    let depth = depth.checked_sub(1).ok_or(ProtobufError::TooDeep)?;
    let mut at = 0;
    while at < bytes.len() {
        let span = wire::field(bytes, at, depth)?;
        at = span.end as usize;
        let member = message.find(span.number).map(|index| &message.members[index]);
        let Some(member) = member.filter(|member| is_read(declarations, member, &span, bytes)) else { continue };
        let mut payload = span.payload(bytes);
        if member.is_message() {
            check_encoding(declarations, &declarations.messages[member.target], payload, depth)?;
        } else if member.ty == FieldType::String {
            str::from_utf8(payload).map_err(|_| ProtobufError::NotUtf8)?;
        } else if span.wire == WireType::Len && member.ty != FieldType::Bytes {
            while !payload.is_empty() {
                wire::take_packed(&mut payload, scalar::wire(member.ty))?;
            }
        }
    }
    Ok(())
}

/// Checks that no required field is missing. A required field may be in any piece of its message.
pub fn check_required(occurrences: &mut Occurrences, message: &Message, pieces: StackRange, depth: u32) -> Decoded<()> {
    let declarations = occurrences.declarations;
    let mut rest = occurrences.gather(message, pieces, depth, |index| index.is_some())?;
    let first = rest.start;
    for (index, member) in message.members.iter().enumerate() {
        let live = occurrences.take(&mut rest, index).live;
        if live.is_empty() && member.label == Label::Required {
            return Err(ProtobufError::Required);
        } else if member.is_message() {
            for pieces in values_in(member, live) {
                check_required(occurrences, &declarations.messages[member.target], pieces, depth - 1)?;
            }
        }
    }
    occurrences.stack.truncate(first);
    Ok(())
}

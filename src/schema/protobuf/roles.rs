//! Finds the messages that stand for something simpler than a record, and what absent fields read as.

use super::declared::{Declarations, FieldType, Label, Member, Message, Role, WRAPPER_PREFIX};
use super::scalar::Constant;

/// The deepest nesting of wrappers. It must come to an end, as every cycle of types has to pass through a record.
const MAX_WRAPPERS: usize = 128;

const GOOGLE_WRAPPERS: [&str; 9] = ["Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes"];

pub fn assign(declarations: &mut Declarations) {
    let Declarations { messages, enums, .. } = declarations;
    let apparent: Vec<_> = messages.iter().map(apparent_role).collect();
    let inside = |index: &usize| {
        let last = messages[*index].members.last().filter(|last| last.ty == FieldType::Message)?;
        (apparent[*index] != Role::Record).then_some(last.target)
    };
    let has_end = |index: usize| std::iter::successors(Some(index), inside).nth(MAX_WRAPPERS).is_none();
    let role = |(index, role): (usize, &Role)| if has_end(index) { *role } else { Role::Record };
    let roles: Vec<_> = apparent.iter().enumerate().map(role).collect();
    for (message, role) in messages.iter_mut().zip(&roles) {
        for member in &mut message.members {
            if *role == Role::Entry {
                member.label = Label::Implicit;
            }
            if member.ty == FieldType::Message {
                (member.label, member.role) = match (member.label, roles[member.target]) {
                    (Label::Repeated, Role::Entry) => (Label::Map, Role::Entry),
                    (label, Role::Entry) => (label, Role::Record),
                    other => other,
                };
            }
            let declared = member.default.as_ref().map(|default| default.payload.clone());
            let zero = || Constant::parse(member.ty, enums.get(member.target), None).map(|zero| zero.payload);
            member.absent = match member.label {
                Label::Implicit | Label::Required => declared.or_else(zero),
                // With defaults, several members of a oneof would seem to be set.
                Label::Optional if member.oneof.is_none() => declared,
                _ => None,
            };
        }
    }
}

fn apparent_role(message: &Message) -> Role {
    use FieldType::{Bytes, Double, Enum, Float, Group, Int32, Int64};
    let is = |member: &Member, number| member.number == number && !member.is_repeated() && member.oneof.is_none();
    let is_plain = |member: &Member, number| is(member, number) && member.label == Label::Implicit;
    let (scope, name) = message.name.split();
    let google = (scope == "google.protobuf" && message.name.unit != 0).then_some(name);
    match &message.members[..] {
        [key, value] if message.is_entry && is(key, 1) && is(value, 2) && value.ty != Group => {
            let is_key = !key.is_message() && !matches!(key.ty, Bytes | Double | Float | Enum);
            if is_key { Role::Entry } else { Role::Record }
        }
        [seconds, nanos] if google == Some("Timestamp") && is_plain(seconds, 1) && is_plain(nanos, 2) => {
            if (seconds.ty, nanos.ty) == (Int64, Int32) { Role::Timestamp } else { Role::Record }
        }
        [value] if value.number == 1 && value.name == "value" && value.ty != Group => {
            let wrapped = google.and_then(|name| name.strip_suffix("Value"));
            let is_googles = wrapped.is_some_and(|name| GOOGLE_WRAPPERS.contains(&name)) && is_plain(value, 1);
            // A tag has to stay on a field that steps can see.
            let is_weirs =
                name.starts_with(WRAPPER_PREFIX) && value.note.tags.is_empty() && message.note.tags.is_empty();
            if is_googles || is_weirs { Role::Wrapper } else { Role::Record }
        }
        _ => Role::Record,
    }
}

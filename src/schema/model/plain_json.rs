//! Protobuf's `Struct`, `Value` and `ListValue`, which are free-form JSON in every other format.

use super::{Detail, Field, FieldRole, Kind, Schema, Type};

/// The detail of free-form JSON that stands for such a message: the message's own type.
struct Message(Type);

impl Schema {
    /// Turns each such message into free-form JSON. They all stay records if one has tags, which only a field can carry.
    pub fn make_json_plain(&mut self) {
        if self.types.iter().flat_map(json_fields).any(|field| !field.tags.is_empty()) {
            return;
        }
        for ty in self.types.iter_mut().filter(|ty| json_fields(ty).next().is_some()) {
            *ty = Type { detail: Detail::new(Message(ty.clone())), ..Type::free_form() };
        }
    }

    /// Undoes [`Self::make_json_plain`].
    pub fn restore_json_messages(&mut self) {
        for ty in &mut self.types {
            if let Some(Message(message)) = ty.detail.get() {
                *ty = message.clone();
            }
        }
    }
}

fn json_fields(ty: &Type) -> impl Iterator<Item = &Field> {
    let fields = if let Kind::Record(fields) = &ty.kind { &fields[..] } else { &[] };
    fields.iter().filter(|field| field.role == FieldRole::Transparent)
}

//! Checks whether one schema reads what another wrote, by the rules of Confluent's registry.

use std::collections::{HashSet, VecDeque};

use super::declared::{Declarations, FieldType, Label, Member, Message, qualified};
use super::model::Origin;
use super::scalar::{is_packable, keyword};
use crate::schema::model::Schema;

/// Returns the reasons why `reader` cannot read what `writer` wrote.
pub fn incompatibilities(reader: &Schema, writer: &Schema) -> Vec<String> {
    let (reader, writer) = match (Origin::of(reader), Origin::of(writer)) {
        (Ok(reader), Ok(writer)) => (reader, writer),
        (Err(reason), _) | (_, Err(reason)) => return vec![reason],
    };
    let queue = [(String::new(), reader.root, writer.root)].into();
    let mut comparison = Comparison { new: &reader.declarations, old: &writer.declarations, queue, found: Vec::new() };
    comparison.files(reader.root, writer.root);
    let mut seen = HashSet::new();
    while let Some((path, new, old)) = comparison.queue.pop_front() {
        if seen.insert((new, old)) {
            comparison.messages(&path, &reader.declarations.messages[new], &writer.declarations.messages[old]);
        }
    }
    comparison.found
}

/// A comparison of the reader's declarations, `new`, with the writer's, `old`.
struct Comparison<'a> {
    new: &'a Declarations,
    old: &'a Declarations,
    /// Pairs of messages, and the path that leads to them.
    queue: VecDeque<(String, usize, usize)>,
    found: Vec<String>,
}

impl Comparison<'_> {
    fn files(&mut self, new_root: usize, old_root: usize) {
        let old_unit = &self.old.units[self.old.messages[old_root].name.unit];
        let new = &self.new.units[self.new.messages[new_root].name.unit].package;
        let old = &old_unit.package;
        if new != old {
            return self.found.push(format!("the package is `{new}` for the reader and `{old}` for the writer"));
        }
        let known: HashSet<_> = self.new.messages.iter().map(|message| &message.name.full).collect();
        let written = old_unit.messages.iter().map(|message| &self.old.messages[*message].name.full);
        let lost = written.filter(|name| !known.contains(name));
        self.found.extend(lost.map(|name| format!("the reader lacks the message `{name}`")));
    }

    fn messages(&mut self, path: &str, new: &Message, old: &Message) {
        let counterpart = |message: &Message, member: &Member| message.find(member.number);
        for member in &new.members {
            let path = qualified(path, &member.name);
            let written = counterpart(old, member).map(|index| &old.members[index]);
            if member.label == Label::Required && written.is_none_or(|written| written.label != Label::Required) {
                self.found.push(format!("`{path}` is required for the reader, and the writer may leave it out"));
            }
            let Some(written) = written else { continue };
            let is_rival = |other: &&Member| {
                let was_apart = |index: usize| written.oneof.is_none() || old.members[index].oneof != written.oneof;
                other.oneof == member.oneof
                    && other.number != member.number
                    && counterpart(old, other).is_some_and(was_apart)
            };
            if let Some(rival) = member.oneof.and_then(|_| new.members.iter().find(is_rival)) {
                self.found.push(format!("`{path}` shares a oneof with `{}`, and the writer may set both", rival.name));
            }
            self.members(path, member, written);
        }
        for written in old.members.iter().filter(|written| counterpart(new, written).is_none()) {
            let path = qualified(path, &written.name);
            if written.label == Label::Required {
                self.found.push(format!("the reader lacks the required field `{path}`"));
            } else if written.oneof.is_some_and(|oneof| new.oneofs.contains(&old.oneofs[oneof])) {
                self.found.push(format!("the reader's oneof lacks `{path}`"));
            }
        }
    }

    fn members(&mut self, path: String, new: &Member, old: &Member) {
        let new_type = type_name(self.new, new);
        let old_type = type_name(self.old, old);
        if family(new.ty) != family(old.ty) || new.is_message() && new_type != old_type {
            self.found.push(format!("`{path}` is {new_type} for the reader and {old_type} for the writer"));
        } else if is_packable(new.ty) && new.is_repeated() != old.is_repeated() {
            let side = if new.is_repeated() { "reader" } else { "writer" };
            self.found.push(format!("`{path}` is repeated only for the {side}"));
        } else if new.is_message() {
            self.queue.push_back((path, new.target, old.target));
        }
    }
}

/// Returns the one type that stands for all that read each other's values.
fn family(ty: FieldType) -> FieldType {
    use FieldType::*;
    match ty {
        Int32 | Uint32 | Uint64 | Bool | Enum => Int64,
        Sint32 => Sint64,
        Sfixed32 => Fixed32,
        Sfixed64 => Fixed64,
        String => Bytes,
        other => other,
    }
}

fn type_name(declarations: &Declarations, member: &Member) -> String {
    match member.ty {
        _ if member.label == Label::Map => "a map".to_owned(),
        FieldType::Message => declarations.messages[member.target].name.full.clone(),
        FieldType::Group => format!("the group {}", declarations.messages[member.target].name.full),
        FieldType::Enum => declarations.enums[member.target].name.full.clone(),
        scalar => keyword(scalar),
    }
}

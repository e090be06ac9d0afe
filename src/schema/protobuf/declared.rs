//! What a file and its imports declare, with every name resolved.

use std::ops::Range;
use std::sync::Arc;

pub use prost_reflect::prost_types::field_descriptor_proto::Type as FieldType;

use super::scalar::Constant;
use crate::schema::model::Annotations;
use crate::schema::model::connect::MaskedForm;

pub const MAX_NUMBER: u32 = (1 << 29) - 1;

/// The start of the names of the messages that weir puts around a value which Protobuf cannot hold directly, such as a
/// list in a list.
pub const WRAPPER_PREFIX: &str = "WeirWrapper";

pub struct Declarations {
    /// The registered file, then all that it imports.
    pub units: Vec<Unit>,
    pub messages: Vec<Message>,
    pub enums: Vec<Enumeration>,
    pub annotations: Annotations,
}

impl Declarations {
    /// Returns whether a member is the null of a `google.protobuf.Value`.
    pub fn is_json_null(&self, member: &Member) -> bool {
        member.ty == FieldType::Enum && self.enums[member.target].name.full == "google.protobuf.NullValue"
    }
}

/// One file.
pub struct Unit {
    pub path: String,
    pub package: String,
    pub is_proto3: bool,
    pub imports: Vec<usize>,
    pub public_imports: Vec<usize>,
    /// The outermost messages, as indexes count them.
    pub messages: Vec<usize>,
    pub declares_nothing: bool,
}

pub struct Name {
    pub unit: usize,
    pub full: String,
}

impl Name {
    /// Returns the package or message that it is declared in, and its short name.
    pub fn split(&self) -> (&str, &str) {
        self.full.rsplit_once('.').unwrap_or(("", &self.full))
    }
}

pub fn qualified(scope: &str, name: &str) -> String {
    if scope.is_empty() { name.to_owned() } else { format!("{scope}.{name}") }
}

/// A leading comment, and the content of a `confluent.Meta` option.
#[derive(Default)]
pub struct Note {
    pub comment: Option<String>,
    pub doc: Option<String>,
    pub params: Vec<(String, String)>,
    pub tags: Vec<Arc<str>>,
    pub has_rules: bool,
}

pub struct Message {
    pub name: Name,
    pub note: Note,
    pub members: Vec<Member>,
    /// Each member's number and index, ascending.
    pub numbers: Vec<(u32, u32)>,
    pub oneofs: Vec<String>,
    /// The `message` blocks inside it.
    pub nested: Vec<usize>,
    /// How many maps and groups precede it in its parent. Each has a type, but no block.
    pub implied_before: usize,
    /// Whether it has the option `map_entry`.
    pub is_entry: bool,
    pub reserved: Vec<Range<u32>>,
    pub reserved_names: Vec<String>,
    pub extensions: Vec<Range<u32>>,
}

impl Message {
    /// Returns whether it is a `Struct`, or one of the messages that those are made of.
    pub fn is_json_like(&self) -> bool {
        matches!(self.name.full.strip_prefix("google.protobuf."), Some("Struct" | "Value" | "ListValue"))
    }

    /// Returns whether it is `google.protobuf.Any`. Its members are then the type's URL and the payload.
    pub fn is_any(&self) -> bool {
        let is = |member: &Member, ty| member.ty == ty && member.label == Label::Implicit;
        self.name.full == "google.protobuf.Any"
            && matches!(&self.members[..], [url, value] if is(url, FieldType::String) && is(value, FieldType::Bytes))
    }

    /// Returns the index of the member with this number.
    #[inline]
    pub fn find(&self, number: u32) -> Option<usize> {
        // Most messages count up from one.
        let position = match self.numbers.get((number as usize).wrapping_sub(1)) {
            Some((own, _)) if *own == number => number as usize - 1,
            _ => self.numbers.binary_search_by_key(&number, |(own, _)| *own).ok()?,
        };
        Some(self.numbers[position].1 as usize)
    }
}

/// A field of a message.
pub struct Member {
    pub name: String,
    pub json_name: Option<String>,
    pub number: u32,
    pub label: Label,
    pub ty: FieldType,
    /// The index of its message or enum, if it has one.
    pub target: usize,
    pub role: Role,
    pub oneof: Option<usize>,
    /// Whether it is written packed. Both forms are read.
    pub is_packed: bool,
    pub default: Option<Constant>,
    /// The payload that a scalar reads as when it is absent, unless that is null.
    pub absent: Option<Vec<u8>>,
    /// What a mask writes, if readers refuse its zero. For a number it is a varint.
    pub masked_form: Option<MaskedForm>,
    pub note: Note,
}

impl Member {
    #[inline]
    pub fn is_message(&self) -> bool {
        matches!(self.ty, FieldType::Message | FieldType::Group)
    }

    #[inline]
    pub fn is_repeated(&self) -> bool {
        matches!(self.label, Label::Repeated | Label::Map)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Label {
    /// A field that reads as zero when it is absent.
    Implicit,
    Optional,
    Required,
    Repeated,
    Map,
}

/// What a member's message is to the steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Record,
    /// A map's entry, whose members are the key and the value, in that order.
    Entry,
    /// A message that stands for its only member.
    Wrapper,
    /// A timestamp, whose members are seconds and nanoseconds, in that order.
    Timestamp,
}

pub struct Enumeration {
    pub name: Name,
    pub comment: Option<String>,
    /// The symbols and their numbers. There is at least one.
    pub values: Vec<(String, i32)>,
    /// Each number, ascending, with the index of its first value.
    pub numbers: Vec<(i32, u32)>,
    /// Whether readers take a number that it does not list for an unknown field.
    pub is_closed: bool,
}

impl Enumeration {
    #[inline]
    pub fn symbol(&self, number: i32) -> Option<&str> {
        let position = self.numbers.binary_search_by_key(&number, |(own, _)| *own).ok()?;
        Some(&self.values[self.numbers[position].1 as usize].0)
    }

    pub fn number(&self, symbol: &str) -> Option<i32> {
        self.values.iter().find(|(own, _)| own == symbol).map(|(_, number)| *number)
    }

    #[inline]
    pub fn admits(&self, number: i32) -> bool {
        !self.is_closed || self.symbol(number).is_some()
    }
}

//! Reads a `Struct`, a `Value` or a `ListValue` as JSON text, and writes one from such text.

use std::io::Write;

use super::error::ProtobufError;
use super::occurrences::{Liveness, StackRange};
use super::read::Reader;
use super::wire::{prefixed, write_tag};
use crate::codec::EncodeError;
use crate::codec::json::{check, items, members, quote, unquote};
use crate::schema::protobuf::declared::{FieldType, Label, Member, Message};
use crate::schema::protobuf::scalar::{WireType, read_number};

/// The deepest nesting of text that is written. It keeps the work within any thread's stack.
const MAX_NESTING: usize = 128;

/// The number from which a double is written with an exponent, as JavaScript does it.
const MAX_PLAIN_NUMBER: f64 = 1e21;

// The numbers of the fields, as `google/protobuf/struct.proto` has them.
const CONTENT: u32 = 1;
const ENTRY_KEY: u32 = 1;
const ENTRY_VALUE: u32 = 2;
const NULL_VALUE: u32 = 1;
const NUMBER_VALUE: u32 = 2;
const STRING_VALUE: u32 = 3;
const BOOL_VALUE: u32 = 4;
const STRUCT_VALUE: u32 = 5;
const LIST_VALUE: u32 = 6;

impl<'a> Reader<'a> {
    /// Appends the JSON of such a message. A `Value` in which nothing is set is null.
    pub(super) fn json(&mut self, message: &'a Message, pieces: StackRange, depth: u32, out: &mut Vec<u8>) {
        let mut rest = self.gather(message, pieces, depth);
        let first = rest.start;
        let members = message.members.iter().enumerate();
        let mut runs = members.map(|(index, member)| (member, self.occurrences.take(&mut rest, index).live));
        let set = runs.find(|(member, live)| member.is_repeated() || !live.is_empty());
        let depth = depth.saturating_sub(1);
        match set {
            Some((member, live)) if member.label == Label::Map => self.json_object(member, live, depth, out),
            Some((member, live)) if member.label == Label::Repeated => self.json_array(member, live, depth, out),
            Some((member, live)) => self.json_value(member, live, depth, out),
            None => out.extend_from_slice(b"null"),
        }
        self.occurrences.stack.truncate(first);
    }

    fn json_object(&mut self, member: &Member, live: StackRange, depth: u32, out: &mut Vec<u8>) {
        let entry = &self.occurrences.declarations.messages[member.target];
        self.mark_dead_entries(entry, live.clone(), depth);
        out.push(b'{');
        for index in live {
            if self.occurrences.stack[index].liveness != Liveness::Live {
                continue;
            }
            let mut rest = self.gather(entry, index..index + 1, depth);
            let first = rest.start;
            let [key, value] = [0, 1].map(|index| self.occurrences.take(&mut rest, index).live);
            self.json_string(self.occurrences.last_payload(&entry.members[0], &key).unwrap_or_default(), out);
            out.push(b':');
            self.json_value(&entry.members[1], value, depth.saturating_sub(1), out);
            out.push(b',');
            self.occurrences.stack.truncate(first);
        }
        out.pop_if(|last| *last == b',');
        out.push(b'}');
    }

    fn json_array(&mut self, member: &'a Member, live: StackRange, depth: u32, out: &mut Vec<u8>) {
        out.push(b'[');
        for index in live {
            self.json_value(member, index..index + 1, depth, out);
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(b']');
    }

    fn json_value(&mut self, member: &'a Member, live: StackRange, depth: u32, out: &mut Vec<u8>) {
        let payload = self.occurrences.last_payload(member, &live).unwrap_or_default();
        match member.ty {
            FieldType::Message => self.json(&self.occurrences.declarations.messages[member.target], live, depth, out),
            FieldType::String => self.json_string(payload, out),
            FieldType::Double => number(f64::from_bits(read_number(member.ty, payload) as u64), out),
            FieldType::Bool if read_number(member.ty, payload) == 0 => out.extend_from_slice(b"false"),
            FieldType::Bool => out.extend_from_slice(b"true"),
            _ => out.extend_from_slice(b"null"),
        }
    }

    fn json_string(&mut self, payload: &[u8], out: &mut Vec<u8>) {
        quote(self.note_error(str::from_utf8(payload).map_err(|_| ProtobufError::NotUtf8)).unwrap_or_default(), out);
    }
}

/// Writes a whole number with no fraction, since a `Value` keeps integers as doubles too.
fn number(number: f64, out: &mut Vec<u8>) {
    match number {
        f64::INFINITY => quote("Infinity", out),
        f64::NEG_INFINITY => quote("-Infinity", out),
        _ if number.is_nan() => quote("NaN", out),
        _ if number.fract() == 0.0 && number.abs() < MAX_PLAIN_NUMBER => drop(write!(out, "{number}")),
        _ => drop(write!(out, "{number:?}")),
    }
}

/// Appends the fields of the `Struct`, `Value` or `ListValue` that stands for `json`.
pub fn write(message: &Message, json: &str, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    check(json, MAX_NESTING).map_err(|_| "it is not JSON, or nests over 128 levels deep")?;
    let json = json.trim_ascii();
    match message.name.split().1 {
        "Value" => write_value(json, out),
        "Struct" if json.starts_with('{') => write_struct(json, out),
        "ListValue" if json.starts_with('[') => write_list(json, out),
        _ => Err("a Struct must be an object, and a ListValue an array"),
    }
}

fn write_struct(object: &str, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    members(object).try_for_each(|(key, value)| {
        delimited(CONTENT, out, |out| {
            delimited(ENTRY_KEY, out, |out| out.extend_from_slice(key.as_bytes()));
            delimited(ENTRY_VALUE, out, |out| write_value(value, out))
        })
    })
}

fn write_list(array: &str, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    items(array).try_for_each(|item| delimited(CONTENT, out, |out| write_value(item, out)))
}

fn write_value(json: &str, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    match json.as_bytes().first() {
        Some(b'{') => delimited(STRUCT_VALUE, out, |out| write_struct(json, out))?,
        Some(b'[') => delimited(LIST_VALUE, out, |out| write_list(json, out))?,
        Some(b'"') => delimited(STRING_VALUE, out, |out| out.extend(unquote(json, &mut String::new()).as_bytes())),
        Some(first @ (b'n' | b't' | b'f')) => {
            write_tag(if *first == b'n' { NULL_VALUE } else { BOOL_VALUE }, WireType::Varint, out);
            out.push((*first == b't').into());
        }
        _ => {
            write_tag(NUMBER_VALUE, WireType::I64, out);
            out.extend(double(json).ok_or("a Value holds numbers as doubles, which would change one")?.to_le_bytes());
        }
    }
    Ok(())
}

/// Parses a number, unless it is too large for a double, or an integer that would lose digits.
fn double(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    let is_kept = if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
        text.len() <= f64::DIGITS as usize || text == format!("{number:.0}") || text == number.to_string()
    } else {
        !number.is_infinite() || text.ends_with("Infinity")
    };
    is_kept.then_some(number)
}

fn delimited<T>(number: u32, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    write_tag(number, WireType::Len, out);
    prefixed(out, write)
}

//! Writes Arrow values as Protobuf.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
    TimestampMillisecondType, TimestampNanosecondType, TimestampSecondType, UInt64Type,
};
use smallvec::SmallVec;

use super::plain_json;
use super::wire::{prefixed, write_tag};
use crate::codec::common::time::{NANOS_PER_SECOND, ticks_per_second};
use crate::codec::{EncodeError, Encoder};
use crate::schema::model::Schema;
use crate::schema::protobuf::Origin;
use crate::schema::protobuf::declared::{Declarations, FieldType, Label, Member, Message, Role};
use crate::schema::protobuf::scalar::{self, WireType, write_integer};

pub const TWO_OF_ONEOF: EncodeError = "another member of its oneof is set too";
const WRONG_TYPE: EncodeError = "its type is not the column's";
const NULL: EncodeError = "it is null, and the column is not nullable";
const OUT_OF_RANGE: EncodeError = "it is out of the range of its Protobuf type";

type Written = Result<(), EncodeError>;

pub fn encoder(schema: &Arc<Schema>) -> Result<Box<dyn Encoder>, String> {
    let origin = Origin::of(schema)?;
    Ok(Box::new(ProtobufEncoder { declarations: origin.declarations.clone(), root: origin.root }))
}

struct ProtobufEncoder {
    declarations: Arc<Declarations>,
    root: usize,
}

impl Encoder for ProtobufEncoder {
    fn encode(&self, values: &dyn Array, row: usize, out: &mut Vec<u8>) -> Written {
        if values.is_null(row) {
            return Err(NULL);
        }
        record(&self.declarations, &self.declarations.messages[self.root], values, row, out)
    }
}

/// Appends the occurrences that make a member read as `array[row]`.
pub fn write_member(all: &Declarations, member: &Member, array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Written {
    if array.data_type().is_null() {
        return Err("a record that contains itself cannot be written whole");
    }
    let range = |offsets: &[i32]| -> Range<usize> { offsets[row] as usize..offsets[row + 1] as usize };
    match member.label {
        Label::Optional if array.is_null(row) => Ok(()),
        Label::Repeated | Label::Map if array.is_null(row) => Err(NULL),
        Label::Repeated => {
            let list = array.as_list_opt::<i32>().ok_or(WRONG_TYPE)?;
            let mut items = range(list.value_offsets());
            let values = list.values();
            if !member.is_packed || items.is_empty() {
                return items.try_for_each(|item| occurrence(all, member, values, item, out));
            }
            write_tag(member.number, WireType::Len, out);
            prefixed(out, |out| items.try_for_each(|item| payload(all, member, values, item, out)))
        }
        Label::Map => {
            let map = array.as_map_opt().ok_or(WRONG_TYPE)?;
            let entry = &all.messages[member.target].members;
            let keys = map.keys().as_string_opt::<i32>().ok_or(WRONG_TYPE)?;
            range(map.value_offsets()).try_for_each(|item| {
                write_tag(member.number, WireType::Len, out);
                prefixed(out, |out| {
                    key(entry[0].ty, keys.value(item), out).ok_or("a key is not of the map's key type")?;
                    occurrence(all, &entry[1], map.values(), item, out)
                })
            })
        }
        Label::Optional | Label::Required => occurrence(all, member, array, row, out),
        Label::Implicit => {
            let start = out.len();
            occurrence(all, member, array, row, out)?;
            // A zero, or the length of nothing, is all that follows the tag.
            let mut behind_tag = out[start..].iter().skip_while(|byte| **byte >= 0x80).skip(1);
            if behind_tag.all(|byte| *byte == 0) && member.absent.iter().flatten().all(|byte| *byte == 0) {
                out.truncate(start);
            }
            Ok(())
        }
    }
}

fn key(ty: FieldType, text: &str, out: &mut Vec<u8>) -> Option<()> {
    write_tag(1, scalar::wire(ty), out);
    match ty {
        FieldType::String => prefixed(out, |out| out.extend_from_slice(text.as_bytes())),
        FieldType::Bool => out.push(text.parse::<bool>().ok()?.into()),
        _ => write_integer(ty, text.parse().ok()?, out)?,
    }
    Some(())
}

fn occurrence(all: &Declarations, member: &Member, array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Written {
    let wire = scalar::wire(member.ty);
    write_tag(member.number, wire, out);
    match wire {
        WireType::Len => prefixed(out, |out| payload(all, member, array, row, out)),
        WireType::StartGroup => {
            payload(all, member, array, row, out).map(|()| write_tag(member.number, WireType::EndGroup, out))
        }
        _ => payload(all, member, array, row, out),
    }
}

fn payload(all: &Declarations, member: &Member, array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Written {
    let integer = |value: i128, out: &mut Vec<u8>| write_integer(member.ty, value, out).ok_or(OUT_OF_RANGE);
    match (member.ty, array.data_type()) {
        _ if member.role == Role::Wrapper => {
            write_member(all, &all.messages[member.target].members[0], array, row, out)?
        }
        (_, DataType::Null) => return Err("a record that contains itself cannot be written whole"),
        (FieldType::Message, DataType::Utf8) if array.is_null(row) => {
            plain_json::write(&all.messages[member.target], "null", out)?
        }
        _ if array.is_null(row) => return Err(NULL),
        _ if member.role == Role::Timestamp => {
            let DataType::Timestamp(unit, _) = array.data_type() else { return Err(WRONG_TYPE) };
            let ticks = match unit {
                TimeUnit::Second => array.as_primitive::<TimestampSecondType>().value(row),
                TimeUnit::Millisecond => array.as_primitive::<TimestampMillisecondType>().value(row),
                TimeUnit::Microsecond => array.as_primitive::<TimestampMicrosecondType>().value(row),
                TimeUnit::Nanosecond => array.as_primitive::<TimestampNanosecondType>().value(row),
            };
            let per_second = ticks_per_second(*unit);
            let seconds = ticks.div_euclid(per_second);
            let nanos = ticks.rem_euclid(per_second) * (NANOS_PER_SECOND / per_second);
            let parts = [(1, seconds), (2, nanos)];
            for (number, part) in parts.into_iter().filter(|(_, part)| *part != 0) {
                write_tag(number, WireType::Varint, out);
                write_integer(FieldType::Int64, part.into(), out);
            }
        }
        (FieldType::Message | FieldType::Group, _) => record(all, &all.messages[member.target], array, row, out)?,
        (FieldType::String, DataType::Utf8) => out.extend_from_slice(array.as_string::<i32>().value(row).as_bytes()),
        (FieldType::Bytes, DataType::Binary) => out.extend_from_slice(array.as_binary::<i32>().value(row)),
        (FieldType::Enum, DataType::Utf8) => {
            let declared = &all.enums[member.target];
            let symbol = array.as_string::<i32>().value(row);
            let number = declared.number(symbol).or_else(|| symbol.parse().ok().filter(|_| !declared.is_closed));
            integer(number.ok_or("it is not one of the enum's symbols")?.into(), out)?;
        }
        (FieldType::Bool, DataType::Boolean) => out.push(array.as_boolean().value(row).into()),
        (FieldType::Float, DataType::Float32) => {
            out.extend(array.as_primitive::<Float32Type>().value(row).to_le_bytes())
        }
        (FieldType::Double, DataType::Float64) => {
            out.extend(array.as_primitive::<Float64Type>().value(row).to_le_bytes())
        }
        (_, DataType::Int32) => integer(array.as_primitive::<Int32Type>().value(row).into(), out)?,
        (_, DataType::Int64) => integer(array.as_primitive::<Int64Type>().value(row).into(), out)?,
        (_, DataType::UInt64) => integer(array.as_primitive::<UInt64Type>().value(row).into(), out)?,
        _ => return Err(WRONG_TYPE),
    }
    Ok(())
}

/// Appends the fields of a message, from a struct, from its datum, or from the JSON text that it stands for.
pub fn record(all: &Declarations, message: &Message, array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Written {
    match array.data_type() {
        DataType::Binary => out.extend_from_slice(array.as_binary::<i32>().value(row)),
        DataType::Utf8 if message.is_json_like() => {
            plain_json::write(message, array.as_string::<i32>().value(row), out)?
        }
        _ => fields(all, message, array, row, out)?,
    }
    Ok(())
}

fn fields(all: &Declarations, message: &Message, array: &dyn Array, row: usize, out: &mut Vec<u8>) -> Written {
    let columns = array.as_struct_opt().map(|array| array.columns());
    let columns = columns.filter(|columns| columns.len() == message.members.len()).ok_or(WRONG_TYPE)?;
    let mut set_oneofs = SmallVec::<[usize; 16]>::new();
    for (member, column) in message.members.iter().zip(columns) {
        let start = out.len();
        write_member(all, member, column, row, out)?;
        if let Some(oneof) = member.oneof.filter(|_| out.len() > start) {
            if set_oneofs.contains(&oneof) {
                return Err(TWO_OF_ONEOF);
            }
            set_oneofs.push(oneof);
        }
    }
    Ok(())
}

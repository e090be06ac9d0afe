//! Random schemas, and datums that are laid out as no serializer would.

use fastrand::Rng;
use prost_reflect::prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

pub const KEYS: [&str; 12] = [
    "int32", "int64", "uint32", "uint64", "sint32", "sint64", "fixed32", "fixed64", "sfixed32", "sfixed64", "bool",
    "string",
];
const OTHERS: [&str; 9] = [
    "float",
    "double",
    "bytes",
    "string",
    "string",
    "E",
    "google.protobuf.Timestamp",
    "google.protobuf.StringValue",
    "google.protobuf.UInt32Value",
];
const MESSAGES: usize = 4;

/// Generates a schema whose first message is the root. Fields whose names end in `_pii` have the tag PII.
pub fn schema(rng: &mut Rng) -> String {
    let is_proto3 = rng.bool();
    let mut text = format!("syntax = \"proto{}\"; package p.q;\n", 2 + u8::from(is_proto3));
    for import in ["confluent/meta", "google/protobuf/timestamp", "google/protobuf/wrappers"] {
        text += &format!("import \"{import}.proto\";\n");
    }
    for index in 0..MESSAGES {
        text += &format!("message M{index} {{\n{}}}\n", fields(rng, is_proto3, index + 1, &mut 0));
    }
    text + if is_proto3 { "enum E { A = 0; B = 1; C = -5; }" } else { "enum E { B = 1; A = 0; C = -5; }" }
}

fn fields(rng: &mut Rng, is_proto3: bool, first_inner: usize, count: &mut u32) -> String {
    let mut text = String::new();
    for _ in 0..rng.usize(1..6) {
        let mut field = |rng: &mut Rng| {
            *count += 1;
            let ty = match rng.u8(..3) {
                0 if first_inner < MESSAGES => format!("M{}", rng.usize(first_inner..MESSAGES)),
                1 => rng.choice(KEYS).unwrap().to_owned(),
                _ => rng.choice(OTHERS).unwrap().to_owned(),
            };
            let number = *count + rng.choice([0, 0, 0, 64, 70_000]).unwrap();
            match rng.u8(..5) {
                0 => (ty, format!("f{count}_pii = {number} [(confluent.field_meta).tags = \"PII\"]"), number),
                _ => (ty, format!("f{count} = {number}"), number),
            }
        };
        let (ty, rest, number) = field(rng);
        text += &match rng.u8(..9) {
            0 | 1 => format!("repeated {ty} {rest};\n"),
            2 => format!("map<{}, {ty}> {rest};\n", rng.choice(KEYS).unwrap()),
            3 => {
                let [(second, second_rest, _), (third, third_rest, _)] = [field(rng), field(rng)];
                format!("oneof o{number} {{ {ty} {rest}; {second} {second_rest}; {third} {third_rest}; }}\n")
            }
            4 if !is_proto3 && first_inner < MESSAGES => {
                let label = rng.choice(["optional", "repeated"]).unwrap();
                format!("{label} group G{number} = {number} {{\n{}}}\n", fields(rng, false, first_inner + 1, &mut 0))
            }
            5 if !is_proto3 && !rest.ends_with(']') && ty.contains("int") => {
                format!("optional {ty} {rest} [default = 7];\n")
            }
            5..8 if is_proto3 => format!("{ty} {rest};\n"),
            _ => format!("optional {ty} {rest};\n"),
        };
    }
    text
}

/// Generates a datum whose fields come in any order and any number of times, among unknown ones.
pub fn datum(message: &MessageDescriptor, rng: &mut Rng) -> Vec<u8> {
    nested_datum(message, rng, 6)
}

fn nested_datum(message: &MessageDescriptor, rng: &mut Rng, depth: usize) -> Vec<u8> {
    let fields: Vec<_> = message.fields().collect();
    let mut out = Vec::new();
    for _ in 0..rng.usize(..2 * fields.len().min(4).min(depth) + 1) {
        match rng.choice(&fields).filter(|_| rng.u8(..8) > 0) {
            Some(field) => occurrence(field, rng, depth, &mut out),
            None => out.extend(*rng.choice(UNKNOWN.iter()).unwrap()),
        }
    }
    out
}

/// Field 1000 is the first that weir adds.
const UNKNOWN: [&[u8]; 4] = [b"\xc0\x3e\x05", b"\xc2\x3e\x03old", b"\xcd\x3efour", b"\xd3\x3e\x08\x01\x13\x14\xd4\x3e"];

fn occurrence(field: &FieldDescriptor, rng: &mut Rng, depth: usize, out: &mut Vec<u8>) {
    let wire = field.kind().wire_type();
    if field.is_group() {
        encode_key(field.number(), WireType::StartGroup, out);
        out.extend(payload(field, rng, depth));
        encode_key(field.number(), WireType::EndGroup, out);
    } else if wire == WireType::LengthDelimited || field.is_list() && rng.bool() {
        let count = if wire == WireType::LengthDelimited { 1 } else { rng.usize(..4) };
        let payload: Vec<_> = (0..count).flat_map(|_| payload(field, rng, depth)).collect();
        encode_key(field.number(), WireType::LengthDelimited, out);
        out.extend(varint(payload.len() as u64, rng));
        out.extend(payload);
    } else {
        encode_key(field.number(), wire, out);
        out.extend(payload(field, rng, depth));
    }
}

fn payload(field: &FieldDescriptor, rng: &mut Rng, depth: usize) -> Vec<u8> {
    let wide = rng.u64(..);
    let number = rng.choice([0, 1, 1, 2, 300, u64::MAX, wide]).unwrap();
    match field.kind() {
        _ if field.parent_message().name() == "Timestamp" => varint(number % 1_000_000_000, rng),
        Kind::Message(message) => nested_datum(&message, rng, depth - 1),
        Kind::String | Kind::Bytes => match rng.choice(["", "a", "é€", "secret"]).unwrap() {
            "secret" => "secret".repeat(rng.usize(1..25)).into(),
            short => short.into(),
        },
        Kind::Float => (number as f32).to_le_bytes().into(),
        Kind::Double => (number as f64).to_le_bytes().into(),
        Kind::Fixed32 | Kind::Sfixed32 => (number as u32).to_le_bytes().into(),
        Kind::Fixed64 | Kind::Sfixed64 => number.to_le_bytes().into(),
        // The oracle takes every enum for an open one.
        Kind::Enum(symbols) if symbols.parent_file().syntax() == prost_reflect::Syntax::Proto2 => {
            varint(rng.choice(symbols.values()).unwrap().number() as u64, rng)
        }
        _ => varint(number, rng),
    }
}

/// Writes a varint, now and then with padding.
fn varint(value: u64, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(value, &mut bytes);
    if bytes.len() < 5 && rng.u8(..8) == 0 {
        *bytes.last_mut().unwrap() |= 0x80;
        bytes.push(0);
    }
    bytes
}

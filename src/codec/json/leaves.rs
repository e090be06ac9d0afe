//! Lists the scalars that a selector would hide.

use super::matching::finding::Finding;
use super::span::DatumSpans;
use super::text::flaws::flawed_strings;
use super::text::syntax::{byte, members, unquote};
use super::value::scalar::{self, Scratch};
use super::value::typed::{branch_value, field_named, masked_items};
use crate::codec::{Leaf, Scalar};
use crate::schema::model::{BARE_VALUE, Kind, Logical, Schema, Type, TypeId};

pub struct Leaves<'a> {
    schema: &'a Schema,
    visit: &'a mut dyn FnMut(Leaf),
    scratch: Scratch,
}

impl<'a> Leaves<'a> {
    pub fn new(schema: &'a Schema, visit: &'a mut dyn FnMut(Leaf)) -> Self {
        Self { schema, visit, scratch: Scratch::default() }
    }

    /// Visits the leaves of one datum. `outer` is the name for those that no key holds.
    pub fn of(&mut self, row: u32, outer: &str, located: DatumSpans) {
        let outer = if outer.is_empty() && self.schema.is_bare { BARE_VALUE } else { outer };
        let mut key = String::new();
        for span in located.spans {
            let name = span.key(located.datum, &mut key).unwrap_or(outer);
            match span.finding {
                Finding::Value(ty) | Finding::Scalar(ty) => self.value(row, name, ty, span.text(located.datum)),
                Finding::Text(index) => self.of(row, name, located.text(index).located()),
                _ => {}
            }
        }
    }

    /// Visits the strings that are not UTF-8 as `bytes` has them, since the datum's text has stand-ins.
    #[cold]
    pub fn of_flawed(&mut self, row: u32, located: DatumSpans, bytes: &[u8]) {
        let mut key = String::new();
        for span in located.values() {
            let name = span.key(located.datum, &mut key).unwrap_or_default();
            let json = &bytes[span.range()];
            for string in flawed_strings(json) {
                (self.visit)(Leaf { row, name, value: Scalar::Text(&json[string.start + 1..string.end - 1]) });
            }
        }
    }

    fn value(&mut self, row: u32, name: &str, ty: Option<TypeId>, json: &str) {
        let schema = self.schema;
        let (ty, json, is_wrapped) = match ty.and_then(|ty| branch_value(schema, ty, json, &mut self.scratch)) {
            Some((branch, json, is_wrapped)) => (Some(&schema[branch]), json, is_wrapped),
            None => (None, json, false),
        };
        let inner = |key: &str| match &ty?.kind {
            Kind::Array(inner) | Kind::Map(inner) => Some(*inner),
            Kind::Record(fields) => field_named(fields, key).map(|index| fields[index].ty),
            _ => None,
        };
        let is_kept = |key: &str| match ty.map(|ty| &ty.kind) {
            Some(Kind::Record(fields)) => fields.iter().any(|field| field.is_kept_key && field.name == key),
            _ => false,
        };
        match byte(json.as_bytes(), 0) {
            b'n' => {}
            b'{' => {
                for (key, value) in members(json).filter(|(key, _)| !is_kept(key)) {
                    self.value(row, &key, inner(&key), value);
                }
            }
            b'[' => {
                for item in masked_items(schema, inner(""), json) {
                    self.value(row, name, inner(""), item);
                }
            }
            first => {
                // A key or a header may hold the value as this text does, or as its type would write it.
                let as_written = if first == b'"' {
                    Scalar::Text(unquote(json, &mut self.scratch.text).as_bytes())
                } else {
                    untyped(json)
                };
                (self.visit)(Leaf { row, name, value: as_written });
                if let Some(value) = ty.and_then(|ty| typed(ty, json, is_wrapped, &mut self.scratch)) {
                    (self.visit)(Leaf { row, name, value });
                }
            }
        }
    }
}

/// Parses a boolean or a number that has no declared type.
fn untyped(json: &str) -> Scalar<'_> {
    (json.parse().map(Scalar::Boolean).ok())
        .or_else(|| json.parse().map(Scalar::Integer).ok())
        .or_else(|| json.parse().map(Scalar::Float).ok())
        .unwrap_or(Scalar::Text(json.as_bytes()))
}

/// Returns what a scalar stands for, where its type makes that differ from its text.
fn typed<'a>(ty: &Type, json: &'a str, is_wrapped: bool, scratch: &'a mut Scratch) -> Option<Scalar<'a>> {
    if matches!(ty.kind, Kind::String) || matches!(ty.kind, Kind::Enum(_)) && json.starts_with('"') {
        return None;
    }
    match (scalar::read_branch(ty, json, is_wrapped, scratch).ok()?, ty.logical) {
        (scalar::Scalar::Decimal(unscaled), Logical::Decimal { scale, .. }) => {
            Some(Scalar::Decimal { unscaled, scale })
        }
        (scalar::Scalar::Text(symbol), _) => Some(Scalar::Text(symbol.as_bytes())),
        (scalar::Scalar::Long(bits), Logical::Unsigned) if json.starts_with('"') => {
            Some(Scalar::Integer(bits.cast_unsigned().into()))
        }
        (scalar::Scalar::Bytes(bytes), _) => Some(Scalar::Bytes(bytes)),
        (scalar::Scalar::Int(time), _) if json.starts_with('"') => Some(Scalar::Integer(time.into())),
        (scalar::Scalar::Long(time), _) if json.starts_with('"') => Some(Scalar::Integer(time.into())),
        _ => None,
    }
}

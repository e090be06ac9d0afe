//! Single values in JSON. They have the types that their text shows.

use std::borrow::Cow;

use super::Datum;
use super::fields::{FieldSet, Site, Visitor};
use super::value::{Entries, ItemCount, Key, NANOS_PER_SECOND, Record, UNFIT, Value};
use crate::codec::CodecError;
use crate::codec::json::{instant_text, items, members, quote, unquote};
use crate::schema::json::Branches;
use crate::schema::model::{Field, Kind, Schema, TypeId};

const WRONG_TYPE: CodecError =
    CodecError::Undecodable(Cow::Borrowed("a value is not of the type that the schema declares"));

/// Returns the text of a datum's value.
fn text_of(bytes: &[u8]) -> Result<&str, CodecError> {
    let text = str::from_utf8(bytes).map_err(|_| CodecError::Undecodable("it is not UTF-8".into()))?;
    Ok(text.trim_start_matches('\u{feff}').trim_ascii())
}

pub fn read_datum(datum: Datum) -> Result<Value, CodecError> {
    read(text_of(datum.bytes)?, &mut ItemCount::default())
}

fn read<'a>(text: &'a str, count: &mut ItemCount) -> Result<Value<'a>, CodecError> {
    count.add()?;
    Ok(match text.as_bytes() {
        [b'{', ..] => Value::Record(Record::Json(text)),
        [b'[', ..] => Value::list(items(text).map(|item| read(item, count)).collect::<Result<_, _>>()?),
        [b'"', ..] if text.contains('\\') => Value::text(unquote(text, &mut String::new()).to_owned()),
        [b'"', .., b'"'] => Value::text(&text[1..text.len() - 1]),
        b"null" => Value::Null,
        b"true" => Value::Bool(true),
        b"false" => Value::Bool(false),
        _ if let Ok(number) = text.parse() => Value::Int(number),
        _ if let Ok(number) = text.parse() => Value::Uint(number),
        _ => Value::Double(text.parse().map_err(|_| WRONG_TYPE)?),
    })
}

/// Reads a member. Of several with one key, the last counts.
pub fn get<'a>(object: &'a str, name: &str) -> Result<Option<Value<'a>>, CodecError> {
    let found = members(object).filter(|(key, _)| key == name).last();
    found.map(|(_, text)| read(text, &mut ItemCount::default())).transpose()
}

pub fn has(object: &str, name: &str) -> bool {
    members(object).any(|(key, _)| key == name)
}

pub fn entries(object: &str) -> Result<Entries<'_>, CodecError> {
    let mut count = ItemCount::default();
    members(object).map(|(key, text)| Ok((Key::Text(key), read(text, &mut count)?))).collect()
}

/// Writes a value, if `ty` allows one of its kind.
pub fn write_as(schema: &Schema, ty: TypeId, value: &Value, out: &mut Vec<u8>) -> Result<(), CodecError> {
    let allows = |branch: &TypeId| match (&schema[*branch].kind, value) {
        (Kind::Enum(symbols), Value::Text(text)) => symbols.iter().any(|symbol| symbol == text),
        (Kind::Null, Value::Null)
        | (Kind::Boolean, Value::Bool(_))
        | (Kind::Int | Kind::Long | Kind::Float | Kind::Double, Value::Int(_) | Value::Uint(_))
        | (Kind::Float | Kind::Double, Value::Double(_) | Value::Decimal(_))
        | (Kind::String, Value::Text(_) | Value::Timestamp(..))
        | (Kind::Array(_), Value::List(_))
        | (Kind::Map(_) | Kind::Record(_), Value::Map(_) | Value::Record(_)) => true,
        _ => false,
    };
    if schema.is_free_form(ty) || schema.branches(&ty).iter().any(allows) { write(value, out) } else { Err(UNFIT) }
}

fn write(value: &Value, out: &mut Vec<u8>) -> Result<(), CodecError> {
    match value {
        Value::Null => out.extend(b"null"),
        Value::Bool(flag) => out.extend(flag.to_string().bytes()),
        Value::Int(number) => out.extend(number.to_string().bytes()),
        Value::Uint(number) => out.extend(number.to_string().bytes()),
        Value::Double(number) if number.is_finite() => out.extend(format!("{number:?}").bytes()),
        Value::Decimal(decimal) => out.extend(decimal.to_plain_string().bytes()),
        Value::Text(text) => quote(text, out),
        Value::Timestamp(nanos, _) => {
            let seconds = nanos.div_euclid(NANOS_PER_SECOND) as i64;
            quote(&instant_text(seconds, nanos.rem_euclid(NANOS_PER_SECOND) as i64).ok_or(UNFIT)?, out);
        }
        Value::Record(Record::Json(object)) => out.extend(object.bytes()),
        Value::List(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write(item, out)?;
            }
            out.push(b']');
        }
        Value::Map(entries) => {
            out.push(b'{');
            for (index, (key, item)) in entries.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                quote(key.name()?, out);
                out.push(b':');
                write(item, out)?;
            }
            out.push(b'}');
        }
        _ => return Err(CodecError::Encode("JSON has no such value")),
    }
    Ok(())
}

pub fn rewrite<'a, E: From<CodecError>>(
    Datum { schema, bytes, .. }: Datum<'a>,
    fields: &FieldSet,
    visit: Visitor<'_, 'a, E>,
) -> Result<Option<Vec<u8>>, E> {
    let mut walk = Walk { schema, fields, visit, datum: bytes, out: Vec::new(), copied: 0 };
    let branches = fields.has_branch_tags.then(|| Branches::of_root(schema)).flatten();
    walk.value(schema.value_type(), text_of(bytes)?, "$", None, branches.as_ref())?;
    if walk.out.is_empty() {
        return Ok(None);
    }
    walk.out.extend_from_slice(&bytes[walk.copied..]);
    Ok(Some(walk.out))
}

struct Walk<'f, 'v, 'a, E> {
    schema: &'a Schema,
    fields: &'f FieldSet,
    visit: Visitor<'v, 'a, E>,
    datum: &'a [u8],
    /// The new datum up to the last replacement, which ends at `copied` in the old one.
    out: Vec<u8>,
    copied: usize,
}

impl<'a, E: From<CodecError>> Walk<'_, '_, 'a, E> {
    /// Walks a value. `site` is set if the innermost field around it is one to visit.
    fn value(
        &mut self,
        ty: TypeId,
        text: &'a str,
        path: &str,
        site: Option<Site<'_, 'a>>,
        branches: Option<&Branches>,
    ) -> Result<(), E> {
        let schema = self.schema;
        let is_array = text.starts_with('[');
        if site.is_none() && !self.fields.is_inside(ty) || text == "null" {
            return Ok(());
        }
        if !is_array && !text.starts_with('{') {
            return site.map_or(Ok(()), |site| self.scalar(ty, text, site));
        }
        let mut inner = schema.is_free_form(ty).then_some(ty);
        for branch in schema.branches(&ty) {
            match &schema[*branch].kind {
                Kind::Record(fields) if !is_array => return self.record(*branch, fields, text, path, branches),
                Kind::Map(value) if !is_array => inner = Some(*value),
                Kind::Array(item) if is_array => inner = Some(*item),
                _ => {}
            }
        }
        // A value of another shape would carry its fields past the visitor.
        let inner = inner.ok_or(WRONG_TYPE)?;
        let branches = branches.and_then(|branches| branches.inner(is_array));
        if is_array {
            items(text).try_for_each(|item| self.value(inner, item, path, site, branches.as_ref()))
        } else {
            members(text).try_for_each(|(_, value)| self.value(inner, value, path, site, branches.as_ref()))
        }
    }

    fn record(
        &mut self,
        ty: TypeId,
        fields: &'a [Field],
        object: &'a str,
        path: &str,
        branches: Option<&Branches>,
    ) -> Result<(), E> {
        let holder = Record::Json(object);
        let branches = branches.and_then(|branches| branches.fitting(&Vec::from_iter(members(object))));
        for (key, text) in members(object) {
            let is_named = |field: &Field| field.name == key || field.aliases.iter().any(|alias| *alias == key);
            let Some(index) = fields.iter().position(is_named) else { continue };
            let field = &fields[index];
            let declarations = branches.as_ref().and_then(|branches| branches.property(&key));
            let absent_tags = &declarations.as_ref().map(|it| it.absent_tags(field)).unwrap_or_default();
            let site = self.fields.contains(ty, index).then(|| Site { path, absent_tags, ..Site::new(field, &holder) });
            let inner_path = if self.fields.is_inside(field.ty) { format!("{path}.{key}") } else { String::new() };
            self.value(field.ty, text, &inner_path, site, declarations.as_ref())?;
        }
        Ok(())
    }

    fn scalar(&mut self, ty: TypeId, text: &'a str, site: Site<'_, 'a>) -> Result<(), E> {
        let schema = self.schema;
        let value = read(text, &mut ItemCount::default())?;
        let has = |is_wanted: fn(&Kind) -> bool| schema.branches(&ty).iter().any(|it| is_wanted(&schema[*it].kind));
        let type_name = match value {
            Value::Text(_) if has(|kind| matches!(kind, Kind::Enum(_))) => "ENUM",
            Value::Text(_) => "STRING",
            Value::Bool(_) => "BOOLEAN",
            Value::Int(_) | Value::Uint(_) if !has(|kind| matches!(kind, Kind::Double)) => "INT",
            _ => "DOUBLE",
        };
        let Some(new) = (self.visit)(&Site { type_name, ..site }, &value)? else { return Ok(()) };
        let start = text.as_ptr().addr() - self.datum.as_ptr().addr();
        self.out.extend_from_slice(&self.datum[self.copied..start]);
        self.copied = start + text.len();
        Ok(write_as(schema, ty, &new, &mut self.out)?)
    }
}

//! Matches a JSON value against a declared type: which field a key is, which branch a value is, and what an absent key
//! stands for.

use std::collections::HashMap;

use serde_json::Value;
use smallvec::SmallVec;

use super::scalar::{self, Scalar, Scratch, allows_text};
use super::wrapper::unwrap;
use crate::codec::json::text::error::JsonError;
use crate::codec::json::text::syntax::{byte, items, members};
use crate::schema::json::other_keys::OtherKeys;
use crate::schema::json::readable_default;
use crate::schema::model::{Field, Kind, Logical, Schema, Spelling, TypeId};

/// Returns whether a field is the map that stands for the keys that its record does not declare.
pub fn holds_other_keys(field: &Field) -> bool {
    field.detail.get::<OtherKeys>().is_some()
}

pub fn field_named(fields: &[Field], key: &str) -> Option<usize> {
    let by_alias = || fields.iter().position(|field| field.aliases.iter().any(|alias| alias == key));
    fields.iter().position(|field| field.name == key).or_else(by_alias)
}

/// Returns the members of an object, each with the index of its field if it has one.
pub fn with_fields<'a>(fields: &[Field], object: &'a str) -> impl Iterator<Item = (Option<usize>, &'a str)> {
    let mut likely = 0;
    members(object).map(move |(key, value)| {
        // Keys mostly come in the schema's order.
        let index = if fields.get(likely).is_some_and(|field| field.name == key) {
            Some(likely)
        } else {
            field_named(fields, &key)
        };
        likely = index.map_or(likely, |index| index + 1);
        (index, value)
    })
}

/// Returns the items of an array of `item`s that a mask replaces: all but the key of a pair.
pub fn masked_items<'j>(
    schema: &Schema,
    item: Option<TypeId>,
    array: &'j str,
) -> impl Iterator<Item = &'j str> + use<'j> {
    let is_pair = item.is_some_and(|item| schema[item].keeps_pair_key()) && items(array).count() == 2;
    let has_kept_key = is_pair && items(array).next().is_some_and(|key| !key.starts_with(['{', '[']));
    items(array).skip(has_kept_key.into())
}

/// Returns the branch of `ty` to take a value for. Where there is only one, the value may not fit it.
#[inline]
pub fn branch_for(schema: &Schema, ty: TypeId, json: &str, scratch: &mut Scratch) -> Option<TypeId> {
    if !matches!(schema[ty].kind, Kind::Union(_)) {
        return Some(ty);
    }
    let mut branches = schema.value_branches(&ty);
    if let (only, None) = (branches.next(), branches.next()) {
        return only;
    }
    let distances =
        schema.value_branches(&ty).filter_map(|branch| Some((distance(schema, branch, json, scratch)?, branch)));
    distances.min_by_key(|(distance, _)| *distance).map(|(_, branch)| branch)
}

/// Returns what [`branch_for`] does, the value of the branch, and whether that stands in a wrapper.
#[inline]
pub fn branch_value<'j>(
    schema: &Schema,
    ty: TypeId,
    json: &'j str,
    scratch: &mut Scratch,
) -> Option<(TypeId, &'j str, bool)> {
    match unwrap(schema, ty, json) {
        Some((branch, value)) => Some((branch, value, true)),
        None => Some((branch_for(schema, ty, json, scratch)?, json, false)),
    }
}

/// Returns how far a value is from what a type would write. Only one level is looked at, since trying every branch at
/// every level would take exponential time.
fn distance(schema: &Schema, ty: TypeId, json: &str, scratch: &mut Scratch) -> Option<usize> {
    /// The distance of a value that does not fit, which counts for more than any number of undeclared keys.
    const MISMATCH: usize = 1 << 24;
    let mut penalty = |ty: TypeId, json: &str| {
        let fits = schema
            .branches(&ty)
            .iter()
            .any(|branch| nearness(schema, *branch, json, scratch).is_some_and(|far| far < 4));
        if fits || unwrap(schema, ty, json).is_some() { 0 } else { MISMATCH }
    };
    match (&schema[ty].kind, byte(json.as_bytes(), 0)) {
        (Kind::Record(fields), b'{') => {
            let mut distance = 0_usize;
            let mut absent = fields.iter().filter(|field| is_needed(schema, field)).count();
            for (index, value) in with_fields(fields, json) {
                distance = distance.saturating_add(index.map_or(2, |index| penalty(fields[index].ty, value)));
                absent = absent.saturating_sub(index.is_some_and(|index| is_needed(schema, &fields[index])).into());
            }
            Some(distance.saturating_add(absent.saturating_mul(MISMATCH)))
        }
        (Kind::Map(inner), b'{') => {
            Some(members(json).map(|(_, value)| penalty(*inner, value)).fold(1, usize::saturating_add))
        }
        _ => nearness(schema, ty, json, scratch),
    }
}

/// Rates a type for a value, from 0 for the narrowest that holds it, to 4 for one that reads it but would not write it.
fn nearness(schema: &Schema, ty: TypeId, json: &str, scratch: &mut Scratch) -> Option<usize> {
    let ty = &schema[ty];
    let first = byte(json.as_bytes(), 0);
    Some(match (&ty.kind, first) {
        _ if ty.logical == Logical::Json => 3,
        (Kind::Null, b'n') | (Kind::Array(_), b'[') | (Kind::Record(_) | Kind::Map(_), b'{') => 0,
        _ => match scalar::read(ty, json, scratch).ok()? {
            Scalar::Text(text) if !allows_text(ty, text) => 4,
            Scalar::Text(_) if matches!(ty.kind, Kind::String) && ty.logical == Logical::None => 1,
            Scalar::Decimal(_) if first == b'"' => 2,
            Scalar::Float(_) if first == b'"' => 3,
            Scalar::Double(_) if first == b'"' => 2,
            Scalar::Int(_) | Scalar::Long(_)
                if first != b'"' && !matches!(ty.logical, Logical::None | Logical::Unsigned) =>
            {
                2
            }
            Scalar::Double(_) => 1,
            Scalar::Float(_) | Scalar::Bytes(_) => 2,
            _ => 0,
        },
    })
}

/// Returns whether an object without the field's key is no value of its record. Protobuf needs no field.
fn is_needed(schema: &Schema, field: &Field) -> bool {
    field.default.is_none()
        && field.number.is_none()
        && schema.null_branch(field.ty).is_none()
        && !schema.is_free_form(field.ty)
}

/// Returns whether a field's value is a record that can be or hold `record`.
fn field_leads_to(schema: &Schema, field: &Field, record: TypeId) -> bool {
    schema.fields(&field.ty).next().is_some() && schema.reachable_from(&[field.ty]).contains(&record)
}

/// Returns whether a key's value means the same as no key. In Protobuf's JSON, null does.
#[inline]
pub fn stands_for_absent(field: &Field, json: &str) -> bool {
    field.number.is_some() && json == "null"
}

/// The text of each default that is not null, by its record and the index of its field.
#[derive(Default)]
pub struct Defaults(HashMap<(TypeId, usize), String>);

impl Defaults {
    pub fn new(schema: &Schema) -> Self {
        let mut texts = HashMap::new();
        for record in schema.reachable() {
            let Kind::Record(fields) = &schema[record].kind else { continue };
            for (index, field) in fields.iter().enumerate() {
                let default = field.default.as_ref().and_then(|default| readable_default(schema, field.ty, default));
                // An object for a record inside itself would lack the same key again, without end.
                let is_endless = |default: &Value| default.is_object() && field_leads_to(schema, field, record);
                if let Some(default) = default.filter(|default| !default.is_null() && !is_endless(default)) {
                    texts.insert((record, index), default.to_string());
                }
            }
        }
        Self(texts)
    }

    pub fn of(&self, record: TypeId, field: usize) -> &str {
        self.0.get(&(record, field)).map_or("null", String::as_str)
    }

    /// Returns the text and type of the column at `path`, where the key that follows `behind` others is absent.
    pub fn along(schema: &Schema, path: &[String], behind: usize) -> Option<(String, TypeId)> {
        let levels = schema.resolve(path);
        // Of the records in a union, the object may be one that has no such field.
        let parent =
            behind.checked_sub(1).and_then(|level| levels.get(level)).map_or(schema.root, |fields| fields[0].ty);
        if schema.value_branches(&parent).filter(|ty| matches!(schema[*ty].kind, Kind::Record(_))).count() > 1 {
            return None;
        }
        let mut default = levels.get(behind)?[0].default.as_ref()?;
        for (level, name) in path.iter().enumerate().skip(behind + 1) {
            default = default.as_object()?.get(name).or_else(|| levels.get(level)?[0].default.as_ref())?;
        }
        let ty = levels.last()?[0].ty;
        Some((readable_default(schema, ty, default)?.to_string(), ty))
    }
}

/// Checks that a whole value is one of the schema's. The error names the innermost field that is wrong.
pub fn check_whole(schema: &Schema, json: &str, scratch: &mut Scratch) -> Result<(), String> {
    check(schema, schema.value_type(), json, scratch).map_err(|(error, field)| match field {
        Some(field) => format!("in `{field}`, {error}"),
        None => error.to_string(),
    })
}

fn check<'s>(
    schema: &'s Schema,
    ty: TypeId,
    json: &str,
    scratch: &mut Scratch,
) -> Result<(), (JsonError, Option<&'s str>)> {
    if schema.is_free_form(ty) {
        return Ok(());
    }
    if json == "null" {
        return schema.null_branch(ty).map(drop).ok_or((JsonError::Absent, None));
    }
    let (branch, json, is_wrapped) = branch_value(schema, ty, json, scratch).ok_or((JsonError::WrongType, None))?;
    let ty = &schema[branch];
    match (&ty.kind, byte(json.as_bytes(), 0)) {
        (Kind::Array(item), b'[') => items(json).try_for_each(|json| check(schema, *item, json, scratch)),
        (Kind::Map(inner), b'{') => members(json).try_for_each(|(_, json)| check(schema, *inner, json, scratch)),
        (Kind::Record(fields), b'"') if ty.spelling.is_whole_string(json) => {
            fields.iter().try_for_each(|field| check(schema, field.ty, json, scratch))
        }
        (_, b'"') if ty.spelling == Spelling::Paths => Ok(()),
        (Kind::Record(fields), b'{') => {
            let mut is_given = SmallVec::<[bool; 64]>::from_elem(false, fields.len());
            for (index, json) in with_fields(fields, json) {
                let Some((index, field)) = index.map(|index| (index, &fields[index])) else { continue };
                if stands_for_absent(field, json) {
                    continue;
                }
                is_given[index] = true;
                check(schema, field.ty, json, scratch)
                    .map_err(|(error, inner)| (error, inner.or(Some(&*field.name))))?;
            }
            let absent = fields.iter().zip(is_given).find(|(field, is_given)| !is_given && is_needed(schema, field));
            absent.map_or(Ok(()), |(field, _)| Err((JsonError::Absent, Some(&*field.name))))
        }
        (_, first) => match scalar::read_branch(ty, json, is_wrapped, scratch) {
            Ok(Scalar::Text(text)) if first == b'"' && !allows_text(ty, text) => Err((JsonError::WrongType, None)),
            Err(JsonError::TimeOutOfRange) if ty.spelling == Spelling::Protobuf => Ok(()),
            read => read.map(drop).map_err(|error| (error, None)),
        },
    }
}

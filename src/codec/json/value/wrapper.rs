//! Avro's JSON encoding of a union: an object whose only key names the branch, as in `{"string": "x"}`.

use super::binary::code_points;
use super::encode_untyped::key;
use super::scalar::{self, Scalar, Scratch};
use super::typed::field_named;
use crate::codec::common::decimal;
use crate::codec::json::text::syntax::members;
use crate::schema::avro::is_union;
use crate::schema::model::{Kind, Logical, Schema, Type, TypeId};

/// Returns the branches of `ty` that a value can be wrapped as. Only Avro's unions have any.
pub fn wrapped_branches<'s>(schema: &'s Schema, ty: &'s TypeId) -> impl Iterator<Item = TypeId> + 's {
    schema.value_branches(ty).filter(|_| is_union(&schema[*ty]))
}

/// Returns whether `key` names a branch. The specification requires the full name, and some writers use the short one.
/// goavro adds the logical type, as in `long.timestamp-millis`.
pub fn names_branch(key: &str, branch: &Type) -> bool {
    match key.strip_suffix(&branch.name) {
        Some(namespace) => namespace.is_empty() || namespace.strip_suffix('.') == Some(&branch.namespace),
        None if branch.logical == Logical::None || branch.is_named() => false,
        None => key.split_once('.').is_some_and(|(name, _)| name == branch.name),
    }
}

/// Returns whether a wrapper's key could as well be a key of the plain value of a branch.
pub fn is_plain_key(schema: &Schema, ty: TypeId, key: &str, holds_object: bool) -> bool {
    let is_object = |ty: &TypeId| matches!(schema[*ty].kind, Kind::Record(_) | Kind::Map(_));
    let fits = |inner: &TypeId| !holds_object || schema.branches(inner).iter().any(is_object);
    schema.branches(&ty).iter().any(|branch| match &schema[*branch].kind {
        Kind::Record(fields) => field_named(fields, key).is_some_and(|index| fits(&fields[index].ty)),
        Kind::Map(value) => fits(value),
        _ => false,
    })
}

/// Returns the branch and the value in a wrapper, or `None` for any other value.
#[inline]
pub fn unwrap<'j>(schema: &Schema, ty: TypeId, json: &'j str) -> Option<(TypeId, &'j str)> {
    if json.starts_with('{') && is_union(&schema[ty]) { unwrap_object(schema, ty, json) } else { None }
}

fn unwrap_object<'j>(schema: &Schema, ty: TypeId, object: &'j str) -> Option<(TypeId, &'j str)> {
    let mut members = members(object);
    let (key, value) = members.next()?;
    let by_full_name = wrapped_branches(schema, &ty).find(|branch| schema[*branch].full_name() == key);
    let branch = by_full_name.or_else(|| wrapped_branches(schema, &ty).find(|ty| names_branch(&key, &schema[*ty])))?;
    let fits = matches!(schema[branch].kind, Kind::Record(_) | Kind::Map(_)) == value.starts_with('{');
    (fits && members.next().is_none()).then_some((branch, value))
}

/// Puts the value that `out` has from `start` on into a wrapper.
pub fn wrap(branch: &Type, start: usize, out: &mut Vec<u8>) {
    respell(branch, start, out);
    let value = out.split_off(start);
    out.push(b'{');
    key(&branch.full_name(), out);
    out.extend(value);
    out.push(b'}');
}

/// Rewrites the scalar that `out` has from `start` on as Avro's JSON encoding has it: a logical type is the one under
/// it, and bytes are code points.
pub fn respell(ty: &Type, start: usize, out: &mut Vec<u8>) {
    let json = String::from_utf8_lossy(&out.split_off(start)).into_owned();
    match scalar::read(ty, &json, &mut Scratch::default()) {
        Ok(Scalar::Int(number)) => out.extend(number.to_string().bytes()),
        Ok(Scalar::Long(number)) => out.extend(number.to_string().bytes()),
        Ok(Scalar::Bytes(bytes)) => code_points(bytes, out),
        Ok(Scalar::Decimal(unscaled)) => {
            let size = if let Kind::Fixed(size) = ty.kind { size } else { 0 };
            code_points(&decimal::to_bytes(unscaled, size), out);
        }
        _ => out.extend(json.bytes()),
    }
}

//! Writes the masked form of a value, straight from its bytes.

use super::cursor::Cursor;
use super::error::{AvroError, Decoded};
use super::scan::ValueSpan;
use super::value::{items_with_bytes, raw_bytes, skip};
use crate::codec::Redact;
use crate::schema::SchemaRef;
use crate::schema::model::{Kind, Logical, Schema, TypeId};
use crate::wire::varint;

/// Appends null as a value of `ty`. Returns false if the type has no null.
pub fn null_value(schema: &Schema, ty: TypeId, out: &mut Vec<u8>) -> bool {
    let branch = schema.null_branch(ty);
    if let (Some(branch), Kind::Union(_)) = (branch, &schema[ty].kind) {
        varint::write(out, branch as i64);
    }
    branch.is_some()
}

/// Appends the value at `span` with every leaf in it masked. Nulls, union branches, the lengths of
/// arrays and the keys of maps stay. `out` may grow to about `budget` bytes.
#[inline]
pub fn redact(
    schema: &Schema,
    value: &[u8],
    span: &ValueSpan,
    redactor: &dyn Redact,
    budget: usize,
    out: &mut Vec<u8>,
) -> Decoded<()> {
    let mut cursor = Cursor::new(value, span.start as usize);
    if schema[span.ty].is_text() && schema[span.ty].masked_form.is_none() {
        let text = cursor.bytes()?;
        prefixed(out, |out| Ok(redactor.unchecked_text(text, out).ok_or(AvroError::NotUtf8)??))?;
        return if out.len() > budget { Err(AvroError::OutOfMemory) } else { Ok(()) };
    }
    redact_value(schema, span.ty, &mut cursor, redactor, budget, out)
}

/// Appends the value at the cursor, masked as [`redact`] masks it.
pub fn redact_value(
    schema: &Schema,
    ty: TypeId,
    cursor: &mut Cursor,
    redactor: &dyn Redact,
    budget: usize,
    out: &mut Vec<u8>,
) -> Decoded<()> {
    let kind = &schema[ty].kind;
    if !schema[ty].is_text_or_bytes() && !schema[ty].is_container() && !schema[ty].is_empty {
        redactor.may_zero()?;
    }
    match (kind, schema[ty].logical) {
        _ if schema[ty].is_empty => {}
        // A GUID is formatted as a UUID is.
        (Kind::String, Logical::Uuid) => {
            varint::write_prefixed(out, SchemaRef::Guid(redactor.uuid(cursor.text()?)).to_string().as_bytes())
        }
        (Kind::String, _) => {
            let text = cursor.text()?;
            prefixed(out, |out| match redactor.form(&schema[ty].masked_form) {
                Some(form) => Ok(redactor.in_form(form, text.as_bytes(), out)?),
                None => Ok(redactor.text(text, out)?),
            })?;
        }
        (Kind::Bytes | Kind::BareBytes, logical) => {
            let bytes = raw_bytes(kind, cursor)?;
            let replace = |out: &mut Vec<u8>| {
                match logical {
                    Logical::Decimal { .. } => out.push(0),
                    // One zero byte behind its length, then scale 0.
                    Logical::BigDecimal => out.extend([2, 0, 0]),
                    _ if let Some(form) = redactor.form(&schema[ty].masked_form) => {
                        redactor.in_form(form, bytes, out)?
                    }
                    _ => redactor.bytes(bytes, out)?,
                }
                Ok(())
            };
            if matches!(kind, Kind::Bytes) { prefixed(out, replace)? } else { replace(out)? }
        }
        (Kind::Union(branches), _) => {
            let (index, branch) = cursor.pick(branches)?;
            let start = out.len();
            varint::write(out, index as i64);
            let value_start = out.len();
            redact_value(schema, *branch, cursor, redactor, budget, out)?;
            let is_empty = out[value_start..] == [0] && schema[*branch].is_text_or_bytes();
            if is_empty && schema.null_branch(ty).is_some() && redactor.take_erased() {
                out.truncate(start);
                null_value(schema, ty, out);
            }
        }
        (Kind::Record(fields), _) => {
            for field in fields {
                if field.is_kept_key {
                    copy(schema, field.ty, cursor, out)?;
                } else {
                    redact_value(schema, field.ty, cursor, redactor, budget, out)?;
                }
            }
        }
        (Kind::Array(item) | Kind::Map(item), _) => {
            while let (count @ 1.., _) = cursor.block()? {
                varint::write(out, count as i64);
                for _ in 0..items_with_bytes(schema, kind, count) {
                    if matches!(kind, Kind::Map(_)) {
                        varint::write_prefixed(out, cursor.bytes()?);
                    }
                    redact_value(schema, *item, cursor, redactor, budget, out)?;
                }
            }
            out.push(0);
        }
        (Kind::Float | Kind::Double | Kind::Fixed(_), _) => {
            let start = cursor.at;
            skip(schema, ty, cursor)?;
            out.resize(out.len() + cursor.at - start, 0);
        }
        (Kind::Null | Kind::Boolean | Kind::Int | Kind::Long | Kind::Enum(_), _) => {
            skip(schema, ty, cursor)?;
            out.push(0);
        }
    }
    if out.len() > budget { Err(AvroError::OutOfMemory) } else { Ok(()) }
}

/// Appends the value at the cursor as it is.
pub fn copy(schema: &Schema, ty: TypeId, cursor: &mut Cursor, out: &mut Vec<u8>) -> Decoded<()> {
    let start = cursor.at;
    skip(schema, ty, cursor)?;
    out.extend_from_slice(cursor.since(start));
    Ok(())
}

/// Appends what `write` writes, behind its length.
#[inline(always)]
fn prefixed(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Decoded<()>) -> Decoded<()> {
    let start = out.len();
    out.push(0);
    write(out)?;
    let length = out.len() - start - 1;
    if length < 64 {
        out[start] = (length << 1) as u8;
    } else {
        varint::write(out, length as i64);
        varint::move_to_front(out, start..start + 1, length);
    }
    Ok(())
}

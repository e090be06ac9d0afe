//! Writes the masked form of a value, straight from its text.

use super::binary::code_points;
use super::encode_untyped::{base64, quote};
use super::scalar::{self, Scalar, Scratch};
use super::typed::{branch_for, masked_items, with_fields};
use super::wrapper::unwrap;
use crate::codec::json::text::error::{Checked, JsonError};
use crate::codec::json::text::flaws::is_lossy;
use crate::codec::json::text::syntax::{byte, members, plain_run, unquote};
use crate::codec::{Redact, RedactResult};
use crate::schema::SchemaRef;
use crate::schema::json::omits_null;
use crate::schema::model::{Kind, Logical, Schema, Spelling, Type, TypeId};

/// Zero as Avro's `big-decimal`: one zero byte behind its length, then scale 0.
const BIG_ZERO: &[u8] = &[2, 0, 0];

pub struct Redaction<'a> {
    pub schema: &'a Schema,
    pub redactor: &'a dyn Redact,
    /// The size that the output may grow to, roughly.
    pub budget: usize,
    pub scratch: &'a mut Scratch,
}

impl Redaction<'_> {
    /// Appends a value with every leaf in it masked. Nulls, keys and white space stay. A value of
    /// its declared type stays one; any other is masked by what it is.
    /// `is_wrapped` tells whether it stands in a union's wrapper.
    pub fn value(&mut self, ty: Option<TypeId>, json: &str, is_wrapped: bool, out: &mut Vec<u8>) -> Checked<()> {
        let schema = self.schema;
        let written = out.len();
        let declared = ty;
        if let Some((branch, value)) = ty.and_then(|ty| unwrap(schema, ty, json)) {
            let start = value.as_ptr().addr() - json.as_ptr().addr();
            out.extend_from_slice(&json.as_bytes()[..start]);
            self.value(Some(branch), value, true, out)?;
            if !self.null_if_erased(declared, written + start, written, out) {
                out.extend_from_slice(&json.as_bytes()[start + value.len()..]);
            }
            return Ok(());
        }
        let ty = ty.and_then(|ty| branch_for(schema, ty, json, self.scratch)).map(|ty| &schema[ty]);
        let inner = match ty.map(|ty| &ty.kind) {
            Some(Kind::Array(inner) | Kind::Map(inner)) => Some(*inner),
            _ => None,
        };
        match byte(json.as_bytes(), 0) {
            b'{' if let Some(Kind::Record(fields)) = ty.map(|ty| &ty.kind) => {
                let members =
                    with_fields(fields, json).map(|(index, value)| (index.map(|index| &fields[index]), value));
                let masked = members.filter(|(field, _)| !field.is_some_and(|field| field.is_kept_key));
                let typed = masked.map(|(field, value)| (field.map(|field| field.ty), value));
                self.container(json, typed, out)?
            }
            b'{' => self.container(json, members(json).map(|(_, value)| (inner, value)), out)?,
            b'[' => self.container(json, masked_items(schema, inner, json).map(|item| (inner, item)), out)?,
            b'"' if let Some(ty) = ty
                && let Some(bytes) = self.scratch.code_points(ty, json, is_wrapped) =>
            {
                mask_code_points(self.redactor, ty, bytes, out)?
            }
            b'"' if let Some((ty, form)) = ty.and_then(|ty| Some((ty, self.redactor.form(&ty.masked_form)?))) => {
                let mut masked = Vec::new();
                self.redactor.in_form(form, unquote(json, &mut self.scratch.text).as_bytes(), &mut masked)?;
                match ty.kind {
                    Kind::String => quote(&String::from_utf8_lossy(&masked), out),
                    _ => base64(&masked, out),
                }
            }
            b'"' => match ty.filter(|ty| !matches!(ty.kind, Kind::String) || ty.logical == Logical::Uuid) {
                Some(ty) => self.typed_string(ty, json, out)?,
                None => self.text(json, out)?,
            },
            b'n' => out.extend_from_slice(b"null"),
            b't' | b'f' => self.redactor.may_zero().map(|()| out.extend_from_slice(b"false"))?,
            _ if let Some(Spelling::Numbered { numbers, .. }) = ty.map(|ty| &ty.spelling) => {
                self.redactor.may_zero().map(|()| out.extend(numbers[0].to_string().bytes()))?
            }
            _ => self.redactor.may_zero().map(|()| out.push(b'0'))?,
        }
        self.null_if_erased(declared, written, written, out);
        if out.len() > self.budget { Err(JsonError::OutOfMemory) } else { Ok(()) }
    }

    /// Writes null from `start` on, if the string at `value_start` has been erased and its type has a null.
    #[inline]
    fn null_if_erased(&self, ty: Option<TypeId>, value_start: usize, start: usize, out: &mut Vec<u8>) -> bool {
        let schema = self.schema;
        let has_null = |ty| schema.is_free_form(ty) || schema.null_branch(ty).is_some() && !omits_null(&schema[ty]);
        let is_nulled = out[value_start..] == *b"\"\"" && ty.is_none_or(has_null) && self.redactor.take_erased();
        if is_nulled {
            out.truncate(start);
            out.extend_from_slice(b"null");
        }
        is_nulled
    }

    /// Copies a container with each of its `values` masked. They are slices of `json`.
    fn container<'j>(
        &mut self,
        json: &'j str,
        values: impl Iterator<Item = (Option<TypeId>, &'j str)>,
        out: &mut Vec<u8>,
    ) -> Checked<()> {
        let mut copied = 0;
        for (ty, value) in values {
            let start = value.as_ptr().addr() - json.as_ptr().addr();
            out.extend_from_slice(&json.as_bytes()[copied..start]);
            self.value(ty, value, false, out)?;
            copied = start + value.len();
        }
        out.extend_from_slice(&json.as_bytes()[copied..]);
        Ok(())
    }

    #[inline]
    fn text(&mut self, quoted: &str, out: &mut Vec<u8>) -> Checked<()> {
        let text = unquote(quoted, &mut self.scratch.text);
        // A cipher would not give the same string back.
        if is_lossy(quoted, text) && self.redactor.may_zero().is_err() {
            return Err(JsonError::HalfSurrogate);
        }
        let start = out.len();
        out.push(b'"');
        self.redactor.text(text, out)?;
        out.push(b'"');
        // The characters that a mask keeps may need their escapes again.
        if plain_run(out, start + 1) < out.len() - 1 {
            self.scratch.text.clear();
            self.scratch.text.push_str(&String::from_utf8_lossy(&out[start + 1..out.len() - 1]));
            out.truncate(start);
            quote(&self.scratch.text, out);
        }
        Ok(())
    }

    /// Masks a string that encodes something other than text. One that turns out not to is masked as text.
    fn typed_string(&mut self, ty: &Type, json: &str, out: &mut Vec<u8>) -> Checked<()> {
        let read = scalar::read(ty, json, self.scratch);
        // Encrypted as text, what is not base64 would come back as bytes.
        if !ty.is_text_or_bytes() || read.is_err() {
            self.redactor.may_zero()?;
        }
        let read = match read {
            Ok(read) => read,
            // Only the type matters for a time or a duration.
            Err(error) if error == JsonError::TimeOutOfRange || ty.spelling == Spelling::Duration => Scalar::Long(0),
            Err(_) => return self.text(json, out),
        };
        match (read, &ty.kind, ty.logical) {
            (_, Kind::Enum(symbols), _) => match symbols.first() {
                Some(first) => quote(first, out),
                None => self.text(json, out)?,
            },
            // A GUID is formatted as a UUID is.
            (Scalar::Text(text), ..) => quote(&SchemaRef::Guid(self.redactor.uuid(text)).to_string(), out),
            (Scalar::Bytes(bytes), Kind::Fixed(_), _) => base64(&vec![0; bytes.len()], out),
            (.., Logical::BigDecimal) => base64(BIG_ZERO, out),
            (Scalar::Bytes(bytes), ..) => {
                let mut masked = Vec::new();
                self.redactor.bytes(bytes, &mut masked)?;
                base64(&masked, out);
            }
            (.., Logical::Date) => quote("1970-01-01", out),
            (.., Logical::Time(_)) => quote("00:00:00", out),
            (.., Logical::Timestamp(_)) => quote("1970-01-01T00:00:00Z", out),
            (.., Logical::LocalTimestamp(_)) => quote("1970-01-01T00:00:00", out),
            (Scalar::Float(_) | Scalar::Double(_), ..) => out.push(b'0'),
            _ if ty.spelling == Spelling::Duration => quote("0s", out),
            _ => quote("0", out),
        }
        Ok(())
    }
}

/// Masks bytes that came as code points, and writes them so again.
fn mask_code_points(redactor: &dyn Redact, ty: &Type, bytes: &[u8], out: &mut Vec<u8>) -> RedactResult {
    let mut masked = Vec::new();
    match redactor.form(&ty.masked_form) {
        Some(form) => redactor.in_form(form, bytes, &mut masked)?,
        None if ty.is_text_or_bytes() => redactor.bytes(bytes, &mut masked)?,
        None if ty.logical == Logical::BigDecimal => redactor.may_zero().map(|()| masked.extend(BIG_ZERO))?,
        None => redactor.may_zero().map(|()| masked.resize(bytes.len(), 0))?,
    }
    code_points(&masked, out);
    Ok(())
}

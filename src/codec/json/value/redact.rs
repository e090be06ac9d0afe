//! Writes the masked form of a value, straight from its text.

use super::encode_untyped::{base64, quote};
use super::scalar::{self, Scalar, Scratch};
use super::typed::{branch_for, with_fields};
use super::wrapper::unwrap;
use crate::codec::json::text::error::{Checked, JsonError};
use crate::codec::json::text::syntax::{byte, items, members, plain_run, unquote};
use crate::codec::{Redact, RedactResult};
use crate::schema::SchemaRef;
use crate::schema::model::{Kind, Logical, Schema, Type, TypeId};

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
    pub fn value(&mut self, ty: Option<TypeId>, json: &str, out: &mut Vec<u8>) -> Checked<()> {
        let schema = self.schema;
        if let Some((branch, value)) = ty.and_then(|ty| unwrap(schema, ty, json)) {
            return self.container(json, std::iter::once((Some(branch), value)), out);
        }
        let ty = ty.and_then(|ty| branch_for(schema, ty, json, self.scratch)).map(|ty| &schema[ty]);
        let inner = match ty.map(|ty| &ty.kind) {
            Some(Kind::Array(inner) | Kind::Map(inner)) => Some(*inner),
            _ => None,
        };
        match byte(json.as_bytes(), 0) {
            b'{' if let Some(Kind::Record(fields)) = ty.map(|ty| &ty.kind) => {
                let typed =
                    with_fields(fields, json).map(|(index, value)| (index.map(|index| fields[index].ty), value));
                self.container(json, typed, out)?
            }
            b'{' => self.container(json, members(json).map(|(_, value)| (inner, value)), out)?,
            b'[' => self.container(json, items(json).map(|item| (inner, item)), out)?,
            b'"' if let Some((ty, zero)) = ty.and_then(|ty| Some((ty, self.redactor.zero(ty.zero)?))) => {
                match ty.kind {
                    Kind::String => quote(&String::from_utf8_lossy(zero), out),
                    _ => base64(zero, out),
                }
            }
            b'"' => match ty.filter(|ty| !matches!(ty.kind, Kind::String) || ty.logical == Logical::Uuid) {
                Some(ty) => self.typed_string(ty, json, out)?,
                None => self.text(json, out)?,
            },
            b'n' => out.extend_from_slice(b"null"),
            b't' | b'f' => self.redactor.may_zero().map(|()| out.extend_from_slice(b"false"))?,
            _ => self.redactor.may_zero().map(|()| out.push(b'0'))?,
        }
        if out.len() > self.budget { Err(JsonError::OutOfMemory) } else { Ok(()) }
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
            self.value(ty, value, out)?;
            copied = start + value.len();
        }
        out.extend_from_slice(&json.as_bytes()[copied..]);
        Ok(())
    }

    #[inline]
    fn text(&mut self, quoted: &str, out: &mut Vec<u8>) -> RedactResult {
        let start = out.len();
        out.push(b'"');
        self.redactor.text(unquote(quoted, &mut self.scratch.text), out)?;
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
    fn typed_string(&mut self, ty: &Type, json: &str, out: &mut Vec<u8>) -> RedactResult {
        let read = scalar::read(ty, json, self.scratch);
        // Encrypted as text, what is not base64 would come back as bytes.
        if !ty.is_text_or_bytes() || read.is_err() {
            self.redactor.may_zero()?;
        }
        let Ok(read) = read else { return self.text(json, out) };
        match (read, &ty.kind, ty.logical) {
            (_, Kind::Enum(symbols), _) => match symbols.first() {
                Some(first) => quote(first, out),
                None => self.text(json, out)?,
            },
            // A GUID is formatted as a UUID is.
            (Scalar::Text(text), ..) => quote(&SchemaRef::Guid(self.redactor.uuid(text)).to_string(), out),
            (Scalar::Bytes(bytes), Kind::Fixed(_), _) => base64(&vec![0; bytes.len()], out),
            // One zero byte behind its length, then scale 0.
            (.., Logical::BigDecimal) => base64(&[2, 0, 0], out),
            (Scalar::Bytes(bytes), ..) => {
                let mut masked = Vec::new();
                self.redactor.bytes(bytes, &mut masked)?;
                base64(&masked, out);
            }
            (.., Logical::Date) => quote("1970-01-01", out),
            (.., Logical::Time(_)) => quote("00:00:00", out),
            (.., Logical::Timestamp(_)) => quote("1970-01-01T00:00:00Z", out),
            (.., Logical::LocalTimestamp(_)) => quote("1970-01-01T00:00:00", out),
            _ => quote("0", out),
        }
        Ok(())
    }
}

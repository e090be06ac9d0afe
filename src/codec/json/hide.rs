//! Turns the spans of a selector that masks or removes into edits.

use std::io::Write;

use super::matching::finding::Finding;
use super::span::{DatumSpans, ValueSpan};
use super::splice::Edits;
use super::text::syntax::{first_token, token};
use super::value::redact::Redaction;
use super::value::scalar::Scratch;
use super::value::wrapper::names_branch;
use crate::codec::{CodecError, EncodeError, Redact};
use crate::schema::json::omits_null;
use crate::schema::model::{Schema, Type, TypeId};

pub const WRONG_SHAPE: EncodeError = "a value on the way to it is not of the type that the schema declares";

/// The action to take on the values that a selector has found.
#[derive(Clone, Copy)]
pub enum Hiding<'a> {
    Mask(&'a dyn Redact),
    Null,
    /// The values are removed, as the paths name them.
    Drop,
    /// The values are removed, as the paths name others.
    Select,
}

pub struct Hider<'a> {
    schema: &'a Schema,
    hiding: Hiding<'a>,
    /// The bytes that the new values may take, roughly.
    budget: usize,
    scratch: Scratch,
}

impl<'a> Hider<'a> {
    pub fn new(schema: &'a Schema, hiding: Hiding<'a>, budget: usize) -> Self {
        Self { schema, hiding, budget, scratch: Scratch::default() }
    }

    pub fn hide(&mut self, located: DatumSpans, edits: &mut Edits) -> Result<(), CodecError> {
        for span in located.spans {
            match span.finding {
                Finding::Value(ty) | Finding::Scalar(ty) => self.hide_value(located.datum, span, ty, edits)?,
                Finding::Text(index) => {
                    let text = located.text(index);
                    edits.replace_text(located.datum, span, text, |edits| self.hide(text.located(), edits))?;
                    if edits.size() > self.budget {
                        return Err(CodecError::OutOfMemory);
                    }
                }
                Finding::Broken(error) => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }

    #[inline]
    fn hide_value(
        &mut self,
        datum: &str,
        span: &ValueSpan,
        ty: Option<TypeId>,
        edits: &mut Edits,
    ) -> Result<(), CodecError> {
        let schema = self.schema;
        let is_scalar = matches!(span.finding, Finding::Scalar(_));
        let wrapper = ty.filter(|_| is_scalar).and_then(|ty| wrapper_around(&schema[ty], datum, span));
        match self.hiding {
            Hiding::Mask(redactor) => {
                let mut redaction = Redaction { schema, redactor, budget: self.budget, scratch: &mut self.scratch };
                edits.replace(datum, span, |out| redaction.value(ty, span.text(datum), wrapper.is_some(), out))?;
            }
            Hiding::Null if span.text(datum) == "null" => {}
            Hiding::Null if span.member < span.start && ty.is_some_and(|ty| omits_null(&schema[ty])) => {
                edits.remove(span)
            }
            Hiding::Null => {
                // A null has no wrapper.
                let span = wrapper.as_ref().unwrap_or(span);
                edits.replace(datum, span, |out| out.write_all(b"null")).map_err(|_| CodecError::OutOfMemory)?;
            }
            _ if span.start as usize == first_token(datum.as_bytes()).1 => {
                return Err(CodecError::Encode("the value is not an object, so it has no fields to remove"));
            }
            // It may hold what is to go, but also much that is to stay.
            Hiding::Drop if is_scalar => return Err(CodecError::Encode(WRONG_SHAPE)),
            Hiding::Drop | Hiding::Select => edits.remove(span),
        }
        Ok(())
    }
}

/// Returns the span of the wrapper around a value of the type `branch`, if it stands in one.
fn wrapper_around(branch: &Type, datum: &str, span: &ValueSpan) -> Option<ValueSpan> {
    let start = datum[..span.member as usize].trim_ascii_end().strip_suffix('{')?.len() as u32;
    let (next, end) = token(datum.as_bytes(), span.end as usize);
    let is_wrapper = next == b'}' && names_branch(span.key(datum, &mut String::new())?, branch);
    is_wrapper.then_some(ValueSpan { member: start, start, end: end as u32 + 1, ..*span })
}

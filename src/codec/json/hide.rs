//! Turns the sites of a probe that masks or removes into edits.

use std::io::Write;

use super::redact::Redaction;
use super::scalar::Scratch;
use super::site::{Located, Met, Site};
use super::splice::Edits;
use super::syntax::first_token;
use super::wrapper::around;
use crate::codec::{CodecError, EncodeError, Redact};
use crate::schema::json::omits_null;
use crate::schema::model::{Schema, TypeId};

pub const WRONG_SHAPE: EncodeError = "a value on the way to it is not of the type that the schema declares";

/// What becomes of the values that a probe has found.
#[derive(Clone, Copy)]
pub enum Hiding<'a> {
    Mask(&'a dyn Redact),
    Null,
    /// They are removed, as the paths name them.
    Drop,
    /// They are removed, as the paths name others.
    Select,
}

pub struct Hider<'a> {
    schema: &'a Schema,
    hiding: Hiding<'a>,
    /// About what the new values may take.
    room: usize,
    scratch: Scratch,
}

impl<'a> Hider<'a> {
    pub fn new(schema: &'a Schema, hiding: Hiding<'a>, room: usize) -> Self {
        Self { schema, hiding, room, scratch: Scratch::default() }
    }

    pub fn hide(&mut self, located: Located, edits: &mut Edits) -> Result<(), CodecError> {
        for site in located.sites {
            match site.met {
                Met::Value(ty) | Met::Scalar(ty) => self.hide_value(located.datum, site, ty, edits)?,
                Met::Text(index) => {
                    let text = located.text(index);
                    edits.replace_text(located.datum, site, text, |edits| self.hide(text.located(), edits))?;
                    if edits.size() > self.room {
                        return Err(CodecError::OutOfMemory);
                    }
                }
                Met::Broken(problem) => return Err(problem.into()),
                _ => {}
            }
        }
        Ok(())
    }

    #[inline]
    fn hide_value(
        &mut self,
        datum: &str,
        site: &Site,
        ty: Option<TypeId>,
        edits: &mut Edits,
    ) -> Result<(), CodecError> {
        let schema = self.schema;
        let is_scalar = matches!(site.met, Met::Scalar(_));
        match self.hiding {
            Hiding::Mask(how) => {
                let mut redaction = Redaction { schema, how, room: self.room, scratch: &mut self.scratch };
                edits.replace(datum, site, |out| redaction.value(ty, site.text(datum), out))?;
            }
            Hiding::Null if site.text(datum) == "null" => {}
            Hiding::Null if site.member < site.start && ty.is_some_and(|ty| omits_null(&schema[ty])) => {
                edits.remove(site)
            }
            Hiding::Null => {
                // A null has no wrapper.
                let wrapper = ty.filter(|_| is_scalar).and_then(|ty| around(&schema[ty], datum, site));
                let site = wrapper.as_ref().unwrap_or(site);
                edits.replace(datum, site, |out| out.write_all(b"null")).map_err(|_| CodecError::OutOfMemory)?;
            }
            _ if site.start as usize == first_token(datum.as_bytes()).1 => {
                return Err(CodecError::EncodeError("the value is not an object, so it has no fields to remove"));
            }
            // It may hold what is to go, but also much that is to stay.
            Hiding::Drop if is_scalar => return Err(CodecError::EncodeError(WRONG_SHAPE)),
            Hiding::Drop | Hiding::Select => edits.remove(site),
        }
        Ok(())
    }
}

//! Reads and writes one column, in whichever forms a datum has it.

use std::sync::Arc;

use arrow::array::Array;

use super::encode::encode;
use super::hide::WRONG_SHAPE;
use super::natural::{self, Written, is_null, natural};
use super::scalar::Scratch;
use super::site::{Located, Met, Site};
use super::splice::Edits;
use super::syntax::{items, members};
use super::typed::{Defaults, branch_for};
use super::wrapper::{unwrap, wrap};
use super::{Checked, Problem};
use crate::codec::{CodecError, EncodeError};
use crate::path::Pattern;
use crate::schema::json::omits_null;
use crate::schema::model::{Schema, TypeId};
use crate::schema::selection::Selector;

const IN_ARRAY: EncodeError = "the record has it in the items of an array, which only a mask or a drop reaches";

/// A value to write: an array, and an index into it.
type NewValue<'a> = (&'a dyn Array, usize);

/// What reading and writing need to know of a probe for one column.
#[derive(Default)]
pub struct Target {
    path: Vec<String>,
    /// The type to write it as. With none, values are written as they are.
    typed: Option<(Arc<Schema>, TypeId)>,
    /// The type to read it as, under a key that the schema does not declare.
    declared: Option<TypeId>,
    /// For each part of its path, what it reads as where that key is absent.
    fallbacks: Vec<Option<(String, TypeId)>>,
    /// Whether null is written by leaving its key out.
    omits_null: bool,
    has_no_null: bool,
}

/// For a column with dots in a name, the selector that finds it under nested keys too.
pub fn nested_form(selector: &Selector) -> Option<Selector> {
    let (Selector::Column(path) | Selector::FreeForm(path)) = selector else { return None };
    let names: Vec<_> = path.text.split('.').map(str::to_owned).collect();
    (names.len() > path.parts.len() && !path.parts.is_empty()).then(|| Selector::FreeForm(Pattern::literal(&names)))
}

impl Target {
    pub fn new(schema: &Arc<Schema>, selector: &Selector) -> Self {
        let (path, owner) = match selector {
            Selector::Column(path) | Selector::FreeForm(path) => (path.names(), schema),
            Selector::Added { path, output } => (path.names(), output),
            _ => return Self::default(),
        };
        let is_typed = matches!(selector, Selector::Column(_));
        let ty = owner.resolve(&path).get(path.len().wrapping_sub(1)).map(|fields| fields[0].ty);
        let ty = ty.filter(|ty| is_typed || !owner.is_free_form(*ty));
        Self {
            typed: ty.map(|ty| (owner.clone(), ty)),
            declared: ty.filter(|_| is_typed),
            fallbacks: (0..path.len()).map(|behind| Defaults::along(schema, &path, behind)).collect(),
            omits_null: ty.is_some_and(|ty| omits_null(&owner[ty])),
            has_no_null: ty.is_some_and(|ty| owner.null_branch(ty).is_none()),
            path,
        }
    }

    /// The column's text and type in one datum. `nested` is what the probe of its [`nested_form`] has found.
    #[inline]
    pub fn read<'a>(&'a self, located: Located<'a>, nested: Option<Located<'a>>) -> Checked<(&'a str, Option<TypeId>)> {
        match (located.sites, nested) {
            ([site @ Site { met: Met::Value(ty @ Some(_)), .. }], _) => Ok((site.text(located.datum), *ty)),
            _ => self.read_any_form(located, nested),
        }
    }

    /// The form that the path spells comes first, and of repeated keys the last.
    fn read_any_form<'a>(
        &'a self,
        located: Located<'a>,
        nested: Option<Located<'a>>,
    ) -> Checked<(&'a str, Option<TypeId>)> {
        let is_value = |site: &&Site| matches!(site.met, Met::Value(_) | Met::Text(_));
        let last = |is_flat: bool| located.sites.iter().rfind(|site| site.is_flat == is_flat && site.met != Met::Part);
        let (spelt, other) = if nested.is_some() { (last(true), last(false)) } else { (last(false), last(true)) };
        let site = (spelt.filter(is_value))
            .or_else(|| located.sites.iter().rfind(|site| site.is_flat && is_value(site)))
            .or_else(|| nested?.sites.iter().rfind(is_value))
            .or(spelt)
            .or(other);
        let Some(site) = site else { return Ok(("null", None)) };
        match site.met {
            Met::Value(ty) => Ok((site.text(located.datum), ty.or(self.declared))),
            // A value that is a string has no columns, whatever its text spells.
            Met::Text(_) if !site.has_key() => Ok(("null", None)),
            Met::Text(index) => self.read_any_form(located.text(index).located(), None),
            Met::Vacancy(behind) if let Some(Some((text, ty))) = self.fallbacks.get(behind as usize) => {
                Ok((text, Some(*ty)))
            }
            Met::WrongShape => Err(Problem::WrongType),
            Met::Broken(problem) => Err(problem),
            _ => Ok(("null", None)),
        }
    }

    /// Sets the column in every form that one datum has. `edits` may grow to about `room` bytes.
    pub fn write(
        &self,
        located: Located,
        nested: Option<Located>,
        value: NewValue,
        room: usize,
        edits: &mut Edits,
    ) -> Result<(), CodecError> {
        let datum = located.datum;
        let nested = nested.map_or(&[][..], |nested| nested.sites);
        let is_value = |site: &&Site| matches!(site.met, Met::Value(_));
        let values = || located.sites.iter().chain(nested).filter(is_value);
        let has_other_form = located.sites.iter().filter(|site| site.is_flat).chain(nested).any(|site| is_value(&site));
        // Beside the text under `log`, the key `log.level` is a column of its own.
        let has_parts = located.sites.iter().any(|site| site.met == Met::Part)
            && values().all(|site| site.text(datum).starts_with(['{', '[', 'n']));
        let is_null = is_null(value.0, value.1);
        let is_added = !(has_other_form || is_null && (self.omits_null || self.has_no_null));
        // A flat key is a site of both probes. Its second edit has nothing left to change.
        let others = nested.iter().filter(|site| matches!(site.met, Met::Value(_) | Met::Text(_) | Met::Broken(_)));
        for site in located.sites.iter().chain(others) {
            match site.met {
                Met::Value(_) if is_null && self.omits_null => edits.remove(site),
                Met::Value(_) => edits
                    .replace(datum, site, |out| self.replace(site.text(datum), value, out))
                    .map_err(CodecError::EncodeError)?,
                Met::Part if has_parts => edits.remove(site),
                Met::Vacancy(behind) if behind as usize + 1 == self.path.len() && is_added => {
                    let member = |out: &mut Vec<u8>| {
                        natural::key(&self.path[behind as usize], out);
                        self.encode(value, out)
                    };
                    edits.append(datum, site, member).map_err(CodecError::EncodeError)?
                }
                Met::Text(index) => {
                    let text = located.text(index);
                    edits
                        .replace_text(datum, site, text, |edits| self.write(text.located(), None, value, room, edits))?
                }
                // The old value may be in there.
                Met::WrongShape => return Err(CodecError::EncodeError(WRONG_SHAPE)),
                Met::DeadEnd(behind) if self.is_in_items(site.text(datum), behind) => {
                    return Err(CodecError::EncodeError(IN_ARRAY));
                }
                Met::Broken(problem) => return Err(problem.into()),
                _ => {}
            }
            if edits.size() > room {
                return Err(CodecError::OutOfMemory);
            }
        }
        Ok(())
    }

    fn encode(&self, (values, index): NewValue, out: &mut Vec<u8>) -> Written {
        match &self.typed {
            Some((schema, ty)) => encode(schema, *ty, values, index, out),
            None => natural(values, index, out),
        }
    }

    /// Writes the new value, in a wrapper if the old one had one.
    fn replace(&self, old: &str, value: NewValue, out: &mut Vec<u8>) -> Written {
        let start = out.len();
        self.encode(value, out)?;
        if let Some((schema, ty)) = &self.typed
            && unwrap(schema, *ty, old).is_some()
            && !is_null(value.0, value.1)
            && let Some(branch) =
                branch_for(schema, *ty, &String::from_utf8_lossy(&out[start..]), &mut Scratch::default())
        {
            wrap(&schema[branch], start, out);
        }
        Ok(())
    }

    /// Whether a value is an array with an object in it that has the path's next key.
    fn is_in_items(&self, json: &str, behind: u32) -> bool {
        let Some(name) = self.path.get(behind as usize) else { return false };
        let is_next =
            |key: &str| key.strip_prefix(name.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let has_key = |item: &str| item.starts_with('{') && members(item).any(|(key, _)| is_next(&key));
        json.starts_with('[') && items(json).any(|item| has_key(item) || self.is_in_items(item, behind))
    }
}

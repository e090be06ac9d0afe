//! Reads and writes one column, in whichever forms a datum has it.

use std::sync::Arc;

use arrow::array::{Array, AsArray};

use super::hide::WRONG_SHAPE;
use super::matching::finding::Finding;
use super::span::{DatumSpans, ValueSpan};
use super::splice::Edits;
use super::text::error::{Checked, JsonError};
use super::text::syntax::{items, members};
use super::value::encode::encode;
use super::value::encode_untyped::{self, Written, encode_untyped};
use super::value::scalar::Scratch;
use super::value::typed::{Defaults, branch_for, stands_for_absent};
use super::value::wrapper::{unwrap, wrap};
use crate::codec::common::encoder::is_null;
use crate::codec::{CodecError, EncodeError};
use crate::path::Pattern;
use crate::schema::debezium::UNAVAILABLE_VALUE;
use crate::schema::json::omits_null;
use crate::schema::model::{Logical, Schema, Spelling, TypeId};
use crate::schema::selection::Selector;

const IN_ARRAY: EncodeError = "the record has it in the items of an array, which only a mask or a drop reaches";

/// A value to write: an array, and an index into it.
type NewValue<'a> = (&'a dyn Array, usize);

/// The column of one selector, with what reading and writing need to know of it.
#[derive(Clone, Default)]
pub struct Target {
    path: Vec<String>,
    /// The type to write the column as. If there is none, values are written as they are.
    typed: Option<(Arc<Schema>, TypeId)>,
    /// The type to read it as, under a key that the schema does not declare.
    declared: Option<TypeId>,
    /// The value and type that the column reads as where a key is absent, for each part of its path.
    fallbacks: Vec<Option<(String, TypeId)>>,
    /// Whether null is written by leaving its key out.
    omits_null: bool,
    has_no_null: bool,
    /// Whether null reads as an absent key does, as in Protobuf's JSON.
    null_is_absent: bool,
    /// The part that the column reads, if the record around it may be one string.
    string_part: Option<Spelling>,
    is_connect_decimal: bool,
    /// Whether new values are JSON text, which is written as it is.
    takes_json_text: bool,
}

/// Returns the selector that finds a column under nested keys too, if one of its names has dots.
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
        let field = owner.resolve(&path).get(path.len().wrapping_sub(1)).map(|fields| fields[0]);
        let ty = field.map(|field| field.ty).filter(|ty| is_typed || !owner.is_free_form(*ty));
        Self {
            typed: ty.map(|ty| (owner.clone(), ty)),
            declared: ty.filter(|_| is_typed),
            fallbacks: (0..path.len()).map(|behind| Defaults::along(schema, &path, behind)).collect(),
            omits_null: ty.is_some_and(|ty| omits_null(&owner[ty])),
            has_no_null: ty.is_some_and(|ty| owner.null_branch(ty).is_none()),
            null_is_absent: field.is_some_and(|field| stands_for_absent(field, "null")),
            string_part: ty.map(|ty| owner[ty].spelling.clone()).filter(Spelling::is_string_part),
            is_connect_decimal: ty.iter().flat_map(|ty| owner.branches(ty)).any(|branch| {
                owner[*branch].spelling == Spelling::Connect
                    && matches!(owner[*branch].logical, Logical::Decimal { .. })
            }),
            takes_json_text: false,
            path,
        }
    }

    /// Returns the same column, for new values that are JSON text.
    pub fn for_json_text(&self) -> Self {
        Self { takes_json_text: true, ..self.clone() }
    }

    /// Returns the column's text and type in one datum. `nested` is what the selector of its [`nested_form`] has found.
    #[inline]
    pub fn read<'a>(
        &'a self,
        located: DatumSpans<'a>,
        nested: Option<DatumSpans<'a>>,
    ) -> Checked<(&'a str, Option<TypeId>)> {
        match (located.spans, nested) {
            ([span @ ValueSpan { finding: Finding::Value(ty @ Some(_)), .. }], _)
                if !(self.null_is_absent && span.text(located.datum) == "null") =>
            {
                Ok((span.text(located.datum), *ty))
            }
            _ => self.read_any_form(located, nested),
        }
    }

    /// Reads the column from any of its forms. The form in which the path is written comes first, and of repeated keys
    /// the last.
    fn read_any_form<'a>(
        &'a self,
        located: DatumSpans<'a>,
        nested: Option<DatumSpans<'a>>,
    ) -> Checked<(&'a str, Option<TypeId>)> {
        let is_value = |span: &&ValueSpan| matches!(span.finding, Finding::Value(_) | Finding::Text(_));
        let last =
            |is_flat: bool| located.spans.iter().rfind(|span| span.is_flat == is_flat && span.finding != Finding::Part);
        let (as_written, other) = if nested.is_some() { (last(true), last(false)) } else { (last(false), last(true)) };
        let span = (as_written.filter(is_value))
            .or_else(|| located.spans.iter().rfind(|span| span.is_flat && is_value(span)))
            .or_else(|| nested?.spans.iter().rfind(is_value))
            .or(as_written)
            .or(other);
        let Some(span) = span else { return Ok(("null", None)) };
        match span.finding {
            Finding::Value(_)
                if self.null_is_absent
                    && span.text(located.datum) == "null"
                    && let Some(Some((text, ty))) = self.fallbacks.last() =>
            {
                Ok((text, Some(*ty)))
            }
            Finding::Value(ty) => Ok((span.text(located.datum), ty.or(self.declared))),
            // A value that is a string has no columns, whatever its text holds.
            Finding::Text(_) if !span.has_key() => Ok(("null", None)),
            // Where Debezium has left out the text, it has left out each of its columns.
            Finding::Text(_) if span.text(located.datum).trim_matches('"') == UNAVAILABLE_VALUE => {
                Ok((span.text(located.datum), None))
            }
            Finding::Text(index) => self.read_any_form(located.text(index).located(), None),
            Finding::AbsentKey(behind) if let Some(Some((text, ty))) = self.fallbacks.get(behind as usize) => {
                Ok((text, Some(*ty)))
            }
            Finding::WrongShape(behind)
                if behind as usize + 1 == self.path.len()
                    && self.string_part.as_ref().is_some_and(|part| part.is_whole_string(span.text(located.datum))) =>
            {
                Ok((span.text(located.datum), self.declared))
            }
            Finding::WrongShape(_) => Err(JsonError::WrongType),
            Finding::Broken(error) => Err(error),
            _ => Ok(("null", None)),
        }
    }

    /// Sets the column in every form that one datum has. `edits` may grow to about `budget` bytes.
    pub fn write(
        &self,
        located: DatumSpans,
        nested: Option<DatumSpans>,
        value: NewValue,
        budget: usize,
        edits: &mut Edits,
    ) -> Result<(), CodecError> {
        let datum = located.datum;
        let nested = nested.map_or(&[][..], |nested| nested.spans);
        let is_value = |span: &&ValueSpan| matches!(span.finding, Finding::Value(_));
        let values = || located.spans.iter().chain(nested).filter(is_value);
        let has_other_form = located.spans.iter().filter(|span| span.is_flat).chain(nested).any(|span| is_value(&span));
        // Beside the text under `log`, the key `log.level` is a column of its own.
        let has_parts = located.spans.iter().any(|span| span.finding == Finding::Part)
            && values().all(|span| span.text(datum).starts_with(['{', '[', 'n']));
        let is_null = is_null(value.0, value.1);
        let is_added = !(has_other_form || is_null && (self.omits_null || self.has_no_null));
        // A flat key is a span of both selectors. Its second edit has nothing left to change.
        let others = nested
            .iter()
            .filter(|span| matches!(span.finding, Finding::Value(_) | Finding::Text(_) | Finding::Broken(_)));
        for span in located.spans.iter().chain(others) {
            match span.finding {
                Finding::Value(_) if is_null && self.omits_null => edits.remove(span),
                Finding::Value(_) => edits
                    .replace(datum, span, |out| self.replace(span.text(datum), value, out))
                    .map_err(CodecError::Encode)?,
                Finding::Part if has_parts => edits.remove(span),
                Finding::AbsentKey(behind) if behind as usize + 1 == self.path.len() && is_added => {
                    let member = |out: &mut Vec<u8>| {
                        encode_untyped::key(&self.path[behind as usize], out);
                        self.encode(value, out)
                    };
                    edits.append(datum, span, member).map_err(CodecError::Encode)?
                }
                Finding::Text(index) => {
                    let text = located.text(index);
                    edits.replace_text(datum, span, text, |edits| {
                        self.write(text.located(), None, value, budget, edits)
                    })?
                }
                // The old value may be in there.
                Finding::WrongShape(_) => return Err(CodecError::Encode(WRONG_SHAPE)),
                Finding::DeadEnd(behind) if self.is_in_items(span.text(datum), behind) => {
                    return Err(CodecError::Encode(IN_ARRAY));
                }
                Finding::Broken(error) => return Err(error.into()),
                _ => {}
            }
            if edits.size() > budget {
                return Err(CodecError::OutOfMemory);
            }
        }
        Ok(())
    }

    fn encode(&self, (values, index): NewValue, out: &mut Vec<u8>) -> Written {
        match &self.typed {
            Some((schema, ty)) => encode(schema, *ty, values, index, out),
            None if self.takes_json_text && values.is_valid(index) => {
                out.extend_from_slice(values.as_string::<i32>().value(index).as_bytes());
                Ok(())
            }
            None => encode_untyped(values, index, out),
        }
    }

    /// Writes the new value, in a wrapper if the old one had one.
    fn replace(&self, old: &str, value: NewValue, out: &mut Vec<u8>) -> Written {
        // Connect writes a decimal as a number under `decimal.format=NUMERIC`.
        let is_number = old.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        if is_number && self.is_connect_decimal && !is_null(value.0, value.1) {
            return encode_untyped(value.0, value.1, out);
        }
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

    /// Returns whether a value is an array with an object in it that has the path's next key.
    fn is_in_items(&self, json: &str, behind: u32) -> bool {
        let Some(name) = self.path.get(behind as usize) else { return false };
        let is_next =
            |key: &str| key.strip_prefix(name.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let has_key = |item: &str| item.starts_with('{') && members(item).any(|(key, _)| is_next(&key));
        json.starts_with('[') && items(json).any(|item| has_key(item) || self.is_in_items(item, behind))
    }
}

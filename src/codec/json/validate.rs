//! Validates JSON text under a compiled JSON Schema, in one walk and with no tree.
//!
//! It only tells that a value is valid. Any other goes to the `jsonschema` crate, which has the last word and words the
//! error.

use super::text::syntax::{Head, Next, byte, expect, head, members, open, proceed, skip, token, unquote};
use crate::schema::json::compiled::{ANY_COUNT, Bounds, Compiled, InPlace, JsonType, Subschema};
use crate::schema::json::{NodeId, is_exact_float};

/// The reason why a value is not known to be valid.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Refusal {
    Invalid,
    Unknown,
}

use Refusal::{Invalid, Unknown};

type Verdict<T = ()> = Result<T, Refusal>;

/// Returns whether a value is certainly valid. It has passed the scanner, which has bounded its depth.
pub fn is_valid(schema: &Compiled, json: &str) -> bool {
    Validation { schema, json, scratch: String::new() }.value(schema.root(), 0).is_ok()
}

struct Validation<'a> {
    schema: &'a Compiled,
    json: &'a str,
    scratch: String,
}

#[inline(always)]
fn require(condition: bool) -> Verdict {
    if condition { Ok(()) } else { Err(Invalid) }
}

impl<'a> Validation<'a> {
    /// Validates the value at an offset, and returns the offset after it.
    #[inline(always)]
    fn value(&mut self, subschema: &'a Subschema, start: usize) -> Verdict<usize> {
        let first = byte(self.json.as_bytes(), start);
        if !subschema.is_only_type {
            return self.constrained(subschema, first, start);
        }
        let end = self.skip(first, start)?;
        check_type(subschema, first, &self.json.as_bytes()[start..end])?;
        Ok(end)
    }

    #[inline(always)]
    fn optional(&mut self, node: Option<NodeId>, first: u8, start: usize) -> Verdict<usize> {
        match node {
            Some(node) => self.value(&self.schema[node], start),
            None => self.skip(first, start),
        }
    }

    #[inline(always)]
    fn skip(&self, first: u8, start: usize) -> Verdict<usize> {
        skip(self.json.as_bytes(), first, start, usize::MAX).map_err(|_| Unknown)
    }

    fn constrained(&mut self, subschema: &'a Subschema, first: u8, start: usize) -> Verdict<usize> {
        if subschema.is_partial {
            return Err(Unknown);
        }
        require(subschema.symbols.is_none() || first == b'"')?;
        let end = match first {
            b'{' => require(subschema.allows(JsonType::Object)).and_then(|()| self.object(subschema, start))?,
            b'[' => require(subschema.allows(JsonType::Array)).and_then(|()| self.array(subschema, start))?,
            _ => self.scalar(subschema, first, start)?,
        };
        if let Some(assertions) = &subschema.assertions {
            let value = serde_json::from_str(&self.json[start..end]).map_err(|_| Unknown)?;
            require(assertions.allow(&value).ok_or(Unknown)?)?;
        }
        for applicator in &subschema.in_place {
            self.in_place(applicator, start)?;
        }
        Ok(end)
    }

    fn scalar(&mut self, subschema: &Subschema, first: u8, start: usize) -> Verdict<usize> {
        let end = self.skip(first, start)?;
        let json = &self.json[start..end];
        check_type(subschema, first, json.as_bytes())?;
        match first {
            b'"' if subschema.symbols.is_some() || subschema.length != ANY_COUNT => {
                let text = unquote(json, &mut self.scratch);
                let is_listed = |symbols: &Vec<String>| symbols.binary_search_by(|symbol| (**symbol).cmp(text)).is_ok();
                require(subschema.symbols.as_ref().is_none_or(is_listed))?;
                require(subschema.length == ANY_COUNT || subschema.length.contains(&(text.chars().count() as u64)))?;
            }
            b'"' | b'n' | b't' | b'f' => {}
            _ => check_bounds(&subschema.numbers, json.as_bytes())?,
        }
        Ok(end)
    }

    fn object(&mut self, subschema: &'a Subschema, start: usize) -> Verdict<usize> {
        let json = self.json;
        let bytes = json.as_bytes();
        let mut missing = subschema.required;
        let mut likely = 0;
        let mut next = open(bytes, start, b'}');
        loop {
            let key_start = match next {
                Next::Member(at) => expect(bytes, at, b'"').map_err(|_| Unknown)?,
                Next::End(end) => return require(missing == 0).map(|()| end),
            };
            let Head { after_key, has_escapes, first, start: at } = head(bytes, key_start).map_err(|_| Unknown)?;
            let mut unescaped = String::new();
            let key = match has_escapes {
                true => unquote(&json[key_start - 1..after_key], &mut unescaped),
                false => &json[key_start..after_key - 1],
            };
            let mut node = None;
            if let Some(index) = subschema.find(key, likely) {
                likely = index + 1;
                missing &= !subschema.properties[index].bit;
                node = subschema.properties[index].node;
            }
            let checked = match subschema.patterns.is_empty() {
                true => self.optional(node.or(subschema.other_properties), first, at),
                false => self.with_patterns(subschema, key, node, at),
            };
            let end = match checked {
                Ok(end) => end,
                // Only the last of equal keys counts.
                Err(Invalid) if members(&json[start..]).filter(|(other, _)| other == key).count() == 1 => {
                    return Err(Invalid);
                }
                Err(_) => return Err(Unknown),
            };
            next = proceed(bytes, end, b'}').map_err(|_| Unknown)?;
        }
    }

    /// Validates a member's value under its property, and under each pattern that its key matches.
    fn with_patterns(&mut self, object: &'a Subschema, key: &str, node: Option<NodeId>, at: usize) -> Verdict<usize> {
        let mut is_additional = node.is_none();
        for (pattern, node) in &object.patterns {
            if pattern.allow(&key.into()).ok_or(Unknown)? {
                is_additional = false;
                self.value(&self.schema[*node], at)?;
            }
        }
        self.optional(if is_additional { object.other_properties } else { node }, byte(self.json.as_bytes(), at), at)
    }

    fn array(&mut self, subschema: &'a Subschema, start: usize) -> Verdict<usize> {
        let bytes = self.json.as_bytes();
        let mut count = 0;
        let mut next = open(bytes, start, b']');
        loop {
            let (first, at) = match next {
                Next::Member(at) => token(bytes, at),
                Next::End(end) => return require(subschema.item_count.contains(&(count as u64))).map(|()| end),
            };
            let end = self.optional(subschema.first_items.get(count).copied().or(subschema.other_items), first, at)?;
            count += 1;
            next = proceed(bytes, end, b']').map_err(|_| Unknown)?;
        }
    }

    fn in_place(&mut self, applicator: &InPlace, start: usize) -> Verdict {
        let mut passes = |node: &NodeId| match self.value(&self.schema[*node], start) {
            Err(Unknown) => Err(Unknown),
            verdict => Ok(verdict.is_ok()),
        };
        require(match applicator {
            InPlace::All(nodes) => nodes.iter().try_fold(true, |all, node| Ok(all && passes(node)?))?,
            InPlace::Any(nodes) => nodes.iter().try_fold(false, |any, node| Ok(any || passes(node)?))?,
            InPlace::One(nodes) => nodes.iter().try_fold(0, |count, node| Ok(count + usize::from(passes(node)?)))? == 1,
            InPlace::Not(node) => !passes(node)?,
            InPlace::If { condition, then, otherwise } => {
                let branch = if passes(condition)? { then } else { otherwise };
                branch.as_ref().map_or(Ok(true), passes)?
            }
        })
    }
}

#[inline(always)]
fn check_type(subschema: &Subschema, first: u8, json: &[u8]) -> Verdict {
    /// A number with fewer characters and no exponent is within the range of a float.
    const LONG_NUMBER: usize = 300;
    require(match first {
        b'"' => subschema.allows(JsonType::String),
        b'{' => subschema.allows(JsonType::Object),
        b'[' => subschema.allows(JsonType::Array),
        b'n' => subschema.allows(JsonType::Null),
        b't' | b'f' => subschema.allows(JsonType::Boolean),
        _ => {
            let has_letter = json.iter().any(|byte| *byte > b'9');
            if has_letter || json.len() >= LONG_NUMBER {
                parse(json)?;
            }
            subschema.allows(JsonType::Number)
                || subschema.allows(JsonType::Integer)
                    && (!has_letter && !json.contains(&b'.') || parse(json)?.fract() == 0.0)
        }
    })
}

fn check_bounds(Bounds { lower, upper }: &Bounds, json: &[u8]) -> Verdict {
    if lower.is_empty() && upper.is_empty() {
        return Ok(());
    }
    let number = Some(parse(json)?).filter(|number| is_exact_float(*number)).ok_or(Unknown)?;
    require(lower.iter().all(|&(bound, is_exclusive)| number > bound || !is_exclusive && number == bound))?;
    require(upper.iter().all(|&(bound, is_exclusive)| number < bound || !is_exclusive && number == bound))
}

/// Parses a number as the library gets it. `NaN` and the infinities are unknown.
fn parse(json: &[u8]) -> Verdict<f64> {
    serde_json::from_slice(json).map_err(|_| Unknown)
}

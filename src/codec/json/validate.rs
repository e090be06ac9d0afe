//! Validates JSON text under a compiled JSON Schema, in one walk and with no tree.
//!
//! It only tells that a value is valid. Any other goes to the `jsonschema` crate, which has the last word and words the
//! error.

use super::text::syntax::{
    Head, Next, byte, expect, finish, first_token, head, members, open, proceed, skip, token, unquote,
};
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

/// Returns whether a text is certainly JSON, of at most `max_nesting` levels, and valid.
pub fn is_valid(schema: &Compiled, json: &str, max_nesting: usize) -> bool {
    let mut validation = Validation { schema, json, depth: max_nesting, scratch: String::new() };
    let end = validation.value(schema.root(), first_token(json.as_bytes()).1);
    end.is_ok_and(|end| finish(json.as_bytes(), end).is_ok())
}

struct Validation<'a> {
    schema: &'a Compiled,
    json: &'a str,
    /// The levels of containers that the current value may hold.
    depth: usize,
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
        check_type(subschema, first, &self.json[start..end])?;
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
        skip(self.json.as_bytes(), first, start, self.depth).map_err(|_| Unknown)
    }

    fn constrained(&mut self, subschema: &'a Subschema, first: u8, start: usize) -> Verdict<usize> {
        if subschema.is_partial {
            return Err(Unknown);
        }
        require(subschema.symbols.is_none() || first == b'"')?;
        let end = match first {
            b'{' | b'[' => self.container(subschema, first, start)?,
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

    #[inline(always)]
    fn container(&mut self, subschema: &'a Subschema, first: u8, start: usize) -> Verdict<usize> {
        check_type(subschema, first, "")?;
        self.depth = self.depth.checked_sub(1).ok_or(Unknown)?;
        let end = if first == b'{' { self.object(subschema, start) } else { self.array(subschema, start) };
        self.depth += 1;
        end
    }

    fn scalar(&mut self, subschema: &Subschema, first: u8, start: usize) -> Verdict<usize> {
        let end = self.skip(first, start)?;
        let json = &self.json[start..end];
        check_type(subschema, first, json)?;
        match first {
            b'"' if subschema.symbols.is_some() || subschema.length != ANY_COUNT => {
                let text = unquote(json, &mut self.scratch);
                let is_listed = |symbols: &Vec<String>| symbols.binary_search_by(|symbol| (**symbol).cmp(text)).is_ok();
                require(subschema.symbols.as_ref().is_none_or(is_listed))?;
                require(subschema.length == ANY_COUNT || subschema.length.contains(&(text.chars().count() as u64)))?;
            }
            b'"' | b'n' | b't' | b'f' => {}
            _ => check_bounds(&subschema.numbers, json)?,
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
            let mut unescaped = String::new();
            // Members mostly come in the schema's order. A guess that holds needs no search for the key's end.
            let (key, index, (first, at)) = match subschema.properties.get(likely) {
                Some(property) if let Some(length) = property.key_at(&bytes[key_start..]) => {
                    (property.name.as_str(), Some(likely), token(bytes, key_start + length))
                }
                _ => {
                    let Head { after_key, first, start, .. } = head(bytes, key_start).map_err(|_| Unknown)?;
                    let key = unquote(&json[key_start - 1..after_key], &mut unescaped);
                    (key, subschema.find(key), (first, start))
                }
            };
            let mut node = None;
            if let Some(index) = index {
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
                Err(Invalid) if self.has_once(start, key) => return Err(Invalid),
                Err(_) => return Err(Unknown),
            };
            next = proceed(bytes, end, b'}').map_err(|_| Unknown)?;
        }
    }

    /// Returns whether the current object, which starts at an offset, is JSON and has a key just once.
    #[cold]
    fn has_once(&self, start: usize, key: &str) -> bool {
        skip(self.json.as_bytes(), b'{', start, self.depth + 1).is_ok()
            && members(&self.json[start..]).filter(|(other, _)| other == key).count() == 1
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
fn check_type(subschema: &Subschema, first: u8, json: &str) -> Verdict {
    /// A number with fewer characters and no exponent is within the range of a float.
    const LONG_NUMBER: usize = 300;
    require(match first {
        b'"' => subschema.allows(JsonType::String),
        b'{' => subschema.allows(JsonType::Object),
        b'[' => subschema.allows(JsonType::Array),
        b'n' => subschema.allows(JsonType::Null),
        b't' | b'f' => subschema.allows(JsonType::Boolean),
        _ => {
            let has_letter = json.bytes().any(|byte| byte > b'9');
            if has_letter || json.len() >= LONG_NUMBER {
                parse(json)?;
            }
            subschema.allows(JsonType::Number)
                || subschema.allows(JsonType::Integer)
                    && (!has_letter && json.bytes().all(|byte| byte != b'.') || parse(json)?.fract() == 0.0)
        }
    })
}

fn check_bounds(Bounds { lower, upper }: &Bounds, json: &str) -> Verdict {
    if lower.is_empty() && upper.is_empty() {
        return Ok(());
    }
    let number = Some(parse(json)?).filter(|number| is_exact_float(*number)).ok_or(Unknown)?;
    require(lower.iter().all(|&(bound, is_exclusive)| number > bound || !is_exclusive && number == bound))?;
    require(upper.iter().all(|&(bound, is_exclusive)| number < bound || !is_exclusive && number == bound))
}

/// Parses a number as the library gets it. `NaN` and the infinities are unknown.
fn parse(json: &str) -> Verdict<f64> {
    json.parse().ok().filter(|number: &f64| number.is_finite()).ok_or(Unknown)
}

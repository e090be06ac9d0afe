//! Turns the spans of a selector into edits of their keys.

use super::matching::finding::Finding;
use super::span::{DatumSpans, ValueSpan};
use super::splice::Edits;
use super::text::syntax::head;
use super::value::encode_untyped::quote;
use crate::codec::CodecError;

pub struct Renamer<'a> {
    pub old_name: &'a str,
    pub new_name: &'a str,
    /// The bytes that the new keys may take, roughly.
    pub budget: usize,
}

impl Renamer<'_> {
    /// Renames what is `located`. `taken` has the values that the new name finds in the same datum.
    pub fn rename(&self, located: DatumSpans, taken: DatumSpans, edits: &mut Edits) -> Result<(), CodecError> {
        // Under an alias, both names find the same value.
        let is_located = |span: &ValueSpan| {
            matches!(span.finding, Finding::Value(_))
                && located.spans.binary_search_by_key(&span.start, |own| own.start).is_ok()
        };
        let has_other = taken.spans.iter().any(|span| has_value(taken, span) && !is_located(span));
        if has_other && located.spans.iter().any(|span| has_value(located, span)) {
            return Err(CodecError::Encode("the value has both names"));
        }
        self.rename_keys(located, edits)
    }

    fn rename_keys(&self, located: DatumSpans, edits: &mut Edits) -> Result<(), CodecError> {
        for span in located.spans {
            match span.finding {
                Finding::Value(_) => self.rename_key(located.datum, span, edits)?,
                Finding::Text(index) => {
                    let text = located.text(index);
                    edits.replace_text(located.datum, span, text, |edits| self.rename_keys(text.located(), edits))?;
                }
                Finding::Broken(error) => return Err(error.into()),
                _ => {}
            }
        }
        if edits.size() > self.budget { Err(CodecError::OutOfMemory) } else { Ok(()) }
    }

    fn rename_key(&self, datum: &str, span: &ValueSpan, edits: &mut Edits) -> Result<(), CodecError> {
        let mut scratch = String::new();
        let Some(key) = span.key(datum, &mut scratch) else { return Ok(()) };
        // A key with dots stands for several parts of a path, of which one is renamed.
        let mut parts: Vec<_> = key.split('.').collect();
        let named: Vec<_> =
            (0..parts.len()).filter(|index| parts.len() == 1 || parts[*index] == self.old_name).collect();
        let [index] = named[..] else {
            return Err(CodecError::Encode("a key with dots does not have the old name exactly once"));
        };
        parts[index] = self.new_name;
        let end = head(datum.as_bytes(), span.member as usize + 1)?.after_key as u32;
        edits.replace(datum, &ValueSpan { start: span.member, end, ..*span }, |out| {
            quote(&parts.join("."), out);
            Ok(())
        })
    }
}

fn has_value(located: DatumSpans, span: &ValueSpan) -> bool {
    match span.finding {
        Finding::Value(_) => true,
        Finding::Text(index) => {
            let inner = located.text(index).located();
            inner.spans.iter().any(|span| has_value(inner, span))
        }
        _ => false,
    }
}

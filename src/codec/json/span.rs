//! The spans that a scan notes in a datum.

use std::ops::Range;

use super::embedded::JsonText;
use super::matching::finding::Finding;
use super::text::syntax::{head, unquote};

/// The byte range in a datum at which a selector has found something. Keys may repeat, so a column can have several
/// spans in one row: the last one is read, and all are written.
#[derive(Debug, Clone, Copy)]
pub struct ValueSpan {
    pub row: u32,
    /// The offset of the value's key, or of the value if it has none.
    pub member: u32,
    pub start: u32,
    pub end: u32,
    pub finding: Finding,
    /// The index of the path or tag that led here. The tags follow the paths.
    pub origin: Option<u32>,
    /// Whether a key on the path to here has dots.
    pub is_flat: bool,
}

impl ValueSpan {
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub fn text<'a>(&self, datum: &'a str) -> &'a str {
        &datum[self.range()]
    }

    #[inline]
    pub fn has_key(&self) -> bool {
        self.member != self.start
    }

    /// Returns the key of the value, if it has one. `scratch` holds it if it has escapes.
    pub fn key<'a>(&self, datum: &'a str, scratch: &'a mut String) -> Option<&'a str> {
        if !self.has_key() {
            return None;
        }
        let start = self.member as usize;
        let end = head(datum.as_bytes(), start + 1).ok()?.after_key;
        Some(unquote(&datum[start..end], scratch))
    }
}

/// One datum, or the JSON text of one string, with the spans of one selector in it.
#[derive(Clone, Copy)]
pub struct DatumSpans<'a> {
    pub datum: &'a str,
    pub spans: &'a [ValueSpan],
    pub texts: &'a [JsonText],
}

impl<'a> DatumSpans<'a> {
    /// Returns the JSON text of a [`Finding::Text`].
    pub fn text(&self, index: u32) -> &'a JsonText {
        &self.texts[index as usize]
    }

    /// Returns the spans of the values that the selector reads or hides whole.
    pub fn values(&self) -> impl Iterator<Item = &'a ValueSpan> + use<'a> {
        self.spans.iter().filter(|span| matches!(span.finding, Finding::Value(_) | Finding::Scalar(_)))
    }

    /// Returns whether the selector has found its value, or a null under one of the keys that lead there.
    pub fn has_value_or_null(&self) -> bool {
        self.spans.iter().any(|span| match span.finding {
            Finding::Value(_) => true,
            Finding::Text(index) => span.has_key() && self.text(index).located().has_value_or_null(),
            Finding::DeadEnd(_) => span.has_key() && span.text(self.datum) == "null",
            _ => false,
        })
    }

    /// Calls `visit` with the index of a path or tag for each value that it has found, and that is not null.
    pub fn matches(&self, visit: &mut dyn FnMut(usize)) {
        for span in self.spans {
            match (span.finding, span.origin) {
                (Finding::Text(index), _) => self.text(index).matches(visit),
                (Finding::Value(_) | Finding::Scalar(_) | Finding::Covered, Some(origin))
                    if span.text(self.datum) != "null" =>
                {
                    visit(origin as usize)
                }
                _ => {}
            }
        }
    }
}

//! Searches JSON text inside a string, as MongoDB's change events and `jsonb` columns have it.
//!
//! The codec of any format hands over the text and the paths that are still open at the string. The text is then
//! scanned and edited as a datum with no schema is.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::hide::{Hider, Hiding};
use super::leaves::Leaves;
use super::matching::automaton::Automaton;
use super::matching::evidence::{Evidence, is_vacant};
use super::matching::finding::Finding;
use super::scan::Walk;
use super::span::{DatumSpans, ValueSpan};
use super::splice::Edits;
use super::text::error::{Checked, JsonError, spend};
use super::text::sniff::may_be_json;
use super::text::syntax::first_token;
use crate::codec::{CodecError, Leaf, Redact};
use crate::path::Pattern;
use crate::schema::debezium::UNAVAILABLE_VALUE;
use crate::schema::model::Schema;
use crate::schema::selection::{FieldSelector, Positions, Selector};

static FREE_FORM: LazyLock<Arc<Schema>> = LazyLock::new(|| Arc::new(Schema::free_form()));

/// Searches the strings of one selector, which masks or removes.
pub struct Embedded {
    selector: Selector,
    /// The idle automata. A search borrows one, so that what it learns serves the next.
    automata: Mutex<Vec<Automaton>>,
}

/// The context of a string, which is known before its text is read.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// The positions that the selector's paths have reached at the string.
    pub positions: &'a Positions,
    /// Whether the schema says that it holds JSON.
    pub is_declared: bool,
    /// The number of levels that the text may have. The string counts as one.
    pub max_nesting: usize,
    /// The bytes that the search may take.
    pub budget: usize,
}

/// The JSON text of a string, with what one selector has found in it.
pub struct JsonText {
    text: String,
    spans: Vec<ValueSpan>,
    inner: Vec<JsonText>,
    pub(super) evidence: Vec<Evidence>,
    is_vacant: bool,
    is_inverse: bool,
    /// The bytes that it takes.
    pub(super) size: usize,
}

impl Embedded {
    pub fn new(selector: &Selector) -> Self {
        Self { selector: selector.clone(), automata: Mutex::default() }
    }

    /// Searches a string's text. Returns `None` for a plain value, which an inverse selector must then hide whole.
    pub fn search(&self, text: &[u8], scope: Scope) -> Result<Option<JsonText>, CodecError> {
        if !scope.is_declared && !may_be_json(text) {
            return Ok(None);
        }
        let text = match str::from_utf8(text) {
            Ok(text) => text,
            Err(_) if scope.is_declared => return Err(JsonError::BrokenText.into()),
            // Readers mend such bytes, and then see the JSON around them.
            Err(_) if self.search(String::from_utf8_lossy(text).as_bytes(), scope)?.is_some() => {
                return Err(JsonError::NotUtf8.into());
            }
            Err(_) => return Ok(None),
        };
        let paths = self.selector.paths();
        let idle = self.automata.lock().pop();
        let mut automaton = idle.unwrap_or_else(|| {
            let tracked = (0..paths.len()).map(|path| (0, path)).collect();
            Automaton::new(FREE_FORM.clone(), vec![FieldSelector::new(self.selector.clone())], tracked)
        });
        let searched = automaton.start().and_then(|_| JsonText::search(&mut automaton, 0, text, scope));
        self.automata.lock().push(automaton);
        let mut found = searched?;
        if let Some(found) = found.as_mut().filter(|found| found.is_vacant) {
            for (path, _) in scope.positions.iter().filter(|position| is_named(paths, position)) {
                found.evidence[*path].is_found = true;
            }
        }
        Ok(found)
    }
}

/// Returns whether a path names a string literally, where others may reach it by a wildcard.
fn is_named(paths: &[Pattern], (path, matched): &(usize, usize)) -> bool {
    paths.get(*path).is_some_and(|path| path.is_named_at(*matched))
}

impl JsonText {
    /// Searches a string's text for one of the automaton's selectors. Returns `None` for a plain value.
    pub(super) fn search(
        automaton: &mut Automaton,
        selector_index: usize,
        text: &str,
        scope: Scope,
    ) -> Checked<Option<Self>> {
        let selector = automaton.selector(selector_index);
        let is_inverse = selector.is_inverse();
        let is_expected = scope.is_declared || scope.positions.iter().any(|at| is_named(selector.paths(), at));
        // Hidden whole, Debezium's placeholder would have a sink lose the parts that an inverse selector keeps.
        if is_placeholder(text) && is_expected && (!is_inverse || text == UNAVAILABLE_VALUE) {
            let evidence = vec![Evidence::default(); automaton.tracked.len()];
            return Ok(Some(Self {
                text: String::new(),
                spans: Vec::new(),
                inner: Vec::new(),
                evidence,
                is_vacant: true,
                is_inverse,
                size: 0,
            }));
        }
        if is_placeholder(text) || !scope.is_declared && !may_be_json(text.as_bytes()) {
            return Ok(None);
        }
        let depth = scope.max_nesting.checked_sub(1).ok_or(JsonError::TooDeep)?;
        let entry = automaton.entry(selector_index, scope.positions)?;
        let mut walk = Walk::new(automaton, 0, scope.budget);
        let is_vacant = match walk.document(entry, 0, text, depth) {
            Ok(value) => is_vacant(value.as_bytes()),
            Err(JsonError::Syntax | JsonError::TrailingBytes) if scope.is_declared => {
                return Err(JsonError::BrokenText);
            }
            Err(JsonError::Syntax | JsonError::TrailingBytes) => return Ok(None),
            Err(error) => return Err(error),
        };
        let spans = walk.spans.swap_remove(selector_index);
        let root = first_token(text.as_bytes()).1;
        let is_scalar =
            spans.first().is_some_and(|span| matches!(span.finding, Finding::Scalar(_)) && span.start as usize == root);
        // Text that only happens to be JSON would give its keys away for nothing.
        let is_wanted = is_expected || walk.evidence.iter().any(|evidence| evidence.is_found);
        if is_inverse && (is_scalar || !is_wanted) {
            return Ok(None);
        }
        spend(&mut walk.budget, size_of::<Self>() + text.len())?;
        let size = scope.budget - walk.budget;
        let text = text.to_owned();
        Ok(Some(Self { text, spans, inner: walk.texts, evidence: walk.evidence, is_vacant, is_inverse, size }))
    }

    /// Returns whether the text stands for no value, as a null does.
    pub fn is_vacant(&self) -> bool {
        self.is_vacant
    }

    /// Returns the indexes of the paths that count as found in it.
    pub fn found(&self) -> impl Iterator<Item = usize> {
        (0..self.evidence.len()).filter(|path| self.evidence[*path].is_satisfied())
    }

    /// Calls `visit` with the index of a path for each value that it has found.
    pub fn matches(&self, visit: &mut dyn FnMut(usize)) {
        self.located().matches(visit);
    }

    /// Visits the scalars that would be hidden in it. `name` is that of the string.
    pub fn leaves(&self, row: u32, name: &str, visit: &mut dyn FnMut(Leaf)) {
        Leaves::new(&FREE_FORM, visit).of(row, name, self.located());
    }

    /// Appends the text with what was found masked, or made null if there is no `redactor`. Returns false if that
    /// changes nothing.
    pub fn mask(&self, redactor: Option<&dyn Redact>, budget: usize, out: &mut Vec<u8>) -> Result<bool, CodecError> {
        self.hide(redactor.map_or(Hiding::Null, Hiding::Mask), budget, out)
    }

    /// Appends the text without what was found. Returns false if that changes nothing.
    pub fn remove(&self, out: &mut Vec<u8>) -> Result<bool, CodecError> {
        self.hide(if self.is_inverse { Hiding::Select } else { Hiding::Drop }, usize::MAX, out)
    }

    fn hide(&self, hiding: Hiding, budget: usize, out: &mut Vec<u8>) -> Result<bool, CodecError> {
        self.edit(out, |edits| Hider::new(&FREE_FORM, hiding, budget).hide(self.located(), edits))
    }

    /// Appends the text as `edit` leaves it. Returns false if that makes no edit.
    pub(super) fn edit(
        &self,
        out: &mut Vec<u8>,
        edit: impl FnOnce(&mut Edits) -> Result<(), CodecError>,
    ) -> Result<bool, CodecError> {
        let mut edits = Edits::default();
        edit(&mut edits)?;
        Ok(edits.splice(0, self.text.as_bytes(), out))
    }

    pub(super) fn located(&self) -> DatumSpans<'_> {
        DatumSpans { datum: &self.text, spans: &self.spans, texts: &self.inner }
    }
}

/// Returns whether a text has nothing to hide, though it is not JSON: it is blank, unsent, or masked already.
fn is_placeholder(text: &str) -> bool {
    text == UNAVAILABLE_VALUE || text.bytes().all(|byte| byte == b'*' || byte.is_ascii_whitespace())
}

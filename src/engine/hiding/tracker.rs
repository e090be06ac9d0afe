//! Notes what one step has hidden.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::find::{find, is_ruled_out};
use crate::codec::{Leaf, Redact, Scalar, Scan};
use crate::engine::context::{ExecContext, HiddenSource};
use crate::engine::effects::{Effects, MetadataPaths};
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason, StepId};
use crate::engine::search::Needle;
use crate::schema::model::connect::MaskedForm;
use crate::schema::model::{Kind, Schema};
use crate::schema::selection::{FieldSelector, Selector};

/// The most that a record's hidden values, times the bytes of its key and headers, may come to.
const MAX_COMPARISONS: usize = 1 << 28;

/// The zero values that a mask writes for the types that JSON writes as text.
const ZEROS: [&str; 5] =
    ["00000000-0000-0000-0000-000000000000", "1970-01-01", "00:00:00", "1970-01-01T00:00:00Z", "1970-01-01T00:00:00"];

#[derive(Clone)]
pub struct Tracker {
    /// The step's mask, if it has one. A mask leaves some values as they are, and those are not looked for.
    mask: Option<Arc<dyn Redact + Send + Sync>>,
    allowed: MetadataPaths,
    /// The symbols of the hidden enums, each with whether it is the first of one.
    symbols: HashMap<Box<[u8]>, bool>,
    /// The constants that a mask writes for the hidden logical types.
    constants: Vec<Arc<[u8]>>,
    /// The step's counter for each of the selector's, unless they are the same.
    counters: Vec<usize>,
}

impl Tracker {
    /// Returns the tracker of a step, unless the step hides no values.
    pub fn new(effects: &Effects, mask: Option<Arc<dyn Redact + Send + Sync>>) -> Option<Self> {
        Some(Self {
            mask,
            allowed: effects.allow_clear()?.clone(),
            symbols: HashMap::new(),
            constants: Vec::new(),
            counters: Vec::new(),
        })
    }

    /// Returns a tracker for what a selector has matched in a schema.
    pub fn for_selector(&self, selector: &FieldSelector, schema: &Schema) -> Self {
        let mut tracker = self.clone();
        let mut queue: Vec<_> = selector.selected.iter().map(|(_, ty)| *ty).collect();
        let mut seen = HashSet::new();
        while let Some(ty) = queue.pop() {
            let Some(own) = schema.types.get(ty as usize) else { continue };
            if let Kind::Enum(symbols) = &own.kind {
                for (index, symbol) in symbols.iter().enumerate() {
                    *tracker.symbols.entry(symbol.as_bytes().into()).or_default() |= index == 0;
                }
            }
            if let Some(MaskedForm::Constant(constant)) = &own.masked_form {
                tracker.constants.push(constant.clone());
            }
            queue.extend(own.children().into_iter().filter(|child| seen.insert(*child)));
        }
        tracker
    }

    /// Returns a tracker for a selector that has so many `copies` of each of the step's paths.
    pub fn with_copies(mut self, selector: &Selector, copies: usize) -> Self {
        if copies > 1 && !selector.is_inverse() {
            let paths = selector.paths().len();
            let tags = (0..selector.tags().len()).map(|tag| paths / copies + tag);
            self.counters = (0..paths).map(|path| path / copies).chain(tags).collect();
        }
        self
    }

    /// Counts and notes what a selector has found in the values of `rows`.
    pub fn track_value(
        &self,
        context: &mut ExecContext,
        step: usize,
        rows: &[u32],
        scan: &dyn Scan,
        selector: usize,
    ) -> Result<(), OutOfMemory> {
        let columns = context.pipeline().steps[step].hidden_columns.value.clone();
        context.count_hidden(columns, rows, |rows, counts| {
            if self.counters.is_empty() {
                return scan.count_found(selector, rows, counts);
            }
            let mut found = vec![0; self.counters.len()];
            scan.count_found(selector, rows, &mut found);
            for (counter, found) in self.counters.iter().zip(found) {
                counts[*counter] += found;
            }
        });
        let has_metadata = |row: &u32| {
            let record = &context.row(*row).record;
            record.key.is_some() || !record.headers.is_empty()
        };
        if !rows.iter().any(has_metadata) && !context.chain.writes_metadata_from(context.index, step) {
            return Ok(());
        }
        self.track(context, step, HiddenSource::Field, |visit| scan.leaves(selector, rows, visit))
    }

    /// Keeps those of the leaves that the key or a header may hold at the end.
    pub fn track(
        &self,
        context: &mut ExecContext,
        step: usize,
        source: HiddenSource,
        leaves: impl FnOnce(&mut dyn FnMut(Leaf)),
    ) -> Result<(), OutOfMemory> {
        // Most steps only take from the key and headers, so what is not there now will not be there at the end.
        let keeps_all = context.chain.writes_metadata_from(context.index, step);
        let at = StepId { pipeline: context.index, step };
        let framing = context.framing();
        let budget = context.scope.budget;
        let mut last_row = u32::MAX;
        let mut comparisons = 0;
        let mut too_large = Vec::new();
        leaves(&mut |leaf| {
            let record = &context.rows[leaf.row as usize].record;
            if leaf.row != last_row {
                last_row = leaf.row;
                comparisons = 0;
            }
            comparisons += record.key.map_or(0, <[u8]>::len) + record.headers.as_bytes().len();
            if comparisons > MAX_COMPARISONS {
                if too_large.last() != Some(&leaf.row) {
                    too_large.push(leaf.row);
                }
                return;
            }
            let is_symbol = source == HiddenSource::Field && self.is_symbol(leaf.value);
            let source = if is_symbol { HiddenSource::Symbol } else { source };
            if !keeps_all && source == HiddenSource::Field && is_ruled_out(leaf.value, record) {
                return;
            }
            let is_found =
                || find(&Needle::new(leaf.name, leaf.value), source, framing, record, &self.allowed).is_some();
            if context.hidden.size() <= budget && (keeps_all || is_found()) && !self.is_unchanged(leaf.value) {
                context.hidden.push(at, source, leaf);
            }
        });
        if !too_large.is_empty() {
            let why = "the record has too many hidden values to search its key and headers for them; \
                       remove headers with select_headers before this step";
            context.reject_all(&too_large, step, &Reason::error(ErrorClass::Leak, why));
        }
        OutOfMemory::check(context.hidden.size(), budget)
    }

    #[inline]
    fn is_symbol(&self, value: Scalar) -> bool {
        !self.symbols.is_empty() && matches!(value, Scalar::Text(text) if self.symbols.contains_key(text))
    }

    /// Returns whether the value is empty, or is what the mask makes of it.
    fn is_unchanged(&self, value: Scalar) -> bool {
        match (value, &self.mask) {
            (Scalar::Text([]) | Scalar::Bytes([]), _) => true,
            (_, None) => false,
            (Scalar::Boolean(flag), _) => !flag,
            (Scalar::Integer(number), _) => number == 0,
            (Scalar::Float(number), _) => number == 0.0,
            (Scalar::Decimal { unscaled, .. }, _) => unscaled.to_i128() == Some(0),
            (Scalar::Text(bytes) | Scalar::Bytes(bytes), Some(mask))
                if mask.fixed_text().is_some_and(|text| text.as_bytes() == bytes) =>
            {
                true
            }
            (Scalar::Text(bytes) | Scalar::Bytes(bytes), _) if self.constants.iter().any(|own| **own == *bytes) => true,
            (Scalar::Bytes(bytes), _) => bytes.iter().all(|byte| *byte == 0),
            (Scalar::Text(text), Some(mask)) if text.contains(&b'*') => {
                let mut masked = Vec::new();
                mask.unchecked_text(text, &mut masked).is_some() && masked == text
            }
            (Scalar::Text(text), _) => {
                self.symbols.get(text) == Some(&true) || ZEROS.iter().any(|zero| zero.as_bytes() == text)
            }
        }
    }
}

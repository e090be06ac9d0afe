//! Notes what one step has hidden.

use std::collections::{HashMap, HashSet};

use super::leaks;
use super::values::Source;
use crate::codec::{Leaf, Redact, Scalar, Scan};
use crate::config::{Action, MetadataPaths, StepConfig};
use crate::operator::Mask;
use crate::operator::search::Needle;
use crate::pipeline::outcome::{ErrorClass, Exit};
use crate::pipeline::run::Run;
use crate::schema::model::{Kind, Schema};
use crate::schema::selection::FieldSelector;

/// The most that a record's hidden values, times the bytes of its key and headers, may come to.
const MAX_COMPARISONS: usize = 1 << 28;

/// What a mask writes for the types that JSON spells as text.
const ZEROS: [&str; 5] =
    ["00000000-0000-0000-0000-000000000000", "1970-01-01", "00:00:00", "1970-01-01T00:00:00Z", "1970-01-01T00:00:00"];

pub struct Tracker {
    /// `None` unless the step writes stars or an HMAC, which leave some values as they are.
    mask: Option<Mask>,
    allowed: MetadataPaths,
    /// The symbols of the hidden enums, each with whether it is the first of one.
    symbols: HashMap<Box<[u8]>, bool>,
}

impl Tracker {
    /// `None` for a step that hides no values.
    pub fn new(action: &Action) -> Option<Self> {
        let mask = if let Action::Mask(mask) = action { Mask::new(&mask.with) } else { None };
        Some(Self { mask, allowed: action.allow_clear()?.clone(), symbols: HashMap::new() })
    }

    /// The same for what a probe has selected in a schema.
    pub fn of_probe(action: &Action, probe: &FieldSelector, schema: &Schema) -> Option<Self> {
        let mut tracker = Self::new(action)?;
        let mut queue: Vec<_> = probe.selected.iter().map(|(_, ty)| *ty).collect();
        let mut seen = HashSet::new();
        while let Some(ty) = queue.pop() {
            let Some(own) = schema.types.get(ty as usize) else { continue };
            if let Kind::Enum(symbols) = &own.kind {
                for (index, symbol) in symbols.iter().enumerate() {
                    *tracker.symbols.entry(symbol.as_bytes().into()).or_default() |= index == 0;
                }
            }
            queue.extend(own.children().into_iter().filter(|child| seen.insert(*child)));
        }
        Some(tracker)
    }

    /// Counts and notes what a probe has found in the values of `rows`.
    pub fn track_value(&self, run: &mut Run, step: usize, rows: &[u32], scan: &dyn Scan, probe: usize) {
        let columns = run.pipeline().hidden_columns[step].value.clone();
        run.count_hidden(columns, rows, |rows, counts| scan.count_found(probe, rows, counts));
        let has_metadata = |row: &u32| {
            let record = &run.rows[*row as usize].record;
            record.key.is_some() || !record.headers.is_empty()
        };
        if rows.iter().any(has_metadata) || is_metadata_written_later(run, step) {
            self.track(run, step, Source::Field, |visit| scan.leaves(probe, rows, visit));
        }
    }

    /// Keeps those of the leaves that the key or a header may hold at the end.
    pub fn track(&self, run: &mut Run, step: usize, source: Source, leaves: impl FnOnce(&mut dyn FnMut(Leaf))) {
        // Most steps only take from the key and headers, so what is not there now will not be there at the end.
        let keeps_all = is_metadata_written_later(run, step);
        let mut last_row = u32::MAX;
        let mut comparisons = 0;
        let mut too_large = Vec::new();
        leaves(&mut |leaf| {
            let record = &run.rows[leaf.row as usize].record;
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
            let source = if source == Source::Field && self.is_symbol(leaf.value) { Source::Symbol } else { source };
            if !keeps_all && source == Source::Field && leaks::is_ruled_out(leaf.value, record) {
                return;
            }
            let is_found = || leaks::find(&Needle::new(leaf.name, leaf.value), source, record, &self.allowed).is_some();
            if !run.is_cramped && (keeps_all || is_found()) && !self.is_unchanged(leaf.value) {
                run.hidden.push(run.index, step, source, leaf);
                run.is_cramped = run.hidden.size() > run.room;
            }
        });
        if !too_large.is_empty() {
            let why = "the record has too many hidden values to search its key and headers for them; \
                       remove headers with select_headers before this step";
            run.leave_all(&too_large, step, &Exit::bad(ErrorClass::Leak, why));
        }
    }

    #[inline]
    fn is_symbol(&self, value: Scalar) -> bool {
        !self.symbols.is_empty() && matches!(value, Scalar::Text(text) if self.symbols.contains_key(text))
    }

    /// Whether the value is empty, or is what the mask makes of it.
    fn is_unchanged(&self, value: Scalar) -> bool {
        match (value, &self.mask) {
            (Scalar::Text([]) | Scalar::Bytes([]), _) => true,
            (_, None) => false,
            (Scalar::Boolean(flag), _) => !flag,
            (Scalar::Integer(number), _) => number == 0,
            (Scalar::Float(number), _) => number == 0.0,
            (Scalar::Decimal { unscaled, .. }, _) => unscaled.to_i128() == Some(0),
            (Scalar::Bytes(bytes), _) => bytes.iter().all(|byte| *byte == 0),
            (Scalar::Text(text), Some(mask @ Mask::Stars { .. })) if text.contains(&b'*') => {
                let mut masked = Vec::new();
                mask.unchecked_text(text, &mut masked).is_some() && masked == text
            }
            (Scalar::Text(text), _) => {
                self.symbols.get(text) == Some(&true) || ZEROS.iter().any(|zero| zero.as_bytes() == text)
            }
        }
    }
}

/// Whether a later step of the chain can put a value into the key or a header.
#[inline]
fn is_metadata_written_later(run: &Run, step: usize) -> bool {
    let writes = |later: &StepConfig| {
        matches!(later.action, Action::SetHeaders(_)) || later.action.decrypts() && later.action.metadata().is_some()
    };
    let pipelines = &run.chain.pipelines[run.index + 1..];
    run.pipeline().config.steps[step..].iter().any(writes)
        || pipelines.iter().any(|pipeline| pipeline.config.steps.iter().any(writes))
}

//! Runs a scanner program, which checks a datum's structure and notes the spans of the selected values.

use super::cursor::Cursor;
use super::error::{AvroError, Decoded, spend};
use super::skip::{self, Leaf, SkipRun};
use super::value::is_null;
use crate::codec::json::may_be_json;
use crate::schema::matcher::Open;
use crate::schema::model::{Schema, TypeId};

/// The most items that take no bytes that a datum may have. Its length does not bound them.
const MAX_EMPTY_ITEMS: u64 = 65_536;

/// The bytes that a span takes, with the edit that it may get.
pub(super) const SPAN_COST: usize = 48;

pub(super) type RoutineId = u32;

pub(super) type LabelId = u32;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Op {
    /// Exists only while compiling. Consecutive leaves become `Leaves`.
    Leaf(Leaf),
    Leaves(Box<[SkipRun]>),
    /// Blocks of items that are only leaves, which are skipped without a call for each.
    LeafBlocks(Box<[SkipRun]>),
    Union(Box<[RoutineId]>),
    Blocks {
        item: RoutineId,
        has_selectors: bool,
    },
    /// Blocks of items that take no bytes.
    EmptyBlocks,
    Call(RoutineId),
    /// Opens a span for this selector at a value of this type, or closes it if there is no type.
    ValueSpan(u32, Option<(TypeId, LabelId)>),
    /// Notes a span for the next value if it starts as JSON does. The value is a string, or, if `null` has the index of
    /// a null branch, a union of a string and null.
    Text {
        selector_index: u32,
        ty: TypeId,
        label: LabelId,
        null: Option<u8>,
    },
}

/// The reason why a selector has a span.
#[derive(Debug)]
pub(super) struct Label {
    /// The field that holds the value.
    pub name: String,
    pub purpose: Purpose,
}

#[derive(Debug)]
pub(super) enum Purpose {
    /// The value is selected, by these paths and tags.
    Selected(Vec<usize>),
    /// Paths go on into the value from these positions.
    Searched(Open),
    /// Paths that await evidence pass the value that starts here. The span takes no bytes.
    Waypoint(Open),
}

/// The byte range of one selected value in a datum.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ValueSpan {
    pub row: u32,
    pub start: u32,
    pub end: u32,
    pub ty: TypeId,
    pub(super) label: LabelId,
}

impl ValueSpan {
    pub fn is_null(&self, schema: &Schema, datum: &[u8]) -> bool {
        is_null(schema, self.ty, Cursor::new(datum, self.start as usize))
    }
}

/// The header of a block that states its size in bytes, which an edit inside it makes wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct SizedBlock {
    pub row: u32,
    pub start: u32,
    pub end: u32,
    pub count: u64,
}

/// The spans that a scan has found, in the order of the rows.
pub struct ValueSpans {
    pub(super) by_selector: Vec<Vec<ValueSpan>>,
    pub(super) sized_blocks: Vec<SizedBlock>,
    pub(super) budget: usize,
}

impl ValueSpans {
    pub fn of(&self, selector_index: usize) -> &[ValueSpan] {
        &self.by_selector[selector_index]
    }
}

/// A schema compiled for a set of selectors.
#[derive(Debug)]
pub struct Program {
    pub(super) routines: Vec<Vec<Op>>,
    pub(super) labels: Vec<Label>,
    /// For each selector, whether it has spans that are not simply selected.
    pub(super) searches: Vec<bool>,
    pub(super) max_nesting: usize,
}

impl Program {
    /// Returns empty spans with capacity for about `rows` datums. They may take `budget` bytes.
    pub fn spans(&self, rows: usize, budget: usize) -> ValueSpans {
        ValueSpans {
            by_selector: self.searches.iter().map(|_| Vec::with_capacity(rows)).collect(),
            sized_blocks: Vec::new(),
            budget,
        }
    }

    /// Walks a datum. One that fails leaves no spans behind.
    #[inline]
    pub fn scan(&self, row: u32, value: &[u8], spans: &mut ValueSpans) -> Decoded<()> {
        let mut walk = Walk { routines: &self.routines, bytes: value, row, empty_items: 0, spans };
        let result = match walk.run(0, 0, self.max_nesting) {
            Ok(end) if is_end(value, end) => return Ok(()),
            // Readers ignore what follows a datum, so it could carry anything past a mask.
            Ok(end) if end < value.len() => Err(AvroError::TrailingBytes),
            Ok(_) => Err(AvroError::Truncated),
            Err(error) => Err(error),
        };
        for found in &mut spans.by_selector {
            found.truncate(found.partition_point(|span| span.row < row));
        }
        spans.sized_blocks.truncate(spans.sized_blocks.partition_point(|block| block.row < row));
        result
    }
}

/// Returns whether nothing but zeros follows `end`. A producer that sends its whole buffer leaves those, and they carry
/// no data.
#[inline(always)]
pub(super) fn is_end(value: &[u8], end: usize) -> bool {
    end == value.len() || value.get(end..).is_some_and(|padding| padding.iter().all(|byte| *byte == 0))
}

pub(super) struct Walk<'a> {
    pub routines: &'a [Vec<Op>],
    pub bytes: &'a [u8],
    pub row: u32,
    pub empty_items: u64,
    pub spans: &'a mut ValueSpans,
}

impl Walk<'_> {
    /// Runs a routine from `at`, and returns where it ended. That can be past the datum's end.
    #[inline]
    fn run(&mut self, routine: RoutineId, mut at: usize, depth: usize) -> Decoded<usize> {
        for op in &self.routines[routine as usize] {
            at = self.step(op, at, depth)?;
        }
        Ok(at)
    }

    #[inline(always)]
    pub fn step(&mut self, op: &Op, at: usize, depth: usize) -> Decoded<usize> {
        let bytes = self.bytes;
        // Few enough cases to need no jump table.
        match op {
            Op::Leaves(runs) => skip::skip(runs, bytes, at),
            Op::LeafBlocks(item) if depth > 0 => self.blocks(false, at, |_, at| skip::skip(item, bytes, at)),
            Op::ValueSpan(selector_index, ty) => self.mark(*selector_index, *ty, at).map(|()| at),
            nested => self.descend(nested, at, depth),
        }
    }

    #[inline(always)]
    fn mark(&mut self, selector_index: u32, opened: Option<(TypeId, LabelId)>, at: usize) -> Decoded<()> {
        let spans = &mut self.spans.by_selector[selector_index as usize];
        match (opened, spans.last_mut()) {
            (Some((ty, label)), _) => {
                spend(&mut self.spans.budget, SPAN_COST)?;
                spans.push(ValueSpan { row: self.row, start: at as u32, end: 0, ty, label });
            }
            // A selector never looks inside its own span, so the last one is the open one.
            (None, Some(open)) => open.end = at as u32,
            (None, None) => {}
        }
        Ok(())
    }

    #[inline(never)]
    fn descend(&mut self, op: &Op, at: usize, depth: usize) -> Decoded<usize> {
        let inner = depth.checked_sub(1).ok_or(AvroError::TooDeep);
        match op {
            Op::Call(routine) => self.run(*routine, at, inner?),
            Op::Union(branches) => {
                let mut cursor = Cursor::new(self.bytes, at);
                self.run(*cursor.pick(branches)?.1, cursor.at, inner?)
            }
            Op::Blocks { item, has_selectors } => {
                inner.and_then(|depth| self.blocks(*has_selectors, at, |walk, at| walk.run(*item, at, depth)))
            }
            Op::EmptyBlocks => self.empty_blocks(at),
            Op::Text { selector_index, ty, label, null } => {
                let mut cursor = Cursor::new(self.bytes, at);
                let is_text = null.is_none_or(|null| cursor.long() == Ok(1 - i64::from(null)));
                // The next operation reports a string that is malformed.
                if is_text && cursor.bytes().is_ok_and(may_be_json) {
                    self.mark(*selector_index, Some((*ty, *label)), at)?;
                    self.mark(*selector_index, None, cursor.at)?;
                }
                Ok(at)
            }
            // Blocks of leaves, at the greatest depth.
            _ => Err(AvroError::TooDeep),
        }
    }

    #[inline(always)]
    fn blocks(
        &mut self,
        has_selectors: bool,
        mut at: usize,
        item: impl Fn(&mut Self, usize) -> Decoded<usize>,
    ) -> Decoded<usize> {
        loop {
            let header = at;
            let mut cursor = Cursor::new(self.bytes, at);
            let (count, size) = cursor.block()?;
            at = cursor.at;
            if count == 0 {
                return Ok(at);
            }
            if has_selectors && size.is_some() {
                spend(&mut self.spans.budget, SPAN_COST)?;
                self.spans.sized_blocks.push(SizedBlock { row: self.row, start: header as u32, end: at as u32, count });
            }
            for _ in 0..count {
                // Each item takes at least a byte, so a false count soon runs out of datum.
                if at >= self.bytes.len() {
                    return Err(AvroError::Truncated);
                }
                at = item(self, at)?;
            }
            // Java trusts the size when it skips and ignores it when it reads: the two must agree.
            if size.is_some_and(|size| size != (at - cursor.at) as i64) {
                return Err(AvroError::BlockSize);
            }
        }
    }

    fn empty_blocks(&mut self, at: usize) -> Decoded<usize> {
        let mut cursor = Cursor::new(self.bytes, at);
        loop {
            match cursor.block()? {
                (0, _) => return Ok(cursor.at),
                (count, None | Some(0)) => self.count_empty(count)?,
                _ => return Err(AvroError::BlockSize),
            }
        }
    }

    fn count_empty(&mut self, count: u64) -> Decoded<()> {
        self.empty_items = self.empty_items.saturating_add(count);
        if self.empty_items > MAX_EMPTY_ITEMS { Err(AvroError::TooManyEmptyItems) } else { Ok(()) }
    }
}

//! The rows that one pipeline works on, and how they leave it.

use std::ops::Range;
use std::sync::Arc;

use typed_arena::Arena;

use super::chain::{Chain, RequestContext};
use super::hidden::{HiddenCounts, HiddenValues};
use super::outcome::{ErrorClass, Exit};
use super::project::Projected;
use super::route::Pipeline;
use crate::codec::{CipherError, CodecError, RowErrors};
use crate::config::SubjectNameStrategy;
use crate::wire::record::Record;

/// A record on its way through a chain.
#[derive(Clone, Copy, Default)]
pub struct Row<'a> {
    pub record: Record<'a>,
    pub timestamp: i64,
    pub offset: Option<i64>,
    pub partition: i32,
    /// Where the datum starts in the value, after the frame.
    pub datum: u16,
    pub changed: bool,
    /// A share consumer acknowledges each record, so none can stand for others.
    pub is_shared: bool,
    /// The value holds encoded records, at least one, which take this one's place.
    pub is_several: bool,
    /// It is known to come out too large for its topic.
    pub is_oversized: bool,
    /// A topology's consumer could not read its headers.
    pub has_lost_headers: bool,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn value(&self) -> &'a [u8] {
        self.record.value.unwrap_or_default()
    }

    #[inline]
    pub fn datum(&self) -> &'a [u8] {
        self.value().get(self.datum.into()..).unwrap_or_default()
    }
}

pub struct Leaving {
    pub row: u32,
    pub pipeline: usize,
    pub step: usize,
    pub exit: Exit,
}

/// One pipeline's run over some rows.
pub struct Run<'r, 'a> {
    pub chain: &'r Chain,
    /// The pipeline's place in the chain.
    pub index: usize,
    pub origin: RequestContext<'r>,
    pub rows: &'r mut [Row<'a>],
    /// Holds rewritten values and headers for as long as the rows live.
    pub arena: &'a Arena<Vec<u8>>,
    /// The most bytes that the sites, the new values or any one column of a pass may take.
    pub room: usize,
    /// Set once that was too little. The run is then of no use.
    pub is_cramped: bool,
    /// Those of the chain's earlier pipelines too.
    pub leavings: &'r mut Vec<Leaving>,
    /// By row, for a topology.
    pub projected: Vec<(u32, Projected<'a>)>,
    /// Those of the chain's earlier pipelines too.
    pub hidden: HiddenValues,
    /// `None` where nothing is counted.
    pub hidden_counts: Option<&'r mut HiddenCounts>,
    gone: Vec<bool>,
}

impl<'r, 'a> Run<'r, 'a> {
    pub fn new(
        chain: &'r Chain,
        index: usize,
        origin: RequestContext<'r>,
        rows: &'r mut [Row<'a>],
        arena: &'a Arena<Vec<u8>>,
        room: usize,
        leavings: &'r mut Vec<Leaving>,
    ) -> Self {
        Self {
            chain,
            index,
            origin,
            gone: vec![false; rows.len()],
            rows,
            arena,
            room,
            is_cramped: false,
            leavings,
            projected: Vec::new(),
            hidden: HiddenValues::default(),
            hidden_counts: None,
        }
    }

    pub fn pipeline(&self) -> &'r Pipeline {
        &self.chain.pipelines[self.index]
    }

    /// Only the last pipeline may change how many records there are, as no other would see them all.
    pub fn is_last(&self) -> bool {
        self.index + 1 == self.chain.pipelines.len()
    }

    pub fn subject(&self, naming: &SubjectNameStrategy, record: &str) -> Arc<str> {
        naming.subject(&self.chain.topic, record).into()
    }

    /// A row leaves once, for the first reason found.
    #[inline(always)]
    pub fn leave(&mut self, row: u32, step: usize, exit: Exit) {
        if !std::mem::replace(&mut self.gone[row as usize], true) {
            self.leavings.push(Leaving { row, pipeline: self.index, step, exit });
        }
    }

    /// The same, at a step of this or an earlier pipeline.
    pub fn reject(&mut self, leaving: Leaving) {
        if !std::mem::replace(&mut self.gone[leaving.row as usize], true) {
            self.leavings.push(leaving);
        }
    }

    pub fn has_left(&self, row: u32) -> bool {
        self.gone[row as usize]
    }

    /// Calls `count` with each batch's part of `rows`, and with that batch's counts for some of the pipeline's columns.
    #[inline]
    pub fn count_hidden(&mut self, columns: Range<usize>, rows: &[u32], mut count: impl FnMut(&[u32], &mut [u64])) {
        let first = self.chain.hidden_columns_before(self.index);
        if let Some(counts) = &mut self.hidden_counts {
            counts.add(rows, |rows, counts| count(rows, &mut counts[first..][columns.clone()]));
        }
    }

    pub fn leave_all(&mut self, rows: &[u32], step: usize, exit: &Exit) {
        rows.iter().for_each(|row| self.leave(*row, step, exit.clone()));
    }

    /// Rows leave for their flaws. `context` says what could not be done.
    #[inline]
    pub fn flawed(&mut self, step: usize, errors: RowErrors, context: impl Fn() -> String) {
        for (row, error) in errors {
            self.is_cramped |= error == CodecError::OutOfMemory;
            let class = match error {
                CodecError::Undecodable(_) | CodecError::OutOfMemory => ErrorClass::Decode,
                CodecError::EncodeError(_) => ErrorClass::Expression,
                CodecError::Missing(_) | CodecError::Refused(CipherError::NotText | CipherError::Undeclared) => {
                    ErrorClass::Schema
                }
                CodecError::Refused(_) => ErrorClass::Decrypt,
            };
            self.leave(row, step, Exit::bad(class, format!("{}: {error}", context())));
        }
    }

    pub fn forget_gone(&self, alive: &mut Vec<u32>) {
        // With no branch, since which rows a filter keeps cannot be predicted.
        let mut kept = 0;
        for place in 0..alive.len() {
            let row = alive[place];
            alive[kept] = row;
            kept += usize::from(!self.gone[row as usize]);
        }
        alive.truncate(kept);
    }

    /// Each row's datum, as a scanner takes them.
    pub fn datums(&self) -> Vec<&'a [u8]> {
        self.rows.iter().map(Row::datum).collect()
    }

    /// Gives rows the new values that lie at these ranges of `values`.
    pub fn replace_values(&mut self, values: Vec<u8>, spans: impl IntoIterator<Item = (u32, Range<usize>)>) {
        let values = &*self.arena.alloc(values);
        for (row, span) in spans {
            let row = &mut self.rows[row as usize];
            (row.record.value, row.changed) = (Some(&values[span]), true);
        }
    }
}

/// The places of the ones among the first `bits` bits.
#[inline(always)]
pub fn set_bits(words: impl IntoIterator<Item = u64>, bits: usize) -> impl Iterator<Item = usize> {
    let (mut words, mut word, mut end) = (words.into_iter(), 0, 0);
    std::iter::from_fn(move || {
        while word == 0 {
            (word, end) = (words.next().filter(|_| end < bits)?, end + 64);
        }
        let place = end - 64 + word.trailing_zeros() as usize;
        word &= word - 1;
        (place < bits).then_some(place)
    })
}

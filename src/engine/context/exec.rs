//! The rows that one pipeline works on, and its rejections.

use std::ops::Range;
use std::sync::Arc;

use super::hidden_values::HiddenValues;
use super::info::{ChainInfo, PipelineInfo};
use crate::codec::{CipherError, CodecError, RowErrors};
use crate::engine::config::SubjectNameStrategy;
use crate::engine::errors::{ErrorClass, HiddenCounts, OutOfMemory, Reason, Rejection, StepId};
use crate::engine::record::{Projected, Row};
use crate::framing::{Framing, Part};
use crate::kms::Person;
use crate::schema::Catalog;
use crate::wire::record::Headers;

/// Holds rewritten keys, values and headers for as long as their rows live.
pub type Arena = typed_arena::Arena<Vec<u8>>;

/// The context that a caller passes with its records.
#[derive(Clone, Copy)]
pub struct RequestContext<'a> {
    pub catalog: &'a dyn Catalog,
    pub client_id: &'a [u8],
    /// The time in Unix nanoseconds.
    pub now: i64,
}

/// The state that all pipelines share in one run of a chain.
#[derive(Clone, Copy)]
pub struct Scope<'r, 'a> {
    pub request: RequestContext<'r>,
    pub arena: &'a Arena,
    /// The most bytes that a scan, the new values or any one column of a pass may take.
    pub budget: usize,
}

/// One pipeline's run over some rows.
///
/// A selection is a list of indexes into `rows`, in ascending order. Steps work on the selection of rows that no
/// earlier step has rejected.
pub struct ExecContext<'r, 'a> {
    pub chain: &'r ChainInfo,
    /// The pipeline's index in the chain.
    pub index: usize,
    pub scope: Scope<'r, 'a>,
    pub rows: &'r mut [Row<'a>],
    /// The rejections of this pipeline and of the earlier ones.
    pub rejections: &'r mut Vec<Rejection>,
    /// The columns of a projection, in one part for each schema.
    pub projected: Vec<Projected>,
    /// The hidden values of this pipeline and of the earlier ones that a key or a header may still hold.
    pub hidden: HiddenValues,
    /// The counts of hidden values, if the caller keeps any.
    pub hidden_counts: Option<&'r mut HiddenCounts>,
    /// The person of each row, from the evaluation of an `encrypt` step's `per` until the step's edits.
    pub people: Vec<Option<Person>>,
    /// Each row whose payload came encrypted, with its value before and after it was decrypted for the steps.
    pub opened_payloads: Vec<(u32, &'a [u8], &'a [u8])>,
    is_rejected: Vec<bool>,
}

impl<'r, 'a> ExecContext<'r, 'a> {
    #[inline]
    pub fn new(
        chain: &'r ChainInfo,
        index: usize,
        scope: Scope<'r, 'a>,
        rows: &'r mut [Row<'a>],
        rejections: &'r mut Vec<Rejection>,
    ) -> Self {
        Self {
            chain,
            index,
            scope,
            is_rejected: vec![false; rows.len()],
            rows,
            rejections,
            projected: Vec::new(),
            hidden: HiddenValues::default(),
            hidden_counts: None,
            people: Vec::new(),
            opened_payloads: Vec::new(),
        }
    }

    /// Returns a context on the same rows whose rejections go to `rejections`, and have no effect on this one.
    pub fn trial<'t>(&'t mut self, rejections: &'t mut Vec<Rejection>) -> ExecContext<'t, 'a> {
        ExecContext::new(self.chain, self.index, self.scope, self.rows, rejections)
    }

    #[inline]
    pub fn pipeline(&self) -> &'r PipelineInfo {
        &self.chain.pipelines[self.index]
    }

    #[inline]
    pub fn catalog(&self) -> &'r dyn Catalog {
        self.scope.request.catalog
    }

    #[inline]
    pub fn framing(&self) -> Framing {
        self.pipeline().environment.framing
    }

    /// Only the last pipeline may change how many records there are, as no other would see them all.
    pub fn is_last(&self) -> bool {
        self.index + 1 == self.chain.pipelines.len()
    }

    /// Returns the subject of the values that enter the pipeline, unless it is named after the record.
    #[inline]
    pub fn value_subject(&self) -> Option<&'r Arc<str>> {
        self.chain.value_subjects[self.index].as_ref()
    }

    pub fn subject(&self, strategy: &SubjectNameStrategy, record_name: &str) -> Arc<str> {
        strategy.subject(&self.chain.topic, record_name).into()
    }

    #[inline(always)]
    pub fn row(&self, row: u32) -> &Row<'a> {
        &self.rows[row as usize]
    }

    /// Rejects a row at a step of this pipeline. A row is rejected once, for the first reason found.
    #[inline(always)]
    pub fn reject(&mut self, row: u32, step: usize, reason: Reason) {
        if !std::mem::replace(&mut self.is_rejected[row as usize], true) {
            self.rejections.push(Rejection { row, at: StepId { pipeline: self.index, step }, reason });
        }
    }

    pub fn reject_all(&mut self, rows: &[u32], step: usize, reason: &Reason) {
        for row in rows {
            self.reject(*row, step, reason.clone());
        }
    }

    /// Takes over a rejection from another context, unless its row is rejected already.
    pub fn add_rejection(&mut self, rejection: Rejection) {
        if !std::mem::replace(&mut self.is_rejected[rejection.row as usize], true) {
            self.rejections.push(rejection);
        }
    }

    /// Rejects the rows that a codec has failed on. `action` says what could not be done.
    #[inline]
    pub fn reject_errors(
        &mut self,
        step: usize,
        errors: RowErrors,
        action: impl Fn() -> String,
    ) -> Result<(), OutOfMemory> {
        for (row, error) in errors {
            let class = match error {
                CodecError::OutOfMemory => return Err(OutOfMemory),
                CodecError::Undecodable(_) => ErrorClass::Decode,
                CodecError::Encode(_) | CodecError::Cipher(CipherError::NoPerson) => ErrorClass::Expression,
                CodecError::Missing(_) | CodecError::Cipher(CipherError::NotText | CipherError::Undeclared) => {
                    ErrorClass::Schema
                }
                CodecError::Cipher(_) => ErrorClass::Decrypt,
            };
            self.reject(row, step, Reason::error(class, format!("{}: {error}", action())));
        }
        Ok(())
    }

    #[inline]
    pub fn is_rejected(&self, row: u32) -> bool {
        self.is_rejected[row as usize]
    }

    /// Takes the rejected rows out of a selection.
    pub fn narrow(&self, selection: &mut Vec<u32>) {
        // This has no branch, since which rows a filter keeps cannot be predicted.
        let mut kept = 0;
        for index in 0..selection.len() {
            let row = selection[index];
            selection[kept] = row;
            kept += usize::from(!self.is_rejected[row as usize]);
        }
        selection.truncate(kept);
    }

    /// Calls `count` with each batch's part of `rows`, and with that batch's counts for some of the pipeline's columns.
    #[inline]
    pub fn count_hidden(&mut self, columns: Range<usize>, rows: &[u32], mut count: impl FnMut(&[u32], &mut [u64])) {
        let first = self.chain.hidden_columns_before(self.index);
        if let Some(counts) = &mut self.hidden_counts {
            counts.add(rows, |rows, counts| count(rows, &mut counts[first..][columns.clone()]));
        }
    }

    /// Returns each row's value without its schema prefix, as a scanner takes them.
    pub fn datums(&self) -> Vec<&'a [u8]> {
        self.rows.iter().map(Row::datum).collect()
    }

    /// Gives rows the new keys or values that lie at these spans of `encoded`.
    #[inline]
    pub fn replace(&mut self, part: Part, encoded: Vec<u8>, spans: Vec<(u32, Range<usize>)>) {
        let encoded = &*self.scope.arena.alloc(encoded);
        for (row, span) in spans {
            let row = &mut self.rows[row as usize];
            part.set(&mut row.record, Some(&encoded[span]));
            row.is_changed = true;
        }
    }

    /// Gives rows the new headers that lie at these spans of `encoded`.
    pub fn replace_headers(&mut self, encoded: Vec<u8>, spans: Vec<(u32, Range<usize>)>) {
        let encoded = &*self.scope.arena.alloc(encoded);
        for (row, span) in spans {
            let row = &mut self.rows[row as usize];
            row.record.headers = Headers::parse(&encoded[span]).unwrap_or_default();
            row.is_changed = true;
        }
    }
}

/// Returns the indexes of the ones among the first `bits` bits.
#[inline(always)]
pub fn set_bits(words: impl IntoIterator<Item = u64>, bits: usize) -> impl Iterator<Item = usize> {
    let mut words = words.into_iter();
    let mut word = 0;
    let mut end = 0;
    std::iter::from_fn(move || {
        while word == 0 {
            word = words.next().filter(|_| end < bits)?;
            end += 64;
        }
        let index = end - 64 + word.trailing_zeros() as usize;
        word &= word - 1;
        (index < bits).then_some(index)
    })
}

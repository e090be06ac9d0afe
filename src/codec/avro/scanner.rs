//! Implements the traits that all formats share for Avro.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, Float64Array, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;

use super::column;
use super::compile::compile;
use super::cursor::Cursor;
use super::encode::{encode, optional_scalars};
use super::error::{AvroError, Decoded};
use super::interleaved::scan_all;
use super::leaves::Leaves;
use super::redact::{null_value, redact};
use super::scan::{Program, Purpose, ValueSpan, ValueSpans};
use super::search::Rewriter;
use super::splice::Edits;
use crate::codec::common::builder::ColumnBuilder;
use crate::codec::search::{Search, Task, Visitor};
use crate::codec::{CodecError, EncodeError, Encoder, Leaf, Redact, RowEncoder, RowErrors, Scan, ScanOptions, Scanner};
use crate::schema::model::{Kind, Schema, TypeId};
use crate::schema::selection::{FieldSelector, Selector};

struct AvroScanner {
    schema: Arc<Schema>,
    program: Program,
    /// For each selector, the schema that the types of its spans belong to.
    typed_by: Vec<Arc<Schema>>,
    /// The search of each selector that needs one.
    searches: Vec<Option<Search>>,
}

pub fn scanner(
    schema: &Arc<Schema>,
    selectors: &mut [FieldSelector],
    options: ScanOptions,
) -> Result<Box<dyn Scanner>, String> {
    let program = compile(schema, selectors, options.validates, options.max_nesting)?;
    let typed_by = selectors.iter().map(|selector| match &selector.selector {
        Selector::Added { output, .. } => output.clone(),
        _ => schema.clone(),
    });
    let search = |(selector, searches): (&FieldSelector, &bool)| {
        (*searches || selector.awaited().next().is_some()).then(|| Search::new(schema, selector, options.max_nesting))
    };
    let searches = selectors.iter().zip(&program.searches).map(search).collect();
    Ok(Box::new(AvroScanner { schema: schema.clone(), program, typed_by: typed_by.collect(), searches }))
}

pub fn encoder(schema: &Arc<Schema>) -> Box<dyn Encoder> {
    Box::new(AvroEncoder(schema.clone()))
}

struct AvroEncoder(Arc<Schema>);

impl Encoder for AvroEncoder {
    fn encode(&self, values: &dyn Array, row: usize, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        encode(&self.0, self.0.root, values, row, out)
    }

    fn row_encoder<'a>(&'a self, values: &'a dyn Array) -> RowEncoder<'a> {
        optional_scalars(&self.0, values).unwrap_or_else(|| Box::new(|row, out| self.encode(values, row, out)))
    }
}

impl Scanner for AvroScanner {
    fn scan<'a>(
        &'a self,
        datums: &'a [&'a [u8]],
        rows: &[u32],
        budget: usize,
        errors: &mut RowErrors,
    ) -> Box<dyn Scan + 'a> {
        let mut spans = self.program.spans(rows.len(), budget);
        scan_all(&self.program, datums, rows, &mut spans, |row, error| errors.push((row, error.into())));
        Box::new(AvroScan { scanner: self, datums, spans, edits: Edits::default(), is_sorted: false, budget })
    }
}

struct AvroScan<'a> {
    scanner: &'a AvroScanner,
    datums: &'a [&'a [u8]],
    spans: ValueSpans,
    edits: Edits,
    is_sorted: bool,
    budget: usize,
}

/// Pairs each of the rows with its spans.
#[inline]
fn by_row<'s>(spans: &'s [ValueSpan], rows: &'s [u32]) -> impl Iterator<Item = (u32, &'s [ValueSpan])> {
    let first = spans.first().map_or(0, |span| span.row);
    rows.iter().map(move |row| {
        // If each row has one span, its index is known.
        let guess = row.wrapping_sub(first) as usize;
        let is_own = |index: usize| spans.get(index).is_some_and(|span| span.row == *row);
        if is_own(guess) && !is_own(guess + 1) && !is_own(guess.wrapping_sub(1)) {
            return (*row, &spans[guess..=guess]);
        }
        let rest = &spans[spans.partition_point(|span| span.row < *row)..];
        (*row, &rest[..rest.iter().take_while(|span| span.row == *row).count()])
    })
}

impl AvroScan<'_> {
    /// Reads the column of a `double` or a `long` that every row has, which needs no builder.
    fn plain_numbers(&self, selector_index: usize, data_type: &DataType, rows: &[u32]) -> Option<ArrayRef> {
        let ty = self.spans.of(selector_index).first()?.ty;
        match (&self.scanner.schema[ty].kind, data_type) {
            (Kind::Double, _) => {
                let doubles = self.all_of(selector_index, ty, rows, |mut at| at.fixed().map(f64::from_le_bytes))?;
                Some(Arc::new(Float64Array::from(doubles)))
            }
            (Kind::Long, DataType::Int64 | DataType::Timestamp(..)) => {
                let longs = Buffer::from_vec(self.all_of(selector_index, ty, rows, |mut at| at.long())?);
                ArrayData::builder(data_type.clone()).len(rows.len()).add_buffer(longs).build().ok().map(make_array)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn all_of<T>(
        &self,
        selector_index: usize,
        ty: TypeId,
        rows: &[u32],
        read: impl Fn(Cursor) -> Decoded<T>,
    ) -> Option<Vec<T>> {
        let mut values = Vec::with_capacity(rows.len());
        for (row, spans) in by_row(self.spans.of(selector_index), rows) {
            let span = spans.first().filter(|span| span.ty == ty)?;
            values.push(read(Cursor::new(self.datums[row as usize], span.start as usize)).ok()?);
        }
        Some(values)
    }

    #[inline]
    fn replace_all(
        &mut self,
        selector_index: usize,
        rows: &[u32],
        errors: &mut RowErrors,
        write: impl Fn(&[u8], &ValueSpan, &mut Vec<u8>) -> Decoded<()>,
    ) {
        self.edits.reserve(rows.len());
        for (row, spans) in by_row(self.spans.of(selector_index), rows) {
            let datum = self.datums[row as usize];
            let replace = |span| self.edits.replace(datum, span, |out| write(datum, span, out));
            if let Err(error) = spans.iter().try_for_each(replace) {
                errors.push((row, error.into()));
                if error == AvroError::OutOfMemory {
                    return;
                }
            }
        }
    }

    /// Hides what a selector selects, and what its search finds.
    fn hide_found(&mut self, selector_index: usize, search: &Search, rows: &[u32], task: Task, errors: &mut RowErrors) {
        let mut searcher = search.searcher(Visitor::None, self.budget);
        let mut rewriter = Rewriter { searcher: &mut searcher, task };
        for (row, spans) in by_row(self.spans.of(selector_index), rows) {
            let datum = self.datums[row as usize];
            rewriter.searcher.start_row(row);
            if let Task::Mask(redactor) = task {
                redactor.start_row(row);
            }
            let replace = |span: &ValueSpan| {
                let label = &self.scanner.program.labels[span.label as usize];
                self.edits.replace(datum, span, |out| rewriter.span(datum, span, label, out))
            };
            if let Err(error) = spans.iter().try_for_each(replace).and_then(|()| rewriter.searcher.finish_row()) {
                let is_fatal = error == CodecError::OutOfMemory;
                errors.push((row, error));
                if is_fatal {
                    return;
                }
            }
        }
    }

    fn visit_found<'v>(&self, selector_index: usize, search: &'v Search, rows: &[u32], visitor: Visitor<'v>) {
        let mut searcher = search.searcher(visitor, self.budget);
        let mut rewriter = Rewriter { searcher: &mut searcher, task: Task::Visit };
        let mut unused = Vec::new();
        for (row, spans) in by_row(self.spans.of(selector_index), rows) {
            rewriter.searcher.start_row(row);
            for span in spans {
                let label = &self.scanner.program.labels[span.label as usize];
                // The step that edits the row reports its errors.
                rewriter.span(self.datums[row as usize], span, label, &mut unused).ok();
                unused.clear();
            }
        }
    }
}

impl Scan for AvroScan<'_> {
    fn column(
        &self,
        selector_index: usize,
        data_type: &DataType,
        rows: &[u32],
        errors: &mut RowErrors,
    ) -> Option<ArrayRef> {
        if let Some(numbers) = self.plain_numbers(selector_index, data_type, rows) {
            return Some(numbers);
        }
        let mut builder = ColumnBuilder::new(data_type, rows.len());
        let mut budget = self.budget;
        for (row, spans) in by_row(self.spans.of(selector_index), rows) {
            let Some(span) = spans.first() else {
                builder.append_null();
                continue;
            };
            let datum = self.datums[row as usize];
            if let Err(error) = column::append(&mut builder, &self.scanner.schema, datum, span, &mut budget) {
                errors.push((row, error.into()));
                if error == AvroError::OutOfMemory {
                    return None;
                }
            }
        }
        builder.finish().ok()
    }

    fn is_present(&self, selector_index: usize, row: u32) -> bool {
        let is_value = |span: &ValueSpan| !span.is_null(&self.scanner.schema, self.datums[row as usize]);
        by_row(self.spans.of(selector_index), &[row]).any(|(_, spans)| spans.iter().any(is_value))
    }

    fn write(&mut self, selector_index: usize, rows: &[u32], values: &dyn Array, errors: &mut RowErrors) {
        let schema = &self.scanner.typed_by[selector_index];
        for (index, (row, spans)) in by_row(self.spans.of(selector_index), rows).enumerate() {
            let Some(span) = spans.first() else { continue };
            let write = |out: &mut Vec<u8>| encode(schema, span.ty, values, index, out);
            if let Err(error) = self.edits.replace(self.datums[row as usize], span, write) {
                errors.push((row, CodecError::Encode(error)));
            }
        }
    }

    fn mask(&mut self, selector_index: usize, rows: &[u32], redactor: Option<&dyn Redact>, errors: &mut RowErrors) {
        if let Some(search) = &self.scanner.searches[selector_index] {
            return self.hide_found(selector_index, search, rows, redactor.map_or(Task::Null, Task::Mask), errors);
        }
        let schema = &*self.scanner.schema;
        let budget = self.budget;
        self.replace_all(selector_index, rows, errors, |datum, span, out| match redactor {
            Some(redactor) => {
                redactor.start_row(span.row);
                redact(schema, datum, span, redactor, budget, out)
            }
            None => null_value(schema, span.ty, out).then_some(()).ok_or(AvroError::OutOfRange),
        });
    }

    fn remove(&mut self, selector_index: usize, rows: &[u32], errors: &mut RowErrors) {
        match &self.scanner.searches[selector_index] {
            Some(search) => self.hide_found(selector_index, search, rows, Task::Remove, errors),
            None => self.replace_all(selector_index, rows, errors, |_, _, _| Ok(())),
        }
    }

    fn leaves(&self, selector_index: usize, rows: &[u32], visit: &mut dyn FnMut(Leaf<'_>)) {
        if let Some(search) = &self.scanner.searches[selector_index] {
            return self.visit_found(selector_index, search, rows, Visitor::Leaves(visit));
        }
        let mut leaves = Leaves { schema: &self.scanner.schema, row: 0, visit };
        for (row, spans) in by_row(self.spans.of(selector_index), rows) {
            leaves.row = row;
            for span in spans {
                let name = &self.scanner.program.labels[span.label as usize].name;
                let mut cursor = Cursor::new(self.datums[row as usize], span.start as usize);
                // The scanner has checked the structure.
                leaves.value(span.ty, name, &mut cursor).ok();
            }
        }
    }

    fn count_found(&self, selector_index: usize, rows: &[u32], counts: &mut [u64]) {
        let AvroScanner { schema, program, searches, .. } = self.scanner;
        if let Some(search) = &searches[selector_index] {
            return self.visit_found(selector_index, search, rows, Visitor::Counts(counts));
        }
        for (row, spans) in by_row(self.spans.of(selector_index), rows) {
            for span in spans.iter().filter(|span| !span.is_null(schema, self.datums[row as usize])) {
                let Purpose::Selected(counters) = &program.labels[span.label as usize].purpose else { continue };
                for counter in counters {
                    counts[*counter] += 1;
                }
            }
        }
    }

    fn splice(&mut self, row: u32, out: &mut Vec<u8>) -> bool {
        if !std::mem::replace(&mut self.is_sorted, true) {
            self.edits.order(&self.spans);
        }
        self.edits.splice(row, self.datums[row as usize], out)
    }
}

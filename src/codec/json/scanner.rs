//! Implements the traits that all formats share for JSON.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, StringArray, StringBuilder, StructArray};
use arrow::datatypes::DataType;

use super::embedded::JsonText;
use super::hide::{Hider, Hiding};
use super::leaves::Leaves;
use super::matching::automaton::Automaton;
use super::matching::bind::{PathId, bind};
use super::matching::finding::Finding;
use super::matching::unfold::unfold;
use super::rename::Renamer;
use super::scan::Walk;
use super::span::{DatumSpans, ValueSpan};
use super::splice::Edits;
use super::target::{Target, nested_form};
use super::text::error::JsonError;
use super::text::flaws::{as_text, without_half_surrogates};
use super::text::syntax::{to_strict_json, unquote};
use super::validate;
use super::value::binary::connect_digits;
use super::value::column::Reader;
use super::value::free_form::DynamicColumnBuilder;
use super::value::scalar::Scratch;
use super::value::typed::{Defaults, check_whole};
use crate::codec::common::builder::ColumnBuilder;
use crate::codec::{CodecError, DynamicColumn, Leaf, Redact, RowErrors, Scan, ScanOptions, Scanner};
use crate::schema::json::Document;
use crate::schema::json::compiled::Compiled;
use crate::schema::model::{Schema, TypeId};
use crate::schema::selection::{FieldSelector, Selector};

struct JsonScanner {
    schema: Arc<Schema>,
    /// The schema that automata are built from.
    unfolded: Arc<Schema>,
    /// The caller's selectors, and then those for the nested forms of its columns.
    selectors: Vec<FieldSelector>,
    targets: Vec<Target>,
    /// For each of the caller's selectors, the one for the nested form of a name with dots.
    nested: Vec<Option<usize>>,
    tracked: Vec<PathId>,
    defaults: Defaults,
    options: ScanOptions,
    /// The idle automata. A scan borrows one, so that what it learns needs no lock and serves the next.
    automata: Mutex<Vec<Automaton>>,
}

pub fn scanner(
    schema: &Arc<Schema>,
    selectors: &mut [FieldSelector],
    mut options: ScanOptions,
) -> Result<Box<dyn Scanner>, String> {
    let tracked = bind(schema, selectors)?;
    if let Some(document) = schema.detail.get::<Document>().filter(|_| options.validates) {
        document.compiled()?;
        options.max_nesting = options.max_nesting.min(document.max_nesting());
    }
    let mut all = selectors.to_vec();
    let add_nested = |own: &FieldSelector| {
        let mut nested = FieldSelector::new(nested_form(&own.selector)?);
        nested.follows = own.follows.clone();
        all.push(nested);
        Some(all.len() - 1)
    };
    let nested = selectors.iter().map(add_nested).collect();
    Ok(Box::new(JsonScanner {
        schema: schema.clone(),
        unfolded: unfold(schema),
        selectors: all,
        targets: selectors.iter().map(|selector| Target::new(schema, &selector.selector)).collect(),
        nested,
        tracked,
        defaults: Defaults::new(schema),
        options,
        automata: Mutex::default(),
    }))
}

impl JsonScanner {
    /// Returns the tables of the JSON Schema, if the scan validates under one.
    fn compiled(&self) -> Option<&Compiled> {
        self.options.validates.then(|| self.schema.detail.get::<Document>())??.compiled().ok()
    }

    fn validate(&self, value: &str, scratch: &mut Scratch) -> Result<(), CodecError> {
        let checked = match self.schema.detail.get::<Document>() {
            // The library's parser takes no NaN, infinity or half a surrogate pair.
            Some(document) => {
                document.check(value).or_else(|_| document.check(&to_strict_json(&without_half_surrogates(value))))
            }
            None => check_whole(&self.schema, value, scratch),
        };
        checked.map_err(|reason| CodecError::Undecodable(reason.into()))
    }
}

impl Scanner for JsonScanner {
    fn scan<'a>(
        &'a self,
        datums: &'a [&'a [u8]],
        rows: &[u32],
        budget: usize,
        errors: &mut RowErrors,
    ) -> Box<dyn Scan + 'a> {
        let automata = || self.automata.lock().unwrap_or_else(PoisonError::into_inner);
        let idle = automata().pop();
        let mut automaton =
            idle.unwrap_or_else(|| Automaton::new(self.unfolded.clone(), self.selectors.clone(), self.tracked.clone()));
        let mut checked_datums = vec![Cow::Borrowed(""); datums.len()];
        for row in rows {
            checked_datums[*row as usize] = as_text(datums[*row as usize]);
        }
        let mut walk = Walk::new(&mut automaton, rows.len(), budget);
        let mut scratch = Scratch::default();
        let compiled = self.compiled();
        for row in rows {
            let text = &checked_datums[*row as usize];
            let is_valid = matches!(text, Cow::Borrowed(_))
                && compiled.is_some_and(|compiled| validate::is_valid(compiled, text, self.options.max_nesting));
            if is_valid && self.selectors.is_empty() {
                continue;
            }
            let walked = match text {
                Cow::Borrowed(datum) => walk.datum(*row, datum, self.options.max_nesting),
                Cow::Owned(_) if self.options.validates => Err(JsonError::NotUtf8),
                Cow::Owned(text) => walk.flawed_datum(*row, text, datums[*row as usize], self.options.max_nesting),
            };
            let checked = match walked {
                Ok(value) if self.options.validates && !is_valid => self.validate(value, &mut scratch),
                Ok(_) => continue,
                Err(error) => Err(error.into()),
            };
            if let Err(error) = checked {
                walk.retract(*row);
                errors.push((*row, error));
            }
        }
        let Walk { spans, texts, has_overlaps, .. } = walk;
        let found = Found { datums: checked_datums, bytes: datums, spans, texts };
        automata().push(automaton);
        Box::new(JsonScan { scanner: self, found, edits: Edits::default(), budget, has_overlaps })
    }
}

struct JsonScan<'a> {
    scanner: &'a JsonScanner,
    found: Found<'a>,
    edits: Edits,
    budget: usize,
    has_overlaps: bool,
}

/// The results of a walk.
struct Found<'a> {
    /// The text of each datum. It is empty for the rows that were not scanned, and a copy for those that are not UTF-8.
    datums: Vec<Cow<'a, str>>,
    /// The datums as they came.
    bytes: &'a [&'a [u8]],
    spans: Vec<Vec<ValueSpan>>,
    texts: Vec<JsonText>,
}

impl Found<'_> {
    /// Pairs each of the rows with what a selector has found in it.
    #[inline]
    fn by_row<'s>(&'s self, selector_index: usize, rows: &[u32]) -> impl Iterator<Item = (u32, DatumSpans<'s>)> {
        let spans = &self.spans[selector_index];
        let mut rest = &spans[spans.partition_point(|span| Some(&span.row) < rows.first())..];
        rows.iter().map(move |row| {
            rest = &rest[rest.iter().take_while(|span| span.row < *row).count()..];
            let spans = rest.split_off(..rest.iter().take_while(|span| span.row == *row).count()).unwrap_or_default();
            (*row, DatumSpans { datum: &self.datums[*row as usize], spans, texts: &self.texts })
        })
    }

    /// Returns a row's bytes if they are not UTF-8.
    #[inline]
    fn flawed(&self, row: u32) -> Option<&[u8]> {
        matches!(self.datums[row as usize], Cow::Owned(_)).then(|| self.bytes[row as usize])
    }

    /// Checks that the values which a selector has found in a row are UTF-8.
    #[inline]
    fn check_utf8(&self, row: u32, located: DatumSpans) -> Result<(), JsonError> {
        let Some(bytes) = self.flawed(row) else { return Ok(()) };
        let is_flawed = located.values().any(|span| str::from_utf8(&bytes[span.range()]).is_err());
        if is_flawed { Err(JsonError::NotUtf8) } else { Ok(()) }
    }

    fn in_row(&self, selector_index: Option<usize>, row: u32) -> Option<DatumSpans<'_>> {
        self.by_row(selector_index?, &[row]).next().map(|(_, located)| located)
    }
}

/// Notes a row's error, if it has one. Returns `None` once the budget has run out.
#[inline]
fn note(errors: &mut RowErrors, row: u32, outcome: Result<(), impl Into<CodecError>>) -> Option<()> {
    let Err(error) = outcome.map_err(Into::into) else { return Some(()) };
    let fits = error != CodecError::OutOfMemory;
    errors.push((row, error));
    fits.then_some(())
}

impl JsonScan<'_> {
    /// Returns the text that a column reads in one row, and its type.
    #[inline]
    fn value<'s>(
        &'s self,
        selector_index: usize,
        row: u32,
        located: DatumSpans<'s>,
    ) -> Result<(&'s str, Option<TypeId>), JsonError> {
        let nested = self.found.in_row(self.scanner.nested[selector_index], row);
        self.found.check_utf8(row, located)?;
        nested.map_or(Ok(()), |nested| self.found.check_utf8(row, nested))?;
        self.scanner.targets[selector_index].read(located, nested)
    }

    fn write_to(
        &mut self,
        target: &Target,
        selector_index: usize,
        rows: &[u32],
        values: &dyn Array,
        errors: &mut RowErrors,
    ) {
        for (index, (row, located)) in self.found.by_row(selector_index, rows).enumerate() {
            let nested = self.found.in_row(self.scanner.nested[selector_index], row);
            let outcome = target.write(located, nested, (values, index), self.budget, &mut self.edits);
            if note(errors, row, outcome).is_none() {
                return;
            }
        }
    }

    fn hide(&mut self, selector_index: usize, rows: &[u32], hiding: Hiding, errors: &mut RowErrors) {
        let paths = self.scanner.selectors[selector_index].selector.paths();
        let mut hider = Hider::new(&self.scanner.schema, hiding, self.budget);
        for (row, located) in self.found.by_row(selector_index, rows) {
            let missing =
                located.spans.iter().find(|span| span.finding == Finding::NoMatch).and_then(|span| span.origin);
            if let Hiding::Mask(redactor) = hiding {
                redactor.start_row(row);
            }
            // Only a mask reads what it hides.
            let readable = if matches!(hiding, Hiding::Mask(_)) { self.found.check_utf8(row, located) } else { Ok(()) };
            let hidden = readable.map_err(CodecError::from).and_then(|()| hider.hide(located, &mut self.edits));
            let outcome = hidden.and_then(|()| match missing {
                Some(path) => Err(CodecError::Missing(paths[path as usize].text.clone())),
                None => Ok(()),
            });
            if note(errors, row, outcome).is_none() {
                return;
            }
        }
    }
}

impl Scan for JsonScan<'_> {
    fn column(
        &self,
        selector_index: usize,
        data_type: &DataType,
        rows: &[u32],
        errors: &mut RowErrors,
    ) -> Option<ArrayRef> {
        let JsonScanner { schema, defaults, selectors, .. } = self.scanner;
        let wrapper = match (data_type, &selectors[selector_index].selector) {
            (DataType::Struct(fields), Selector::Whole) if schema.is_bare => Some(fields),
            _ => None,
        };
        let mut builder = ColumnBuilder::new(wrapper.map_or(data_type, |fields| fields[0].data_type()), rows.len());
        let mut reader = Reader::new(defaults, self.budget);
        for (row, located) in self.found.by_row(selector_index, rows) {
            let value = self.value(selector_index, row, located);
            let (text, ty) = value.unwrap_or(("null", None));
            let outcome = reader.append(schema, ty, text, &mut builder).and(value.map(drop));
            note(errors, row, outcome.map_err(|error| error.in_field(reader.failed_field.take())))?;
        }
        let values = builder.finish().ok()?;
        let Some(fields) = wrapper else { return Some(values) };
        Some(Arc::new(StructArray::try_new(fields.clone(), vec![values], None).ok()?))
    }

    fn free_form(&self, selector_index: usize, rows: &[u32], errors: &mut RowErrors) -> Option<DynamicColumn> {
        let mut builder = DynamicColumnBuilder::new(rows.len(), self.budget);
        for (row, located) in self.found.by_row(selector_index, rows) {
            let value = self.value(selector_index, row, located);
            note(errors, row, builder.append(value.map_or("null", |(text, _)| text)).and(value.map(drop)))?;
        }
        builder.finish()
    }

    fn raw_text(&self, selector_index: usize, rows: &[u32], errors: &mut RowErrors) -> Option<ArrayRef> {
        let mut texts = StringBuilder::new();
        let mut scratch = String::new();
        for (row, located) in self.found.by_row(selector_index, rows) {
            let value = self.value(selector_index, row, located);
            match value.map_or("null", |(text, _)| text) {
                "null" => texts.append_null(),
                quoted if quoted.starts_with('"') => {
                    let text = unquote(quoted, &mut scratch);
                    let declared = value.ok().and_then(|(_, ty)| ty);
                    let branches = declared.iter().flat_map(|ty| self.scanner.schema.branches(ty));
                    let digits = branches.filter_map(|ty| connect_digits(&self.scanner.schema[*ty], text)).next();
                    texts.append_value(digits.as_deref().unwrap_or(text))
                }
                text => texts.append_value(text),
            }
            note(errors, row, value.map(drop))?;
        }
        Some(Arc::new(texts.finish()))
    }

    fn has_overlaps(&self) -> bool {
        self.has_overlaps
    }

    fn has_times_in_any_unit(&self) -> bool {
        true
    }

    fn is_absent(&self, selector_index: usize, row: u32) -> bool {
        let found = [Some(selector_index), self.scanner.nested[selector_index]]
            .into_iter()
            .filter_map(|at| self.found.in_row(at, row));
        !found.into_iter().any(|located| located.has_value_or_null())
    }

    fn is_present(&self, selector_index: usize, row: u32) -> bool {
        let located = self.found.in_row(Some(selector_index), row);
        let nested = self.found.in_row(self.scanner.nested[selector_index], row);
        let value = located.and_then(|located| self.scanner.targets[selector_index].read(located, nested).ok());
        value.is_some_and(|(text, _)| text != "null")
    }

    fn write(&mut self, selector_index: usize, rows: &[u32], values: &dyn Array, errors: &mut RowErrors) {
        self.write_to(&self.scanner.targets[selector_index], selector_index, rows, values, errors);
    }

    fn write_json(&mut self, selector_index: usize, rows: &[u32], texts: &StringArray, errors: &mut RowErrors) {
        self.write_to(&self.scanner.targets[selector_index].for_json_text(), selector_index, rows, texts, errors);
    }

    fn mask(&mut self, selector_index: usize, rows: &[u32], redactor: Option<&dyn Redact>, errors: &mut RowErrors) {
        self.hide(selector_index, rows, redactor.map_or(Hiding::Null, Hiding::Mask), errors);
    }

    fn remove(&mut self, selector_index: usize, rows: &[u32], errors: &mut RowErrors) {
        let is_inverse = self.scanner.selectors[selector_index].selector.is_inverse();
        self.hide(selector_index, rows, if is_inverse { Hiding::Select } else { Hiding::Drop }, errors);
    }

    fn rename(&mut self, selector_index: usize, taken: usize, rows: &[u32], name: &str, errors: &mut RowErrors) {
        let old_name = self.scanner.selectors[selector_index].selector.paths()[0].names().pop().unwrap_or_default();
        let renamer = Renamer { old_name: &old_name, new_name: name, budget: self.budget };
        for ((row, located), (_, taken)) in self.found.by_row(selector_index, rows).zip(self.found.by_row(taken, rows))
        {
            if note(errors, row, renamer.rename(located, taken, &mut self.edits)).is_none() {
                return;
            }
        }
    }

    fn leaves(&self, selector_index: usize, rows: &[u32], visit: &mut dyn FnMut(Leaf<'_>)) {
        let mut leaves = Leaves::new(&self.scanner.schema, visit);
        for (row, located) in self.found.by_row(selector_index, rows) {
            leaves.of(row, "", located);
            if let Some(bytes) = self.found.flawed(row) {
                leaves.of_flawed(row, located, bytes);
            }
        }
    }

    fn count_found(&self, selector_index: usize, rows: &[u32], counts: &mut [u64]) {
        for (_, located) in self.found.by_row(selector_index, rows) {
            located.matches(&mut |origin| counts[origin] += 1);
        }
    }

    fn splice(&mut self, row: u32, out: &mut Vec<u8>) -> bool {
        self.edits.splice(row, self.found.bytes[row as usize], out)
    }
}

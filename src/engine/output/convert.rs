//! Reads whole values into Arrow, and encodes them under another schema.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::concat;
use arrow::datatypes::DataType;

use super::adapter::SchemaAdapter;
use super::layer::AdaptError;
use crate::codec::{self, Allowance, Encoder, RowErrors, ScanOptions, Scanner};
use crate::engine::context::ExecContext;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::expr::bisect_errors;
use crate::engine::input::scan;
use crate::framing::Part;
use crate::schema::model::{Layers, Schema};
use crate::schema::selection::{FieldSelector, Selector};

/// The growth in bytes, for each item of a list, that a scan's budget allows for anyway.
const USUAL_GROWTH: usize = 64;

/// Reads whole values.
struct ValueReader {
    scanner: Box<dyn Scanner>,
    data_type: DataType,
    max_nesting: usize,
    /// How many times more than usual a value can grow when it is converted. The scan's budget is divided by it.
    growth: usize,
}

/// Reads whole values as the rows of a table.
pub struct TableReader {
    reader: ValueReader,
    /// Makes JSON text of what Arrow has no type for, if the schema has any.
    adapter: Option<SchemaAdapter>,
    pub data_type: DataType,
}

pub struct Conversion {
    reader: ValueReader,
    adapter: SchemaAdapter,
    encoder: Box<dyn Encoder>,
    /// Checks the result, since a JSON Schema can constrain more than types.
    pub validator: Option<Box<dyn Scanner>>,
}

impl ValueReader {
    pub fn new(schema: &Arc<Schema>, options: ScanOptions) -> Result<Self, String> {
        let data_type = Layers::new(schema).arrow_type(schema.root)?;
        let scanner = codec::scanner(schema, &mut [FieldSelector::new(Selector::Whole)], options)?;
        Ok(Self { scanner, data_type, max_nesting: options.max_nesting, growth: 1 })
    }

    /// Returns one value for each row that is still selected afterwards, or `None` if no row is.
    pub fn read(&self, context: &mut ExecContext, selection: &mut Vec<u32>) -> Result<Option<ArrayRef>, OutOfMemory> {
        let datums = context.datums();
        let step = context.pipeline().output_step();
        let budget = context.scope.budget / self.growth;
        let scan = scan::scan_values(&*self.scanner, &datums, context, step, selection, budget)?;
        // A second reading leaves out the placeholders of the rows that have failed.
        while !selection.is_empty() {
            let mut errors = RowErrors::new();
            match scan.column(0, &self.data_type, selection, &mut errors) {
                Some(values) if errors.is_empty() => return Ok(Some(values)),
                None if errors.is_empty() => {
                    let reason = Reason::error(ErrorClass::Unsupported, "the value cannot be read whole");
                    context.reject_all(selection, step, &reason);
                }
                _ => context.reject_errors(step, errors, || "the value cannot be converted".to_owned())?,
            }
            context.narrow(selection);
        }
        Ok(None)
    }

    /// Converts values, one for each of `selection`. Returns the ranges of those that fit, and rejects the others.
    fn adapt(
        &self,
        adapter: &SchemaAdapter,
        values: ArrayRef,
        context: &mut ExecContext,
        selection: &[u32],
    ) -> Result<Vec<(Range<usize>, ArrayRef)>, OutOfMemory> {
        let step = context.pipeline().output_step();
        let allowance = Allowance { budget: context.scope.budget / self.growth, depth: self.max_nesting };
        let mut is_exhausted = false;
        let results = bisect_errors(&[values], selection.len(), |values, _| {
            // Halves would each get the whole budget, so the caller must try fewer rows.
            let adapted =
                if is_exhausted { Err(AdaptError::OutOfMemory) } else { adapter.apply(&values[0], allowance) };
            is_exhausted = matches!(adapted, Err(AdaptError::OutOfMemory));
            adapted
        });
        let mut fitting = Vec::new();
        for (range, result) in results {
            match result {
                Ok(adapted) => fitting.push((range, adapted)),
                Err(AdaptError::Unfit(why)) => context.reject_all(&selection[range], step, &does_not_fit(&why)),
                Err(AdaptError::OutOfMemory) => return Err(OutOfMemory),
            }
        }
        Ok(fitting)
    }
}

impl TableReader {
    pub fn new(schema: &Arc<Schema>, options: ScanOptions) -> Result<Self, String> {
        let layers = Layers::new(schema);
        let needs_text = layers.holds_recursive(schema.root) || layers.schema.is_free_form(schema.root);
        let table = layers.table();
        let adapter = needs_text.then(|| SchemaAdapter::new(schema, &table)).transpose()?;
        let data_type = Layers::new(&table).arrow_type(table.root)?;
        Ok(Self { reader: ValueReader::new(schema, options)?, adapter, data_type })
    }

    /// Returns a struct for each row that is still selected afterwards, or `None` if no row is.
    pub fn read(&self, context: &mut ExecContext, selection: &mut Vec<u32>) -> Result<Option<ArrayRef>, OutOfMemory> {
        let Some(values) = self.reader.read(context, selection)? else { return Ok(None) };
        let Some(adapter) = &self.adapter else { return Ok(Some(values)) };
        let pieces = self.reader.adapt(adapter, values, context, selection)?;
        context.narrow(selection);
        let pieces: Vec<_> = pieces.iter().map(|(_, piece)| piece.as_ref()).collect();
        // Pieces of one type fail to join only if they outgrow Arrow's offsets.
        (!pieces.is_empty()).then(|| concat(&pieces).map_err(|_| OutOfMemory)).transpose()
    }
}

impl Conversion {
    pub fn new(from: &Arc<Schema>, to: &Arc<Schema>, options: ScanOptions) -> Result<Self, String> {
        let mut reader = ValueReader::new(from, options)?;
        let adapter = SchemaAdapter::new(from, to)?;
        // Each item of a list gets the target's defaults, and in JSON its names.
        let name_lengths = to.reachable().into_iter().filter_map(|ty| to.fields(&ty).map(|it| it.name.len()).max());
        let per_item = adapter.defaults_per_item().max(name_lengths.max().unwrap_or(0));
        reader.growth = (per_item / USUAL_GROWTH).max(1);
        Ok(Self { reader, adapter, encoder: codec::encoder(to)?, validator: None })
    }

    /// Replaces each selected value with `prefix` and the converted datum.
    pub fn run(&self, context: &mut ExecContext, selection: &mut Vec<u32>, prefix: &[u8]) -> Result<(), OutOfMemory> {
        let Some(values) = self.reader.read(context, selection)? else { return Ok(()) };
        let step = context.pipeline().output_step();
        let mut encoded = Vec::new();
        let mut spans = Vec::with_capacity(selection.len());
        for (range, adapted) in self.reader.adapt(&self.adapter, values, context, selection)? {
            for (index, row) in selection[range].iter().enumerate() {
                let start = encoded.len();
                encoded.extend_from_slice(prefix);
                match self.encoder.encode(&adapted, index, &mut encoded) {
                    Ok(()) => {
                        OutOfMemory::check(encoded.len(), context.scope.budget)?;
                        spans.push((*row, start..encoded.len()));
                    }
                    Err(why) => {
                        encoded.truncate(start);
                        context.reject(*row, step, does_not_fit(why));
                    }
                }
            }
        }
        context.replace(Part::Value, encoded, spans);
        context.narrow(selection);
        Ok(())
    }

    /// Rejects the converted values that their JSON Schema refuses.
    pub fn validate(&self, context: &mut ExecContext, selection: &mut Vec<u32>) -> Result<(), OutOfMemory> {
        let Some(validator) = &self.validator else { return Ok(()) };
        let datums = context.datums();
        let (_, errors) = scan::scan(&**validator, &datums, selection, context.scope.budget)?;
        for (row, error) in errors {
            context.reject(row, context.pipeline().output_step(), does_not_fit(&error.to_string()));
        }
        Ok(())
    }
}

fn does_not_fit(why: &str) -> Reason {
    Reason::error(ErrorClass::Schema, format!("the value does not fit the output schema: {why}"))
}

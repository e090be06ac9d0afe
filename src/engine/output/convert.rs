//! Reads whole values into Arrow, and encodes them under another schema.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::concat;
use arrow::datatypes::DataType;

use crate::codec::avro::AvroToJson;
use crate::codec::{self, Allowance, CodecError, Encoder, RowErrors, ScanOptions, Scanner};
use crate::engine::adapt::{AdaptError, SchemaAdapter};
use crate::engine::context::ExecContext;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::expr::bisect_errors;
use crate::engine::input::scan;
use crate::framing::Part;
use crate::schema::model::{FarTime, Format, Layers, Schema};
use crate::schema::selection::{FieldSelector, Selector};

/// The growth in bytes, for each item of a list, that a scan's budget allows for anyway.
const USUAL_GROWTH: usize = 64;

/// About how many times larger a datum is in JSON than in Avro.
const USUAL_JSON_GROWTH: usize = 3;

/// Reads whole values.
struct ValueReader {
    scanner: Box<dyn Scanner>,
    data_type: DataType,
    /// The type of the values that have a time beyond the range of nanoseconds, if there can be any.
    far_type: Option<DataType>,
    max_nesting: usize,
    /// How many times more than usual a value can grow when it is converted. The scan's budget is divided by it.
    growth: usize,
}

/// Reads whole values as the rows of a table.
pub struct TableReader {
    reader: ValueReader,
    /// Makes JSON text of what Arrow has no type for, if the schema has any.
    adapter: Option<SchemaAdapter>,
    /// The same for the reader's far type.
    far_adapter: Option<Box<SchemaAdapter>>,
    pub data_type: DataType,
}

/// The whole values of some rows.
pub struct Values {
    pub rows: Vec<u32>,
    pub array: ArrayRef,
    /// Whether they have the reader's far type.
    is_far: bool,
}

/// Encodes whole values of one type.
struct ValueWriter {
    adapter: SchemaAdapter,
    encoder: Box<dyn Encoder>,
}

pub struct Conversion {
    reader: ValueReader,
    writer: ValueWriter,
    /// The writer for the reader's far type.
    far_writer: Option<Box<ValueWriter>>,
    /// Converts the values that need no Arrow array between, which is nearly all.
    direct: Option<AvroToJson>,
    /// Checks the result, since a JSON Schema can constrain more than types.
    pub validator: Option<Box<dyn Scanner>>,
}

impl ValueReader {
    pub fn new(schema: &Arc<Schema>, options: ScanOptions) -> Result<Self, String> {
        let data_type = root_type(schema)?;
        let scanner = codec::scanner(schema, &mut [FieldSelector::new(Selector::Whole)], options)?;
        let far_type = schema.with_far_times(FarTime::Micros).map(|far| root_type(&far)).transpose()?;
        Ok(Self { scanner, data_type, far_type, max_nesting: options.max_nesting, growth: 1 })
    }

    /// Returns one value for each row that is still selected afterwards. Those with far times come second.
    pub fn read(&self, context: &mut ExecContext, selection: &mut Vec<u32>) -> Result<Vec<Values>, OutOfMemory> {
        let datums = context.datums();
        let step = context.pipeline().output_step();
        let budget = context.scope.budget / self.growth;
        let scan = scan::scan_values(&*self.scanner, &datums, context, step, selection, budget)?;
        let mut found = Vec::new();
        let mut rows = selection.clone();
        for (data_type, is_far) in [(&self.data_type, false)].into_iter().chain(self.far_type.iter().zip([true])) {
            let has_retry = !is_far && self.far_type.is_some();
            let mut failed = Vec::new();
            // A second reading leaves out the placeholders of the rows that have failed.
            while !rows.is_empty() {
                let mut errors = RowErrors::new();
                match scan.column(0, data_type, &rows, &mut errors) {
                    Some(array) if errors.is_empty() => {
                        found.push(Values { rows: std::mem::take(&mut rows), array, is_far })
                    }
                    None if errors.is_empty() => {
                        let reason = Reason::error(ErrorClass::Unsupported, "the value cannot be read whole");
                        context.reject_all(&rows, step, &reason);
                    }
                    _ if has_retry && errors.iter().all(|(_, error)| *error != CodecError::OutOfMemory) => {
                        failed.extend(errors.iter().map(|(row, _)| *row));
                        failed.sort_unstable();
                        failed.dedup();
                        rows.retain(|row| failed.binary_search(row).is_err());
                    }
                    _ => context.reject_errors(step, errors, || "the value cannot be converted".to_owned())?,
                }
                context.narrow(&mut rows);
            }
            rows = failed;
        }
        context.narrow(selection);
        Ok(found)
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
        let adapter = |schema: &Arc<Schema>| {
            let layers = Layers::new(schema);
            let needs_text = layers.holds_recursive(schema.root) || layers.schema.is_free_form(schema.root);
            needs_text.then(|| SchemaAdapter::new(schema, &layers.table())).transpose()
        };
        let far_adapter = schema.with_far_times(FarTime::Micros).map(|far| adapter(&far)).transpose()?;
        Ok(Self {
            reader: ValueReader::new(schema, options)?,
            adapter: adapter(schema)?,
            far_adapter: far_adapter.flatten().map(Box::new),
            data_type: root_type(&Layers::new(schema).table())?,
        })
    }

    /// Returns a struct for each row that is still selected afterwards.
    pub fn read(&self, context: &mut ExecContext, selection: &mut Vec<u32>) -> Result<Vec<Values>, OutOfMemory> {
        let mut tables = self.reader.read(context, selection)?;
        for table in &mut tables {
            let adapter = if table.is_far { self.far_adapter.as_deref() } else { self.adapter.as_ref() };
            let Some(adapter) = adapter else { continue };
            let pieces = self.reader.adapt(adapter, table.array.clone(), context, &table.rows)?;
            context.narrow(&mut table.rows);
            let pieces: Vec<_> = pieces.iter().map(|(_, piece)| piece.as_ref()).collect();
            if !pieces.is_empty() {
                // Pieces of one type fail to join only if they outgrow Arrow's offsets.
                table.array = concat(&pieces).map_err(|_| OutOfMemory)?;
            }
        }
        tables.retain(|table| !table.rows.is_empty());
        context.narrow(selection);
        Ok(tables)
    }
}

impl ValueWriter {
    fn new(from: &Schema, to: &Arc<Schema>) -> Result<Self, String> {
        Ok(Self { adapter: SchemaAdapter::new(from, to)?, encoder: codec::encoder(to)? })
    }

    /// Returns the writer for values with far times and the type that it takes, if the schemas allow one.
    fn for_far_times(from: &Schema, to: &Arc<Schema>) -> Option<(Self, DataType)> {
        let is_text = from.format == Format::Protobuf && to.format == Format::Json;
        let far = if is_text { FarTime::Text } else { FarTime::Micros };
        let from = from.with_far_times(far)?;
        let far_to = (to.format == Format::Json).then(|| to.with_far_times(far)).flatten();
        Self::new(&from, far_to.as_ref().unwrap_or(to)).ok().zip(root_type(&from).ok())
    }

    /// Replaces the value of each row with `prefix` and the converted datum.
    fn write(
        &self,
        reader: &ValueReader,
        context: &mut ExecContext,
        Values { rows, array, .. }: Values,
        prefix: &[u8],
    ) -> Result<(), OutOfMemory> {
        let step = context.pipeline().output_step();
        let mut encoded = Vec::new();
        let mut spans = Vec::with_capacity(rows.len());
        for (range, adapted) in reader.adapt(&self.adapter, array, context, &rows)? {
            for (index, row) in rows[range].iter().enumerate() {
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
        Ok(())
    }
}

impl Conversion {
    pub fn new(from: &Arc<Schema>, to: &Arc<Schema>, options: ScanOptions) -> Result<Self, String> {
        let mut reader = ValueReader::new(from, options)?;
        let writer = ValueWriter::new(from, to)?;
        let (far_writer, far_type) = ValueWriter::for_far_times(from, to).unzip();
        reader.far_type = far_type;
        // Each item of a list gets the target's defaults, and in JSON its names.
        let name_lengths = to.reachable().into_iter().filter_map(|ty| to.fields(&ty).map(|it| it.name.len()).max());
        let per_item = writer.adapter.defaults_per_item().max(name_lengths.max().unwrap_or(0));
        reader.growth = (per_item / USUAL_GROWTH).max(1);
        Ok(Self {
            reader,
            writer,
            far_writer: far_writer.map(Box::new),
            direct: AvroToJson::new(from, to),
            validator: None,
        })
    }

    /// Replaces each selected value with `prefix` and the converted datum.
    pub fn run(&self, context: &mut ExecContext, selection: &mut Vec<u32>, prefix: &[u8]) -> Result<(), OutOfMemory> {
        let mut rest = match &self.direct {
            Some(direct) => self.run_directly(direct, context, selection, prefix)?,
            None => selection.clone(),
        };
        let whole = if rest.is_empty() { Vec::new() } else { self.reader.read(context, &mut rest)? };
        for values in whole {
            let writer = self.far_writer.as_deref().filter(|_| values.is_far).unwrap_or(&self.writer);
            writer.write(&self.reader, context, values, prefix)?;
        }
        context.narrow(selection);
        Ok(())
    }

    /// Converts what `direct` can write, and returns the other rows that decode.
    fn run_directly(
        &self,
        direct: &AvroToJson,
        context: &mut ExecContext,
        selection: &mut Vec<u32>,
        prefix: &[u8],
    ) -> Result<Vec<u32>, OutOfMemory> {
        let datums = context.datums();
        let budget = context.scope.budget;
        let step = context.pipeline().output_step();
        scan::scan_values(&*self.reader.scanner, &datums, context, step, selection, budget)?;
        let size: usize = selection.iter().map(|row| datums[*row as usize].len()).sum();
        let mut encoded = Vec::with_capacity((size * USUAL_JSON_GROWTH).min(budget));
        let mut spans = Vec::with_capacity(selection.len());
        let mut rest = Vec::new();
        for row in selection.iter().copied() {
            let start = encoded.len();
            encoded.extend_from_slice(prefix);
            let written = direct.write(datums[row as usize], budget, &mut encoded);
            OutOfMemory::check(encoded.len(), budget)?;
            if written.is_some() {
                spans.push((row, start..encoded.len()));
            } else {
                encoded.truncate(start);
                rest.push(row);
            }
        }
        context.replace(Part::Value, encoded, spans);
        Ok(rest)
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

fn root_type(schema: &Schema) -> Result<DataType, String> {
    Layers::new(schema).arrow_type(schema.root)
}

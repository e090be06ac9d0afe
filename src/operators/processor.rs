//! The operator that runs a program's own [`Processor`].
//!
//! A row crosses the shuffle as its key, and a body of its time and its values. A key's state is stored under that key
//! behind its length, and then the name that the processor gives each value.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema as ArrowSchema, SchemaRef};
use arrow::error::ArrowError;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use typed_arena::Arena;
use weir_sql::Expression;

use super::api::read::{VOLATILE, VOLATILE_REMEDY};
use super::api::{
    Bound, ColumnEncoder, Emits, Emitted, EmittedRow, Entry, InputBatch, MergeOutcome, Operator, OperatorEffects,
    OperatorInput, OperatorOutput, OperatorTask, Outbox, OutputColumns, ReadOperator, RowStatus, Selected, StateTypes,
    Surroundings, fingerprint_of, nullable, stored_type,
};
use crate::codec::{self, RowErrors, ScanOptions, Scanner};
use crate::document::Item;
use crate::engine::Description;
use crate::engine::adapt::checked_cast;
use crate::engine::config::NamedExpr;
use crate::engine::errors::{ErrorClass, RecordError};
use crate::engine::expr::bisect_errors;
use crate::engine::step::{CheckedOutput, DeclaredOutput, KernelError, KernelOutput, call_kernel, catch_panic};
use crate::schema::Format;
use crate::schema::arrow_type::whole_arrow_type;
use crate::schema::model::Schema;
use crate::schema::selection::{FieldSelector, Selector};
use crate::store::encoding::{CorruptState, Reader};
use crate::store::{self, Store};
use crate::wire::varint;

/// The kind of a processor's keys in the store.
const STATE: u8 = b'u';

/// The most bytes of one stored value with its name. It must fit a changelog record at the brokers' default limit.
const MAX_STORED: usize = 512 << 10;

/// The budget and depth for decoding one shuffle record, which weir has written itself. Neither is ever reached.
const DECODE_BUDGET: usize = 1 << 30;
const DECODE_DEPTH: usize = 500;

/// A stateful node of a topology, written in Rust.
///
/// weir sends each row to the member that owns its key. The processor's state is in the changelog and in every cut,
/// and changes exactly once with its output, as that of `group_by` does.
pub trait Processor: Debug + Send + Sync + 'static {
    /// Declares the key, the input columns and the output columns. weir calls this once, as it reads the config.
    fn effects(&self) -> ProcessorEffects;

    /// Processes some rows of one key, in order. `input` has a column for each [`ProcessorEffects::reads`] in turn.
    ///
    /// Each input row gives one output row, unless `output` drops or rejects it. The result must depend on nothing but
    /// the rows and the store, and be the same however the rows are split among calls.
    ///
    /// If it panics or returns an error, its changes to the store are undone and weir calls it on halves of the rows.
    /// The single rows on which it still fails are bad records.
    fn process(&self, input: &RecordBatch, store: &mut KeyedStore, output: &mut KernelOutput)
    -> Result<(), ArrowError>;
}

/// What a processor reads and gives. The check on hiding takes its state and each output for a copy of all it reads.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ProcessorEffects {
    /// The name, SQL and type of each part of the key.
    keys: Vec<(String, String, DataType)>,
    inputs: Vec<(String, DataType)>,
    outputs: Vec<(String, DataType)>,
}

impl ProcessorEffects {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a part to the key: the value of a SQL expression, cast to `data_type`. The output has it as the column
    /// `name`, and in its record's key. With no part, all rows have one key.
    pub fn key(mut self, name: &str, sql: &str, data_type: DataType) -> Self {
        self.keys.push((name.to_owned(), sql.to_owned(), data_type));
        self
    }

    /// Adds an input column: the value of a SQL expression, such as a column's path, cast to `data_type`.
    pub fn reads(mut self, sql: &str, data_type: DataType) -> Self {
        self.inputs.push((sql.to_owned(), data_type));
        self
    }

    /// Adds an output column, which follows those of the key.
    pub fn writes(mut self, name: &str, data_type: DataType) -> Self {
        self.outputs.push((name.to_owned(), data_type));
        self
    }
}

/// The state of the key that is being processed: named values of bytes.
pub struct KeyedStore<'a> {
    store: &'a Store,
    prefix: &'a [u8],
    /// The changes of this call by their whole keys. They reach the store only if the call succeeds.
    changes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// What the store has copied for this call, so that the processor can borrow it.
    copies: &'a Arena<Vec<u8>>,
}

impl<'a> KeyedStore<'a> {
    fn borrowed(&self, bytes: Cow<'a, [u8]>) -> &'a [u8] {
        match bytes {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => self.copies.alloc(bytes),
        }
    }

    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        let key = [self.prefix, name.as_ref()].concat();
        self.changes.get(&key).map_or_else(|| self.store.get(&key).map(|value| self.borrowed(value)), Option::as_deref)
    }

    /// Sets a value. With its name and the key it may take 512 KiB; a larger one fails the call.
    pub fn put(&mut self, name: impl AsRef<[u8]>, value: impl Into<Vec<u8>>) {
        self.changes.insert([self.prefix, name.as_ref()].concat(), Some(value.into()));
    }

    pub fn delete(&mut self, name: impl AsRef<[u8]>) {
        self.changes.insert([self.prefix, name.as_ref()].concat(), None);
    }

    /// Returns every name with its value, in the order of the names' bytes.
    pub fn entries(&self) -> Vec<(&[u8], &[u8])> {
        let mut all: BTreeMap<_, _> = self
            .store
            .with_prefix(self.prefix)
            .map(|(key, value)| (self.borrowed(key), Some(self.borrowed(value))))
            .collect();
        all.extend(self.changes.iter().map(|(key, value)| (&key[..], value.as_deref())));
        all.into_iter().filter_map(|(key, value)| Some((&key[self.prefix.len()..], value?))).collect()
    }
}

#[derive(Debug, Clone)]
struct CustomOperator {
    processor: Arc<dyn Processor>,
    /// The name under which the processor is registered, and its config.
    identity: Value,
    input: OperatorInput,
    types: StateTypes,
    /// The input columns, in the types that the processor has declared.
    input_schema: SchemaRef,
    outputs: Vec<DeclaredOutput>,
}

/// Reads the config of a processor of type `P`.
pub fn read<P: Processor + DeserializeOwned>(item: Item) -> ReadOperator {
    let operator = item.deserialize::<P>().and_then(|(processor, config)| {
        let identity = json!([item.key(), config]);
        let operator = CustomOperator::new(Arc::new(processor), identity)
            .map_or_else(|why| item.problem(why, "correct the processor's config, or its effects"), Some)?;
        if operator.input.columns().any(|named| named.expression.is_volatile()) {
            return item.problem(VOLATILE.to_owned(), VOLATILE_REMEDY);
        }
        Some(Arc::new(operator) as Arc<dyn Operator>)
    });
    ReadOperator::OfNode(operator)
}

impl CustomOperator {
    fn new(processor: Arc<dyn Processor>, identity: Value) -> Result<Self, String> {
        let declared =
            catch_panic(|| processor.effects()).map_err(|panic| format!("the processor has failed: {panic}"))?;
        let column = |name: &str, sql: &str, data_type: &DataType| {
            let expression = Expression::parse(sql).map_err(|error| format!("invalid SQL: {error}"))?;
            let named = NamedExpr { name: name.to_owned(), text: sql.to_owned(), expression };
            Ok::<_, String>((named, nullable(name, stored_type(name, data_type)?)))
        };
        let keys = declared.keys.iter().map(|(name, sql, data_type)| column(name, sql, data_type));
        let (keys, key_types): (Vec<_>, Vec<_>) = keys.collect::<Result<_, _>>()?;
        let mut names: Vec<_> = keys.iter().map(|key| key.name.clone()).collect();
        let values =
            declared.inputs.iter().map(|(sql, data_type)| column(&input_name(sql, &mut names), sql, data_type));
        let (values, value_types): (Vec<_>, Vec<_>) = values.collect::<Result<_, _>>()?;

        let mut outputs: Vec<DeclaredOutput> = Vec::new();
        for (name, data_type) in declared.outputs {
            if keys.iter().any(|key| key.name == name) || outputs.iter().any(|other| other.name == name) {
                return Err(format!("two columns would be named `{name}`"));
            }
            outputs.push(DeclaredOutput { target_type: stored_type(&name, &data_type)?, name, data_type });
        }
        let input_fields = declared.inputs.into_iter().map(|(sql, data_type)| nullable(&sql, data_type));
        Ok(Self {
            processor,
            identity,
            input: OperatorInput { keys, values, ..OperatorInput::default() },
            types: StateTypes { keys: key_types.into(), sides: vec![value_types.into()] },
            input_schema: Arc::new(ArrowSchema::new(input_fields.collect::<Fields>())),
            outputs,
        })
    }

    fn output_fields(&self) -> impl Iterator<Item = Field> {
        self.outputs.iter().map(|output| nullable(&output.name, output.target_type.clone()))
    }

    fn task(&self, number: u16) -> Result<ProcessorTask, String> {
        let schema = Schema::of_arrow("Row", &self.types.sides[0])?.with_format(Format::Avro);
        let options = ScanOptions { validates: false, max_nesting: DECODE_DEPTH };
        Ok(ProcessorTask {
            operator: self.clone(),
            prefix: store::prefix(STATE, number),
            input_encoder: ColumnEncoder::new(&self.types.sides[0])?,
            output_encoder: ColumnEncoder::new(&self.output_fields().collect())?,
            decoded_type: whole_arrow_type(&schema, schema.root)?,
            decoder: codec::scanner(&schema, &mut [FieldSelector::new(Selector::Whole)], options)?,
            pending: Vec::new(),
        })
    }
}

impl Operator for CustomOperator {
    fn effects(&self) -> OperatorEffects {
        OperatorEffects {
            inputs: vec![self.input.clone()],
            output: OperatorOutput::Computed(self.outputs.iter().map(|output| output.name.clone()).collect()),
            window: None,
            shuffles: true,
            has_watermark: true,
            emits: Emits::Rows,
        }
    }

    fn bind(self: Arc<Self>, surroundings: &Surroundings) -> Bound {
        surroundings
            .refuse_changes("a processor", "feed it results with emit = \"final\", or read the updates from a topic")?;
        Ok(self)
    }

    fn fingerprint(&self) -> Value {
        let types = self.types.keys.iter().chain(&self.types.sides[0]).map(|field| field.data_type());
        let columns = self.input.columns().map(fingerprint_of).collect::<Value>();
        json!([self.identity, self.input.keys.len(), columns, types.map(type_name).collect::<Value>()])
    }

    fn infer_types(&self, sides: &[Vec<Description>]) -> Result<StateTypes, String> {
        let fields = || self.types.keys.iter().chain(&self.types.sides[0]);
        for (given, field) in sides[0].iter().flat_map(|path| path.projected.iter().zip(fields())) {
            if let Some(given) =
                given.as_ref().filter(|given| !arrow::compute::can_cast_types(given, field.data_type()))
            {
                return Err(format!("`{}` is {given}, which cannot become {}", field.name(), field.data_type()));
            }
        }
        Ok(self.types.clone())
    }

    fn output_columns(&self, types: &StateTypes) -> Result<OutputColumns, String> {
        // Whatever would keep a slot from starting the operator is a mistake in its effects.
        self.task(0)?;
        let keys = types.keys.iter().map(|key| (**key).clone());
        Ok(OutputColumns { value: keys.chain(self.output_fields()).collect(), key: Some(types.keys.clone()) })
    }

    fn start(&self, number: u16, _: &StateTypes, _: &Store) -> Result<Box<dyn OperatorTask>, CorruptState> {
        Ok(Box::new(self.task(number).map_err(|_| CorruptState)?))
    }
}

/// Names an input column in dead letters: by its SQL if that is a plain name, and unlike any that is `taken`.
fn input_name(sql: &str, taken: &mut Vec<String>) -> String {
    let is_plain = sql.starts_with(|first: char| first.is_ascii_alphabetic())
        && sql.chars().all(|each| each.is_ascii_alphanumeric() || each == '_');
    let mut name = if is_plain { sql } else { "input" }.to_owned();
    while taken.contains(&name) {
        name.push('_');
    }
    taken.push(name.clone());
    name
}

/// Names a stored type in a fingerprint, in words that do not change with Arrow's version.
fn type_name(data_type: &DataType) -> String {
    let schema = Schema::of_column("column", data_type).and_then(|schema| Format::Avro.render_and_parse(schema));
    schema.map(|rendered| rendered.source.text.clone()).unwrap_or_default()
}

struct ProcessorTask {
    operator: CustomOperator,
    prefix: [u8; 3],
    input_encoder: ColumnEncoder,
    output_encoder: ColumnEncoder,
    /// Reads the values of rows that have come through the shuffle, as structs of `decoded_type`.
    decoder: Box<dyn Scanner>,
    decoded_type: DataType,
    /// The rows of the shuffle record that is being merged.
    pending: Vec<PendingRow>,
}

struct PendingRow {
    key: Vec<u8>,
    time: i64,
    values: Vec<u8>,
}

/// What a processor has made of one row.
#[derive(Clone)]
enum RowResult {
    Dropped,
    /// The span of its encoded output columns.
    Output(Range<usize>),
    Bad(RecordError),
}

/// The results of a shuffle record's rows, in their order.
struct Results {
    rows: Vec<RowResult>,
    encoded: Vec<u8>,
}

impl OperatorTask for ProcessorTask {
    fn partial(
        &mut self,
        batch: &InputBatch,
        selection: &[Selected],
        outbox: &mut Outbox,
    ) -> Result<u64, CorruptState> {
        let encode = self.input_encoder.over(batch.values);
        let mut body = Vec::new();
        for selected in selection {
            body.clear();
            varint::write(&mut body, batch.rows[selected.row as usize].timestamp);
            // The values were cast to stored types, all of which can be encoded.
            encode(selected.index as usize, &mut body).map_err(|_| CorruptState)?;
            let key = batch.keys.get(selected.index as usize);
            outbox.push(key, key, &body);
        }
        Ok(0)
    }

    fn merge<'e>(
        &mut self,
        (key, body): Entry<'e>,
        _: i64,
        _: &mut Store,
        _: &mut Emitted,
    ) -> Result<MergeOutcome<'e>, CorruptState> {
        let mut reader = Reader(body);
        self.pending.push(PendingRow { key: key.to_vec(), time: reader.long()?, values: reader.0.to_vec() });
        Ok(MergeOutcome::Done)
    }

    fn finish_merge(&mut self, store: &mut Store, out: &mut Emitted) -> Result<(), CorruptState> {
        let pending = std::mem::take(&mut self.pending);
        let mut by_key: HashMap<&[u8], Vec<u32>> = HashMap::new();
        for (index, row) in (0..).zip(&pending) {
            by_key.entry(&row.key).or_default().push(index);
        }
        let datums: Vec<_> = pending.iter().map(|row| &row.values[..]).collect();
        let mut errors = RowErrors::new();
        let scan = self.decoder.scan(&datums, &Vec::from_iter(0..datums.len() as u32), DECODE_BUDGET, &mut errors);
        let mut results = Results { rows: vec![RowResult::Dropped; pending.len()], encoded: Vec::new() };
        for (key, rows) in by_key {
            let decoded = if errors.is_empty() { scan.column(0, &self.decoded_type, &rows, &mut errors) } else { None };
            let decoded = decoded.filter(|_| errors.is_empty()).ok_or(CorruptState)?;
            self.process(key, &rows, decoded.as_struct().columns(), store, &mut results);
        }
        for (row, result) in pending.iter().zip(results.rows) {
            let (values, status) = match result {
                RowResult::Dropped => {
                    out.dropped += 1;
                    continue;
                }
                RowResult::Output(span) => (&results.encoded[span], RowStatus::Good),
                RowResult::Bad(error) => (&row.values[..], RowStatus::BadInput(error)),
            };
            let value = out.append(&[&row.key, values]);
            let key = Some(value.start..value.start + row.key.len());
            out.rows.push(EmittedRow { status, ..EmittedRow::new(key, value, row.time) });
        }
        Ok(())
    }
}

impl ProcessorTask {
    /// Processes the `rows` of one key, whose values are `columns`.
    fn process(&self, key: &[u8], rows: &[u32], columns: &[ArrayRef], store: &mut Store, results: &mut Results) {
        let mut prefix = self.prefix.to_vec();
        varint::write_prefixed(&mut prefix, key);
        // The halves run in the order of their rows, each on the state that the one before has left.
        let calls = bisect_errors(columns, rows.len(), |columns, count| self.call(&prefix, columns, count, store));
        for (range, outcome) in calls {
            let rows = &rows[range];
            match outcome {
                Ok(output) => self.note_output(rows, &output, results),
                Err(error) => {
                    let message = format!("the processor has failed: {error}");
                    results.rows[rows[0] as usize] = RowResult::Bad(RecordError::new(ErrorClass::Custom, message));
                }
            }
        }
    }

    /// Calls the processor, and stores its changes if it succeeds.
    fn call(
        &self,
        prefix: &[u8],
        columns: &[ArrayRef],
        rows: usize,
        store: &mut Store,
    ) -> Result<CheckedOutput, KernelError> {
        let CustomOperator { processor, input_schema, outputs, .. } = &self.operator;
        let mut declared = Vec::new();
        for (number, (column, field)) in (1..).zip(columns.iter().zip(input_schema.fields())) {
            declared.push(checked_cast(column.clone(), field.data_type()).ok_or(KernelError::Input(number))?);
        }
        let copies = Arena::with_capacity(1);
        let mut keyed = KeyedStore { store, prefix, changes: BTreeMap::new(), copies: &copies };
        let kernel = |input: &RecordBatch, output: &mut KernelOutput| processor.process(input, &mut keyed, output);
        let output = call_kernel(kernel, input_schema, declared, rows, outputs)?;
        let changes = keyed.changes;
        if changes.iter().any(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len) > MAX_STORED) {
            return Err(KernelError::StoredTooMuch(MAX_STORED >> 10));
        }
        for (key, value) in &changes {
            store.put(key, value.as_deref());
        }
        Ok(output)
    }

    fn note_output(&self, rows: &[u32], output: &CheckedOutput, results: &mut Results) {
        let encode = self.output_encoder.over(&output.columns);
        for (index, row) in rows.iter().enumerate() {
            let start = results.encoded.len();
            results.rows[*row as usize] = match output.errors[index] {
                Some(message) => RowResult::Bad(RecordError::new(ErrorClass::Custom, message)),
                None if !output.is_kept(index) => RowResult::Dropped,
                None => match encode(index, &mut results.encoded) {
                    Ok(()) => RowResult::Output(start..results.encoded.len()),
                    Err(error) => RowResult::Bad(error),
                },
            };
        }
    }
}

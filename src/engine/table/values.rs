//! Decodes the values that a step has found in a table into one Arrow column.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, StructArray, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Fields};
use weir_sql::{Expression, Mark};

use super::stored;
use crate::codec::json::{Wrapper, check, members};
use crate::engine::chain::Chain;
use crate::engine::config::{
    Environment, InputFormat, NamedExpr, OutputConfig, OutputFormat, PipelineOptions, Projection, Register,
    SubjectNameStrategy, TableSource,
};
use crate::engine::context::{Arena, Scope};
use crate::engine::describe::{describe, input_schema};
use crate::engine::errors::{ErrorClass, OnError, OutOfMemory, Reason, RecordError};
use crate::engine::input::lookup;
use crate::engine::record::{Projected, Row};
use crate::schema::arrow_type::JSON_KEY;
use crate::schema::debezium::AFTER;
use crate::schema::model::{BARE_VALUE, Layers, Schema, TypeId};
use crate::schema::{Catalog, SchemaRef};
use crate::table::Value;

/// The operation of a change event, which is projected behind the row's columns.
const OPERATION: &str = "__op";

pub struct ValueReader {
    source: Arc<TableSource>,
    /// Converts the values that were written under another schema than the latest, which has this id.
    upgrade: Option<(SchemaRef, Chain)>,
    chain: Chain,
    shape: Shape,
}

enum Shape {
    /// The table has no schema, so a value is JSON text.
    Json,
    /// A value is no record, and has this type.
    Bare(DataType),
    Record(Fields),
}

/// One value for each key that was looked up.
pub struct Found {
    pub values: ArrayRef,
    /// The index of each value that cannot be read, or not yet. It is null in `values`.
    pub failures: Vec<(usize, Reason)>,
}

/// Makes chains that read one table.
struct Planner<'a> {
    source: &'a Arc<TableSource>,
    environment: &'a Environment,
    catalog: &'a dyn Catalog,
}

impl ValueReader {
    /// Plans the reading of values as the table's latest schema has them. `catalog` must know that schema.
    pub fn new(source: &Arc<TableSource>, environment: &Environment, catalog: &dyn Catalog) -> Result<Self, String> {
        let planner = Planner { source, environment, catalog };
        let to_json =
            planner.chain(OutputConfig { format: Some(OutputFormat::Json), ..OutputConfig::own("") }, None)?;
        let schema = input_schema(&to_json.pipelines()[0], &source.topic, catalog).ok().flatten();
        let (chain, shape) = match schema.as_ref().and_then(|schema| Some((schema, planner.row_type(schema)?))) {
            Some((schema, row)) => planner.typed(columns(schema, row), schema.is_bare)?,
            None if source.input.formats == [InputFormat::Bytes] => planner.typed(vec![(BARE_VALUE, false)], true)?,
            None => (to_json, Shape::Json),
        };
        let upgrade = if matches!(shape, Shape::Json) { None } else { planner.upgrade()? };
        Ok(Self { source: source.clone(), upgrade, chain, shape })
    }

    pub fn data_type(&self) -> DataType {
        match &self.shape {
            Shape::Json => DataType::Utf8,
            Shape::Bare(data_type) => data_type.clone(),
            Shape::Record(fields) => DataType::Struct(fields.clone()),
        }
    }

    pub fn gives_json(&self) -> bool {
        matches!(self.shape, Shape::Json)
    }

    pub fn read(&self, scope: Scope, stored: &[Option<Value>]) -> Result<Found, OutOfMemory> {
        OutOfMemory::check(stored.iter().flatten().map(|value| value.len()).sum(), scope.budget)?;
        let arena = Arena::new();
        let scope = Scope { request: scope.request, arena: &arena, budget: scope.budget };
        let mut rows = vec![Row::default(); stored.len()];
        let mut selection = Vec::new();
        for (index, value) in stored.iter().enumerate() {
            if let Some(value) = value {
                rows[index].record = stored::decode(value);
                selection.push(index as u32);
            }
        }
        let mut counts = self.chain.info.hidden_counts([rows.len()]);
        let mut rejections = Vec::new();
        if let Some((latest, upgrade)) = &self.upgrade {
            let framing = upgrade.info.pipelines[0].environment.framing;
            let is_older = |row: &u32| framing.prefixed_schema(rows[*row as usize].value()) != Some(*latest);
            let older = Vec::from_iter(selection.iter().copied().filter(is_older));
            if !older.is_empty() {
                rejections = upgrade.run(scope, &mut rows, older, &mut counts)?.rejections;
                selection.retain(|row| rejections.binary_search_by_key(row, |rejection| rejection.row).is_err());
            }
        }
        let output = self.chain.run(scope, &mut rows, selection, &mut counts)?;
        let mut failures = Vec::new();
        for rejection in rejections.into_iter().chain(output.rejections) {
            rows[rejection.row as usize].record.value = None;
            match rejection.reason {
                Reason::Error(error) => failures.push((rejection.row as usize, self.unreadable(&error))),
                waiting @ Reason::Waiting(_) => failures.push((rejection.row as usize, waiting)),
                _ => {}
            }
        }
        let values = match &self.shape {
            Shape::Json => self.texts(&rows, &mut failures),
            _ => self.spread(output.projected, rows.len())?,
        };
        Ok(Found { values, failures })
    }

    fn unreadable(&self, error: &RecordError) -> Reason {
        Reason::error(error.class, format!("in its row of table `{}`, {}", self.source.table.name, error.message))
    }

    /// Returns the projected values at the indexes of their rows, and null at all others.
    fn spread(&self, Projected { rows, mut columns }: Projected, count: usize) -> Result<ArrayRef, OutOfMemory> {
        if rows.is_empty() {
            return Ok(new_null_array(&self.data_type(), count));
        }
        let operations = if self.source.input.has_change_events() { columns.pop() } else { None };
        let is_delete = |index| operations.as_ref().is_some_and(|all| all.as_string::<i32>().value(index) == "d");
        let mut indexes = vec![None; count];
        for (index, row) in rows.iter().enumerate().filter(|(index, _)| !is_delete(*index)) {
            indexes[*row as usize] = Some(index as u32);
        }
        let values: ArrayRef = match &self.shape {
            Shape::Record(fields) => Arc::new(
                StructArray::try_new_with_length(fields.clone(), columns, None, rows.len())
                    .expect("a projection has the types that it was planned for"),
            ),
            _ => columns.swap_remove(0),
        };
        // Only offsets beyond 32 bits can fail.
        take(&values, &UInt32Array::from(indexes), None).map_err(|_| OutOfMemory)
    }

    fn texts(&self, rows: &[Row], failures: &mut Vec<(usize, Reason)>) -> ArrayRef {
        let text = |(index, row): (usize, &Row)| {
            let text = self.row_text(row.record.value?);
            if text.is_none() {
                failures.push((index, self.unreadable(&RecordError::new(ErrorClass::Decode, "the value is not JSON"))));
            }
            text.filter(|text| *text != "null").map(str::to_owned)
        };
        Arc::new(rows.iter().enumerate().map(text).collect::<StringArray>())
    }

    /// Returns the JSON of a value without its envelope, or `None` if it is not JSON.
    fn row_text<'v>(&self, value: &'v [u8]) -> Option<&'v str> {
        let input = &self.source.input;
        let wrapper = input.envelope.and_then(|_| Wrapper::find(value, &[]));
        let text = str::from_utf8(wrapper.map_or(value, |wrapper| &value[wrapper.payload])).ok()?;
        let text = text.trim_start_matches('\u{feff}').trim();
        check(text, self.chain.info.pipelines[0].environment.max_nesting).ok()?;
        if !input.has_change_events() || !text.starts_with('{') {
            return Some(text);
        }
        Some(members(text).filter(|(name, _)| name == AFTER).last().map_or("null", |(_, row)| row))
    }
}

impl Planner<'_> {
    fn chain(&self, output: OutputConfig, projection: Option<Projection>) -> Result<Chain, String> {
        let TableSource { topic, input, table } = &**self.source;
        let options =
            PipelineOptions { projection, ..PipelineOptions::new(&table.name, input.clone(), output, OnError::Fail) };
        Chain::internal(options, &[], topic, self.environment)
    }

    /// Returns the id of the latest schema, and a chain that converts values to it. Only a conversion follows the aliases
    /// and defaults inside a column.
    fn upgrade(&self) -> Result<Option<(SchemaRef, Chain)>, String> {
        let subject = self.source.subject().filter(|_| self.source.input.formats.contains(&InputFormat::Registry));
        let latest = subject.clone().and_then(|subject| lookup::latest(self.catalog, subject).ok()?.name());
        let Some((id, subject)) = latest.zip(subject) else { return Ok(None) };
        let subject_strategy = SubjectNameStrategy::Given(subject.to_string());
        let output = OutputConfig { subject_strategy, register: Register::Latest, ..OutputConfig::own("") };
        Ok(Some((id, self.chain(output, None)?)))
    }

    /// Returns the type of a row, unless that may be any JSON.
    fn row_type<'s>(&self, schema: &'s Schema) -> Option<&'s TypeId> {
        let row = if self.source.input.has_change_events() {
            &schema.fields(&schema.root).find(|field| field.name == AFTER)?.ty
        } else {
            &schema.root
        };
        (!schema.is_free_form(*row)).then_some(row)
    }

    /// Plans the projection of these columns. Each has its name, and whether it is read as JSON text.
    fn typed(&self, mut columns: Vec<(&str, bool)>, is_bare: bool) -> Result<(Chain, Shape), String> {
        // A column has no one type if each row gives it its own.
        let types = self.types(&columns)?;
        for ((_, is_json), data_type) in columns.iter_mut().zip(&types) {
            *is_json |= data_type.is_none();
        }
        let field = |(&(name, is_json), data_type): (&(&str, bool), Option<DataType>)| {
            let mut field = Field::new(name, data_type.filter(|_| !is_json).unwrap_or(DataType::Utf8), true);
            if is_json {
                field.metadata_mut().insert(JSON_KEY.to_owned(), "true".to_owned());
                Mark::Json.set_on(&mut field);
            }
            field
        };
        let fields = Vec::from_iter(columns.iter().zip(types).map(field));
        let shape = match &fields[..] {
            [only] if is_bare => Shape::Bare(only.data_type().clone()),
            _ => Shape::Record(fields.clone().into()),
        };
        let operation = self.source.input.has_change_events().then(|| Field::new(OPERATION, DataType::Utf8, true));
        let types = fields.into_iter().chain(operation).collect();
        Ok((self.projecting(&columns, Some(types))?, shape))
    }

    fn types(&self, columns: &[(&str, bool)]) -> Result<Vec<Option<DataType>>, String> {
        let chain = self.projecting(columns, None)?;
        let description = describe(&chain.pipelines()[0], &self.source.topic, self.catalog);
        match description.problems.first() {
            Some((_, problem)) => Err(problem.to_string()),
            None => Ok(description.projected),
        }
    }

    fn projecting(&self, columns: &[(&str, bool)], types: Option<Fields>) -> Result<Chain, String> {
        let operation = self.source.input.has_change_events().then_some(&(OPERATION, false));
        let named = |&(name, is_json): &(&str, bool)| {
            let quoted = format!("\"{}\"", name.replace('"', "\"\""));
            let text = if is_json { format!("to_json({quoted})") } else { quoted };
            let expression = Expression::parse(&text).map_err(|error| error.to_string())?;
            Ok(NamedExpr { name: name.to_owned(), text, expression })
        };
        let columns = columns.iter().chain(operation).map(named).collect::<Result<_, String>>()?;
        self.chain(OutputConfig::own(""), Some(Projection { columns, types, ..Projection::default() }))
    }
}

/// Returns the names of a row's columns, each with whether it holds a record that contains itself.
fn columns<'s>(schema: &'s Schema, row: &'s TypeId) -> Vec<(&'s str, bool)> {
    let layers = Layers::new(schema);
    let mut columns: Vec<(&str, bool)> = Vec::new();
    for field in schema.fields(row) {
        // The branches of a union may have the same names.
        if columns.iter().all(|(name, _)| *name != field.name) {
            columns.push((&field.name, layers.holds_recursive(field.ty)));
        }
    }
    columns
}

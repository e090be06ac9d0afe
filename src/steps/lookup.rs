//! The step `lookup`.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use weir_sql::Input;

use super::common::kind::{ReadContext, StepKind};
use crate::codec::RowErrors;
use crate::document::declare::declare_table;
use crate::document::{Item, suggest};
use crate::engine::adapt::checked_cast;
use crate::engine::config::{KeyFormat, TableSource, read_expression};
use crate::engine::effects::{Effects, Metadata, TableLookup, Writes};
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason, RecordError};
use crate::engine::expr::{BoundColumn, BoundExpr, PlanError, Target, convert_each};
use crate::engine::step::{NewValue, PhysicalStep, Step, StepContext, StepPlan, StepPlanner, write_column};
use crate::engine::table::{KeyDecoder, ValueReader, join_key};
use crate::schema::{Format, Lookup, LookupResult};
use crate::table::{Rewind, Rows, Value};

declare_table! {
    mod keys {
        /// Adds the value that a table has for a key as a column, which is null if it has none.
        lookup: lookup_keys::TABLE,
    }
}

declare_table! {
    mod lookup_keys {
        /// The name of a `[[table]]`.
        table: Text => Required("users"),
        /// A SQL expression for the key. For a key with several fields, one for each of them in their order.
        key: List(&Text) => Required("userId"),
        /// The path of the column that gets the value.
        r#as: Text => Required("profile"),
    }
}

pub const KIND: StepKind = StepKind { key: keys::lookup, read };

#[derive(Debug)]
struct LookUp(TableLookup);

fn read(item: Item, context: &ReadContext) -> Option<Arc<dyn Step>> {
    let own = item.table()?;
    let table = own.require(lookup_keys::table).and_then(|item| read_table(item, context.table_names));
    let keys = own.require(lookup_keys::key).and_then(|item| item.list(read_expression));
    let column = own.require(lookup_keys::r#as).and_then(read_column);
    Some(Arc::new(LookUp(TableLookup { table: table?, keys: keys?, column: column? })))
}

fn read_table(item: Item, names: &[&str]) -> Option<String> {
    let name = item.text()?;
    if names.contains(&name.as_str()) {
        item.refers_to("table", &name);
        return Some(name);
    }
    let remedy = suggest(&name, names.iter().copied()).unwrap_or_else(|| "add a [[table]] of that name".to_owned());
    item.problem(format!("no table is named `{name}`"), &remedy)
}

fn read_column(item: Item) -> Option<Vec<String>> {
    let name = item.text()?;
    let path = Vec::from_iter(name.split('.').map(str::to_owned));
    if Metadata::of(&Input::Path(path[..1].to_vec())).is_some() || path.iter().any(String::is_empty) {
        return item.problem(format!("`{name}` cannot be written"), "name a field of the value");
    }
    Some(path)
}

impl Step for LookUp {
    fn effects(&self) -> Effects {
        Effects::writing(Writes::Lookup(self.0.clone()))
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let TableLookup { table: name, keys, column } = &self.0;
        let environment = &planner.state.pipeline.environment;
        let source = environment.table(name).ok_or_else(|| format!("no table is named `{name}`"))?.clone();
        let schemas = planner.state.table_schemas;
        // The record is not at fault, so no policy may discard it.
        let unusable = |why| RecordError::new(ErrorClass::Unsupported, format!("table `{name}` cannot be read: {why}"));
        let reader = ValueReader::new(&source, environment, schemas).map_err(unusable)?;
        let lacks_schema = |subject: &Arc<str>| {
            matches!(schemas.result(&Lookup::Latest(subject.clone())), Some(LookupResult::Unknown))
        };
        if let Some(subject) = source.subject().filter(lacks_schema)
            && reader.gives_json()
            && planner.binder.writer()?.format != Format::Json
        {
            return Err(unusable(format!("the subject {subject} has no schema yet")).into());
        }

        let key = match &keys[..] {
            [only] if only.text().trim() == "__key" && source.decodes_keys() => Key::OfRecord(KeyDecoder::new()),
            _ => Key::Parts(keys.iter().map(|key| planner.bind(key, None)).collect::<Result<_, _>>()?),
        };
        let data_type = reader.data_type();
        let mut columns = planner.assign(&[column], |_, _, _| {
            Ok(NewValue {
                data_type: (!reader.gives_json()).then(|| data_type.clone()),
                fixed_type: Some(data_type.clone()),
                logical_type: None,
            })
        })?;
        let (_, column) = columns.remove(0);
        Ok(StepPlan::new(FindRows { source, key, reader, column }))
    }
}

enum Key {
    Parts(Vec<BoundExpr>),
    /// The record's own key, which is decoded as the table's keys are.
    OfRecord(KeyDecoder),
}

struct FindRows {
    source: Arc<TableSource>,
    key: Key,
    reader: ValueReader,
    column: BoundColumn,
}

impl PhysicalStep for FindRows {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let keys = self.keys(context)?;
        let mut rows = context.selection.to_vec();
        context.exec.narrow(&mut rows);
        let Some(stored) = self.find(context, rows.iter().map(|row| keys[*row as usize].as_deref())) else {
            context.reject_all(&Reason::Waiting(Lookup::Table(self.source.table.serial)));
            return Ok(());
        };
        let found = self.reader.read(context.exec.scope, &stored)?;
        for (index, reason) in found.failures {
            context.reject(rows[index], reason);
        }
        self.write(context, &rows, &found.values)
    }
}

impl FindRows {
    /// Returns each selected row's key, at the row's index.
    fn keys<'a>(&self, context: &mut StepContext<'_, '_, 'a>) -> Result<Vec<Option<Cow<'a, [u8]>>>, OutOfMemory> {
        let expressions = match &self.key {
            Key::OfRecord(decoder) => return decoder.decode(context.exec, context.step, context.selection),
            Key::Parts(expressions) => expressions,
        };
        let count = context.exec.rows.len();
        let mut evaluated = Vec::new();
        for expression in expressions {
            let pieces = context.evaluate(expression, Target::Header, "the key")?.into_iter();
            let as_bytes = |values: ArrayRef| cast(&values, &DataType::Binary).expect("text is bytes");
            evaluated.push(Vec::from_iter(pieces.map(|(rows, values)| (rows, as_bytes(values)))));
        }
        let mut parts = vec![vec![None; count]; evaluated.len()];
        for (part, pieces) in parts.iter_mut().zip(&evaluated) {
            for (rows, values) in pieces {
                for (row, value) in rows.iter().zip(values.as_binary::<i32>()) {
                    part[*row as usize] = value;
                }
            }
        }
        let key = |row: usize| join_key(parts.iter().map(|part| part[row])).map(|key| key.into_owned().into());
        Ok((0..count).map(key).collect())
    }

    /// Returns the value of each key, or `None` if the table is not current.
    fn find<'k>(
        &self,
        context: &StepContext,
        keys: impl Iterator<Item = Option<&'k [u8]>>,
    ) -> Option<Vec<Option<Value>>> {
        let rewind = context.exec.catalog().rewind();
        let rewind = rewind.as_deref();
        let rows = self.source.table.current()?;
        let has_binary_keys = self.source.input.key == KeyFormat::Bytes;
        let find = |key| rows.get(key, rewind).or_else(|| has_binary_keys.then(|| find_number(&rows, key, rewind))?);
        Some(keys.map(|key| find(key?).cloned()).collect())
    }

    fn write(&self, context: &mut StepContext, rows: &[u32], values: &ArrayRef) -> Result<(), OutOfMemory> {
        let column = &self.column;
        if self.reader.gives_json() && column.is_free_form() {
            let step = context.step;
            let (scan, exec) = context.scan();
            let mut errors = RowErrors::new();
            scan.write_json(column.selector, rows, values.as_string(), &mut errors);
            return exec.reject_errors(step, errors, || format!("the new value of {} does not fit", column.name));
        }
        let target = column.written_type().unwrap_or(values.data_type());
        let (cast, failed) = convert_each(values, |values| checked_cast(values.clone(), target));
        let unfit = Reason::error(ErrorClass::Expression, format!("the table's value does not fit {}", column.name));
        for index in failed {
            context.reject(rows[index], unfit.clone());
        }
        match cast {
            Some(cast) => write_column(context, column, rows, &cast),
            None => {
                context.reject_all(&unfit);
                Ok(())
            }
        }
    }
}

/// Finds a whole number under the key that Java's `LongSerializer` or `IntegerSerializer` writes for it.
fn find_number<'r>(rows: &'r Rows, text: &[u8], rewind: Option<&Rewind>) -> Option<&'r Value> {
    let number: i64 = str::from_utf8(text).ok()?.parse().ok().filter(|it: &i64| it.to_string().as_bytes() == text)?;
    // Such bytes are the text of another number.
    let is_text = |key: &[u8]| key.iter().all(|byte| byte.is_ascii_digit() || *byte == b'-');
    let find = |key: &[u8]| rows.get(key, rewind).filter(|_| !is_text(key));
    find(&number.to_be_bytes()).or_else(|| find(&i32::try_from(number).ok()?.to_be_bytes()))
}

//! Reads a column of keys that were written under a registered schema.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};

use super::bind::{Binder, Latest};
use super::error::{PlanError, PlanErrorKind};
use super::source::{KeyColumn, KeyReader, Source};
use crate::codec::{self, DynamicColumn, ScanOptions};
use crate::engine::config::KeyFormat;
use crate::engine::context::ExecContext;
use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::input::{Group, by_schema, lookup, scan};
use crate::schema::arrow_type::arrow_type;
use crate::schema::model::{BARE_VALUE, Schema};
use crate::schema::selection::Selector;

/// Returns the column for the selected rows. A row with no key has null, and so has one that is rejected here.
pub fn read(
    column: &KeyColumn,
    context: &mut ExecContext,
    step: usize,
    selection: &[u32],
) -> Result<Option<DynamicColumn>, OutOfMemory> {
    let with_key: Vec<_> = selection.iter().copied().filter(|row| context.row(*row).record.key.is_some()).collect();
    let mut datums = vec![&[][..]; context.rows.len()];
    let mut arrays = Vec::<ArrayRef>::new();
    let mut picks = vec![None; context.rows.len()];
    for mut group in by_schema::keys(context, step, &with_key, &mut datums) {
        let reader = match reader_for(column, &group, context.pipeline().scan_options()) {
            Ok(reader) => reader,
            Err(reason) => {
                context.reject_all(&group.rows, step, &reason);
                continue;
            }
        };
        let (scan, mut errors) = scan::scan(&*reader.scanner, &datums, &mut group.rows, context.scope.budget)?;
        let values = match &reader.data_type {
            Some(data_type) => scan.column(0, data_type, &group.rows, &mut errors).map(DynamicColumn::uniform),
            None => scan.free_form(0, &group.rows, &mut errors),
        };
        context.reject_errors(step, errors, || "the key does not decode under its schema".to_owned())?;
        let Some(values) = values else { return Ok(None) };
        for (row, pick) in group.rows.iter().zip(values.array_indexes) {
            picks[*row as usize] = Some(arrays.len() as u32 + pick);
        }
        arrays.extend(values.arrays);
    }
    let nulls = selection.iter().filter(|row| picks[**row as usize].is_none()).count();
    let picks = selection.iter().map(|row| picks[*row as usize].unwrap_or(arrays.len() as u32)).collect();
    if nulls > 0 {
        arrays.push(Arc::new(NullArray::new(nulls)));
    }
    Ok(Some(DynamicColumn { arrays: arrays.into(), array_indexes: picks }))
}

fn reader_for(column: &KeyColumn, group: &Group, options: ScanOptions) -> Result<Arc<KeyReader>, Reason> {
    column.readers.get_with(&(group.writer.serial, group.indexes.clone()), || {
        let schema = lookup::schema_at(&group.writer, &group.indexes);
        let weight = schema.as_ref().map_or(0, |schema| 2 * schema.weight());
        let unreadable = |why| Reason::error(ErrorClass::Schema, format!("in the key, {why}"));
        (schema.and_then(|schema| compile(&column.path, &schema, options).map_err(unreadable)), weight)
    })
}

fn compile(path: &[String], schema: &Arc<Schema>, options: ScanOptions) -> Result<Arc<KeyReader>, String> {
    let mut binder = Binder::new(Some(schema), None, Latest::Unknown, KeyFormat::Bytes, Vec::new());
    let path = if path.is_empty() && schema.is_bare { &[BARE_VALUE.to_owned()] } else { path };
    let data_type = if path.is_empty() && !schema.is_free_form(schema.root) {
        binder.select(Selector::Whole);
        Some(arrow_type(schema, schema.root)?)
    } else {
        match binder.read(path) {
            Ok((Source::Column(column), 0)) => column.stored_type().cloned(),
            Err(PlanError(PlanErrorKind::Rejects(error))) => return Err(error.message.to_string()),
            _ => return Err(format!("`{}` goes into a map or union; use [] for that part", path.join("."))),
        }
    };
    let scanner = codec::scanner(schema, &mut binder.selectors, options)?;
    Ok(Arc::new(KeyReader { scanner, data_type }))
}

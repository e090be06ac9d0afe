//! Reads keys that were written under a registered schema.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use arrow::datatypes::DataType;

use super::bind::{BindError, Binder, Latest, Source};
use super::cache::Cache;
use super::group::{self, Group, Part};
use super::outcome::{ErrorClass, Exit};
use super::run::Run;
use crate::codec::framing::Indexes;
use crate::codec::{self, DynamicColumn, RowErrors, ScanOptions, Scanner};
use crate::config::KeyFormat;
use crate::schema::arrow_type::arrow_type;
use crate::schema::model::{BARE_VALUE, Schema};
use crate::schema::selection::Selector;

/// `__key`, or a path into it.
pub struct KeyColumn {
    path: Vec<String>,
    readers: Cache<(u64, Indexes), Result<Arc<Reader>, Exit>>,
}

/// Its one probe finds the column, which has no type in free-form JSON.
struct Reader {
    scanner: Box<dyn Scanner>,
    data_type: Option<DataType>,
}

impl KeyColumn {
    pub fn new(path: Vec<String>) -> Self {
        Self { path, readers: Cache::new() }
    }

    /// A record with no key has null, and so has one that leaves here.
    pub fn read(&self, run: &mut Run, step: usize, alive: &[u32]) -> Option<DynamicColumn> {
        let with_key: Vec<_> =
            alive.iter().copied().filter(|row| run.rows[*row as usize].record.key.is_some()).collect();
        let mut datums = vec![&[][..]; run.rows.len()];
        let groups = group::by_schema(run, step, Part::Key, &with_key, |_, row, datum| datums[row as usize] = datum);
        let (mut arrays, mut picks) = (Vec::<ArrayRef>::new(), vec![None; run.rows.len()]);
        for Group { writer, indexes, mut rows, .. } in groups {
            let max_nesting = run.pipeline().max_nesting;
            let reader = self.readers.get_with(&(writer.serial, indexes.clone()), || {
                let schema = group::schema_at(&writer, &indexes);
                let weight = schema.as_ref().map_or(0, |schema| 2 * schema.weight());
                let unreadable = |why| Exit::bad(ErrorClass::Schema, format!("in the key, {why}"));
                (schema.and_then(|schema| self.reader(&schema, max_nesting).map_err(unreadable)), weight)
            });
            let Ok(reader) = reader.inspect_err(|exit| run.leave_all(&rows, step, exit)) else { continue };
            let mut errors = RowErrors::new();
            let scan = reader.scanner.scan(&datums, &rows, run.room, &mut errors);
            rows.retain(|row| errors.binary_search_by_key(row, |(flawed, _)| *flawed).is_err());
            let values = match &reader.data_type {
                Some(data_type) => scan.column(0, data_type, &rows, &mut errors).map(DynamicColumn::uniform),
                None => scan.free_form(0, &rows, &mut errors),
            };
            run.flawed(step, errors, || "the key does not decode under its schema".to_owned());
            let values = values?;
            for (row, pick) in rows.iter().zip(values.picks) {
                picks[*row as usize] = Some(arrays.len() as u32 + pick);
            }
            arrays.extend(values.arrays);
        }
        let nulls = alive.iter().filter(|row| picks[**row as usize].is_none()).count();
        let picks = alive.iter().map(|row| picks[*row as usize].unwrap_or(arrays.len() as u32)).collect();
        arrays.extend((nulls > 0).then(|| Arc::new(NullArray::new(nulls)) as ArrayRef));
        Some(DynamicColumn { arrays: arrays.into(), picks })
    }

    fn reader(&self, schema: &Arc<Schema>, max_nesting: usize) -> Result<Arc<Reader>, String> {
        let mut probes = Vec::new();
        let mut binder = Binder {
            writer: Some(schema),
            original: None,
            latest: Latest::Unknown,
            key: KeyFormat::Bytes,
            probes: &mut probes,
        };
        let path = if self.path.is_empty() && schema.is_bare { &[BARE_VALUE.to_owned()] } else { &self.path[..] };
        let data_type = if path.is_empty() && !schema.is_free_form(schema.root) {
            binder.probe(Selector::Whole);
            Some(arrow_type(schema, schema.root)?)
        } else {
            match binder.read(path) {
                Ok((Source::Column(column), 0)) => column.data_type,
                Err(BindError::Invalid(why)) => return Err(why),
                _ => return Err(format!("`{}` goes into a map or union; use [] for that part", path.join("."))),
            }
        };
        let scanner = codec::scanner(schema, &mut probes, ScanOptions { validates: false, max_nesting })?;
        Ok(Arc::new(Reader { scanner, data_type }))
    }
}

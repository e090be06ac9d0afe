//! The bytes under which a table holds a key. A key that has fields is held under their values, as text.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::codec::json::{Wrapper, check, members, unquote};
use crate::engine::context::{Cache, ExecContext};
use crate::engine::errors::OutOfMemory;
use crate::engine::expr::{KeyColumn, read_key};
use crate::engine::input::keys::{KeyFormats, starts_as_json};
use crate::limits::MAX_NESTING;
use crate::schema::Format;

/// Returns the bytes for a key of so many parts. It is `None` if a part is null.
pub fn join_key<'p>(parts: impl ExactSizeIterator<Item = Option<&'p [u8]>>) -> Option<Cow<'p, [u8]>> {
    let is_single = parts.len() == 1;
    let mut joined = Vec::new();
    for part in parts {
        let part = part?;
        if is_single {
            return Some(part.into());
        }
        joined.extend((part.len() as u32).to_le_bytes());
        joined.extend(part);
    }
    Some(joined.into())
}

/// Decodes the keys that name a schema or are JSON objects.
pub struct KeyDecoder(KeyColumn);

impl KeyDecoder {
    pub fn new() -> Self {
        Self(KeyColumn { path: Vec::new(), readers: Cache::new() })
    }

    /// Returns each row's key at the row's index. It rejects the rows whose keys cannot be decoded, or not yet.
    pub fn decode<'a>(
        &self,
        context: &mut ExecContext<'_, 'a>,
        step: usize,
        selection: &[u32],
    ) -> Result<Vec<Option<Cow<'a, [u8]>>>, OutOfMemory> {
        let mut keys = Vec::from_iter(context.rows.iter().map(|row| row.record.key.map(Cow::Borrowed)));
        let with_key = Vec::from_iter(selection.iter().copied().filter(|row| keys[*row as usize].is_some()));
        let sorted = KeyFormats::new(context, false).sort(context, &with_key);
        for (row, reason) in sorted.rejected {
            context.reject(row, step, reason);
        }
        let mut json = sorted.plain;
        json.retain(|row| starts_as_json(sorted.datums[*row as usize]));
        for group in sorted.groups {
            if group.schema.format == Format::Json {
                json.extend(group.rows);
                continue;
            }
            let Some(column) = read_key(&self.0, context, step, &group.rows)? else { continue };
            let parts = Vec::from_iter(column.arrays.iter().map(parts_of));
            let mut taken = vec![0; parts.len()];
            for (row, array) in group.rows.iter().zip(column.array_indexes) {
                let index = taken[array as usize];
                taken[array as usize] += 1;
                let Some(parts) = &parts[array as usize] else { continue };
                let parts = parts.iter().map(|part| part.is_valid(index).then(|| part.as_binary::<i32>().value(index)));
                if let Some(key) = join_key(parts) {
                    keys[*row as usize] = Some(key.into_owned().into());
                }
            }
        }
        for row in json {
            if let Some(key) = of_json(sorted.datums[row as usize]) {
                keys[row as usize] = Some(key.into());
            }
        }
        Ok(keys)
    }
}

/// Returns the fields of some keys, or else the keys themselves, as the bytes of their text.
fn parts_of(keys: &ArrayRef) -> Option<Vec<ArrayRef>> {
    let fields = keys.as_struct_opt().map_or(std::slice::from_ref(keys), |keys| keys.columns());
    let as_bytes = |field: &ArrayRef| {
        let text = if field.data_type().is_binary() { field.clone() } else { cast(field, &DataType::Utf8).ok()? };
        cast(&text, &DataType::Binary).ok()
    };
    fields.iter().map(as_bytes).collect()
}

fn of_json(key: &[u8]) -> Option<Vec<u8>> {
    let key = Wrapper::find(key, &[]).map_or(key, |wrapper| &key[wrapper.payload]);
    let key = str::from_utf8(key).ok()?.trim_start_matches('\u{feff}').trim();
    check(key, MAX_NESTING).ok()?;
    let values = if key.starts_with('{') { members(key).map(|(_, value)| value).collect() } else { vec![key] };
    let text = |value: &str| match value {
        "null" => None,
        quoted if quoted.starts_with('"') => Some(unquote(quoted, &mut String::new()).to_owned()),
        other => Some(other.to_owned()),
    };
    let texts = Vec::from_iter(values.into_iter().map(text));
    join_key(texts.iter().map(|text| text.as_deref().map(str::as_bytes))).map(Cow::into_owned)
}

//! Tells from a record's key which columns of its row it was made from.

use std::sync::Arc;

use arrow::util::display::array_value_to_string;

use crate::codec::json::{Wrapper, members};
use crate::engine::context::{Cache, ExecContext};
use crate::engine::errors::OutOfMemory;
use crate::engine::expr::{KeyColumn, read_key};
use crate::engine::input::keys::{KeyFormats, KeyGroup};
use crate::schema::model::BARE_VALUE;

#[derive(Clone)]
pub enum KeyShape {
    Fields(Arc<[String]>),
    /// It has no fields, and this is its text.
    Scalar(String),
}

/// Reads the shapes of keys. Its column is the value of a key whose schema names no fields.
pub struct KeyShapes(KeyColumn);

impl KeyShapes {
    pub fn new() -> Self {
        Self(KeyColumn { path: vec![BARE_VALUE.to_owned()], readers: Cache::new() })
    }

    /// Returns the shape of each row's key, at the row's index. It rejects the rows that must wait for that.
    pub fn of(
        &self,
        context: &mut ExecContext,
        step: usize,
        rows: &[u32],
    ) -> Result<Vec<Option<KeyShape>>, OutOfMemory> {
        let mut shapes = vec![None; context.rows.len()];
        let with_key = Vec::from_iter(rows.iter().copied().filter(|row| context.row(*row).record.key.is_some()));
        let sorted = KeyFormats::new(context, false).sort(context, &with_key);
        for (row, reason) in sorted.rejected {
            context.reject(row, step, reason);
        }
        let mut plain = sorted.plain;
        for KeyGroup { schema, rows, .. } in sorted.groups {
            let name = schema.record_name();
            let is_protobuf_wrapper = name.starts_with("google.protobuf.") && name.ends_with("Value");
            if schema.is_free_form(schema.root) {
                plain.extend(rows);
            } else if schema.is_bare || is_protobuf_wrapper {
                let Some(column) = read_key(&self.0, context, step, &rows)? else { continue };
                let mut taken = vec![0; column.arrays.len()];
                for (row, array) in rows.iter().zip(column.array_indexes) {
                    let array = array as usize;
                    shapes[*row as usize] =
                        array_value_to_string(&column.arrays[array], taken[array]).ok().map(KeyShape::Scalar);
                    taken[array] += 1;
                }
            } else {
                let declared = Arc::from_iter(schema.fields(&schema.root).map(|field| field.name.clone()));
                for row in rows {
                    shapes[row as usize] = Some(KeyShape::Fields(declared.clone()));
                }
            }
        }
        for row in plain {
            shapes[row as usize] = Some(plain_shape(sorted.datums[row as usize]));
        }
        Ok(shapes)
    }
}

/// Returns the shape of a key that is JSON, text, or the bytes of Connect's `IntegerConverter` or `LongConverter`.
fn plain_shape(key: &[u8]) -> KeyShape {
    let is_text =
        str::from_utf8(key).is_ok_and(|text| !text.contains(|it: char| it.is_control() && !it.is_whitespace()));
    let integer =
        key.try_into().map(i64::from_be_bytes).or_else(|_| key.try_into().map(|key| i32::from_be_bytes(key).into()));
    if let (false, Ok(integer)) = (is_text, integer) {
        return KeyShape::Scalar(integer.to_string());
    }
    let key = String::from_utf8_lossy(Wrapper::find(key, &[]).map_or(key, |wrapper| &key[wrapper.payload]));
    match key.trim() {
        object if object.starts_with('{') => {
            KeyShape::Fields(members(object).map(|(name, _)| name.into_owned()).collect())
        }
        scalar => KeyShape::Scalar(serde_json::from_str(scalar).unwrap_or_else(|_| scalar.to_owned())),
    }
}

//! The end of a topology's way into a stateful node: the keys and values that the node wants of each row.
//!
//! They are given in Avro's binary encoding, every one as a union of null and its type.

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use weir_sql::{normalize_floats, one_nan};

use super::bind::{BindError, Binder};
use super::evaluate::{Bound, Stage, Target};
use super::outcome::{ErrorClass, Exit};
use crate::codec::{self, Encoder, Scan};
use crate::config::Named;
use crate::schema::model::Schema;

/// The part and place of a row that has no value, as it has left.
const NOWHERE: (u32, u32) = (u32::MAX, 0);

#[derive(Clone, Default)]
pub struct Projection {
    pub keys: Vec<Named>,
    pub values: Vec<Named>,
    /// Of the keys, then the values. With none it is planned only to learn them.
    pub types: Option<Fields>,
    /// The columns that the row's value is converted to, for a node that keeps whole rows.
    pub carried: Option<Fields>,
    /// Whether the node keeps the record's key. None keeps its headers.
    pub keeps_key: bool,
    /// Gives each row its timestamp, ahead of the first step that reads the value and in the same scan.
    pub event_time: Option<Named>,
}

/// What a projection made of one row.
#[derive(Clone, Copy, Default)]
pub struct Projected<'a> {
    pub key: &'a [u8],
    pub values: &'a [u8],
    pub has_null_key: bool,
}

pub struct Projector {
    pub columns: Vec<Column>,
    keys: usize,
}

pub struct Column {
    name: String,
    pub value: Bound,
    written_as: Option<(DataType, Box<dyn Encoder>)>,
}

impl Projector {
    pub fn new(projection: &Projection, binder: &mut Binder) -> Result<Self, BindError> {
        let mut columns = Vec::new();
        for (index, named) in projection.keys.iter().chain(&projection.values).enumerate() {
            let data_type = projection.types.as_ref().map(|types| types[index].data_type());
            let encoder = |data_type| codec::encoder(&Arc::new(Schema::of_column(&named.name, data_type)?));
            let written_as = data_type.cloned().zip(data_type.map(encoder).transpose()?);
            columns.push(Column { name: named.name.clone(), value: binder.bind(&named.expression, None)?, written_as });
        }
        Ok(Self { columns, keys: projection.keys.len() })
    }

    pub fn run(&self, stage: &mut Stage, scan: Option<&dyn Scan>) {
        let mut evaluated = Vec::new();
        for (index, Column { name, value, written_as }) in self.columns.iter().enumerate() {
            let Some((data_type, encoder)) = written_as else { return };
            let mut parts = stage.evaluate(value, scan, Target::Type(data_type), name);
            if index < self.keys {
                // Keys are compared by their bytes.
                parts.iter_mut().for_each(|(_, values)| *values = normalize_floats(&one_nan(values)));
            }
            evaluated.push((name, encoder, parts));
        }
        let mut columns = Vec::new();
        for (name, encoder, parts) in &evaluated {
            let mut places = vec![NOWHERE; stage.run.rows.len()];
            for (part, (rows, _)) in (0..).zip(parts) {
                (0..).zip(rows.iter()).for_each(|(place, row)| places[*row as usize] = (part, place));
            }
            columns.push((name, Vec::from_iter(parts.iter().map(|(_, values)| encoder.over(values))), places));
        }
        let (mut out, mut spans) = (Vec::with_capacity(stage.alive.len() * 32), Vec::with_capacity(stage.alive.len()));
        for row in stage.alive {
            let (start, mut key_end, mut has_null_key) = (out.len(), out.len(), false);
            for (index, (name, parts, places)) in columns.iter().enumerate() {
                let ((part, place), at) = (places[*row as usize], out.len());
                let Some(encode) = parts.get(part as usize) else { continue };
                if let Err(misfit) = encode(place as usize, &mut out) {
                    stage.run.leave(
                        *row,
                        stage.step,
                        Exit::bad(ErrorClass::Expression, format!("{name} does not fit: {misfit}")),
                    );
                }
                if index < self.keys {
                    (key_end, has_null_key) = (out.len(), has_null_key || out.get(at) == Some(&0));
                }
            }
            spans.push((start..key_end, key_end..out.len(), has_null_key));
        }
        let out = &*stage.run.arena.alloc(out);
        let all = spans.into_iter().map(|(key, values, has_null_key)| Projected {
            key: &out[key],
            values: &out[values],
            has_null_key,
        });
        stage.run.projected.extend(stage.alive.iter().copied().zip(all));
    }
}

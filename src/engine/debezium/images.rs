//! Tells whether an old row image may hold only the row's key.
//!
//! By default PostgreSQL logs no more of an old row. Debezium then fills each other column with null, with its
//! default, or with the zero of its type. Nothing in the event says that it has done so.

use arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use arrow::datatypes::DataType;
use weir_sql::Input;

use super::events::{self, Events};
use crate::codec::avro::default_column;
use crate::engine::effects::Metadata;
use crate::engine::errors::OutOfMemory;
use crate::engine::expr::event_field;
use crate::engine::step::StepContext;
use crate::schema::arrow_type::arrow_type;
use crate::schema::debezium::BEFORE;
use crate::schema::model::Schema;

/// The zeros that Debezium writes as text. `AA==` is that of a decimal in JSON with no schema.
const ZERO_TEXTS: [&str; 3] = ["", "{}", "AA=="];
const ZERO_STARTS: [&str; 3] = ["1970-01-01", "00:00:00", "00000000-0000-0000-0000-000000000000"];

/// How much of an image could have been filled in.
#[derive(Clone, Copy, Default)]
pub struct Fillers {
    /// Whether a column that the condition reads is null or absent.
    pub has_null_input: bool,
    pub has_filled_input: bool,
    /// Whether over half of the columns are fillers.
    pub is_mostly_filled: bool,
    /// Whether all columns but one are.
    pub is_key_only: bool,
}

impl Fillers {
    /// Returns whether a condition on the image of a delete may have judged fillers.
    pub fn may_mislead(self) -> bool {
        self.has_filled_input || self.is_mostly_filled
    }
}

/// Finds the fillers that matter to one step.
pub struct FillerFinder {
    /// The columns of the row that the step reads.
    inputs: Vec<String>,
    /// The columns that have a default, each with that as an array of one row.
    defaults: Vec<(String, ArrayRef)>,
}

/// Returns the paths of the row's columns among some inputs.
pub fn row_inputs<'a>(inputs: impl IntoIterator<Item = &'a Input>) -> impl Iterator<Item = &'a Vec<String>> {
    inputs.into_iter().filter_map(|input| match input {
        Input::Path(path) if Metadata::of(input).is_none() && event_field(path).is_none() => Some(path),
        _ => None,
    })
}

impl FillerFinder {
    pub fn new<'a>(schema: &Schema, inputs: impl Iterator<Item = &'a Input>) -> Self {
        let image = schema.fields(&schema.root).filter(|field| field.name == BEFORE);
        let defaults = image.flat_map(|image| schema.fields(&image.ty)).filter_map(|field| {
            let default = field.default.as_ref().filter(|default| !default.is_null())?;
            Some((
                field.name.clone(),
                default_column(schema, field.ty, &arrow_type(schema, field.ty).ok()?, Some(default))?,
            ))
        });
        let inputs = row_inputs(inputs).map(|path| path[0].clone());
        Self { inputs: inputs.collect(), defaults: defaults.collect() }
    }

    /// Returns the fillers in the old image of each of `rows`, at the row's index.
    pub fn find(&self, context: &mut StepContext, events: &Events, rows: &[u32]) -> Result<Vec<Fillers>, OutOfMemory> {
        let mut found = vec![Fillers::default(); context.exec.rows.len()];
        for (rows, images) in events::read(context, &events.before, rows)? {
            // MongoDB's images are text, and always whole.
            let Some(images) = images.as_struct_opt() else { continue };
            for (index, row) in rows.iter().enumerate() {
                let is_filler =
                    |name: &str, column: &ArrayRef| is_zero(column, index) || self.is_default(name, column, index);
                let inputs = || self.inputs.iter().map(|name| (name, images.column_by_name(name)));
                let columns = images.fields().iter().zip(images.columns());
                let real = columns.filter(|(field, column)| !is_filler(field.name(), column)).count();
                found[*row as usize] = Fillers {
                    has_null_input: inputs().any(|(_, column)| column.is_none_or(|column| is_null(column, index))),
                    has_filled_input: context.exec.row(*row).has_fillers
                        || inputs().any(|(name, column)| column.is_none_or(|column| is_filler(name, column))),
                    is_mostly_filled: 2 * real < images.num_columns(),
                    is_key_only: real <= 1,
                };
            }
        }
        Ok(found)
    }

    fn is_default(&self, name: &str, column: &ArrayRef, index: usize) -> bool {
        let mut defaults = self.defaults.iter().filter(|(own, _)| own == name);
        defaults.any(|(_, default)| {
            make_comparator(column, default, Default::default()).is_ok_and(|compare| compare(index, 0).is_eq())
        })
    }
}

fn is_null(column: &ArrayRef, index: usize) -> bool {
    column.data_type().is_null() || column.is_null(index)
}

fn is_zero(column: &ArrayRef, index: usize) -> bool {
    match column.data_type() {
        _ if is_null(column, index) => true,
        DataType::Boolean => !column.as_boolean().value(index),
        DataType::Utf8 => {
            let text = column.as_string::<i32>().value(index);
            ZERO_TEXTS.contains(&text) || ZERO_STARTS.iter().any(|start| text.starts_with(start))
        }
        DataType::Binary => column.as_binary::<i32>().value(index).iter().all(|byte| *byte == 0),
        DataType::List(_) => column.as_list::<i32>().value_length(index) == 0,
        DataType::Map(..) => column.as_map().value_length(index) == 0,
        DataType::Struct(_) => column.as_struct().columns().iter().all(|inner| is_zero(inner, index)),
        _ => has_zero_bytes(&column.slice(index, 1)),
    }
}

/// Returns whether the first value of an array of numbers or times is zero.
fn has_zero_bytes(array: &ArrayRef) -> bool {
    let data = array.to_data();
    let width = array.data_type().primitive_width().unwrap_or(0);
    data.buffers().iter().all(|buffer| buffer[data.offset() * width..][..width].iter().all(|byte| *byte == 0))
}

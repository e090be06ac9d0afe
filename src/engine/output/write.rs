//! Writes the values that have passed the steps.

use super::arrow;
use super::convert::{Conversion, TableReader};
use super::prefix::{Prefix, copy_to_view, relabel, replace_prefixes};
use crate::engine::context::ExecContext;
use crate::engine::errors::{OutOfMemory, Reason};
use crate::schema::SchemaRef;

pub enum Output {
    /// The values stay as the steps have left them.
    Unchanged,
    /// No value can be written.
    Reject(Reason),
    Values {
        conversion: Option<Conversion>,
        prefix: Prefix,
    },
    /// The values become rows of Arrow streams.
    Arrow(TableReader),
}

impl Output {
    /// Writes the selected values. `named` is the schema that they came with, if they name one.
    pub fn run(
        &self,
        context: &mut ExecContext,
        named: Option<SchemaRef>,
        selection: &mut Vec<u32>,
    ) -> Result<(), OutOfMemory> {
        let step = context.pipeline().output_step();
        match self {
            Self::Unchanged => match named.map(|named| copy_to_view(context, named)) {
                Some(Err(reason)) => context.reject_all(selection, step, &reason),
                _ => return Ok(()),
            },
            Self::Reject(reason) => context.reject_all(selection, step, reason),
            Self::Arrow(reader) => {
                for values in reader.read(context, selection)? {
                    arrow::pack(context, &values.rows, &values.array)?;
                }
            }
            Self::Values { conversion, prefix } => match (prefix.label(context), conversion) {
                (Err(reason), _) => context.reject_all(selection, step, &reason),
                (Ok(label), Some(conversion)) => {
                    conversion.run(context, selection, &label.prefix)?;
                    relabel(context, selection, &label);
                    conversion.validate(context, selection)?;
                }
                (Ok(label), None) => {
                    replace_prefixes(context, selection, &label.prefix);
                    relabel(context, selection, &label);
                }
            },
        }
        context.narrow(selection);
        Ok(())
    }
}

//! The work that a pipeline's options add to its steps: each row's timestamp, and the columns of a projection.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, TimeUnit, TimestampMillisecondType};

use crate::engine::errors::{ErrorClass, OutOfMemory, Reason};
use crate::engine::expr::{BoundExpr, Target};
use crate::engine::step::{PhysicalStep, StepContext};
use crate::framing::Part;
use crate::schema::arrow_type::UTC;

/// Gives each row the value of an expression as its timestamp.
pub struct SetTimestamp(pub BoundExpr);

impl SetTimestamp {
    pub fn data_type() -> DataType {
        DataType::Timestamp(TimeUnit::Millisecond, Some(UTC.into()))
    }
}

impl PhysicalStep for SetTimestamp {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        for (rows, times) in context.evaluate(&self.0, Target::Type(&Self::data_type()), "timestamp")? {
            for (row, time) in rows.iter().zip(times.as_primitive::<TimestampMillisecondType>()) {
                match time {
                    Some(time) => context.exec.rows[*row as usize].timestamp = time,
                    None => context.reject(*row, Reason::error(ErrorClass::Expression, "the timestamp is null")),
                }
            }
        }
        Ok(())
    }
}

/// Computes the columns of a projection. Each has its name, its expression and its type.
pub struct Project(pub Vec<(String, BoundExpr, DataType)>);

impl PhysicalStep for Project {
    fn execute(&self, context: &mut StepContext) -> Result<(), OutOfMemory> {
        let columns = self.0.iter().map(|(name, value, data_type)| (value, data_type, name.as_str()));
        let projected = context.evaluator().evaluate_all(columns)?;
        context.exec.projected.push(projected);
        let projection = context.exec.pipeline().options.projection.as_ref();
        if projection.is_some_and(|projection| projection.keeps_key && !projection.keeps_headers) {
            detach_keys(context);
        }
        Ok(())
    }
}

/// Keeps the selected keys readable for a caller that keeps no headers.
fn detach_keys(context: &mut StepContext) {
    let framing = context.exec.framing();
    for row in context.selection {
        let Some((key, headers)) = framing.detach_key(&context.exec.row(*row).record) else { continue };
        let spans = |bytes: &[u8]| vec![(*row, 0..bytes.len())];
        let (key_spans, header_spans) = (spans(&key), spans(&headers));
        context.exec.replace(Part::Key, key, key_spans);
        context.exec.replace_headers(headers, header_spans);
    }
}

//! The rows that stateful nodes give, as the engine reads them.

use std::sync::Arc;

use arrow::datatypes::Fields;

use crate::engine::config::{Environment, InputConfig, InputFormat, OutputConfig, OutputFormat, PipelineOptions};
use crate::engine::context::Scope;
use crate::engine::errors::{OnError, OutOfMemory, Reason};
use crate::engine::record::Row;
use crate::engine::step::StepConfig;
use crate::engine::{Chain, Client, Pipeline};
use crate::schema::model::Schema;
use crate::schema::{Format, identifier};
use crate::wire::record::Record;

/// Makes a chain of one pipeline, for records of a topic or the rows of a node.
pub fn chain(
    options: PipelineOptions,
    steps: &[StepConfig],
    topic: &str,
    environment: &Environment,
) -> Result<Chain, String> {
    let pipeline = Pipeline::new(options, steps, environment).map_err(|error| error.to_string())?;
    Ok(Chain::new(topic.into(), Client::Internal, vec![Arc::new(pipeline)], Vec::new()))
}

pub fn rows_input() -> InputConfig {
    InputConfig { formats: vec![InputFormat::Rows], ..InputConfig::default() }
}

/// Returns the schema of a node's rows. Its record is named after the node: `per-minute` gives `PerMinute`.
pub fn row_schema(node: &str, columns: &Fields) -> Result<Arc<Schema>, String> {
    let capitalised = |word: &str| word[..word.len().min(1)].to_ascii_uppercase() + word.get(1..).unwrap_or_default();
    let name: String = identifier(node).split('_').map(capitalised).collect();
    Ok(Schema::of_arrow(&name, columns)?.with_format(Format::Avro))
}

/// Writes encoded rows of some columns as JSON objects, for keys and dead letters.
pub struct JsonWriter(Chain);

impl JsonWriter {
    pub fn new(node: &str, columns: &Fields, environment: &Environment) -> Result<Self, String> {
        let output = OutputConfig { format: Some(OutputFormat::Json), ..OutputConfig::own("") };
        let options = PipelineOptions {
            row_schema: Some(row_schema(node, columns)?),
            ..PipelineOptions::new(node, rows_input(), output, OnError::Fail)
        };
        chain(options, &[], node, environment).map(Self)
    }

    /// Returns each row as JSON, or why it cannot be written so.
    pub fn write<'a>(
        &self,
        scope: Scope<'_, 'a>,
        encoded: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Vec<Result<&'a [u8], Reason>>, OutOfMemory> {
        let row = |datum| Row { record: Record { value: Some(datum), ..Record::default() }, ..Row::default() };
        let mut rows: Vec<_> = encoded.map(row).collect();
        let selection = (0..rows.len() as u32).collect();
        let mut counts = self.0.info.hidden_counts([rows.len()]);
        let output = self.0.run(scope, &mut rows, selection, &mut counts)?;
        let mut written: Vec<_> = rows.iter().map(|row| Ok(row.value())).collect();
        for rejection in output.rejections {
            written[rejection.row as usize] = Err(rejection.reason);
        }
        Ok(written)
    }
}

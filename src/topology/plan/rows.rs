//! The rows that stateful nodes give, as the engine reads them.

use std::sync::Arc;

use arrow::datatypes::Fields;

use crate::engine::config::{
    Environment, InputConfig, InputFormat, NamedExpr, OutputConfig, OutputFormat, PipelineOptions, Projection,
};
use crate::engine::context::Scope;
use crate::engine::errors::{OnError, OutOfMemory, Reason};
use crate::engine::record::Row;
use crate::engine::{self, Chain, Description};
use crate::operators::api::{ColumnEncoder, common_type};
use crate::schema::model::Schema;
use crate::schema::{Catalog, Format, identifier};
use crate::wire::record::Record;

pub fn describe(chain: &Chain, catalog: &dyn Catalog) -> Description {
    engine::describe(&chain.pipelines()[0], &chain.info.topic, catalog)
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

/// Computes the columns of a node's output from those of the rows that it emits.
pub struct ComputedColumns {
    pub chain: Chain,
    pub encoder: ColumnEncoder,
    pub columns: Fields,
}

impl ComputedColumns {
    pub fn new(
        node: &str,
        emitted: &Fields,
        computed: &[NamedExpr],
        catalog: &dyn Catalog,
        environment: &Environment,
    ) -> Result<Self, String> {
        let projecting = |types| {
            let options = PipelineOptions {
                row_schema: Some(row_schema(node, emitted)?),
                projection: Some(Projection { columns: computed.to_vec(), types, ..Projection::default() }),
                ..PipelineOptions::new(node, rows_input(), OutputConfig::own(""), OnError::Fail)
            };
            Chain::internal(options, &[], node, environment)
        };
        let description = describe(&projecting(None)?, catalog);
        if let Some((_, problem)) = description.problems.first() {
            return Err(format!("outside a call, an aggregate can read only keys and windows; {problem}"));
        }
        let column = |(index, named): (usize, &NamedExpr)| common_type([&description], index, &named.name, Ok);
        let columns: Fields = computed.iter().enumerate().map(column).collect::<Result<_, _>>()?;
        Ok(Self { chain: projecting(Some(columns.clone()))?, encoder: ColumnEncoder::new(&columns)?, columns })
    }
}

/// Writes encoded rows of some columns for keys and dead letters, as a rule as JSON objects.
pub struct RowWriter(pub Chain);

impl RowWriter {
    pub fn new(node: &str, columns: &Fields, environment: &Environment) -> Result<Self, String> {
        let output = OutputConfig { format: Some(OutputFormat::Json), ..OutputConfig::own("") };
        Self::with_output(node, row_schema(node, columns)?, output, environment)
    }

    pub fn with_output(
        node: &str,
        rows: Arc<Schema>,
        output: OutputConfig,
        environment: &Environment,
    ) -> Result<Self, String> {
        let options = PipelineOptions {
            row_schema: Some(rows),
            ..PipelineOptions::new(node, rows_input(), output, OnError::Fail)
        };
        Chain::internal(options, &[], node, environment).map(Self)
    }

    /// Returns each row as it is written, or why it cannot be.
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

//! What a pipeline is made from, beside its steps.

mod expression;
mod formats;
mod options;
mod table;

pub use expression::{NamedExpr, read_expression};
pub use formats::{
    Envelope, InputConfig, InputFormat, KeyFormat, OutputConfig, OutputFormat, REGISTER_MODES, Register, SchemaFile,
    SubjectNameStrategy, input_keys, output_keys,
};
pub use options::{Environment, PipelineOptions, Projection};
pub use table::TableSource;

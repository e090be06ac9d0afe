//! What a stateful operator implements, and what it works with.

mod effects;
mod encode;
mod operator;
pub mod outbox;
pub mod read;
mod task;
mod types;

pub use effects::{OperatorEffects, OperatorInput, OperatorOutput, Window};
pub use encode::{ColumnEncoder, EncodedKeys, NULL, PRESENT};
pub use operator::{Operator, OperatorKind, OutputColumns, ReadOperator, fingerprint_of};
pub use outbox::{Entry, Outbox};
pub use task::{
    Delay, EMITTED_AT_ONCE, Emitted, EmittedRow, InputBatch, LateEntry, MergeOutcome, OperatorTask, RowStatus, Selected,
};
pub use types::{StateTypes, common_type, key_type, nullable, stored_type};

//! What a stateful operator implements, and what it works with.

mod effects;
mod emitted;
mod encode;
mod operator;
pub mod outbox;
pub mod read;
mod task;
mod types;

pub use effects::{Emits, Keeps, OperatorEffects, OperatorInput, OperatorOutput, Window, Withdrawals};
pub use emitted::{EMITTED_AT_ONCE, Emitted, EmittedRow, Origin, RowStatus};
pub use encode::{ColumnEncoder, EncodedKeys, NULL, PRESENT};
pub use operator::{Bound, Feed, Operator, OperatorKind, OutputColumns, ReadOperator, Surroundings, fingerprint_of};
pub use outbox::{Entry, Outbox};
pub use task::{Delay, InputBatch, LateEntry, MergeOutcome, OperatorTask, Selected};
pub use types::{StateTypes, all_columns, common_type, key_type, key_types, nullable, stored_type};

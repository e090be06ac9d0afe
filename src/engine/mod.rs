//! The record engine: records go in; records and rejections come out.
//!
//! It does no I/O, and knows nothing of Produce, Fetch or topologies. A [`Chain`] runs rows through its pipelines. A
//! [`Pipeline`] sorts them by schema, and plans its steps once for each schema.
//!
//! Each folder imports only from those above it in this list:
//!
//! | Folder | Holds |
//! |---|---|
//! | `adapt` | Lossless casts, and conversion between schemas |
//! | `errors`, `record` | Rejections, `on_error`, dead letters and counts; rows |
//! | `effects`, `search` | What a step declares; finding a value in undecoded bytes |
//! | `config`, `context` | A pipeline's options; the state of one run |
//! | `input`, `expr` | Rows sorted by schema, and scanned; SQL expressions on Arrow columns |
//! | `hiding` | The checks that a hidden value is nowhere else in its record |
//! | `step`, `edit` | The `Step` trait and its planner; replacing fields of values, keys and headers |
//! | `debezium` | Steps on the rows inside change events |
//! | `output`, `plan` | The value's new schema and format; the plan for one schema |
//! | `table` | Filling a table, and decoding the values that a step finds there. It runs chains of its own |

pub mod adapt;
mod arrow_input;
mod chain;
pub mod config;
mod connect_input;
pub mod context;
mod debezium;
mod describe;
pub mod edit;
pub mod effects;
pub mod errors;
pub mod expr;
mod hiding;
mod input;
pub mod output;
mod oversized;
mod pipeline;
mod plan;
pub mod record;
mod search;
pub mod step;
pub mod table;

pub use chain::{Chain, Client};
pub use describe::{Description, OutputSchema, Reshaped, describe, describe_reshaped, input_schema};
pub use pipeline::Pipeline;
pub use plan::{RuleNotes, key_contract};

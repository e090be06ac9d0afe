//! The stateful operators of topologies. Each is a file or a folder with its config, its effects and its execution.

mod aggregate;
pub mod api;
mod dedup;
mod group_by;
mod join;
pub mod latest;
pub mod processor;
mod state;
pub mod table;
mod top;

use api::OperatorKind;

use crate::document::declare::{Keys, keys_of};

/// Every operator that a config can name, in the order in which `weir schema` lists them.
pub const BUILT_IN: &[OperatorKind] = &[group_by::KIND, join::KIND, top::KIND, dedup::KIND];

/// The config keys of the built-in operators.
pub const KEYS: Keys = keys_of!(BUILT_IN);

//! The stateful operators of topologies. Each is one file with its config, its effects, its plan and its execution.

mod accumulator;
pub mod api;
mod group_by;
mod join;
pub mod processor;
mod scalar;

use api::OperatorKind;

use crate::document::declare::{Keys, keys_of};

/// Every built-in operator, in the order in which `weir schema` lists them.
pub const BUILT_IN: &[OperatorKind] = &[group_by::KIND, join::KIND];

/// The config keys of the built-in operators.
pub const KEYS: Keys = keys_of!(BUILT_IN);

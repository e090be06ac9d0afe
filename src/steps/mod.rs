//! The built-in steps. Each is one file with its config, its effects, its plan and its execution.

mod common;
pub mod custom;
pub mod decrypt;
mod divert;
mod drop;
pub mod encrypt;
mod encrypt_per;
pub mod explode;
pub mod filter;
mod lookup;
pub mod mask;
mod rename;
mod require;
mod rules;
mod select;
mod select_headers;
mod set_headers;
pub mod validate;
mod with_columns;

pub use common::kind::{ReadContext, StepKind};

use crate::document::declare::{Keys, keys_of};

/// Every built-in step, in the order in which messages and `weir schema` list them.
pub const BUILT_IN: &[StepKind] = &[
    validate::KIND,
    require::KIND,
    filter::KIND,
    divert::KIND,
    with_columns::KIND,
    lookup::KIND,
    set_headers::KIND,
    select_headers::KIND,
    mask::KIND,
    encrypt::KIND,
    decrypt::KIND,
    select::KIND,
    drop::KIND,
    rename::KIND,
    explode::KIND,
    rules::KIND,
];

/// The config keys of the built-in steps.
pub const KEYS: Keys = keys_of!(BUILT_IN);

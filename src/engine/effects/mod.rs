//! What a step declares that it reads, writes, hides and drops, and the sets of columns in which it says so.

mod assignment;
mod columns;
mod declaration;
mod guard;
mod metadata;
pub mod paths;
mod rules;
mod targets;

pub use assignment::{Assignment, Derivation, row_column};
pub use columns::{Column, Columns, Overlap, Root};
pub use declaration::{Drops, Effects, Hiding, Method, Reads, Rename, TableLookup, Writes};
pub use guard::{Guard, RuleCopies};
pub use metadata::Metadata;
pub use paths::{HeaderPattern, MetadataPaths};
pub use rules::RuleEffects;
pub use targets::{NamedTargets, Targets};

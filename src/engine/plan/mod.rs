//! The plan of a pipeline for one schema: its passes over the values, and its output.

pub mod ambiguous;
mod cache;
mod key_rules;
mod pass;
mod physical;
mod planner;
mod rule_steps;
mod rules;

pub use cache::Plans;
pub use key_rules::key_contract;
pub use physical::Plan;
pub use planner::{plan_prelude, plan_without_value};
pub use rules::RuleNotes;

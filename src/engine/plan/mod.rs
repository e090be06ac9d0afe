//! The plan of a pipeline for one schema: its passes over the values, and its output.

pub mod ambiguous;
mod cache;
mod pass;
mod physical;
mod planner;
mod rule_steps;
mod rules;

pub use cache::Plans;
pub use physical::Plan;
pub use planner::plan_without_value;
pub use rule_steps::key_refusal;
pub use rules::RuleNotes;

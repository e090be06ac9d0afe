//! The [`Step`] trait, and what a step plans and runs with.

mod assign;
mod context;
mod derived;
mod kernel;
mod kernel_step;
mod panics;
mod physical;
mod planner;
mod track;
mod traits;

pub use assign::{NewValue, check_cast, write_column};
pub use context::StepContext;
pub use derived::DerivedSchema;
pub use kernel::{CheckedOutput, DeclaredOutput, KernelError, KernelOutput, call_kernel};
pub use panics::catch_panic;
pub use physical::{PhysicalStep, StepPlan};
pub use planner::{ColumnNotes, PassState, StepPlanner};
pub use traits::{Step, StepConfig};

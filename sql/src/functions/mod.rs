//! The functions that weir adds to DataFusion's: other dialects' names, JSON in a string, and calls with lambdas.

mod buckets;
mod calendar;
mod digests;
mod json;
mod json_text;
mod kernels;
mod lambda_calls;
mod operators;
mod overloads;
mod regexps;
mod rewrite;
mod shorthands;
mod template;

pub use json::{compare_by_value, reads_json};
pub use json_text::{Step, parse_path};
pub use kernels::{check_constant, kernels};
pub use lambda_calls::{LAMBDA_FUNCTIONS, mark_lambdas};
pub use overloads::Overloads;
pub use rewrite::rewrite;
pub use shorthands::SHORTHANDS;

//! Runs steps on the rows inside Debezium's change events.
//!
//! A step that has expressions is planned once for each row image, and runs on the events that have that image. Other
//! steps are planned once, with each of their paths in both images.

mod copies;
mod events;
mod filter;
mod images;
mod key_image;
mod key_shape;
mod plan;

pub use plan::{Reach, plan_check, plan_step, refusal};

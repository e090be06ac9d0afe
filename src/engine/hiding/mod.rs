//! Checks that a value which a step hides is nowhere else in its record.
//!
//! A [`Tracker`] follows each step that hides values. It keeps only those that the key or a header may hold, which is
//! mostly none. `leaks` judges those once no later step can change the record.

pub mod ciphertext;
mod find;
mod guards;
pub mod leaks;
mod tracker;

pub use guards::Guards;
pub use tracker::Tracker;

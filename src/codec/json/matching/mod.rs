//! Matches the keys of a datum against the selectors' paths and tags.
//!
//! `selector` has the rules, and `automaton` caches them as tables.

pub mod automaton;
pub mod bind;
pub mod evidence;
pub mod finding;
mod keys;
pub mod location;
mod selector;
pub mod unfold;

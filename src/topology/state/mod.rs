//! A slot's state, and the formats in which it is stored.

pub mod barrier;
pub mod changelog;
pub mod position;
pub mod snapshot;
pub mod watermark;

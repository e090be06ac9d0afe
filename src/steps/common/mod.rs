//! What several steps share.

pub mod cipher;
pub mod condition;
pub mod kind;
pub mod read;

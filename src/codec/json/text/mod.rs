//! JSON's grammar, which needs no schema, and the errors of the codec.

pub mod error;
pub mod flaws;
pub mod sniff;
pub mod syntax;

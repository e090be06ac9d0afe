//! What steps compute, whatever the format of the record.

mod cipher;
mod conform;
mod fit;
mod mask;
mod rows;
pub mod search;

pub use cipher::{Decrypt, Encrypt};
pub use conform::SchemaAdapter;
pub use fit::fit;
pub use mask::Mask;
pub use rows::by_rows;

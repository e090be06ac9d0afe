//! Records as the engine takes and gives them.

mod key_kind;
mod owned;
mod projected;
mod row;

pub use key_kind::KeyKind;
pub use owned::OwnedRecord;
pub use projected::Projected;
pub use row::Row;

//! The structures that several operators keep in the store.

mod bag;
mod record;
mod scalar;
mod sort_key;
mod timers;
mod windows;

pub use bag::{Bag, Cursor};
pub use record::{KeptRecord, KeptRow};
pub use scalar::{Argument, Scalar, ScalarKind};
pub use sort_key::{Direction, order_type, write_sort_key};
pub use timers::Timers;
pub use windows::{WINDOW_COLUMNS, WINDOW_END_LEN, Windows, window_fields, window_keys, write_edges};

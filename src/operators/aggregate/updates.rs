//! The results of groups, and the changes to them that are yet to be emitted.

use std::collections::BTreeMap;

use crate::operators::api::{Emitted, EmittedRow, RowStatus};

/// The groups that have changed since the last commit, by their keys in the store. Each has the result that it had
/// then, if it had one and that may be needed.
pub type Updates = BTreeMap<Vec<u8>, Option<ResultRow>>;

/// A group's keys and window, which are also its record's key, and then its results.
pub struct ResultRow {
    pub bytes: Vec<u8>,
    pub key_len: usize,
    pub time: i64,
    pub status: RowStatus,
}

impl ResultRow {
    pub fn emit(self, withdraws: bool, out: &mut Emitted) {
        let value = out.append(&[&self.bytes]);
        let key = value.start..value.start + self.key_len;
        out.rows.push(EmittedRow { status: self.status, withdraws, ..EmittedRow::new(Some(key), value, self.time) });
    }

    /// Emits the change from a group's `old` result to its `new` one. A result that is only replaced under its record
    /// key is withdrawn only if something `needs_old_rows`.
    pub fn emit_change(old: Option<Self>, new: Option<Self>, needs_old_rows: bool, out: &mut Emitted) {
        if let Some(old) = old {
            let is_replaced = new.as_ref().is_some_and(|new| new.bytes.starts_with(&old.bytes[..old.key_len]));
            if needs_old_rows || !is_replaced {
                old.emit(true, out);
            }
        }
        if let Some(new) = new {
            new.emit(false, out);
        }
    }
}

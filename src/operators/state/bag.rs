//! A multiset of rows under one key.
//!
//! Most keys have one row, and one read finds it. The key's value is the number of rows, and then the newest row behind
//! the number of its copies. Each other row is under the key and the row's digest, behind the number of its copies.

use std::ops::ControlFlow;

use xxhash_rust::xxh3::xxh3_128;

use crate::store::Store;
use crate::store::encoding::{CorruptState, Reader};
use crate::wire::varint;

/// The bag under a key, which must not be the start of another bag's key.
#[derive(Clone, Copy)]
pub struct Bag<'k>(pub &'k [u8]);

/// The key of the next row of an interrupted visit.
pub type Cursor = Option<Vec<u8>>;

struct Head<'a> {
    rows: i64,
    copies: i64,
    newest: &'a [u8],
}

impl<'a> Head<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self, CorruptState> {
        let mut reader = Reader(bytes);
        Ok(Self { rows: reader.long()?, copies: reader.long()?, newest: reader.0 })
    }

    fn encoded(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.newest.len() + 4);
        varint::write(&mut out, self.rows);
        varint::write(&mut out, self.copies);
        out.extend_from_slice(self.newest);
        out
    }
}

impl Bag<'_> {
    pub fn len(self, store: &Store) -> Result<i64, CorruptState> {
        store.get(self.0).map_or(Ok(0), |head| Ok(Head::read(&head)?.rows))
    }

    /// Returns the row that was added last or, if that is gone, any other.
    pub fn newest(self, store: &Store) -> Result<Option<Vec<u8>>, CorruptState> {
        store.get(self.0).map(|head| Ok(Head::read(&head)?.newest.to_vec())).transpose()
    }

    pub fn add(self, store: &mut Store, row: &[u8]) -> Result<(), CorruptState> {
        let mut head = Head { rows: 1, copies: 1, newest: row };
        if let Some(stored) = store.get(self.0).map(|stored| stored.into_owned()) {
            let old = Head::read(&stored)?;
            head.rows += old.rows;
            if old.newest == row {
                head.copies += old.copies;
            } else {
                self.change_older(store, old.newest, old.copies)?;
            }
        }
        store.put(self.0, Some(&head.encoded()));
        Ok(())
    }

    /// Removes one copy of a row, if it has one.
    pub fn remove(self, store: &mut Store, row: &[u8]) -> Result<(), CorruptState> {
        let Some(stored) = store.get(self.0).map(|stored| stored.into_owned()) else { return Ok(()) };
        let mut head = Head::read(&stored)?;
        if head.newest == row {
            head.copies -= 1;
        } else if !self.change_older(store, row, -1)? {
            return Ok(());
        }
        head.rows -= 1;
        if head.rows == 0 {
            store.put(self.0, None);
        } else if head.copies > 0 {
            store.put(self.0, Some(&head.encoded()));
        } else {
            let older = store.with_prefix(self.0).nth(1).map(|(key, value)| (key.into_owned(), value.into_owned()));
            let (key, value) = older.ok_or(CorruptState)?;
            let mut reader = Reader(&value);
            store.put(self.0, Some(&Head { rows: head.rows, copies: reader.long()?, newest: reader.0 }.encoded()));
            store.put(&key, None);
        }
        Ok(())
    }

    /// Changes the number of copies of a row that is not the newest. Returns false if it has too few.
    fn change_older(self, store: &mut Store, row: &[u8], change: i64) -> Result<bool, CorruptState> {
        let key = [self.0, &xxh3_128(row).to_be_bytes()].concat();
        let copies = store.get(&key).map_or(Ok(0), |value| Reader(&value).long())? + change;
        let mut value = Vec::with_capacity(row.len() + 1);
        varint::write(&mut value, copies);
        value.extend_from_slice(row);
        store.put(&key, (copies > 0).then_some(&value));
        Ok(copies >= 0)
    }

    /// Calls `visit` with each row from the `cursor` on, and the number of its copies. Returns whether the bag has any
    /// row. If `visit` breaks, the cursor is left at the next row, and else it is emptied.
    pub fn visit(
        self,
        store: &Store,
        cursor: &mut Cursor,
        mut visit: impl FnMut(&[u8], i64) -> Result<ControlFlow<()>, CorruptState>,
    ) -> Result<bool, CorruptState> {
        let mut flow = ControlFlow::Continue(());
        let first = match cursor.take() {
            Some(next) => next,
            None => {
                let Some(stored) = store.get(self.0) else { return Ok(false) };
                let head = Head::read(&stored)?;
                flow = visit(head.newest, head.copies)?;
                if head.rows == head.copies {
                    return Ok(true);
                }
                [self.0, &[0]].concat()
            }
        };
        for (key, value) in store.with_prefix_from(self.0, &first) {
            if flow.is_break() {
                *cursor = Some(key.into_owned());
                break;
            }
            let mut reader = Reader(&value);
            let copies = reader.long()?;
            flow = visit(reader.0, copies)?;
        }
        Ok(true)
    }
}

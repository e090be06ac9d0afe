//! Tracks how each value was read, which shows the values that are safe to quote in a message.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use toml::Spanned;
use toml::de::DeValue;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// The value's key is one that weir has.
    Known,
    /// The value's key is a near miss of this one.
    TypoOf(&'static str),
    /// The value is one of a fixed set of words.
    Choice,
    /// The value's key is one that weir has, and takes several values.
    Several,
}

#[derive(Default)]
pub struct Usage {
    read_keys: RefCell<HashSet<&'static str>>,
    /// The uses of each value, by its address, as TOML gives nested values the same span.
    values: RefCell<HashMap<usize, Vec<Use>>>,
}

fn address(value: &Spanned<DeValue>) -> usize {
    std::ptr::from_ref(value).addr()
}

impl Usage {
    pub fn note_key(&self, key: &'static str) {
        self.read_keys.borrow_mut().insert(key);
    }

    pub fn note_value(&self, value: &Spanned<DeValue>, how: Use) {
        self.values.borrow_mut().entry(address(value)).or_default().push(how);
    }

    pub fn uses(&self, value: &Spanned<DeValue>) -> Vec<Use> {
        self.values.borrow().get(&address(value)).cloned().unwrap_or_default()
    }

    /// Returns the keys that were looked up in any table.
    pub fn read_keys(&self) -> Vec<&'static str> {
        self.read_keys.borrow().iter().copied().collect()
    }
}

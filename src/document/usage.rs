//! What the reader has made of each value, which tells the values that are safe to quote in a message.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use toml::Spanned;
use toml::de::DeValue;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// The value's key is one that weir has.
    Known,
    /// The value's key is a near miss of this one.
    StandsFor(&'static str),
    /// The value is one of a fixed set of words.
    Choice,
}

#[derive(Default)]
pub struct Usage {
    asked_keys: RefCell<HashSet<&'static str>>,
    /// By address, as TOML gives nested values the same span.
    values: RefCell<HashMap<usize, Vec<Use>>>,
}

fn address(value: &Spanned<DeValue>) -> usize {
    std::ptr::from_ref(value).addr()
}

impl Usage {
    pub fn of_key(&self, key: &'static str) {
        self.asked_keys.borrow_mut().insert(key);
    }

    pub fn of_value(&self, value: &Spanned<DeValue>, how: Use) {
        self.values.borrow_mut().entry(address(value)).or_default().push(how);
    }

    pub fn uses(&self, value: &Spanned<DeValue>) -> Vec<Use> {
        self.values.borrow().get(&address(value)).cloned().unwrap_or_default()
    }

    /// The keys that any table was asked for.
    pub fn asked_keys(&self) -> Vec<&'static str> {
        self.asked_keys.borrow().iter().copied().collect()
    }
}

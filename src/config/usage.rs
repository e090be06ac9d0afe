//! What the code that reads a config has asked of each table and value.
//!
//! That tells which values are safe to quote in a message, and what the JSON Schema must allow.

use std::cell::RefCell;
use std::collections::HashMap;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Use {
    Asks(&'static str),
    Requires(&'static str),
    /// The value's key is one that weir has.
    Known,
    /// The value's key is a near miss of this one.
    StandsFor(&'static str),
    Text,
    Scalar,
    Boolean,
    Count,
    Choice(Vec<String>),
    /// One value or a list of them.
    Many,
    Table,
    /// A table whose keys the user chooses.
    Named,
    /// Those keys may have dots.
    Dotted,
}

/// By address, as TOML gives nested values the same span.
#[derive(Default)]
pub struct Usage {
    tables: RefCell<HashMap<usize, Vec<Use>>>,
    values: RefCell<HashMap<usize, Vec<Use>>>,
}

fn address<T>(part: &T) -> usize {
    std::ptr::from_ref(part).addr()
}

impl Usage {
    pub fn of_table(&self, table: &DeTable, how: Use) {
        self.tables.borrow_mut().entry(address(table)).or_default().push(how);
    }

    pub fn of_value(&self, value: &Spanned<DeValue>, how: Use) {
        self.values.borrow_mut().entry(address(value)).or_default().push(how);
    }

    pub fn uses(&self, value: &Spanned<DeValue>) -> Vec<Use> {
        self.values.borrow().get(&address(value)).cloned().unwrap_or_default()
    }

    /// The keys that any table was asked for.
    pub fn asked_keys(&self) -> Vec<&'static str> {
        let key = |how: &Use| if let Use::Asks(key) = how { Some(*key) } else { None };
        self.tables.borrow().values().flatten().filter_map(key).collect()
    }

    /// For tables that hold no arrays.
    pub fn by_path(&self, table: &DeTable) -> Vec<(Vec<String>, Use)> {
        let own = self.tables.borrow().get(&address(table)).cloned().unwrap_or_default();
        let mut found: Vec<_> = own.into_iter().map(|how| (Vec::new(), how)).collect();
        for (key, value) in table {
            let own = self.uses(value).into_iter().map(|how| (Vec::new(), how));
            let inner = value.get_ref().as_table().into_iter().flat_map(|inner| self.by_path(inner));
            found.extend(own.chain(inner).map(|(rest, how)| ([vec![key.get_ref().to_string()], rest].concat(), how)));
        }
        found
    }
}

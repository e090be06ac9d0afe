//! Declarations of config keys: each key's name, type, default and description, in one place.
//!
//! The reader takes names and defaults from them, and `weir schema` is derived from them.

/// A key of a config table.
#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    /// The key's doc comment, as Markdown.
    pub doc: &'static str,
    pub kind: Kind,
    pub presence: Presence,
}

/// Whether a key must be written. Values are written in TOML.
#[derive(Clone, Copy)]
pub enum Presence {
    Optional,
    /// The value that an absent key has.
    Default(&'static str),
    /// The key is required. The value is an example for the message about its absence.
    Required(&'static str),
    /// Only some settings require the key. The value is an example, as for `Required`.
    RequiredAtTimes(&'static str),
}

/// The type of a key's value.
#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    /// A string, a number or a boolean. Sizes and durations are of this kind.
    Scalar,
    Boolean,
    Count,
    Choice(&'static dyn Choices),
    /// One value, or a list of them.
    List(&'static Kind),
    Table(&'static Keys),
    /// A table whose keys the user chooses.
    Map(&'static Kind),
    /// A table whose keys the user chooses, and which may have dots.
    DottedMap(&'static Kind),
    Either(&'static [Kind]),
    /// Any value, which a program's own step or processor deserializes.
    Any,
}

/// The keys of one table.
pub struct Keys {
    pub own: &'static [Key],
    /// The keys that it shares with other tables. This table requires none of them.
    pub included: &'static [&'static Keys],
}

/// The words that a key accepts.
pub trait Choices {
    fn names(&self) -> Vec<&'static str>;
}

impl<T, const N: usize> Choices for [(&'static str, T); N] {
    fn names(&self) -> Vec<&'static str> {
        self.iter().map(|(name, _)| *name).collect()
    }
}

impl Keys {
    pub fn all(&self) -> Vec<&'static Key> {
        self.own.iter().chain(self.included.iter().flat_map(|keys| keys.all())).collect()
    }
}

impl Kind {
    /// Returns the keys of the table that a value of this kind is, or holds.
    pub fn keys(self) -> Option<&'static Keys> {
        match self {
            Self::Table(keys) => Some(keys),
            Self::List(inner) | Self::Map(inner) | Self::DottedMap(inner) => inner.keys(),
            Self::Either(kinds) => kinds.iter().find_map(|kind| kind.keys()),
            Self::Text | Self::Scalar | Self::Boolean | Self::Count | Self::Choice(_) | Self::Any => None,
        }
    }
}

/// Returns the TOML name of a key whose Rust name may be a raw identifier, as `r#type` is.
pub const fn without_raw_prefix(identifier: &'static str) -> &'static str {
    if matches!(identifier.as_bytes(), [b'r', b'#', ..]) { identifier.split_at(2).1 } else { identifier }
}

/// Declares a table as a module, with a constant for each key, `KEYS` for all of them and `TABLE` for its kind.
///
/// A key does not compile without a doc comment. `mod a + b` also takes the keys of the module `b`.
macro_rules! declare_table {
    ($visibility:vis mod $module:ident $(+ $included:ident)* {
        $($(#[doc = $doc:literal])+ $name:ident: $kind:expr $(=> $presence:ident($value:tt))?,)*
    }) => {
        #[allow(non_upper_case_globals, unused_imports, dead_code)]
        $visibility mod $module {
            use super::*;
            use $crate::document::declare::{self, Kind::*, Presence::*};

            $(
                $(#[doc = $doc])+
                pub const $name: declare::Key = declare::Key {
                    name: declare::without_raw_prefix(stringify!($name)),
                    doc: concat!($($doc),+),
                    kind: $kind,
                    presence: [$($presence(stringify!($value)),)? Optional][0],
                };
            )*

            pub const KEYS: declare::Keys = declare::Keys { own: &[$($name),*], included: &[$(&$included::KEYS),*] };
            pub const TABLE: declare::Kind = Table(&KEYS);
        }
    };
}

/// Makes the [`Keys`] of a constant slice of items that each have a `key`.
macro_rules! keys_of {
    ($items:ident) => {{
        const OWN: [$crate::document::declare::Key; $items.len()] = {
            let mut keys = [$items[0].key; $items.len()];
            let mut index = 0;
            while index < keys.len() {
                keys[index] = $items[index].key;
                index += 1;
            }
            keys
        };
        $crate::document::declare::Keys { own: &OWN, included: &[] }
    }};
}

pub(crate) use {declare_table, keys_of};

//! The steps `encrypt` and `decrypt`.

use std::sync::Arc;

use super::Action;
use super::metadata_paths::{self, MetadataPaths};
use super::step::{column_keys, hiding_keys};
use crate::document::declare::declare_table;
use crate::document::{Item, Table};
use crate::kms::config::KeyConfig;
use crate::path::Pattern;

declare_table! {
    mod cipher_keys {
        /// The name of a [keys.NAME] table.
        key: Text => Required("cards"),
    }
}

declare_table! {
    pub(super) mod encrypt_keys + cipher_keys + hiding_keys {}
}

declare_table! {
    pub(super) mod decrypt_keys + cipher_keys + column_keys {
        /// Passes values that are no ciphertext, for a topic whose older records are in the clear.
        allow_plaintext: Boolean => Default(false),
        /// Also decrypts for a client whose principal is unknown.
        allow_anonymous: Boolean => Default(false),
    }
}

#[derive(Debug, Clone)]
pub struct CipherConfig {
    pub way: CipherWay,
    pub columns: Vec<Pattern>,
    pub tags: Vec<String>,
    pub optional: bool,
    /// What it works on in the key and headers. `columns` and `tags` are about the value alone.
    pub metadata: MetadataPaths,
    /// Empty for `decrypt`.
    pub allow_clear: MetadataPaths,
    /// Only a name, until `keys::attach` has found it.
    pub key: Arc<KeyConfig>,
    pub(super) key_offset: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CipherWay {
    Encrypt,
    Decrypt { allows_plaintext: bool, allows_anonymous: bool },
}

impl CipherWay {
    pub fn verb(self) -> &'static str {
        if self == Self::Encrypt { "encrypt" } else { "decrypt" }
    }
}

pub(super) fn encrypt(item: Item) -> Option<Action> {
    read(&item.table()?, CipherWay::Encrypt)
}

pub(super) fn decrypt(item: Item) -> Option<Action> {
    let table = item.table()?;
    let (allows_plaintext, allows_anonymous) =
        (table.flag(decrypt_keys::allow_plaintext), table.flag(decrypt_keys::allow_anonymous));
    read(&table, CipherWay::Decrypt { allows_plaintext, allows_anonymous })
}

fn read(table: &Table, way: CipherWay) -> Option<Action> {
    let columns = table.get(column_keys::columns).map_or(Some(Default::default()), metadata_paths::columns);
    let allow_clear = match way {
        CipherWay::Encrypt => metadata_paths::allow_clear(table.get(hiding_keys::allow_clear)),
        CipherWay::Decrypt { .. } => MetadataPaths::default(),
    };
    let (tags, optional) =
        (table.get(column_keys::tags).map_or(Some(Vec::new()), Item::texts), table.flag(column_keys::optional));
    let key = table.require(cipher_keys::key);
    if !table.has(column_keys::columns) && !table.has(column_keys::tags) {
        return table.problem(format!("this step {}s nothing", way.verb()), "give it columns or tags");
    }
    let (key_offset, key) = (key?.offset(), Arc::new(KeyConfig { name: key?.text()?, ..KeyConfig::default() }));
    let (columns, metadata) = columns?;
    Some(Action::Cipher(CipherConfig { way, columns, tags: tags?, optional, metadata, allow_clear, key, key_offset }))
}

//! The steps `encrypt` and `decrypt`.

use std::sync::Arc;

use super::document::{Item, Table};
use super::keys::KeyConfig;
use super::step::pattern;
use super::{Action, Pattern};

#[derive(Debug, Clone)]
pub struct CipherConfig {
    pub way: CipherWay,
    pub columns: Vec<Pattern>,
    pub tags: Vec<String>,
    pub optional: bool,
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
    let (allows_plaintext, allows_anonymous) = (table.flag("allow_plaintext"), table.flag("allow_anonymous"));
    read(&table, CipherWay::Decrypt { allows_plaintext, allows_anonymous })
}

fn read(table: &Table, way: CipherWay) -> Option<Action> {
    let columns = table.get("columns").map_or(Some(Vec::new()), |item| item.list(pattern));
    let (tags, optional) = (table.get("tags").map_or(Some(Vec::new()), Item::texts), table.flag("optional"));
    let key = table.require("key", "\"cards\"");
    if !table.has("columns") && !table.has("tags") {
        return table.problem(format!("this step {}s nothing", way.verb()), "give it columns or tags");
    }
    let (key_offset, key) = (key?.offset(), Arc::new(KeyConfig { name: key?.text()?, ..KeyConfig::default() }));
    Some(Action::Cipher(CipherConfig { way, columns: columns?, tags: tags?, optional, key, key_offset }))
}

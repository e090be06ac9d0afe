//! The `[keys.NAME]` tables of the config.

use std::sync::Arc;

use super::aws::{self, aws_kms_keys};
pub use super::key_bytes::KeyBytes;
use super::service::{KeyService, ServiceConfig};
use super::vault::{self, vault_keys};
use crate::document::declare::{Key, declare_table};
use crate::document::values::file_text;
use crate::document::{Item, NAME_RULE, Table, is_name};

const HOW_TO_MAKE: &str = "make one with `openssl rand -base64 32`";

declare_table! {
    pub mod key_keys {
        /// Files that each hold 32 random bytes in base64 or hex. The first encrypts, and all decrypt.
        files: List(&Text),
        /// The keys themselves, in place of `files`, as in "${CARD_KEY}".
        secrets: List(&Text),
        /// A key of Vault's transit engine. Beside it, `files` and `secrets` only decrypt.
        vault: vault_keys::TABLE,
        /// A key of AWS KMS. Beside it, `files` and `secrets` only decrypt.
        aws_kms: aws_kms_keys::TABLE,
        /// The compacted topic for the data keys of `encrypt` with `per`. By default `<namespace>-keys-NAME`.
        topic: Text,
    }
}

type ReadService = fn(&Table) -> Option<Arc<dyn ServiceConfig>>;

/// The key services, each with the config key that selects it and the reader of the table under that key.
const SERVICES: &[(Key, ReadService)] = &[(key_keys::vault, vault::read_config), (key_keys::aws_kms, aws::read_config)];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct KeyConfig {
    pub name: String,
    /// The keys from `files` or `secrets`. All of them decrypt. The first encrypts, unless there is a key service.
    pub versions: Vec<KeyBytes>,
    /// The key service, if the table names one.
    pub service: Option<Arc<dyn ServiceConfig>>,
    /// The topic of people's data keys, unless the run keeps nothing.
    pub topic: Option<String>,
}

impl KeyConfig {
    /// Returns whether `other` may open what this key encrypts, or has the same key topic.
    pub fn may_be_same_as(&self, other: &Self) -> bool {
        self.versions.iter().any(|version| other.versions.contains(version))
            || self.service.as_deref().zip(other.service.as_deref()).is_some_and(|(own, it)| own.may_share_key(it))
            || self.topic.is_some() && self.topic == other.topic
    }

    pub(super) fn service_client(&self) -> Option<Box<dyn KeyService>> {
        self.service.as_ref().map(|service| service.client())
    }
}

/// Reads one `[keys.NAME]` table. It returns a key even if it notes problems, so that steps can still name that.
pub fn read(name: &str, item: Item, namespace: &str) -> KeyConfig {
    let mut config = KeyConfig { name: name.to_owned(), ..KeyConfig::default() };
    let Some(table) = item.table() else { return config };
    if !is_name(name) {
        table.problem::<()>(format!("`{name}` is not a valid name for a key"), NAME_RULE);
    }
    config.versions = read_versions(name, &table).unwrap_or_default();
    config.service = read_service(&table);
    let topic = table.get(key_keys::topic).and_then(Item::name);
    config.topic = Some(topic.unwrap_or_else(|| format!("{namespace}-keys-{name}")));
    config
}

fn read_versions(name: &str, table: &Table) -> Option<Vec<KeyBytes>> {
    match (table.get(key_keys::files), table.get(key_keys::secrets)) {
        (Some(files), None) => files.list(|file| read_key_file(table, file)),
        (None, Some(secrets)) => secrets.list(|secret| parse_key(secret, &secret.text()?, "the secret")),
        (None, None) if SERVICES.iter().any(|(key, _)| table.has(*key)) => None,
        (None, None) => {
            table.problem(format!("the key `{name}` has no source"), "give it files, secrets, vault or aws_kms")
        }
        (Some(_), Some(secrets)) => secrets.problem(
            "with both files and secrets, there is no telling which comes first".to_owned(),
            "list all under secrets, and a file as \"${file:PATH}\"",
        ),
    }
}

fn read_service(table: &Table) -> Option<Arc<dyn ServiceConfig>> {
    match Vec::from_iter(SERVICES.iter().filter_map(|(key, read)| Some((table.get(*key)?, read))))[..] {
        [] => None,
        [(item, read)] => read(&item.table()?),
        _ => table.problem("the key has several key services".to_owned(), "give each a [keys.NAME] of its own"),
    }
}

fn parse_key(item: Item, text: &str, what: &str) -> Option<KeyBytes> {
    KeyBytes::parse(text).or_else(|| item.problem(format!("{what} is not 32 bytes in base64 or hex"), HOW_TO_MAKE))
}

fn read_key_file(table: &Table, item: Item) -> Option<KeyBytes> {
    let name = item.text()?;
    // The message of `file_text` would print it.
    if KeyBytes::parse(&name).is_some() && !table.folder().join(&name).exists() {
        return item.problem("this is a key, and not the path of a file".to_owned(), "list it under secrets");
    }
    parse_key(item, &file_text(table, item)?, &format!("the content of {name}"))
}

//! `[keys.NAME]`.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use reqwest::Url;

use crate::document::declare::declare_table;
use crate::document::values::{Secret, duration, url};
use crate::document::{Item, NAME_RULE, Table, is_name};
use crate::tls::TlsConfig;

const HOW_TO_MAKE: &str = "make one with `openssl rand -base64 32`";

declare_table! {
    pub mod key_keys {
        /// Files that each hold 32 random bytes in base64 or hex. The first encrypts, and all decrypt.
        files: List(&Text),
        /// The keys themselves, in place of `files`, as in "${CARD_KEY}".
        secrets: List(&Text),
        /// A key of Vault's transit engine. Beside it, `files` and `secrets` only decrypt.
        vault: vault_keys::TABLE,
    }
}

declare_table! {
    mod vault_keys {
        /// The Vault server.
        url: Text => Required("https://vault.example.com:8200"),
        /// The name of the transit key.
        key: Text => Required("cards"),
        /// Where the transit engine is mounted.
        mount: Text => Default("transit"),
        /// The Vault namespace.
        namespace: Text,
        /// How long one request may take.
        timeout: Scalar => Default("5s"),
        /// The longest that a data key is used without asking Vault again.
        cache_time: Scalar => Default("1h"),
        /// The Vault token.
        token: Text,
        /// A file that holds the token, in place of `token`. weir reloads when it changes.
        token_file: Text,
        /// Certificates for an https URL.
        tls: crate::tls::tls_keys::TABLE,
    }
}

/// 256 bits that `Debug` does not show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyBytes(pub [u8; 32]);

impl std::fmt::Debug for KeyBytes {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("<secret>")
    }
}

impl KeyBytes {
    /// From base64 or hex. Raw bytes are not taken, as a password of that length would pass for them.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let sized = |bytes: Vec<u8>| bytes.try_into().ok().map(Self);
        hex::decode(text).ok().and_then(sized).or_else(|| sized(STANDARD_PAD_INDIFFERENT.decode(text).ok()?))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct KeyConfig {
    pub name: String,
    /// All of them decrypt. The first encrypts, unless there is a `vault`.
    pub versions: Vec<KeyBytes>,
    pub vault: Option<VaultConfig>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct VaultConfig {
    pub url: Url,
    pub mount: String,
    pub key: String,
    pub namespace: Option<String>,
    pub token: Secret,
    pub tls: TlsConfig,
    /// Of one request.
    pub timeout: Duration,
    /// How long a data key is used without asking again.
    pub cache_time: Duration,
}

/// Whatever is wrong is noted, and leaves a key that steps can still name.
pub fn read(name: &str, item: Item) -> KeyConfig {
    let named = KeyConfig { name: name.to_owned(), ..KeyConfig::default() };
    let Some(table) = item.table() else { return named };
    if !is_name(name) {
        table.problem::<()>(format!("`{name}` is not a valid name for a key"), NAME_RULE);
    }
    let versions = match (table.get(key_keys::files), table.get(key_keys::secrets)) {
        (Some(files), None) => files.list(|file| key_file(&table, file)),
        (None, Some(secrets)) => secrets.list(|secret| key(secret, &secret.text()?, "the secret")),
        (None, None) if table.has(key_keys::vault) => None,
        (None, None) => table.problem(format!("the key `{name}` has no source"), "give it files, secrets or vault"),
        (Some(_), Some(secrets)) => secrets.problem(
            "with both files and secrets, there is no telling which comes first".to_owned(),
            "list all under secrets, and a file as \"${file:PATH}\"",
        ),
    };
    let vault = table.get(key_keys::vault).and_then(|item| vault(&item.table()?));
    KeyConfig { versions: versions.unwrap_or_default(), vault, ..named }
}

fn key(item: Item, text: &str, what: &str) -> Option<KeyBytes> {
    KeyBytes::parse(text).or_else(|| item.problem(format!("{what} is not 32 bytes in base64 or hex"), HOW_TO_MAKE))
}

fn key_file(table: &Table, item: Item) -> Option<KeyBytes> {
    let name = item.text()?;
    // The message of `contents` would print it.
    if KeyBytes::parse(&name).is_some() && !table.folder().join(&name).exists() {
        return item.problem("this is a key, and not the path of a file".to_owned(), "list it under secrets");
    }
    key(item, &contents(table, item)?, &format!("the content of {name}"))
}

fn contents(table: &Table, item: Item) -> Option<String> {
    let path = table.folder().join(item.text()?);
    match std::fs::read(&path) {
        Ok(bytes) if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") => {
            item.problem(format!("{} is in UTF-16", path.display()), "save it as UTF-8")
        }
        Ok(bytes) => Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()),
        Err(error) => item.problem(
            format!("{} cannot be read: {error}", path.display()),
            "name a file; a relative path starts at the config file",
        ),
    }
}

fn vault(table: &Table) -> Option<VaultConfig> {
    let url = table.require(vault_keys::url).and_then(vault_url);
    let key = table.require(vault_keys::key).and_then(Item::name);
    let mount = table.value(vault_keys::mount, Item::text);
    let namespace = table.get(vault_keys::namespace).and_then(Item::text);
    let timeout = table.value(vault_keys::timeout, duration);
    let cache_time = table.value(vault_keys::cache_time, duration);
    let (token, tls) = (token(table), TlsConfig::read(&table.section(vault_keys::tls)));
    if table.has(vault_keys::tls) && url.as_ref()?.scheme() != "https" {
        return table.problem("`tls` is set, but the URL does not use it".to_owned(), "start the URL with https://");
    }
    Some(VaultConfig { url: url?, mount, key: key?, namespace, token: token?, tls, timeout, cache_time })
}

fn vault_url(item: Item) -> Option<Url> {
    match url(&item.text()?) {
        Ok(url) if url.authority().contains('@') => item.problem("the URL holds a login".to_owned(), "use token"),
        Ok(url) => Some(url),
        Err(message) => item.problem(message, "write it as in \"https://vault.example.com:8200\""),
    }
}

fn token(table: &Table) -> Option<Secret> {
    let (item, text) = match (table.get(vault_keys::token), table.get(vault_keys::token_file)) {
        (Some(item), None) => (item, item.text()?),
        (None, Some(item)) if item.text()?.starts_with("hvs.") => {
            return item.problem("this is a token, and not the path of a file".to_owned(), "give it as token");
        }
        (None, Some(item)) => (item, contents(table, item)?),
        _ => return table.problem("Vault needs one token".to_owned(), "give either token or token_file"),
    };
    match text.trim() {
        token if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => Some(Secret(token.into())),
        _ => item.problem("this is not a Vault token".to_owned(), "give the token alone, on one line"),
    }
}

//! The data keys (DEKs) of encrypting rules, as the DEK registry tells them apart.

use std::sync::Arc;

use super::rules::Rule;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Algorithm {
    Aes128Gcm,
    Aes256Gcm,
    Aes256Siv,
}

impl Algorithm {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Aes128Gcm, Self::Aes256Gcm, Self::Aes256Siv].into_iter().find(|algorithm| algorithm.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Aes128Gcm => "AES128_GCM",
            Self::Aes256Gcm => "AES256_GCM",
            Self::Aes256Siv => "AES256_SIV",
        }
    }
}

/// What an encrypting rule says of its keys.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct KeyParams {
    /// The name of the key encryption key (KEK).
    pub kek: String,
    pub kms_type: Option<String>,
    pub kms_key_id: Option<String>,
    pub algorithm: Algorithm,
    /// The age at which a DEK is replaced. With 0 there is only one, and a ciphertext names no version.
    pub expiry_days: u32,
}

impl KeyParams {
    pub fn of(rule: &Rule) -> Result<Self, String> {
        let text = |name| rule.param(name).filter(|text| !text.is_empty());
        let algorithm = text("encrypt.dek.algorithm").map_or(Some(Algorithm::Aes256Gcm), Algorithm::named);
        let expiry_days = text("encrypt.dek.expiry.days").map_or(Ok(0), str::parse);
        Ok(Self {
            kek: text("encrypt.kek.name").ok_or("it has no parameter encrypt.kek.name")?.to_owned(),
            kms_type: text("encrypt.kms.type").map(str::to_owned),
            kms_key_id: text("encrypt.kms.key.id").map(str::to_owned),
            algorithm: algorithm.ok_or("encrypt.dek.algorithm is not AES256_GCM, AES128_GCM or AES256_SIV")?,
            expiry_days: expiry_days.map_err(|_| "encrypt.dek.expiry.days is not a number of days")?,
        })
    }

    pub fn rotates(&self) -> bool {
        self.expiry_days > 0
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct DekQuery {
    pub params: Arc<KeyParams>,
    pub subject: Arc<str>,
    pub version: DekVersion,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum DekVersion {
    /// A version to decrypt with, which may be soft-deleted.
    Numbered(u32),
    /// The version to encrypt with. It is registered if there is none, or the last has expired.
    Current,
    /// The same for a run whose output is thrown away. It registers nothing, and makes up a key if there is none.
    DryRun,
}

/// A DEK in the clear, which `Debug` does not show.
pub struct Dek {
    pub version: u32,
    pub key: Vec<u8>,
}

impl std::fmt::Debug for Dek {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("<secret>")
    }
}

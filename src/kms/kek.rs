//! The key encryption keys (KEKs) of Confluent's rules, and the table `[registry.kms]` that gives access to them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::Url;
use ring::hkdf;
use serde_json::json;

use super::aws::{self, KmsConfig, service_keys};
use super::tink::Cipher;
use super::vault::{self, SERVER_TABLE, VaultConfig};
use crate::document::declare::declare_table;
use crate::document::values::Secret;
use crate::document::{Item, Table};
use crate::http::transport::Failure;
use crate::schema::dek::Algorithm;

declare_table! {
    pub mod kms_keys {
        /// The secret of the KEKs of type `local-kms`.
        local_secret: Text,
        /// The Vault server of the KEKs of type `hcvault`. weir sends its token to no other.
        vault: SERVER_TABLE,
        /// The region of the KEKs of type `aws-kms`, which weir uses with its own AWS credentials.
        aws: service_keys::TABLE,
    }
}

/// The key services that weir may use for a KEK which the registry names.
#[derive(Debug, Clone, Default)]
pub struct KekServices {
    local_secret: Option<Secret>,
    vault: Option<VaultConfig>,
    aws: Option<KmsConfig>,
}

pub enum Kek {
    Local([u8; 16]),
    Vault(Box<VaultConfig>),
    Aws(Box<KmsConfig>),
}

impl KekServices {
    pub fn read(table: &Table) -> Self {
        let secret = |item: Item| match item.text()? {
            text if text.is_empty() => item.problem("the secret is empty".to_owned(), "give the clients' `secret`"),
            text => Some(Secret(text)),
        };
        Self {
            local_secret: table.get(kms_keys::local_secret).and_then(secret),
            vault: table.get(kms_keys::vault).and_then(|item| vault::read_server(&item.table()?)),
            aws: table.get(kms_keys::aws).and_then(|item| aws::read_service(&item.table()?)),
        }
    }

    /// Returns the KEK that the registry describes so, or why weir cannot use it.
    pub fn kek(&self, kms_type: &str, key_id: &str) -> Result<Kek, &'static str> {
        match kms_type {
            "local-kms" => local(self.local_secret.as_ref().ok_or("registry.kms.local_secret is not set")?),
            "hcvault" => in_vault(self.vault.as_ref().ok_or("registry.kms.vault is not set")?, key_id),
            "aws-kms" => in_aws(self.aws.as_ref().ok_or("registry.kms.aws is not set")?, key_id),
            _ => Err("weir has no driver for that type, so the KEK must be shared with the registry"),
        }
    }
}

fn local(secret: &Secret) -> Result<Kek, &'static str> {
    let mut key = [0; 16];
    let extracted = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(secret.0.as_bytes());
    let filled = extracted.expand(&[], &ring::aead::AES_128_GCM).and_then(|expanded| expanded.fill(&mut key));
    filled.map(|()| Kek::Local(key)).map_err(|_| "its key cannot be derived")
}

/// Finds a transit key by its URL, as in `https://vault:8200/transit/keys/NAME`.
fn in_vault(server: &VaultConfig, key_id: &str) -> Result<Kek, &'static str> {
    const MALFORMED: &str = "its key id is not the URL of a transit key";
    let url = Url::parse(key_id).map_err(|_| MALFORMED)?;
    if url.origin() != server.url.origin() {
        return Err("it is on another server than registry.kms.vault.url");
    }
    let (mount, key) = url.path().rsplit_once("/keys/").ok_or(MALFORMED)?;
    Ok(Kek::Vault(Box::new(VaultConfig { mount: mount.to_owned(), key: key.to_owned(), ..server.clone() })))
}

/// Finds a key by its ARN, as in `arn:aws:kms:REGION:ACCOUNT:key/ID`.
fn in_aws(service: &KmsConfig, arn: &str) -> Result<Kek, &'static str> {
    let region = arn.strip_prefix("arn:").and_then(|rest| rest.split(':').nth(2)).ok_or("its key id is not an ARN")?;
    if region != service.aws.region {
        return Err("it is in another region than registry.kms.aws");
    }
    Ok(Kek::Aws(Box::new(KmsConfig { key_id: arn.to_owned(), ..service.clone() })))
}

impl Kek {
    pub async fn wrap(&self, key: &[u8]) -> Result<Vec<u8>, Failure> {
        match self {
            Self::Local(own) => {
                let mut wrapped = Vec::new();
                local_cipher(own).seal(key, &mut wrapped).map_err(Failure::fatal)?;
                Ok(wrapped)
            }
            Self::Vault(config) => {
                let body = json!({ "plaintext": BASE64_STANDARD.encode(key) });
                Ok(vault::transit(config, "encrypt", body, "ciphertext").await?.into_bytes())
            }
            Self::Aws(config) => aws::transform(config, "Encrypt", ("Plaintext", key), "CiphertextBlob").await,
        }
    }

    pub async fn unwrap(&self, wrapped: &[u8]) -> Result<Vec<u8>, Failure> {
        match self {
            Self::Local(own) => (local_cipher(own).open(wrapped))
                .ok_or_else(|| Failure::fatal("registry.kms.local_secret is not the secret that wrapped it")),
            Self::Vault(config) => {
                let body = json!({ "ciphertext": String::from_utf8_lossy(wrapped) });
                let key = vault::transit(config, "decrypt", body, "plaintext").await?;
                BASE64_STANDARD.decode(key).map_err(|_| Failure::fatal("its answer is not Vault's"))
            }
            Self::Aws(config) => aws::transform(config, "Decrypt", ("CiphertextBlob", wrapped), "Plaintext").await,
        }
    }
}

fn local_cipher(key: &[u8; 16]) -> Cipher {
    Cipher::new(Algorithm::Aes128Gcm, key).expect("the key has 128 bits")
}

//! The keys of the steps `encrypt` and `decrypt`, and the key services and ciphers of encrypting rules.
//!
//! Pipelines read a [`Keyring`] and never wait. A data key that it lacks becomes a [`Lookup`], which [`resolve`] sends
//! to the keyring's [`KeyService`](service::KeyService).

mod aws;
pub mod config;
mod data_keys;
pub mod envelope;
pub mod kek;
mod key_bytes;
pub mod person_envelope;
mod person_keys;
mod person_table;
mod service;
mod siv;
pub mod tink;
mod vault;

#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use self::config::KeyConfig;
use self::data_keys::{DataKeys, KeyRequest, KeyState};
use self::envelope::{Fingerprint, KeyName, Salt, Sealer, fingerprint};
pub use self::key_bytes::KeyBytes;
pub use self::person_keys::{MAX_STALENESS, PersonKeys};
pub use self::person_table::{KeyId, Person, PersonKey, PersonTable};
use crate::metrics::Metrics;
use crate::schema::Lookup;

/// The keyrings in use. Steps with equal settings share one, so a reload keeps its data keys.
static KEYRINGS: Mutex<Vec<Weak<Keyring>>> = Mutex::new(Vec::new());

/// The keys of one `[keys.NAME]` table.
pub struct Keyring {
    /// The number by which a [`Lookup`] names this keyring.
    serial: u64,
    config: Arc<KeyConfig>,
    versions: Vec<(Fingerprint, KeyBytes)>,
    /// Set if the table names a key service.
    data_keys: Option<Arc<DataKeys>>,
    pub people: PersonKeys,
}

/// The reason why a keyring returns no key.
#[derive(Debug)]
pub enum KeyError {
    /// There is no such key, and a retry will not help.
    Unknown,
    /// The key service must be sent this lookup first.
    Waiting(Lookup),
}

impl Keyring {
    /// Returns the keyring that has these settings, and creates it if none is in use.
    pub fn shared(config: &Arc<KeyConfig>) -> Arc<Self> {
        let mut keyrings = KEYRINGS.lock();
        keyrings.retain(|keyring| keyring.strong_count() > 0);
        if let Some(existing) = keyrings.iter().filter_map(Weak::upgrade).find(|keyring| keyring.config == *config) {
            return existing;
        }
        let keyring = Arc::new(Self::new(config));
        keyrings.push(Arc::downgrade(&keyring));
        keyring
    }

    fn new(config: &Arc<KeyConfig>) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        Self {
            serial: SERIALS.fetch_add(1, Ordering::Relaxed),
            config: config.clone(),
            versions: config.versions.iter().map(|key| (fingerprint(key), *key)).collect(),
            data_keys: config.service_client().map(|service| Arc::new(DataKeys::new(&config.name, service))),
            people: PersonKeys::new(config.topic.is_none()),
        }
    }

    pub fn config(&self) -> &KeyConfig {
        &self.config
    }

    /// Returns the lookup of a person's key by its id, or else of the keys that [`PersonKeys::request`] has asked for.
    pub fn person_lookup(&self, id: Option<KeyId>) -> Lookup {
        Lookup::PersonKey { keyring: self.serial, id }
    }

    /// Returns a sealer that encrypts under the current key. `salt` must be fresh randomness.
    pub fn sealer(&self, salt: Salt) -> Result<Sealer, KeyError> {
        if let Some(data_keys) = &self.data_keys {
            let current = data_keys.current().ok_or_else(|| self.waiting(None))?;
            return Ok(Sealer::new(KeyName::Wrapped(&current.wrapped), &current.key, salt));
        }
        let (fingerprint, key) = self.versions.first().ok_or(KeyError::Unknown)?;
        Ok(Sealer::new(KeyName::Fingerprint(fingerprint), key, salt))
    }

    /// Returns the key that a ciphertext names.
    pub fn find(&self, name: KeyName) -> Result<KeyBytes, KeyError> {
        match name {
            KeyName::Fingerprint(wanted) => {
                let version = self.versions.iter().find(|(own, _)| own == wanted);
                version.map(|(_, key)| *key).ok_or(KeyError::Unknown)
            }
            KeyName::Wrapped(wrapped) => match self.data_keys.as_ref().ok_or(KeyError::Unknown)?.find(wrapped) {
                KeyState::Unwrapped(key) => Ok(key),
                KeyState::Refused => Err(KeyError::Unknown),
                KeyState::NotCached => Err(self.waiting(Some(wrapped))),
            },
        }
    }

    fn waiting(&self, wrapped: Option<&[u8]>) -> KeyError {
        KeyError::Waiting(Lookup::DataKey { keyring: self.serial, wrapped: wrapped.map(Arc::from) })
    }

    /// Returns the request for this keyring's service that a lookup stands for, if it is this keyring's.
    fn request_for(&self, lookup: &Lookup) -> Option<KeyRequest> {
        match lookup {
            Lookup::DataKey { keyring, wrapped } if *keyring == self.serial => {
                Some(wrapped.clone().map_or(KeyRequest::Generate, KeyRequest::Unwrap))
            }
            _ => None,
        }
    }
}

/// Runs those of the lookups that are for data keys. Returns true if any of them now has a result.
///
/// With `persistent`, it waits for as long as they take, for a client that will not send its request again.
pub async fn resolve(lookups: &[Lookup], metrics: &Metrics, persistent: bool) -> bool {
    let keyrings: Vec<_> = KEYRINGS.lock().iter().filter_map(Weak::upgrade).collect();
    let mut has_result = false;
    for keyring in &keyrings {
        let ids = lookups.iter().filter_map(|lookup| match lookup {
            Lookup::PersonKey { keyring: serial, id } if *serial == keyring.serial => Some(id.as_ref()),
            _ => None,
        });
        // One read of the key topic brings all keys, so it is enough to wait for the first.
        if let Some(first) = ids.clone().next() {
            has_result |= keyring.people.resolve(first, persistent).await
                || keyring.people.current().is_some_and(|table| ids.flatten().any(|id| table.get(id).is_some()));
        }
        let Some(data_keys) = &keyring.data_keys else { continue };
        let requests: Vec<_> = lookups.iter().filter_map(|lookup| keyring.request_for(lookup)).collect();
        if !requests.is_empty() {
            has_result |= data_keys.resolve(&requests, metrics, persistent).await;
        }
    }
    has_result
}

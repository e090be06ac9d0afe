//! The keys of `encrypt` and `decrypt`.
//!
//! Pipelines read a [`Keyring`] and never wait. A data key that it lacks becomes a question, which
//! [`settle`] puts to Vault.

pub mod config;
mod data_keys;
pub mod envelope;
mod vault;

#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use data_keys::DataKeys;
use envelope::{Fingerprint, KeyName, Sealer, fingerprint};

use crate::kms::config::{KeyBytes, KeyConfig};
use crate::metrics::Metrics;
use crate::schema::Lookup;

/// Steps with equal settings share a keyring, also across a reload, which so keeps its data keys.
static KEYRINGS: Mutex<Vec<Weak<Keyring>>> = Mutex::new(Vec::new());

/// One `[keys.NAME]` at work.
pub struct Keyring {
    serial: u64,
    config: Arc<KeyConfig>,
    versions: Vec<(Fingerprint, KeyBytes)>,
    data_keys: Option<Arc<DataKeys>>,
}

/// Why a keyring gives no key.
#[derive(Debug)]
pub enum KeyError {
    /// There is no such key, and asking again will not help.
    Unknown,
    Waiting(Lookup),
}

impl Keyring {
    pub fn of(config: &Arc<KeyConfig>) -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let mut all = KEYRINGS.lock();
        all.retain(|keyring| keyring.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).find(|keyring| keyring.config == *config).unwrap_or_else(|| {
            let keyring = Arc::new(Self {
                serial: SERIALS.fetch_add(1, Ordering::Relaxed),
                config: config.clone(),
                versions: config.versions.iter().map(|key| (fingerprint(key), *key)).collect(),
                data_keys: config.vault.as_ref().map(|vault| Arc::new(DataKeys::new(&config.name, vault))),
            });
            all.push(Arc::downgrade(&keyring));
            keyring
        })
    }

    /// Encrypts under the current key. `salt` must be fresh randomness.
    pub fn sealer(&self, salt: envelope::Salt) -> Result<Sealer, KeyError> {
        match (&self.data_keys, self.versions.first()) {
            (Some(data_keys), _) => {
                let (wrapped, key) = data_keys.current().ok_or_else(|| self.waiting(None))?;
                Ok(Sealer::new(KeyName::Wrapped(&wrapped), &key, salt))
            }
            (None, Some((fingerprint, key))) => Ok(Sealer::new(KeyName::Fingerprint(fingerprint), key, salt)),
            (None, None) => Err(KeyError::Unknown),
        }
    }

    /// The key that a ciphertext names.
    pub fn find(&self, name: KeyName) -> Result<KeyBytes, KeyError> {
        match (name, &self.data_keys) {
            (KeyName::Fingerprint(wanted), _) => {
                self.versions.iter().find(|(own, _)| own == wanted).map(|(_, key)| *key).ok_or(KeyError::Unknown)
            }
            (KeyName::Wrapped(wrapped), Some(data_keys)) if vault::may_be_wrapped_key(wrapped) => {
                data_keys.unwrapped(wrapped).ok_or_else(|| self.waiting(Some(wrapped)))?.ok_or(KeyError::Unknown)
            }
            (KeyName::Wrapped(_), _) => Err(KeyError::Unknown),
        }
    }

    fn waiting(&self, wrapped: Option<&[u8]>) -> KeyError {
        KeyError::Waiting(Lookup::DataKey { keyring: self.serial, wrapped: wrapped.map(Arc::from) })
    }
}

/// Asks for the data keys among the questions, and says whether any now has its answer. `persistent`
/// waits for as long as that takes, for a client that will not ask again.
pub async fn settle(questions: &[Lookup], metrics: &Metrics, persistent: bool) -> bool {
    let keyrings: Vec<_> = KEYRINGS.lock().iter().filter_map(Weak::upgrade).collect();
    let mut knows_more = false;
    for (serial, data_keys) in keyrings.iter().filter_map(|ring| Some((ring.serial, ring.data_keys.as_ref()?))) {
        let own = |question: &Lookup| match question {
            Lookup::DataKey { keyring, wrapped } if *keyring == serial => Some(wrapped.clone()),
            _ => None,
        };
        let wanted: Vec<_> = questions.iter().filter_map(own).collect();
        knows_more |= !wanted.is_empty() && data_keys.settle(&wanted, metrics, persistent).await;
    }
    knows_more
}

//! Reads a key topic into its keyring.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tracing::{info, warn};

use super::format::{KeyRecord, unwrap};
use crate::config::Config;
use crate::kafka::Connector;
use crate::kafka::rpc::{ClusterClient, Follower, Following, LogRecord, Polled};
use crate::kms::envelope::{KeyName, Opener};
use crate::kms::{self, KeyError, KeyId, Keyring};
use crate::metrics::Metrics;
use crate::proxy::AUDIT;
use crate::schema::Lookup;

/// A third of [`kms::MAX_STALENESS`], so that a healthy weir is never out of date.
const MAX_WAIT: Duration = Duration::from_secs(1);

const SERVICE_IS_DOWN: &str = "the key service does not unwrap its keys";

pub struct KeyReader {
    keyring: Arc<Keyring>,
    follower: Follower,
    metrics: Metrics,
    max_memory: usize,
    /// Records that wait for the key service.
    unapplied: Option<Polled>,
    /// The last data key of a key service that has wrapped a person's key.
    last_wrapping: Option<Vec<u8>>,
    has_caught_up: bool,
    /// The ids of the keys that cannot be unwrapped, and that are not erased.
    unreadable: HashSet<KeyId>,
    last_missing: Option<KeyId>,
}

impl KeyReader {
    pub fn new(config: &Config, connector: &Connector, metrics: &Metrics, keyring: Arc<Keyring>, topic: &str) -> Self {
        let max_decompressed = config.limits.max_decompressed;
        let following = Following { topic: topic.to_owned(), max_wait: MAX_WAIT, max_decompressed };
        Self {
            keyring,
            follower: Follower::new(ClusterClient::new(config, connector), following),
            metrics: metrics.clone(),
            max_memory: config.limits.key_memory,
            unapplied: None,
            last_wrapping: None,
            has_caught_up: false,
            unreadable: HashSet::new(),
            last_missing: None,
        }
    }

    /// Returns how many keys the `[keys.NAME]` cannot unwrap, so that there is no telling whose they are.
    pub fn unreadable(&self) -> usize {
        self.unreadable.len()
    }

    /// Reads more of the topic, and returns whether that has reached its end. It calls `note` with each record's
    /// timestamp, and whether it is an erasure.
    pub async fn advance(&mut self, note: &mut (dyn FnMut(i64, bool) + Send)) -> Result<bool> {
        let people = &self.keyring.clone().people;
        let polled = match self.unapplied.take() {
            Some(polled) => polled,
            None => self.follower.poll().await?,
        };
        let polled = self.unapplied.insert(polled);
        while let lookups @ [_, ..] = &lookups(&self.keyring, polled, self.last_wrapping.as_deref())?[..] {
            ensure!(kms::resolve(lookups, &self.metrics, false).await, SERVICE_IS_DOWN);
        }
        let Some(polled) = self.unapplied.take() else { return Ok(false) };
        if polled.starts_anew {
            people.clear();
            self.unreadable.clear();
            self.has_caught_up = false;
        }
        self.apply(&polled, note).inspect_err(|_| self.follower.start_anew())?;
        people.note_read(polled.current_as_of);
        self.has_caught_up |= polled.current_as_of.is_some();
        self.report();
        Ok(polled.current_as_of.is_some())
    }

    fn apply(&mut self, polled: &Polled, note: &mut dyn FnMut(i64, bool)) -> Result<()> {
        let keyring = &*self.keyring;
        let name = &keyring.config().name;
        let mut opener: Option<Opener> = None;
        let unreadable_before = self.unreadable.len();
        polled.each_record(|LogRecord { offset, timestamp, record, .. }| {
            let parsed = KeyRecord::parse(&record);
            note(timestamp, matches!(parsed, Some(KeyRecord::Erased(_))));
            match parsed {
                Some(KeyRecord::Wrapped(id, envelope)) => {
                    if !opener.as_ref().is_some_and(|opener| opener.matches(&envelope)) {
                        opener = match keyring.find(envelope.name) {
                            Ok(key) => Some(Opener::new(&envelope, &key)),
                            Err(KeyError::Unknown) => None,
                            Err(KeyError::Waiting(_)) => bail!(SERVICE_IS_DOWN),
                        };
                        if let (KeyName::Wrapped(wrapping), Some(_)) = (envelope.name, &opener) {
                            self.last_wrapping = Some(wrapping.to_vec());
                        }
                    }
                    match opener.as_ref().and_then(|opener| unwrap(id, &envelope, opener)) {
                        Some(key) => keyring.people.table.write().insert(key),
                        None => _ = self.unreadable.insert(id),
                    }
                }
                Some(KeyRecord::Erased(id)) => {
                    keyring.people.table.write().erase(id);
                    self.unreadable.remove(&id);
                    if self.has_caught_up {
                        let key_id = hex::encode(id);
                        info!(target: AUDIT, event = "key_erased", key = name, key_id, "a person's key is erased");
                    }
                }
                Some(KeyRecord::Nothing) => {}
                // It may be an erasure in a later format.
                None => bail!("the record at offset {offset} is of no format that this weir knows"),
            }
            Ok(())
        })?;
        if self.unreadable.len() > unreadable_before {
            let keys = self.unreadable.len();
            warn!(
                key = name,
                keys, "some people's keys are wrapped under a key that is not listed; their records wait"
            );
        }
        let size = keyring.people.table.read().memory_size() + self.unreadable.len() * size_of::<KeyId>();
        ensure!(size <= self.max_memory, "its keys take more than limits.key_memory");
        Ok(())
    }

    fn report(&mut self) {
        let people = &self.keyring.people;
        let name = self.keyring.config().name.as_str();
        let (live, erased) = people.table.read().counts();
        for (state, count) in [("live", live), ("erased", erased), ("unreadable", self.unreadable.len())] {
            self.metrics.person_keys.with_label_values(&[name, state]).set(count as i64);
        }
        let missing = people.missing.lock().take();
        if let Some(id) = missing.filter(|id| self.last_missing.replace(*id) != Some(*id)) {
            let key_id = hex::encode(id);
            let remedy = "restore the key topic, or give the key up with `weir forget --key-id`";
            warn!(key = name, key_id, "a record needs a key that is neither stored nor erased, and waits; {remedy}");
        }
    }
}

/// Returns what the key service must unwrap before these records can be applied.
///
/// It includes `last_wrapping`, so that a revoked token ends the use of people's keys too, within the cache time.
fn lookups(keyring: &Keyring, polled: &Polled, last_wrapping: Option<&[u8]>) -> Result<Vec<Lookup>> {
    let mut lookups = HashSet::new();
    let mut look_up = |wrapping: &[u8]| {
        if let Err(KeyError::Waiting(lookup)) = keyring.find(KeyName::Wrapped(wrapping)) {
            lookups.insert(lookup);
        }
    };
    last_wrapping.map(&mut look_up);
    if keyring.config().service.is_some() {
        polled.each_record(|LogRecord { record, .. }| {
            if let Some(KeyRecord::Wrapped(_, envelope)) = KeyRecord::parse(&record)
                && let KeyName::Wrapped(wrapping) = envelope.name
            {
                look_up(wrapping);
            }
            Ok(())
        })?;
    }
    Ok(Vec::from_iter(lookups))
}

//! `[keys.NAME]`.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::document::Item;
use crate::kms::config::{self, KeyBytes, KeyConfig, key_keys};

pub(super) fn read_all(keys: Option<Item>, namespace: &str) -> Vec<Arc<KeyConfig>> {
    keys.into_iter()
        .flat_map(Item::named_entries)
        .inspect(|(name, item)| item.declares("key", name))
        .map(|(name, item)| Arc::new(config::read(name, item, namespace)))
        .collect()
}

/// Returns the name of the first key that has a `topic` of its own choice.
pub(super) fn first_with_topic(keys: Option<Item<'_>>) -> Option<&str> {
    let has_topic = |item: Item| item.named_entries().iter().any(|(name, _)| *name == key_keys::topic.name);
    keys?.named_entries().into_iter().find_map(|(name, item)| has_topic(item).then_some(name))
}

/// Replaces a key in a key service with one that follows from its name, for a run that keeps nothing.
pub(super) fn make_local(key: &mut Arc<KeyConfig>) {
    let key = Arc::make_mut(key);
    if key.service.take().is_some() {
        key.versions.insert(0, KeyBytes(Sha256::digest(&key.name).into()));
    }
}

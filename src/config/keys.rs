//! Gives steps the keys that they name.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::{Action, CipherConfig, Config, PipelineConfig, TopologyConfig, root_keys};
use crate::document::{Item, Table, suggest};
use crate::kms::config::{KeyBytes, read};

/// Reads the keys, and gives each step the one that it names.
pub(super) fn attach(root: &Table, pipelines: &mut [PipelineConfig], topologies: &mut [TopologyConfig]) {
    let entries = root.get(root_keys::keys).into_iter().flat_map(Item::named_entries);
    let keys: Vec<_> = entries.map(|(name, item)| Arc::new(read(name, item))).collect();
    for cipher in ciphers(pipelines, topologies) {
        if let Some(key) = keys.iter().find(|key| key.name == cipher.key.name) {
            cipher.key = key.clone();
            continue;
        }
        // It is not quoted, since a mask's `key` is the secret itself, and so might this be.
        let remedy = suggest(&cipher.key.name, keys.iter().map(|key| key.name.as_str()));
        let remedy = remedy.as_deref().unwrap_or("add a [keys.NAME] table, and write key = \"NAME\"");
        root.problem_at(cipher.key_offset, "`key` is not the name of a [keys.NAME] table".to_owned(), remedy);
    }
}

impl Config {
    /// For a run that keeps nothing: each key in Vault becomes one that follows from its name.
    pub(crate) fn make_up_vault_keys(&mut self) {
        for cipher in ciphers(&mut self.pipelines, &mut self.topologies) {
            let key = Arc::make_mut(&mut cipher.key);
            if key.vault.take().is_some() {
                key.versions.insert(0, KeyBytes(Sha256::digest(&key.name).into()));
            }
        }
    }
}

fn ciphers<'a>(
    pipelines: &'a mut [PipelineConfig],
    topologies: &'a mut [TopologyConfig],
) -> impl Iterator<Item = &'a mut CipherConfig> {
    let in_pipelines = pipelines.iter_mut().flat_map(|pipeline| &mut pipeline.steps);
    let nodes = topologies.iter_mut().flat_map(|topology| &mut topology.nodes);
    let steps = in_pipelines.chain(nodes.flat_map(|node| &mut node.steps));
    steps.filter_map(|step| if let Action::Cipher(cipher) = &mut step.action { Some(cipher) } else { None })
}

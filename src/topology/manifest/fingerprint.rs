//! What all members of a topology must agree on. The first in its manifest topic holds until a reset.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use arrow::ipc::convert::{IpcSchemaEncoder, try_fb_to_schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::config::{NodeConfig, TopologyConfig};
use crate::operators::api::{StateTypes, fingerprint_of};
use crate::topology::plan::{Path, Types};

const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub id: String,
    pub slots: usize,
    /// The partition count of each input topic, when the topology began. Partitions that were added since are read from their start.
    pub partitions: BTreeMap<String, i32>,
    /// By stateful node, a digest of all that gives its state its meaning.
    fingerprints: BTreeMap<String, String>,
    /// By stateful node, an Arrow IPC schema in base64, with a struct for the keys and one for each side.
    types: BTreeMap<String, String>,
}

impl Manifest {
    pub fn new(config: &TopologyConfig, slots: usize, partitions: BTreeMap<String, i32>, types: &Types) -> Self {
        let encoded = |StateTypes { keys, sides }: &StateTypes| {
            let parts =
                [keys].into_iter().chain(sides).map(|fields| Field::new("", DataType::Struct(fields.clone()), true));
            BASE64_STANDARD
                .encode(IpcSchemaEncoder::new().schema_to_fb(&Schema::new(parts.collect::<Fields>())).finished_data())
        };
        Self {
            format: FORMAT,
            id: format!("{:016x}", getrandom::u64().expect("the system gives random bytes")),
            slots,
            partitions,
            fingerprints: fingerprints(config),
            types: types.iter().map(|(node, types)| (node.clone(), encoded(types))).collect(),
        }
    }

    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let manifest: Self =
            serde_json::from_slice(bytes).ok().context("the manifest is damaged, or is from a newer weir")?;
        ensure!(manifest.format == FORMAT && manifest.slots > 0, "the manifest is from a newer weir");
        Ok(manifest)
    }

    pub fn types(&self) -> anyhow::Result<Types> {
        let decoded = |text: &String| {
            let schema =
                try_fb_to_schema(arrow::ipc::root_as_schema(&BASE64_STANDARD.decode(text).ok()?).ok()?).ok()?;
            let fields = |part: &std::sync::Arc<Field>| {
                if let DataType::Struct(fields) = part.data_type() { Some(fields.clone()) } else { None }
            };
            let parts = schema.fields.iter().map(fields).collect::<Option<Vec<_>>>()?;
            let (keys, sides) = parts.split_first()?;
            Some(StateTypes { keys: keys.clone(), sides: sides.to_vec() })
        };
        let types = self.types.iter().map(|(node, text)| Some((node.clone(), decoded(text)?)));
        types.collect::<Option<_>>().context("the manifest's types are damaged")
    }

    /// Returns why a member with this config may not work on the state.
    pub fn conflict(&self, config: &TopologyConfig) -> Option<String> {
        let own = fingerprints(config);
        let differs = |node: &&String| own.get(*node) != self.fingerprints.get(*node);
        let what = match own.keys().chain(self.fingerprints.keys()).find(differs) {
            Some(node) if !own.contains_key(node) => format!("the state has a node `{node}`, which this config lacks"),
            Some(node) if !self.fingerprints.contains_key(node) => format!("the state has no node `{node}`"),
            Some(node) => format!("node `{node}`, or what feeds it, differs from the one that made the state"),
            None => config
                .slots
                .filter(|slots| *slots != self.slots)
                .map(|_| format!("the state has {} slots", self.slots))?,
        };
        Some(format!("{what}; restore the config, or raise `version` to start new state"))
    }
}

/// Returns each stateful node's fingerprint: that of its operator, and what feeds it.
///
/// Sinks and the steps that see no withdrawals are left out, so that they can change while the state stays.
fn fingerprints(config: &TopologyConfig) -> BTreeMap<String, String> {
    let paths = Path::all(config);
    let fingerprint = |(index, node): (usize, &NodeConfig)| {
        let stateful = node.stateful()?;
        let mut own = stateful.operator.fingerprint();
        if !stateful.repeated_steps.is_empty() {
            own = json!([own, stateful.repeated_steps]);
        }
        let feeds = paths.iter().filter(|path| path.end == index).flat_map(|path| {
            let start = &config.nodes[path.start];
            let time = start.source().and_then(|source| source.timestamp.as_ref()).map(fingerprint_of);
            let names = start.source().map_or(std::slice::from_ref(&start.name), |source| &source.topics);
            names.iter().map(move |name| json!([path.side, name, time]).to_string())
        });
        let text = json!([own, feeds.collect::<BTreeSet<_>>()]).to_string();
        Some((node.name.clone(), format!("{:032x}", xxhash_rust::xxh3::xxh3_128(text.as_bytes()))))
    };
    config.nodes.iter().enumerate().filter_map(fingerprint).collect()
}

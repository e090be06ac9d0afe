//! `proxy.toml` as checked types.

pub mod cases;
mod cipher;
pub mod document;
mod expand;
pub mod findings;
mod formats;
pub mod json_schema;
pub mod keys;
mod lease;
mod limits;
mod listener;
mod metadata;
mod node;
mod pattern;
mod pipeline;
pub mod problem;
mod quote;
mod registry;
mod sasl;
mod services;
mod sources;
mod step;
mod tls;
mod topology;
mod usage;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use cipher::{CipherConfig, CipherWay};
pub use document::suggest;
use document::{Document, Item, Table};
pub use formats::{InputConfig, InputFormat, KeyFormat, Naming, OutputConfig, OutputFormat, Register, SchemaFile};
pub use lease::LeaseConfig;
pub use limits::Limits;
pub use listener::{Admission, ListenerConfig};
pub use metadata::Metadata;
pub use node::{
    Function, GroupByConfig, JoinConfig, Named, NodeConfig, NodeKind, SourceConfig, WINDOW_COLUMNS, Window,
};
pub use pattern::{Part, Pattern};
pub use pipeline::{Direction, OnError, PipelineConfig};
pub use problem::ConfigError;
pub use registry::{OAuthConfig, RegistryAuth, RegistryConfig};
pub use sasl::SaslConfig;
pub use services::{KafkaConfig, Secret};
pub use sources::Sources;
pub use step::*;
pub use tls::{ListenerTls, TlsConfig, TlsIdentity, crypto_provider};
pub use topology::TopologyConfig;

const DEFAULT_ADMIN: &str = "127.0.0.1:9190";

/// Well inside the 30 s that Kubernetes gives a pod.
const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// A checked configuration, ready for [`Server::start`](crate::Server::start).
#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) namespace: String,
    pub(crate) data_dir: PathBuf,
    pub(crate) drain_timeout: Duration,
    pub(crate) kafka: KafkaConfig,
    pub(crate) registry: Option<RegistryConfig>,
    pub(crate) admin: SocketAddr,
    pub(crate) listeners: Vec<ListenerConfig>,
    pub(crate) pipelines: Vec<PipelineConfig>,
    pub(crate) topologies: Vec<TopologyConfig>,
    pub(crate) cases: Vec<cases::Case>,
    pub(crate) limits: Limits,
    pub(crate) lease: LeaseConfig,
    /// Dead-letter topics, and those that weir keeps for itself. It stays whole under `--only`.
    pub(crate) own_topics: BTreeSet<String>,
    pub(crate) sources: Sources,
}

/// Settings that win over the file's, as the command line's flags do.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Overrides {
    /// Comma-separated `host:port` pairs.
    pub bootstrap_servers: Option<String>,
    /// One URL, or several with commas between them.
    pub schema_registry_url: Option<String>,
    /// The address of the first listener. With port 0, the system picks all its ports.
    pub listen: Option<String>,
    /// The address of `/metrics`, `/healthz` and `/readyz`.
    pub admin: Option<String>,
    /// The folder for what weir keeps between runs.
    pub data_dir: Option<PathBuf>,
    /// librdkafka settings for weir's own clients.
    pub kafka_properties: BTreeMap<String, String>,
}

impl Config {
    /// Reads and checks a file.
    pub fn load(path: impl AsRef<Path>, overrides: &Overrides) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        Self::parse(&document::read_file(path)?, path, overrides)
    }

    /// Checks the text of a file. `path` names it in messages, and relative paths start beside it.
    pub fn parse(text: &str, path: impl AsRef<Path>, overrides: &Overrides) -> Result<Self, ConfigError> {
        // Taken first, so that a file which changes meanwhile is seen to have changed.
        let sources = Sources::of(text, path.as_ref());
        Document::read(text, path.as_ref(), |root| Self::read(root, overrides, sources))
    }

    /// For a config that is never served, and so never reloaded.
    fn read_unwatched(root: &Table, overrides: &Overrides) -> Option<Self> {
        Self::read(root, overrides, Sources::of("", root.folder()))
    }

    fn read(root: &Table, overrides: &Overrides, sources: Sources) -> Option<Self> {
        let namespace = root.get("namespace").and_then(Item::name).unwrap_or_else(|| "weir".to_owned());
        let data_dir = root.get("data_dir").and_then(Item::text).unwrap_or_else(|| "data".to_owned());
        let drain_timeout = root.get("drain_timeout").and_then(limits::duration).unwrap_or(DEFAULT_DRAIN_TIMEOUT);
        let kafka_section = root.section("kafka");
        let kafka = KafkaConfig::read(&kafka_section, overrides);
        let registry_section = root.section("registry");
        let registry = RegistryConfig::read(&registry_section, overrides);
        let admin = listener::bind_address(
            &root.section("admin"),
            ("--admin", overrides.admin.as_deref()),
            Some(DEFAULT_ADMIN),
        );
        let has_login = kafka_section.has("sasl") || kafka.tls.as_ref().is_some_and(|tls| tls.identity.is_some());
        let listeners = listener::read_all(root, overrides, admin, has_login);
        let has_registry = registry_section.has("url") || overrides.schema_registry_url.is_some();
        let mut pipelines = pipeline::read_all(root, &listeners, has_registry);
        let mut topologies = topology::read_all(root, &namespace, has_registry);
        keys::attach(root, &mut pipelines, &mut topologies);
        let cases = cases::read_all(root, &pipelines, &topologies);
        let limits = Limits::read(&root.section("limits"));
        let lease = LeaseConfig::read(&root.section("lease"));
        let data_dir = overrides.data_dir.clone().unwrap_or_else(|| root.folder().join(data_dir));
        let dead_letters = pipelines.iter().filter_map(|pipeline| pipeline.dead_letter_topic.clone());
        let own_topics = dead_letters.chain(topologies.iter().flat_map(TopologyConfig::own_topics));
        Some(Self {
            own_topics: own_topics.chain([lease.topic.clone()]).collect(),
            namespace,
            data_dir,
            drain_timeout,
            kafka,
            registry,
            admin: admin?,
            listeners,
            pipelines,
            topologies,
            cases,
            limits,
            lease,
            sources,
        })
    }
}

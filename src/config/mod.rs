//! `proxy.toml` as checked types.

pub mod cases;
mod dataflow;
mod extensions;
pub mod findings;
pub mod hiding;
pub mod json_schema;
mod kafka;
mod keys;
mod lease;
mod link;
mod listener;
mod node;
mod pipeline;
mod policy;
mod registry;
mod rules;
mod sasl;
mod sources;
mod step;
mod table;
mod topology;
mod view;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use dataflow::{
    Direction, KeyEncoding, LateRow, NodeConfig, NodeKind, OwnTopics, PipelineConfig, ReadAs, SinkKey, SourceConfig,
    StatefulConfig, TableConfig, TopologyConfig, ViewConfig,
};
pub use extensions::Extensions;
pub use kafka::KafkaConfig;
pub use lease::LeaseConfig;
pub use listener::{Admission, ListenerConfig};
pub use registry::{RegistryAuth, RegistryConfig};
pub use sasl::SaslConfig;
pub use sources::{Hashes, Sources};
use toml::de::DeTable;

use self::dataflow::{Dataflow, find_span};
use crate::document::declare::declare_table;
use crate::document::files::Files;
use crate::document::problem::ConfigError;
use crate::document::values::duration;
use crate::document::{Document, Item, Table};
use crate::engine::config::{Environment, SubjectNameStrategy, TableSource};
use crate::framing::Framing;
use crate::kms::Keyring;
use crate::kms::config::KeyConfig;
use crate::limits::Limits;
use crate::schema::rules::NamedRules;

declare_table! {
    mod root_keys {
        /// Policy files, as paths or patterns such as "policy/*.toml". They load first, and this file cannot weaken them.
        include: List(&Text),
        /// The client id of weir's own clients, and the prefix of the topics that it creates.
        namespace: Text => Default("weir"),
        /// The folder for what weir keeps between runs. A relative path starts at this file.
        data_dir: Text => Default("data"),
        /// How long a stop may take. Keep it below the 30 s that Kubernetes gives a pod.
        drain_timeout: Scalar => Default("10s"),
        /// The Kafka cluster, and how weir connects to it.
        kafka: kafka::kafka_keys::TABLE,
        /// The schema registry.
        registry: crate::config::registry::registry_keys::TABLE,
        /// The port for metrics, health checks and `weir status`.
        admin: admin_keys::TABLE,
        /// An address that clients bootstrap from. With none, there is one that has every default.
        listener: List(&crate::config::listener::listener_keys::TABLE),
        /// Steps that run on records as they are produced or fetched. Pipelines that match a record run in file order.
        pipeline: List(&crate::config::pipeline::pipeline_keys::TABLE),
        /// The latest value of each key of a topic, for lookups and joins.
        table: List(&crate::config::table::table_keys::TABLE),
        /// A read-only topic that shows another topic's records through steps, with no copy of them.
        view: List(&crate::config::view::view_keys::TABLE),
        /// A graph that aggregates and joins topics, exactly once. The weirs that have it share the work.
        topology: List(&crate::config::topology::topology_keys::TABLE),
        /// Encryption keys for the steps `encrypt` and `decrypt`, by name.
        keys: Map(&crate::kms::config::key_keys::TABLE),
        /// Rules of a data contract for the step `rules`, by name.
        rules: Map(&List(&crate::config::rules::rule_keys::TABLE)),
        /// A case for `weir test`: rows in, and the rows that must come out.
        test: List(&cases::test_keys::TABLE),
        /// Bounds on sizes, counts and memory.
        limits: crate::limits::limits_keys::TABLE,
        /// The leases by which the members of a topology own its slots.
        lease: crate::config::lease::lease_keys::TABLE,
    }
}

declare_table! {
    mod admin_keys {
        /// The address of `/metrics`, `/healthz`, `/readyz` and `/status`.
        bind: Text => Default("127.0.0.1:9190"),
    }
}

/// A checked configuration, ready for [`Server::start`](crate::Server::start).
#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) namespace: String,
    pub(crate) data_dir: PathBuf,
    pub(crate) drain_timeout: Duration,
    pub(crate) kafka: KafkaConfig,
    pub(crate) registry: Option<RegistryConfig>,
    pub(crate) framing: Framing,
    pub(crate) admin: SocketAddr,
    pub(crate) listeners: Vec<ListenerConfig>,
    /// The pipelines in file order, and then the views.
    pub(crate) pipelines: Vec<PipelineConfig>,
    pub(crate) tables: Vec<TableConfig>,
    /// The rows of each of `tables`, which stay empty unless a step looks them up.
    pub(crate) table_rows: Vec<Arc<crate::table::Table>>,
    pub(crate) topologies: Vec<TopologyConfig>,
    pub(crate) keys: Vec<Arc<KeyConfig>>,
    pub(crate) rule_sets: Vec<Arc<NamedRules>>,
    pub(crate) cases: Vec<cases::Case>,
    pub(crate) limits: Limits,
    pub(crate) lease: LeaseConfig,
    /// The topics that weir writes for itself. `--only` removes none of them.
    pub(crate) own_topics: OwnTopics,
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
    /// Patterns of policy files, from the working folder. With any, the files of `include` are no part of the policy.
    pub include: Vec<String>,
    /// The program's own steps and processors, which the config may then use.
    pub extensions: Extensions,
}

impl Config {
    /// Reads and checks a file.
    pub fn load(path: impl AsRef<Path>, overrides: &Overrides) -> Result<Self, ConfigError> {
        Self::of_files(&Files::read(path.as_ref(), &overrides.include)?, overrides)
    }

    /// Checks the text of a file. `path` names it in messages, and relative paths start beside it.
    pub fn parse(text: &str, path: impl AsRef<Path>, overrides: &Overrides) -> Result<Self, ConfigError> {
        Self::of_files(&Files::gather(text, path.as_ref(), &overrides.include), overrides)
    }

    /// Checks the texts of a config's files.
    pub(crate) fn of_files(files: &Files, overrides: &Overrides) -> Result<Self, ConfigError> {
        // Taken first, so that a file which changes meanwhile is seen to have changed.
        let sources = Sources::of(files.clone());
        Document::read(files, &root_keys::KEYS, |root| Self::read(root, overrides, sources))
    }

    /// Reads a file without its `[registry]`, for `weir demo`. For an embedded broker, it also leaves out `[kafka]` and
    /// the listeners' settings.
    pub(crate) fn load_for_demo(path: &Path, overrides: &Overrides, is_embedded: bool) -> Result<Self, ConfigError> {
        let prune = |root: &mut DeTable| {
            root.remove(root_keys::registry.name);
            if is_embedded {
                root.remove(root_keys::kafka.name);
                listener::keep_only_names(root);
            }
        };
        let files = Files::read(path, &overrides.include)?;
        Document::read_pruned(&files, &root_keys::KEYS, prune, |root| Self::read_unwatched(root, overrides))
    }

    /// Returns the subject that the registry's serializers give a topic's values by default.
    pub(crate) fn topic_subject(&self, topic: &str) -> String {
        let mut strategy = SubjectNameStrategy::Topic;
        if self.framing == Framing::Glue {
            strategy.follow_glue();
        }
        strategy.subject(topic, "")
    }

    /// Returns what all its pipelines and topologies share.
    pub(crate) fn environment(&self) -> Environment {
        let keyrings = self.keys.iter().map(|key| (key.name.clone(), Keyring::shared(key))).collect();
        let tables = self.table_sources(|name| self.dataflow().looks_up(name));
        Environment {
            framing: self.framing,
            max_nesting: self.limits.max_nesting,
            keyrings,
            tables,
            rule_sets: self.rule_sets.clone(),
        }
    }

    /// Returns the tables whose names are wanted, with their rows.
    pub(crate) fn table_sources(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Arc<TableSource>> {
        let source = |(config, table): (&TableConfig, &Arc<crate::table::Table>)| {
            Arc::new(TableSource {
                topic: config.topic.as_str().into(),
                input: config.input.clone(),
                table: table.clone(),
            })
        };
        self.tables.iter().zip(&self.table_rows).filter(|(config, _)| is_wanted(&config.name)).map(source).collect()
    }

    /// Gives each table rows of its own, with none so far. A test fills those that are local.
    pub(crate) fn make_table_rows(&mut self, is_local: bool) {
        self.table_rows = self.tables.iter().map(|table| crate::table::Table::new(&table.name, is_local)).collect();
    }

    /// Replaces each key in a key service with one that follows from its name, for a run that keeps nothing.
    pub(crate) fn make_keys_local(&mut self) {
        self.drop_key_topics();
        for key in &mut self.keys {
            keys::make_local(key);
        }
    }

    /// Keeps the keys of people in memory alone, for a run that must leave nothing in the cluster.
    pub(crate) fn drop_key_topics(&mut self) {
        for key in &mut self.keys {
            Arc::make_mut(key).topic = None;
        }
    }

    /// Returns the name of the listener that stands for all, where a command must pick one.
    pub(crate) fn first_listener(&self) -> &str {
        self.listeners.first().map_or("", |listener| &listener.name)
    }

    /// Returns the parts of the config that the hiding check looks at.
    pub(crate) fn dataflow(&self) -> Dataflow<'_> {
        Dataflow {
            listener_names: listener::names(&self.listeners),
            pipelines: &self.pipelines,
            tables: &self.tables,
            topologies: &self.topologies,
            own_topics: &self.own_topics,
        }
    }

    /// Reads a config that is never served, and so never reloaded.
    fn read_unwatched(root: &Table, overrides: &Overrides) -> Option<Self> {
        Self::read(root, overrides, Sources::of(Files::gather("", root.folder(), &[])))
    }

    fn read(root: &Table, overrides: &Overrides, sources: Sources) -> Option<Self> {
        root.get(root_keys::include).and_then(Item::texts);
        let namespace = root.value(root_keys::namespace, Item::name);
        let data_dir = root.value(root_keys::data_dir, Item::text);
        let drain_timeout = root.value(root_keys::drain_timeout, duration);
        let kafka_section = root.section(root_keys::kafka);
        let kafka = KafkaConfig::read(&kafka_section, overrides);
        let registry_section = root.section(root_keys::registry);
        let framing = registry::read_framing(&registry_section);
        let registry = RegistryConfig::read(&registry_section, overrides, framing);
        let admin = listener::bind_address(
            &root.section(root_keys::admin),
            admin_keys::bind,
            ("--admin", overrides.admin.as_deref()),
        );
        let has_credentials =
            kafka_section.has(kafka::kafka_keys::sasl) || kafka.tls.as_ref().is_some_and(|tls| tls.identity.is_some());
        let listeners = listener::read_all(root, overrides, admin, has_credentials);
        let has_registry = framing == Framing::Glue
            || registry_section.has(registry::registry_keys::url)
            || overrides.schema_registry_url.is_some();
        let keys = keys::read_all(root.get(root_keys::keys), &namespace);
        let key_names: Vec<_> = keys.iter().map(|key| key.name.as_str()).collect();
        let mut tables = table::read_all(root, has_registry);
        if framing == Framing::Glue {
            for table in &mut tables {
                table.input.subject_strategy.follow_glue();
            }
        }
        let table_names: Vec<_> = tables.iter().map(|table| table.name.as_str()).collect();
        let rule_sets = rules::read_all(root.get(root_keys::rules));
        let steps = step::StepReader {
            kinds: &overrides.extensions.step_kinds(),
            key_names: &key_names,
            table_names: &table_names,
            rule_sets: &rule_sets,
            is_topology: false,
        };
        let node_steps = step::StepReader { is_topology: true, ..steps };
        let nodes =
            node::NodeReader { steps: &node_steps, operators: &overrides.extensions.operator_kinds(), tables: &tables };
        let mut pipelines = pipeline::read_all(root, &steps, &listeners, has_registry);
        view::read_all(root, &steps, has_registry, &mut pipelines);
        let mut topologies = topology::read_all(root, &nodes, &namespace, has_registry);
        if framing == Framing::Glue {
            registry::name_subjects_as_glue(&mut pipelines, &mut topologies);
        }
        view::check_uses(root, &tables, &pipelines, &topologies);
        let cases = cases::read_all(root, &pipelines, &topologies);
        let limits = Limits::read(&root.section(root_keys::limits));
        let lease = LeaseConfig::read(&root.section(root_keys::lease));
        let data_dir_start = root.get(root_keys::data_dir).map_or(root.folder(), Item::folder);
        let data_dir = overrides.data_dir.clone().unwrap_or_else(|| data_dir_start.join(data_dir));
        if let Some(view) = pipelines.iter().find(|pipeline| pipeline.view.is_some()) {
            kafka.require_own_connections(&kafka_section, &view.owner().to_string());
        }
        let key_topics = keys.iter().flat_map(|key| &key.topic);
        let policy_keys = keys.iter().filter(|key| root.policy_declares("key", &key.name));
        let policy_key_topics: Vec<_> = policy_keys.flat_map(|key| &key.topic).collect();
        let mut own_topics = OwnTopics::new(&pipelines, &topologies, key_topics.chain([&lease.topic]));
        own_topics.open_to_policy(&pipelines, &topologies, &policy_key_topics);
        let dataflow = Dataflow {
            listener_names: listener::names(&listeners),
            pipelines: &pipelines,
            tables: &tables,
            topologies: &topologies,
            own_topics: &own_topics,
        };
        for problem in hiding::envelope_problems(&dataflow) {
            root.problem_within(|entries| find_span(entries, &problem.path), problem.message, problem.remedy);
        }
        let mut leaks = hiding::find_leaks(&dataflow);
        policy::check_settings(root, &dataflow, &keys);
        let in_steps = hiding::breaches_by_steps(&dataflow, &mut leaks);
        for breach in in_steps.into_iter().chain(hiding::breaches_by_topics(&dataflow, &policy_key_topics)) {
            root.problem_within(|entries| find_span(entries, &breach.path), breach.message, breach.remedy);
        }
        for violation in &leaks.violations {
            root.problem_within(
                |entries| find_span(entries, &violation.path),
                violation.message(),
                &violation.remedy(),
            );
        }
        leaks.apply_safeguards(&mut pipelines, &mut tables, &mut topologies);
        let mut config = Self {
            own_topics,
            namespace,
            data_dir,
            drain_timeout,
            kafka,
            registry,
            framing,
            admin: admin?,
            listeners,
            pipelines,
            tables,
            table_rows: Vec::new(),
            topologies,
            keys,
            rule_sets,
            cases,
            limits,
            lease,
            sources,
        };
        config.make_table_rows(false);
        if let Some(step) = config.dataflow().steps().find(|step| step.effects.follows_topic()) {
            config.kafka.require_own_connections(&kafka_section, &format!("the step `{}`", step.name));
        } else if let Some(key) = keys::first_with_topic(root.get(root_keys::keys)) {
            // A `decrypt` does not say that it will read a key topic.
            config.kafka.require_own_connections(&kafka_section, &format!("the topic of the key `{key}`"));
        }
        Some(config)
    }
}

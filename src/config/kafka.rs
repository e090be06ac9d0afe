//! The `[kafka]` table.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Overrides, SaslConfig};
use crate::document::declare::declare_table;
use crate::document::values::Secret;
use crate::document::{Item, Table};
use crate::identity::WorkloadIdentity;
use crate::tls::TlsConfig;

declare_table! {
    pub(super) mod kafka_keys {
        /// Brokers to connect to first, as host:port, in a list or with commas between them.
        bootstrap_servers: List(&Text) => Default(["localhost:9092"]),
        /// TLS between weir and the brokers. `tls = {}` trusts the system's roots.
        tls: crate::tls::tls_keys::TABLE,
        /// weir's own SASL credentials, for its own clients and for listeners with `auth = "proxy"`.
        sasl: crate::config::sasl::sasl_keys::TABLE,
        /// librdkafka settings for weir's own clients.
        properties: DottedMap(&Scalar),
    }
}

#[derive(Debug, Clone)]
pub struct KafkaConfig {
    pub bootstrap_servers: Vec<String>,
    pub tls: Option<TlsConfig>,
    pub sasl: Option<SaslConfig>,
    /// librdkafka settings for weir's own clients.
    pub properties: BTreeMap<String, Secret>,
}

impl KafkaConfig {
    pub(super) fn read(table: &Table, overrides: &Overrides) -> Self {
        let flag = ("--bootstrap-servers", overrides.bootstrap_servers.as_deref());
        let servers = table.overridden(
            kafka_keys::bootstrap_servers,
            flag,
            "list host:port pairs, as in \"localhost:9092\"",
            |text| split(text, server),
        );
        let listed = table.get(kafka_keys::properties).into_iter().flat_map(Item::dotted_entries);
        let mut properties: BTreeMap<_, _> =
            listed.filter_map(|(key, item)| Some((key, item.scalar_text()?))).collect();
        properties.extend(overrides.kafka_properties.clone());
        let bootstrap_servers = servers.unwrap_or_default();
        Self {
            tls: table.get(kafka_keys::tls).and_then(Item::table).map(|tls| TlsConfig::read(&tls)),
            sasl: (table.get(kafka_keys::sasl).and_then(Item::table))
                .and_then(|sasl| SaslConfig::read(&sasl, &bootstrap_servers)),
            bootstrap_servers,
            properties: properties.into_iter().map(|(key, value)| (key, Secret(value))).collect(),
        }
    }

    /// Notes a problem if weir's own connections, which `feature` needs, lack the security that `properties` set up.
    pub(super) fn require_own_connections(&self, table: &Table, feature: &str) {
        if self.is_secured_by_properties() {
            let message = format!("{feature} needs weir's own connections, which kafka.properties do not secure");
            table.problem::<()>(message, "set tls and sasl under [kafka] instead");
        }
    }

    pub fn workload_identity(&self) -> Option<&Arc<WorkloadIdentity>> {
        self.sasl.as_ref()?.workload_identity()
    }

    /// Returns true if `properties` set up TLS or authentication, which then only librdkafka's connections have.
    pub fn is_secured_by_properties(&self) -> bool {
        self.properties.keys().any(|key| ["security.", "sasl.", "ssl."].iter().any(|kind| key.starts_with(kind)))
    }
}

/// Parses a list of addresses with commas between them.
pub(super) fn split<T>(text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let entries: Vec<_> =
        text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(parse).collect::<Result<_, _>>()?;
    if entries.is_empty() { Err("no address is given".to_owned()) } else { Ok(entries) }
}

fn server(text: &str) -> Result<String, String> {
    // Java and librdkafka both take the listener's name in front.
    let names = ["PLAINTEXT://", "SSL://", "SASL_PLAINTEXT://", "SASL_SSL://"];
    let address = names.iter().find_map(|name| text.strip_prefix(name)).unwrap_or(text);
    match address.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => {
            Ok(address.to_owned())
        }
        _ => Err(format!("\"{text}\" is not a broker address")),
    }
}

//! The `sasl` table in `[kafka]`, which holds weir's own credentials.

use std::sync::Arc;

use crate::aws;
use crate::document::declare::declare_table;
use crate::document::values::Secret;
use crate::document::{Item, Table};
use crate::http::config::{OAuthConfig, oauth, oauth_keys};
use crate::http::workload::variable;
use crate::identity::{AWS_MSK_IAM, WorkloadIdentity};
use crate::tls;
use crate::tls::TlsConfig;

const OAUTHBEARER: &str = "OAUTHBEARER";

const MECHANISMS: [(&str, &str); 5] = [
    ("PLAIN", "PLAIN"),
    ("SCRAM-SHA-256", "SCRAM-SHA-256"),
    ("SCRAM-SHA-512", "SCRAM-SHA-512"),
    (OAUTHBEARER, OAUTHBEARER),
    (AWS_MSK_IAM, AWS_MSK_IAM),
];

#[derive(Clone, Copy)]
enum Platform {
    Azure,
    Google,
}

const PLATFORMS: [(&str, Platform); 2] = [("azure", Platform::Azure), ("google", Platform::Google)];

declare_table! {
    pub(super) mod sasl_keys + oauth_keys {
        /// The SASL mechanism. PLAIN and SCRAM take a user, and OAUTHBEARER a client or `workload_identity`.
        mechanism: Choice(&MECHANISMS) => Required("SCRAM-SHA-512"),
        /// The user, for PLAIN and SCRAM.
        username: Text => RequiredAtTimes("weir"),
        /// The password, for PLAIN and SCRAM.
        password: Text => RequiredAtTimes("${KAFKA_PASSWORD}"),
        /// A PEM file of the certificates to trust at `token_url`. By default the system's roots.
        token_ca_file: Text,
        /// SASL extensions that go with the token, such as Confluent Cloud's `logicalCluster`.
        extensions: DottedMap(&Text),
        /// The cloud that gives OAUTHBEARER its tokens, in place of `token_url` and a client.
        workload_identity: Choice(&PLATFORMS),
        /// The cluster's region, for AWS_MSK_IAM. By default that of the brokers' names, or else the variable AWS_REGION.
        region: Text,
    }
}

#[derive(Debug, Clone)]
pub enum SaslConfig {
    Password {
        mechanism: &'static str,
        username: String,
        password: Secret,
    },
    OAuth {
        client: OAuthConfig,
        tls: TlsConfig,
        extensions: Vec<(String, String)>,
    },
    /// All clients of a config share it, and so its tokens.
    Workload(Arc<WorkloadIdentity>),
}

impl SaslConfig {
    pub(super) fn read(table: &Table, bootstrap_servers: &[String]) -> Option<Self> {
        let mechanism = table.require(sasl_keys::mechanism).and_then(|item| item.choice(&MECHANISMS));
        if mechanism == Some(AWS_MSK_IAM) {
            let implied = bootstrap_servers.iter().find_map(|address| aws::msk::region_of(address));
            let region = aws::config::read_region(table, table.get(sasl_keys::region), implied)?;
            let credentials = aws::config::credential_source(&region, &variable);
            return Some(Self::Workload(Arc::new(WorkloadIdentity::aws(region, credentials))));
        }
        if mechanism.is_none_or(|mechanism| mechanism == OAUTHBEARER)
            && let Some(platform) = table.get(sasl_keys::workload_identity)
        {
            let identity = match platform.choice(&PLATFORMS)? {
                Platform::Azure => WorkloadIdentity::azure(azure_scope(table, bootstrap_servers)?, &variable),
                Platform::Google => WorkloadIdentity::google(&variable),
            };
            return Some(Self::Workload(Arc::new(identity)));
        }
        // A misspelt mechanism should not make every other key unknown.
        if mechanism.map_or(table.has(oauth_keys::token_url), |mechanism| mechanism == OAUTHBEARER) {
            let roots = table.get(sasl_keys::token_ca_file).and_then(|item| tls::roots(table, item));
            let listed = table.get(sasl_keys::extensions).into_iter().flat_map(Item::dotted_entries);
            let extensions = listed.filter_map(|(key, item)| extension(key, item)).collect();
            return Some(Self::OAuth { client: oauth(table)?, tls: TlsConfig { roots, identity: None }, extensions });
        }
        let username = table.require(sasl_keys::username).and_then(Item::text);
        let password = table.require(sasl_keys::password).and_then(Item::text);
        Some(Self::Password { mechanism: mechanism?, username: username?, password: Secret(password?) })
    }

    /// Returns the mechanism that brokers see.
    pub fn mechanism(&self) -> &'static str {
        if let Self::Password { mechanism, .. } = self { mechanism } else { OAUTHBEARER }
    }

    /// Returns the mechanism as the config names it.
    pub fn name(&self) -> &'static str {
        match self.workload_identity().map(|identity| &**identity) {
            Some(WorkloadIdentity::Aws { .. }) => AWS_MSK_IAM,
            _ => self.mechanism(),
        }
    }

    pub fn workload_identity(&self) -> Option<&Arc<WorkloadIdentity>> {
        if let Self::Workload(identity) = self { Some(identity) } else { None }
    }
}

/// Reads the scope of an Entra token. By default it is that of the Event Hubs namespace which is the bootstrap server.
fn azure_scope(table: &Table, bootstrap_servers: &[String]) -> Option<String> {
    match table.get(oauth_keys::scope) {
        Some(item) => Some(item.texts()?.join(" ")),
        None => Some(format!("https://{}/.default", bootstrap_servers.first()?.rsplit_once(':')?.0)),
    }
}

/// Reads a SASL extension. RFC 7628 allows only letters in a key, and librdkafka takes them all in one list with
/// commas.
fn extension(key: String, item: Item) -> Option<(String, String)> {
    let value = item.text()?;
    let is_key = key != "auth" && !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphabetic());
    if is_key && value.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',') {
        return Some((key, value));
    }
    item.problem(
        format!("`{key}` cannot be sent as an extension"),
        "use letters for its name, and no space or comma in its value",
    )
}

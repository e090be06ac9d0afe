//! The `sasl` table in `[kafka]`, which holds weir's own credentials.

use crate::document::declare::declare_table;
use crate::document::values::Secret;
use crate::document::{Item, Table};
use crate::http::config::{OAuthConfig, oauth, oauth_keys};
use crate::tls;
use crate::tls::TlsConfig;

const OAUTHBEARER: &str = "OAUTHBEARER";

const MECHANISMS: [(&str, &str); 4] = [
    ("PLAIN", "PLAIN"),
    ("SCRAM-SHA-256", "SCRAM-SHA-256"),
    ("SCRAM-SHA-512", "SCRAM-SHA-512"),
    (OAUTHBEARER, OAUTHBEARER),
];

declare_table! {
    pub(super) mod sasl_keys + oauth_keys {
        /// The SASL mechanism. OAUTHBEARER takes `token_url` and a client, the others `username` and `password`.
        mechanism: Choice(&MECHANISMS) => Required("SCRAM-SHA-512"),
        /// The user, for PLAIN and SCRAM.
        username: Text => RequiredAtTimes("weir"),
        /// The password, for PLAIN and SCRAM.
        password: Text => RequiredAtTimes("${KAFKA_PASSWORD}"),
        /// A PEM file of the certificates to trust at `token_url`. By default the system's roots.
        token_ca_file: Text,
        /// SASL extensions that go with the token, such as Confluent Cloud's `logicalCluster`.
        extensions: DottedMap(&Text),
    }
}

#[derive(Debug, Clone)]
pub enum SaslConfig {
    Password { mechanism: &'static str, username: String, password: Secret },
    OAuth { client: OAuthConfig, tls: TlsConfig, extensions: Vec<(String, String)> },
}

impl SaslConfig {
    pub(super) fn read(table: &Table) -> Option<Self> {
        let mechanism = table.require(sasl_keys::mechanism).and_then(|item| item.choice(&MECHANISMS));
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

    pub fn mechanism(&self) -> &'static str {
        if let Self::Password { mechanism, .. } = self { mechanism } else { OAUTHBEARER }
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

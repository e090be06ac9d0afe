//! `sasl` in `[kafka]`: weir's own login.

use super::document::{Item, Table};
use super::registry::oauth;
use super::{OAuthConfig, Secret, TlsConfig, tls};

const OAUTHBEARER: &str = "OAUTHBEARER";

#[derive(Debug, Clone)]
pub enum SaslConfig {
    Password { mechanism: &'static str, username: String, password: Secret },
    OAuth { client: OAuthConfig, tls: TlsConfig, extensions: Vec<(String, String)> },
}

impl SaslConfig {
    pub(super) fn read(table: &Table) -> Option<Self> {
        let mechanisms = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", OAUTHBEARER].map(|name| (name, name));
        let mechanism = table.require("mechanism", "\"SCRAM-SHA-512\"").and_then(|item| item.choice(&mechanisms));
        // A misspelt mechanism should not make every other key unknown.
        if mechanism.map_or(table.has("token_url"), |mechanism| mechanism == OAUTHBEARER) {
            let roots = table.get("token_ca_file").and_then(|item| tls::roots(table, item));
            let listed = table.get("extensions").into_iter().flat_map(Item::dotted_entries);
            let extensions = listed.filter_map(|(key, item)| extension(key, item)).collect();
            return Some(Self::OAuth { client: oauth(table)?, tls: TlsConfig { roots, identity: None }, extensions });
        }
        let username = table.require("username", "\"weir\"").and_then(Item::text);
        let password = table.require("password", "\"${KAFKA_PASSWORD}\"").and_then(Item::text);
        Some(Self::Password { mechanism: mechanism?, username: username?, password: Secret(password?) })
    }

    pub fn mechanism(&self) -> &'static str {
        if let Self::Password { mechanism, .. } = self { mechanism } else { OAUTHBEARER }
    }
}

/// RFC 7628 allows only letters in a key, and librdkafka takes them all in one list with commas.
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

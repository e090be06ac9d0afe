//! weir's own Kafka clients. They go straight to the brokers, past every pipeline.

mod connector;
mod delivery;
mod fetcher;
#[cfg(test)]
mod fetcher_tests;
mod leaders;
pub mod link;
pub mod login;
mod quiet;
mod scram;
mod side_writer;
pub mod tls;
mod topics;
mod transactional;

pub use connector::{BROKER_WANTS_TLS, Connection, Connector};
pub use delivery::{Delivery, Problem};
pub use fetcher::Fetcher;
pub use leaders::topic_id;
pub use quiet::Quiet;
use rdkafka::ClientConfig;
pub use side_writer::{Letter, SideOutputProducer, Unwritten};
pub use topics::{Admin, append};
pub use transactional::{Outgoing, TransactionError, TransactionalProducer};

use crate::config::{Config, KafkaConfig, SaslConfig};

/// librdkafka settings: TLS and the login, weir's `defaults`, then the user's properties.
pub fn client_config(config: &Config, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut client = ClientConfig::new();
    client.set("bootstrap.servers", config.kafka.bootstrap_servers.join(",")).set("client.id", &config.namespace);
    secure(&mut client, &config.kafka);
    let properties = config.kafka.properties.iter().map(|(key, value)| (key.as_str(), value.0.as_str()));
    for (key, value) in defaults.iter().copied().chain(properties) {
        client.set(key, value);
    }
    client
}

fn secure(client: &mut ClientConfig, KafkaConfig { tls, sasl, .. }: &KafkaConfig) {
    let mut set = |key, value: &str| {
        client.set(key, value);
    };
    let transport = if tls.is_some() { "SSL" } else { "PLAINTEXT" };
    set("security.protocol", &if sasl.is_some() { format!("SASL_{transport}") } else { transport.to_owned() });
    if let Some(tls) = tls {
        tls.roots.iter().for_each(|roots| set("ssl.ca.pem", &roots.0));
        if let Some(identity) = &tls.identity {
            set("ssl.certificate.pem", &identity.chain.0);
            set("ssl.key.pem", &identity.key.0);
        }
    }
    let Some(sasl) = sasl else { return };
    set("sasl.mechanism", sasl.mechanism());
    match sasl {
        SaslConfig::Password { username, password, .. } => {
            set("sasl.username", username);
            set("sasl.password", &password.0);
        }
        SaslConfig::OAuth { client, tls, extensions } => {
            set("sasl.oauthbearer.method", "oidc");
            set("sasl.oauthbearer.token.endpoint.url", client.token_url.as_str());
            set("sasl.oauthbearer.client.id", &client.client_id);
            set("sasl.oauthbearer.client.secret", &client.client_secret.0);
            client.scope.iter().for_each(|scope| set("sasl.oauthbearer.scope", scope));
            tls.roots.iter().for_each(|roots| set("https.ca.pem", &roots.0));
            if !extensions.is_empty() {
                let pairs: Vec<_> = extensions.iter().map(|(key, value)| format!("{key}={value}")).collect();
                set("sasl.oauthbearer.extensions", &pairs.join(","));
            }
        }
    }
}

/// Has librdkafka check the user's properties, and gives the names of those that it refuses.
/// Its own message would quote the value.
pub fn refused_properties(config: &Config) -> Vec<&str> {
    let is_refused = |key: &str, value: &str| ClientConfig::new().set(key, value).create_native_config().is_err();
    config
        .kafka
        .properties
        .iter()
        .filter(|(key, value)| is_refused(key, &value.0))
        .map(|(key, _)| key.as_str())
        .collect()
}

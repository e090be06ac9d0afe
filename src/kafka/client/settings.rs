//! The settings of a librdkafka client.

use std::sync::Arc;

use rdkafka::config::FromClientConfigAndContext;
use rdkafka::error::KafkaResult;
use rdkafka::{ClientConfig, ClientContext};

use super::login::WithLogin;
use crate::config::{Config, KafkaConfig, SaslConfig};
use crate::identity::WorkloadIdentity;

#[derive(Clone)]
pub struct ClientSettings {
    pub(super) properties: ClientConfig,
    tokens: Option<Arc<WorkloadIdentity>>,
}

impl ClientSettings {
    /// Applies TLS and authentication, then weir's `defaults`, then the user's properties.
    pub fn new(config: &Config, defaults: &[(&str, &str)]) -> Self {
        let mut settings = Self { properties: ClientConfig::new(), tokens: config.kafka.workload_identity().cloned() };
        settings.set("bootstrap.servers", config.kafka.bootstrap_servers.join(","));
        settings.set("client.id", &config.namespace);
        settings.set_security(&config.kafka);
        for (key, value) in defaults {
            settings.set(key, *value);
        }
        for (key, value) in &config.kafka.properties {
            settings.set(key, &value.0);
        }
        settings
    }

    /// Sets a property, whatever the user has set.
    pub fn set(&mut self, key: &str, value: impl Into<String>) -> &mut Self {
        self.properties.set(key, value);
        self
    }

    pub fn remove(&mut self, key: &str) -> &mut Self {
        self.properties.remove(key);
        self
    }

    pub(super) fn create<C: ClientContext, T: FromClientConfigAndContext<WithLogin<C>>>(
        &self,
        own: C,
    ) -> KafkaResult<T> {
        self.properties.create_with_context(WithLogin { own, tokens: self.tokens.clone() })
    }

    fn set_security(&mut self, KafkaConfig { tls, sasl, .. }: &KafkaConfig) {
        let transport = if tls.is_some() { "SSL" } else { "PLAINTEXT" };
        self.set("security.protocol", if sasl.is_some() { format!("SASL_{transport}") } else { transport.to_owned() });
        if let Some(tls) = tls {
            if let Some(roots) = &tls.roots {
                self.set("ssl.ca.pem", &roots.0);
            }
            if let Some(identity) = &tls.identity {
                self.set("ssl.certificate.pem", &identity.chain.0);
                self.set("ssl.key.pem", &identity.key.0);
            }
        }
        if let Some(sasl) = sasl {
            self.set_sasl(sasl);
        }
    }

    fn set_sasl(&mut self, sasl: &SaslConfig) {
        self.set("sasl.mechanism", sasl.mechanism());
        match sasl {
            SaslConfig::Password { username, password, .. } => {
                self.set("sasl.username", username);
                self.set("sasl.password", &password.0);
            }
            SaslConfig::Workload(_) => {}
            SaslConfig::OAuth { client, tls, extensions } => {
                self.set("sasl.oauthbearer.method", "oidc");
                self.set("sasl.oauthbearer.token.endpoint.url", client.token_url.as_str());
                self.set("sasl.oauthbearer.client.id", &client.client_id);
                self.set("sasl.oauthbearer.client.secret", &client.client_secret.0);
                if let Some(scope) = &client.scope {
                    self.set("sasl.oauthbearer.scope", scope);
                }
                if let Some(roots) = &tls.roots {
                    self.set("https.ca.pem", &roots.0);
                }
                if !extensions.is_empty() {
                    let pairs: Vec<_> = extensions.iter().map(|(key, value)| format!("{key}={value}")).collect();
                    self.set("sasl.oauthbearer.extensions", pairs.join(","));
                }
            }
        }
    }
}

/// Returns the names of the user's properties that librdkafka refuses.
/// librdkafka's own message would quote the value.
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

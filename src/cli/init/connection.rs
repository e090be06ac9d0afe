//! Writes the tables of the config that say where weir connects and listens, without any credentials.

use std::fmt::Write;
use std::path::{Path, absolute};

use anyhow::Result;

use super::text::{list, string};
use crate::config::{Config, KafkaConfig, Overrides, RegistryAuth, RegistryConfig};

const STARTER_REGISTRY: &str = "http://localhost:8081";

/// The librdkafka settings that hold no secret. Any other may, so only its name is written.
const PUBLIC_PROPERTIES: [&str; 10] = [
    "broker.address.family",
    "client.id",
    "client.rack",
    "enable.ssl.certificate.verification",
    "sasl.kerberos.service.name",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.oauthbearer.method",
    "security.protocol",
    "ssl.endpoint.identification.algorithm",
];

/// The librdkafka settings that name a file.
const FILE_PROPERTIES: [&str; 3] = ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location"];

#[derive(Default)]
pub struct Connection {
    pub text: String,
    /// Whether the flags had something that the text lacks.
    pub withholds_secrets: bool,
}

impl Connection {
    /// Writes the tables for `config`, which is the config that `overrides` give with the lines of `framing`.
    pub fn new(config: &Config, overrides: &Overrides, framing: &str, is_starter: bool) -> Result<Self> {
        let mut connection = Self::default();
        if let Some(data_dir) = &overrides.data_dir {
            writeln!(connection.text, "data_dir = {}\n", path(data_dir)?)?;
        }
        connection.kafka(&config.kafka)?;
        match &config.registry {
            Some(registry) => connection.registry(registry)?,
            None if is_starter => writeln!(connection.text, "\n[registry]\nurl = {}", string(STARTER_REGISTRY))?,
            None if !framing.is_empty() => writeln!(connection.text, "\n[registry]")?,
            None => {}
        }
        connection.text.push_str(framing);
        if let Some(admin) = &overrides.admin {
            writeln!(connection.text, "\n[admin]\nbind = {}", string(admin))?;
        }
        if let Some(listen) = &overrides.listen {
            writeln!(connection.text, "\n[[listener]]\nname = \"app\"\nbind = {}", string(listen))?;
        }
        Ok(connection)
    }

    fn kafka(&mut self, kafka: &KafkaConfig) -> Result<()> {
        writeln!(self.text, "[kafka]\nbootstrap_servers = {}", list(&kafka.bootstrap_servers))?;
        let property = |key: &str| kafka.properties.get(key).map(|value| value.0.as_str());
        // The properties cover only weir's own clients, and not the connections that it makes for others.
        if property("security.protocol").is_some_and(|protocol| protocol.to_lowercase().contains("ssl")) {
            match property("ssl.ca.location").map(Path::new).filter(|roots| roots.is_file()) {
                Some(roots) => writeln!(self.text, "tls = {{ ca_file = {} }}", path(roots)?)?,
                None => writeln!(self.text, "tls = {{}}")?,
            }
        }
        if !kafka.properties.is_empty() {
            writeln!(self.text, "\n[kafka.properties]")?;
        }
        for (key, value) in &kafka.properties {
            if PUBLIC_PROPERTIES.contains(&key.as_str()) {
                writeln!(self.text, "{} = {}", string(key), string(&value.0))?;
            } else if FILE_PROPERTIES.contains(&key.as_str()) && Path::new(&value.0).exists() {
                writeln!(self.text, "{} = {}", string(key), path(Path::new(&value.0))?)?;
            } else {
                let variable = key.to_uppercase().replace('.', "_");
                writeln!(self.text, "# {} = \"${{KAFKA_{variable}}}\"", string(key))?;
                self.withholds_secrets = true;
            }
        }
        Ok(())
    }

    fn registry(&mut self, registry: &RegistryConfig) -> Result<()> {
        let mut urls = Vec::new();
        for mut url in registry.urls.iter().cloned() {
            self.withholds_secrets |= url.query().is_some();
            url.set_query(None);
            url.set_fragment(None);
            urls.push(url.as_str().trim_end_matches('/').to_owned());
        }
        let urls = if let [only] = &urls[..] { string(only) } else { list(&urls) };
        writeln!(self.text, "\n[registry]\nurl = {urls}")?;
        if let Some(context) = &registry.context {
            writeln!(self.text, "context = {}", string(context))?;
        }
        if registry.auth != RegistryAuth::None {
            self.text.push_str("# username = \"${REGISTRY_USERNAME}\"\n# password = \"${REGISTRY_PASSWORD}\"\n");
            self.withholds_secrets = true;
        }
        Ok(())
    }
}

/// Returns a path as an absolute one in a TOML string. A flag's path starts at the working directory, but a config's
/// starts at its own folder.
fn path(path: &Path) -> Result<String> {
    Ok(string(&absolute(path)?.to_string_lossy()))
}

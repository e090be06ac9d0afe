//! Writes the tables of the config that say where weir connects and listens, without any credentials.

use std::fmt::Write;
use std::path::{Path, absolute};

use anyhow::Result;
use clap::Args;
use reqwest::Url;

use super::text::{list, string};
use crate::aws::glue::GlueConfig;
use crate::config::{Config, KafkaConfig, Overrides, RegistryAuth, RegistryConfig};
use crate::framing::{FRAMINGS, ID_KINDS};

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

/// The flags that stand for config keys, which the other commands read from the file.
#[derive(Args)]
pub struct Settings {
    /// Log in over TLS with the identity that this cloud gives, as `kafka.sasl`; aws is MSK's IAM
    #[arg(long, value_name = "CLOUD", value_parser = ["aws", "azure", "google"])]
    workload_identity: Option<String>,
    /// Take schemas from this registry in AWS Glue, as `[registry.glue]` [default: default-registry]
    #[arg(long, value_name = "REGISTRY", num_args = 0..=1, default_missing_value = "default-registry")]
    glue: Option<String>,
    /// How records name their schemas, as `registry.framing` [default: confluent]
    #[arg(long, conflicts_with = "glue", value_parser = FRAMINGS.map(|(name, _)| name))]
    framing: Option<String>,
    /// Which of Apicurio's ids records have, as `registry.use_id`
    #[arg(long, requires = "framing", value_name = "KIND", value_parser = ID_KINDS.map(|(name, _)| name))]
    use_id: Option<String>,
}

impl Settings {
    /// Returns the tables that the flags stand for.
    pub fn tables(&self) -> String {
        let glue = self.glue.as_ref().map(|name| format!("glue.registry = {}\n", string(name))).unwrap_or_default();
        format!("[kafka]\n{}[registry]\n{}{glue}", self.login_lines(), self.framing_lines())
    }

    fn login_lines(&self) -> String {
        let keys = match self.workload_identity.as_deref() {
            None => return String::new(),
            Some("aws") => "mechanism = \"AWS_MSK_IAM\"".to_owned(),
            Some(cloud) => format!("mechanism = \"OAUTHBEARER\", workload_identity = {}", string(cloud)),
        };
        format!("tls = {{}}\nsasl = {{ {keys} }}\n")
    }

    fn framing_lines(&self) -> String {
        let given = [("framing", &self.framing), ("use_id", &self.use_id)].into_iter();
        given.filter_map(|(key, value)| Some(format!("{key} = {}\n", string(value.as_ref()?)))).collect()
    }
}

#[derive(Default)]
pub struct Connection {
    pub text: String,
    /// Whether the flags had something that the text lacks.
    pub withholds_secrets: bool,
}

impl Connection {
    /// Writes the tables for `config`, which is the config that `overrides` and `settings` give.
    pub fn new(config: &Config, overrides: &Overrides, settings: &Settings, is_starter: bool) -> Result<Self> {
        let framing = settings.framing_lines();
        let mut connection = Self::default();
        if let Some(data_dir) = &overrides.data_dir {
            writeln!(connection.text, "data_dir = {}\n", path(data_dir)?)?;
        }
        connection.kafka(&config.kafka, &settings.login_lines())?;
        match &config.registry {
            Some(RegistryConfig { glue: Some(glue), .. }) => connection.glue(glue, overrides)?,
            Some(registry) => connection.registry(registry)?,
            None if is_starter => writeln!(connection.text, "\n[registry]\nurl = {}", string(STARTER_REGISTRY))?,
            None if !framing.is_empty() => writeln!(connection.text, "\n[registry]")?,
            None => {}
        }
        connection.text.push_str(&framing);
        if let Some(admin) = &overrides.admin {
            writeln!(connection.text, "\n[admin]\nbind = {}", string(admin))?;
        }
        if let Some(listen) = &overrides.listen {
            writeln!(connection.text, "\n[[listener]]\nname = \"app\"\nbind = {}", string(listen))?;
        }
        Ok(connection)
    }

    fn kafka(&mut self, kafka: &KafkaConfig, login_lines: &str) -> Result<()> {
        writeln!(self.text, "[kafka]\nbootstrap_servers = {}", list(&kafka.bootstrap_servers))?;
        self.text.push_str(login_lines);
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

    fn glue(&mut self, GlueConfig { registry, aws }: &GlueConfig, overrides: &Overrides) -> Result<()> {
        writeln!(self.text, "\n[registry.glue]\nregistry = {}\nregion = {}", string(registry), string(&aws.region))?;
        if overrides.schema_registry_url.is_some() {
            let endpoint = self.without_secrets(&aws.endpoint);
            writeln!(self.text, "endpoint = {}", string(&endpoint))?;
        }
        Ok(())
    }

    fn without_secrets(&mut self, url: &Url) -> String {
        self.withholds_secrets |= url.query().is_some();
        format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
    }

    fn registry(&mut self, registry: &RegistryConfig) -> Result<()> {
        let urls: Vec<_> = registry.urls.iter().map(|url| self.without_secrets(url)).collect();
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

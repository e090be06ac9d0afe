//! The flags that every command takes, and the config that they lead to.

use std::path::{Path, PathBuf};

use clap::Args;

use super::logging::LogFormat;
use crate::config::{Config, Extensions, Overrides};
use crate::document::problem::ConfigError;

const DEFAULT_FILE: &str = "proxy.toml";

/// `WEIR_KAFKA_CLIENT_RACK` sets `client.rack`. Kubernetes injects bare `KAFKA_*` names.
const PROPERTY_PREFIX: &str = "WEIR_KAFKA_";

#[derive(Args)]
pub struct Options {
    /// The config file [default: proxy.toml]
    #[arg(short, long, global = true, env = "WEIR_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Policy files that load before the config file, which cannot weaken them; may be repeated
    #[arg(long, global = true, env = "WEIR_INCLUDE", value_name = "PATTERN")]
    pub include: Vec<String>,
    /// The Kafka cluster, as host:port pairs with commas between them
    #[arg(long, global = true, env = "WEIR_BOOTSTRAP_SERVERS", value_name = "SERVERS")]
    pub bootstrap_servers: Option<String>,
    /// The schema registry
    #[arg(long, global = true, env = "WEIR_SCHEMA_REGISTRY_URL", hide_env_values = true, value_name = "URL")]
    schema_registry_url: Option<String>,
    /// The bootstrap address of the first listener [default: 127.0.0.1:19092]
    #[arg(long, global = true, env = "WEIR_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,
    /// The address of /metrics, /healthz and /readyz [default: 127.0.0.1:9190]
    #[arg(long, global = true, env = "WEIR_ADMIN", value_name = "HOST:PORT")]
    pub admin: Option<String>,
    /// The folder for the journal and the brokers' ports [default: data, beside the config file]
    #[arg(long, global = true, env = "WEIR_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A librdkafka setting for weir's own clients; may be repeated
    #[arg(long, global = true, env = "WEIR_KAFKA_CONFIG", hide_env_values = true, value_name = "KEY=VALUE")]
    kafka_config: Vec<String>,
    /// How logs are written; WEIR_LOG sets their level
    #[arg(long, global = true, env = "WEIR_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,
    #[arg(skip)]
    pub extensions: Extensions,
}

impl Options {
    pub fn overrides(&self) -> Result<Overrides, ConfigError> {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let key = name.to_str()?.strip_prefix(PROPERTY_PREFIX)?;
            if key == "CONFIG" || is_service_link(key) {
                return None;
            }
            let property = key.to_lowercase().replace('_', ".");
            Some(Ok((property, value.into_string().ok()?)))
        });
        let flags = self.kafka_config.iter().map(|setting| match setting.split_once('=') {
            Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
            None => Err(ConfigError::about(
                "--kafka-config",
                "a setting has no `=`".to_owned(),
                "write KEY=VALUE, as in client.rack=eu-1",
            )),
        });
        Ok(Overrides {
            bootstrap_servers: self.bootstrap_servers.clone(),
            schema_registry_url: self.schema_registry_url.clone(),
            listen: self.listen.clone(),
            admin: self.admin.clone(),
            data_dir: self.data_dir.clone(),
            kafka_properties: variables.chain(flags).collect::<Result<_, _>>()?,
            include: self.include.clone(),
            extensions: self.extensions.clone(),
        })
    }

    pub fn path(&self) -> &Path {
        self.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE))
    }

    /// Loads the config file, or uses the flags alone if they name the brokers and there is no file.
    pub fn load(&self) -> Result<Config, ConfigError> {
        // A missing file must not quietly become a proxy that masks nothing.
        let needs_file = self.config.is_some() || !self.include.is_empty() || self.bootstrap_servers.is_none();
        if needs_file || self.path().symlink_metadata().is_ok() {
            return self.load_file();
        }
        tracing::warn!("there is no {DEFAULT_FILE}, so there are no pipelines and every record passes as it is");
        self.without_file("")
    }

    /// Returns the config that the flags and variables give, with these settings in place of a file.
    pub fn without_file(&self, settings: &str) -> Result<Config, ConfigError> {
        checked(Config::parse(settings, self.path(), &self.overrides()?)?)
    }

    pub fn load_file(&self) -> Result<Config, ConfigError> {
        checked(Config::load(self.path(), &self.overrides()?)?)
    }
}

fn checked(config: Config) -> Result<Config, ConfigError> {
    let protocol = config.kafka.properties.get("security.protocol");
    if protocol.is_some_and(|protocol| protocol.0.to_lowercase().contains("ssl")) && config.kafka.tls.is_none() {
        tracing::warn!("security.protocol covers only weir's own clients; the listeners need kafka.tls to use TLS");
    }
    let refused = crate::kafka::refused_properties(&config).join("`, `");
    if refused.is_empty() {
        return Ok(config);
    }
    Err(ConfigError::about("kafka.properties", format!("librdkafka refuses `{refused}`"), "check each name and value"))
}

/// Returns true for the variables that Kubernetes sets in every pod for a Service whose name begins with `weir-kafka`.
fn is_service_link(name: &str) -> bool {
    name.split('_').any(|word| word == "PORT") || name.ends_with("SERVICE_HOST")
}

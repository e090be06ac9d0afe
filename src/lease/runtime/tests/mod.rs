mod cluster;
mod settings;

use crate::config::{Config, Overrides};

fn config(text: &str) -> Result<Config, String> {
    Config::parse(text, "proxy.toml", &Overrides::default()).map_err(|error| error.to_string())
}

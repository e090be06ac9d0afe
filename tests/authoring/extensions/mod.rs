//! A program's own steps and processors, as another crate writes them.

mod example;
mod processors;
mod steps;

use serde_json::Value;
use weir::testing::Driver;
use weir::{Config, ConfigError, Extensions, Overrides};

/// A value that no error message may quote.
const SECRET: &str = "4111111111111111";

fn parse(tables: &str, extensions: Extensions) -> Result<Config, ConfigError> {
    let mut overrides = Overrides::default();
    overrides.extensions = extensions;
    overrides.bootstrap_servers = Some("localhost:9092".to_owned());
    overrides.schema_registry_url = Some("http://localhost:8081".to_owned());
    Config::parse(tables, "proxy.toml", &overrides)
}

fn send_all(driver: &mut Driver, rows: impl IntoIterator<Item = Value>) {
    for row in rows {
        driver.send(&row.to_string()).unwrap();
    }
}

/// Returns one column of the rows that have come out on a topic.
fn column(driver: &Driver, topic: &str, name: &str) -> Value {
    driver.rows(topic).iter().map(|row| serde_json::from_str::<Value>(row).unwrap()[name].take()).collect()
}

#[track_caller]
fn assert_one_error(driver: &Driver, expected: &str) {
    let [error] = driver.errors() else { panic!("not one error: {:?}", driver.errors()) };
    assert!(error.contains(expected), "{error}");
    assert!(!error.contains(SECRET), "{error}");
}

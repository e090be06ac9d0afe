//! The `[registry.glue]` table.

use super::config::{AwsConfig, aws_keys};
use crate::document::declare::declare_table;
use crate::document::{Item, Table};

declare_table! {
    pub mod glue_keys + aws_keys {
        /// The name of the registry in Glue.
        registry: Text => Default("default-registry"),
    }
}

#[derive(Debug, Clone)]
pub struct GlueConfig {
    pub registry: String,
    pub aws: AwsConfig,
}

impl GlueConfig {
    pub fn read(table: &Table) -> Option<Self> {
        let name = |item: Item| match item.text()? {
            name if Self::is_name(&name) => Some(name),
            _ => item.problem("this is not the name of a registry".to_owned(), "give its name, and not its ARN"),
        };
        let registry = table.value(glue_keys::registry, name);
        Some(Self { registry, aws: AwsConfig::read(table, "glue", None)? })
    }

    /// Returns whether Glue takes a text as the name of a registry or a schema.
    pub fn is_name(text: &str) -> bool {
        (1..=255).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_$#.".contains(&byte))
    }
}

//! Reads and checks the `[[table]]` tables.

use super::{TableConfig, root_keys};
use crate::document::declare::declare_table;
use crate::document::{Item, Table};
use crate::engine::config::{InputConfig, InputFormat, KeyFormat, input_keys};

declare_table! {
    pub(super) mod table_keys {
        /// Names the table for steps and nodes.
        name: Text => Required("users"),
        /// The topic that fills it. A record replaces the earlier one of its key, and a tombstone deletes that.
        topic: Text => Required("users"),
        /// How records are read.
        input: input_keys::TABLE,
    }
}

pub(super) fn read_all(root: &Table, has_registry: bool) -> Vec<TableConfig> {
    let mut tables: Vec<TableConfig> = Vec::new();
    for table in root.tables(root_keys::table) {
        let Some(config) = read(&table) else { continue };
        let name = &config.name;
        if tables.iter().any(|other| other.name == *name) {
            table.problem::<()>(format!("two tables are named `{name}`"), "give each its own name");
        }
        if config.input.formats.contains(&InputFormat::Arrow) {
            let message = "an Arrow stream holds many rows under one key, so it cannot fill a table".to_owned();
            table.problem::<()>(message, "send the streams to a sink in another format, and read that topic");
        }
        if !has_registry && (config.input.needs_registry() || config.input.key == KeyFormat::Registry) {
            let message = format!("table `{name}` reads records by their schemas, but no schema registry is set");
            table.problem::<()>(message, "set url under [registry], or set input.format = \"json\"");
        }
        tables.push(config);
    }
    tables
}

fn read(table: &Table) -> Option<TableConfig> {
    let name =
        table.require(table_keys::name).and_then(|item| item.name().inspect(|name| item.declares("table", name)));
    let topic = table.require(table_keys::topic).and_then(Item::name);
    let input = InputConfig::read(&table.section(table_keys::input));
    Some(TableConfig { name: name?, is_policy: table.is_policy(), topic: topic?, input })
}

//! Config that several steps share: the columns that they pick, and assignments of expressions.

use weir_sql::Expression;

use super::kind::ReadContext;
use crate::document::declare::declare_table;
use crate::document::{Item, Table};
use crate::engine::config::read_expression;
use crate::engine::effects::{MetadataPaths, NamedTargets, paths};

declare_table! {
    pub mod column_keys {
        /// Dotted paths. `*` and `?` match within one part, and `**` matches any number of parts.
        /// `__key`, `__key.FIELD` and `__headers.NAME` name the key and headers.
        columns: List(&Text),
        /// Picks the fields that have one of these tags in the schema or the registry.
        tags: List(&Text),
        /// Allows a column or tag that a record lacks. By default such a record is bad.
        optional: Boolean => Default(false),
    }
}

declare_table! {
    pub mod hiding_keys + column_keys {
        /// Where a value that the step hides may stay: "__key", "__key.FIELD", "__headers" or "__headers.NAME".
        allow_clear: List(&Text),
    }
}

/// Returns whether a table picks columns by path or by tag.
pub fn names_targets(table: &Table) -> bool {
    table.has(column_keys::columns) || table.has(column_keys::tags)
}

/// Reads `columns`, `tags` and `optional`.
pub fn targets(table: &Table) -> Option<NamedTargets> {
    let columns = table.get(column_keys::columns).map_or(Some(Default::default()), paths::columns);
    let tags = table.get(column_keys::tags).map_or(Some(Vec::new()), Item::texts);
    let optional = table.flag(column_keys::optional);
    let (columns, metadata) = columns?;
    Some(NamedTargets { columns, tags: tags?, metadata, optional })
}

/// Reads the same for a step that must have some. `verb` is the step's name.
pub fn required_targets(table: &Table, verb: &str) -> Option<NamedTargets> {
    let targets = targets(table);
    if !names_targets(table) {
        return table.problem(format!("this step {verb}s nothing"), "give it columns or tags");
    }
    targets
}

pub fn allow_clear(table: &Table) -> MetadataPaths {
    paths::allow_clear(table.get(hiding_keys::allow_clear))
}

/// Refuses a step that would do this `harm` to keys on produce, where a key tells which records belong together.
pub fn refuse_key_change(context: &ReadContext, targets: &NamedTargets, harm: &str) {
    if context.is_produce && targets.metadata.names_key() {
        let message = format!("{harm}, which breaks compaction and joins in the topic that is written");
        let remedy = "mask the key in a step of its own with = \"hmac\", or change it on fetch";
        context.table.problem::<()>(message, remedy);
    }
}

/// Reads a table of names and SQL expressions.
pub fn assignments(item: Item) -> Option<Vec<(String, Expression)>> {
    let assigned: Vec<_> =
        item.dotted_entries().into_iter().map(|(name, value)| Some((name, read_expression(value)?))).collect();
    if assigned.is_empty() {
        return item.problem("this step sets nothing".to_owned(), "write { name = \"SQL expression\" }");
    }
    assigned.into_iter().collect()
}

//! Config that several operators share: windows, and expressions that a replay must repeat.

use std::time::Duration;

use weir_sql::Expression;

use super::effects::Window;
use crate::document::declare::declare_table;
use crate::document::values::duration;
use crate::document::{Item, Table};
use crate::engine::config::{NamedExpr, read_expression};

/// Far beyond any real window, and small enough for sums of times not to overflow.
pub const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);

/// The default `grace` where no result waits for it, in milliseconds.
const GRACE_FOR_UPDATES: i64 = 24 * 3_600_000;

pub const IS_FINAL: [(&str, bool); 2] = [("updates", false), ("final", true)];

pub const VOLATILE: &str = "now() and random() may not feed a topology: a replay would give other results";
pub const VOLATILE_REMEDY: &str = "use __timestamp, or hash a field";

declare_table! {
    pub mod stateful_keys {
        /// How long after its end a window takes rows. By default the window's length, and for updates at least 24 hours.
        grace: Scalar,
        /// With false, state is kept for each partition, for input that is partitioned by the key already.
        shuffle: Boolean => Default(true),
    }
}

/// Reads an expression, and gives it a name.
pub fn named_expression(name: &str, item: Item) -> Option<NamedExpr> {
    named(name, item, read_expression(item)?)
}

/// Names an expression that weir has made of a part of `item`.
pub fn derived_expression(name: &str, item: Item, sql: &str) -> Option<NamedExpr> {
    named(name, item, derive(item, sql)?)
}

/// Parses SQL that weir has made of a part of `item`.
pub fn derive(item: Item, sql: &str) -> Option<Expression> {
    match Expression::parse(sql) {
        Ok(expression) => Some(expression),
        Err(error) => item.problem(format!("invalid SQL: {error}"), "correct the expression"),
    }
}

/// Returns the expression that reads the column of this name.
pub fn column(name: &str) -> NamedExpr {
    let text = format!("\"{}\"", name.replace('"', "\"\""));
    NamedExpr { name: name.to_owned(), expression: Expression::parse(&text).expect("a quoted name is SQL"), text }
}

/// Reads a table of names and expressions, or a list of columns, each named after its path's last part.
pub fn named_columns(item: Item) -> Option<Vec<NamedExpr>> {
    if item.is_table() {
        return item.dotted_entries().iter().map(|(name, item)| named_expression(name, *item)).collect();
    }
    let column = |item: Item| {
        let text = item.text()?;
        if !text.chars().all(|each| each.is_alphanumeric() || "._".contains(each)) {
            let remedy = format!("write {} = {{ name = \"expression\" }}", item.key());
            return item.problem("a key that is an expression needs a name".to_owned(), &remedy);
        }
        named_expression(text.rsplit('.').next()?, item)
    };
    item.one_or_many().into_iter().map(column).collect()
}

/// Notes a problem at the table if two of these columns have one name.
pub fn check_names<'a>(table: &Table, names: impl Iterator<Item = &'a str>) -> Option<()> {
    let names: Vec<_> = names.collect();
    match (1..names.len()).find(|index| names[..*index].contains(&names[*index])) {
        Some(twice) => table.problem(format!("two columns would be named `{}`", names[twice]), "rename one"),
        None => Some(()),
    }
}

/// Reads a duration as milliseconds.
pub fn milliseconds(item: Item) -> Option<i64> {
    Some(duration(item)?.min(LONGEST).as_millis() as i64)
}

/// Names an expression that was parsed from `item`, unless it is volatile.
pub fn named(name: &str, item: Item, expression: Expression) -> Option<NamedExpr> {
    if expression.is_volatile() {
        return item.problem(VOLATILE.to_owned(), VOLATILE_REMEDY);
    }
    Some(NamedExpr { name: name.to_owned(), text: item.text()?, expression })
}

/// Reads a window of the length `size`, and the table's `grace`.
pub fn window(table: &Table, size: Option<Item>, emits_updates: bool) -> Option<Window> {
    let is_zero =
        |item: &Item| item.scalar_text().is_some_and(|text| matches!(text.as_str(), "0" | "0s" | "0ms" | "0m"));
    let grace =
        table.get(stateful_keys::grace).and_then(|item| if is_zero(&item) { Some(0) } else { milliseconds(item) });
    let size = milliseconds(size?)?;
    let default = if emits_updates { size.max(GRACE_FOR_UPDATES) } else { size };
    Some(Window { size, grace: grace.unwrap_or(default), least_grace: grace.unwrap_or(size) })
}

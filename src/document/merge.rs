//! Makes one top-level table of those of a config's files.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::declare::{Keys, Kind};

/// A key that two files set.
pub struct Conflict {
    pub name: String,
    pub earlier: Range<usize>,
    pub later: Range<usize>,
}

pub fn shifted(span: Range<usize>, by: usize) -> Range<usize> {
    span.start + by..span.end + by
}

/// Moves every span in a table, from the text of its own file to that of all files together.
pub fn shift_table(table: DeTable<'_>, by: usize) -> DeTable<'_> {
    let entries = table.into_iter();
    entries.map(|(key, value)| (Spanned::new(shifted(key.span(), by), key.into_inner()), shift(value, by))).collect()
}

fn shift(value: Spanned<DeValue<'_>>, by: usize) -> Spanned<DeValue<'_>> {
    let span = shifted(value.span(), by);
    let value = match value.into_inner() {
        DeValue::Array(items) => DeValue::Array(items.into_iter().map(|item| shift(item, by)).collect()),
        DeValue::Table(table) => DeValue::Table(shift_table(table, by)),
        other => other,
    };
    Spanned::new(span, value)
}

/// Adds a later file's table to `root`. Lists are joined, and so are the keys of a section. Nothing is replaced.
pub fn merge<'i>(root: &mut DeTable<'i>, later: DeTable<'i>, keys: &Keys) -> Vec<Conflict> {
    let mut conflicts = Vec::new();
    for (key, value) in later {
        let name: &str = key.get_ref();
        let is_list = keys.all().iter().any(|known| known.name == name && matches!(known.kind, Kind::List(_)));
        let Some(earlier) = root.get_mut(name) else {
            root.insert(key, value);
            continue;
        };
        if is_list {
            let items = items(earlier.clone()).into_iter().chain(items(value));
            *earlier.get_mut() = DeValue::Array(items.collect());
            continue;
        }
        let earlier_span = earlier.span();
        let (DeValue::Table(section), DeValue::Table(entries)) = (earlier.get_mut(), value.into_inner()) else {
            conflicts.push(Conflict { name: name.to_owned(), earlier: earlier_span, later: key.span() });
            continue;
        };
        for (inner, value) in entries {
            let inner_name: &str = inner.get_ref();
            if let Some(earlier) = section.get(inner_name) {
                let name = format!("{name}.{inner_name}");
                conflicts.push(Conflict { name, earlier: earlier.span(), later: inner.span() });
            } else {
                section.insert(inner, value);
            }
        }
    }
    conflicts
}

/// Returns the items of a list. A single value stands for a list of one.
fn items(value: Spanned<DeValue<'_>>) -> Vec<Spanned<DeValue<'_>>> {
    let span = value.span();
    match value.into_inner() {
        DeValue::Array(items) => items.into_iter().collect(),
        single => vec![Spanned::new(span, single)],
    }
}

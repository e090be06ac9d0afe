//! Holds an edit against what its selector has matched in a key's or a value's schema.

use std::collections::HashSet;

use super::apply::{Edit, EditKind};
use crate::document::suggest;
use crate::schema::model::{Kind, Schema, Type};
use crate::schema::selection::{FieldSelector, Selector};

/// Refuses an edit that would miss a field that it names, or could not work on one. It need not find `latest_tags`.
pub fn check(edit: &dyn Edit, selector: &FieldSelector, schema: &Schema, latest_tags: &[String]) -> Result<(), String> {
    if let Some(refusal) = &selector.error {
        return Err(refusal.clone());
    }
    let missing = selector.unmatched().find(|name| !latest_tags.iter().any(|tag| tag == name));
    if let (Selector::Any { optional: false, .. }, Some(name)) = (&selector.selector, missing) {
        let hint = misspelling(name, schema).unwrap_or_else(|| "optional = true allows that".to_owned());
        return Err(format!("the schema has no column or tag `{name}` to {} ({hint})", edit.verbs().0));
    }
    if edit.kind() != EditKind::Replace {
        selector.refuse_decimal_parts(schema)?;
    }
    edit.check(selector, schema)
}

/// Returns the name of the first matched field that is or holds a scalar type which `fits` refuses.
pub fn first_unfit<'a>(selector: &'a FieldSelector, schema: &Schema, fits: impl Fn(&Type) -> bool) -> Option<&'a str> {
    let mut seen = HashSet::new();
    for (name, ty) in &selector.selected {
        let mut queue = vec![*ty];
        while let Some(ty) = queue.pop() {
            let own = &schema[ty];
            if !fits(own) && !own.is_container() && !matches!(own.kind, Kind::Null) {
                return Some(name);
            }
            queue.extend(own.children().into_iter().filter(|child| seen.insert(*child)));
        }
    }
    None
}

/// Returns a suggestion for the first part of a path that is the name of no field at any depth.
fn misspelling(path: &str, schema: &Schema) -> Option<String> {
    let types = schema.reachable();
    let names = || types.iter().flat_map(|ty| schema.fields(ty)).map(|field| field.name.as_str());
    let unknown = path.split('.').find(|part| !part.contains(['*', '?']) && names().all(|name| name != *part))?;
    suggest(unknown, names())
}

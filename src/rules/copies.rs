//! The columns that a transform copies into others.

use super::expression::Expression;
use super::selection;
use crate::cel::Copied;
use crate::codec::dynamic::FieldSet;
use crate::schema::model::{Kind, Schema, TypeId};
use crate::schema::rules::{CEL_FIELD, Rule};

/// The most types that are visited for one rule. A type may be reached by exponentially many paths.
const MAX_VISITS: usize = 10_000;

/// Returns the copies that a transform can make in a record, by their paths from its root.
pub fn copies(schema: &Schema, rule: &Rule) -> Vec<Copied> {
    let Ok(expression) = Expression::of(rule) else { return Vec::new() };
    let mut copies = expression.copies();
    if rule.is(CEL_FIELD) && !copies.is_empty() {
        let Some(targets) = paths_of(schema, &selection::evaluated(schema, rule, &expression)) else {
            return vec![Copied { from: Vec::new(), to: Vec::new() }];
        };
        // Here, `message` is the record that holds the field.
        let into = |target: &[String], copy: &Copied| Copied {
            from: [&target[..target.len() - 1], &copy.from].concat(),
            to: target.to_vec(),
        };
        copies = targets.iter().flat_map(|target| copies.iter().map(|copy| into(target, copy))).collect();
    }
    copies.retain(|copy| copy.from != copy.to);
    copies
}

/// Returns the paths of some fields, unless there are too many. A type that contains itself is entered twice.
fn paths_of(schema: &Schema, wanted: &FieldSet) -> Option<Vec<Vec<String>>> {
    let mut paths = Vec::new();
    let mut pending: Vec<(TypeId, Vec<String>, Vec<TypeId>)> = vec![(schema.value_type(), Vec::new(), Vec::new())];
    for _ in 0..MAX_VISITS {
        let Some((ty, path, mut outer)) = pending.pop() else { return Some(paths) };
        if !wanted.is_inside(ty) || outer.iter().filter(|other| **other == ty).count() == 2 {
            continue;
        }
        outer.push(ty);
        let Kind::Record(fields) = &schema[ty].kind else {
            pending.extend(schema[ty].children().into_iter().map(|child| (child, path.clone(), outer.clone())));
            continue;
        };
        for (index, field) in fields.iter().enumerate() {
            let path = [&path[..], std::slice::from_ref(&field.name)].concat();
            if wanted.contains(ty, index) {
                paths.push(path.clone());
            }
            if wanted.is_inside(field.ty) {
                pending.push((field.ty, path, outer.clone()));
            }
        }
    }
    None
}

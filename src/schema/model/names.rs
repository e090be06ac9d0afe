//! Names that Avro and Protobuf accept.

use std::collections::HashSet;

use super::{Schema, TypeId};

/// Returns `name` with an underscore for each character that an identifier cannot have.
pub fn identifier(name: &str) -> String {
    let start = if name.chars().next().is_none_or(|first| first.is_ascii_digit()) { "_" } else { "" };
    start.chars().chain(name.chars().map(|each| if each.is_ascii_alphanumeric() { each } else { '_' })).collect()
}

pub fn is_identifier(name: &str) -> bool {
    identifier(name) == name
}

/// Gives each named type a name of its own, since a step can change one use of a type and not another. The root keeps
/// its name, then the types that did not change; the others get a number. Types that only an `Any` holds choose last.
pub fn make_unique(schema: &mut Schema) {
    let reachable: HashSet<_> = schema.reachable().into_iter().collect();
    let mut named = schema.reachable();
    let packed = schema.reachable_from(&schema.unreached_payloads());
    named.extend(packed.into_iter().filter(|ty| !reachable.contains(ty)));
    named.retain(|ty| schema[*ty].is_named() && !(schema.is_bare && *ty == schema.root));
    let is_root = |ty: &TypeId| schema.branches(&schema.root).contains(ty);
    named.sort_by_key(|ty| (!is_root(ty), !reachable.contains(ty), schema[*ty].is_derived));
    let mut taken = HashSet::new();
    for ty in named {
        let ty = &mut schema.types[ty as usize];
        let name = ty.name.clone();
        let mut number = 1;
        while !taken.insert((ty.namespace.clone(), identifier(&ty.name))) {
            number += 1;
            ty.name = format!("{name}_{number}");
            ty.is_derived = true;
        }
    }
}

//! Names that Avro and Protobuf accept.

use std::collections::{HashMap, HashSet};

use super::{Format, Kind, Schema, TypeId};

/// Returns `name` with an underscore for each character that an identifier cannot have.
pub fn identifier(name: &str) -> String {
    let start = if name.chars().next().is_none_or(|first| first.is_ascii_digit()) { "_" } else { "" };
    start.chars().chain(name.chars().map(|each| if each.is_ascii_alphanumeric() { each } else { '_' })).collect()
}

pub fn is_identifier(name: &str) -> bool {
    identifier(name) == name
}

/// Returns a distinct identifier in `format` for each of the names of a record's fields.
///
/// Names that would collide have their characters spelt out, so that none depends on the order of the fields: `+1`
/// becomes `_u002b1`. Underscores follow only if that is not enough, and a number only if nothing else is.
pub fn legal_names<'a>(names: impl IntoIterator<Item = &'a String>, format: Format) -> Vec<String> {
    let key = |name: &str| if format == Format::Protobuf { camel_case(name) } else { name.to_owned() };
    let names = Vec::from_iter(names);
    let mut legal: Vec<_> = names.iter().map(|name| identifier(name)).collect();
    for keeps_underscores in [true, false] {
        let mut uses = HashMap::<_, usize>::new();
        for name in &legal {
            *uses.entry(key(name)).or_default() += 1;
        }
        for (legal, name) in legal.iter_mut().zip(&names).filter(|(legal, _)| uses[&key(legal)] > 1) {
            *legal = spelt_out(name, keeps_underscores);
        }
    }
    let mut taken = HashSet::new();
    for (position, name) in (1..).zip(&mut legal) {
        while !taken.insert(key(name)) {
            *name = format!("{name}_{position}");
        }
    }
    legal
}

/// Returns `name` with the code of each character that an identifier cannot have, as Debezium's `avro_unicode` does.
fn spelt_out(name: &str, keeps_underscores: bool) -> String {
    let spell = |(at, each): (usize, char)| {
        let is_kept = each.is_ascii_alphabetic() || each.is_ascii_digit() && at > 0 || each == '_' && keeps_underscores;
        if is_kept { each.to_string() } else { format!("_u{:04x}", u32::from(each)) }
    };
    identifier(&name.char_indices().map(spell).collect::<String>())
}

/// Returns the name that Protobuf gives a field in JSON. No two fields of a message may share it.
pub fn camel_case(name: &str) -> String {
    let capitalised = |word: &str| word[..word.len().min(1)].to_ascii_uppercase() + word.get(1..).unwrap_or_default();
    let mut words = name.split('_');
    words.next().map(str::to_owned).into_iter().chain(words.map(capitalised)).collect()
}

impl Schema {
    /// Returns a distinct name for each branch of a union but null: its short name, or its full name if another branch
    /// has the same short one.
    pub fn branch_names(&self, union: TypeId) -> Vec<String> {
        let mut uses = HashMap::<_, usize>::new();
        for branch in self.value_branches(&union) {
            *uses.entry(&self[branch].name).or_default() += 1;
        }
        let name = |branch: TypeId| match &self[branch] {
            ty if uses[&ty.name] > 1 => identifier(&ty.full_name()),
            ty => ty.name.clone(),
        };
        self.value_branches(&union).map(name).collect()
    }

    /// Gives each field, as aliases, the names in `source` that become its own once they are made legal in `format`.
    pub fn alias_illegal_names(&mut self, source: &Self, format: Format) {
        let mut originals = HashMap::<_, HashSet<_>>::new();
        for ty in source.reachable() {
            let Kind::Record(fields) = &source[ty].kind else { continue };
            let legal = legal_names(fields.iter().map(|field| &field.name), format);
            for (field, legal) in fields.iter().zip(legal).filter(|(field, legal)| field.name != *legal) {
                originals.entry(legal).or_default().insert(&field.name);
            }
        }
        for ty in &mut self.types {
            let Kind::Record(fields) = &mut ty.kind else { continue };
            for field in fields {
                field.aliases.extend(originals.get(&field.name).into_iter().flatten().map(|name| (*name).clone()));
            }
        }
    }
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

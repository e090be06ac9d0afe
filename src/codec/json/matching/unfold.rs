//! Gives the fields with dots in their names a nested form too.
//!
//! A record that declares `client.ip` gets a twin that declares `client`, with `ip` inside. An object
//! is held against both, so its nested keys have the tags of the flat field, and count as declared.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::schema::model::{Detail, Field, Kind, Logical, Schema, Type, TypeId};

/// The most dots in a name that is unfolded. A name with more stays flat, which bounds the number of twins.
const MAX_DOTS: usize = 32;

/// The detail of an unfolded schema.
struct Twins {
    of_records: HashMap<TypeId, TypeId>,
    /// The id of the first type that unfolding has added.
    first: TypeId,
}

/// Returns `schema` with its twins. The types that it had keep their ids.
pub fn unfold(schema: &Arc<Schema>) -> Arc<Schema> {
    if !(0..schema.types.len() as TypeId).any(|ty| schema.fields(&ty).any(|field| field.name.contains('.'))) {
        return schema.clone();
    }
    let mut unfolded = Schema::clone(schema);
    let mut twins = Twins { of_records: HashMap::new(), first: schema.types.len() as TypeId };
    let text = unfolded.add(Type::new("string", Kind::String, Logical::None));
    let mut record = 0;
    while (record as usize) < unfolded.types.len() {
        let mut fields = Vec::new();
        for (name, inside) in by_first_part(&unfolded[record]) {
            let object = unfolded.add(Type::new(&name, Kind::Record(inside), Logical::None));
            // The key may as well have a plain value of its own.
            let either = unfolded.add(Type::new("union", Kind::Union(vec![object, text]), Logical::None));
            fields.push(Field::new(&name, either));
        }
        if !fields.is_empty() {
            twins.of_records.insert(record, unfolded.add(Type::new("", Kind::Record(fields), Logical::None)));
        }
        record += 1;
    }
    Arc::new(Schema { detail: Detail::new(twins), ..unfolded })
}

/// Returns a record's fields with dots, by the part before the first dot, and named by the rest.
fn by_first_part(record: &Type) -> BTreeMap<String, Vec<Field>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let Kind::Record(fields) = &record.kind else { return groups };
    for field in fields.iter().filter(|field| field.name.matches('.').count() <= MAX_DOTS) {
        if let Some((first, rest)) = field.name.split_once('.') {
            groups.entry(first.to_owned()).or_default().push(Field { name: rest.to_owned(), ..field.clone() });
        }
    }
    groups
}

pub fn twin(schema: &Schema, record: TypeId) -> Option<TypeId> {
    schema.detail.get::<Twins>()?.of_records.get(&record).copied()
}

/// Returns whether a type was there before the schema was unfolded.
pub fn is_original(schema: &Schema, ty: TypeId) -> bool {
    schema.detail.get::<Twins>().is_none_or(|twins| ty < twins.first)
}

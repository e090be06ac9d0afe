//! The schema in which a projection encodes the whole values of one writer.
//!
//! The caller has fixed the columns, and stores rows by position. So each column
//! takes the name that the writer has for it, or else the default of the subject's latest version.

use std::sync::Arc;

use arrow::datatypes::Fields;

use crate::engine::expr::Latest;
use crate::schema::Format;
use crate::schema::model::{Field, Kind, Schema, TypeId};
use crate::schema::versions::leaves;

/// The types of one schema that stand for a stored record.
#[derive(Clone)]
struct Counterpart<'a> {
    schema: &'a Schema,
    types: Vec<TypeId>,
}

/// A stored record, and its counterpart in each schema that has a say.
struct Counterparts<'a> {
    stored: TypeId,
    /// In the schema that the steps leave.
    derived: Counterpart<'a>,
    /// In the schema that the value came with.
    writer: Counterpart<'a>,
    latest: Option<Counterpart<'a>>,
}

impl<'a> Counterpart<'a> {
    fn root(schema: &'a Schema) -> Self {
        Self { schema, types: vec![schema.root] }
    }

    fn leaves(&self) -> impl Iterator<Item = TypeId> {
        self.types.iter().flat_map(|ty| leaves(self.schema, *ty))
    }

    /// Returns the field that stands for `wanted`, which is one of the `columns`.
    fn find(&self, wanted: &Field, columns: &[Field]) -> Option<&'a Field> {
        let records = self.leaves().filter_map(|ty| match &self.schema[ty].kind {
            Kind::Record(fields) => Some(fields),
            _ => None,
        });
        let fields: Vec<_> = records.flatten().collect();
        let is_renamed = |field: &Field| {
            let has_number = field.number.is_some() && field.number == wanted.any_number();
            (has_number || field.aliases.contains(&wanted.name) || wanted.aliases.contains(&field.name))
                && columns.iter().all(|column| column.name != field.name)
        };
        let by_name = fields.iter().find(|field| field.name == wanted.name);
        by_name.or_else(|| fields.iter().find(|field| is_renamed(field))).copied()
    }

    fn inside(&self, field: Option<&Field>) -> Self {
        Self { schema: self.schema, types: Vec::from_iter(field.map(|field| field.ty)) }
    }

    /// Returns the branches of a union that a stored record holds under this name.
    fn branch(&self, name: &str) -> Self {
        Self { schema: self.schema, types: self.leaves().filter(|ty| self.schema[*ty].name == name).collect() }
    }

    fn is_union(&self) -> bool {
        self.leaves().filter(|ty| !matches!(self.schema[*ty].kind, Kind::Null)).count() > 1
    }
}

/// Derives the schema, or says why there is none. Returns `None` if a missing column needs the latest version.
pub fn derive(
    columns: &Fields,
    writer: &Schema,
    derived: &Schema,
    latest: Latest,
) -> Option<Result<Arc<Schema>, String>> {
    let mut stored = match Schema::of_arrow("Row", columns) {
        Ok(stored) => Schema { format: Format::Avro, ..stored },
        Err(why) => return Some(Err(why)),
    };
    let known = if let Latest::Is(latest) = latest { Some(Counterpart::root(latest)) } else { None };
    let mut queue = vec![Counterparts {
        stored: stored.root,
        derived: Counterpart::root(derived),
        writer: Counterpart::root(writer),
        latest: known,
    }];
    while let Some(counterparts) = queue.pop() {
        let Kind::Record(mut fields) = stored[counterparts.stored].kind.clone() else { continue };
        let columns = fields.clone();
        for field in &mut fields {
            let Some((derived, writer, later)) = counterparts.follow(field, &columns) else {
                if matches!(latest, Latest::NotLookedUp) {
                    return None;
                }
                continue;
            };
            let inner = |stored| Counterparts {
                stored,
                derived: derived.clone(),
                writer: writer.clone(),
                latest: later.clone(),
            };
            queue.extend(leaves(&stored, field.ty).into_iter().map(inner));
        }
        stored.types[counterparts.stored as usize].kind = Kind::Record(fields);
    }
    Some(Ok(Arc::new(stored)))
}

impl<'a> Counterparts<'a> {
    /// Gives `field` its name or its default. Returns the counterparts inside it, unless the row lacks it.
    fn follow(
        &self,
        field: &mut Field,
        columns: &[Field],
    ) -> Option<(Counterpart<'a>, Counterpart<'a>, Option<Counterpart<'a>>)> {
        if self.derived.is_union() {
            let latest = self.latest.as_ref().map(|latest| latest.branch(&field.name));
            return Some((self.derived.branch(&field.name), self.writer.branch(&field.name), latest));
        }
        let later = self.latest.as_ref().and_then(|latest| latest.find(field, columns));
        let find = |place: &Counterpart<'a>| place.find(field, columns).or_else(|| place.find(later?, columns));
        let (own, original) = (find(&self.derived), find(&self.writer));
        match own {
            Some(own) => field.name.clone_from(&own.name),
            // What a step has removed is not known, which the default would hide.
            None if original.is_some() => {}
            None => field.default = later.and_then(|later| later.default.clone()).or(field.default.take()),
        }
        let latest = self.latest.as_ref().map(|latest| latest.inside(later));
        own.map(|_| (self.derived.inside(own), self.writer.inside(original), latest))
    }
}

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

/// The types of one schema that correspond to a stored record.
#[derive(Clone)]
struct Counterpart<'a> {
    schema: &'a Schema,
    types: Vec<TypeId>,
}

/// A stored record, and its counterpart in each schema that may give a field its name or default.
struct Counterparts<'a> {
    stored: TypeId,
    /// The counterpart in the schema after the steps.
    derived: Counterpart<'a>,
    /// The counterpart in the schema that the value was written with.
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

    /// Returns the field that corresponds to `wanted`, which is one of the `columns`.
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

/// Derives the schema, or returns why it cannot. Returns `None` if a missing column needs the latest version.
pub fn derive(
    columns: &Fields,
    writer: &Schema,
    derived: &Schema,
    latest: Latest,
) -> Option<Result<Arc<Schema>, String>> {
    let mut stored = match Schema::of_arrow("Row", columns) {
        Ok(stored) => Schema { format: Format::Avro, ..stored },
        Err(reason) => return Some(Err(reason)),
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
            let Some((derived, writer, in_latest)) = counterparts.follow(field, &columns) else {
                if matches!(latest, Latest::NotLookedUp) {
                    return None;
                }
                continue;
            };
            let inner = |stored| Counterparts {
                stored,
                derived: derived.clone(),
                writer: writer.clone(),
                latest: in_latest.clone(),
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
        let in_latest = self.latest.as_ref().and_then(|latest| latest.find(field, columns));
        let find = |counterpart: &Counterpart<'a>| {
            counterpart.find(field, columns).or_else(|| counterpart.find(in_latest?, columns))
        };
        let in_derived = find(&self.derived);
        let in_writer = find(&self.writer);
        match in_derived {
            Some(in_derived) => field.name.clone_from(&in_derived.name),
            // The value of a field that a step has removed is unknown, and a default would hide that.
            None if in_writer.is_some() => {}
            None => field.default = in_latest.and_then(|in_latest| in_latest.default.clone()).or(field.default.take()),
        }
        let latest = self.latest.as_ref().map(|latest| latest.inside(in_latest));
        in_derived.map(|_| (self.derived.inside(in_derived), self.writer.inside(in_writer), latest))
    }
}

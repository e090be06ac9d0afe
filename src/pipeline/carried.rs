//! The schema in which a join stores the rows of one writer.
//!
//! The join's columns are fixed when its state is made. Rows are stored by position, so each column
//! takes the name that the writer has for it, or else the default of the subject's latest version.

use std::sync::Arc;

use arrow::datatypes::Fields;

use super::bind::{Latest, NeedsLatest};
use crate::schema::Format;
use crate::schema::model::{Field, Kind, Schema, TypeId};
use crate::schema::versions::leaves;

/// The types of one schema that stand in the place of a stored record.
#[derive(Clone)]
struct Place<'a> {
    schema: &'a Schema,
    types: Vec<TypeId>,
}

/// A stored record, and its place in each schema that has a say.
struct Places<'a> {
    stored: TypeId,
    /// As the steps leave it.
    shape: Place<'a>,
    /// As it came.
    writer: Place<'a>,
    latest: Option<Place<'a>>,
}

impl<'a> Place<'a> {
    fn root(schema: &'a Schema) -> Self {
        Self { schema, types: vec![schema.root] }
    }

    fn leaves(&self) -> impl Iterator<Item = TypeId> {
        self.types.iter().flat_map(|ty| leaves(self.schema, *ty))
    }

    /// The field that stands for `wanted`, which is one of the `columns`.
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

    /// The branches of a union that a stored record holds under this name.
    fn branch(&self, name: &str) -> Self {
        Self { schema: self.schema, types: self.leaves().filter(|ty| self.schema[*ty].name == name).collect() }
    }

    fn is_union(&self) -> bool {
        self.leaves().filter(|ty| !matches!(self.schema[*ty].kind, Kind::Null)).count() > 1
    }
}

/// The outer error asks for the latest version, which only a missing column needs.
pub fn schema(
    columns: &Fields,
    (writer, shape): (&Schema, &Schema),
    latest: Latest,
) -> Result<Result<Arc<Schema>, String>, NeedsLatest> {
    let mut stored = match Schema::of_arrow("Row", columns) {
        Ok(stored) => Schema { format: Format::Avro, ..stored },
        Err(why) => return Ok(Err(why)),
    };
    let known = if let Latest::Is(latest) = latest { Some(Place::root(latest)) } else { None };
    let mut queue =
        vec![Places { stored: stored.root, shape: Place::root(shape), writer: Place::root(writer), latest: known }];
    while let Some(places) = queue.pop() {
        let Kind::Record(mut fields) = stored[places.stored].kind.clone() else { continue };
        let columns = fields.clone();
        for field in &mut fields {
            let Some((shape, writer, later)) = places.follow(field, &columns) else {
                if matches!(latest, Latest::NotAsked) {
                    return Err(NeedsLatest);
                }
                continue;
            };
            let inner = |stored| Places { stored, shape: shape.clone(), writer: writer.clone(), latest: later.clone() };
            queue.extend(leaves(&stored, field.ty).into_iter().map(inner));
        }
        stored.types[places.stored as usize].kind = Kind::Record(fields);
    }
    Ok(Ok(Arc::new(stored)))
}

impl<'a> Places<'a> {
    /// Gives `field` its name or its default, and the places inside it. `None` if the row lacks it.
    fn follow(&self, field: &mut Field, columns: &[Field]) -> Option<(Place<'a>, Place<'a>, Option<Place<'a>>)> {
        if self.shape.is_union() {
            let latest = self.latest.as_ref().map(|latest| latest.branch(&field.name));
            return Some((self.shape.branch(&field.name), self.writer.branch(&field.name), latest));
        }
        let later = self.latest.as_ref().and_then(|latest| latest.find(field, columns));
        let find = |place: &Place<'a>| place.find(field, columns).or_else(|| place.find(later?, columns));
        let (own, original) = (find(&self.shape), find(&self.writer));
        match own {
            Some(own) => field.name.clone_from(&own.name),
            // What a step has removed is not known, which the default would hide.
            None if original.is_some() => {}
            None => field.default = later.and_then(|later| later.default.clone()).or(field.default.take()),
        }
        let latest = self.latest.as_ref().map(|latest| latest.inside(later));
        own.map(|_| (self.shape.inside(own), self.writer.inside(original), latest))
    }
}

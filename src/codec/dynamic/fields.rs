//! The fields that a walk over a datum visits.

use super::value::{Record, Value};
use crate::schema::json::branch_tags;
use crate::schema::model::{Field, Kind, Schema, TypeId};

/// Gets each scalar, and returns its replacement if it has one.
pub type Visitor<'v, 'a, E> = &'v mut dyn FnMut(&Site<'_, 'a>, &Value<'a>) -> Result<Option<Value<'a>>, E>;

/// Where a scalar lies.
#[derive(Clone, Copy)]
pub struct Site<'s, 'a> {
    /// The innermost field around it.
    pub field: &'a Field,
    /// The record that has the field, as it was before the walk.
    pub holder: &'s Record<'a>,
    /// The holder's path in JSON, as in `$.customer`.
    pub(super) path: &'s str,
    /// The scalar's type in the words of Confluent's rules, as in `STRING`.
    pub type_name: &'static str,
    /// The field's tags that stand only in branches of a JSON Schema which this datum does not take.
    pub absent_tags: &'s [&'a str],
}

impl<'s, 'a> Site<'s, 'a> {
    pub(super) fn new(field: &'a Field, holder: &'s Record<'a>) -> Self {
        Self { field, holder, path: "", type_name: "", absent_tags: &[] }
    }

    /// Returns the field's name behind that of its record, or in JSON behind its path.
    pub fn full_name(&self) -> String {
        let name = &self.field.name;
        match self.holder {
            Record::Avro(record) => format!("{}.{name}", record.full_name()),
            Record::Protobuf(message) => format!("{}.{name}", message.full_name()),
            Record::Json(_) => format!("{}.{name}", self.path),
        }
    }
}

/// Some fields of one schema.
pub struct FieldSet {
    /// For each record, whether the set has each of its fields.
    members: Vec<Vec<bool>>,
    /// For each type, whether a value can hold a field of the set.
    holders: Vec<bool>,
    /// Whether the tags of any of them depend on a branch of a JSON Schema.
    pub(super) has_branch_tags: bool,
}

impl FieldSet {
    pub fn new(schema: &Schema, is_member: impl Fn(&Field) -> bool) -> Self {
        let mut members = vec![Vec::new(); schema.types.len()];
        let mut parents = vec![Vec::new(); schema.types.len()];
        let mut queue = Vec::new();
        // The made-up field around a value that is no record is no field of a datum.
        for ty in schema.reachable_from(&[schema.value_type()]) {
            if let Kind::Record(fields) = &schema[ty].kind {
                members[ty as usize] = fields.iter().map(&is_member).collect();
            }
            if members[ty as usize].contains(&true) {
                queue.push(ty);
            }
            for child in schema[ty].children() {
                parents[child as usize].push(ty);
            }
        }
        let mut holders = vec![false; schema.types.len()];
        while let Some(ty) = queue.pop() {
            holders[ty as usize] = true;
            queue.append(&mut parents[ty as usize]);
        }
        let set = Self { members, holders, has_branch_tags: false };
        Self { has_branch_tags: set.fields(schema).iter().any(|field| !branch_tags(field).is_empty()), ..set }
    }

    pub fn is_empty(&self) -> bool {
        !self.holders.contains(&true)
    }

    pub fn contains(&self, record: TypeId, index: usize) -> bool {
        self.members[record as usize].get(index) == Some(&true)
    }

    /// Returns whether a value of `ty` can hold a field of the set.
    pub fn is_inside(&self, ty: TypeId) -> bool {
        self.holders[ty as usize]
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.indexes().any(|(record, index)| other.contains(record, index))
    }

    /// Returns each field's record, and its index there.
    pub fn indexes(&self) -> impl Iterator<Item = (TypeId, usize)> {
        let records = (0..).zip(&self.members);
        records.flat_map(|(record, flags)| (0..flags.len()).filter(move |at| flags[*at]).map(move |at| (record, at)))
    }

    pub fn fields<'s>(&self, schema: &'s Schema) -> Vec<&'s Field> {
        let field = |(record, index): (TypeId, usize)| match &schema[record].kind {
            Kind::Record(fields) => fields.get(index),
            _ => None,
        };
        self.indexes().filter_map(field).collect()
    }
}

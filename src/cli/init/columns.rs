//! Lists the columns of a schema, and notes those that look personal.

use std::sync::Arc;

use super::path::{Path, Segment};
use super::personal::{self, Context};
use super::types;
use crate::schema::Format;
use crate::schema::model::{Field, Kind, Schema, TypeId};

/// A short schema can unfold into a vast tree. Beyond this, the deeper levels are left out.
const MAX_COLUMNS: usize = 1000;

const MAX_DEPTH: usize = 32;

pub struct Column {
    pub path: Path,
    pub type_name: String,
    pub doc: Option<String>,
    /// The column's tags that suggest personal data.
    pub tags: Vec<Arc<str>>,
    /// The path that reaches every copy of the column, if its name suggests personal data and it has no such tag.
    pub mask: Option<Path>,
}

/// Lists the columns of a schema, each before those inside it. `topic` says what the records are about where the schema
/// does not.
pub fn list(schema: &Schema, topic: &str) -> Vec<Column> {
    let around = Parent { name: "", is_person: personal::names_person(topic) == Some(true), is_masked: false };
    let mut max_depth = MAX_DEPTH;
    loop {
        let mut walk = Walk::new(schema, max_depth);
        walk.value(schema.root, around);
        if walk.columns.len() > MAX_COLUMNS && max_depth > 1 {
            max_depth /= 2;
            continue;
        }
        if walk.is_truncated {
            walk.add_personal_fields_at_any_depth();
        }
        return walk.columns;
    }
}

/// The field that holds a record.
#[derive(Clone, Copy)]
struct Parent<'a> {
    name: &'a str,
    /// Whether the record that has this field describes a person.
    is_person: bool,
    is_masked: bool,
}

struct Enclosing {
    record: TypeId,
    contains_itself: bool,
}

struct Walk<'a> {
    schema: &'a Schema,
    max_depth: usize,
    path: Path,
    /// The record that has the field, for each segment of `path`.
    enclosing: Vec<Enclosing>,
    columns: Vec<Column>,
    is_truncated: bool,
}

impl<'a> Walk<'a> {
    fn new(schema: &'a Schema, max_depth: usize) -> Self {
        Self { schema, max_depth, path: Vec::new(), enclosing: Vec::new(), columns: Vec::new(), is_truncated: false }
    }

    fn value(&mut self, ty: TypeId, parent: Parent) {
        for record in types::records(self.schema, ty) {
            let is_inside_itself = self.enclosing.iter().any(|outer| outer.record == record);
            if is_inside_itself || (types::is_well_known(&self.schema[record]) && !self.path.is_empty()) {
                continue;
            }
            if self.path.len() == self.max_depth || (self.columns.len() > MAX_COLUMNS && !self.path.is_empty()) {
                self.is_truncated = true;
                continue;
            }
            self.enclosing.push(Enclosing { record, contains_itself: types::contains(self.schema, record, record) });
            self.record(record, parent);
            self.enclosing.pop();
        }
    }

    fn record(&mut self, record: TypeId, parent: Parent) {
        let is_person = self.describes_person(record, parent);
        for (segment, field) in types::fields(&self.schema[record]) {
            self.path.push(segment);
            let mut column = self.column(field, self.path.clone());
            if !parent.is_masked && column.tags.is_empty() && self.is_personal(field, is_person) {
                column.mask = Some(self.mask_path());
            }
            let is_masked = parent.is_masked || column.mask.is_some() || !column.tags.is_empty();
            self.columns.push(column);
            self.value(field.ty, Parent { name: &field.name, is_person, is_masked });
            self.path.pop();
        }
    }

    fn column(&self, field: &Field, path: Path) -> Column {
        let tags = field.tags.iter().filter(|tag| personal::is_personal_tag(tag)).cloned().collect();
        Column { path, type_name: types::describe(self.schema, field.ty), doc: field.doc.clone(), tags, mask: None }
    }

    /// Returns the current path, with `**` for the part that a type which contains itself can repeat.
    fn mask_path(&self) -> Path {
        let first = self.enclosing.iter().position(|outer| outer.contains_itself);
        let last = self.enclosing.iter().rposition(|outer| outer.contains_itself);
        match first.zip(last) {
            Some((first, last)) => [&self.path[..first], &[Segment::AnyDepth], &self.path[last..]].concat(),
            None => self.path.clone(),
        }
    }

    /// A record is a person if its name or its field's says so, or if it has, say, an `email`. Debezium's `after`
    /// says nothing, so the record around it decides.
    fn describes_person(&self, record: TypeId, parent: Parent) -> bool {
        let by_name = [parent.name, &self.schema[record].name].map(personal::names_person);
        by_name.contains(&Some(true))
            || by_name == [None, None] && parent.is_person
            || self.schema.fields(&record).any(|field| personal::is_sign_of_person(&field.name))
    }

    fn is_personal(&self, field: &Field, is_in_person: bool) -> bool {
        let elements: Vec<_> = types::elements(self.schema, field.ty).into_iter().map(|ty| &self.schema[ty]).collect();
        if !elements.is_empty() && elements.iter().all(|ty| matches!(ty.kind, Kind::Boolean)) {
            return false;
        }
        let records: Vec<_> = elements.iter().filter(|ty| matches!(ty.kind, Kind::Record(_))).collect();
        let context = Context { is_in_person, holds_records: !records.is_empty() };
        // JSON Schema names a record after the first property that has it.
        let has_type_names = self.schema.format != Format::Json;
        let type_names = records.iter().filter(|_| has_type_names).map(|ty| &ty.name);
        let mut names = [&field.name].into_iter().chain(&field.aliases).chain(type_names);
        names.any(|name| personal::is_personal_name(name, context))
    }

    /// Adds a `**` path for each personal field, as the levels that are not listed must still be masked.
    fn add_personal_fields_at_any_depth(&mut self) {
        for record in self.schema.reachable() {
            let is_person = self.describes_person(record, Parent { name: "", is_person: false, is_masked: false });
            for (segment, field) in types::fields(&self.schema[record]) {
                let mut column = self.column(field, vec![Segment::AnyDepth, segment]);
                if column.tags.is_empty() && self.is_personal(field, is_person) {
                    column.mask = Some(column.path.clone());
                }
                if column.mask.is_some() || !column.tags.is_empty() {
                    self.columns.push(column);
                }
            }
        }
    }
}

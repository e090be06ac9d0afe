//! Which fields are the same in two versions of a schema, and the tags that one takes from the other.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::model::{Field, Kind, Logical, Schema, Type, TypeId, mark_as_derived};
use super::{Format, identifier, json};

/// The most pairs of types to visit. Two recursive schemas can make very many.
const MAX_PAIRS: usize = 100_000;

#[derive(Debug, thiserror::Error)]
pub enum VersionError {
    #[error("the two schemas unfold into over {MAX_PAIRS} parts")]
    TooLarge,
    #[error("the record's own schema declares no fields")]
    NoFields,
}

/// A type of one schema, and the types that stand for it in the other.
type Pair = (TypeId, Vec<TypeId>);

/// Finds the parts of `own` in `other`.
#[derive(Clone, Copy)]
pub struct Versions<'a> {
    pub own: &'a Schema,
    pub other: &'a Schema,
}

/// A field of one schema, and the fields that stand for it in the other.
pub struct FieldPair<'a> {
    pub field: &'a Field,
    pub counterparts: Vec<&'a Field>,
}

impl<'a> Versions<'a> {
    /// Returns every field that a value of `own` can hold, once for each match that `other` has for it.
    pub fn field_pairs(self) -> Result<Vec<FieldPair<'a>>, VersionError> {
        let mut pairs = Vec::new();
        let mut seen = HashSet::new();
        let mut queue = vec![(self.own.root, vec![self.other.root])];
        while let Some(pair) = queue.pop() {
            if !seen.insert(pair.clone()) {
                continue;
            }
            if seen.len() > MAX_PAIRS {
                return Err(VersionError::TooLarge);
            }
            let (ty, others) = pair;
            if !matches!(self.own[ty].kind, Kind::Record(_)) {
                queue.extend(self.children(ty, &others));
                continue;
            }
            let records = self.records(ty, &others);
            for field in all_fields(&self.own[ty]) {
                let counterparts = self.counterparts(ty, field, &records);
                queue.push((field.ty, types_of(&counterparts)));
                pairs.push(FieldPair { field, counterparts });
            }
        }
        Ok(pairs)
    }

    /// Pairs the branches of a union, the items of an array or the values of a map.
    fn children(self, ty: TypeId, others: &[TypeId]) -> Vec<Pair> {
        self.own[ty].children().into_iter().map(|child| (child, others.to_vec())).collect()
    }

    /// Returns the records that `others` are or hold, and that stand for `record`: those of its name, or else all of
    /// them.
    fn records(self, record: TypeId, others: &[TypeId]) -> Vec<TypeId> {
        let mut records: Vec<_> = others.iter().flat_map(|other| leaves(self.other, *other)).collect();
        records.retain(|other| matches!(self.other[*other].kind, Kind::Record(_)));
        let name = self.own[record].full_name();
        let is_namesake = |other: &TypeId| self.other[*other].full_name() == name;
        if records.iter().any(is_namesake) {
            records.retain(is_namesake);
        }
        records.sort_unstable();
        records.dedup();
        records
    }

    /// Returns the fields of `others` that stand for a field of `record`: by number, else by name or alias.
    fn counterparts(self, record: TypeId, field: &Field, others: &[TypeId]) -> Vec<&'a Field> {
        let mut found = Vec::new();
        for other in others {
            let fields = declared_fields(&self.other[*other]);
            // A file that lacks the record's message offers another, in which its numbers mean nothing.
            let is_stand_in = record == self.own.root && self.own[record].name != self.other[*other].name;
            let number = field.number.filter(|_| !is_stand_in);
            if let Some(numbered) = fields.iter().find(|other| number.is_some() && other.number == number) {
                found.push(numbered);
                continue;
            }
            let earlier = found.len();
            found.extend(fields.iter().filter(|other| self.share_a_name(field, other)));
            if found.len() == earlier {
                found.extend(json::undeclared(&self.other[*other]));
            }
        }
        found
    }

    fn share_a_name(self, one: &Field, other: &Field) -> bool {
        let is_converted = self.own.format != self.other.format;
        one.name == other.name
            || one.aliases.contains(&other.name)
            || other.aliases.contains(&one.name)
            || is_converted && identifier(&one.name) == identifier(&other.name)
    }
}

/// Returns the types that `ty` is or holds through unions, arrays and maps.
pub fn leaves(schema: &Schema, ty: TypeId) -> Vec<TypeId> {
    let mut leaves = Vec::new();
    let mut queue = vec![ty];
    while let Some(ty) = queue.pop() {
        match schema[ty].kind {
            Kind::Union(_) | Kind::Array(_) | Kind::Map(_) => queue.extend(schema[ty].children()),
            _ => leaves.push(ty),
        }
    }
    leaves
}

fn declared_fields(record: &Type) -> &[Field] {
    if let Kind::Record(fields) = &record.kind { fields } else { &[] }
}

/// Returns a record's fields, and the stand-in for the JSON keys that it does not declare.
pub fn all_fields(record: &Type) -> impl Iterator<Item = &Field> {
    declared_fields(record).iter().chain(json::undeclared(record))
}

fn types_of(fields: &[&Field]) -> Vec<TypeId> {
    let mut types: Vec<_> = fields.iter().map(|field| field.ty).collect();
    types.sort_unstable();
    types.dedup();
    types
}

/// Returns `writer` with those of the `wanted` tags that `latest` gives its fields. It is the same `Arc` if none is
/// new.
pub fn with_tags_of(writer: &Arc<Schema>, latest: &Schema, wanted: &[String]) -> Result<Arc<Schema>, VersionError> {
    let mut tagger = Tagger {
        versions: Versions { own: writer, other: latest },
        wanted,
        tagged: (**writer).clone(),
        targets: HashMap::new(),
        pending: Vec::new(),
        changed: Vec::new(),
    };
    let is_opaque = writer.format == Format::Json && !latest.is_bare && may_be_object(writer, writer.value_type());
    if is_opaque && !tagger.tags_within(&[latest.root]).is_empty() {
        return Err(VersionError::NoFields);
    }
    tagger.tagged.root = tagger.target(writer.root, vec![latest.root]);
    if writer.format != Format::Json {
        tagger.pair_namesakes();
    }
    while let Some((pair, target)) = tagger.pending.pop() {
        if tagger.targets.len() > MAX_PAIRS {
            return Err(VersionError::TooLarge);
        }
        tagger.tag_record(pair, target);
    }
    let Tagger { mut tagged, changed, .. } = tagger;
    if changed.is_empty() {
        return Ok(writer.clone());
    }
    mark_as_derived(&mut tagged.types, changed);
    Ok(Arc::new(tagged))
}

struct Tagger<'a> {
    versions: Versions<'a>,
    wanted: &'a [String],
    tagged: Schema,
    /// The record of `tagged` that takes the tags, for each pair of records.
    targets: HashMap<Pair, TypeId>,
    pending: Vec<(Pair, TypeId)>,
    /// The records that have gained a tag.
    changed: Vec<TypeId>,
}

impl Tagger<'_> {
    /// Returns the type of `tagged` that stands for `ty` where the latest version has `others`.
    fn target(&mut self, ty: TypeId, others: Vec<TypeId>) -> TypeId {
        let original = &self.versions.own[ty];
        let kind = match &original.kind {
            _ if others.is_empty() => return ty,
            Kind::Array(item) => Kind::Array(self.target(*item, others)),
            Kind::Map(value) => Kind::Map(self.target(*value, others)),
            Kind::Union(branches) => {
                Kind::Union(branches.iter().map(|branch| self.target(*branch, others.clone())).collect())
            }
            Kind::Record(_) => return self.record_target(ty, &others),
            _ => return ty,
        };
        let container = Type { kind, ..original.clone() };
        if container.children() == original.children() { ty } else { self.tagged.add(container) }
    }

    fn record_target(&mut self, record: TypeId, others: &[TypeId]) -> TypeId {
        let pair = (record, self.versions.records(record, others));
        if let Some(known) = self.targets.get(&pair) {
            return *known;
        }
        // In JSON Schema a tag belongs to a path, so each use of a definition gets a copy. Elsewhere it belongs to a type.
        let own = self.versions.own;
        let target = if own.format == Format::Json { self.tagged.add(own[record].clone()) } else { record };
        self.targets.insert(pair.clone(), target);
        self.pending.push((pair, target));
        target
    }

    /// Pairs records by their full names, which finds those that the latest version has moved.
    fn pair_namesakes(&mut self) {
        let records = |schema: &Schema| -> HashMap<String, TypeId> {
            let records = schema.types.iter().zip(0..).filter(|(ty, _)| matches!(ty.kind, Kind::Record(_)));
            records.map(|(ty, id)| (ty.full_name(), id)).collect()
        };
        let in_latest = records(self.versions.other);
        for (name, record) in records(self.versions.own) {
            if let Some(namesake) = in_latest.get(&name) {
                self.record_target(record, &[*namesake]);
            }
        }
    }

    fn tag_record(&mut self, (record, others): Pair, target: TypeId) {
        let own = self.versions.own;
        let mut fields = declared_fields(&self.tagged[target]).to_vec();
        let mut has_changed = false;
        for (original, field) in declared_fields(&own[record]).iter().zip(&mut fields) {
            let counterparts = self.versions.counterparts(record, original, &others);
            let holds_records = leaves(own, original.ty).iter().any(|ty| matches!(own[*ty].kind, Kind::Record(_)));
            let is_opaque = own.format == Format::Json && !holds_records && may_be_object(own, original.ty);
            has_changed |= add_tags(field, self.tags_of(&counterparts, is_opaque));
            field.ty = self.target(original.ty, types_of(&counterparts));
        }
        if own.format == Format::Json {
            has_changed |= self.declare_tagged_keys(&mut fields, &others);
            has_changed |= self.tag_undeclared_keys(target, &others);
        }
        self.tagged.types[target as usize].kind = Kind::Record(fields);
        if has_changed {
            self.changed.push(target);
        }
    }

    /// Adds a field for each tagged key that only a later version declares, since a JSON object may hold it already.
    /// Returns whether there is any.
    fn declare_tagged_keys(&mut self, fields: &mut Vec<Field>, others: &[TypeId]) -> bool {
        let latest = self.versions.other;
        let declared = fields.len();
        for later in others.iter().flat_map(|other| declared_fields(&latest[*other])) {
            if fields.iter().any(|field| self.versions.share_a_name(field, later)) {
                continue;
            }
            let tags = self.tags_of(&[later], true);
            if !tags.is_empty() {
                fields.push(Field { tags, ..Field::new(&later.name, self.any_json()) });
            }
        }
        fields.len() > declared
    }

    /// Tags the keys that `target` does not declare. Returns whether they have gained a tag.
    fn tag_undeclared_keys(&mut self, target: TypeId, others: &[TypeId]) -> bool {
        let latest = self.versions.other;
        let stand_ins: Vec<_> = others.iter().filter_map(|other| json::undeclared(&latest[*other])).collect();
        let tags = self.tags_of(&stand_ins, false);
        if tags.is_empty() {
            return false;
        }
        let known = json::undeclared(&self.tagged[target]).cloned();
        let mut stand_in = known.unwrap_or_else(|| Field::new("*", self.any_json()));
        let has_changed = add_tags(&mut stand_in, tags);
        json::set_undeclared(&mut self.tagged.types[target as usize], stand_in);
        has_changed
    }

    fn any_json(&mut self) -> TypeId {
        let null = self.tagged.add(Type::new("null", Kind::Null, Logical::None));
        let value = self.tagged.add(Type::free_form());
        self.tagged.add(Type::new("union", Kind::Union(vec![null, value]), Logical::None))
    }

    /// Returns the wanted tags of some fields of the latest version. A value that `is_opaque` has no fields that could
    /// take the tags inside it, so it takes them itself.
    fn tags_of(&self, fields: &[&Field], is_opaque: bool) -> Vec<Arc<str>> {
        let mut tags: Vec<_> = fields.iter().flat_map(|field| self.wanted_tags(field)).collect();
        if is_opaque {
            tags.extend(self.tags_within(&types_of(fields)));
        }
        tags.sort_unstable();
        tags.dedup();
        tags
    }

    fn tags_within(&self, types: &[TypeId]) -> Vec<Arc<str>> {
        let latest = self.versions.other;
        let mut tags = Vec::new();
        let mut seen = HashSet::new();
        let mut queue = types.to_vec();
        while let Some(ty) = queue.pop() {
            if seen.insert(ty) {
                tags.extend(all_fields(&latest[ty]).flat_map(|field| self.wanted_tags(field)));
                queue.extend(latest[ty].children());
            }
        }
        tags
    }

    fn wanted_tags(&self, field: &Field) -> impl Iterator<Item = Arc<str>> {
        field.tags.iter().filter(|tag| self.wanted.iter().any(|wanted| **wanted == ***tag)).cloned()
    }
}

/// Returns whether a value of `ty` can be or hold a JSON object whose keys the schema does not name.
fn may_be_object(schema: &Schema, ty: TypeId) -> bool {
    match &schema[ty].kind {
        Kind::Map(_) => true,
        Kind::Array(item) => may_be_object(schema, *item),
        Kind::Union(branches) => branches.iter().any(|branch| may_be_object(schema, *branch)),
        _ => schema[ty].logical == Logical::Json,
    }
}

/// Adds tags to a field. Returns whether any of them is new.
fn add_tags(field: &mut Field, tags: Vec<Arc<str>>) -> bool {
    let known = field.tags.len();
    field.tags.extend(tags);
    field.tags.sort_unstable();
    field.tags.dedup();
    field.tags.len() > known
}

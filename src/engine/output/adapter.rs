//! Converts whole values of one schema into values of another.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringBuilder, StructArray, UInt32Array, new_null_array,
};
use arrow::compute::{can_cast_types, is_not_null, kernels::zip::zip, take};
use arrow::datatypes::{DataType, FieldRef, Fields};

use crate::codec::avro::default_column;
use crate::codec::{self, Encoder};
use crate::engine::expr::{checked_cast, used_items};
use crate::schema::arrow_type::whole_arrow_type;
use crate::schema::model::{Field, Kind, Logical, Schema, Type, TypeId};
use crate::schema::{Format, identifier};

/// The conversion of a value, or of one part of it, to the target schema.
pub struct SchemaAdapter {
    /// The part's path, for messages.
    name: String,
    data_type: DataType,
    conversion: Conversion,
}

enum Conversion {
    Cast,
    JsonText(Box<dyn Encoder>),
    Items(Box<SchemaAdapter>),
    /// The fields of a record, or the branches of a union.
    Members(Vec<Member>),
}

/// The origin of one field or branch of the target.
enum Member {
    /// It is converted from the source's member at this index. The default, if there is one, replaces null.
    Nested(usize, SchemaAdapter, Option<ArrayRef>),
    /// It is converted from the whole source, which is a branch of the target.
    Whole(SchemaAdapter),
    Constant(ArrayRef),
}

/// Matches the types of two schemas, to build adapters.
struct Matcher<'a> {
    from: &'a Schema,
    to: &'a Schema,
}

impl SchemaAdapter {
    pub fn new(from: &Schema, to: &Schema) -> Result<Self, String> {
        Matcher { from, to }.adapter("", from.root, to.root)
    }

    /// Returns the most bytes of defaults that one item of a list or map gets.
    pub fn defaults_per_item(&self) -> usize {
        match &self.conversion {
            Conversion::Items(items) => items.default_bytes().max(items.defaults_per_item()),
            _ => self.children().map(Self::defaults_per_item).max().unwrap_or(0),
        }
    }

    fn default_bytes(&self) -> usize {
        let Conversion::Members(members) = &self.conversion else { return 0 };
        let own = members.iter().map(|member| match member {
            Member::Constant(value) | Member::Nested(_, _, Some(value)) => {
                value.to_data().get_slice_memory_size().unwrap_or(0)
            }
            _ => 0,
        });
        own.chain(self.children().map(Self::default_bytes)).sum()
    }

    fn children(&self) -> impl Iterator<Item = &Self> {
        let members = if let Conversion::Members(members) = &self.conversion { &members[..] } else { &[] };
        members.iter().filter_map(|member| match member {
            Member::Nested(_, part, _) | Member::Whole(part) => Some(part),
            Member::Constant(_) => None,
        })
    }

    /// Converts values. The error names a column in which some value does not fit.
    pub fn apply(&self, values: &ArrayRef) -> Result<ArrayRef, String> {
        let does_not_fit = || format!("`{}` has a value that its new type cannot hold", self.name);
        let built: Result<ArrayRef, _> = match (&self.conversion, &self.data_type) {
            (Conversion::Cast, _) => return checked_cast(values.clone(), &self.data_type).ok_or_else(does_not_fit),
            (Conversion::JsonText(encoder), _) => return json_text(&**encoder, values).ok_or_else(does_not_fit),
            (Conversion::Items(items), DataType::List(item)) => {
                let list = values.as_list::<i32>();
                let (offsets, used) = used_items(list.offsets(), list.values());
                ListArray::try_new(item.clone(), offsets, items.apply(&used)?, list.nulls().cloned())
                    .map(|list| Arc::new(list) as _)
            }
            (Conversion::Items(items), DataType::Map(entry, _)) if let DataType::Struct(fields) = entry.data_type() => {
                let map = values.as_map();
                let (offsets, keys) = used_items(map.offsets(), map.keys());
                let (_, used) = used_items(map.offsets(), map.values());
                StructArray::try_new(fields.clone(), vec![keys, items.apply(&used)?], None)
                    .and_then(|entries| MapArray::try_new(entry.clone(), offsets, entries, map.nulls().cloned(), false))
                    .map(|map| Arc::new(map) as _)
            }
            (Conversion::Members(members), DataType::Struct(fields)) => return self.members(members, fields, values),
            _ => return Err(does_not_fit()),
        };
        built.map_err(|_| does_not_fit())
    }

    fn members(&self, members: &[Member], fields: &Fields, values: &ArrayRef) -> Result<ArrayRef, String> {
        let failed = |_| format!("`{}` cannot be put together", self.name);
        let repeated = |one: &ArrayRef| take(one, &UInt32Array::from_value(0, values.len()), None).map_err(failed);
        let column = |member: &Member| match member {
            Member::Whole(adapter) => adapter.apply(values),
            Member::Constant(value) => repeated(value),
            Member::Nested(index, adapter, default) => {
                let column = adapter.apply(values.as_struct().column(*index))?;
                match default.as_ref().filter(|_| column.null_count() > 0) {
                    Some(default) => {
                        zip(&is_not_null(&column).map_err(failed)?, &column, &repeated(default)?).map_err(failed)
                    }
                    None => Ok(column),
                }
            }
        };
        let columns = members.iter().map(column).collect::<Result<_, _>>()?;
        let built = StructArray::try_new_with_length(fields.clone(), columns, values.logical_nulls(), values.len());
        Ok(Arc::new(built.map_err(failed)?))
    }
}

impl Conversion {
    /// Returns `whole` with the types that its parts are converted to.
    fn retype(&self, whole: DataType) -> DataType {
        let typed =
            |field: &FieldRef, data_type: &DataType| Arc::new((**field).clone().with_data_type(data_type.clone()));
        match (self, &whole) {
            (Self::Items(items), DataType::List(item)) => DataType::List(typed(item, &items.data_type)),
            (Self::Items(items), DataType::Map(entry, is_sorted))
                if let DataType::Struct(fields) = entry.data_type() =>
            {
                let fields = [fields[0].clone(), typed(&fields[1], &items.data_type)];
                DataType::Map(typed(entry, &DataType::Struct(fields.into())), *is_sorted)
            }
            (Self::Members(members), DataType::Struct(fields)) => {
                let member = |(member, field): (&Member, &FieldRef)| match member {
                    Member::Nested(_, part, _) | Member::Whole(part) => typed(field, &part.data_type),
                    Member::Constant(_) => field.clone(),
                };
                DataType::Struct(members.iter().zip(fields).map(member).collect())
            }
            _ => whole,
        }
    }
}

fn json_text(encoder: &dyn Encoder, values: &ArrayRef) -> Option<ArrayRef> {
    let mut texts = StringBuilder::new();
    let mut text = Vec::new();
    for row in 0..values.len() {
        text.clear();
        let encoded = values.is_valid(row).then(|| encoder.encode(values, row, &mut text)).transpose().ok()?;
        texts.append_option(encoded.and(str::from_utf8(&text).ok()));
    }
    Some(Arc::new(texts.finish()))
}

impl Matcher<'_> {
    fn adapter(&self, name: &str, from: TypeId, to: TypeId) -> Result<SchemaAdapter, String> {
        let mut data_type = whole_arrow_type(self.to, to)?;
        let sources: Vec<_> = self.from.value_branches(&from).collect();
        let targets: Vec<_> = self.to.value_branches(&to).collect();
        let mismatch = || {
            let from = sources.first().unwrap_or(&from);
            let to = targets.first().unwrap_or(&to);
            format!("`{name}` is of type {}, which cannot become {}", self.from[*from].name, self.to[*to].name)
        };
        let conversion = match (&sources[..], &targets[..]) {
            ([], _) => Conversion::Cast,
            (_, [only]) if self.to[*only].logical == Logical::Json && !self.from.is_free_form(from) => {
                let part = Schema { format: Format::Json, root: from, is_bare: false, ..self.from.clone() };
                Conversion::JsonText(codec::encoder(&Arc::new(part))?)
            }
            (_, [_, _, ..]) => Conversion::Members(self.branches(name, &sources, &targets).ok_or_else(mismatch)?),
            ([source], [target]) => match (&self.from[*source].kind, &self.to[*target].kind) {
                (Kind::Record(sources), Kind::Record(targets)) => {
                    // Field numbers mean nothing in another message.
                    let is_same = self.from[*source].full_name() == self.to[*target].full_name();
                    Conversion::Members(self.fields(name, sources, targets, is_same)?)
                }
                (Kind::Array(from), Kind::Array(to)) | (Kind::Map(from), Kind::Map(to)) => {
                    Conversion::Items(Box::new(self.adapter(name, *from, *to)?))
                }
                _ => {
                    let given = whole_arrow_type(self.from, from)?;
                    let is_plain = !given.is_nested() && !data_type.is_nested() && can_cast_types(&given, &data_type);
                    // JSON writes any number exactly, and bytes as Base64.
                    let is_exact_in_json = match &self.to[*target] {
                        Type { kind: Kind::Double, .. } => given.is_numeric(),
                        Type { kind: Kind::String, logical: Logical::None, .. } => given == DataType::Binary,
                        _ => false,
                    };
                    // Protobuf holds times outside the range of a timestamp in nanoseconds.
                    let is_time = [&given, &data_type].iter().all(|it| matches!(it, DataType::Timestamp(_, Some(_))));
                    if is_exact_in_json && self.to.format == Format::Json
                        || is_time && self.to.format == Format::Protobuf
                    {
                        data_type = given;
                    }
                    if !is_plain {
                        return Err(mismatch());
                    }
                    Conversion::Cast
                }
            },
            // Protobuf has a message with a oneof where the others have a union.
            (_, [target]) if let Kind::Record(targets) = &self.to[*target].kind => {
                let sources: Vec<_> = sources.iter().map(|ty| Field::new(&self.from[*ty].name, *ty)).collect();
                if !sources.iter().all(|source| targets.iter().any(|target| target.name == identifier(&source.name))) {
                    return Err(mismatch());
                }
                Conversion::Members(self.fields(name, &sources, targets, false)?)
            }
            _ => return Err(mismatch()),
        };
        Ok(SchemaAdapter { name: name.to_owned(), data_type: conversion.retype(data_type), conversion })
    }

    fn fields(
        &self,
        parent: &str,
        sources: &[Field],
        targets: &[Field],
        by_number: bool,
    ) -> Result<Vec<Member>, String> {
        let member = |target: &Field| {
            let name = if parent.is_empty() { target.name.clone() } else { format!("{parent}.{}", target.name) };
            let find = |is_same: &dyn Fn(&Field) -> bool| sources.iter().position(is_same);
            let source = if by_number && sources.iter().any(|source| source.number.and(target.number).is_some()) {
                // A field that a step has added has a number of weir's choosing.
                find(&|source| source.number == target.number).or_else(|| {
                    find(&|source| {
                        source.name == target.name && targets.iter().all(|other| other.number != source.number)
                    })
                })
            } else {
                find(&|source| source.name == target.name).or_else(|| {
                    find(&|source| target.aliases.contains(&source.name) || identifier(&source.name) == target.name)
                })
            };
            let data_type = whole_arrow_type(self.to, target.ty)?;
            let is_nullable = self.to.null_branch(target.ty).is_some();
            let default = default_column(self.to, target.ty, &data_type, target.default.as_ref());
            let default = default.filter(|default| is_nullable || default.logical_null_count() == 0);
            match source {
                Some(index) => {
                    // In Protobuf an absent field without presence reads as its zero value.
                    let null_default = default.filter(|_| !is_nullable && self.to.format == Format::Protobuf);
                    Ok(Member::Nested(index, self.adapter(&name, sources[index].ty, target.ty)?, null_default))
                }
                None => default
                    .map(Member::Constant)
                    .ok_or_else(|| format!("`{name}` has no default, and the value lacks it")),
            }
        };
        targets.iter().map(member).collect()
    }

    /// Pairs each source branch with a target branch of its own.
    ///
    /// The most similar are paired first: by name, then by type, then as numbers, then by position.
    fn branches(&self, name: &str, sources: &[TypeId], targets: &[TypeId]) -> Option<Vec<Member>> {
        let mut pairs =
            Vec::from_iter((0..sources.len()).flat_map(|index| (0..targets.len()).map(move |target| (index, target))));
        let given: Vec<_> =
            sources.iter().map(|source| whole_arrow_type(self.from, *source).ok()).collect::<Option<_>>()?;
        let wanted: Vec<_> =
            targets.iter().map(|target| whole_arrow_type(self.to, *target).ok()).collect::<Option<_>>()?;
        pairs.sort_by_cached_key(|&(index, target)| {
            let has_name = identifier(&self.to[targets[target]].name) == identifier(&self.from[sources[index]].name);
            let has_type = given[index] == wanted[target];
            let are_numbers = given[index].is_numeric() && wanted[target].is_numeric();
            (!has_name, !has_type, !are_numbers, target != index)
        });
        let mut members = Vec::from_iter(targets.iter().map(|_| None));
        let mut is_paired = vec![false; sources.len()];
        for (index, target) in pairs {
            if !is_paired[index]
                && members[target].is_none()
                && let Ok(adapter) = self.adapter(name, sources[index], targets[target])
            {
                members[target] = Some(if sources.len() == 1 {
                    Member::Whole(adapter)
                } else {
                    Member::Nested(index, adapter, None)
                });
                is_paired[index] = true;
            }
        }
        if is_paired.contains(&false) {
            return None;
        }
        let null =
            |target: &TypeId| Some(Member::Constant(new_null_array(&whole_arrow_type(self.to, *target).ok()?, 1)));
        members.into_iter().zip(targets).map(|(member, target)| member.or_else(|| null(target))).collect()
    }
}

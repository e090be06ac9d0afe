//! Converts whole values of one schema into values of another.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray, UInt32Array, new_null_array,
};
use arrow::compute::{can_cast_types, is_not_null, kernels::zip::zip, take};
use arrow::datatypes::{DataType, FieldRef, Fields};

use super::cast::{checked_cast, used_items};
use super::layer::{AdaptError, Datums, Side};
use crate::codec::Allowance;
use crate::codec::avro::default_column;
use crate::schema::model::{BARE_VALUE, Field, Kind, Logical, Schema, Type, TypeId, legal_names};
use crate::schema::{Format, identifier};

/// The most parts of all layers together. Two schemas whose types contain themselves can make very many pairs.
const MAX_PARTS: usize = 200_000;

/// Converts values of the Arrow type that `Layers` gives for one schema's root.
pub struct SchemaAdapter {
    root: Part,
    layers: Vec<Layer>,
}

/// How a record of the target that contains itself is made.
struct Layer {
    part: Part,
    datums: Datums,
}

/// How one part of a value is converted.
struct Part {
    /// The part's path, for messages.
    name: String,
    data_type: DataType,
    conversion: Conversion,
}

enum Conversion {
    Cast,
    JsonText(Box<Part>, Datums),
    Items(Box<Part>),
    /// The fields of a record, or the branches of a union.
    Members(Vec<Member>),
    /// The source's datums are read as structs of this type, which the part converts.
    Open(Datums, DataType, Box<Part>),
    /// The layer at this index makes the target's datums.
    Close(usize),
}

/// The origin of one field or branch of the target.
enum Member {
    /// It is converted from the source's member at this index. The default, if there is one, replaces null.
    Nested(usize, Part, Option<ArrayRef>),
    /// It is converted from the source's member at this index, which may not be null.
    Required(usize, Part),
    /// It is converted from the whole source, which is a branch of the target.
    Whole(Part),
    Constant(ArrayRef),
}

/// What the matchers of one adapter share.
struct Matching {
    source: Arc<Side>,
    /// The source's own types in JSON, for the parts that become JSON text.
    text: Arc<Side>,
    /// The index of each layer, by its source type and its target's side and record.
    indexes: RefCell<HashMap<(TypeId, *const Side, TypeId), usize>>,
    /// The source type and the target of each layer.
    layers: RefCell<Vec<(TypeId, Datums)>>,
    parts: Cell<usize>,
}

/// Matches the types of two schemas, to build adapters.
struct Matcher<'a> {
    from: &'a Schema,
    to: &'a Schema,
    target: &'a Arc<Side>,
    shared: &'a Matching,
}

impl SchemaAdapter {
    pub fn new(from: &Schema, to: &Schema) -> Result<Self, String> {
        Self::of_column("", from, from.root, to)
    }

    /// Makes an adapter for the values of a column, which have the type `ty` in `from`.
    pub fn of_column(name: &str, from: &Schema, ty: TypeId, to: &Schema) -> Result<Self, String> {
        let shared = Matching {
            source: Side::new(from)?,
            text: Side::new(&Schema { format: Format::Json, ..from.clone() })?,
            indexes: RefCell::default(),
            layers: RefCell::default(),
            parts: Cell::default(),
        };
        let root = shared.matcher(&Side::new(to)?).adapter(name, ty, to.root)?;
        let mut layers = Vec::new();
        while let Some((from, datums)) = shared.layer(layers.len()) {
            let part = shared.matcher(&datums.side).record(&datums.name, from, datums.ty)?;
            layers.push(Layer { part, datums });
        }
        Ok(Self { root, layers })
    }

    /// Returns the most bytes of defaults that one item of a list or map gets.
    pub fn defaults_per_item(&self) -> usize {
        let layers = self.layers.iter().map(|layer| layer.part.default_bytes().max(layer.part.defaults_per_item()));
        layers.fold(self.root.defaults_per_item(), usize::max)
    }

    /// Converts values. The allowance bounds the work on records that contain themselves.
    pub fn apply(&self, values: &ArrayRef, mut allowance: Allowance) -> Result<ArrayRef, AdaptError> {
        self.root.apply(values, &self.layers, &mut allowance)
    }
}

impl Part {
    fn defaults_per_item(&self) -> usize {
        match &self.conversion {
            Conversion::Items(items) => items.default_bytes().max(items.defaults_per_item()),
            Conversion::Open(.., opened) => opened.default_bytes().max(opened.defaults_per_item()),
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
            Member::Nested(_, part, _) | Member::Required(_, part) | Member::Whole(part) => Some(part),
            Member::Constant(_) => None,
        })
    }

    fn apply(&self, values: &ArrayRef, layers: &[Layer], left: &mut Allowance) -> Result<ArrayRef, AdaptError> {
        let does_not_fit = || AdaptError::Unfit(format!("`{}` has a value that its new type cannot hold", self.name));
        let built: Result<ArrayRef, _> = match (&self.conversion, &self.data_type) {
            (Conversion::Cast, _) => return checked_cast(values.clone(), &self.data_type).ok_or_else(does_not_fit),
            (Conversion::JsonText(part, datums), _) => {
                let texts = datums.close(values, left, |values, left| part.apply(values, layers, left))?;
                StringArray::try_from_binary(texts.as_binary().clone()).map(|texts| Arc::new(texts) as _)
            }
            (Conversion::Open(datums, opened_type, part), _) => {
                return datums.open(values, opened_type, left, |opened, left| part.apply(opened, layers, left));
            }
            (Conversion::Close(index), _) => {
                let Layer { part, datums } = &layers[*index];
                return datums.close(values, left, |values, left| part.apply(values, layers, left));
            }
            (Conversion::Items(items), DataType::List(item)) => {
                let list = values.as_list::<i32>();
                let (offsets, used) = used_items(list.offsets(), list.values());
                ListArray::try_new(item.clone(), offsets, items.apply(&used, layers, left)?, list.nulls().cloned())
                    .map(|list| Arc::new(list) as _)
            }
            (Conversion::Items(items), DataType::Map(entry, _)) if let DataType::Struct(fields) = entry.data_type() => {
                let map = values.as_map();
                let ((offsets, keys), (_, used)) =
                    (used_items(map.offsets(), map.keys()), used_items(map.offsets(), map.values()));
                StructArray::try_new(fields.clone(), vec![keys, items.apply(&used, layers, left)?], None)
                    .and_then(|entries| MapArray::try_new(entry.clone(), offsets, entries, map.nulls().cloned(), false))
                    .map(|map| Arc::new(map) as _)
            }
            (Conversion::Members(members), DataType::Struct(fields)) => {
                return self.members(members, fields, values, layers, left);
            }
            _ => return Err(does_not_fit()),
        };
        built.map_err(|_| does_not_fit())
    }

    fn members(
        &self,
        members: &[Member],
        fields: &Fields,
        values: &ArrayRef,
        layers: &[Layer],
        left: &mut Allowance,
    ) -> Result<ArrayRef, AdaptError> {
        let failed = |_| AdaptError::Unfit(format!("`{}` cannot be put together", self.name));
        let repeated = |one: &ArrayRef| take(one, &UInt32Array::from_value(0, values.len()), None).map_err(failed);
        let column = |member: &Member| match member {
            Member::Whole(adapter) => adapter.apply(values, layers, left),
            Member::Constant(value) => repeated(value),
            Member::Required(index, adapter) => {
                let column = values.as_struct().column(*index);
                let is_missing = |row| values.is_valid(row) && column.is_null(row);
                if column.null_count() > 0 && (0..values.len()).any(is_missing) {
                    let name = &adapter.name;
                    return Err(AdaptError::Unfit(format!(
                        "`{name}` is null or absent, and its column is not nullable"
                    )));
                }
                adapter.apply(column, layers, left)
            }
            Member::Nested(index, adapter, default) => {
                let column = adapter.apply(values.as_struct().column(*index), layers, left)?;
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
                    Member::Nested(_, part, _) | Member::Required(_, part) | Member::Whole(part) => {
                        typed(field, &part.data_type)
                    }
                    Member::Constant(_) => field.clone(),
                };
                DataType::Struct(members.iter().zip(fields).map(member).collect())
            }
            _ => whole,
        }
    }
}

impl Matching {
    fn matcher<'a>(&'a self, target: &'a Arc<Side>) -> Matcher<'a> {
        Matcher { from: &self.source.layers.schema, to: &target.layers.schema, target, shared: self }
    }

    fn layer(&self, index: usize) -> Option<(TypeId, Datums)> {
        self.layers.borrow().get(index).cloned()
    }

    /// Returns the index of the layer that makes `datums` of a source type. It is matched later, and only once.
    fn layer_index(&self, from: TypeId, datums: Datums) -> usize {
        let mut layers = self.layers.borrow_mut();
        *self.indexes.borrow_mut().entry((from, Arc::as_ptr(&datums.side), datums.ty)).or_insert_with(|| {
            layers.push((from, datums));
            layers.len() - 1
        })
    }
}

impl Matcher<'_> {
    fn adapter(&self, name: &str, from: TypeId, to: TypeId) -> Result<Part, String> {
        if self.shared.parts.replace(self.shared.parts.get() + 1) > MAX_PARTS {
            return Err(format!("the schemas unfold into over {MAX_PARTS} parts"));
        }
        let mut data_type = self.target.layers.arrow_type(to)?;
        let sources: Vec<_> = self.from.value_branches(&from).collect();
        let targets: Vec<_> = self.to.value_branches(&to).collect();
        let mismatch = || self.mismatch(name, from, to);
        let conversion = match (&sources[..], &targets[..]) {
            ([], _) => Conversion::Cast,
            (_, [only]) if self.to[*only].logical == Logical::Json && !self.from.is_free_form(from) => {
                let text = &self.shared.text;
                let part = self.shared.matcher(text).adapter(name, from, from)?;
                Conversion::JsonText(Box::new(part), Datums::new(text, from, name))
            }
            (_, [_, _, ..]) => Conversion::Members(self.branches(name, &sources, &targets).ok_or_else(mismatch)?),
            (_, [target]) if matches!(self.to[*target].kind, Kind::Record(_)) => {
                let from = if let [only] = sources[..] { only } else { from };
                // A source that has no fields must fail here, where a union can still try its other branches.
                let has_fields = matches!(self.from[from].kind, Kind::Record(_) | Kind::Union(_));
                if !(has_fields && self.target.layers.is_recursive(*target)) {
                    return self.record(name, from, *target);
                }
                Conversion::Close(self.shared.layer_index(from, Datums::new(self.target, *target, name)))
            }
            ([source], [target]) => match (&self.from[*source].kind, &self.to[*target].kind) {
                (Kind::Record(_), _) => return Err(mismatch()),
                (Kind::Array(from), Kind::Array(to)) | (Kind::Map(from), Kind::Map(to)) => {
                    Conversion::Items(Box::new(self.adapter(name, *from, *to)?))
                }
                _ => {
                    let given = self.shared.source.layers.arrow_type(from)?;
                    let is_plain = !given.is_nested() && !data_type.is_nested() && can_cast_types(&given, &data_type);
                    // JSON writes any number exactly, and bytes as Base64.
                    let is_exact_in_json = match &self.to[*target] {
                        Type { kind: Kind::Double, .. } => given.is_numeric(),
                        Type { kind: Kind::String, logical: Logical::None, .. } => given == DataType::Binary,
                        _ => false,
                    };
                    // Protobuf holds times that nanoseconds do not.
                    let is_time = [&given, &data_type].iter().all(|it| matches!(it, DataType::Timestamp(_, Some(_))));
                    if is_exact_in_json && self.to.format == Format::Json
                        || is_time && self.to.format == Format::Protobuf
                    {
                        data_type = given;
                    }
                    is_plain.then_some(Conversion::Cast).ok_or_else(mismatch)?
                }
            },
            _ => return Err(mismatch()),
        };
        Ok(Part { name: name.to_owned(), data_type: conversion.retype(data_type), conversion })
    }

    fn mismatch(&self, name: &str, from: TypeId, to: TypeId) -> String {
        let from = self.from.value_branches(&from).next().unwrap_or(from);
        let to = self.to.value_branches(&to).next().unwrap_or(to);
        format!("`{name}` is of type {}, which cannot become {}", self.from[from].name, self.to[to].name)
    }

    /// Returns the part that makes a record of the target as a struct.
    fn record(&self, name: &str, from: TypeId, to: TypeId) -> Result<Part, String> {
        let source = &self.shared.source;
        let data_type = self.target.layers.opened_type(to)?;
        let opened_type = source.layers.is_recursive(from).then(|| source.layers.opened_type(from)).transpose()?;
        let mismatch = || self.mismatch(name, from, to);
        let Kind::Record(targets) = &self.to[to].kind else { return Err(mismatch()) };
        let conversion = Conversion::Members(match (&self.from[from].kind, &targets[..]) {
            (Kind::Record(sources), _) => {
                // Field numbers mean nothing in another message.
                let is_same = self.from[from].full_name() == self.to[to].full_name();
                self.fields(name, sources, targets, is_same)?
            }
            // Protobuf has a message with a oneof where the others have a union.
            (Kind::Union(_), _) => {
                self.fields(name, &self.as_oneof(from, targets).ok_or_else(mismatch)?, targets, false)?
            }
            (_, [value]) if from == self.from.root && value.name == BARE_VALUE => {
                vec![Member::Whole(self.adapter(BARE_VALUE, from, value.ty)?)]
            }
            _ => return Err(mismatch()),
        });
        let part = Part { name: name.to_owned(), data_type: conversion.retype(data_type), conversion };
        let Some(opened_type) = opened_type else { return Ok(part) };
        let data_type = part.data_type.clone();
        let conversion = Conversion::Open(Datums::new(source, from, name), opened_type, Box::new(part));
        Ok(Part { name: name.to_owned(), data_type, conversion })
    }

    /// Returns the branches of a union as fields with the names that they have among `targets`, if all are there.
    fn as_oneof(&self, union: TypeId, targets: &[Field]) -> Option<Vec<Field>> {
        let mut names = legal_names(&self.from.branch_names(union), Format::Protobuf);
        // A derived schema has the branches in order, with a number behind a name that another type has too.
        let is_numbered = |(branch, target): (TypeId, &Field)| {
            let rest = target.name.strip_prefix(&identifier(&self.from[branch].name));
            rest.is_some_and(|rest| rest.bytes().all(|byte| byte == b'_' || byte.is_ascii_digit()))
        };
        if names.len() == targets.len() && self.from.value_branches(&union).zip(targets).all(is_numbered) {
            names = targets.iter().map(|target| target.name.clone()).collect();
        }
        let field = |(branch, name): (TypeId, String)| {
            targets.iter().any(|target| target.name == name).then(|| Field::new(&name, branch))
        };
        self.from.value_branches(&union).zip(names).map(field).collect()
    }

    /// Returns the column of a target's default, which is null if it has none.
    fn default(&self, target: &Field) -> Result<Option<ArrayRef>, String> {
        let layers = &self.target.layers;
        // A default comes as Avro, so its datums would be of no use in JSON. Protobuf has none for a message.
        let is_usable = |default: &&serde_json::Value| {
            self.to.format != Format::Json
                || default.as_array().is_some_and(Vec::is_empty)
                || !default.is_null() && !layers.holds_recursive(target.ty)
        };
        let default = target.default.as_ref().filter(is_usable);
        Ok(default_column(self.to, target.ty, &layers.arrow_type(target.ty)?, default))
    }

    fn fields(
        &self,
        parent: &str,
        sources: &[Field],
        targets: &[Field],
        by_number: bool,
    ) -> Result<Vec<Member>, String> {
        let legal = legal_names(sources.iter().map(|source| &source.name), self.to.format);
        let member = |target: &Field| {
            let name = if parent.is_empty() { target.name.clone() } else { format!("{parent}.{}", target.name) };
            let find = |is_same: &dyn Fn(&Field) -> bool| sources.iter().position(is_same);
            let source = match by_number && sources.iter().any(|source| source.number.and(target.number).is_some()) {
                // A field that a step has added has a number of weir's choosing.
                true => find(&|source| source.number == target.number).or_else(|| {
                    find(&|source| {
                        source.name == target.name && targets.iter().all(|other| other.number != source.number)
                    })
                }),
                // One field's legal name can be what another was called.
                false => (legal.iter().position(|legal| *legal == target.name && self.to.format != Format::Json))
                    .or_else(|| find(&|source| source.name == target.name))
                    .or_else(|| legal.iter().position(|legal| *legal == target.name))
                    .or_else(|| {
                        find(&|source| target.aliases.contains(&source.name) || identifier(&source.name) == target.name)
                    }),
            };
            let is_nullable = self.to.null_branch(target.ty).is_some();
            let default = self.default(target)?.filter(|default| is_nullable || default.logical_null_count() == 0);
            match source {
                Some(index) if !is_nullable && self.to.format == Format::Avro && !self.to.is_free_form(target.ty) => {
                    Ok(Member::Required(index, self.adapter(&name, sources[index].ty, target.ty)?))
                }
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

    /// Pairs each source with a branch of its own. The most alike are paired first: by name, by type, as numbers, by position.
    fn branches(&self, name: &str, sources: &[TypeId], targets: &[TypeId]) -> Option<Vec<Member>> {
        let mut pairs =
            Vec::from_iter((0..sources.len()).flat_map(|index| (0..targets.len()).map(move |target| (index, target))));
        let given: Vec<_> =
            sources.iter().map(|source| self.shared.source.layers.arrow_type(*source).ok()).collect::<Option<_>>()?;
        let wanted: Vec<_> =
            targets.iter().map(|target| self.target.layers.arrow_type(*target).ok()).collect::<Option<_>>()?;
        pairs.sort_by_cached_key(|&(index, target)| {
            let has_name = identifier(&self.to[targets[target]].name) == identifier(&self.from[sources[index]].name);
            (
                self.to[targets[target]].full_name() != self.from[sources[index]].full_name(),
                !has_name,
                given[index] != wanted[target],
                !(given[index].is_numeric() && wanted[target].is_numeric()),
                target != index,
            )
        });
        let (mut members, mut is_paired) = (Vec::from_iter(targets.iter().map(|_| None)), vec![false; sources.len()]);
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
            |target: &TypeId| Some(Member::Constant(new_null_array(&self.target.layers.arrow_type(*target).ok()?, 1)));
        members.into_iter().zip(targets).map(|(member, target)| member.or_else(|| null(target))).collect()
    }
}

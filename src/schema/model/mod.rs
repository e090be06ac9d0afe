//! A schema of any format as a graph of types, so that a record can contain itself.
//!
//! The kinds are Avro's, as they cover the others. Every cycle passes through a record. This folder also has all else
//! that the formats share, and knows none of them.

pub mod arrow_type;
pub mod connect;
mod format;
pub(super) mod from_arrow;
mod layers;
mod map_keys;
pub(super) mod names;
mod plain_json;
mod source;
mod spelling;

use std::any::Any;
use std::collections::HashSet;
use std::ops::Index;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};

use connect::{ConnectType, MaskedForm};
pub use format::Format;
pub use layers::Layers;
pub use names::{identifier, is_identifier, legal_names};
pub use source::{Annotations, DERIVED_PROPERTY, Reference, Referenced, RenderedSchema, Source, TagRules};
pub use spelling::{FarTime, Spelling};

pub type TypeId = u32;

/// The column that holds a value which is not a record.
pub const BARE_VALUE: &str = "value";

#[derive(Debug, Clone)]
pub struct Schema {
    pub format: Format,
    pub types: Vec<Type>,
    pub root: TypeId,
    /// Whether the root is a made-up record around the one field `value`.
    pub is_bare: bool,
    /// The records that a `google.protobuf.Any` in it may hold. No field need lead to them.
    pub payloads: Vec<TypeId>,
    /// Whether one of Kafka Connect's converters has written it.
    pub is_from_connect: bool,
    /// Whether the text of an Avro schema or a JSON Schema, or of one that it refers to, has `confluent:rules`.
    pub has_inline_rules: bool,
    pub detail: Detail,
}

/// What only the format that parsed a schema needs to know of it, or of one of its parts.
#[derive(Debug, Clone, Default)]
pub struct Detail(Option<Arc<dyn Any + Send + Sync>>);

impl Detail {
    pub fn new(detail: impl Any + Send + Sync) -> Self {
        Self(Some(Arc::new(detail)))
    }

    pub fn is_none(&self) -> bool {
        self.0.is_none()
    }

    /// Returns the detail if it is a `T`. It is not for a part that another format, or a step, has made.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.as_ref()?.downcast_ref()
    }
}

#[derive(Debug, Clone)]
pub struct Type {
    pub kind: Kind,
    pub logical: Logical,
    /// The short name of a named type, else the name of its kind.
    pub name: String,
    pub namespace: String,
    pub doc: Option<String>,
    /// Whether its values take no bytes at all, in Avro.
    pub is_empty: bool,
    /// Whether it, or something inside it, differs from its text, as when a step has made or changed it.
    pub is_derived: bool,
    /// Whether it is a string that the schema declares to hold JSON text. It is read and written as any string is.
    pub is_json_text: bool,
    pub connect: Option<ConnectType>,
    pub masked_form: Option<MaskedForm>,
    pub spelling: Spelling,
    pub detail: Detail,
}

impl Type {
    pub fn new(name: &str, kind: Kind, logical: Logical) -> Self {
        let is_empty = matches!(kind, Kind::Null | Kind::Fixed(0));
        Self {
            kind,
            logical,
            name: name.to_owned(),
            namespace: String::new(),
            doc: None,
            is_empty,
            is_derived: false,
            is_json_text: false,
            connect: None,
            masked_form: None,
            spelling: Spelling::Plain,
            detail: Detail::default(),
        }
    }

    /// Returns the type of any JSON value.
    pub fn free_form() -> Self {
        Self::new("json", Kind::String, Logical::Json)
    }

    /// Returns whether it is free-form JSON, or text that a topology has stored such JSON as.
    pub fn holds_any_json(&self) -> bool {
        self.logical == Logical::Json || self.detail.get::<StoredJson>().is_some()
    }

    pub fn full_name(&self) -> String {
        if self.namespace.is_empty() { self.name.clone() } else { format!("{}.{}", self.namespace, self.name) }
    }

    pub fn is_named(&self) -> bool {
        matches!(self.kind, Kind::Record(_) | Kind::Enum(_) | Kind::Fixed(_))
    }

    /// Returns whether any text or any bytes are a valid value of it.
    pub fn is_text_or_bytes(&self) -> bool {
        matches!((&self.kind, self.logical), (Kind::String | Kind::Bytes | Kind::BareBytes, Logical::None))
    }

    /// Returns whether it is a string that could hold JSON text.
    pub fn is_text(&self) -> bool {
        matches!((&self.kind, self.logical), (Kind::String, Logical::None))
    }

    pub fn is_container(&self) -> bool {
        matches!(self.kind, Kind::Array(_) | Kind::Map(_) | Kind::Union(_) | Kind::Record(_))
    }

    /// Returns the types right inside it.
    pub fn children(&self) -> Vec<TypeId> {
        match &self.kind {
            Kind::Array(inner) | Kind::Map(inner) => vec![*inner],
            Kind::Union(branches) => branches.clone(),
            Kind::Record(fields) => fields.iter().map(|field| field.ty).collect(),
            _ => Vec::new(),
        }
    }
}

#[derive(Debug, Clone)]
pub enum Kind {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    /// A top-level `bytes` value, which Confluent's serializers write with no length.
    BareBytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<Field>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Logical {
    None,
    Decimal {
        precision: u8,
        scale: u8,
    },
    BigDecimal,
    Uuid,
    /// A long that is read as 64 bits with no sign.
    Unsigned,
    /// A JSON value of any type. Read whole, it is its text.
    Json,
    Date,
    Time(Unit),
    Timestamp(Unit),
    LocalTimestamp(Unit),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
}

#[derive(Debug, Clone)]
pub struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    /// Its name in the text that it was parsed from, if a step has renamed it.
    pub former_name: Option<String>,
    pub ty: TypeId,
    pub default: Option<serde_json::Value>,
    pub tags: Vec<Arc<str>>,
    /// The tags that its schema gives to the field itself, and not to a record around it. Rules see only these.
    pub own_tags: Vec<Arc<str>>,
    pub doc: Option<String>,
    /// Its number in Protobuf, where that and not the name says which field it is.
    pub number: Option<u32>,
    pub role: FieldRole,
    /// Whether it is the key of a map's entry, which a mask of the map keeps.
    pub is_kept_key: bool,
    pub detail: Detail,
}

/// What a field is to a path. All but `Column` belong to Protobuf's well-known types.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldRole {
    Column,
    /// A field of a `Struct`, a `Value` or a `ListValue`, which a path need not name.
    Transparent,
    /// The field of an `Any` that names the type of its payload.
    TypeUrl,
    /// The bytes of an `Any`, which a path need not name.
    Payload,
}

/// The detail of a string in a topology's state that was free-form JSON, and is written as JSON again.
pub struct StoredJson;

/// The detail of a field in a topology's state: the number that it had in Protobuf.
pub struct StoredNumber(pub u32);

/// The detail of a Protobuf field: its key in the JSON that Protobuf's own printers write.
pub struct JsonName(pub String);

impl Field {
    pub fn new(name: &str, ty: TypeId) -> Self {
        Self {
            name: name.to_owned(),
            aliases: Vec::new(),
            former_name: None,
            ty,
            default: None,
            tags: Vec::new(),
            own_tags: Vec::new(),
            doc: None,
            number: None,
            role: FieldRole::Column,
            is_kept_key: false,
            detail: Detail::default(),
        }
    }

    /// Returns its number in Protobuf, or the one that it had before a topology stored it.
    pub fn any_number(&self) -> Option<u32> {
        self.number.or(self.detail.get().map(|StoredNumber(number)| *number))
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| **own == *tag)
    }

    pub fn has_own_tag(&self, tag: &str) -> bool {
        self.own_tags.iter().any(|own| **own == *tag)
    }
}

impl Index<TypeId> for Schema {
    type Output = Type;

    #[inline]
    fn index(&self, id: TypeId) -> &Type {
        &self.types[id as usize]
    }
}

impl Schema {
    /// Creates a schema. A root that is no record, and no union with one, is wrapped in a record so that it has a
    /// column name.
    pub fn new(format: Format, types: Vec<Type>, root: TypeId) -> Self {
        let mut schema = Self {
            format,
            types,
            root,
            is_bare: false,
            payloads: Vec::new(),
            is_from_connect: false,
            has_inline_rules: false,
            detail: Detail::default(),
        };
        let has_record = schema.branches(&root).iter().any(|branch| matches!(schema[*branch].kind, Kind::Record(_)));
        if !has_record && !schema.is_free_form(root) {
            schema.wrap_root();
        }
        schema
    }

    /// Puts a made-up record with the one field `value` around the root.
    pub fn wrap_root(&mut self) {
        let root = &self[self.root];
        let record = Type::new(&root.name, Kind::Record(vec![Field::new(BARE_VALUE, self.root)]), Logical::None);
        self.root = self.add(Type { is_empty: root.is_empty, ..record });
        self.is_bare = true;
    }

    /// Returns the schema of JSON that has none.
    pub fn free_form() -> Self {
        Self::new(Format::Json, vec![Type::free_form()], 0)
    }

    /// Returns a record of these columns, for a format to render.
    pub fn of_arrow(name: &str, fields: &Fields) -> Result<Self, String> {
        let mut schema = Self { format: Format::Json, types: Vec::new(), ..Self::free_form() };
        schema.root = from_arrow::value_type(&mut schema, name, &DataType::Struct(fields.clone()))?;
        Ok(schema)
    }

    /// Returns the schema for encoding one nullable column as Avro.
    pub fn of_column(name: &str, data_type: &DataType) -> Result<Self, String> {
        let mut schema = Self { format: Format::Avro, types: Vec::new(), ..Self::free_form() };
        schema.root = from_arrow::nullable_type(&mut schema, name, data_type)?;
        Ok(schema)
    }

    /// Estimates the bytes that it takes, or that a scanner for it does.
    pub fn weight(&self) -> usize {
        const PART: usize = 400;
        self.types.iter().map(|ty| 1 + ty.children().len()).sum::<usize>() * PART
    }

    pub fn add(&mut self, ty: Type) -> TypeId {
        self.types.push(ty);
        self.types.len() as TypeId - 1
    }

    /// Returns the type of a whole value: the root, or what a bare root wraps.
    pub fn value_type(&self) -> TypeId {
        if self.is_bare { self[self.root].children()[0] } else { self.root }
    }

    /// Returns whether a value of `ty` may be any JSON.
    pub fn is_free_form(&self, ty: TypeId) -> bool {
        self.branches(&ty).iter().any(|branch| self[*branch].logical == Logical::Json)
    }

    /// Returns whether a value can be or hold a record or free-form JSON, with no record between.
    pub fn holds_fields(&self, ty: TypeId) -> bool {
        self.holds(ty, &|ty| matches!(ty.kind, Kind::Record(_)) || ty.logical == Logical::Json)
    }

    /// Returns whether a value can be or hold a map or a string, in which only a datum shows the names.
    pub fn holds_undeclared(&self, ty: TypeId) -> bool {
        self.holds(ty, &|ty| matches!(ty.kind, Kind::Map(_)) || ty.is_text())
    }

    /// Returns whether a value can be or hold a wanted type, with no record between.
    pub fn holds(&self, ty: TypeId, is_wanted: &impl Fn(&Type) -> bool) -> bool {
        is_wanted(&self[ty])
            || match &self[ty].kind {
                Kind::Array(inner) | Kind::Map(inner) => self.holds(*inner, is_wanted),
                Kind::Union(branches) => branches.iter().any(|branch| self.holds(*branch, is_wanted)),
                _ => false,
            }
    }

    /// Returns a schema of the same types, for values that are written in another format.
    pub fn with_format(&self, format: Format) -> Arc<Self> {
        let mut schema = Self { format, ..self.clone() };
        if format == Format::Json {
            schema.make_json_plain();
            for ty in &mut schema.types {
                let Kind::Record(fields) = &mut ty.kind else { continue };
                for field in fields {
                    if let Some(JsonName(name)) = field.detail.get()
                        && *name != field.name
                    {
                        field.aliases.push(name.clone());
                    }
                }
            }
        }
        Arc::new(schema)
    }

    /// Returns the schema with logical types for the integers that are Connect's own dates and times. With `has_all`,
    /// those of Debezium get theirs too.
    pub fn with_connect_times(&self, has_all: bool) -> Arc<Self> {
        let mut schema = self.clone();
        for ty in schema.types.iter_mut().filter(|ty| matches!(ty.kind, Kind::Int | Kind::Long)) {
            if let Some(ConnectType::Time(logical)) = ty.connect
                && (has_all || ty.connect_name().is_some_and(|name| name.starts_with("org.apache.kafka.")))
            {
                ty.logical = logical;
            }
        }
        Arc::new(schema)
    }

    /// Returns the schema with stored JSON as the free-form values that it was.
    pub fn with_json_restored(self: &Arc<Self>) -> Arc<Self> {
        if !self.types.iter().any(|ty| ty.detail.get::<StoredJson>().is_some()) {
            return self.clone();
        }
        let mut restored = (**self).clone();
        for ty in restored.types.iter_mut().filter(|ty| ty.holds_any_json()) {
            ty.logical = Logical::Json;
        }
        Arc::new(restored)
    }

    /// Returns the full name of the root record, which subjects are named after.
    pub fn record_name(&self) -> String {
        self[self.value_branches(&self.root).next().unwrap_or(self.root)].full_name()
    }

    /// Returns the types that a value can hold, the root first.
    pub fn reachable(&self) -> Vec<TypeId> {
        self.reachable_from(&[self.root])
    }

    /// Returns the `starts`, and then the types that their values can hold.
    pub fn reachable_from(&self, starts: &[TypeId]) -> Vec<TypeId> {
        let mut found = starts.to_vec();
        let mut seen = vec![false; self.types.len()];
        for start in starts {
            seen[*start as usize] = true;
        }
        let mut next = 0;
        while let Some(ty) = found.get(next).copied() {
            let children = self[ty].children().into_iter();
            found.extend(children.filter(|child| !std::mem::replace(&mut seen[*child as usize], true)));
            next += 1;
        }
        found
    }

    /// Returns the payloads that a schema derived from this one must go on declaring: those that it does not reach
    /// under the same name, provided that it still has an `Any`.
    pub fn unreached_payloads(&self) -> Vec<TypeId> {
        let reachable = self.reachable();
        if !reachable.iter().any(|ty| self.fields(ty).any(|field| field.role == FieldRole::Payload)) {
            return Vec::new();
        }
        let names: HashSet<_> = reachable.iter().map(|ty| self[*ty].full_name()).collect();
        self.payloads.iter().copied().filter(|ty| !names.contains(&self[*ty].full_name())).collect()
    }

    /// Returns the branches of a union. Any other type is its own only branch.
    pub fn branches<'a>(&'a self, ty: &'a TypeId) -> &'a [TypeId] {
        match &self[*ty].kind {
            Kind::Union(branches) => branches,
            _ => std::slice::from_ref(ty),
        }
    }

    /// Returns the branches that are not null.
    pub fn value_branches<'a>(&'a self, ty: &'a TypeId) -> impl Iterator<Item = TypeId> + 'a {
        self.branches(ty).iter().copied().filter(|branch| !matches!(self[*branch].kind, Kind::Null))
    }

    pub fn null_branch(&self, ty: TypeId) -> Option<usize> {
        self.branches(&ty).iter().position(|branch| matches!(self[*branch].kind, Kind::Null))
    }

    /// Returns the fields of `ty`, or of the records in it if it is a union.
    pub fn fields<'a>(&'a self, ty: &'a TypeId) -> impl Iterator<Item = &'a Field> {
        self.branches(ty).iter().flat_map(|branch| match &self[*branch].kind {
            Kind::Record(fields) => &fields[..],
            _ => &[],
        })
    }

    /// Returns `path` with those parts joined that together are one field's name, as in `client.ip`.
    pub fn as_declared(&self, path: &[String]) -> Vec<String> {
        let known = self.resolve(path).len();
        for start in (0..=known).rev() {
            for end in (known + 1).max(start + 2)..=path.len() {
                let joined = [&path[..start], &[path[start..end].join(".")], &path[end..]].concat();
                if self.resolve(&joined).len() > start {
                    return self.as_declared(&joined);
                }
            }
        }
        path.to_vec()
    }

    /// Resolves the longest start of `path` that names fields through records and unions. Returns, for each part, the
    /// fields that it names (several where the records of a union share the name).
    pub fn resolve<'a>(&'a self, path: &[String]) -> Vec<Vec<&'a Field>> {
        let mut found: Vec<Vec<&Field>> = Vec::new();
        for part in path {
            let mut parents =
                found.last().map_or(vec![&self.root], |fields| fields.iter().map(|field| &field.ty).collect());
            parents.sort_unstable();
            parents.dedup();
            let in_record = |record: &'a TypeId| {
                let by_name = self.fields(record).find(|field| field.name == *part);
                by_name.or_else(|| self.fields(record).find(|field| field.aliases.contains(part)))
            };
            let fields: Vec<_> =
                parents.iter().flat_map(|parent| self.branches(parent)).filter_map(in_record).collect();
            if fields.is_empty() {
                break;
            }
            found.push(fields);
        }
        found
    }
}

/// Marks these types and all that hold them, so that no derived schema takes them from their old text.
pub fn mark_as_derived(types: &mut [Type], mut queue: Vec<TypeId>) {
    let mut holders = vec![Vec::new(); types.len()];
    for (holder, ty) in (0..).zip(&*types) {
        for child in ty.children() {
            holders[child as usize].push(holder);
        }
    }
    while let Some(ty) = queue.pop() {
        types[ty as usize].is_derived = true;
        queue.append(&mut holders[ty as usize]);
    }
}

//! Describes a message in the model that all formats share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::builtin;
use super::declared::{Declarations, FieldType, Label, Member, Message, Name, Role, WRAPPER_PREFIX};
use super::scalar::Constant;
use crate::schema::model::connect::{DEBEZIUM_JSON, set_field_forms};
use crate::schema::model::names::camel_case;
use crate::schema::model::{
    Detail, Field, FieldRole, Format, JsonName, Kind, Logical, Schema, Spelling, TagRules, Type, TypeId, Unit,
    mark_as_derived,
};

/// The detail of a schema: what it was made from.
#[derive(Clone)]
pub struct Origin {
    pub declarations: Arc<Declarations>,
    pub root: usize,
    /// The record for each message that is one. It has a field for each member, in order.
    pub records: HashMap<usize, TypeId>,
    /// The messages that an `Any` may hold, by their full names.
    payloads: HashMap<String, usize>,
}

impl Origin {
    pub fn of(schema: &Schema) -> Result<&Self, String> {
        schema.detail.get().ok_or_else(|| "the schema does not come from Protobuf".to_owned())
    }

    /// Returns the message that the `type_url` of an `Any` names, and its record.
    pub fn payload(&self, type_url: &[u8]) -> Option<(&Message, TypeId)> {
        let name = type_url.rsplit(|byte| *byte == b'/').next()?;
        let message = *self.payloads.get(str::from_utf8(name).ok()?)?;
        Some((&self.declarations.messages[message], self.records[&message]))
    }
}

/// The detail of a record or enum: the index of its declaration.
pub struct DeclaredAt(pub usize);

/// The detail of a scalar of one of Connect's logical types: the parameters of its field, which name that type.
pub struct ConnectParams(pub Vec<(String, String)>);

/// Builds the model of the message `root`.
pub fn of(declarations: &Arc<Declarations>, root: usize, tags: &TagRules) -> Result<Schema, String> {
    let mut builder = Builder {
        declarations,
        types: Vec::new(),
        records: HashMap::new(),
        enums: HashMap::new(),
        unfilled: Vec::new(),
    };
    let root_type = builder.record(root);
    let mut tagged_outside = Vec::new();
    let mut packable = Vec::new();
    // A queue, as a chain of messages can be longer than the stack is deep.
    while let Some((index, record)) = builder.unfilled.pop() {
        let message = &declarations.messages[index];
        if message.is_any() && packable.is_empty() {
            packable = packable_messages(declarations);
            for payload in &packable {
                builder.record(*payload);
            }
        }
        let field = |member: &Member| {
            let path = format!("{}.{}", message.name.full, member.name);
            let own_tags = tags.complete(&path, member.note.tags.clone())?;
            Ok(Field {
                default: default(declarations, member),
                tags: tags.complete(&path, [&own_tags[..], &message.note.tags].concat())?,
                // To Confluent's clients a wrapper is a message, whose value does not have the tags of the field.
                own_tags: if member.role == Role::Wrapper { Vec::new() } else { own_tags },
                doc: member.note.doc.clone().or_else(|| member.note.comment.clone()),
                number: Some(member.number),
                role: role(message, member),
                detail: Detail::new(JsonName(member.json_name.clone().unwrap_or_else(|| camel_case(&member.name)))),
                ..Field::new(&member.name, builder.member(member))
            })
        };
        let fields: Vec<_> = message.members.iter().map(field).collect::<Result<_, String>>()?;
        let has_more_tags = |(field, member): (&Field, &Member)| {
            field.tags.iter().any(|tag| !member.note.tags.contains(tag) && !message.note.tags.contains(tag))
        };
        if fields.iter().zip(&message.members).any(has_more_tags) {
            tagged_outside.push(record);
        }
        builder.spell(message, record, &fields);
        builder.types[record as usize].kind = Kind::Record(fields);
        set_field_forms(&mut builder.types, record as usize, &message.name.full);
    }
    // An import would lose the tags that only the registry has.
    mark_as_derived(&mut builder.types, tagged_outside);
    let payloads = packable.iter().map(|message| builder.records[message]).collect();
    let by_name = packable.iter().map(|message| (declarations.messages[*message].name.full.clone(), *message));
    let origin =
        Origin { declarations: declarations.clone(), root, records: builder.records, payloads: by_name.collect() };
    Ok(Schema { payloads, detail: Detail::new(origin), ..Schema::new(Format::Protobuf, builder.types, root_type) })
}

/// Returns the messages that an `Any` may hold: all that stand by themselves, but for those that describe schemas.
fn packable_messages(declarations: &Declarations) -> Vec<usize> {
    let members = declarations.messages.iter().flat_map(|message| &message.members);
    let implied = members.filter(|member| member.role == Role::Entry || member.ty == FieldType::Group);
    let implied: HashSet<_> = implied.map(|member| member.target).collect();
    let is_packable = |index: &usize| {
        let name = &declarations.messages[*index].name;
        let path = declarations.units[name.unit].path.as_str();
        !implied.contains(index)
            && !name.split().1.starts_with(WRAPPER_PREFIX)
            && ![builtin::META, "google/protobuf/descriptor.proto"].contains(&path)
    };
    (0..declarations.messages.len()).filter(is_packable).collect()
}

fn role(message: &Message, member: &Member) -> FieldRole {
    match member.ty {
        _ if message.is_json_like() => FieldRole::Transparent,
        FieldType::String if message.is_any() => FieldRole::TypeUrl,
        FieldType::Bytes if message.is_any() => FieldRole::Payload,
        _ => FieldRole::Column,
    }
}

fn default(declarations: &Declarations, member: &Member) -> Option<Value> {
    match (member.label, &member.default) {
        (Label::Repeated, _) => Some(json!([])),
        (Label::Map, _) => Some(json!({})),
        (_, Some(declared)) if member.absent.is_some() => Some(declared.json.clone()),
        (Label::Optional, _) => Some(Value::Null),
        (Label::Implicit, _) => Some(Constant::parse(member.ty, declarations.enums.get(member.target), None)?.json),
        (Label::Required, _) => None,
    }
}

struct Builder<'a> {
    declarations: &'a Declarations,
    types: Vec<Type>,
    records: HashMap<usize, TypeId>,
    enums: HashMap<usize, TypeId>,
    unfilled: Vec<(usize, TypeId)>,
}

impl Builder<'_> {
    fn add(&mut self, name: &str, kind: Kind, logical: Logical) -> TypeId {
        self.types.push(Type::new(name, kind, logical));
        self.types.len() as TypeId - 1
    }

    fn add_named(&mut self, name: &Name, index: usize, kind: Kind, doc: Option<&String>) -> TypeId {
        let (namespace, name) = name.split();
        let namespace = namespace.to_owned();
        let doc = doc.cloned();
        let detail = Detail::new(DeclaredAt(index));
        self.types.push(Type { namespace, doc, detail, ..Type::new(name, kind, Logical::None) });
        self.types.len() as TypeId - 1
    }

    fn record(&mut self, index: usize) -> TypeId {
        if let Some(known) = self.records.get(&index) {
            return *known;
        }
        let message = &self.declarations.messages[index];
        let doc = message.note.doc.as_ref().or(message.note.comment.as_ref());
        let record = self.add_named(&message.name, index, Kind::Record(Vec::new()), doc);
        self.records.insert(index, record);
        self.unfilled.push((index, record));
        record
    }

    /// Notes the spellings of a message that Protobuf's JSON has as one string, and of its fields.
    fn spell(&mut self, message: &Message, record: TypeId, fields: &[Field]) {
        let kinds = Vec::from_iter(fields.iter().map(|field| &self.types[field.ty as usize].kind));
        let (own, parts) = match (message.name.full.as_str(), &kinds[..]) {
            ("google.protobuf.Duration", [Kind::Long, Kind::Int]) => {
                (Spelling::Duration, vec![Spelling::Seconds, Spelling::Nanos])
            }
            ("google.protobuf.FieldMask", [Kind::Array(_)]) => (Spelling::FieldMask, vec![Spelling::Paths]),
            _ => return,
        };
        self.types[record as usize].spelling = own;
        for (field, part) in fields.iter().zip(parts) {
            self.types[field.ty as usize].spelling = part;
        }
    }

    fn enumeration(&mut self, index: usize) -> TypeId {
        if let Some(known) = self.enums.get(&index) {
            return *known;
        }
        let declared = &self.declarations.enums[index];
        let symbols = declared.values.iter().map(|(symbol, _)| symbol.clone()).collect();
        let ty = self.add_named(&declared.name, index, Kind::Enum(symbols), declared.comment.as_ref());
        let numbers = declared.values.iter().map(|(_, number)| *number).collect();
        self.types[ty as usize].spelling = Spelling::Numbered { numbers, is_open: !declared.is_closed };
        self.enums.insert(index, ty);
        ty
    }

    fn member(&mut self, member: &Member) -> TypeId {
        let value = self.value(member);
        match member.label {
            Label::Repeated => self.add("array", Kind::Array(value), Logical::None),
            Label::Map => self.add("map", Kind::Map(value), Logical::None),
            Label::Optional if !matches!(self.types[value as usize].kind, Kind::Union(_)) => {
                let null = self.add("null", Kind::Null, Logical::None);
                self.add("union", Kind::Union(vec![null, value]), Logical::None)
            }
            _ => value,
        }
    }

    /// Returns the type of one occurrence of a member.
    fn value(&mut self, member: &Member) -> TypeId {
        use FieldType::*;
        let messages = &self.declarations.messages;
        let (name, kind, logical) = match member.ty {
            Message | Group => match member.role {
                Role::Record => return self.record(member.target),
                Role::Wrapper => return self.member(&messages[member.target].members[0]),
                Role::Entry => return self.member(&messages[member.target].members[1]),
                Role::Timestamp => ("long", Kind::Long, Logical::Timestamp(Unit::Nanos)),
            },
            Enum => return self.enumeration(member.target),
            Bool => ("boolean", Kind::Boolean, Logical::None),
            Int32 | Sint32 | Sfixed32 => ("int", Kind::Int, Logical::None),
            Int64 | Sint64 | Sfixed64 | Uint32 | Fixed32 => ("long", Kind::Long, Logical::None),
            Uint64 | Fixed64 => ("long", Kind::Long, Logical::Unsigned),
            Float => ("float", Kind::Float, Logical::None),
            Double => ("double", Kind::Double, Logical::None),
            String => ("string", Kind::String, Logical::None),
            Bytes => ("bytes", Kind::Bytes, Logical::None),
        };
        let ty = self.add(name, kind, logical);
        let parameter =
            |key: &str| member.note.params.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str());
        let added = &mut self.types[ty as usize];
        added.spelling = Spelling::Protobuf;
        added.is_json_text = member.ty == String && parameter("connect.name") == Some(DEBEZIUM_JSON);
        for name in ["connect.type", "connect.name"].into_iter().filter_map(parameter) {
            added.set_connect_name(name, &parameter);
        }
        if added.connect.is_some() {
            added.detail = Detail::new(ConnectParams(member.note.params.clone()));
        }
        ty
    }
}

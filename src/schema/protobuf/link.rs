//! Resolves the names in parsed files, and checks what the codec relies on.
//!
//! It is as lenient as a registry is. Services and extensions are passed over.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use prost_reflect::prost_types::field_descriptor_proto::Label as DeclaredLabel;
use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, MessageOptions};

use super::declared::Note;
use super::declared::{
    Declarations, Enumeration, FieldType, Label, MAX_NUMBER, Member, Message, Name, Role, Unit, qualified,
};
use super::load::Loaded;
use super::scalar::{Constant, is_packable};
use super::{notes, roles};
use crate::schema::model::connect::MaskedForm;
use crate::schema::model::{Annotations, is_identifier};

/// The longest full name of a type. Scopes are repeated for all that they cover, so a short schema could fill memory.
const MAX_NAME: usize = 1024;

// The fields of `descriptor.proto` that the paths of comments go through.
const FILE_MESSAGES: i32 = 4;
const FILE_ENUMS: i32 = 5;
const FIELDS: i32 = 2;
const NESTED_MESSAGES: i32 = 3;
const NESTED_ENUMS: i32 = 4;

struct Linker<'a> {
    files: &'a [Loaded],
    declarations: Declarations,
    /// The kind, index and unit of each type.
    types: HashMap<String, (FieldType, usize, usize)>,
    /// The descriptor of each message, and its path in its file.
    sources: Vec<(&'a DescriptorProto, Vec<i32>)>,
    comments: Vec<HashMap<&'a [i32], String>>,
}

pub fn link(files: Vec<Loaded>, annotations: &Annotations) -> Result<Declarations, String> {
    let declarations =
        Declarations { units: Vec::new(), messages: Vec::new(), enums: Vec::new(), annotations: annotations.clone() };
    let comments = files.iter().map(|file| notes::comments(&file.descriptor)).collect();
    let mut linker = Linker { files: &files, declarations, types: HashMap::new(), sources: Vec::new(), comments };
    for unit in 0..files.len() {
        linker.declare_file(unit)?;
    }
    let visible: Vec<_> = (0..files.len()).map(|unit| linker.visible_from(unit)).collect();
    for message in 0..linker.sources.len() {
        linker.add_members(message, &visible)?;
    }
    roles::assign(&mut linker.declarations);
    Ok(linker.declarations)
}

impl<'a> Linker<'a> {
    fn declare_file(&mut self, unit: usize) -> Result<(), String> {
        let Loaded { path, descriptor, imports, .. } = &self.files[unit];
        let package = descriptor.package();
        if !package.is_empty() {
            for part in package.split('.') {
                checked(part)?;
            }
        }
        let public = descriptor.public_dependency.iter().filter_map(|index| imports.get(*index as usize));
        self.declarations.units.push(Unit {
            path: path.clone(),
            package: package.to_owned(),
            is_proto3: descriptor.syntax() == "proto3",
            imports: imports.clone(),
            public_imports: public.copied().collect(),
            messages: Vec::new(),
            declares_nothing: descriptor.message_type.is_empty() && descriptor.enum_type.is_empty(),
        });
        for (source, index) in descriptor.message_type.iter().zip(0..) {
            let message = self.declare_message(unit, package, source, vec![FILE_MESSAGES, index])?;
            self.declarations.units[unit].messages.push(message);
        }
        for (source, index) in descriptor.enum_type.iter().zip(0..) {
            self.declare_enum(unit, package, source, &[FILE_ENUMS, index])?;
        }
        Ok(())
    }

    fn name(&mut self, unit: usize, scope: &str, name: &str, kind: FieldType, index: usize) -> Result<Name, String> {
        let full = qualified(scope, &checked(name)?);
        if full.len() > MAX_NAME {
            return Err(format!("a type's name is longer than {MAX_NAME} bytes"));
        }
        // Confluent's decimal is built in under two paths.
        if self.types.insert(full.clone(), (kind, index, unit)).is_some() && !self.files[unit].is_builtin {
            return Err(format!("type `{full}` is declared twice"));
        }
        Ok(Name { unit, full })
    }

    fn comment(&self, unit: usize, path: &[i32]) -> Option<String> {
        self.comments[unit].get(path).cloned()
    }

    fn declare_message(
        &mut self,
        unit: usize,
        scope: &str,
        source: &'a DescriptorProto,
        path: Vec<i32>,
    ) -> Result<usize, String> {
        let index = self.sources.len();
        let name = self.name(unit, scope, source.name(), FieldType::Message, index)?;
        let scope = name.full.clone();
        let options = source.options.as_ref().map_or(&[][..], |options| &options.uninterpreted_option);
        let note = notes::note(options, notes::MESSAGE_META, self.comment(unit, &path));
        self.declarations.messages.push(Message {
            name,
            note: note.map_err(|reason| format!("message `{scope}`: {reason}"))?,
            members: Vec::new(),
            numbers: Vec::new(),
            oneofs: source.oneof_decl.iter().map(|oneof| checked(oneof.name())).collect::<Result<_, _>>()?,
            nested: Vec::new(),
            implied_before: 0,
            is_entry: source.options.iter().any(is_entry),
            reserved: source.reserved_range.iter().filter_map(|range| numbers(range.start(), range.end())).collect(),
            reserved_names: source.reserved_name.iter().filter(|name| is_identifier(name)).cloned().collect(),
            extensions: source.extension_range.iter().filter_map(|range| numbers(range.start(), range.end())).collect(),
        });
        self.sources.push((source, path.clone()));
        let groups = source.field.iter().filter(|field| field.r#type() == FieldType::Group);
        let groups: HashSet<_> = groups.map(FieldDescriptorProto::type_name).collect();
        let mut implied = 0;
        for (inner, position) in source.nested_type.iter().zip(0..) {
            let nested =
                self.declare_message(unit, &scope, inner, [&path[..], &[NESTED_MESSAGES, position]].concat())?;
            // Java counts the `message` blocks of a text. In one that is written out, `map_entry` is still unparsed.
            let is_implied = inner.options.iter().any(MessageOptions::map_entry) || groups.contains(inner.name());
            if self.files[unit].is_text && is_implied {
                implied += 1;
            } else {
                self.declarations.messages[nested].implied_before = implied;
                self.declarations.messages[index].nested.push(nested);
            }
        }
        for (inner, position) in source.enum_type.iter().zip(0..) {
            self.declare_enum(unit, &scope, inner, &[&path[..], &[NESTED_ENUMS, position]].concat())?;
        }
        Ok(index)
    }

    fn declare_enum(
        &mut self,
        unit: usize,
        scope: &str,
        source: &EnumDescriptorProto,
        path: &[i32],
    ) -> Result<(), String> {
        let name = self.name(unit, scope, source.name(), FieldType::Enum, self.declarations.enums.len())?;
        let values = source.value.iter().map(|value| Ok((checked(value.name())?, value.number())));
        let values: Vec<_> = values.collect::<Result<_, String>>()?;
        let is_closed = !self.declarations.units[unit].is_proto3;
        if values.first().is_none_or(|(_, number)| *number != 0 && !is_closed) {
            return Err(format!("enum `{}` needs a first value, which in proto3 is 0", name.full));
        }
        let mut symbols = HashSet::new();
        if let Some((duplicate, _)) = values.iter().find(|(symbol, _)| !symbols.insert(symbol)) {
            return Err(format!("enum `{}` has `{duplicate}` twice", name.full));
        }
        let mut numbers: Vec<_> = values.iter().map(|(_, number)| *number).zip(0..).collect();
        numbers.sort_unstable();
        numbers.dedup_by_key(|(number, _)| *number);
        let comment = self.comment(unit, path);
        self.declarations.enums.push(Enumeration { name, comment, values, numbers, is_closed });
        Ok(())
    }

    /// Returns, for each file, whether `unit` may name its types.
    fn visible_from(&self, unit: usize) -> Vec<bool> {
        let units = &self.declarations.units;
        let mut visible = vec![false; units.len()];
        let mut queue = units[unit].imports.clone();
        visible[unit] = true;
        while let Some(import) = queue.pop() {
            if !std::mem::replace(&mut visible[import], true) {
                queue.extend(&units[import].public_imports);
            }
        }
        visible
    }

    fn add_members(&mut self, index: usize, visible: &[Vec<bool>]) -> Result<(), String> {
        let (source, path) = &self.sources[index];
        let message = &self.declarations.messages[index];
        let Name { unit, full } = &message.name;
        let member = |(field, position): (&FieldDescriptorProto, i32)| {
            let comment = self.comment(*unit, &[&path[..], &[FIELDS, position]].concat());
            let member = self.member(message, field, comment, &visible[*unit]);
            member.map_err(|reason| format!("field `{full}.{}`: {reason}", field.name()))
        };
        let members: Vec<_> = source.field.iter().zip(0..).map(member).collect::<Result<_, _>>()?;
        let mut names = HashSet::new();
        let mut taken = HashSet::new();
        if let Some(duplicate) =
            members.iter().find(|member| !names.insert(&member.name) || !taken.insert(member.number))
        {
            return Err(format!("field `{full}.{}` shares its name or number with another", duplicate.name));
        }
        let message = &mut self.declarations.messages[index];
        message.numbers = members.iter().map(|member| member.number).zip(0..).collect();
        message.numbers.sort_unstable();
        // Each `optional` field of proto3 has a made-up oneof, behind the real ones.
        message.oneofs.truncate(members.iter().filter_map(|member| member.oneof).max().map_or(0, |last| last + 1));
        message.members = members;
        Ok(())
    }

    fn member(
        &self,
        message: &Message,
        field: &FieldDescriptorProto,
        comment: Option<String>,
        visible: &[bool],
    ) -> Result<Member, String> {
        let number = u32::try_from(field.number()).ok().filter(|number| (1..=MAX_NUMBER).contains(number));
        let (ty, target) = self.resolve(&message.name.full, field, visible)?;
        let is_proto3 = self.declarations.units[message.name.unit].is_proto3;
        let oneof = field.oneof_index.filter(|_| !field.proto3_optional()).map(|index| index as usize);
        let has_presence = !is_proto3 || field.proto3_optional() || oneof.is_some();
        let label = match field.label() {
            DeclaredLabel::Repeated => Label::Repeated,
            DeclaredLabel::Required => Label::Required,
            _ if has_presence || matches!(ty, FieldType::Message | FieldType::Group) => Label::Optional,
            _ => Label::Implicit,
        };
        if oneof.is_some_and(|oneof| oneof >= message.oneofs.len() || label != Label::Optional) {
            return Err("it cannot be in its oneof".to_owned());
        }
        let options = field.options.clone().unwrap_or_default();
        let packed = notes::flag(&options.uninterpreted_option, "packed").or(options.packed);
        let enumeration = self.declarations.enums.get(target).filter(|_| ty == FieldType::Enum);
        // Confluent's descriptors may hold an empty default where none was declared.
        let default = field.default_value.as_deref().filter(|text| !(is_proto3 || text.is_empty() && is_packable(ty)));
        let default =
            default.map(|text| Constant::parse(ty, enumeration, Some(text)).ok_or("its default is not valid"));
        let note = notes::note(&options.uninterpreted_option, notes::FIELD_META, comment)?;
        Ok(Member {
            name: checked(field.name())?,
            json_name: field.json_name.clone(),
            number: number.ok_or("its number is out of range")?,
            label,
            ty,
            target,
            role: Role::Record,
            oneof,
            is_packed: label == Label::Repeated && is_packable(ty) && packed.unwrap_or(is_proto3),
            default: default.transpose()?,
            absent: None,
            masked_form: masked_form(&message.name.full, field.name(), ty, &note),
            note,
        })
    }

    /// Resolves a field's type, from the innermost scope outwards.
    fn resolve(
        &self,
        scope: &str,
        field: &FieldDescriptorProto,
        visible: &[bool],
    ) -> Result<(FieldType, usize), String> {
        let written = field.r#type();
        let name = field.type_name();
        if name.is_empty() && !matches!(written, FieldType::Message | FieldType::Group | FieldType::Enum) {
            return Ok((written, 0));
        }
        let (scope, relative) = name.strip_prefix('.').map_or((scope, name), |absolute| ("", absolute));
        let ends = std::iter::once(scope.len()).chain(scope.rmatch_indices('.').map(|(at, _)| at)).chain([0]);
        let mut found = ends.filter_map(|end| self.types.get(&qualified(&scope[..end], relative)));
        match found.find(|(_, _, unit)| visible[*unit]) {
            Some((FieldType::Message, index, _)) if written == FieldType::Group => Ok((written, *index)),
            Some((kind, index, _)) => Ok((*kind, *index)),
            None => Err(format!("type `{name}` is not declared")),
        }
    }
}

fn is_entry(options: &MessageOptions) -> bool {
    notes::flag(&options.uninterpreted_option, "map_entry").unwrap_or(options.map_entry())
}

/// Returns `name` if it is an identifier. A descriptor can hold any text as a name, and names are written back into
/// `.proto` text.
fn checked(name: &str) -> Result<String, String> {
    if is_identifier(name) { Ok(name.to_owned()) } else { Err(format!("`{name}` is not a valid name")) }
}

fn numbers(start: i32, end: i32) -> Option<Range<u32>> {
    Some(start.max(1) as u32..(end.max(0) as u32).min(MAX_NUMBER + 1)).filter(|range| !range.is_empty())
}

/// Returns what a mask writes for a field whose zero its readers refuse.
fn masked_form(message: &str, field: &str, ty: FieldType, note: &Note) -> Option<MaskedForm> {
    const VARINT_1970: &[u8] = &[0xb2, 0x0f];
    let parameter = |key: &str| note.params.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str());
    match (ty, message, field) {
        (FieldType::Int32, "google.type.Date", "year") => Some(MaskedForm::constant(VARINT_1970)),
        (FieldType::Int32, "google.type.Date", _) => Some(MaskedForm::constant(&[1])),
        (FieldType::Bytes | FieldType::String, ..) => {
            MaskedForm::of_field(message, field).or_else(|| MaskedForm::named(parameter("connect.name")?, &parameter))
        }
        _ => None,
    }
}

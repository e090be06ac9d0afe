//! Writes the type of a field as `.proto` text, with the wrappers and imports that this takes.

use super::declared::{FieldType, Label, Member, Role, WRAPPER_PREFIX, qualified};
use super::layout::{Layout, value_of};
use super::scalar::{Constant, is_packable, keyword};
use crate::schema::model::{Kind, Logical, TypeId};

/// The deepest nesting of arrays and maps. No column nests deeper.
const MAX_DEPTH: usize = 32;

pub struct TypeFormatter<'a> {
    pub layout: Layout<'a>,
    /// The name and only field of each wrapper.
    pub wrappers: Vec<(String, String)>,
    depth: usize,
}

impl<'a> TypeFormatter<'a> {
    pub fn new(layout: Layout<'a>) -> Self {
        Self { layout, wrappers: Vec::new(), depth: 0 }
    }

    pub fn label(&self, label: Label, is_message: bool) -> &'static str {
        match label {
            Label::Map => "",
            Label::Repeated => "repeated ",
            _ if self.layout.is_proto3 && (label == Label::Implicit || is_message) => "",
            Label::Required => "required ",
            Label::Optional | Label::Implicit => "optional ",
        }
    }

    /// Returns the options that keep a member's meaning, also if it moves from proto3 into a proto2 file.
    pub fn options(&self, member: &Member) -> Option<String> {
        let is_proto3 = self.layout.is_proto3;
        let default = |constant: &Constant| format!("default = {}", constant.literal);
        match (member.label, &member.default) {
            (Label::Repeated, _) if is_packable(member.ty) && member.is_packed != is_proto3 => {
                Some(format!("packed = {}", member.is_packed))
            }
            (Label::Implicit, None) if !is_proto3 => {
                Constant::parse(member.ty, self.layout.declarations?.enums.get(member.target), None)
                    .as_ref()
                    .map(default)
            }
            (_, declared) => declared.as_ref().map(default),
        }
    }

    /// Returns the type of a member from Protobuf, with no label. `leaf` is what it comes down to in the model.
    pub fn declared(&mut self, member: &Member, leaf: TypeId) -> String {
        let is_named = member.is_message() || member.ty == FieldType::Enum;
        let Some(declarations) = self.layout.declarations.filter(|_| is_named) else { return keyword(member.ty) };
        if member.role == Role::Record {
            return self.named(leaf).unwrap_or_default();
        }
        let message = &declarations.messages[member.target];
        match &message.members[..] {
            [key, value] if member.role == Role::Entry => {
                format!("map<{}, {}>", keyword(key.ty), self.declared(value, leaf))
            }
            [value] if message.name.split().1.starts_with(WRAPPER_PREFIX) => {
                let field = self.label(value.label, value.is_message()).to_owned() + &self.declared(value, leaf);
                self.wrapper(&field)
            }
            _ => {
                self.layout.imports.insert(declarations.units[message.name.unit].path.clone());
                format!(".{}", message.name.full)
            }
        }
    }

    /// Returns the label and type of a field that a step or another format has made.
    pub fn foreign_field(&mut self, ty: TypeId) -> Result<String, String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!("its arrays and maps nest over {MAX_DEPTH} levels deep"));
        }
        let schema = self.layout.schema;
        let is_nullable = self.is_nullable(ty);
        let value = value_of(schema, ty);
        let text = match value.map(|value| &schema[value].kind) {
            Some(Kind::Array(item)) if !is_nullable => format!("repeated {}", self.foreign_item(*item)?),
            Some(Kind::Map(item)) if !is_nullable => format!("map<string, {}>", self.foreign_item(*item)?),
            kind => {
                let text = self.foreign_value(value)?;
                let is_message = text.starts_with('.') && !matches!(kind, Some(Kind::Enum(_)));
                self.label(if is_nullable { Label::Optional } else { Label::Implicit }, is_message).to_owned() + &text
            }
        };
        self.depth -= 1;
        Ok(text)
    }

    fn is_nullable(&self, ty: TypeId) -> bool {
        let schema = self.layout.schema;
        schema.null_branch(ty).is_some() || schema.branches(&ty).is_empty() || schema.is_free_form(ty)
    }

    fn foreign_item(&mut self, ty: TypeId) -> Result<String, String> {
        if self.is_nullable(ty) { self.wrapped(ty) } else { self.foreign_value(value_of(self.layout.schema, ty)) }
    }

    /// Returns the type of a value that is not null. A value that Protobuf has no type for becomes text, which is
    /// exact.
    pub fn foreign_value(&mut self, ty: Option<TypeId>) -> Result<String, String> {
        let Some(id) = ty else { return Ok("string".to_owned()) };
        let ty = &self.layout.schema[id];
        let keyword = match (&ty.kind, ty.logical) {
            (Kind::Array(_) | Kind::Map(_), _) => return self.wrapped(id),
            (Kind::Record(_) | Kind::Union(_) | Kind::Enum(_), _) if let Some(name) = self.named(id) => {
                return Ok(name);
            }
            (_, Logical::Timestamp(_)) => {
                self.layout.imports.insert("google/protobuf/timestamp.proto".to_owned());
                ".google.protobuf.Timestamp"
            }
            (_, Logical::Unsigned) => "uint64",
            (_, Logical::Decimal { .. } | Logical::Date | Logical::Time(_) | Logical::LocalTimestamp(_)) => "string",
            (Kind::Boolean, _) => "bool",
            (Kind::Int, _) => "int32",
            (Kind::Long, _) => "int64",
            (Kind::Float, _) => "float",
            (Kind::Double, _) => "double",
            (Kind::Bytes | Kind::BareBytes | Kind::Fixed(_), _) => "bytes",
            _ => "string",
        };
        Ok(keyword.to_owned())
    }

    /// Returns a declared type's name. It is absolute, so that no name in between can hide it.
    fn named(&self, ty: TypeId) -> Option<String> {
        self.layout.names.get(&ty).map(|name| format!(".{name}"))
    }

    fn wrapped(&mut self, ty: TypeId) -> Result<String, String> {
        self.foreign_field(ty).map(|field| self.wrapper(&field))
    }

    fn wrapper(&mut self, label_and_type: &str) -> String {
        let field = format!("{label_and_type} value = 1;");
        let position = self.wrappers.iter().position(|(_, own)| *own == field).unwrap_or_else(|| {
            self.wrappers.push((self.layout.unused_name(WRAPPER_PREFIX), field));
            self.wrappers.len() - 1
        });
        format!(".{}", qualified(&self.layout.package, &self.wrappers[position].0))
    }
}

//! Decides which types of a model a new file declares, where, and under which names.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::declared::{Declarations, FieldType, Member, Message, Name, WRAPPER_PREFIX, qualified};
use super::model::{DeclaredAt, Origin};
use crate::schema::model::{Field, Kind, Schema, TypeId, identifier, is_identifier};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// A message that is only the scope of others.
    Empty,
    Type(TypeId),
    /// A group, which is written where its field is.
    Group(TypeId),
}

pub struct Block {
    pub content: Content,
    /// The paths of the blocks inside it.
    pub children: Vec<String>,
}

pub struct Layout<'a> {
    pub schema: &'a Schema,
    pub declarations: Option<&'a Declarations>,
    pub package: String,
    pub is_proto3: bool,
    /// The blocks by their dotted paths within the package. The file itself has the empty path.
    pub blocks: HashMap<String, Block>,
    pub imports: BTreeSet<String>,
    /// The full name of each type that is declared or imported.
    pub names: HashMap<TypeId, String>,
    root: TypeId,
    /// The file that declared the root, if it comes from Protobuf.
    home: Option<usize>,
    /// The names in the package's scope, each with the last number that was put behind it.
    taken: HashMap<String, u32>,
}

impl<'a> Layout<'a> {
    pub fn of(schema: &'a Schema) -> Result<Self, String> {
        let root =
            value_of(schema, schema.root).filter(|root| matches!(schema[*root].kind, Kind::Record(_) | Kind::Union(_)));
        let root = root.ok_or("a Protobuf message needs fields, and the value has no schema that names any")?;
        let origin = schema.detail.get::<Origin>();
        let declarations = origin.map(|origin| &*origin.declarations);
        let home = origin.map(|origin| origin.declarations.messages[origin.root].name.unit);
        let package = match declarations.zip(home) {
            Some((declarations, home)) => declarations.units[home].package.clone(),
            None => schema[root].namespace.split_terminator('.').map(identifier).collect::<Vec<_>>().join("."),
        };
        let blocks = [(String::new(), Block { content: Content::Empty, children: Vec::new() })].into();
        let mut layout = Self {
            schema,
            declarations,
            package,
            is_proto3: true,
            blocks,
            imports: BTreeSet::new(),
            names: HashMap::new(),
            root,
            home,
            taken: HashMap::new(),
        };
        // The writer's own types keep their paths, so they choose first.
        let (own, others): (Vec<_>, Vec<_>) = layout
            .local_types()
            .into_iter()
            .partition(|ty| layout.name_of(*ty).is_some_and(|name| Some(name.unit) == home));
        for ty in own {
            let path = schema[ty].full_name()[layout.package.len()..].trim_start_matches('.').to_owned();
            layout.declare(&path, Content::Type(ty))?;
        }
        for ty in others {
            let path = layout.new_path(ty);
            layout.declare(&path, Content::Type(ty))?;
        }
        Ok(layout)
    }

    pub fn root_name(&self) -> String {
        self.names[&self.root].clone()
    }

    /// Returns the message that a record was made from.
    pub fn message_of(&self, ty: TypeId) -> Option<&'a Message> {
        let DeclaredAt(index) = self.schema[ty].detail.get()?;
        self.declarations?.messages.get(*index).filter(|_| matches!(self.schema[ty].kind, Kind::Record(_)))
    }

    /// Returns the member that a field of `record` was made from.
    pub fn member_of(&self, record: TypeId, field: &Field) -> Option<&'a Member> {
        let message = self.message_of(record)?;
        Some(&message.members[message.find(field.number?)?])
    }

    fn name_of(&self, ty: TypeId) -> Option<&'a Name> {
        let DeclaredAt(index) = self.schema[ty].detail.get()?;
        self.message_of(ty).map(|message| &message.name).or_else(|| Some(&self.declarations?.enums.get(*index)?.name))
    }

    fn is_group(&self, record: TypeId, field: &Field) -> bool {
        self.member_of(record, field).is_some_and(|member| member.ty == FieldType::Group)
    }

    /// Returns the types to declare, other than groups, and notes those that are imported instead.
    fn local_types(&mut self) -> Vec<TypeId> {
        let schema = self.schema;
        let mut local = Vec::new();
        let mut imported = Vec::new();
        let payloads = self.declarations.map(|_| schema.unreached_payloads()).unwrap_or_default();
        let mut queue: Vec<_> = payloads.into_iter().rev().chain([self.root]).map(|ty| (ty, false)).collect();
        let mut seen = HashSet::new();
        while let Some((ty, is_group)) = queue.pop() {
            if !seen.insert((ty, is_group)) {
                continue;
            }
            if let Some((name, declarations)) = self.name_of(ty).zip(self.declarations) {
                if Some(name.unit) != self.home && !schema[ty].is_derived && !is_group {
                    self.names.insert(ty, name.full.clone());
                    self.imports.insert(declarations.units[name.unit].path.clone());
                    imported.push(name.unit);
                    continue;
                }
                // proto2 can say all that proto3 can.
                self.is_proto3 &= declarations.units[name.unit].is_proto3;
            }
            let is_declared = match &schema[ty].kind {
                Kind::Record(_) => !is_group,
                Kind::Union(_) => value_of(schema, ty) == Some(ty),
                Kind::Enum(symbols) => {
                    self.name_of(ty).is_some() || can_be_enum(&identifier(&schema[ty].name), symbols)
                }
                _ => false,
            };
            if is_declared {
                local.push(ty);
            }
            if let Kind::Record(fields) = &schema[ty].kind {
                for field in fields.iter().rev() {
                    let is_group = self.is_group(ty, field);
                    let inside = if is_group { innermost(schema, field.ty) } else { field.ty };
                    queue.push((inside, is_group));
                }
            } else {
                queue.extend(schema[ty].children().into_iter().rev().map(|child| (child, false)));
            }
        }
        self.take_imported_names(imported);
        local
    }

    /// Marks the names that imported files declare as taken, since such a file may share the package.
    fn take_imported_names(&mut self, mut queue: Vec<usize>) {
        let Some(declarations) = self.declarations else { return };
        let mut units = HashSet::new();
        while let Some(unit) = queue.pop() {
            if units.insert(unit) {
                queue.extend(&declarations.units[unit].imports);
            }
        }
        let messages = declarations.messages.iter().map(|message| (&message.name, &[][..]));
        for (name, values) in messages.chain(declarations.enums.iter().map(|each| (&each.name, &each.values[..]))) {
            let (scope, short) = name.split();
            if units.contains(&name.unit) && scope == self.package {
                let names = values.iter().map(|(symbol, _)| symbol.as_str()).chain([short]);
                self.taken.extend(names.map(|name| (name.to_owned(), 1)));
            }
        }
    }

    /// Takes the name `wanted`, with a number behind it if the package has that name already.
    pub fn unused_name(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        let mut number = self.taken.get(wanted).copied().unwrap_or(1);
        while self.taken.contains_key(&name) {
            number += 1;
            name = format!("{wanted}_{number}");
        }
        self.taken.extend([(name.clone(), 1), (wanted.to_owned(), number)]);
        name
    }

    fn new_path(&mut self, ty: TypeId) -> String {
        let ty = &self.schema[ty];
        let name = identifier(&ty.name);
        match &ty.kind {
            Kind::Union(_) => self.unused_name("Union"),
            // An enum's symbols are in the scope around it, so on a clash it gets a scope of its own.
            Kind::Enum(symbols) if symbols.iter().chain([&name]).any(|name| self.taken.contains_key(name)) => {
                format!("{}.{name}", self.unused_name(&format!("{name}Scope")))
            }
            _ if name.starts_with(WRAPPER_PREFIX) => self.unused_name(&format!("_{name}")),
            _ => self.unused_name(&name),
        }
    }

    fn block(&mut self, path: &str) -> &mut Block {
        if !self.blocks.contains_key(path) {
            let parent = path.rsplit_once('.').map_or("", |(parent, _)| parent);
            self.block(parent).children.push(path.to_owned());
            if parent.is_empty() {
                self.taken.entry(path.to_owned()).or_insert(1);
            }
        }
        self.blocks.entry(path.to_owned()).or_insert(Block { content: Content::Empty, children: Vec::new() })
    }

    fn declare(&mut self, path: &str, content: Content) -> Result<(), String> {
        let (Content::Type(ty) | Content::Group(ty)) = content else { return Ok(()) };
        let schema = self.schema;
        let full_name = qualified(&self.package, path);
        let block = self.block(path);
        block.content = match block.content {
            Content::Empty => content,
            // A group's type can be that of an ordinary field too.
            Content::Type(other) | Content::Group(other) if other == ty => Content::Group(ty),
            _ => return Err(format!("two types would be named `{full_name}` in Protobuf")),
        };
        if content == Content::Type(ty) {
            self.names.insert(ty, full_name.clone());
        }
        if let Kind::Enum(symbols) = &schema[ty].kind
            && !path.contains('.')
        {
            self.taken.extend(symbols.iter().map(|symbol| (symbol.clone(), 1)));
        }
        let Some(message) = self.message_of(ty) else { return Ok(()) };
        for field in schema.fields(&ty) {
            if self.is_group(ty, field) {
                let group = innermost(schema, field.ty);
                let name = self.name_of(group).map(Name::split);
                let name =
                    name.filter(|(scope, name)| *scope == message.name.full && name.to_lowercase() == field.name);
                let (_, name) =
                    name.ok_or_else(|| format!("text cannot declare the group `{full_name}.{}`", field.name))?;
                self.declare(&qualified(path, name), Content::Group(group))?;
            }
        }
        Ok(())
    }
}

/// Returns `ty` without its null: its only other branch, or itself if it has several.
pub fn value_of(schema: &Schema, ty: TypeId) -> Option<TypeId> {
    let mut branches = schema.value_branches(&ty);
    branches.next().map(|first| if branches.next().is_some() { ty } else { first })
}

/// Returns the type inside all the lists, maps and nulls of a field that comes from Protobuf.
pub fn innermost(schema: &Schema, ty: TypeId) -> TypeId {
    let inside = |ty: &TypeId| schema[*ty].children().pop().filter(|_| !schema[*ty].is_named());
    std::iter::successors(Some(ty), inside).last().unwrap_or(ty)
}

/// Returns whether the symbols can make an enum. Compilers refuse symbols that differ only in case and underscores.
fn can_be_enum(name: &str, symbols: &[String]) -> bool {
    let mut seen = HashSet::new();
    let fits = |symbol: &String| {
        is_identifier(symbol)
            && ![name, "option", "reserved"].contains(&symbol.as_str())
            && seen.insert(symbol.replace('_', "").to_lowercase())
    };
    !symbols.is_empty() && symbols.iter().all(fits)
}

//! Writes a laid-out model as `.proto` text.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;

use super::builtin;
use super::declared::{FieldType, Member, Message, Note, qualified};
use super::field_type::TypeFormatter;
use super::layout::{Content, Layout, innermost, value_of};
use super::model::{ConnectParams, DeclaredAt};
use super::notes::{FIELD_META, MESSAGE_META};
use super::scalar::quoted;
use crate::schema::model::names::camel_case;
use crate::schema::model::{Field, Format, Kind, TypeId, identifier, legal_names};

/// The first number for added fields. It is high, so that they keep their numbers while the writer's message grows.
const FIRST_ADDED: u32 = 1000;

/// The field numbers that Protobuf keeps for itself.
const FORBIDDEN: Range<u32> = 19_000..20_000;

type Lines = Vec<String>;

/// Returns the text, and the paths that it imports.
pub fn render(layout: Layout) -> Result<(String, BTreeSet<String>), String> {
    let mut renderer = Renderer { types: TypeFormatter::new(layout) };
    let mut body = renderer.children("")?;
    let TypeFormatter { layout, wrappers, .. } = renderer.types;
    body.extend(wrappers.into_iter().flat_map(|(name, field)| braced(format!("message {name}"), vec![field])));
    let mut lines = vec![format!("syntax = \"proto{}\";", if layout.is_proto3 { 3 } else { 2 })];
    if !layout.package.is_empty() {
        lines.push(format!("package {};", layout.package));
    }
    lines.extend(layout.imports.iter().map(|path| format!("import {};", quoted(path.as_bytes()))));
    lines.push(String::new());
    Ok((lines.into_iter().chain(body).map(|line| line + "\n").collect(), layout.imports))
}

struct Renderer<'a> {
    types: TypeFormatter<'a>,
}

impl Renderer<'_> {
    fn children(&mut self, parent: &str) -> Result<Lines, String> {
        let schema = self.types.layout.schema;
        let mut lines = Lines::new();
        for path in self.types.layout.blocks[parent].children.clone() {
            let name = path.rsplit('.').next().unwrap_or_default();
            match self.types.layout.blocks[&path].content {
                Content::Empty => lines.extend(braced(format!("message {name}"), self.children(&path)?)),
                Content::Group(_) => {}
                Content::Type(ty) => {
                    let note = self.types.layout.message_of(ty).map(|message| &message.note);
                    lines.extend(comment(note.map_or(&schema[ty].doc, |note| &note.comment)));
                    lines.extend(match &schema[ty].kind {
                        Kind::Enum(symbols) => braced(format!("enum {name}"), self.values(ty, symbols)),
                        Kind::Record(_) => braced(format!("message {name}"), self.message(&path, ty)?),
                        _ => braced(format!("message {name}"), self.union(ty)?),
                    });
                }
            }
        }
        Ok(lines)
    }

    fn values(&self, ty: TypeId, symbols: &[String]) -> Lines {
        let Layout { schema, declarations, .. } = self.types.layout;
        let line = |symbol: &String, number: i32| format!("{symbol} = {number};");
        let declared = schema[ty].detail.get().zip(declarations).map(|(DeclaredAt(index), all)| &all.enums[*index]);
        let Some(declared) = declared else {
            return symbols.iter().zip(0..).map(|(symbol, number)| line(symbol, number)).collect();
        };
        let mut lines = Lines::new();
        if declared.numbers.len() < declared.values.len() {
            lines.push("option allow_alias = true;".to_owned());
        }
        lines.extend(declared.values.iter().map(|(symbol, number)| line(symbol, *number)));
        lines
    }

    fn union(&mut self, ty: TypeId) -> Result<Lines, String> {
        let schema = self.types.layout.schema;
        let mut lines = Lines::new();
        let names = legal_names(&schema.branch_names(ty), Format::Protobuf);
        for ((branch, name), number) in schema.value_branches(&ty).zip(&names).zip(1..) {
            lines.push(format!("{} {name} = {number};", self.types.foreign_value(value_of(schema, branch))?));
        }
        let mut oneof = "branch".to_owned();
        while names.contains(&oneof) {
            oneof.push('_');
        }
        Ok(braced(format!("oneof {oneof}"), lines))
    }

    fn message(&mut self, path: &str, ty: TypeId) -> Result<Lines, String> {
        let schema = self.types.layout.schema;
        let declared = self.types.layout.message_of(ty);
        let fields: Vec<_> = schema.fields(&ty).map(|field| (field, self.types.layout.member_of(ty, field))).collect();
        let own_names = fields.iter().map(|(field, _)| &field.name);
        // The steps that follow look for a field of a Protobuf record under the name that it has.
        let names = match self.types.layout.declarations {
            Some(_) => own_names.map(|name| identifier(name)).collect(),
            None => legal_names(own_names, Format::Protobuf),
        };
        if fields.iter().any(|(_, member)| member.is_none()) {
            check_distinct(&names)?;
        }
        let mut lines = Lines::new();
        if let Some(Message { note, .. }) = declared
            && let Some(option) = self.meta(MESSAGE_META, Some(note), &note.tags)
        {
            lines.push(format!("option {option};"));
        }
        // Before the fields, as readers disagree on whether the entry of a map counts among the messages.
        lines.extend(self.children(path)?);
        let mut numbers = free_numbers(declared);
        let mut oneofs = HashSet::new();
        for ((field, member), name) in fields.iter().zip(&names) {
            match (member, member.and_then(|member| member.oneof).zip(declared)) {
                (None, _) if self.types.layout.declarations.is_some() && *name != field.name => {
                    return Err(format!("`{}` is not a valid name in Protobuf", field.name));
                }
                (None, _) => {
                    let number = numbers.next().ok_or_else(|| format!("there is no field number left for `{name}`"))?;
                    lines.extend(comment(&field.doc));
                    let params = value_of(schema, field.ty).and_then(|ty| schema[ty].detail.get());
                    let note = params.map(|ConnectParams(params)| Note { params: params.clone(), ..Note::default() });
                    let options = listed(self.meta(FIELD_META, note.as_ref(), &field.tags));
                    lines.push(format!("{} {name} = {number}{options};", self.types.foreign_field(field.ty)?));
                }
                (Some(member), None) => lines.extend(self.member(path, field, member)?),
                (_, Some((oneof, declared))) if oneofs.insert(oneof) => {
                    let mut inside = Lines::new();
                    for (field, member) in &fields {
                        if let Some(member) = member.filter(|member| member.oneof == Some(oneof)) {
                            inside.extend(self.member(path, field, member)?);
                        }
                    }
                    lines.extend(braced(format!("oneof {}", declared.oneofs[oneof]), inside));
                }
                _ => {}
            }
        }
        if let Some(declared) = declared {
            let kept = fields.iter().filter_map(|(field, _)| field.number).collect();
            lines.extend(self.reservations(declared, &kept, &names));
        }
        Ok(lines)
    }

    fn member(&mut self, path: &str, field: &Field, member: &Member) -> Result<Lines, String> {
        let leaf = innermost(self.types.layout.schema, field.ty);
        let mut lines = comment(&member.note.comment);
        let label = if member.oneof.is_some() { "" } else { self.types.label(member.label, member.is_message()) };
        let own_options = self.types.options(member);
        let meta = self.meta(FIELD_META, Some(&member.note), &field.tags);
        let options = listed(own_options.into_iter().chain(meta));
        match self.types.layout.message_of(leaf).filter(|_| member.ty == FieldType::Group) {
            Some(_) if field.former_name.is_some() => {
                return Err(format!("`{}` is a group, which has the name of its type", member.name));
            }
            Some(group) => {
                let name = group.name.split().1;
                let head = format!("{label}group {name} = {}{options}", member.number);
                lines.extend(braced(head, self.message(&qualified(path, name), leaf)?));
            }
            None => lines.push(format!(
                "{label}{} {} = {}{options};",
                self.types.declared(member, leaf),
                if field.former_name.is_some() { &field.name } else { &member.name },
                member.number
            )),
        }
        Ok(lines)
    }

    fn reservations(&self, declared: &Message, kept: &HashSet<u32>, names: &[String]) -> Lines {
        let format_range = |range: &Range<u32>| match range.len() {
            1 => range.start.to_string(),
            _ => format!("{} to {}", range.start, range.end - 1),
        };
        let removed = declared.members.iter().filter(|member| !kept.contains(&member.number));
        let numbers = declared.reserved.iter().map(format_range).chain(removed.map(|member| member.number.to_string()));
        let unused = declared.reserved_names.iter().filter(|name| !names.contains(name));
        let lists: [(_, Vec<_>); 3] = [
            ("reserved", numbers.collect()),
            ("reserved", unused.map(|name| quoted(name.as_bytes())).collect()),
            (
                "extensions",
                declared.extensions.iter().filter(|_| !self.types.layout.is_proto3).map(format_range).collect(),
            ),
        ];
        let lists = lists.into_iter().filter(|(_, list)| !list.is_empty());
        lists.map(|(keyword, list)| format!("{keyword} {};", list.join(", "))).collect()
    }

    fn meta(&mut self, extension: &str, note: Option<&Note>, tags: &[Arc<str>]) -> Option<String> {
        let text = |text: &str| quoted(text.as_bytes());
        let list = |name, items: Vec<String>| (!items.is_empty()).then(|| format!("{name}: [{}]", items.join(", ")));
        let params = note.iter().flat_map(|note| &note.params);
        let parts = [
            note.and_then(|note| note.doc.as_deref()).map(|doc| format!("doc: {}", text(doc))),
            list(
                "params",
                params.map(|(key, value)| format!("{{ key: {}, value: {} }}", text(key), text(value))).collect(),
            ),
            list("tags", tags.iter().map(|tag| text(tag)).collect()),
        ];
        let parts = parts.into_iter().flatten().reduce(|parts, part| parts + ", " + &part)?;
        self.types.layout.imports.insert(builtin::META.to_owned());
        Some(format!("({extension}) = {{ {parts} }}"))
    }
}

/// Returns the numbers to give to fields that have none.
fn free_numbers(declared: Option<&Message>) -> Box<dyn Iterator<Item = u32> + '_> {
    let Some(declared) = declared else { return Box::new((1..FORBIDDEN.start).chain(FORBIDDEN.end..)) };
    let is_free = |number: &u32| {
        let mut ranges = declared.reserved.iter().chain(&declared.extensions);
        declared.find(*number).is_none() && !ranges.any(|range| range.contains(number))
    };
    Box::new((FIRST_ADDED..FORBIDDEN.start).chain((1..FIRST_ADDED).rev()).filter(is_free))
}

/// Fails if two fields have the same name in camel case, which compilers refuse.
fn check_distinct(names: &[String]) -> Result<(), String> {
    let mut seen = HashSet::new();
    match names.iter().find(|name| !seen.insert(camel_case(name))) {
        Some(name) => Err(format!("Protobuf cannot tell `{name}` from the name of another field")),
        None => Ok(()),
    }
}

fn listed(options: impl IntoIterator<Item = String>) -> String {
    let options = options.into_iter().reduce(|options, option| options + ", " + &option);
    options.map(|options| format!(" [{options}]")).unwrap_or_default()
}

fn comment(doc: &Option<String>) -> Lines {
    let line = |line: &str| format!("// {}", line.replace(char::is_control, " ")).trim_end().to_owned();
    doc.iter().flat_map(|doc| doc.lines()).map(line).collect()
}

fn braced(head: String, inside: Lines) -> Lines {
    let inside = inside.into_iter().map(|line| format!("  {line}"));
    [head + " {"].into_iter().chain(inside).chain(["}".to_owned()]).collect()
}

//! Protobuf schemas.
//!
//! `load` parses a file and its imports, `link` resolves them into `declared`, which the codec works from, and `model`
//! describes one message for the steps. `layout`, `field_type` and `render` go back to text.

mod builtin;
mod compatibility;
pub mod declared;
mod field_type;
mod indexes;
mod layout;
mod link;
mod load;
mod model;
mod notes;
mod render;
mod roles;
pub mod scalar;

#[cfg(test)]
pub mod tests;

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

pub use compatibility::incompatibilities;
use declared::Declarations;
use indexes::IndexError;
pub use indexes::Indexes;
pub use model::{DeclaredAt, Origin};

use crate::schema::model::{Annotations, Format, RenderedSchema, Schema, Source, TagRules};

/// A `.proto` file with its imports.
pub struct File {
    declarations: Arc<Declarations>,
    tags: TagRules,
    /// Whether a registry seems to have dropped the options that held its tags.
    pub has_lost_options: bool,
    /// The model of each message, made when a record first names it.
    models: Vec<OnceLock<Result<Arc<Schema>, String>>>,
    /// The indexes of the file's messages in the order of their full names. The entry of a map has none.
    by_name: OnceLock<Vec<Option<Indexes>>>,
}

impl std::fmt::Debug for File {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("File").field("package", &self.declarations.units[0].package).finish_non_exhaustive()
    }
}

impl File {
    /// Parses a file from its text, or from the base64 of its descriptor.
    pub fn parse(text: &str, annotations: &Annotations) -> Result<Self, String> {
        let declarations = Arc::new(link::link(load::load(text, annotations)?, annotations)?);
        let models = declarations.messages.iter().map(|_| OnceLock::new()).collect();
        let references = annotations.references.iter().map(|referenced| referenced.text.as_str());
        let has_lost_options =
            annotations.tags.is_empty() && references.chain([text]).any(notes::imports_meta_without_options);
        Ok(Self { declarations, tags: TagRules::new(annotations)?, has_lost_options, models, by_name: OnceLock::new() })
    }

    /// Returns whether a message or a field, here or in an import, has rules in Confluent's options.
    pub fn has_inline_rules(&self) -> bool {
        let mut messages = self.declarations.messages.iter();
        messages.any(|message| message.note.has_rules || message.members.iter().any(|member| member.note.has_rules))
    }

    /// Returns the messages that some serializer writes these indexes for, each as [`Self::message`] takes it.
    pub fn candidates(&self, indexes: &[u32]) -> Result<SmallVec<[Indexes; 1]>, IndexError> {
        indexes::candidates(&self.declarations, self.outermost(), indexes)
    }

    /// Returns the message at these indexes, which count the `message` blocks of the text.
    pub fn message(&self, indexes: &[u32]) -> Result<Arc<Schema>, String> {
        let mut choices = self.outermost();
        let mut chosen = None;
        for index in indexes {
            chosen = choices.get(*index as usize).copied();
            choices = chosen.map_or(&[], |message| &self.declarations.messages[message].nested);
        }
        let message = chosen.ok_or_else(|| format!("it has no message at the indexes {indexes:?}"))?;
        self.models[message].get_or_init(|| model::of(&self.declarations, message, &self.tags).map(Arc::new)).clone()
    }

    pub fn indexes_of(&self, full_name: &str) -> Option<Vec<u32>> {
        let mut choices = self.outermost();
        let mut indexes = Vec::new();
        loop {
            let mut messages = choices.iter().map(|message| &self.declarations.messages[*message]).zip(0..);
            let (message, index) = messages.find(|(message, _)| {
                full_name.strip_prefix(&message.name.full).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            })?;
            indexes.push(index);
            if message.name.full == full_name {
                return Some(indexes);
            }
            choices = &message.nested;
        }
    }

    /// Returns the indexes of the outermost message of this name, or else of the only nested one.
    pub fn indexes_of_short_name(&self, name: &[u8]) -> Option<Indexes> {
        let messages = &self.declarations.messages;
        let is_named = |message: &usize| messages[*message].name.split().1.as_bytes() == name;
        if let Some(index) = self.outermost().iter().position(is_named) {
            return Some(Indexes::from_slice(&[index as u32]));
        }
        let named = (0..messages.len()).filter(is_named);
        let mut nested = named.filter_map(|message| self.indexes_of(&messages[message].name.full));
        let (Some(only), None) = (nested.next(), nested.next()) else { return None };
        Some(only.into())
    }

    /// Returns the indexes of the message at a [`position_by_name`].
    pub fn indexes_by_name(&self, position: u64) -> Option<Indexes> {
        let by_name = self.by_name.get_or_init(|| {
            let mut names = Vec::from_iter(own_names(&self.declarations));
            names.sort_unstable();
            names.into_iter().map(|name| self.indexes_of(name).map(Indexes::from)).collect()
        });
        by_name.get(usize::try_from(position).ok()?)?.clone()
    }

    /// Returns the messages that a first index counts. A file with nothing but one public import stands for that file.
    fn outermost(&self) -> &[usize] {
        let units = &self.declarations.units;
        let wrapped = std::iter::successors(Some(&units[0]), |unit| match unit.public_imports[..] {
            [only] if unit.declares_nothing => Some(&units[only]),
            _ => None,
        });
        wrapped.take(units.len()).last().map_or(&[], |unit| &unit.messages)
    }
}

/// Returns the full names of all messages of the registered file, nested ones and the entries of maps included.
fn own_names(declarations: &Declarations) -> impl Iterator<Item = &str> {
    declarations.messages.iter().filter(|message| message.name.unit == 0).map(|message| message.name.full.as_str())
}

/// Returns a message's position among those of its file, sorted by full name, which is how Glue's serializers count.
/// Returns `None` for a schema of another format.
pub fn position_by_name(schema: &Schema) -> Option<u64> {
    let Origin { declarations, root, .. } = Origin::of(schema).ok().filter(|_| schema.format == Format::Protobuf)?;
    let own = declarations.messages[*root].name.full.as_str();
    Some(own_names(declarations).filter(|name| *name < own).count() as u64)
}

/// Renders `model` as `.proto` text and parses that.
pub(super) fn render_and_parse(model: &Schema) -> Result<RenderedSchema, String> {
    let layout = layout::Layout::of(model)?;
    let root = layout.root_name();
    let (text, imports) = render::render(layout)?;
    let none = Annotations::default();
    let annotations = model.detail.get::<Origin>().map_or(&none, |origin| &origin.declarations.annotations);
    let references = imports.iter().filter_map(|path| load::referenced(annotations, path));
    let references = references.map(|referenced| referenced.reference.clone()).collect();
    let file = File::parse(&text, annotations)?;
    let indexes = file.indexes_of(&root).ok_or_else(|| format!("`{root}` cannot be a record's message"))?;
    Ok(RenderedSchema {
        schema: file.message(&indexes)?,
        source: Source::new(Format::Protobuf, text, references),
        indexes,
    })
}

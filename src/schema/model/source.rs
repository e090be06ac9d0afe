//! A schema's text, and what a registry keeps beside it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};

use super::{Format, Schema};

/// The most tags on one field. Tags are repeated for all that they cover, so a short schema could fill memory.
const MAX_TAGS: usize = 64;

/// The property, and the Protobuf message, that mark a schema which weir also adds to its topic's subject.
pub const DERIVED_PROPERTY: &str = "weir.derived";
const DERIVED_MESSAGE: &str = "message WeirDerived";

/// A schema as it is sent to a registry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    /// The digest of the text, which is too long to hash for every batch.
    digest: u64,
    pub format: Format,
    pub text: String,
    pub references: Vec<Reference>,
    /// The rules to register with it. With `None`, it inherits those of its subject's last version.
    pub rule_set: Option<serde_json::Value>,
}

impl Source {
    pub fn new(format: Format, text: String, references: Vec<Reference>) -> Arc<Self> {
        // Some registries compare bytes, and a user who copies the text would not copy its last line break.
        let text = text.trim_end().to_owned();
        Arc::new(Self { digest: xxhash_rust::xxh3::xxh3_64(text.as_bytes()), format, text, references, rule_set: None })
    }

    pub fn with_rule_set(&self, rule_set: Option<serde_json::Value>) -> Arc<Self> {
        Arc::new(Self { rule_set, ..self.clone() })
    }

    /// Returns the schema with a mark, by which weir tells it from the versions of a topic's producers.
    pub fn marked(&self) -> Option<Arc<Self>> {
        let text = match self.format {
            // Last, so that no message's index changes.
            Format::Protobuf => format!("{}\n\n{DERIVED_MESSAGE} {{}}", self.text),
            Format::Avro | Format::Json => {
                let mut root: serde_json::Value = serde_json::from_str(&self.text).ok()?;
                root.as_object_mut()?.insert(DERIVED_PROPERTY.to_owned(), true.into());
                root.to_string()
            }
        };
        Some(Self::new(self.format, text, self.references.clone()))
    }

    /// Returns whether the text of a schema has the mark of [`Self::marked`].
    pub fn is_marked(text: &str) -> bool {
        match serde_json::from_str::<serde_json::Value>(text) {
            Ok(root) => root[DERIVED_PROPERTY] == true,
            Err(_) => text.contains(DERIVED_MESSAGE),
        }
    }

    pub fn with_line_break(&self) -> Self {
        Self { text: format!("{}\n", self.text), ..self.clone() }
    }
}

impl Hash for Source {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.digest.hash(hasher);
    }
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Reference {
    /// Avro's full name, Protobuf's import path, or the target of JSON Schema's `$ref`.
    pub name: String,
    pub subject: String,
    pub version: i32,
}

#[derive(Debug, Clone)]
pub struct Referenced {
    pub reference: Reference,
    pub text: String,
}

/// What a registry knows of a schema beside its text.
#[derive(Debug, Clone, Default)]
pub struct Annotations {
    /// The schemas that it refers to, directly or not, each after those that it needs itself.
    pub references: Vec<Referenced>,
    /// Tags by a pattern over "full record name, dot, field name"; in JSON Schema, over `$.a.b`.
    pub tags: Vec<(String, Vec<String>)>,
}

/// The tags that a registry keeps apart from a schema's text.
pub struct TagRules(Vec<(GlobMatcher, Vec<Arc<str>>)>);

impl TagRules {
    pub fn new(annotations: &Annotations) -> Result<Self, String> {
        let rule = |(pattern, tags): &(String, Vec<String>)| {
            // As a file pattern, `*` stays within one part and `**` crosses them.
            let glob = GlobBuilder::new(&pattern.replace('.', "/")).literal_separator(!pattern.contains("**")).build();
            let tags = tags.iter().map(|tag| tag.as_str().into()).collect();
            Ok((glob.map_err(|error| error.to_string())?.compile_matcher(), tags))
        };
        annotations.tags.iter().map(rule).collect::<Result<_, _>>().map(Self)
    }

    /// Returns a field's `inline` tags, and those of the rules that match its dotted path.
    pub fn complete(&self, path: &str, mut inline: Vec<Arc<str>>) -> Result<Vec<Arc<str>>, String> {
        let as_file = path.replace('.', "/");
        for (_, added) in self.0.iter().filter(|(pattern, _)| pattern.is_match(&as_file)) {
            inline.extend_from_slice(added);
        }
        inline.sort_unstable();
        inline.dedup();
        if inline.len() > MAX_TAGS { Err(format!("field `{path}` has over {MAX_TAGS} tags")) } else { Ok(inline) }
    }
}

/// A schema that weir has made, ready to be written with and to be registered.
#[derive(Debug, Clone)]
pub struct RenderedSchema {
    pub schema: Arc<Schema>,
    pub source: Arc<Source>,
    /// The message indexes of the root in the source, for Protobuf.
    pub indexes: Vec<u32>,
}

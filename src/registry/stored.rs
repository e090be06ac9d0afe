//! A schema as the registry sends it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::client::quoted;
use super::context::{Context, Subject};
use crate::schema::rules::RuleSet;
use crate::schema::{Format, Reference, SchemaRef, Source};

/// The body of a response that holds a schema.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    pub schema: String,
    pub id: Option<u32>,
    /// The UUID of a schema version in Glue, which has no `id`.
    #[serde(skip)]
    pub uuid: Option<[u8; 16]>,
    pub subject: Option<String>,
    pub version: Option<i32>,
    schema_type: Option<String>,
    pub references: Option<Vec<Reference>>,
    pub metadata: Option<Metadata>,
    pub rule_set: Option<RuleSet>,
}

#[derive(Clone, Deserialize)]
pub struct Metadata {
    pub tags: Option<BTreeMap<String, Vec<String>>>,
    pub properties: Option<BTreeMap<String, Value>>,
}

impl Stored {
    pub fn new(schema_type: String, schema: String, references: Vec<Reference>) -> Self {
        Self { schema, schema_type: Some(schema_type), references: Some(references), ..Self::default() }
    }

    pub fn of(Source { format, text, references, rule_set, .. }: &Source) -> Self {
        let rule_set = rule_set.as_ref().and_then(|rule_set| RuleSet::deserialize(rule_set).ok());
        Self { rule_set, ..Self::new(format.name().to_owned(), text.clone(), references.clone()) }
    }

    pub fn with_id(self, id: Option<u32>) -> Self {
        Self { id, ..self }
    }

    pub fn name(&self) -> Option<SchemaRef> {
        self.id.map(SchemaRef::Id).or(self.uuid.map(SchemaRef::Guid))
    }

    pub fn references(&self) -> &[Reference] {
        self.references.as_deref().unwrap_or_default()
    }

    /// Returns false if the response names a subject of another context. For a subject that the default context lacks,
    /// Confluent responds with its namesake in another.
    pub fn may_be_in(&self, context: &Context) -> bool {
        self.subject.as_deref().is_none_or(|subject| Subject::from_response(subject).context == *context)
    }

    pub fn tags(&self) -> impl Iterator<Item = (&String, &Vec<String>)> {
        self.metadata.iter().flat_map(|metadata| &metadata.tags).flatten()
    }

    /// Returns the rule set, unless no rule of it is enabled.
    pub fn rules(&self) -> Option<RuleSet> {
        let properties = self.metadata.as_ref().and_then(|metadata| metadata.properties.as_ref());
        let rules = self.rule_set.clone().filter(|rules| !rules.is_empty())?;
        Some(rules.completed(properties.unwrap_or(&BTreeMap::new())))
    }

    pub fn rules_weight(&self) -> usize {
        self.rules().map_or(0, |rules| json!(rules).to_string().len())
    }

    /// Returns a hash of all that goes into the parsed schema.
    pub fn digest(&self, context: &Context) -> [u8; 32] {
        let tags: Vec<_> = self.tags().collect();
        let format = self.schema_type.as_deref().unwrap_or("AVRO");
        let rest = json!([context.prefix(), self.id, self.uuid, format, self.references(), tags, self.rules()]);
        Sha256::new().chain_update(rest.to_string()).chain_update(&self.schema).finalize().into()
    }

    /// Estimates the bytes that the schema takes, without the texts of its references.
    pub fn weight(&self) -> usize {
        let tags = self.tags().flat_map(|(pattern, tags)| tags.iter().chain([pattern]));
        let references = self.references().iter().flat_map(|reference| [&reference.name, &reference.subject]);
        self.schema.len() + tags.chain(references).map(|text| size_of::<String>() + text.len()).sum::<usize>()
    }

    pub fn readable_format(&self) -> Result<Format, String> {
        let name = self.schema_type.as_deref().unwrap_or("AVRO");
        Format::named(name).ok_or_else(|| format!("its type is {}, which weir does not read", quoted(name)))
    }
}

//! The contents of the registry in memory, and its responses as Confluent's API words them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::descriptor;
use crate::schema::{Reference, SchemaRef};

pub const DEFAULT_CONTEXT: &str = ".";

/// The members that make two schemas the same.
pub const MEMBERS: [&str; 5] = ["schema", "schemaType", "references", "metadata", "ruleSet"];

const LEVELS: [&str; 7] =
    ["NONE", "BACKWARD", "FORWARD", "FULL", "BACKWARD_TRANSITIVE", "FORWARD_TRANSITIVE", "FULL_TRANSITIVE"];

/// The members of a schema that a new version inherits, each with the settings that go under and over it.
const INHERITED: [[&str; 3]; 2] =
    [["ruleSet", "defaultRuleSet", "overrideRuleSet"], ["metadata", "defaultMetadata", "overrideMetadata"]];

/// An error code and its message.
type ApiError = (u32, &'static str);
pub type ApiResult = Result<Value, ApiError>;

pub const INVALID_SCHEMA: ApiError = (42201, "Invalid schema");
const NO_SUBJECT: ApiError = (40401, "Subject not found");
const NO_VERSION: ApiError = (40402, "Version not found");
const NO_SCHEMA: ApiError = (40403, "Schema not found");

/// A subject in a context. An empty subject names the context's settings.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub context: String,
    subject: String,
}

impl Name {
    /// Parses a subject. `context` applies unless the subject names its own.
    pub fn new(subject: &str, context: &str) -> Self {
        let qualified = subject.strip_prefix(':').filter(|rest| rest.starts_with('.'));
        let (context, subject) = qualified.and_then(|rest| rest.split_once(':')).unwrap_or((context, subject));
        Self { context: context.to_owned(), subject: subject.to_owned() }
    }

    fn qualified(&self) -> String {
        if self.context == DEFAULT_CONTEXT {
            self.subject.clone()
        } else {
            format!(":{}:{}", self.context, self.subject)
        }
    }
}

#[derive(Default)]
pub struct Store {
    pub deks: super::deks::Deks,
    /// The schemas of each context. A schema's id is its index plus one.
    schemas: BTreeMap<String, Vec<Value>>,
    /// The ids of each subject's versions.
    subjects: BTreeMap<Name, Vec<usize>>,
    /// The soft-deleted versions, by subject and id.
    deleted: BTreeSet<(Name, usize)>,
    levels: BTreeMap<Name, &'static str>,
    /// The default and override rule sets and metadata.
    contracts: BTreeMap<Name, Map<String, Value>>,
}

impl Store {
    pub fn register(&mut self, name: &Name, schema: Value) -> usize {
        let schemas = self.schemas.entry(name.context.clone()).or_default();
        let id = 1 + schemas.iter().position(|known| *known == schema).unwrap_or(schemas.len());
        if id > schemas.len() {
            schemas.push(schema);
        }
        let versions = self.subjects.entry(name.clone()).or_default();
        if !versions.contains(&id) {
            versions.push(id);
        }
        self.deleted.remove(&(name.clone(), id));
        id
    }

    /// Returns a posted schema with the rules and metadata that it gets from the subject's last version and settings.
    pub fn inheriting(&self, name: &Name, mut schema: Value) -> Value {
        let previous = self.version(name, "latest", false).unwrap_or_default();
        let settings = self.contract(name, true).cloned().unwrap_or_default();
        for [member, default, overriding] in INHERITED {
            let own = schema.get(member).or(previous.get(member));
            let layers = [settings.get(default), own, settings.get(overriding)];
            if let Some(merged) = layers.into_iter().flatten().cloned().reduce(merge) {
                schema[member] = merged;
            }
        }
        schema
    }

    pub fn check_references(&self, schema: &Value, context: &str) -> Result<(), ApiError> {
        self.referenced(schema, context).map(drop)
    }

    pub fn subjects(&self) -> Value {
        self.subjects.keys().map(Name::qualified).collect()
    }

    pub fn version_numbers(&self, name: &Name) -> ApiResult {
        Ok(self.live_versions(name)?.into())
    }

    pub fn soft_delete(&mut self, name: &Name, version: &str) -> ApiResult {
        let (version, id) = self.find_version(name, version)?;
        self.deleted.insert((name.clone(), id));
        Ok(version.into())
    }

    pub fn look_up(&self, name: &Name, schema: &Value, finds_deleted: bool) -> ApiResult {
        // What a request leaves out may have been inherited.
        let is_same = |known: &Value| {
            let is_inherited =
                |member: &str| INHERITED.iter().any(|[own, ..]| *own == member) && schema.get(member).is_none();
            MEMBERS.into_iter().all(|member| known[member] == schema[member] || is_inherited(member))
        };
        let is_found = |id: &usize| {
            (finds_deleted || !self.deleted.contains(&(name.clone(), *id)))
                && self.schema(&name.context, *id).is_ok_and(is_same)
        };
        let index = self.versions(name)?.iter().rposition(is_found);
        self.version(name, &(index.ok_or(NO_SCHEMA)? + 1).to_string(), false)
    }

    pub fn version(&self, name: &Name, version: &str, serialized: bool) -> ApiResult {
        let (version, id) = self.find_version(name, version)?;
        let mut response = self.describe(&name.context, id, serialized)?;
        response["subject"] = name.qualified().into();
        response["version"] = version.into();
        response["id"] = id.into();
        Ok(response)
    }

    pub fn by_id(&self, context: &str, id: &str, serialized: bool) -> ApiResult {
        self.describe(context, id.parse().map_err(|_| NO_SCHEMA)?, serialized)
    }

    /// Returns the schema that the readers of a subject find under an id.
    pub fn by_id_under(&self, name: &Name, id: &str, serialized: bool) -> ApiResult {
        let Some(holder) = self.holder(name, id) else { return self.by_id(&name.context, id, serialized) };
        let mut response = self.by_id(&holder.context, id, serialized)?;
        response["subject"] = holder.qualified().into();
        Ok(response)
    }

    /// Returns the subject if it has the id. A subject of the default context also stands for its namesakes in others.
    fn holder(&self, name: &Name, id: &str) -> Option<&Name> {
        let id = id.parse().ok()?;
        let is_meant = |other: &Name| other == name || name.context == DEFAULT_CONTEXT && other.subject == name.subject;
        self.subjects.iter().find(|(other, ids)| is_meant(other) && ids.contains(&id)).map(|(holder, _)| holder)
    }

    pub fn uses(&self, name: &Name, id: &str) -> ApiResult {
        let context = self.holder(name, id).unwrap_or(name).context.as_str();
        let id = id.parse().map_err(|_| NO_SCHEMA)?;
        self.schema(context, id)?;
        let uses = self.subjects.iter().filter(|(name, _)| name.context == context).filter_map(|(name, versions)| {
            Some(json!({ "subject": name.qualified(), "version": versions.iter().position(|known| *known == id)? + 1 }))
        });
        Ok(uses.collect())
    }

    pub fn by_guid(&self, guid: &str, serialized: bool) -> ApiResult {
        let (context, id) = self.holders(guid).next().ok_or(NO_SCHEMA)?;
        self.describe(context, id, serialized)
    }

    pub fn ids(&self, guid: &str) -> Value {
        self.holders(guid).map(|(context, id)| json!({ "context": context, "id": id })).collect()
    }

    pub fn settings(&self, name: &Name, inherits: bool) -> ApiResult {
        let inherited = || {
            let level = [&name.context, DEFAULT_CONTEXT]
                .into_iter()
                .find_map(|context| self.levels.get(&Name::new("", context)));
            level.unwrap_or(&"BACKWARD")
        };
        let level = self.levels.get(name).or_else(|| inherits.then(inherited));
        let level = level.ok_or((40408, "Subject does not have subject-level compatibility configured"))?;
        let mut settings = self.contract(name, inherits).cloned().unwrap_or_default();
        settings.insert("compatibilityLevel".to_owned(), (*level).into());
        Ok(settings.into())
    }

    fn contract(&self, name: &Name, inherits: bool) -> Option<&Map<String, Value>> {
        let inherited = [&name.context, DEFAULT_CONTEXT].map(|context| self.contracts.get(&Name::new("", context)));
        self.contracts.get(name).or(inherited.into_iter().flatten().find(|_| inherits))
    }

    pub fn configure(&mut self, name: Name, settings: &Value) -> ApiResult {
        let keys = INHERITED.into_iter().flat_map(|[_, default, overriding]| [default, overriding]);
        let contract: Map<_, _> = keys.filter_map(|key| Some((key.to_owned(), settings.get(key)?.clone()))).collect();
        if !contract.is_empty() {
            self.contracts.entry(name.clone()).or_default().extend(contract);
            if settings.get("compatibility").is_none() {
                return Ok(settings.clone());
            }
        }
        let level = LEVELS.into_iter().find(|level| settings["compatibility"] == *level);
        self.levels.insert(name, level.ok_or((42203, "Invalid compatibility level"))?);
        Ok(json!({ "compatibility": level }))
    }

    fn versions(&self, name: &Name) -> Result<&Vec<usize>, ApiError> {
        self.subjects.get(name).ok_or(NO_SUBJECT)
    }

    fn live_versions(&self, name: &Name) -> Result<Vec<usize>, ApiError> {
        let numbered = (1..).zip(self.versions(name)?);
        Ok(numbered
            .filter(|(_, id)| !self.deleted.contains(&(name.clone(), **id)))
            .map(|(version, _)| version)
            .collect())
    }

    /// Returns a version's number and its schema id.
    fn find_version(&self, name: &Name, version: &str) -> Result<(usize, usize), ApiError> {
        let ids = self.versions(name)?;
        let number = match version {
            "latest" | "-1" => self.live_versions(name)?.pop().ok_or(NO_SUBJECT)?,
            _ => version.parse().unwrap_or(0),
        };
        Ok((number, *ids.get(number.wrapping_sub(1)).ok_or(NO_VERSION)?))
    }

    fn schema(&self, context: &str, id: usize) -> Result<&Value, ApiError> {
        self.schemas.get(context).and_then(|schemas| schemas.get(id.wrapping_sub(1))).ok_or(NO_SCHEMA)
    }

    fn holders(&self, wanted: &str) -> impl Iterator<Item = (&String, usize)> {
        self.schemas.iter().filter_map(move |(context, schemas)| {
            Some((context, schemas.iter().position(|schema| guid(schema) == wanted)? + 1))
        })
    }

    fn describe(&self, context: &str, id: usize, serialized: bool) -> ApiResult {
        let schema = self.schema(context, id)?;
        let mut response = schema.clone();
        response["guid"] = guid(schema).into();
        if serialized && schema["schemaType"] == "PROTOBUF" {
            let imports = self.referenced(schema, context)?;
            response["schema"] = descriptor::serialized(text(schema), imports).ok_or(INVALID_SCHEMA)?.into();
        }
        Ok(response)
    }

    /// Returns the texts that a schema refers to, directly or not, by the name of the reference.
    fn referenced(&self, schema: &Value, context: &str) -> Result<BTreeMap<String, String>, ApiError> {
        let mut texts = BTreeMap::new();
        let mut pending = vec![(schema, context.to_owned())];
        while let Some((schema, context)) = pending.pop() {
            let references: Option<Vec<Reference>> =
                serde_json::from_value(schema["references"].clone()).map_err(|_| INVALID_SCHEMA)?;
            for reference in references.into_iter().flatten() {
                let name = Name::new(&reference.subject, &context);
                let (_, id) = self.find_version(&name, &reference.version.to_string()).map_err(|_| INVALID_SCHEMA)?;
                let target = self.schema(&name.context, id)?;
                if let Entry::Vacant(entry) = texts.entry(reference.name) {
                    entry.insert(text(target).to_owned());
                    pending.push((target, name.context));
                }
            }
        }
        Ok(texts)
    }
}

/// Merges two values. `later` wins, member by member and rule by rule.
fn merge(earlier: Value, later: Value) -> Value {
    match (earlier, later) {
        (Value::Object(mut merged), Value::Object(later)) => {
            for (key, value) in later {
                let earlier = merged.shift_remove(&key).unwrap_or_default();
                merged.insert(key, merge(earlier, value));
            }
            merged.into()
        }
        (Value::Array(mut merged), Value::Array(later)) => {
            merged.retain(|rule| later.iter().all(|other| other["name"] != rule["name"]));
            merged.extend(later);
            merged.into()
        }
        (_, later) => later,
    }
}

fn text(schema: &Value) -> &str {
    schema["schema"].as_str().unwrap_or_default()
}

/// Returns a schema's GUID. It is a hash of the content, as Confluent's is, though not the same one.
fn guid(schema: &Value) -> String {
    SchemaRef::Guid(xxhash_rust::xxh3::xxh3_128(schema.to_string().as_bytes()).to_be_bytes()).to_string()
}

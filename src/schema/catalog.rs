//! The lookups that pipelines make in a schema registry.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::dek::{Dek, DekQuery};
use super::rules::RuleSet;
use super::{Encryption, Parsed, Source};
use crate::table::Rewind;

/// How a record names the schema that it was written with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SchemaRef {
    Id(u32),
    Guid([u8; 16]),
}

impl std::fmt::Display for SchemaRef {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Id(id) => write!(formatter, "{id}"),
            Self::Guid(guid) => {
                let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&guid[group]));
                formatter.write_str(&groups.join("-"))
            }
        }
    }
}

/// A schema as the registry holds it.
#[derive(Debug)]
pub struct Registered {
    /// A number that tells this schema from every other in the process, for caches of what is derived from it.
    pub serial: u64,
    /// The schema's id. A schema that was looked up by its GUID has none, and nor has one of Glue's.
    pub id: Option<u32>,
    /// The UUID of a schema version in Glue.
    pub uuid: Option<[u8; 16]>,
    /// The schema, or why weir cannot read records of it.
    pub parsed: Result<Parsed, String>,
    /// The context that holds it, as in `:.eu:`, unless that is the configured one.
    pub context: Option<String>,
    pub rules: Option<RuleSet>,
    /// What those rules encrypt.
    pub encryption: Encryption,
}

impl Registered {
    /// Creates a schema of the configured context that has no rules.
    pub fn new(id: Option<u32>, parsed: Result<Parsed, String>) -> Arc<Self> {
        Self::with_context(id.map(SchemaRef::Id), parsed, None, None)
    }

    pub fn with_context(
        name: Option<SchemaRef>,
        parsed: Result<Parsed, String>,
        context: Option<String>,
        rules: Option<RuleSet>,
    ) -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let encryption = rules.as_ref().map(RuleSet::encryption).unwrap_or_default();
        let (id, uuid) = match name {
            Some(SchemaRef::Id(id)) => (Some(id), None),
            Some(SchemaRef::Guid(uuid)) => (None, Some(uuid)),
            None => (None, None),
        };
        Arc::new(Self { serial: SERIALS.fetch_add(1, Ordering::Relaxed), id, uuid, parsed, context, rules, encryption })
    }

    /// Returns the name by which weir writes this schema into a record.
    pub fn name(&self) -> Option<SchemaRef> {
        self.id.map(SchemaRef::Id).or(self.uuid.map(SchemaRef::Guid))
    }

    /// Returns whether both are one schema of the registry, which a cache may have parsed twice.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.name().is_some() && self.name() == other.name() && self.context == other.context
    }

    /// Returns the subject of that name in this schema's context.
    pub fn subject(&self, name: Arc<str>) -> Arc<str> {
        match &self.context {
            Some(context) => format!("{context}{name}").into(),
            None => name,
        }
    }
}

/// A lookup in the registry, in a key service, or of a topic that weir keeps in memory.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Lookup {
    /// A schema, as the readers of a subject find it. With linked contexts, one id means several.
    Schema(SchemaRef, Option<Arc<str>>),
    /// The latest version of a subject. An old result serves until a new one has come.
    Latest(Arc<str>),
    /// The latest version of a subject, for its tags. An old result could lack one, so it does not serve.
    Tags(Arc<str>),
    /// The schema, if it is registered under the subject.
    Under(SchemaRef, Arc<str>),
    /// The version of the subject that has this text.
    Version(Arc<Source>, Arc<str>),
    /// The version of the subject that has this text, registered first if need be. A subject of weir's own gets
    /// compatibility NONE. The subject `for_connect` gets the text as a soft-deleted version.
    Register { source: Arc<Source>, subject: Arc<str>, is_own: bool, for_connect: Option<Arc<str>> },
    /// A schema of the subject `from`, once the registry has had the chance to list it under the subject `to` as well.
    Copy { schema: SchemaRef, from: Option<Arc<str>>, to: Arc<str> },
    /// A data key of an encrypting rule, from the DEK registry.
    Dek(DekQuery),
    /// A keyring's data key: this one unwrapped, or else a new one. The result goes to the keyring, and to no catalog.
    DataKey { keyring: u64, wrapped: Option<Arc<[u8]>> },
    /// A person's data key in a keyring's topic: the one with this id, or else those that a step has requested.
    PersonKey { keyring: u64, id: Option<[u8; 16]> },
    /// The table with this serial, read to its end.
    Table(u64),
}

impl Lookup {
    pub fn is_for_keys(&self) -> bool {
        matches!(self, Self::DataKey { .. } | Self::PersonKey { .. })
    }

    pub fn is_for_registry(&self) -> bool {
        !self.is_for_keys() && !matches!(self, Self::Table(_))
    }

    /// Returns the reason to give for a record that waits for this lookup.
    pub fn wait_reason(&self) -> &'static str {
        match self {
            Self::Dek(_) => "the DEK registry or the rule's key service has not answered",
            Self::DataKey { .. } => "the key service has not answered",
            Self::PersonKey { id: Some(_), .. } => "the key topic cannot be read, or lacks the record's key",
            Self::PersonKey { id: None, .. } => "the key topic cannot be read or written",
            Self::Table(_) => "a table is not read to its end, or cannot be kept current",
            _ => "the schema registry has not answered",
        }
    }
}

#[derive(Debug, Clone)]
pub enum LookupResult {
    Found(Arc<Registered>),
    Key(Arc<Dek>),
    /// The registry said that there is no such thing. An outage gives no result at all.
    Unknown,
    /// The registry will not register the schema, or a rule cannot get its key, for this reason.
    Refused(Arc<str>),
}

/// The results of the lookups so far. It never waits.
pub trait Catalog: Sync {
    fn result(&self, lookup: &Lookup) -> Option<LookupResult>;

    /// Returns false if the config sets no registry, so that no result will ever come.
    fn is_configured(&self) -> bool {
        true
    }

    /// Returns how far back in time rows are looked up in tables, if not as they are now.
    fn rewind(&self) -> Option<Arc<Rewind>> {
        None
    }
}

/// The catalog of a config with no registry.
pub struct NoRegistry;

impl Catalog for NoRegistry {
    fn result(&self, _: &Lookup) -> Option<LookupResult> {
        None
    }

    fn is_configured(&self) -> bool {
        false
    }
}

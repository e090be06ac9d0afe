//! A driver's registry, which resolves every lookup at once.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Schema;
use crate::kms::tink;
use crate::schema::dek::{Dek, DekVersion};
use crate::schema::{Annotations, Catalog, Lookup, LookupResult, Parsed, Registered, SchemaRef};

#[derive(Default)]
pub struct MemoryCatalog(Mutex<State>);

#[derive(Default)]
struct State {
    versions: Vec<Version>,
    /// The files that the schemas which steps derive may import.
    annotations: Annotations,
    /// The lookups that weir would have in its cache.
    cached: HashSet<Lookup>,
    is_down: bool,
}

struct Version {
    subject: String,
    text: String,
    registered: Arc<Registered>,
}

impl MemoryCatalog {
    /// Registers a schema under a subject, and returns its id.
    pub fn add(&self, subject: &str, schema: &Schema) -> u32 {
        let mut state = self.0.lock();
        state.annotations.references.extend(schema.imports.iter().cloned());
        state.add(subject, &schema.text, || Ok(schema.parsed.clone())).id.unwrap_or_default()
    }

    pub fn set_down(&self, is_down: bool) {
        self.0.lock().is_down = is_down;
    }

    /// Finds a schema for decoding the output, which works during an outage too.
    pub fn find(&self, schema_ref: SchemaRef) -> Option<Arc<Registered>> {
        self.0.lock().find(|version| version.is(schema_ref))
    }
}

impl Version {
    fn is(&self, schema_ref: SchemaRef) -> bool {
        self.registered.id.map(SchemaRef::Id) == Some(schema_ref)
    }
}

impl State {
    fn find(&self, is_wanted: impl Fn(&Version) -> bool) -> Option<Arc<Registered>> {
        self.versions.iter().rfind(|version| is_wanted(version)).map(|version| version.registered.clone())
    }

    /// Adds a version to a subject. As in a registry, one text has one id under all subjects.
    fn add(&mut self, subject: &str, text: &str, parse: impl FnOnce() -> Result<Parsed, String>) -> Arc<Registered> {
        if let Some(known) = self.find(|version| version.text == text && version.subject == subject) {
            return known;
        }
        let id = self.versions.len() as u32 + 1;
        let registered =
            self.find(|version| version.text == text).unwrap_or_else(|| Registered::new(Some(id), parse()));
        self.versions.push(Version {
            subject: subject.to_owned(),
            text: text.to_owned(),
            registered: registered.clone(),
        });
        registered
    }
}

impl Catalog for MemoryCatalog {
    fn result(&self, lookup: &Lookup) -> Option<LookupResult> {
        let mut state = self.0.lock();
        if state.is_down && !state.cached.contains(lookup) {
            return None;
        }
        state.cached.insert(lookup.clone());
        let found = match lookup {
            Lookup::Schema(schema_ref, _) => state.find(|version| version.is(*schema_ref)),
            Lookup::Latest(subject) | Lookup::Tags(subject) => state.find(|version| version.subject == **subject),
            Lookup::Under(schema_ref, subject) => {
                state.find(|version| version.is(*schema_ref) && version.subject == **subject)
            }
            Lookup::Copy { .. } => return Some(LookupResult::Unknown),
            // A test keeps nothing, so any key will do.
            Lookup::Dek(query) => {
                let version = if let DekVersion::Numbered(version) = query.version { version } else { 1 };
                let key = vec![0; tink::key_length(query.params.algorithm)];
                return Some(LookupResult::Key(Arc::new(Dek { version, key })));
            }
            Lookup::DataKey { .. } | Lookup::PersonKey { .. } | Lookup::Table(_) => return None,
            // Whether the real registry has it is for `weir check --online` to say.
            Lookup::Version(source, subject) | Lookup::Register { source, subject, .. } => {
                let annotations = state.annotations.clone();
                Some(state.add(subject, &source.text, || source.format.parse(&source.text, &annotations)))
            }
        };
        Some(found.map_or(LookupResult::Unknown, LookupResult::Found))
    }
}

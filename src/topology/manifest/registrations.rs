//! Notes which schemas a topology registers, so that `weir clean` can tell its subjects from others'.

use parking_lot::Mutex;
use tracing::debug;

use super::history::{self, Note, RegisteredSchema};
use crate::config::Config;
use crate::schema::{Catalog, Lookup, LookupResult};

pub struct Registrations {
    manifest_topic: String,
    /// The registrations that the manifest topic has no note of yet.
    pending: Mutex<Vec<Pending>>,
}

#[derive(Clone)]
struct Pending {
    lookup: Lookup,
    is_new_subject: bool,
}

impl Registrations {
    pub fn new(manifest_topic: String) -> Self {
        Self { manifest_topic, pending: Mutex::default() }
    }

    /// Passes `lookups` to `resolve`, but looks up a subject before anything is registered under it.
    /// Like `resolve`, it returns whether another try would know more.
    pub fn resolve(&self, catalog: &dyn Catalog, lookups: &[Lookup], resolve: impl Fn(&[Lookup]) -> bool) -> bool {
        for lookup in lookups {
            let Lookup::Register { source, subject, .. } = lookup else { continue };
            if catalog.result(lookup).is_some() || self.pending.lock().iter().any(|pending| pending.lookup == *lookup) {
                continue;
            }
            let before = [Lookup::Version(source.clone(), subject.clone()), Lookup::Latest(subject.clone())];
            resolve(&before);
            match before.map(|lookup| catalog.result(&lookup)) {
                [Some(LookupResult::Unknown), Some(latest)] => {
                    let is_new_subject = matches!(latest, LookupResult::Unknown);
                    self.pending.lock().push(Pending { lookup: lookup.clone(), is_new_subject });
                }
                [Some(_), Some(_)] => {}
                _ => return false,
            }
        }
        resolve(lookups)
    }

    /// Writes a note for each pending schema that the registry has accepted.
    pub fn write_notes(&self, config: &Config, catalog: &dyn Catalog) {
        let pending = self.pending.lock().clone();
        for Pending { lookup, is_new_subject } in pending {
            let Lookup::Register { subject, .. } = &lookup else { continue };
            let Some(LookupResult::Found(found)) = catalog.result(&lookup) else { continue };
            let Some(id) = found.name().map(Into::into) else {
                self.pending.lock().retain(|other| other.lookup != lookup);
                continue;
            };
            let note = Note::Schema(RegisteredSchema { subject: subject.to_string(), id, is_first: is_new_subject });
            match history::append(config, &self.manifest_topic, &note) {
                Ok(()) => self.pending.lock().retain(|other| other.lookup != lookup),
                Err(cause) => debug!("{cause:#}"),
            }
        }
    }
}

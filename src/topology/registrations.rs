//! Notes which schemas a topology registers, so that `weir clean` can tell its subjects from others'.

use parking_lot::Mutex;
use tracing::debug;

use super::Shared;
use super::history::{self, MadeSchema, Note};
use crate::schema::{Lookup, LookupResult};

pub struct Registrations {
    /// The topic of the notes.
    manifest: String,
    /// Those that are not noted yet, each with whether its subject was new.
    pending: Mutex<Vec<(Lookup, bool)>>,
}

impl Registrations {
    pub fn new(manifest: String) -> Self {
        Self { manifest, pending: Mutex::default() }
    }

    /// Like `Shared::ask`, but looks at a subject before anything is registered under it.
    pub fn ask(&self, shared: &Shared, questions: &[Lookup]) -> bool {
        let catalog = shared.catalog();
        for question in questions {
            let Lookup::Register { source, subject, .. } = question else { continue };
            if catalog.reply(question).is_some() || self.pending.lock().iter().any(|(known, _)| known == question) {
                continue;
            }
            let before = [Lookup::Version(source.clone(), subject.clone()), Lookup::Latest(subject.clone())];
            shared.ask(&before);
            match before.map(|question| catalog.reply(&question)) {
                [Some(LookupResult::Unknown), Some(latest)] => {
                    self.pending.lock().push((question.clone(), matches!(latest, LookupResult::Unknown)));
                }
                [Some(_), Some(_)] => {}
                _ => return false,
            }
        }
        shared.ask(questions)
    }

    /// Writes the notes of those that the registry has taken since.
    pub fn note(&self, shared: &Shared) {
        let pending = self.pending.lock().clone();
        for (question, is_first) in pending {
            let (Lookup::Register { subject, .. }, Some(LookupResult::Found(found))) =
                (&question, shared.catalog().reply(&question))
            else {
                continue;
            };
            let Some(id) = found.id else { continue };
            let note = Note::Schema(MadeSchema { subject: subject.to_string(), id, is_first });
            match history::append(&shared.config, &self.manifest, &note) {
                Ok(()) => self.pending.lock().retain(|(other, _)| *other != question),
                Err(cause) => debug!("{cause:#}"),
            }
        }
    }
}

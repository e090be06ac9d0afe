//! The registry's replies, bounded by the memory that they take.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use moka::policy::EvictionPolicy;

use super::stored::Stored;
use crate::schema::{Lookup, LookupResult, Registered};

/// What an entry counts for beside its schema, which also bounds their number.
const ENTRY_WEIGHT: usize = 1024;

/// A subject can be deleted for good and made again.
const VERSION_HOLDS: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Answer {
    pub reply: LookupResult,
    /// About the bytes that the schema takes, its references included.
    pub weight: usize,
    /// The schema is not under the subject that was asked for, so a linked context may yet claim its id.
    pub is_provisional: bool,
}

impl Answer {
    pub const UNKNOWN: Self = Self { reply: LookupResult::Unknown, weight: 0, is_provisional: false };

    pub fn found(registered: Arc<Registered>, weight: usize) -> Self {
        Self { reply: LookupResult::Found(registered), weight, is_provisional: false }
    }

    pub fn refused(reason: String) -> Self {
        Self { weight: reason.len(), reply: LookupResult::Refused(reason.into()), is_provisional: false }
    }
}

type Entries = moka::sync::Cache<Lookup, (Answer, Instant)>;

pub struct Cache {
    found: Entries,
    /// Kept apart, so that records with made-up ids cannot push real schemas out.
    missed: Entries,
    /// Schemas and their weights by digest, so that all who ask for one share it and its plans.
    parsed: moka::sync::Cache<[u8; 32], (Weak<Registered>, usize)>,
    /// The versions that schemas refer to, by qualified subject and number.
    pub versions: moka::future::Cache<(String, i32), Stored>,
}

impl Cache {
    pub fn new(capacity: u64) -> Self {
        let entries = |capacity: u64| {
            // One that is too heavy to be kept would be asked for again for each batch.
            let weigh = move |question: &_, entry: &_| {
                weigh(question, entry).min(u32::try_from(capacity / 2).unwrap_or(u32::MAX))
            };
            Entries::builder().max_capacity(capacity).weigher(weigh).eviction_policy(EvictionPolicy::lru()).build()
        };
        let parsed = moka::sync::Cache::new(capacity / ENTRY_WEIGHT as u64);
        let versions = moka::future::Cache::builder().max_capacity(capacity / 8).time_to_live(VERSION_HOLDS);
        let versions = versions.weigher(|_, stored: &Stored| (ENTRY_WEIGHT + stored.weight()) as u32).build();
        Self { found: entries(capacity), missed: entries(capacity / 8), parsed, versions }
    }

    /// The last answer, and when it came.
    pub fn get(&self, question: &Lookup) -> Option<(Answer, Instant)> {
        self.found.get(question).or_else(|| self.missed.get(question))
    }

    pub fn parsed(&self, digest: &[u8; 32]) -> Option<Answer> {
        let (registered, weight) = self.parsed.get(digest)?;
        Some(Answer::found(registered.upgrade()?, weight))
    }

    pub fn insert_parsed(&self, digest: [u8; 32], registered: &Arc<Registered>, weight: usize) {
        self.parsed.insert(digest, (Arc::downgrade(registered), weight));
    }

    pub fn insert(&self, question: Lookup, answer: Answer) {
        self.insert_at(question, answer, Instant::now());
    }

    pub fn insert_at(&self, question: Lookup, answer: Answer, since: Instant) {
        let is_found = matches!(answer.reply, LookupResult::Found(_));
        let (home, other) = if is_found { (&self.found, &self.missed) } else { (&self.missed, &self.found) };
        home.insert(question.clone(), (answer, since));
        other.invalidate(&question);
    }
}

fn weigh(question: &Lookup, (answer, _): &(Answer, Instant)) -> u32 {
    let asked = match question {
        Lookup::Schema(_, None) | Lookup::DataKey { .. } => 0,
        Lookup::Schema(_, Some(subject)) | Lookup::Under(_, subject) => subject.len(),
        Lookup::Latest(subject) | Lookup::Tags(subject) => subject.len(),
        Lookup::Version(source, subject) | Lookup::Register { source, subject, .. } => {
            source.text.len() + subject.len()
        }
    };
    u32::try_from(ENTRY_WEIGHT + asked + answer.weight).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::SchemaRef;

    #[test]
    fn heavy_schemas_push_out_the_oldest_and_unknown_ids_push_out_none() {
        let (cache, question) = (Cache::new(1 << 20), |id| Lookup::Schema(SchemaRef::Id(id), None));
        for id in 0..10 {
            cache.insert(question(id), Answer::found(Registered::new(Some(id), Err(String::new())), 300_000));
        }
        (10..5000).for_each(|id| cache.insert(question(id), Answer::UNKNOWN));
        cache.found.run_pending_tasks();
        assert_eq!(Vec::from_iter((0..10).filter(|id| cache.get(&question(*id)).is_some())), [7, 8, 9]);
    }
}

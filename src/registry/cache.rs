//! The entries of the registry's cache: the memory that they count for, and how long they serve.

use std::sync::Arc;
use std::time::Duration;

use crate::http::lookup_cache::{Bounds, Cacheable, Results};
use crate::schema::{Lookup, LookupResult, Registered};

/// The bytes that an entry counts for beside its schema. This also bounds the number of entries.
pub const ENTRY_WEIGHT: usize = 1024;

/// "No such schema" and a refusal serve this long, so that a stream of bad records is no stream of lookups.
const MISS_TTL: Duration = Duration::from_secs(2);

/// A subject's latest version and members are looked up again after this time, and serve meanwhile.
const SUBJECT_TTL: Duration = Duration::from_secs(60);

/// Tags stop serving after `SUBJECT_TTL`. They are looked up before that, so that a busy topic never waits for them.
const RENEW_TAGS_AFTER: Duration = Duration::from_secs(45);

/// A DEK is looked up again after this time, so that weir sees it expire or be deleted.
const DEK_TTL: Duration = Duration::from_secs(5 * 60);

/// A DEK serves this long during an outage.
const MAX_DEK_AGE: Duration = Duration::from_secs(60 * 60);

/// Creates a cache for about `capacity` bytes of schemas, and an eighth as many of misses.
pub fn new(capacity: u64) -> Results<Lookup, Entry> {
    let bounds = |capacity| Bounds { capacity, time_to_live: None };
    Results::new(bounds(capacity), bounds(capacity / 8))
}

/// The result of a lookup, with what the cache needs to know about it.
#[derive(Clone)]
pub struct Entry {
    pub result: LookupResult,
    /// An estimate of the bytes that the schema takes, its references included.
    pub weight: usize,
    /// True if the schema is not under the subject of the lookup, so that a linked context may yet claim its id.
    pub is_provisional: bool,
}

impl Entry {
    pub const UNKNOWN: Self = Self { result: LookupResult::Unknown, weight: 0, is_provisional: false };

    pub fn found(registered: Arc<Registered>, weight: usize) -> Self {
        Self { result: LookupResult::Found(registered), weight, is_provisional: false }
    }

    pub fn refused(reason: String) -> Self {
        Self { weight: reason.len(), result: LookupResult::Refused(reason.into()), is_provisional: false }
    }

    pub fn has_rules(&self) -> bool {
        matches!(&self.result, LookupResult::Found(registered) if registered.rules.is_some())
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self.result, LookupResult::Unknown)
    }
}

impl Cacheable<Lookup> for Entry {
    fn is_found(&self) -> bool {
        matches!(self.result, LookupResult::Found(_) | LookupResult::Key(_))
    }

    fn weight(&self, lookup: &Lookup) -> usize {
        let key_size = match lookup {
            Lookup::Schema(_, None) | Lookup::DataKey { .. } | Lookup::PersonKey { .. } | Lookup::Table(_) => 0,
            Lookup::Schema(_, Some(subject)) | Lookup::Under(_, subject) | Lookup::Copy { to: subject, .. } => {
                subject.len()
            }
            Lookup::Latest(subject) | Lookup::Tags(subject) => subject.len(),
            Lookup::Dek(query) => query.subject.len(),
            Lookup::Version(source, subject) | Lookup::Register { source, subject, .. } => {
                source.text.len() + subject.len()
            }
        };
        ENTRY_WEIGHT + key_size + self.weight
    }
}

/// The ages at which a cached result is looked up again, and at which it stops serving.
pub struct Lifetime {
    pub fresh: Duration,
    pub usable: Duration,
}

impl Lifetime {
    /// Returns the lifetime of an entry, or `None` if its result cannot change.
    #[inline]
    pub fn of(lookup: &Lookup, entry: &Entry) -> Option<Self> {
        let of_subject = Self { fresh: SUBJECT_TTL, usable: Duration::MAX };
        match (lookup, &entry.result) {
            (Lookup::Tags(_), _) => Some(Self { fresh: RENEW_TAGS_AFTER, usable: SUBJECT_TTL }),
            (Lookup::Latest(_) | Lookup::Under(..), LookupResult::Found(_)) => Some(of_subject),
            (_, LookupResult::Found(_)) => entry.is_provisional.then_some(of_subject),
            (_, LookupResult::Key(_)) => Some(Self { fresh: DEK_TTL, usable: MAX_DEK_AGE }),
            // An old "unknown" must not make a record bad: the schema may have been registered since.
            (_, LookupResult::Unknown | LookupResult::Refused(_)) => Some(Self { fresh: MISS_TTL, usable: MISS_TTL }),
        }
    }
}

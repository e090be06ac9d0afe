//! Where steps meet the task that keeps a key topic: the keys so far, and the people who need one.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::person_table::{KeyId, Person, PersonKey, PersonTable};

/// How long the keys may be used after weir last knew that it had read the whole key topic. No weir uses a key for
/// longer than this after its erasure.
pub const MAX_STALENESS: Duration = Duration::from_secs(3);

/// The most people who wait for a key. Records of any others ask again.
const MAX_WANTED: usize = 65_536;

/// How long a request waits for keys, before its client must retry. A client that will not retry waits longer.
const WAIT: Duration = Duration::from_secs(2);
const PERSISTENT_WAIT: Duration = Duration::from_secs(60);

/// The data keys of the people under one `[keys.NAME]`.
pub struct PersonKeys {
    pub table: RwLock<PersonTable>,
    /// Whether there is no key topic, so that keys are made on the spot and last as long as the process.
    pub is_local: bool,
    /// It is cancelled when a record first needs the key topic, which is not read before.
    pub first_need: CancellationToken,
    wanted: Mutex<HashSet<Person>>,
    has_wanted: Notify,
    /// The id of a key that a ciphertext names and that the key topic lacks, until that is logged.
    pub missing: Mutex<Option<KeyId>>,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct Progress {
    current_as_of: Option<Instant>,
    /// Whether the last attempt to read or to write the key topic has failed.
    cannot_read: bool,
    cannot_write: bool,
    /// How many times the people who waited have got their keys.
    writes: u64,
}

impl Progress {
    fn is_current(&self) -> bool {
        self.current_as_of.is_some_and(|at| at.elapsed() < MAX_STALENESS)
    }
}

impl PersonKeys {
    pub fn new(is_local: bool) -> Self {
        Self {
            table: RwLock::default(),
            is_local,
            first_need: CancellationToken::new(),
            wanted: Mutex::default(),
            has_wanted: Notify::new(),
            missing: Mutex::default(),
            progress: watch::Sender::default(),
        }
    }

    /// Returns the keys, unless one of them may have been erased unseen.
    #[inline]
    pub fn current(&self) -> Option<RwLockReadGuard<'_, PersonTable>> {
        let table = self.table.read();
        (self.is_local || self.progress.borrow().is_current()).then_some(table)
    }

    /// Has keys made for these people. Local keys are there when it returns.
    pub fn request(&self, people: impl Iterator<Item = Person>) {
        if self.is_local {
            let mut table = self.table.write();
            for person in people {
                if let (None, Ok(key)) = (table.current(person), PersonKey::generate(person)) {
                    table.insert(key);
                }
            }
            return;
        }
        let mut wanted = self.wanted.lock();
        let free = MAX_WANTED - wanted.len();
        wanted.extend(people.take(free));
        self.has_wanted.notify_one();
    }

    /// Waits a short while for the key with this id, or else for the people who were requested. Returns true if a retry
    /// gets further.
    pub async fn resolve(&self, id: Option<&KeyId>, persistent: bool) -> bool {
        self.first_need.cancel();
        let asked_at = Instant::now();
        let mut progress = self.progress.subscribe();
        let writes = progress.borrow().writes;
        let has_failed = |progress: &Progress| progress.cannot_read || id.is_none() && progress.cannot_write;
        let wait = async {
            loop {
                let is_known = id.is_some_and(|id| self.table.read().get(id).is_some());
                let is_idle = self.wanted.lock().is_empty();
                {
                    let progress = progress.borrow_and_update();
                    let is_served = id.is_none() && (is_idle || progress.writes > writes);
                    if progress.is_current() && (is_known || is_served) {
                        return true;
                    }
                    // A key is stored before any record that needs it, so a later read of the key topic has it.
                    if id.is_some() && progress.current_as_of > Some(asked_at) {
                        *self.missing.lock() = id.copied();
                        return false;
                    }
                    if has_failed(&progress) && !persistent {
                        return false;
                    }
                }
                progress.changed().await.ok();
            }
        };
        tokio::time::timeout(if persistent { PERSISTENT_WAIT } else { WAIT }, wait).await.unwrap_or(false)
    }
}

/// The side of the task that keeps the key topic.
impl PersonKeys {
    /// Waits until some people want a key, and returns up to `most` of them. They stay wanted until [`Self::note_written`].
    pub async fn wanted(&self, most: usize) -> Vec<Person> {
        loop {
            let wanted = Vec::from_iter(self.wanted.lock().iter().copied().take(most));
            if !wanted.is_empty() {
                return wanted;
            }
            self.has_wanted.notified().await;
        }
    }

    pub fn has_wanted(&self) -> bool {
        !self.wanted.lock().is_empty()
    }

    /// Waits until the table is current and meets a condition.
    pub async fn until_current(&self, condition: impl Fn(&PersonTable) -> bool) {
        let mut progress = self.progress.subscribe();
        while !self.current().is_some_and(|table| condition(&table)) {
            progress.changed().await.ok();
        }
    }

    /// Empties the table, which is then not current.
    pub fn clear(&self) {
        self.progress.send_modify(|progress| progress.current_as_of = None);
        *self.table.write() = PersonTable::default();
    }

    pub fn note_read(&self, current_as_of: Option<Instant>) {
        self.progress.send_modify(|progress| {
            progress.current_as_of = current_as_of.or(progress.current_as_of);
            progress.cannot_read = false;
        });
    }

    pub fn note_failed_read(&self) {
        self.progress.send_modify(|progress| progress.cannot_read = true);
    }

    /// Notes that these people have their keys in the table.
    pub fn note_written(&self, people: &[Person]) {
        let mut wanted = self.wanted.lock();
        for person in people {
            wanted.remove(person);
        }
        drop(wanted);
        self.progress.send_modify(|progress| {
            progress.writes += 1;
            progress.cannot_write = false;
        });
    }

    pub fn note_failed_write(&self) {
        self.progress.send_modify(|progress| progress.cannot_write = true);
    }
}

//! The data keys of people in memory, by their ids and by their people.

use hashbrown::HashTable;
use sha2::{Digest, Sha256};

use super::key_bytes::KeyBytes;

/// The random name of a person's key, which each of its ciphertexts carries.
pub type KeyId = [u8; 16];

/// A value of `per`, as the first half of its SHA-256.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Person(pub [u8; 16]);

impl Person {
    #[inline]
    pub fn named(name: &str) -> Self {
        let digest = Sha256::digest(name);
        Self(std::array::from_fn(|index| digest[index]))
    }
}

#[derive(Clone, Copy)]
pub struct PersonKey {
    pub id: KeyId,
    pub person: Person,
    pub key: KeyBytes,
}

impl PersonKey {
    pub fn generate(person: Person) -> Result<Self, getrandom::Error> {
        let mut new = Self { id: KeyId::default(), person, key: KeyBytes([0; 32]) };
        getrandom::fill(&mut new.id)?;
        getrandom::fill(&mut new.key.0)?;
        Ok(new)
    }

    /// Returns the entry of an erased key, which has zeros for all but its id.
    fn erased(id: KeyId) -> Self {
        Self { id, person: Person([0; 16]), key: KeyBytes([0; 32]) }
    }

    pub fn is_erased(&self) -> bool {
        self.key.0 == [0; 32]
    }
}

#[derive(Default)]
pub struct PersonTable {
    entries: Vec<PersonKey>,
    /// The index of each entry.
    by_id: HashTable<u32>,
    /// The index of the entry that each person's new values are encrypted with.
    by_person: HashTable<u32>,
    erased: usize,
    hasher: ahash::RandomState,
}

#[inline]
fn hash(hasher: &ahash::RandomState, bytes: &[u8; 16]) -> u64 {
    hasher.hash_one(u128::from_ne_bytes(*bytes))
}

impl PersonTable {
    /// Returns the key with this id, which may be an erased one.
    #[inline]
    pub fn get(&self, id: &KeyId) -> Option<&PersonKey> {
        self.index_of(id).map(|index| &self.entries[index])
    }

    #[inline]
    fn index_of(&self, id: &KeyId) -> Option<usize> {
        let found = self.by_id.find(hash(&self.hasher, id), |index| self.entries[*index as usize].id == *id);
        found.map(|index| *index as usize)
    }

    /// Returns the key to encrypt a person's values with.
    #[inline]
    pub fn current(&self, person: Person) -> Option<&PersonKey> {
        let is_own = |index: &u32| self.entries[*index as usize].person == person;
        self.by_person.find(hash(&self.hasher, &person.0), is_own).map(|index| &self.entries[*index as usize])
    }

    /// Returns [`Self::current`] for many people. Each step is a short loop of its own, so that its cache misses overlap.
    pub fn current_of_all(&self, people: &[Option<Person>]) -> Vec<Option<PersonKey>> {
        let hashes = Vec::from_iter(people.iter().map(|person| person.map(|it| hash(&self.hasher, &it.0))));
        let likely = Vec::from_iter(hashes.into_iter().map(|hash| self.by_person.iter_hash(hash?).next()));
        let indexes = Vec::from_iter(likely.into_iter().map(|index| index.copied()));
        let mut keys = Vec::from_iter(indexes.into_iter().map(|index| Some(self.entries[index? as usize])));
        for (key, person) in keys.iter_mut().zip(people) {
            if key.is_some_and(|key| Some(key.person) != *person) {
                *key = person.and_then(|person| self.current(person).copied());
            }
        }
        keys
    }

    /// Returns the ids of all a person's keys. Two weirs that meet a person at the same moment each make one.
    pub fn ids_of(&self, person: Person) -> Vec<KeyId> {
        self.entries.iter().filter(|entry| entry.person == person).map(|entry| entry.id).collect()
    }

    /// Adds a key, unless its id is known. So an erased key stays erased, and all weirs encrypt with a person's first.
    pub fn insert(&mut self, key: PersonKey) {
        if self.index_of(&key.id).is_some() {
            return;
        }
        let is_first = !key.is_erased() && self.current(key.person).is_none();
        let Self { entries, by_id, by_person, hasher, .. } = self;
        if entries.len() == entries.capacity() {
            // Doubling would leave up to half of the memory unused.
            entries.reserve_exact(entries.len() / 8 + 1024);
        }
        let index = entries.len() as u32;
        entries.push(key);
        by_id.insert_unique(hash(hasher, &key.id), index, |index| hash(hasher, &entries[*index as usize].id));
        if is_first {
            let rehash = |index: &u32| hash(hasher, &entries[*index as usize].person.0);
            by_person.insert_unique(hash(hasher, &key.person.0), index, rehash);
        }
    }

    /// Overwrites a key, and remembers that it was erased.
    pub fn erase(&mut self, id: KeyId) {
        match self.index_of(&id) {
            Some(index) if self.entries[index].is_erased() => return,
            Some(index) => {
                let hash = hash(&self.hasher, &self.entries[index].person.0);
                if let Ok(entry) = self.by_person.find_entry(hash, |own| *own as usize == index) {
                    entry.remove();
                }
                self.entries[index] = PersonKey::erased(id);
            }
            None => self.insert(PersonKey::erased(id)),
        }
        self.erased += 1;
    }

    /// Returns how many keys can be used, and how many are erased.
    pub fn counts(&self) -> (usize, usize) {
        (self.entries.len() - self.erased, self.erased)
    }

    pub fn memory_size(&self) -> usize {
        self.entries.capacity() * size_of::<PersonKey>()
            + self.by_id.allocation_size()
            + self.by_person.allocation_size()
    }
}

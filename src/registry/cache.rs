//! The registry's replies, bounded by the schema text behind them.

use std::time::Instant;

use moka::policy::EvictionPolicy;

use crate::schema::{Question, Reply};

/// In bytes of text.
pub const CAPACITY: u64 = 64 << 20;

/// What an entry counts for beside its text, which also bounds their number.
const ENTRY_WEIGHT: usize = 1024;

#[derive(Clone)]
pub struct Answer {
    pub reply: Reply,
    /// The bytes of text that the schema was parsed from, its references included.
    pub weight: usize,
}

impl Answer {
    pub const UNKNOWN: Self = Self { reply: Reply::Unknown, weight: 0 };

    pub fn refused(reason: String) -> Self {
        Self { weight: reason.len(), reply: Reply::Refused(reason.into()) }
    }
}

type Entries = moka::sync::Cache<Question, (Answer, Instant)>;

pub struct Cache {
    found: Entries,
    /// Kept apart, so that records with made-up ids cannot push real schemas out.
    missed: Entries,
}

impl Cache {
    pub fn new(capacity: u64) -> Self {
        let entries = |capacity| {
            Entries::builder().max_capacity(capacity).weigher(weigh).eviction_policy(EvictionPolicy::lru()).build()
        };
        Self { found: entries(capacity), missed: entries(capacity / 2) }
    }

    /// The last answer, and when it came.
    pub fn get(&self, question: &Question) -> Option<(Answer, Instant)> {
        self.found.get(question).or_else(|| self.missed.get(question))
    }

    pub fn found(&self, question: &Question) -> Option<Answer> {
        self.found.get(question).map(|(answer, _)| answer)
    }

    pub fn insert(&self, question: Question, answer: Answer) {
        let is_found = matches!(answer.reply, Reply::Found(_));
        let (home, other) = if is_found { (&self.found, &self.missed) } else { (&self.missed, &self.found) };
        home.insert(question.clone(), (answer, Instant::now()));
        other.invalidate(&question);
    }
}

fn weigh(question: &Question, (answer, _): &(Answer, Instant)) -> u32 {
    let asked = match question {
        Question::Schema(_) | Question::DataKey { .. } => 0,
        Question::Latest(subject) | Question::Under(_, subject) => subject.len(),
        Question::Lookup(source, subject) | Question::Register { source, subject, .. } => {
            source.text.len() + subject.len()
        }
    };
    u32::try_from(ENTRY_WEIGHT + asked + answer.weight).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::{Registered, SchemaRef};

    #[test]
    fn heavy_schemas_push_out_the_oldest_and_unknown_ids_push_out_none() {
        let (cache, question) = (Cache::new(1 << 20), |id| Question::Schema(SchemaRef::Id(id)));
        for id in 0..10 {
            let reply = Reply::Found(Registered::new(Some(id), Err(String::new())));
            cache.insert(question(id), Answer { reply, weight: 300_000 });
        }
        (10..5000).for_each(|id| cache.insert(question(id), Answer::UNKNOWN));
        cache.found.run_pending_tasks();
        assert_eq!(Vec::from_iter((0..10).filter(|id| cache.found(&question(*id)).is_some())), [7, 8, 9]);
    }
}

//! The lists of topics and partitions that Produce and Fetch have in common.

use std::collections::HashSet;

use crate::wire::primitives::{Malformed, Result, TopicRef};

/// Partitions under their topic, in the order of the message.
pub type ByTopic<T> = Vec<(TopicRef, Vec<T>)>;

/// Fails if a request names a partition twice. A broker serves one of the two entries, and its response does not say
/// which.
pub fn reject_duplicate_partitions<T>(topics: &ByTopic<T>, index: impl Fn(&T) -> i32) -> Result<()> {
    if topics.iter().map(|(_, partitions)| partitions.len()).sum::<usize>() > 1 {
        let mut seen = HashSet::new();
        for (topic, partitions) in topics {
            if !partitions.iter().all(|partition| seen.insert((topic, index(partition)))) {
                return Err(Malformed::Invalid("it names one partition twice"));
            }
        }
    }
    Ok(())
}

//! Tells the batches of aborted transactions, by the rule that Java's consumer follows.

use std::collections::HashSet;

use super::batch::Batch;
use super::fetch::AbortedTransaction;

pub struct Aborted {
    /// With the earliest last.
    upcoming: Vec<AbortedTransaction>,
    producers: HashSet<i64>,
}

impl Aborted {
    pub fn new(transactions: &[AbortedTransaction]) -> Self {
        let mut upcoming = transactions.to_vec();
        upcoming.sort_unstable_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        Self { upcoming, producers: HashSet::new() }
    }

    /// Must see every batch, in order.
    pub fn covers(&mut self, batch: &Batch) -> bool {
        while let Some(begun) =
            self.upcoming.pop_if(|transaction| transaction.first_offset <= batch.header.last_offset())
        {
            self.producers.insert(begun.producer_id);
        }
        let producer = batch.header.producer.id;
        if batch.is_abort_marker() {
            self.producers.remove(&producer);
        }
        batch.header.is_transactional() && self.producers.contains(&producer)
    }
}

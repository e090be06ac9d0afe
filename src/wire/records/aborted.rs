//! Finds the batches of aborted transactions, by the rule that Java's consumer follows.

use std::collections::HashSet;

use super::batch::Batch;

/// An entry of a Fetch response's `AbortedTransactions`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AbortedTransaction {
    pub producer_id: i64,
    pub first_offset: i64,
}

/// Tracks which producers are inside an aborted transaction while a partition's batches are read.
pub struct AbortedTransactions {
    /// The aborted transactions that have not begun yet, with the earliest last.
    upcoming: Vec<AbortedTransaction>,
    producers: HashSet<i64>,
}

impl AbortedTransactions {
    pub fn new(transactions: &[AbortedTransaction]) -> Self {
        let mut upcoming = transactions.to_vec();
        upcoming.sort_unstable_by_key(|transaction| std::cmp::Reverse(transaction.first_offset));
        Self { upcoming, producers: HashSet::new() }
    }

    /// Returns whether `batch` belongs to an aborted transaction. It must be called for every batch, in order.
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

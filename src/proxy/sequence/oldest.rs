//! Finds a client's oldest batch in flight by turning batches away.
//!
//! The first to arrive need not be the oldest: Java and franz-go both send later ones first. But
//! every client retries its oldest first. So a batch that keeps coming back, with nothing older
//! between, is the oldest, and whatever lay before it has been given up.

use super::precedes;

/// The limit on remembered batches, which is more than any client has in flight.
const MAX_MARKS: usize = 16;

/// How often a batch must come to count as the oldest. Arrivals on different connections weigh less: they
/// may be copies left in dead ones, and franz-go sends later batches first on each new one.
#[derive(Clone, Copy)]
pub struct Proof {
    on_connection: u8,
    in_all: u8,
}

/// The proof that is needed where nothing older is expected.
pub const UNCONTESTED: Proof = Proof { on_connection: 2, in_all: 6 };

/// The proof that is needed to overtake a batch that the client was told to send again.
pub const CONTESTED: Proof = Proof { on_connection: 4, in_all: 32 };

/// The proof that is needed to split a batch where those before it are not known.
pub const BEFORE_SPLIT: Proof = Proof { on_connection: 2, ..CONTESTED };

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OldestBatchDetector(Vec<Mark>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Mark {
    sequence: i32,
    connection: u64,
    on_connection: u8,
    in_all: u8,
}

impl OldestBatchDetector {
    /// Notes an arrival that is in order.
    pub fn clear_from(&mut self, sequence: i32) {
        self.0.retain(|mark| precedes(mark.sequence, sequence));
    }

    pub fn has_older_than(&self, sequence: i32) -> bool {
        self.0.iter().any(|mark| precedes(mark.sequence, sequence))
    }

    /// Returns whether this connection has brought an older batch that was turned away.
    pub fn is_behind_another(&self, sequence: i32, connection: u64) -> bool {
        self.0.iter().any(|mark| mark.connection == connection && precedes(mark.sequence, sequence))
    }

    /// Notes an arrival that is out of order, and returns whether it has now proved to be the oldest.
    pub fn is_oldest(&mut self, sequence: i32, connection: u64, proof: Proof) -> bool {
        let proof = if self.has_older_than(sequence) { CONTESTED } else { proof };
        let mut mark = Mark { sequence, connection, on_connection: 1, in_all: 1 };
        if let Some(before) = self.0.iter().find(|before| before.sequence == sequence) {
            mark.in_all += before.in_all;
            mark.on_connection += if before.connection == connection { before.on_connection } else { 0 };
        }
        if mark.on_connection >= proof.on_connection || mark.in_all >= proof.in_all {
            self.0.clear();
            return true;
        }
        self.add(mark);
        false
    }

    /// Notes an arrival that holds back later batches, but proves nothing itself.
    pub fn note(&mut self, sequence: i32, connection: u64) {
        self.add(Mark { sequence, connection, on_connection: 0, in_all: 0 });
    }

    fn add(&mut self, mark: Mark) {
        self.clear_from(mark.sequence);
        if self.0.len() == MAX_MARKS {
            self.0.pop();
        }
        self.0.push(mark);
    }
}

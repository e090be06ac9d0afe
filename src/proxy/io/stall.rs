//! Closes connections whose peer stops, or slows to a trickle, in the middle of a frame.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::budget::Memory;
use crate::proxy::close::{CloseReason, Peer, Result};

/// While others wait for memory, a client in mid-frame must move this much in this time.
const PACE_WHEN_SHORT: usize = 1 << 20;
const STALL_WHEN_SHORT: Duration = Duration::from_secs(5);

/// The time limit on each single read and write.
#[derive(Clone)]
pub struct StallTimeout {
    pub peer: Peer,
    pub memory: Arc<Memory>,
    pub timeout: Duration,
}

impl StallTimeout {
    fn is_under_pressure(&self) -> bool {
        self.peer == Peer::Client && self.memory.is_short()
    }

    /// Checks the result of a read or write, for which 0 bytes means that the peer has closed.
    pub fn check(&self, result: io::Result<usize>) -> Result<usize> {
        match result {
            Ok(0) => Err(CloseReason::PeerClosed(self.peer)),
            result => result.map_err(|error| CloseReason::from_io(self.peer, &error)),
        }
    }

    /// Runs one read or write within the time limit, and returns how many bytes it moved.
    pub async fn transfer(&self, transfer: impl Future<Output = io::Result<usize>>) -> Result<usize> {
        let mut transfer = pin!(transfer);
        let mut left = self.timeout;
        // Most transfers need no waiting, and so no timer.
        if let Poll::Ready(result) = poll_fn(|context| Poll::Ready(transfer.as_mut().poll(context))).await {
            return self.check(result);
        }
        loop {
            let step = left.min(STALL_WHEN_SHORT);
            if let Ok(result) = tokio::time::timeout(step, &mut transfer).await {
                return self.check(result);
            }
            left -= step;
            if left.is_zero() || self.is_under_pressure() {
                return Err(CloseReason::Stalled(self.peer));
            }
        }
    }
}

/// Keeps a client that sends or reads a byte now and then from holding memory for ever.
#[derive(Default)]
pub struct Pace {
    since: Option<Instant>,
    moved: usize,
}

impl Pace {
    /// Counts a transfer that has left its frame unfinished.
    pub fn note(&mut self, bytes: usize, stall_timeout: &StallTimeout) -> Result {
        self.moved += bytes;
        if self.moved >= PACE_WHEN_SHORT {
            *self = Self::default();
        }
        let is_slow = self.since.get_or_insert_with(Instant::now).elapsed() >= STALL_WHEN_SHORT;
        if is_slow && stall_timeout.is_under_pressure() {
            Err(CloseReason::Stalled(stall_timeout.peer))
        } else {
            Ok(())
        }
    }
}

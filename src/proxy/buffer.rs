//! A socket's read buffer. It has memory only while there is something to read, so an idle connection costs none.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::task::Poll;

use bytes::BytesMut;

use super::budget::Lease;
use crate::kafka::link::Link;

const READ_AHEAD: usize = 256 * 1024;

/// What a socket may buffer outside the budgets, so that streamed traffic never waits for memory.
pub const UNBUDGETED: usize = 16 * 1024;

/// Enough for the head of a frame or a partition, so that what follows it can be spliced.
const SIP: usize = 1024;

thread_local! {
    /// An empty buffer of `READ_AHEAD`. The allocator takes its slowest path for one of that size.
    static SPARE: Cell<BytesMut> = Cell::default();
}

pub struct Buffer {
    pub bytes: BytesMut,
    lease: Lease,
    /// Whether to read little, because the bytes before were spliced and the next may be too.
    pub sips: bool,
}

impl Buffer {
    pub fn new(lease: Lease) -> Self {
        Self { bytes: BytesMut::new(), lease, sips: false }
    }

    pub async fn read(&mut self, link: &Link) -> io::Result<usize> {
        poll_fn(|context| {
            let poll = match link.poll_readable(context) {
                Poll::Ready(Ok(())) => {
                    let room = self.make_room();
                    link.poll_read(context, &mut self.bytes, if self.sips { SIP } else { room })
                }
                other => other.map_ok(|()| 0),
            };
            match poll {
                Poll::Pending if self.bytes.is_empty() => self.free(),
                Poll::Ready(Ok(SIP)) => self.sips = false,
                _ => {}
            }
            poll
        })
        .await
    }

    fn make_room(&mut self) -> usize {
        if self.bytes.capacity() - self.bytes.len() < UNBUDGETED / 4 {
            let is_budgeted = self.lease.bytes() > 0 || self.lease.try_read_ahead(READ_AHEAD);
            if is_budgeted && self.bytes.capacity() == 0 {
                self.bytes = SPARE.take();
            }
            let room = if is_budgeted { READ_AHEAD } else { UNBUDGETED };
            self.bytes.reserve(room.saturating_sub(self.bytes.len()).max(UNBUDGETED));
        }
        self.bytes.capacity() - self.bytes.len()
    }

    /// Forgets its bytes too.
    pub fn free(&mut self) {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.clear();
        // Reclaiming fails while a frame that was cut from it lives.
        if bytes.try_reclaim(READ_AHEAD) && bytes.capacity() == READ_AHEAD {
            SPARE.set(bytes);
        }
        self.lease.release();
    }
}

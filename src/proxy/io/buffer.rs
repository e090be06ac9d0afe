//! A socket's read buffer. It has memory only while there is something to read, so an idle connection costs none.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::task::Poll;

use bytes::BytesMut;

use super::budget::Reservation;
use super::stream::ByteStream;

const READ_AHEAD: usize = 256 * 1024;

/// What a socket may buffer outside the budgets, so that streamed traffic never waits for memory.
pub const UNBUDGETED: usize = 16 * 1024;

/// Enough for the head of a frame or a partition, so that what follows it can be spliced.
const SMALL_READ: usize = 1024;

thread_local! {
    /// An empty buffer of `READ_AHEAD`. The allocator takes its slowest path for one of that size.
    static SPARE: Cell<BytesMut> = Cell::default();
}

pub struct Buffer {
    pub bytes: BytesMut,
    reservation: Reservation,
    /// Whether to read little, because the bytes before were spliced and the next may be too.
    pub small_reads: bool,
}

impl Buffer {
    pub fn new(reservation: Reservation) -> Self {
        Self { bytes: BytesMut::new(), reservation, small_reads: false }
    }

    pub async fn read(&mut self, stream: &ByteStream) -> io::Result<usize> {
        poll_fn(|context| {
            let poll = match stream.poll_readable(context) {
                Poll::Ready(Ok(())) => {
                    let space = self.reserve_space();
                    stream.poll_read(context, &mut self.bytes, if self.small_reads { SMALL_READ } else { space })
                }
                other => other.map_ok(|()| 0),
            };
            match poll {
                Poll::Pending if self.bytes.is_empty() => self.free(),
                Poll::Ready(Ok(SMALL_READ)) => self.small_reads = false,
                _ => {}
            }
            poll
        })
        .await
    }

    fn reserve_space(&mut self) -> usize {
        if self.bytes.capacity() - self.bytes.len() < UNBUDGETED / 4 {
            let is_budgeted = self.reservation.bytes() > 0 || self.reservation.try_read_ahead(READ_AHEAD);
            if is_budgeted && self.bytes.capacity() == 0 {
                self.bytes = SPARE.take();
            }
            let space = if is_budgeted { READ_AHEAD } else { UNBUDGETED };
            self.bytes.reserve(space.saturating_sub(self.bytes.len()).max(UNBUDGETED));
        }
        self.bytes.capacity() - self.bytes.len()
    }

    /// Frees the buffer's memory, and discards the bytes in it.
    pub fn free(&mut self) {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.clear();
        // Reclaiming fails while a frame that was cut from it lives.
        if bytes.try_reclaim(READ_AHEAD) && bytes.capacity() == READ_AHEAD {
            SPARE.set(bytes);
        }
        self.reservation.release();
    }
}

//! The reading side and the writing side of a byte stream, in terms of Kafka's frames.

use std::io::IoSlice;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use prometheus::IntCounter;

use super::budget::{Budget, Memory, Reservation};
use super::buffer::{Buffer, UNBUDGETED};
use super::cork::Cork;
use super::stall::{Pace, StallTimeout};
use super::stream::ByteStream;
use crate::kafka::BROKER_WANTS_TLS;
use crate::limits::Limits;
use crate::proxy::close::{CloseReason, Peer, Result};
use crate::wire::writer::Frame;

/// The size of the length before each frame.
pub const LENGTH_PREFIX: usize = 4;

/// Fewer bytes than this are cheaper to copy than to splice.
#[cfg(target_os = "linux")]
const WORTH_SPLICING: usize = 32 * 1024;

/// A whole frame, without its length, and the memory that is reserved for it.
pub struct BufferedFrame {
    pub bytes: Bytes,
    pub reservation: Reservation,
}

/// What a frame is buffered for, which decides how much memory is reserved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Read,
    /// Memory is reserved for a rewritten copy too.
    Rewrite,
}

pub struct FrameReader {
    stream: Arc<ByteStream>,
    buffer: Buffer,
    budget: Arc<Budget>,
    stall_timeout: StallTimeout,
    max_length: usize,
    received: IntCounter,
    pub last_read: Instant,
}

pub struct FrameWriter {
    stream: Arc<ByteStream>,
    stall_timeout: StallTimeout,
    pub cork: Arc<Cork>,
    /// Whether the next frame has arrived already, so that this one can be corked.
    pub has_more: bool,
    /// When the last write began.
    pub last_write: Instant,
}

/// Splits a stream to `peer` into its two sides. `received` counts the bytes that are read.
pub fn split(
    stream: Arc<ByteStream>,
    peer: Peer,
    memory: &Arc<Memory>,
    limits: &Limits,
    received: IntCounter,
) -> (FrameReader, FrameWriter) {
    let now = Instant::now();
    let stall_timeout = StallTimeout { peer, memory: memory.clone(), timeout: limits.stall_timeout };
    let (budget, max_length) = match peer {
        Peer::Client => (memory.requests.clone(), limits.max_request),
        Peer::Broker => (memory.responses.clone(), limits.max_response),
    };
    let buffer = Buffer::new(budget.empty_reservation());
    let cork = Cork::new(stream.clone());
    let writer = FrameWriter {
        stream: stream.clone(),
        stall_timeout: stall_timeout.clone(),
        cork,
        has_more: false,
        last_write: now,
    };
    let reader = FrameReader { stream, buffer, budget, stall_timeout, max_length, received, last_read: now };
    (reader, writer)
}

impl FrameReader {
    fn count_read(&mut self, read: usize) {
        self.received.inc_by(read as u64);
        self.last_read = Instant::now();
    }

    /// Waits, for however long it takes, until a frame begins. It is safe to cancel.
    pub async fn idle(&mut self) -> Result {
        if self.buffer.bytes.is_empty() {
            let read = self.stall_timeout.check(self.buffer.read(&self.stream).await)?;
            self.count_read(read);
        }
        Ok(())
    }

    /// Reads more of a frame that has begun.
    pub async fn fill(&mut self) -> Result {
        let read = self.stall_timeout.transfer(self.buffer.read(&self.stream)).await?;
        self.count_read(read);
        Ok(())
    }

    pub fn buffered(&self) -> &[u8] {
        &self.buffer.bytes
    }

    /// Returns whether more has arrived than the frame that [`Self::peek`] saw.
    pub fn has_more_than(&self, length: usize) -> bool {
        self.buffer.bytes.len() > LENGTH_PREFIX + length
    }

    /// Returns the length of the next frame and its first `head` bytes. Nothing is consumed.
    pub async fn peek(&mut self, head: usize) -> Result<(usize, &[u8])> {
        while self.buffer.bytes.len() < LENGTH_PREFIX {
            self.fill().await?;
        }
        let length = self.checked_length(head)?;
        while self.buffer.bytes.len() < LENGTH_PREFIX + head {
            self.fill().await?;
        }
        Ok((length, &self.buffer.bytes[LENGTH_PREFIX..LENGTH_PREFIX + head]))
    }

    fn checked_length(&self, min_length: usize) -> Result<usize> {
        let peer = self.stall_timeout.peer;
        let length = (&self.buffer.bytes[..]).get_i32();
        let cause = match (&self.buffer.bytes[..LENGTH_PREFIX], peer) {
            ([0x15 | 0x16, 3, ..], Peer::Client) => {
                let cause = "it looks like TLS, but this port is plaintext; check the client's security.protocol";
                return Err(CloseReason::Tls(peer, format!("the client's first bytes do not fit: {cause}")));
            }
            ([0x15 | 0x16, 3, ..], Peer::Broker) => {
                return Err(CloseReason::Tls(peer, format!("the broker cannot be used: {BROKER_WANTS_TLS}")));
            }
            (b"GET " | b"POST" | b"PUT " | b"HEAD" | b"DELE" | b"OPTI" | b"CONN" | b"PATC" | b"PRI " | b"HTTP", _) => {
                "it looks like HTTP, but this port is for Kafka; metrics and health checks are on the admin address"
                    .to_owned()
            }
            _ if length < min_length as i32 => format!("its length, {length}, is too short for a header"),
            _ if peer == Peer::Client && length as usize > self.max_length => {
                return Err(self.too_large(length as usize));
            }
            _ => return Ok(length as usize),
        };
        Err(CloseReason::Malformed(peer, cause))
    }

    fn too_large(&self, length: usize) -> CloseReason {
        let kind = if self.stall_timeout.peer == Peer::Client { "request" } else { "response" };
        let limit = if length > self.max_length {
            format!("limits.max_{kind}")
        } else {
            format!("three quarters of limits.{kind}_memory")
        };
        CloseReason::Limit(format!("a {kind} of {length} bytes is larger than {limit}"))
    }

    /// Returns the length of the largest frame that can be buffered whole.
    pub fn max_buffered(&self) -> usize {
        self.max_length.min(self.budget.largest_frame())
    }

    /// Reads the whole frame that [`Self::peek`] saw.
    pub async fn read_frame(&mut self, length: usize, purpose: Purpose) -> Result<BufferedFrame> {
        self.buffer.bytes.advance(LENGTH_PREFIX);
        self.read_bytes(length, purpose).await
    }

    /// Reads the next `length` bytes.
    pub async fn read_bytes(&mut self, length: usize, purpose: Purpose) -> Result<BufferedFrame> {
        if length > self.max_buffered() {
            return Err(self.too_large(length));
        }
        while self.buffer.bytes.len() < length && length <= UNBUDGETED {
            self.fill().await?;
        }
        if self.buffer.bytes.len() >= length {
            return Ok(BufferedFrame {
                bytes: self.buffer.bytes.split_to(length).freeze(),
                reservation: self.budget.empty_reservation(),
            });
        }
        let wanted = if purpose == Purpose::Rewrite { length * 2 } else { length };
        let reservation = self.budget.acquire(wanted.min(self.budget.largest_frame())).await?;
        let mut frame = Vec::with_capacity(length);
        let mut pace = Pace::default();
        frame.extend_from_slice(&self.buffer.bytes);
        self.buffer.free();
        while frame.len() < length {
            let missing = length - frame.len();
            let read = self.stall_timeout.transfer(self.stream.read(&mut frame, missing)).await?;
            self.count_read(read);
            if read < missing {
                pace.note(read, &self.stall_timeout)?;
            }
        }
        Ok(BufferedFrame { bytes: frame.into(), reservation })
    }

    /// Passes the next `length` bytes on as they come.
    pub async fn copy_to(&mut self, mut length: usize, writer: &mut FrameWriter) -> Result {
        while length > 0 {
            if self.buffer.bytes.is_empty() {
                #[cfg(target_os = "linux")]
                if length >= WORTH_SPLICING && Box::pin(self.splice(length, writer)).await? {
                    return Ok(());
                }
                self.fill().await?;
            }
            let part = length.min(self.buffer.bytes.len());
            writer.write(&mut [IoSlice::new(&self.buffer.bytes[..part])]).await?;
            self.buffer.bytes.advance(part);
            length -= part;
        }
        Ok(())
    }

    /// Passes the next `length` bytes on inside the kernel. Returns false, having moved none, if that cannot be done.
    #[cfg(target_os = "linux")]
    async fn splice(&mut self, mut length: usize, writer: &mut FrameWriter) -> Result<bool> {
        let source = self.stream.clone();
        let destination = writer.stream.clone();
        let (Some(from), Some(into)) = (source.plaintext_socket(), destination.plaintext_socket()) else {
            return Ok(false);
        };
        let Some(mut pipe) = super::splice::Pipe::borrow() else { return Ok(false) };
        self.buffer.free();
        self.buffer.small_reads = true;
        while length > 0 {
            let read = self.stall_timeout.transfer(pipe.fill(from, length)).await?;
            self.count_read(read);
            length -= read;
            writer.last_write = self.last_read;
            while !pipe.is_empty() {
                writer.stall_timeout.transfer(pipe.drain(into)).await?;
            }
        }
        Ok(true)
    }
}

impl FrameWriter {
    pub async fn write(&mut self, mut pieces: &mut [IoSlice<'_>]) -> Result {
        IoSlice::advance_slices(&mut pieces, 0);
        self.last_write = Instant::now();
        let mut pace = Pace::default();
        while !pieces.is_empty() {
            let written = self.stall_timeout.transfer(self.stream.write(pieces, self.has_more)).await?;
            self.cork.note_write(self.has_more);
            IoSlice::advance_slices(&mut pieces, written);
            if !pieces.is_empty() {
                pace.note(written, &self.stall_timeout)?;
            }
        }
        // A transfer of 0 bytes would mean that the peer has closed.
        let flush = async { self.stream.flush().await.map(|()| 1) };
        self.stall_timeout.transfer(flush).await?;
        Ok(())
    }

    pub async fn send(&mut self, frame: &Frame) -> Result {
        let mut pieces: smallvec::SmallVec<[_; 8]> = frame.pieces().iter().map(|piece| IoSlice::new(piece)).collect();
        self.write(&mut pieces).await
    }
}

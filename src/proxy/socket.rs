//! Reads and writes frames within the memory budgets and the stall timeout.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use prometheus::IntCounter;

use super::budget::{Budget, Lease, Memory};
use super::buffer::{Buffer, UNBUDGETED};
use super::closed::{Closed, Flow, Peer};
use super::cork::Cork;
use super::listener::Listener;
use crate::kafka::BROKER_WANTS_TLS;
use crate::kafka::link::Link;
use crate::wire::writer::Frame;

/// The size of the length before each frame.
pub const PREFIX: usize = 4;

/// Fewer bytes than this are cheaper to copy than to splice.
#[cfg(target_os = "linux")]
const WORTH_SPLICING: usize = 32 * 1024;

/// While others wait for memory, a client in mid-frame must move this much in this time.
const PACE_WHEN_SHORT: usize = 1 << 20;
const STALL_WHEN_SHORT: Duration = Duration::from_secs(5);

/// Bounds each single read and write.
#[derive(Clone)]
struct Patience {
    peer: Peer,
    memory: Arc<Memory>,
    timeout: Duration,
}

impl Patience {
    fn is_pressed(&self) -> bool {
        self.peer == Peer::Client && self.memory.is_short()
    }

    /// Takes the result of a read or write, for which 0 bytes means that the peer has gone.
    fn moved(&self, result: io::Result<usize>) -> Flow<usize> {
        match result {
            Ok(0) => Err(Closed::Left(self.peer)),
            result => result.map_err(|error| Closed::by(self.peer, &error)),
        }
    }

    async fn progress(&self, transfer: impl Future<Output = io::Result<usize>>) -> Flow<usize> {
        let (mut transfer, mut left) = (pin!(transfer), self.timeout);
        // Most need no waiting, and so no timer.
        if let Poll::Ready(result) = poll_fn(|context| Poll::Ready(transfer.as_mut().poll(context))).await {
            return self.moved(result);
        }
        loop {
            let step = left.min(STALL_WHEN_SHORT);
            if let Ok(result) = tokio::time::timeout(step, &mut transfer).await {
                return self.moved(result);
            }
            left -= step;
            if left.is_zero() || self.is_pressed() {
                return Err(Closed::Stalled(self.peer));
            }
        }
    }
}

/// Keeps a client that sends or reads a byte now and then from holding memory for ever.
#[derive(Default)]
struct Pace {
    since: Option<Instant>,
    moved: usize,
}

impl Pace {
    /// Takes a transfer that has left its frame unfinished.
    fn note(&mut self, bytes: usize, patience: &Patience) -> Flow {
        self.moved += bytes;
        if self.moved >= PACE_WHEN_SHORT {
            *self = Self::default();
        }
        let is_slow = self.since.get_or_insert_with(Instant::now).elapsed() >= STALL_WHEN_SHORT;
        if is_slow && patience.is_pressed() { Err(Closed::Stalled(patience.peer)) } else { Ok(()) }
    }
}

/// A whole frame, without its length, and the memory that it is charged.
pub struct Held {
    pub bytes: Bytes,
    pub lease: Lease,
}

pub struct Inlet {
    link: Arc<Link>,
    buffer: Buffer,
    budget: Arc<Budget>,
    patience: Patience,
    largest: usize,
    received: IntCounter,
    pub last_read: Instant,
}

pub struct Outlet {
    link: Arc<Link>,
    patience: Patience,
    pub cork: Arc<Cork>,
    /// Whether the frame behind the one at hand has come already.
    pub has_more: bool,
    /// When the last write began.
    pub last_write: Instant,
}

pub fn split(link: Arc<Link>, peer: Peer, Listener { proxy, meters, .. }: &Listener) -> (Inlet, Outlet) {
    let (memory, limits, now) = (&proxy.memory, &proxy.limits, Instant::now());
    let patience = Patience { peer, memory: memory.clone(), timeout: limits.stall_timeout };
    let (budget, largest, received) = match peer {
        Peer::Client => (memory.requests.clone(), limits.max_request, meters.from_clients.clone()),
        Peer::Broker => (memory.responses.clone(), limits.max_response, meters.from_brokers.clone()),
    };
    let buffer = Buffer::new(budget.nothing());
    let cork = Cork::new(link.clone());
    let outlet = Outlet { link: link.clone(), patience: patience.clone(), cork, has_more: false, last_write: now };
    (Inlet { link, buffer, budget, patience, largest, received, last_read: now }, outlet)
}

impl Inlet {
    fn note(&mut self, read: usize) {
        self.received.inc_by(read as u64);
        self.last_read = Instant::now();
    }

    /// Waits, for however long it takes, until a frame begins. It is safe to cancel.
    pub async fn idle(&mut self) -> Flow {
        if self.buffer.bytes.is_empty() {
            let read = self.patience.moved(self.buffer.read(&self.link).await)?;
            self.note(read);
        }
        Ok(())
    }

    /// Reads more of a frame that has begun.
    pub async fn fill(&mut self) -> Flow {
        let read = self.patience.progress(self.buffer.read(&self.link)).await?;
        self.note(read);
        Ok(())
    }

    pub fn buffered(&self) -> &[u8] {
        &self.buffer.bytes
    }

    /// Whether more has come than the frame that [`Self::peek`] saw.
    pub fn has_more_than(&self, length: usize) -> bool {
        self.buffer.bytes.len() > PREFIX + length
    }

    /// The length of the next frame and its first `head` bytes. Nothing is consumed.
    pub async fn peek(&mut self, head: usize) -> Flow<(usize, &[u8])> {
        while self.buffer.bytes.len() < PREFIX {
            self.fill().await?;
        }
        let length = self.checked_length(head)?;
        while self.buffer.bytes.len() < PREFIX + head {
            self.fill().await?;
        }
        Ok((length, &self.buffer.bytes[PREFIX..PREFIX + head]))
    }

    fn checked_length(&self, least: usize) -> Flow<usize> {
        let (peer, length) = (self.patience.peer, (&self.buffer.bytes[..]).get_i32());
        let cause = match (&self.buffer.bytes[..PREFIX], peer) {
            ([0x15 | 0x16, 3, ..], Peer::Client) => {
                let cause = "it looks like TLS, but this port is plaintext; check the client's security.protocol";
                return Err(Closed::Tls(peer, format!("the client's first bytes do not fit: {cause}")));
            }
            ([0x15 | 0x16, 3, ..], Peer::Broker) => {
                return Err(Closed::Tls(peer, format!("the broker cannot be used: {BROKER_WANTS_TLS}")));
            }
            (b"GET " | b"POST" | b"PUT " | b"HEAD" | b"DELE" | b"OPTI" | b"CONN" | b"PATC" | b"PRI " | b"HTTP", _) => {
                "it looks like HTTP, but this port is for Kafka; metrics and health checks are on the admin address"
                    .to_owned()
            }
            _ if length < least as i32 => format!("its length, {length}, is too short for a header"),
            _ if peer == Peer::Client && length as usize > self.largest => return Err(self.too_large(length as usize)),
            _ => return Ok(length as usize),
        };
        Err(Closed::Malformed(peer, cause))
    }

    fn too_large(&self, length: usize) -> Closed {
        let kind = if self.patience.peer == Peer::Client { "request" } else { "response" };
        let limit = if length > self.largest {
            format!("limits.max_{kind}")
        } else {
            format!("three quarters of limits.{kind}_memory")
        };
        Closed::Limit(format!("a {kind} of {length} bytes is larger than {limit}"))
    }

    /// The largest frame that can be held.
    pub fn largest(&self) -> usize {
        self.largest.min(self.budget.largest_frame())
    }

    /// Takes the frame that [`Self::peek`] saw. With `for_rewriting` there is room for a copy too.
    pub async fn hold(&mut self, length: usize, for_rewriting: bool) -> Flow<Held> {
        self.buffer.bytes.advance(PREFIX);
        self.take(length, for_rewriting).await
    }

    /// Takes the next `length` bytes.
    pub async fn take(&mut self, length: usize, for_rewriting: bool) -> Flow<Held> {
        if length > self.largest() {
            return Err(self.too_large(length));
        }
        while self.buffer.bytes.len() < length && length <= UNBUDGETED {
            self.fill().await?;
        }
        if self.buffer.bytes.len() >= length {
            return Ok(Held { bytes: self.buffer.bytes.split_to(length).freeze(), lease: self.budget.nothing() });
        }
        let wanted = if for_rewriting { length * 2 } else { length };
        let lease = self.budget.acquire(wanted.min(self.budget.largest_frame())).await?;
        let (mut frame, mut pace) = (Vec::with_capacity(length), Pace::default());
        frame.extend_from_slice(&self.buffer.bytes);
        self.buffer.free();
        while frame.len() < length {
            let missing = length - frame.len();
            let read = self.patience.progress(self.link.read(&mut frame, missing)).await?;
            self.note(read);
            if read < missing {
                pace.note(read, &self.patience)?;
            }
        }
        Ok(Held { bytes: frame.into(), lease })
    }

    /// Passes the next `length` bytes on as they come.
    pub async fn stream(&mut self, mut length: usize, outlet: &mut Outlet) -> Flow {
        while length > 0 {
            if self.buffer.bytes.is_empty() {
                #[cfg(target_os = "linux")]
                if length >= WORTH_SPLICING && Box::pin(self.splice(length, outlet)).await? {
                    return Ok(());
                }
                self.fill().await?;
            }
            let part = length.min(self.buffer.bytes.len());
            outlet.write(&mut [IoSlice::new(&self.buffer.bytes[..part])]).await?;
            self.buffer.bytes.advance(part);
            length -= part;
        }
        Ok(())
    }

    /// Passes the next `length` bytes on inside the kernel, or none if that cannot be done.
    #[cfg(target_os = "linux")]
    async fn splice(&mut self, mut length: usize, outlet: &mut Outlet) -> Flow<bool> {
        let links = (self.link.clone(), outlet.link.clone());
        let (Link::Plain(from), Link::Plain(into)) = (&*links.0, &*links.1) else { return Ok(false) };
        let Some(mut pipe) = super::pipe::Pipe::borrow() else { return Ok(false) };
        self.buffer.free();
        self.buffer.sips = true;
        while length > 0 {
            let read = self.patience.progress(pipe.fill(from, length)).await?;
            self.note(read);
            length -= read;
            outlet.last_write = self.last_read;
            while !pipe.is_empty() {
                outlet.patience.progress(pipe.drain(into)).await?;
            }
        }
        Ok(true)
    }
}

impl Outlet {
    pub async fn write(&mut self, mut pieces: &mut [IoSlice<'_>]) -> Flow {
        IoSlice::advance_slices(&mut pieces, 0);
        self.last_write = Instant::now();
        let mut pace = Pace::default();
        while !pieces.is_empty() {
            let written = self.patience.progress(self.link.write_corked(pieces, self.has_more)).await?;
            self.cork.note_write(self.has_more);
            IoSlice::advance_slices(&mut pieces, written);
            if !pieces.is_empty() {
                pace.note(written, &self.patience)?;
            }
        }
        self.patience.progress(async { self.link.flush().await.map(|()| 1) }).await.map(drop)
    }

    pub async fn send(&mut self, frame: &Frame) -> Flow {
        let mut pieces: smallvec::SmallVec<[_; 8]> = frame.pieces().iter().map(|piece| IoSlice::new(piece)).collect();
        self.write(&mut pieces).await
    }
}

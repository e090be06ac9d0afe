//! The queue between a connection's two halves. Answers leave in its order, whoever makes them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::RangeInclusive;
use std::sync::OnceLock;
use std::task::{Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::closed::{Blame, Closed, Flow, Peer};
use super::socket::{Held, Outlet};
use super::{fetch, produce};
use crate::wire::api::{self, Call};
use crate::wire::versions::{self, BrokerVersions};
use crate::wire::writer::Frame;

/// A client with more requests than this unanswered is not read until it has taken an answer.
const MAX_IN_FLIGHT: usize = 64;

/// What a request may keep in the queue outside the budgets, in bytes.
const LIGHT: usize = 32 * 1024;

pub enum Pending {
    /// The broker's answer goes to the client, with at most its addresses and versions changed.
    Relay(Call),
    /// The request half wants the answer. The client gets it too if the request was its own.
    Wanted {
        call: Call,
        reply: oneshot::Sender<Bytes>,
        relay: bool,
    },
    /// The request half wants the answer, with memory to rewrite it, and answers the client itself.
    Held(Call, oneshot::Sender<Held>),
    Local(Frame),
    Barrier(oneshot::Sender<()>),
    Produce(Box<produce::InFlight>),
    Fetch(Box<fetch::InFlight>),
}

impl Pending {
    /// The call, if its answer brings records.
    pub fn fetch(&self) -> Option<Call> {
        match self {
            Self::Relay(call) if matches!(call.key, api::FETCH | api::SHARE_FETCH) => Some(*call),
            Self::Fetch(in_flight) => Some(in_flight.call),
            _ => None,
        }
    }
}

/// Both halves are one task, which polls the response half after the request half. So a new entry
/// need wake nobody. A channel would have the task wake itself, and with that another thread.
#[derive(Default)]
pub struct Queue(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    pending: VecDeque<Pending>,
    wants_room: Option<Waker>,
    has_ended: bool,
}

impl Queue {
    pub fn try_next(&self) -> Option<Pending> {
        let mut entries = self.0.lock();
        entries.wants_room.take().into_iter().for_each(Waker::wake);
        entries.pending.pop_front()
    }

    /// `None` once the request half has ended and the queue is empty.
    pub async fn next(&self) -> Option<Pending> {
        poll_fn(|_| match self.try_next() {
            None if !self.0.lock().has_ended => Poll::Pending,
            next => Poll::Ready(next),
        })
        .await
    }
}

/// The request half's way to the broker.
pub struct Uplink<'a> {
    pub outlet: &'a mut Outlet,
    queue: &'a Queue,
    versions: &'a OnceLock<BrokerVersions>,
}

impl Drop for Uplink<'_> {
    fn drop(&mut self) {
        self.queue.0.lock().has_ended = true;
    }
}

const GONE: Closed = Closed::Left(Peer::Broker);

impl<'a> Uplink<'a> {
    pub fn new(outlet: &'a mut Outlet, queue: &'a Queue, versions: &'a OnceLock<BrokerVersions>) -> Self {
        Self { outlet, queue, versions }
    }

    /// The newest of the `usable` versions of an API that the broker supports.
    pub async fn version(&mut self, key: i16, usable: RangeInclusive<i16>) -> Flow<Option<i16>> {
        if self.versions.get().is_none() {
            // The client's own request is preferred: the broker takes the software's name from the last one.
            self.drain().await?;
        }
        if self.versions.get().is_none() {
            let response = self.ask(versions::OLDEST, versions::OLDEST.start_request().into_frame()).await?;
            let supported = BrokerVersions::parse(versions::OLDEST, &response).blame(Peer::Broker)?;
            self.versions.get_or_init(|| supported.unwrap_or_default());
        }
        Ok(self.versions.get().and_then(|versions| versions.newest(key, usable)))
    }

    /// The same, for a request that weir cannot do without.
    pub async fn required_version(&mut self, key: i16, usable: RangeInclusive<i16>) -> Flow<i16> {
        self.version(key, usable.clone()).await?.ok_or_else(|| {
            Closed::Refused(format!(
                "pipelines need {} in a version of {usable:?}, which the broker lacks",
                api::name(key)
            ))
        })
    }

    pub async fn expect(&mut self, pending: Pending) -> Flow {
        let room = poll_fn(|context| {
            let mut entries = self.queue.0.lock();
            if entries.pending.len() < MAX_IN_FLIGHT {
                return Poll::Ready(());
            }
            entries.wants_room = Some(context.waker().clone());
            Poll::Pending
        });
        room.await;
        self.queue.0.lock().pending.push_back(pending);
        Ok(())
    }

    pub async fn forward(&mut self, request: &Frame, pending: Pending) -> Flow {
        self.expect(pending).await?;
        self.outlet.send(request).await
    }

    /// Sends a request of weir's own under the client's login, and waits for the answer.
    pub async fn ask(&mut self, call: Call, request: Frame) -> Flow<Bytes> {
        self.exchange(call, request, false).await
    }

    /// Forwards a client's request, and takes the answer for rewriting.
    pub async fn ask_to_rewrite(&mut self, call: Call, request: Frame) -> Flow<Held> {
        let (reply, answer) = oneshot::channel();
        self.forward(&request, Pending::Held(call, reply)).await?;
        answer.await.map_err(|_| GONE)
    }

    /// Forwards a client's request, and waits to see the answer.
    pub async fn watch(&mut self, call: Call, request: Frame) -> Flow<Bytes> {
        self.exchange(call, request, true).await
    }

    async fn exchange(&mut self, call: Call, request: Frame, relay: bool) -> Flow<Bytes> {
        let (reply, answer) = oneshot::channel();
        self.forward(&request, Pending::Wanted { call, reply, relay }).await?;
        answer.await.map_err(|_| GONE)
    }

    /// Waits for the answer to a request that keeps `weight` bytes in the queue, if that is much.
    pub async fn pace(&mut self, weight: usize) -> Flow {
        if weight > LIGHT { self.drain().await } else { Ok(()) }
    }

    /// Waits until every earlier request is answered.
    pub async fn drain(&mut self) -> Flow {
        let (reached, barrier) = oneshot::channel();
        self.expect(Pending::Barrier(reached)).await?;
        barrier.await.map_err(|_| GONE)
    }
}

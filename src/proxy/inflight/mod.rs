//! The queue between a connection's two halves. Responses leave in its order, whoever makes them.

mod fetch;
mod origins;
mod produce;

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use bytes::Bytes;
pub use fetch::{InFlightFetch, WantedPartition, WantedTopic, WantedTopics};
pub use origins::Origins;
use parking_lot::Mutex;
pub use produce::{Forwarded, InFlightProduce, PartitionAction, PartitionResult, has_guards};
use tokio::sync::oneshot;

use super::io::BufferedFrame;
use crate::wire::api::RequestHeader;
use crate::wire::writer::Frame;

/// A client with this many requests in flight is not read until it has taken a response.
const MAX_IN_FLIGHT: usize = 64;

/// What the response half must do when a request's turn comes.
pub enum Pending {
    /// The broker's response goes to the client, with at most its addresses and versions changed.
    Relay(RequestHeader),
    /// The request was weir's own, so only the request half gets the response.
    Internal(RequestHeader, oneshot::Sender<Bytes>),
    /// The client gets the response, and the request half a copy.
    Observed(RequestHeader, oneshot::Sender<Bytes>),
    /// The request half gets the response, with memory to rewrite it, and then responds to the client itself.
    Intercepted(RequestHeader, oneshot::Sender<BufferedFrame>),
    /// weir has made the response, and the broker sends none.
    Local(Frame),
    /// The request half waits until every earlier entry is done.
    Barrier(oneshot::Sender<()>),
    Produce(Box<InFlightProduce>),
    Fetch(Box<InFlightFetch>),
    /// The request half has fetched a response in rounds, on which the pipelines have yet to run.
    Fetched(Box<(InFlightFetch, BufferedFrame)>),
}

/// The requests that await a response. Both halves are one task, which polls the response half after the
/// request half. So a new entry need wake nobody. A channel would have the task wake itself, and with that
/// another thread.
#[derive(Default)]
pub struct Queue(Mutex<QueueState>);

#[derive(Default)]
struct QueueState {
    pending: VecDeque<Pending>,
    /// The waker of a [`Queue::push`] that has found the queue full.
    blocked_push: Option<Waker>,
    is_closed: bool,
}

impl Queue {
    /// Adds an entry, once the queue has space for it.
    pub async fn push(&self, pending: Pending) {
        let has_space = poll_fn(|context| {
            let mut state = self.0.lock();
            if state.pending.len() < MAX_IN_FLIGHT {
                return Poll::Ready(());
            }
            state.blocked_push = Some(context.waker().clone());
            Poll::Pending
        });
        has_space.await;
        self.0.lock().pending.push_back(pending);
    }

    /// Notes that the request half has ended.
    pub fn close(&self) {
        self.0.lock().is_closed = true;
    }

    pub fn try_next(&self) -> Option<Pending> {
        let mut state = self.0.lock();
        if let Some(waker) = state.blocked_push.take() {
            waker.wake();
        }
        state.pending.pop_front()
    }

    /// Waits for the oldest entry. Returns `None` once the queue is closed and empty. It registers no waker.
    pub async fn next(&self) -> Option<Pending> {
        poll_fn(|_| match self.try_next() {
            None if !self.0.lock().is_closed => Poll::Pending,
            next => Poll::Ready(next),
        })
        .await
    }
}

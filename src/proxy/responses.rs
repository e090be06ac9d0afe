//! A connection's response half: gives the client its answers, in the order of its requests.

use std::io::IoSlice;
use std::sync::OnceLock;

use bytes::Bytes;

use super::closed::{Blame, Closed, Flow, Peer};
use super::cluster::Target;
use super::inflight::{Pending, Queue};
use super::listener::Listener;
use super::socket::{Held, Inlet, Outlet, PREFIX};
use crate::wire::api::{self, Call};
use crate::wire::fetch_stream::{FetchWalker, mend_tags};
use crate::wire::versions::BrokerVersions;
use crate::wire::writer::{Frame, Patcher};
use crate::wire::{self, Malformed, endpoints, metadata, producers, versions};

/// The most that may come between two runs of records in a streamed Fetch answer.
const MAX_FETCH_HEAD: usize = 4 << 20;

/// The broker that a client wanted, and the one that its connection has reached.
pub struct Destination {
    pub target: Target,
    pub address: String,
    /// Known from the first ApiVersions response on the connection.
    pub versions: OnceLock<BrokerVersions>,
}

pub struct Responses<'a> {
    pub listener: &'a Listener,
    pub inlet: &'a mut Inlet,
    pub outlet: &'a mut Outlet,
    pub queue: &'a Queue,
    pub destination: &'a Destination,
}

impl Responses<'_> {
    /// Ends well once the request half has ended and all its requests are answered.
    pub async fn run(mut self) -> Flow {
        let mut checked_generation = None;
        loop {
            let pending = tokio::select! {
                biased;
                pending = self.queue.next() => pending,
                begun = self.inlet.idle() => {
                    begun?;
                    Some(self.queue.try_next().ok_or_else(|| Closed::Malformed(Peer::Broker, "it answers no request".to_owned()))?)
                }
            };
            let Some(pending) = pending else { return Ok(()) };
            match pending.fetch() {
                Some(call) => self.answer_with_records(call, pending).await?,
                None => self.answer(pending).await?,
            }
            let generation = Some(self.listener.proxy.cluster.addresses.generation());
            if std::mem::replace(&mut checked_generation, generation) != generation && self.is_misrouted() {
                return Err(Closed::Rerouted);
            }
        }
    }

    fn is_misrouted(&self) -> bool {
        let Destination { target, address, .. } = self.destination;
        self.listener.proxy.cluster.address_of(target).is_some_and(|current| current != *address)
    }

    async fn answer_with_records(&mut self, call: Call, pending: Pending) -> Flow {
        self.begin(call).await?;
        if self.listener.proxy.has_outdated_fetches() {
            return Box::pin(self.withhold_all(call)).await;
        }
        self.answer(pending).await?;
        let stay = self.outlet.last_write.saturating_duration_since(self.inlet.last_read);
        self.listener.meters.note_stay(call.key, stay);
        Ok(())
    }

    async fn answer(&mut self, pending: Pending) -> Flow {
        match pending {
            Pending::Relay(call) => self.relay(call).await,
            Pending::Wanted { call, reply, relay } => {
                let answer = self.hold(call, false).await?;
                // A copy, as the request half may outlast the lease.
                reply.send(Bytes::copy_from_slice(&answer.bytes)).ok();
                let sent = if relay { self.outlet.send(&answer.bytes.into()).await } else { Ok(()) };
                // A broker hangs up right behind a refused login, which would end the request half unaware.
                tokio::task::yield_now().await;
                sent
            }
            Pending::Held(call, reply) => reply.send(self.hold(call, true).await?).or(Ok(())),
            Pending::Local(frame) => self.outlet.send(&frame).await,
            Pending::Barrier(reached) => reached.send(()).or(Ok(())),
            Pending::Produce(in_flight) => Box::pin(self.answer_produce(*in_flight)).await,
            Pending::Fetch(in_flight) => Box::pin(self.answer_fetch(*in_flight)).await,
        }
    }

    /// Waits for the answer to `call`, and gives its length.
    async fn begin(&mut self, call: Call) -> Flow<usize> {
        self.inlet.idle().await?;
        match self.inlet.peek(4).await? {
            (length, id) if id == call.correlation_id.to_be_bytes() => {
                self.outlet.has_more = self.inlet.has_more_than(length);
                Ok(length)
            }
            _ => Err(Closed::Malformed(Peer::Broker, "it answers another request than the one that is due".to_owned())),
        }
    }

    pub(super) async fn hold(&mut self, call: Call, for_rewriting: bool) -> Flow<Held> {
        let length = self.begin(call).await?;
        self.inlet.hold(length, for_rewriting).await
    }

    async fn relay(&mut self, call: Call) -> Flow {
        let length = self.begin(call).await?;
        let is_read = match call.key {
            api::METADATA | api::API_VERSIONS => true,
            api::INIT_PRODUCER_ID => self.listener.holds_produce(),
            _ => endpoints::carries_addresses(call),
        };
        if !is_read {
            return self.inlet.stream(PREFIX + length, self.outlet).await;
        }
        if call.key == api::FETCH && (self.inlet.buffered().len() < PREFIX + length || length > self.inlet.largest()) {
            return self.stream_fetch(call, length).await;
        }
        let held = self.inlet.hold(length, false).await?;
        let frame = self.rewrite(call, held.bytes).blame(Peer::Broker)?;
        self.outlet.send(&frame).await
    }

    fn rewrite(&self, call: Call, answer: Bytes) -> wire::Result<Frame> {
        let (listener, proxy) = (self.listener, &self.listener.proxy);
        match call.key {
            api::API_VERSIONS => {
                let Some(supported) = BrokerVersions::parse(call, &answer)? else { return Ok(answer.into()) };
                let supported = self.destination.versions.get_or_init(|| supported);
                let offered = |key| listener.offer.advertised_over(supported, key);
                versions::narrow(call, answer, offered, listener.offer.hidden_feature())
            }
            api::METADATA => {
                let brokers = metadata::Response::parse(call, &answer)?.brokers;
                proxy.cluster.addresses.learn_cluster(&brokers);
                let mut patcher = Patcher::new(answer.clone(), call.is_flexible());
                brokers.iter().try_for_each(|broker| broker.replace(&mut patcher, listener))?;
                Ok(patcher.finish())
            }
            api::INIT_PRODUCER_ID => {
                if let Ok(identity) = producers::identity(call, &answer)? {
                    proxy.ledger.with(|table, now| table.issued(identity, now));
                    proxy.ledger.commit();
                }
                Ok(answer.into())
            }
            _ => endpoints::rewrite(call, answer, listener),
        }
    }

    /// Passes a Fetch answer on as it comes, and holds back only the leader hints at its end.
    async fn stream_fetch(&mut self, call: Call, length: usize) -> Flow {
        let (mut walker, mut left, mut prefix) = (FetchWalker::new(call), length, PREFIX);
        loop {
            let buffered = &self.inlet.buffered()[prefix..];
            let arrived = buffered.len().min(left);
            let mut passed = walker.advance(&buffered[..arrived]);
            // Nearly always there are no hints, and the last byte goes out with the rest.
            if walker.at_tags() && buffered[passed..arrived] == [0] && left == arrived {
                passed += 1;
            }
            let unseen = walker.skip_records();
            if unseen > left - passed {
                return Err(Malformed::Truncated).blame(Peer::Broker);
            }
            self.inlet.stream(std::mem::take(&mut prefix) + passed + unseen, self.outlet).await?;
            if walker.at_tags() {
                let tags = self.inlet.take(left - passed, false).await?;
                if tags.bytes.is_empty() {
                    return Ok(());
                }
                return self
                    .outlet
                    .write(&mut [IoSlice::new(&mend_tags(&tags.bytes, self.listener).blame(Peer::Broker)?)])
                    .await;
            }
            if arrived == left || arrived - passed > MAX_FETCH_HEAD {
                return Err(Malformed::Truncated).blame(Peer::Broker);
            }
            left -= passed + unseen;
            // Where records were copied, the last read may have brought what follows them.
            if unseen == 0 {
                self.inlet.fill().await?;
            }
        }
    }
}

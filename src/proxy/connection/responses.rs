//! A connection's response half: gives the client its responses, in the order of its requests.

use std::io::IoSlice;
use std::sync::OnceLock;

use bytes::Bytes;
use tokio::sync::oneshot;

use crate::proxy::brokers::Target;
use crate::proxy::close::{CloseReason, MalformedBy, Peer, Result};
use crate::proxy::inflight::{InFlightFetch, InFlightProduce, Pending, Queue};
use crate::proxy::io::{BufferedFrame, FrameReader, FrameWriter, LENGTH_PREFIX, Purpose};
use crate::proxy::listener::Listener;
use crate::proxy::{fetch, produce, views};
use crate::wire::api::{self, RequestHeader};
use crate::wire::api_versions::BrokerVersions;
use crate::wire::fetch_stream::{FetchWalker, rewrite_final_tags};
use crate::wire::writer::{Frame, Patcher};
use crate::wire::{self, Malformed, api_versions, endpoints, init_producer_id, metadata};

/// The most that may come between two runs of records in a streamed Fetch response.
const MAX_FETCH_HEAD: usize = 4 << 20;

/// The bytes at the start of a Fetch response in which its session id is looked for.
const SESSION_HEAD: usize = 64;

/// The broker that a client wanted, and the one that its connection has reached.
pub struct Destination<'a> {
    pub target: &'a Target,
    pub address: String,
    /// The versions that the broker supports, known from the first ApiVersions response on the connection.
    pub versions: OnceLock<BrokerVersions>,
}

/// The response half of a connection under one config.
pub struct ResponseHandler<'a> {
    pub listener: &'a Listener,
    pub reader: &'a mut FrameReader,
    pub writer: &'a mut FrameWriter,
    pub queue: &'a Queue,
    pub destination: &'a Destination<'a>,
}

impl ResponseHandler<'_> {
    /// Handles responses, and returns `Ok` once the request half has ended and all its requests have theirs.
    pub async fn run(mut self) -> Result {
        let mut checked_generation = None;
        loop {
            let pending = tokio::select! {
                biased;
                pending = self.queue.next() => pending,
                begun = self.reader.idle() => {
                    begun?;
                    let unexpected = || CloseReason::Malformed(Peer::Broker, "it answers no request".to_owned());
                    Some(self.queue.try_next().ok_or_else(unexpected)?)
                }
            };
            let Some(pending) = pending else { return Ok(()) };
            self.respond(pending).await?;
            let generation = Some(self.listener.proxy.brokers.cluster.addresses.generation());
            if std::mem::replace(&mut checked_generation, generation) != generation && self.is_misrouted() {
                return Err(CloseReason::Rerouted);
            }
        }
    }

    /// Returns whether the broker that the client wanted is now known to be at another address.
    fn is_misrouted(&self) -> bool {
        let Destination { target, address, .. } = self.destination;
        self.listener.proxy.brokers.cluster.address_of(target).is_some_and(|current| current != *address)
    }

    /// Responds to a Fetch or ShareFetch request. Without `in_flight`, no pipeline needs to see the records.
    async fn respond_with_records(
        &mut self,
        header: RequestHeader,
        mut in_flight: Option<Box<InFlightFetch>>,
    ) -> Result {
        let length = self.begin(header).await?;
        let mut session_id = None;
        if in_flight.as_ref().is_some_and(|in_flight| in_flight.session.is_some()) {
            let (_, head) = self.reader.peek(length.min(SESSION_HEAD)).await?;
            session_id = wire::fetch::session_id(header, head);
        }
        match &mut in_flight {
            _ if self.listener.proxy.consumers.has_stale_pipelines() => {
                Box::pin(self.respond_without_records(header)).await?
            }
            Some(in_flight) if in_flight.wanted.is_inspected => Box::pin(self.respond_to_fetch(in_flight)).await?,
            _ => self.relay(header).await?,
        }
        if let Some((in_flight, id)) = in_flight.zip(session_id) {
            in_flight.confirm_session(id);
        }
        let latency = self.writer.last_write.saturating_duration_since(self.reader.last_read);
        self.listener.metrics.observe_added_latency(header.api_key, latency);
        Ok(())
    }

    async fn respond_without_records(&mut self, header: RequestHeader) -> Result {
        let frame = self.read(header, Purpose::Read).await?;
        let response = fetch::without_records(header, &frame.bytes, self.listener).malformed_by(Peer::Broker)?;
        self.writer.send(&response).await
    }

    async fn respond(&mut self, pending: Pending) -> Result {
        match pending {
            Pending::Relay(header) if matches!(header.api_key, api::FETCH | api::SHARE_FETCH) => {
                self.respond_with_records(header, None).await
            }
            Pending::Relay(header) => self.relay(header).await,
            Pending::Internal(header, sender) => {
                let _frame = self.read_and_copy(header, sender).await?;
                yield_to_request_half().await;
                Ok(())
            }
            Pending::Observed(header, sender) => {
                let frame = self.read_and_copy(header, sender).await?;
                let sent = self.writer.send(&frame.bytes.into()).await;
                yield_to_request_half().await;
                sent
            }
            Pending::Intercepted(header, sender) => {
                sender.send(self.read(header, Purpose::Rewrite).await?).ok();
                Ok(())
            }
            Pending::Local(frame) => self.writer.send(&frame).await,
            Pending::Barrier(reached) => {
                reached.send(()).ok();
                Ok(())
            }
            Pending::Produce(in_flight) => Box::pin(self.respond_to_produce(*in_flight)).await,
            Pending::Fetch(in_flight) => self.respond_with_records(in_flight.header, Some(in_flight)).await,
            Pending::Fetched(fetched) => Box::pin(self.respond_with_fetched(fetched.0, fetched.1)).await,
        }
    }

    async fn respond_with_fetched(&mut self, in_flight: InFlightFetch, frame: BufferedFrame) -> Result {
        self.writer.has_more = false;
        if self.listener.proxy.consumers.has_stale_pipelines() {
            let response = fetch::without_records(in_flight.header, &frame.bytes, self.listener);
            return self.writer.send(&response.malformed_by(Peer::Broker)?).await;
        }
        fetch::handle_response(self.listener, &in_flight, frame, self.writer).await.map(drop)
    }

    async fn respond_to_produce(&mut self, in_flight: InFlightProduce) -> Result {
        let mut from_broker = None;
        if in_flight.is_forwarded {
            from_broker = Some(self.read(in_flight.header, Purpose::Read).await?.bytes);
        }
        let response = produce::merge_response(self.listener, in_flight, from_broker)?;
        self.writer.send(&response).await
    }

    async fn respond_to_fetch(&mut self, in_flight: &mut InFlightFetch) -> Result {
        let frame = self.read(in_flight.header, Purpose::Rewrite).await?;
        in_flight.wanted.has_waits |= fetch::handle_response(self.listener, in_flight, frame, self.writer).await?;
        Ok(())
    }

    /// Reads a response, and gives the request half a copy, as that may outlast the frame's reservation.
    async fn read_and_copy(&mut self, header: RequestHeader, sender: oneshot::Sender<Bytes>) -> Result<BufferedFrame> {
        let frame = self.read(header, Purpose::Read).await?;
        sender.send(Bytes::copy_from_slice(&frame.bytes)).ok();
        Ok(frame)
    }

    /// Waits for the response to the request with this header, and returns its length.
    async fn begin(&mut self, header: RequestHeader) -> Result<usize> {
        self.reader.idle().await?;
        match self.reader.peek(4).await? {
            (length, id) if id == header.correlation_id.to_be_bytes() => {
                self.writer.has_more = self.reader.has_more_than(length);
                Ok(length)
            }
            _ => Err(CloseReason::Malformed(
                Peer::Broker,
                "it answers another request than the one that is due".to_owned(),
            )),
        }
    }

    async fn read(&mut self, header: RequestHeader, purpose: Purpose) -> Result<BufferedFrame> {
        let length = self.begin(header).await?;
        self.reader.read_frame(length, purpose).await
    }

    async fn relay(&mut self, header: RequestHeader) -> Result {
        let length = self.begin(header).await?;
        let views = &self.listener.proxy.views;
        let is_inspected = match header.api_key {
            api::METADATA | api::API_VERSIONS => true,
            api::INIT_PRODUCER_ID => self.listener.intercepts_produce(),
            api::DESCRIBE_TOPIC_PARTITIONS => !views.is_empty(),
            _ => endpoints::carries_addresses(header),
        };
        if !is_inspected {
            return self.reader.copy_to(LENGTH_PREFIX + length, self.writer).await;
        }
        if header.api_key == api::FETCH
            && (self.reader.buffered().len() < LENGTH_PREFIX + length || length > self.reader.max_buffered())
        {
            return self.stream_fetch(header, length).await;
        }
        let mut frame = self.reader.read_frame(length, Purpose::Read).await?;
        if !views.is_empty() && matches!(header.api_key, api::METADATA | api::DESCRIBE_TOPIC_PARTITIONS) {
            let shown = Box::pin(views::show_partitions(views, header, frame.bytes));
            frame.bytes = shown.await.malformed_by(Peer::Broker)?;
        }
        let response = self.rewrite(header, frame.bytes).malformed_by(Peer::Broker)?;
        self.writer.send(&response).await
    }

    fn rewrite(&self, header: RequestHeader, response: Bytes) -> wire::Result<Frame> {
        let listener = self.listener;
        let proxy = &self.listener.proxy;
        match header.api_key {
            api::API_VERSIONS => {
                let Some(supported) = BrokerVersions::parse(header, &response)? else { return Ok(response.into()) };
                let supported = self.destination.versions.get_or_init(|| supported);
                let offered = |key| listener.version_policy.advertised_over(supported, key);
                api_versions::narrow(header, response, offered, listener.version_policy.hidden_feature())
            }
            api::METADATA => {
                let brokers = metadata::Response::parse(header, &response)?.brokers;
                proxy.brokers.cluster.addresses.learn_cluster(&brokers);
                let mut patcher = Patcher::new(response.clone(), header.is_flexible());
                for broker in &brokers {
                    broker.replace(&mut patcher, listener)?;
                }
                Ok(patcher.finish())
            }
            api::INIT_PRODUCER_ID => {
                if let Ok(identity) = init_producer_id::parse_response(header, &response)? {
                    proxy.producers.sequences.with(|table, now| table.issued(identity, now));
                    proxy.producers.sequences.commit();
                }
                Ok(response.into())
            }
            api::DESCRIBE_TOPIC_PARTITIONS => Ok(response.into()),
            _ => endpoints::rewrite(header, response, listener),
        }
    }

    /// Passes a Fetch response on as it comes, and holds back only the leader hints at its end.
    async fn stream_fetch(&mut self, header: RequestHeader, length: usize) -> Result {
        let mut walker = FetchWalker::new(header);
        let mut left = length;
        let mut prefix = LENGTH_PREFIX;
        loop {
            let buffered = &self.reader.buffered()[prefix..];
            let arrived = buffered.len().min(left);
            let mut passed = walker.advance(&buffered[..arrived]);
            // Nearly always there are no hints, and the last byte goes out with the rest.
            if walker.at_tags() && buffered[passed..arrived] == [0] && left == arrived {
                passed += 1;
            }
            let unseen = walker.skip_records();
            if unseen > left - passed {
                return Err(Malformed::Truncated).malformed_by(Peer::Broker);
            }
            self.reader.copy_to(std::mem::take(&mut prefix) + passed + unseen, self.writer).await?;
            if walker.at_tags() {
                let tags = self.reader.read_bytes(left - passed, Purpose::Read).await?;
                if tags.bytes.is_empty() {
                    return Ok(());
                }
                let tags_with_hints = rewrite_final_tags(&tags.bytes, self.listener).malformed_by(Peer::Broker)?;
                return self.writer.write(&mut [IoSlice::new(&tags_with_hints)]).await;
            }
            if arrived == left || arrived - passed > MAX_FETCH_HEAD {
                return Err(Malformed::Truncated).malformed_by(Peer::Broker);
            }
            left -= passed + unseen;
            // Where records were copied, the last read may have brought what follows them.
            if unseen == 0 {
                self.reader.fill().await?;
            }
        }
    }
}

/// Lets the request half see a response before the next read. A broker hangs up right behind a refused
/// authentication, which would otherwise end the request half unaware.
async fn yield_to_request_half() {
    tokio::task::yield_now().await;
}

//! A connection's request half: streams each request on, or intercepts it if weir must look inside.

use std::net::SocketAddr;
use std::pin::pin;

use super::handshake;
use crate::proxy::auth::Client;
use crate::proxy::close::{MalformedBy, Peer, Result};
use crate::proxy::fetch::{self, FetchSession};
use crate::proxy::inflight::Pending;
use crate::proxy::io::{FrameReader, LENGTH_PREFIX, Purpose};
use crate::proxy::listener::Listener;
use crate::proxy::produce::{self, Permissions};
use crate::proxy::sequence::RetryGate;
use crate::proxy::share::{self, ShareSessions};
use crate::proxy::upstream::{Routes, Upstream};
use crate::proxy::versions::VersionPolicy;
use crate::proxy::views::{self, ViewReader};
use crate::wire::api::{self, RequestHeader};
use crate::wire::{self, Malformed};

/// The most that is read of a Produce request to find its `acks`. It is more than a client id and a transactional
/// id of the greatest length.
const MAX_PRODUCE_HEAD: usize = 80 * 1024;

/// What a connection keeps from one config to the next.
pub struct Session {
    pub client: Client,
    pub state: RequestState,
}

/// What a client's earlier requests mean for its later ones.
pub struct RequestState {
    /// Whether the versions that the client was offered allow for dropping records.
    expects_drops: bool,
    retry_gate: RetryGate,
    fetch_session: FetchSession,
    share_sessions: ShareSessions,
}

impl Session {
    pub fn new(listener: &Listener, address: SocketAddr) -> Self {
        Self {
            client: Client::new(listener.proxy.resources.next_connection_id(), address, listener.config.admission),
            state: RequestState {
                expects_drops: listener.version_policy.drops_on_produce,
                retry_gate: RetryGate::default(),
                fetch_session: FetchSession::default(),
                share_sessions: ShareSessions::default(),
            },
        }
    }
}

/// The request half of a connection under one config.
pub struct RequestHandler<'a> {
    reader: &'a mut FrameReader,
    upstream: Upstream<'a>,
    state: &'a mut RequestState,
    routes: Routes,
    permissions: Permissions,
    view_reader: ViewReader,
}

impl<'a> RequestHandler<'a> {
    pub fn new(reader: &'a mut FrameReader, upstream: Upstream<'a>, state: &'a mut RequestState) -> Self {
        Self {
            reader,
            upstream,
            state,
            routes: Routes::default(),
            permissions: Permissions::default(),
            view_reader: ViewReader::default(),
        }
    }

    /// Handles requests until the listener's config is retired, and then returns `Ok` between two frames.
    pub async fn run(mut self) -> Result {
        let retired = self.upstream.listener.proxy.lifecycle.retired.child_token();
        let mut retired = pin!(retired.cancelled());
        loop {
            tokio::select! {
                biased;
                () = &mut retired => return Ok(()),
                begun = self.reader.idle() => begun?,
            }
            self.handle_next().await?;
        }
    }

    async fn handle_next(&mut self) -> Result {
        let listener = self.upstream.listener;
        let (length, head) = self.reader.peek(RequestHeader::SIZE).await?;
        let header = RequestHeader::parse(head).malformed_by(Peer::Client)?;
        self.upstream.writer.has_more = self.reader.has_more_than(length);
        let policy = listener.version_policy;
        // A client keeps the versions that it was offered under an earlier config.
        let offered = VersionPolicy { drops_on_produce: policy.drops_on_produce && self.state.expects_drops, ..policy };
        offered.check(header)?;
        listener.metrics.count_request(header.api_key);
        self.upstream.authenticate_if_due().await?;
        if matches!(header.api_key, api::API_VERSIONS | api::SASL_HANDSHAKE | api::SASL_AUTHENTICATE) {
            let handshake =
                handshake::handle_request(self.reader, &mut self.upstream, &mut self.routes, header, length);
            return Box::pin(handshake).await;
        }
        self.upstream.client.check_certificate_use()?;
        let is_intercepted = match header.api_key {
            api::PRODUCE => header.api_version >= 3 && listener.intercepts_produce(),
            api::FETCH => policy.reads_fetch,
            api::SHARE_FETCH => true,
            api::SHARE_ACKNOWLEDGE => !self.state.share_sessions.is_empty(),
            key => views::intercepts(&listener.proxy.views, key),
        };
        if is_intercepted {
            self.intercept(header, length).await?;
        } else {
            self.pass_through(header, length).await?;
        }
        if header.api_key == api::PRODUCE {
            let read_at = self.reader.last_read;
            let written_at = self.upstream.writer.last_write;
            // A request to which weir responds alone is never written.
            let latency = written_at.checked_duration_since(read_at).unwrap_or_else(|| read_at.elapsed());
            listener.metrics.observe_added_latency(header.api_key, latency);
        }
        Ok(())
    }

    async fn intercept(&mut self, header: RequestHeader, length: usize) -> Result {
        let Self { reader, upstream, state, routes, permissions, view_reader } = self;
        if !upstream.client.is_served() {
            Box::pin(upstream.check_served()).await?;
        }
        let purpose = if header.api_key == api::PRODUCE { Purpose::Rewrite } else { Purpose::Read };
        let frame = reader.read_frame(length, purpose).await?;
        let RequestState { retry_gate, fetch_session, share_sessions, .. } = state;
        match header.api_key {
            api::PRODUCE => {
                Box::pin(produce::handle_request(upstream, routes, permissions, retry_gate, header, frame)).await
            }
            api::FETCH => {
                Box::pin(fetch::handle_request(upstream, routes, fetch_session, view_reader, header, frame.bytes)).await
            }
            api::SHARE_FETCH => {
                Box::pin(share::handle_fetch(upstream, routes, share_sessions, header, frame.bytes)).await
            }
            api::SHARE_ACKNOWLEDGE => {
                Box::pin(share::handle_acknowledge(upstream, share_sessions, header, frame.bytes)).await
            }
            _ => Box::pin(views::handle_request(upstream, view_reader, header, frame.bytes)).await,
        }
    }

    async fn pass_through(&mut self, header: RequestHeader, length: usize) -> Result {
        let gets_response = header.api_key != api::PRODUCE || self.peek_acks(header, length).await? != 0;
        if gets_response {
            self.upstream.queue.push(Pending::Relay(header)).await;
        }
        self.reader.copy_to(LENGTH_PREFIX + length, self.upstream.writer).await
    }

    async fn peek_acks(&mut self, header: RequestHeader, length: usize) -> Result<i16> {
        loop {
            let head = &self.reader.buffered()[LENGTH_PREFIX..];
            match wire::produce::acks(header, &head[..head.len().min(length)]) {
                Err(Malformed::Truncated) if head.len() < length.min(MAX_PRODUCE_HEAD) => self.reader.fill().await?,
                acks => return acks.malformed_by(Peer::Client),
            }
        }
    }
}

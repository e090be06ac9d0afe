//! A connection's request half: streams each request on, or holds it if weir must look inside.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Instant;

use super::closed::{Blame, Flow, Peer};
use super::inflight::{Pending, Uplink};
use super::listener::Listener;
use super::produce::Permissions;
use super::routes::Routes;
use super::sasl::Login;
use super::sequence::Holdback;
use super::share::ShareSessions;
use super::socket::{Inlet, PREFIX};
use super::versions::Offer;
use crate::config::Admission;
use crate::kafka::login::Renewal;
use crate::wire::api::{self, Call};
use crate::wire::{Malformed, produce};

/// More than a client id and a transactional id of the greatest length.
const MAX_PRODUCE_HEAD: usize = 80 * 1024;

/// What a connection keeps from one config to the next.
pub struct Session {
    pub id: u64,
    pub client: SocketAddr,
    /// As it was when the client connected.
    pub admission: Admission,
    /// Whether the versions that the client was offered allow for dropping records.
    expects_drops: bool,
    /// Whether weir has shown the broker its own certificate.
    pub shows_certificate: bool,
    pub login: Login,
    /// Set once weir has logged in for the client.
    pub borrowed: Option<Renewal>,
    pub is_served: bool,
    /// When the client's own login runs out.
    pub expires: Option<Instant>,
    pub software_name: String,
    pub holdback: Holdback,
    pub shares: ShareSessions,
}

impl Session {
    pub fn new(listener: &Listener, client: SocketAddr) -> Self {
        Self {
            id: listener.proxy.next_connection_id(),
            client,
            admission: listener.config.admission,
            expects_drops: listener.offer.drops_on_produce,
            shows_certificate: false,
            login: Login::default(),
            borrowed: None,
            is_served: false,
            expires: None,
            software_name: String::new(),
            holdback: Holdback::default(),
            shares: ShareSessions::default(),
        }
    }
}

pub struct Requests<'a> {
    pub listener: &'a Listener,
    pub session: &'a mut Session,
    pub inlet: &'a mut Inlet,
    pub uplink: Uplink<'a>,
    pub routes: Routes,
    pub permissions: Permissions,
    /// The largest answer that the other half can hold.
    pub largest_response: usize,
}

impl<'a> Requests<'a> {
    pub fn new(
        listener: &'a Listener,
        session: &'a mut Session,
        inlet: &'a mut Inlet,
        uplink: Uplink<'a>,
        largest_response: usize,
    ) -> Self {
        let (routes, permissions) = Default::default();
        Self { listener, session, inlet, uplink, routes, permissions, largest_response }
    }

    /// Ends well, between two frames, when the listener's config is retired.
    pub async fn run(mut self) -> Flow {
        let retired = self.listener.proxy.retired.child_token();
        let mut retired = pin!(retired.cancelled());
        loop {
            tokio::select! {
                biased;
                () = &mut retired => return Ok(()),
                begun = self.inlet.idle() => begun?,
            }
            self.next().await?;
        }
    }

    async fn next(&mut self) -> Flow {
        let (length, head) = self.inlet.peek(Call::SIZE).await?;
        let call = Call::parse(head).blame(Peer::Client)?;
        self.uplink.outlet.has_more = self.inlet.has_more_than(length);
        let offer = self.listener.offer;
        // A client keeps the versions that it was offered under an earlier config.
        Offer { drops_on_produce: offer.drops_on_produce && self.session.expects_drops, ..offer }.check(call)?;
        self.listener.meters.count_request(call.key);
        self.log_in_if_due().await?;
        if matches!(call.key, api::API_VERSIONS | api::SASL_HANDSHAKE | api::SASL_AUTHENTICATE) {
            return Box::pin(self.introduce(call, length)).await;
        }
        self.check_lending()?;
        let is_held = match call.key {
            api::PRODUCE => call.version >= 3 && self.listener.holds_produce(),
            api::FETCH => offer.reads_fetch,
            api::SHARE_FETCH => true,
            api::SHARE_ACKNOWLEDGE => !self.session.shares.is_empty(),
            _ => false,
        };
        if is_held {
            self.look_into(call, length).await?
        } else {
            self.pass(call, length).await?
        }
        if call.key == api::PRODUCE {
            // A request that weir answers alone is never written on.
            let (read, written) = (self.inlet.last_read, self.uplink.outlet.last_write);
            self.listener
                .meters
                .note_stay(call.key, written.checked_duration_since(read).unwrap_or_else(|| read.elapsed()));
        }
        Ok(())
    }

    async fn look_into(&mut self, call: Call, length: usize) -> Flow {
        if !self.is_served() {
            Box::pin(self.try_broker()).await?;
        }
        let held = self.inlet.hold(length, call.key == api::PRODUCE).await?;
        match call.key {
            api::PRODUCE => Box::pin(self.produce(call, held)).await,
            api::FETCH => Box::pin(self.fetch(call, held.bytes)).await,
            api::SHARE_FETCH => Box::pin(self.share_fetch(call, held.bytes)).await,
            _ => Box::pin(self.share_acknowledge(call, held.bytes)).await,
        }
    }

    async fn pass(&mut self, call: Call, length: usize) -> Flow {
        if call.key != api::PRODUCE || self.peek_acks(call, length).await? != 0 {
            self.uplink.expect(Pending::Relay(call)).await?;
        }
        self.inlet.stream(PREFIX + length, self.uplink.outlet).await
    }

    async fn peek_acks(&mut self, call: Call, length: usize) -> Flow<i16> {
        loop {
            let head = &self.inlet.buffered()[PREFIX..];
            match produce::acks(call, &head[..head.len().min(length)]) {
                Err(Malformed::Truncated) if head.len() < length.min(MAX_PRODUCE_HEAD) => self.inlet.fill().await?,
                acks => return acks.blame(Peer::Client),
            }
        }
    }
}

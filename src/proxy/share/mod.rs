//! ShareFetch and ShareAcknowledge (KIP-932) on a listener with pipelines.
//!
//! A consumer sees only the offsets of the records that it gets. weir acknowledges dropped ones itself:
//! Java and librdkafka forget the gaps of a response that has no record. And weir keeps records that must
//! wait, and renews their locks (KIP-1222): the broker discards a record after a few deliveries.
//!
//! So weir sends requests within the client's session, and the request half does all the work.

mod broker_copies;
mod offsets;
mod rewrite;
mod session;

use std::collections::HashMap;
use std::time::Instant;

use bytes::Bytes;
pub use rewrite::Hold;
use rewrite::{Acquisition, Sorted};
use session::ShareSession;
pub use session::ShareSessions;

use super::closed::{Blame, Flow, Peer};
use super::fetch::STALL_DELAY;
use super::inflight::Pending;
use super::requests::Requests;
use super::routes::Route;
use super::work::Work;
use crate::config::Direction;
use crate::wire::api::{self, Call};
use crate::wire::share::{self, AcknowledgeType, Request, Response};
use crate::wire::{TopicId, TopicRef, code, endpoints};

type Routes = HashMap<TopicId, Route>;

impl Requests<'_> {
    pub(super) async fn share_acknowledge(&mut self, call: Call, frame: Bytes) -> Flow {
        let mut request = Request::parse(call, frame).blame(Peer::Client)?;
        let session = self.session.shares.take(&request)?;
        request.session_epoch = session.upstream_epoch();
        self.session.shares.put_back(session);
        self.uplink.forward(&request.to_frame(), Pending::Relay(call)).await
    }

    pub(super) async fn share_fetch(&mut self, call: Call, frame: Bytes) -> Flow {
        let mut request = Request::parse(call, frame).blame(Peer::Client)?;
        // A session is followed without pipelines too, for those that a reload may bring.
        let mut session = self.session.shares.take(&request)?;
        request.session_epoch = session.upstream_epoch();
        let routes = self.share_routes(&session).await?;
        if session.waiting.is_empty() && routes.values().all(|route| matches!(route, Route::Plain(_))) {
            self.uplink.forward(&request.to_frame(), Pending::Relay(call)).await?;
        } else {
            self.rewrite_share_fetch(call, request, &mut session, &routes).await?;
        }
        self.session.shares.put_back(session);
        Ok(())
    }

    async fn share_routes(&mut self, session: &ShareSession) -> Flow<Routes> {
        if !self.listener.offer.reads_fetch && session.waiting.is_empty() {
            return Ok(Routes::new());
        }
        let topics: Vec<_> = session.topics.iter().copied().map(TopicRef::Id).collect();
        let routes = self.route(Direction::Fetch, &topics.iter().collect::<Vec<_>>()).await?;
        Ok(session.topics.iter().copied().zip(routes).collect())
    }

    async fn rewrite_share_fetch(
        &mut self,
        call: Call,
        mut request: Request,
        session: &mut ShareSession,
        routes: &Routes,
    ) -> Flow {
        let proxy = &self.listener.proxy;
        let mut takes_records = request.limits.max_records > 0 && !session.is_closing();
        if takes_records && (self.is_copied_in_the_clear(session, routes).await? || proxy.holds_any(routes).await) {
            tokio::time::sleep(STALL_DELAY).await;
            takes_records = false;
        }
        if !takes_records || !session.waiting.is_empty() {
            // The broker then acquires nothing, but takes the acknowledgements and keeps the session.
            request.limits.max_records = 0;
            request.limits.max_wait_ms = 0;
        }
        // An answer too large to hold would use up a delivery attempt of all its records.
        request.limits.max_bytes = request.limits.max_bytes.min(self.largest_fetch().try_into().unwrap_or(i32::MAX));
        let renews = self.uplink.version(api::SHARE_ACKNOWLEDGE, share::RENEWING_VERSIONS).await?.is_some();
        let held = self.uplink.ask_to_rewrite(call, request.to_frame()).await?;
        let received_at = Instant::now();
        let frame = held.bytes.clone();
        let mut response = Response::parse(call, &frame).blame(Peer::Broker)?;
        let mut acquisitions = Acquisition::take_all(&mut response);
        if response.error == code::NONE && !session.waiting.is_empty() {
            self.renew_locks(session).await?;
            if takes_records {
                acquisitions.extend(session.waiting.drain(..).map(|(acquisition, _lease)| acquisition));
            }
        }
        let mut work = Work::new(proxy, held, request.client_id);
        work.persistent = !renews;
        let mut dropped = Vec::new();
        for acquisition in acquisitions {
            let sorted = proxy.sort_shared(&mut work, routes.get(&acquisition.topic), &acquisition).await?;
            let Sorted { batches, delivered, waiting, .. } = sorted;
            if renews && !waiting.is_empty() {
                session.keep(&proxy.memory.shared_records, &acquisition, waiting);
            }
            if !delivered.is_empty() {
                let partition = response.partition(acquisition.topic, acquisition.index);
                (partition.batches, partition.acquired) = (batches, delivered);
            }
            if !sorted.dropped.is_empty() {
                dropped.push((acquisition.topic, acquisition.index, sorted.dropped));
            }
        }
        let mut patcher = response.rewritten(&frame);
        let list = call.response_body(&frame).blame(Peer::Broker)?.starting_at(response.endpoints_at);
        endpoints::replace_list(list, &mut patcher, self.listener).blame(Peer::Broker)?;
        self.uplink.expect(Pending::Local(patcher.finish())).await?;
        self.listener.meters.note_stay(call.key, received_at.elapsed());
        // `work` holds the response's memory until that is written.
        self.uplink.drain().await?;
        drop(work);
        if !dropped.is_empty() {
            // If this fails they come again, and are dropped again.
            self.acknowledge(session, AcknowledgeType::Gap, &dropped).await?;
        }
        Ok(())
    }

    /// Renews the locks of the records that wait, and forgets those whose locks have run out.
    async fn renew_locks(&mut self, session: &mut ShareSession) -> Flow {
        let locked = |(waiting, _): &(Acquisition, _)| (waiting.topic, waiting.index, waiting.acquired.clone());
        let locks: Vec<_> = session.waiting.iter().map(locked).collect();
        let renewed = self.acknowledge(session, AcknowledgeType::Renew, &locks).await?;
        session.waiting.retain(|(waiting, _)| renewed.contains(&(waiting.topic, waiting.index)));
        Ok(())
    }

    /// Sends a ShareAcknowledge of weir's own, and gives the partitions for which it succeeded.
    async fn acknowledge(
        &mut self,
        session: &mut ShareSession,
        kind: AcknowledgeType,
        partitions: &[share::PartitionOffsets],
    ) -> Flow<Vec<(TopicId, i32)>> {
        let version = self.uplink.required_version(api::SHARE_ACKNOWLEDGE, share::VERSIONS).await?;
        let epoch = session.spend_epoch();
        let (call, request) = share::acknowledge_request(version, &session.member, epoch, kind, partitions);
        let response = self.uplink.ask(call, request).await?;
        let mut body = call.response_body(&response).blame(Peer::Broker)?;
        share::acknowledged(call, &mut body).blame(Peer::Broker)
    }
}

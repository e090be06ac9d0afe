//! The request half's side of the broker connection: the client's requests, and weir's own among them.

mod routes;

use std::ops::RangeInclusive;
use std::sync::OnceLock;

use bytes::Bytes;
pub use routes::Routes;
use tokio::sync::oneshot;
use tracing::{debug, info};

use super::auth::{Client, SaslTracker, name_in_token};
use super::close::{CloseReason, MalformedBy, Peer, Result};
use super::inflight::{Pending, Queue};
use super::io::{BufferedFrame, FrameWriter};
use super::listener::Listener;
use crate::kafka::sasl::{Exchange, Principal, PrincipalChanged};
use crate::wire::api::{self, RequestHeader};
use crate::wire::api_versions::{self, BrokerVersions};
use crate::wire::writer::Frame;
use crate::wire::{self, describe_configs, metadata};

/// The bytes that a request may keep in the queue outside the budgets.
const MAX_UNBUDGETED: usize = 32 * 1024;

const BROKER_CLOSED: CloseReason = CloseReason::PeerClosed(Peer::Broker);

/// Sends requests to the broker as one client. Dropping it tells the response half that no more will come.
pub struct Upstream<'a> {
    pub listener: &'a Listener,
    pub client: &'a mut Client,
    /// The broker's `host:port`.
    pub address: &'a str,
    pub writer: &'a mut FrameWriter,
    pub queue: &'a Queue,
    /// The versions that the broker supports, known from the first ApiVersions response on the connection.
    pub versions: &'a OnceLock<BrokerVersions>,
    /// The largest response that the response half can buffer.
    pub max_response: usize,
}

impl Drop for Upstream<'_> {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl Exchange for Upstream<'_> {
    async fn send_request(&mut self, header: RequestHeader, request: Frame) -> anyhow::Result<Bytes> {
        Ok(self.request(header, request).await?)
    }
}

impl Upstream<'_> {
    /// Sends a request, and queues what is to be done with its response.
    pub async fn forward(&mut self, request: &Frame, pending: Pending) -> Result {
        self.queue.push(pending).await;
        self.writer.send(request).await
    }

    /// Queues a response that weir has made, behind those to the earlier requests.
    pub async fn respond_locally(&mut self, response: Frame) {
        self.queue.push(Pending::Local(response)).await;
    }

    /// Sends a request of weir's own with the client's rights, and waits for the response.
    pub async fn request(&mut self, header: RequestHeader, request: Frame) -> Result<Bytes> {
        let (sender, response) = oneshot::channel();
        self.forward(&request, Pending::Internal(header, sender)).await?;
        response.await.map_err(|_| BROKER_CLOSED)
    }

    /// Forwards a client's request, and waits for a copy of the response that the client gets.
    pub async fn observe(&mut self, header: RequestHeader, request: Frame) -> Result<Bytes> {
        let (sender, response) = oneshot::channel();
        self.forward(&request, Pending::Observed(header, sender)).await?;
        response.await.map_err(|_| BROKER_CLOSED)
    }

    /// Forwards a client's request, and takes the response for rewriting.
    pub async fn intercept(&mut self, header: RequestHeader, request: Frame) -> Result<BufferedFrame> {
        let (sender, response) = oneshot::channel();
        self.forward(&request, Pending::Intercepted(header, sender)).await?;
        response.await.map_err(|_| BROKER_CLOSED)
    }

    /// Waits until every earlier request has its response.
    pub async fn drain(&mut self) -> Result {
        let (reached, barrier) = oneshot::channel();
        self.queue.push(Pending::Barrier(reached)).await;
        barrier.await.map_err(|_| BROKER_CLOSED)
    }

    /// Waits for the response to a request that keeps `memory_size` bytes in the queue, if that is much.
    pub async fn drain_if_large(&mut self, memory_size: usize) -> Result {
        if memory_size > MAX_UNBUDGETED { self.drain().await } else { Ok(()) }
    }

    /// Returns the largest `max_bytes` for a fetch. Its response will be buffered, and a few such must fit the
    /// budget together.
    pub fn max_fetch_bytes(&self) -> usize {
        self.max_response / 8
    }

    /// Returns the newest of the `usable` versions of an API that the broker supports.
    pub async fn version(&mut self, key: i16, usable: RangeInclusive<i16>) -> Result<Option<i16>> {
        if self.versions.get().is_none() {
            // The client's own request is preferred: the broker takes the software's name from the last one.
            self.drain().await?;
        }
        if self.versions.get().is_none() {
            let response =
                self.request(api_versions::OLDEST, api_versions::OLDEST.start_request().into_frame()).await?;
            let supported = BrokerVersions::parse(api_versions::OLDEST, &response).malformed_by(Peer::Broker)?;
            self.versions.get_or_init(|| supported.unwrap_or_default());
        }
        Ok(self.versions.get().and_then(|versions| versions.newest(key, usable)))
    }

    /// Returns what [`Self::version`] does, and closes the connection if the broker has no such version.
    pub async fn required_version(&mut self, key: i16, usable: RangeInclusive<i16>) -> Result<i16> {
        self.version(key, usable.clone()).await?.ok_or_else(|| {
            let api = api::name(key);
            CloseReason::Refused(format!("pipelines need {api} in a version of {usable:?}, which the broker lacks"))
        })
    }

    /// Sends the DescribeConfigs request that `build` makes for a version, and parses the response.
    /// Returns `None` if the broker lacks the API, or if `parse` does.
    pub async fn describe_configs<T>(
        &mut self,
        build: impl FnOnce(i16) -> (RequestHeader, Frame),
        parse: fn(RequestHeader, &[u8]) -> wire::Result<Option<T>>,
    ) -> Result<Option<T>> {
        let Some(version) = self.version(api::DESCRIBE_CONFIGS, describe_configs::VERSIONS).await? else {
            return Ok(None);
        };
        let (header, request) = build(version);
        let response = self.request(header, request).await?;
        parse(header, &response).malformed_by(Peer::Broker)
    }

    /// Learns whether the broker serves this connection, with a small Metadata request. A broker that requires
    /// authentication hangs up on it, as it would on the client's own request.
    pub async fn check_served(&mut self) -> Result {
        let version = self.required_version(api::METADATA, metadata::BROKERS_VERSIONS).await?;
        let (header, request) = metadata::brokers_request(version);
        self.request(header, request).await?;
        self.client.is_accepted = true;
        self.client.expires = None;
        Ok(())
    }

    /// Authenticates on the client's behalf, or does so again, if that is due before the next request. No request
    /// may be queued and not yet sent when this is called.
    pub async fn authenticate_if_due(&mut self) -> Result {
        if self.client.admission.is_proxy_auth && self.client.renewal.is_none_or(|renewal| renewal.is_due()) {
            Box::pin(self.authenticate()).await?;
        }
        Ok(())
    }

    async fn authenticate(&mut self) -> Result {
        let listener = self.listener;
        let address = self.client.address;
        let last = self.client.renewal;
        let Some(credentials) = &listener.proxy.brokers.connector.credentials else {
            self.client.renewal = Some(Default::default());
            return Ok(());
        };
        // The timeout of the authentication should not run while the broker holds a long fetch.
        self.drain().await?;
        let accepted = match last {
            Some(last) => credentials.reauthenticate(last, self).await,
            None => credentials.authenticate(self).await,
        };
        let accepted = accepted.map_err(|cause| {
            if cause.is::<PrincipalChanged>() {
                info!(client = %address, "weir's principal has changed, so the broker makes the client connect again");
                return BROKER_CLOSED;
            }
            listener.audit.report_failed_authentication(address, credentials.name, None);
            CloseReason::Unreachable(format!("{cause:#}"))
        })?;
        self.client.renewal = Some(accepted.reauthentication);
        self.client.is_accepted = true;
        if last.is_some() {
            debug!(client = %address, "renewed weir's login");
            return Ok(());
        }
        let name = match accepted.principal {
            Principal::User(name) => Some(name),
            Principal::InToken(token) => name_in_token(&token.0, &listener.config.principal_claim),
        };
        listener.audit.report_authentication(address, "proxy", name.as_deref());
        if !self.client.admission.client_certificates {
            self.client.sasl = SaslTracker::named(name);
        }
        Ok(())
    }
}

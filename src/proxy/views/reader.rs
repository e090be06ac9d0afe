//! Reads views' topics for one client, under its login or under weir's.

use std::sync::Arc;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::protocol::Request;
use tracing::warn;

use super::access::{Right, Rights};
use super::own_connection::OwnConnection;
use crate::config::ReadAs;
use crate::kafka::rpc::{decode_response, encode_request, topic_name};
use crate::proxy::close::{MalformedBy, Peer, Result};
use crate::proxy::io::{BufferedFrame, Reservation};
use crate::proxy::upstream::Upstream;
use crate::views::{Binding, View, ViewState};
use crate::wire::api::{self, RequestHeader};
use crate::wire::code::OrErrorCode;
use crate::wire::writer::Frame;
use crate::wire::{code, metadata};

/// The error for a view that cannot be read for now. Every client retries it, and none resets its offset.
pub const UNAVAILABLE: i16 = code::NOT_LEADER_OR_FOLLOWER;

/// What one connection keeps for reading views under one config.
#[derive(Default)]
pub struct ViewReader {
    rights: Rights,
    own_connection: Option<Box<OwnConnection>>,
    /// The number of Fetch requests so far, by which their rounds take turns to go first.
    pub(super) fetches: usize,
}

/// How a client's request was sent, and so how its parts are.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    pub header: RequestHeader,
    pub client_id: &'a str,
}

impl ViewReader {
    /// Returns the binding of a view that is served and on which the client has a right, or else the client's error.
    pub(super) async fn open(
        &mut self,
        upstream: &mut Upstream<'_>,
        view: &View,
        state: ViewState,
        needed: Right,
    ) -> Result<OrErrorCode<Arc<Binding>>> {
        let Ok(binding) = state else { return Ok(Err(UNAVAILABLE)) };
        Ok(self.rights.check(upstream, view, needed).await?.map(|()| binding))
    }

    /// Sends a request under a login, and returns the response with the memory that it holds. Returns `None` if weir's
    /// own connection has failed, which is no reason to close the client's.
    pub(super) async fn call<R: Request>(
        &mut self,
        upstream: &mut Upstream<'_>,
        login: ReadAs,
        Origin { header, client_id }: Origin<'_>,
        request: &R,
    ) -> Result<Option<(R::Response, Reservation)>> {
        let request = encode_request(header, client_id, request).malformed_by(Peer::Client)?;
        let response = if login == ReadAs::Client {
            upstream.authenticate_if_due().await?;
            Some(upstream.intercept(header, request).await?)
        } else {
            self.request_as_weir(upstream, header, &request).await
        };
        let Some(BufferedFrame { bytes, reservation }) = response else { return Ok(None) };
        Ok(Some((decode_response(header, &bytes).malformed_by(Peer::Broker)?, reservation)))
    }

    async fn request_as_weir(
        &mut self,
        upstream: &Upstream<'_>,
        header: RequestHeader,
        request: &Frame,
    ) -> Option<BufferedFrame> {
        let listener = upstream.listener;
        let response: Result<_> = async {
            let mut connection = match self.own_connection.take() {
                Some(open) if !open.has_expired() => open,
                _ => Box::new(OwnConnection::open(listener, upstream.address).await?),
            };
            let response = connection.request(header, request).await?;
            self.own_connection = Some(connection);
            Ok(response)
        }
        .await;
        let report = |cause: &_| {
            let message = format!("a view cannot be read under weir's own login, so its consumers retry: {cause}");
            if listener.proxy.log_throttle.should_log(&message) {
                warn!("{message}");
            }
        };
        response.inspect_err(report).ok()
    }

    /// Checks that the topic which the broker has just read by its name is still the one that the view is bound to.
    /// A broker's metadata has a new topic before its logs do.
    pub(super) async fn confirm_topic(
        &mut self,
        upstream: &mut Upstream<'_>,
        view: &View,
        binding: &Binding,
    ) -> Result<OrErrorCode<()>> {
        let Some(api_version) = upstream.version(api::METADATA, metadata::TOPIC_NAMES_VERSIONS).await? else {
            return Ok(Ok(()));
        };
        let header = RequestHeader { api_key: api::METADATA, api_version, correlation_id: 0 };
        let topic = MetadataRequestTopic::default().with_name(Some(topic_name(&view.topic)));
        let request = MetadataRequest::default().with_topics(Some(vec![topic])).with_allow_auto_topic_creation(false);
        let response = self.call(upstream, view.read_as, Origin { header, client_id: "weir" }, &request).await?;
        Ok(match response.as_ref().and_then(|(response, _)| response.topics.first()) {
            Some(topic) if topic.topic_id == binding.topic_id => Ok(()),
            Some(topic) if topic.error_code == code::TOPIC_AUTHORIZATION_FAILED => Err(topic.error_code),
            _ => Err(UNAVAILABLE),
        })
    }
}

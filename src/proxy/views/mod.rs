//! The requests that name a view. Reads of the log go to the view's topic, and writes are refused.
//!
//! Groups and offsets need nothing: the brokers keep them on the view's own empty topic.

mod access;
mod by_topic;
mod fetch;
mod metadata;
mod own_connection;
mod reader;

use bytes::Bytes;
pub use fetch::fetch;
use kafka_protocol::messages::{
    DeleteRecordsRequest, DescribeProducersRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest,
    ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
};
use kafka_protocol::protocol::StrBytes;
pub use metadata::show_partitions;
pub use reader::ViewReader;

use super::close::{MalformedBy, Peer, Result};
use super::inflight::Pending;
use super::upstream::Upstream;
use crate::kafka::rpc::{decode_request, encode_response};
use crate::views::Views;
use crate::wire::api::{self, RequestHeader};
use crate::wire::code;

/// Returns whether requests of this API go to [`handle_request`]. Fetch and Produce have their own way.
pub fn intercepts(views: &Views, api_key: i16) -> bool {
    match api_key {
        api::LIST_OFFSETS
        | api::OFFSET_FOR_LEADER_EPOCH
        | api::DELETE_RECORDS
        | api::DESCRIBE_PRODUCERS
        | api::SHARE_GROUP_HEARTBEAT => !views.is_empty(),
        api::METADATA => !views.are_all_served(),
        _ => false,
    }
}

pub async fn handle_request(
    upstream: &mut Upstream<'_>,
    reader: &mut ViewReader,
    header: RequestHeader,
    frame: Bytes,
) -> Result {
    let views = &upstream.listener.proxy.views;
    let response = match header.api_key {
        _ if !views.may_be_named_in(&frame) => None,
        api::METADATA => {
            let request = metadata::without_auto_creation(views, header, frame).malformed_by(Peer::Client)?;
            return upstream.forward(&request, Pending::Relay(header)).await;
        }
        api::LIST_OFFSETS => by_topic::respond::<ListOffsetsRequest>(upstream, reader, header, &frame).await?,
        api::OFFSET_FOR_LEADER_EPOCH => {
            by_topic::respond::<OffsetForLeaderEpochRequest>(upstream, reader, header, &frame).await?
        }
        api::DELETE_RECORDS => by_topic::respond::<DeleteRecordsRequest>(upstream, reader, header, &frame).await?,
        api::DESCRIBE_PRODUCERS => {
            by_topic::respond::<DescribeProducersRequest>(upstream, reader, header, &frame).await?
        }
        _ => refuse_share_group(upstream, header, &frame)?,
    };
    match response {
        Some(response) => {
            let size = response.len();
            upstream.respond_locally(response.into()).await;
            upstream.drain_if_large(size).await
        }
        None => upstream.forward(&frame.into(), Pending::Relay(header)).await,
    }
}

/// Returns the refusal of a heartbeat that subscribes to a view. The partition that is read keeps a share group's
/// delivery state, so that cannot be the view's own. Java takes `INVALID_REQUEST` as fatal, and shows the message.
fn refuse_share_group(upstream: &Upstream, header: RequestHeader, frame: &Bytes) -> Result<Option<Bytes>> {
    let (_, request): (_, ShareGroupHeartbeatRequest) = decode_request(header, frame).malformed_by(Peer::Client)?;
    let mut topics = request.subscribed_topic_names.iter().flatten();
    let Some(view) = topics.find(|name| upstream.listener.proxy.views.contains(name)) else { return Ok(None) };
    let message = format!("{} is a view, which a share group cannot read; use a consumer group", view.as_str());
    upstream.listener.audit.report_refusal(upstream.client, "view", &message);
    let response = ShareGroupHeartbeatResponse::default()
        .with_error_code(code::INVALID_REQUEST)
        .with_error_message(Some(StrBytes::from_string(message)));
    encode_response(header, &response).map(Some).malformed_by(Peer::Client)
}

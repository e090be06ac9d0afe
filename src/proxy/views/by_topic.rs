//! ListOffsets, OffsetForLeaderEpoch, DeleteRecords and DescribeProducers, which are taken apart by topic.
//!
//! Each view gets a request of its own, as a broker refuses one that names a partition twice.

use bytes::Bytes;
use kafka_protocol::messages::delete_records_request::DeleteRecordsTopic;
use kafka_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::{PartitionResponse, TopicResponse};
use kafka_protocol::messages::list_offsets_request::ListOffsetsTopic;
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderTopic;
use kafka_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DescribeProducersRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest, TopicName,
};
use kafka_protocol::protocol::Request;

use super::access::Right;
use super::reader::{Origin, UNAVAILABLE, ViewReader};
use crate::config::ReadAs;
use crate::kafka::rpc::{decode_request, encode_response, topic_name};
use crate::proxy::close::{MalformedBy, Peer, Result};
use crate::proxy::upstream::Upstream;
use crate::views::{View, ViewState};
use crate::wire::api::RequestHeader;
use crate::wire::code;
use crate::wire::code::OrErrorCode;

/// The replica id of a consumer. With any other, a client could use a broker's rights that weir's login may have.
const CONSUMER: i32 = -1;

/// A request that lists partitions by topic, as its response does.
pub trait ByTopic: Request<Response: Default> + Clone {
    type Topic: Clone;
    type TopicResponse;

    fn topics(&mut self) -> &mut Vec<Self::Topic>;

    fn name(topic: &mut Self::Topic) -> &mut TopicName;

    fn responses(response: &mut Self::Response) -> &mut Vec<Self::TopicResponse>;

    fn response_name(response: &mut Self::TopicResponse) -> &mut TopicName;

    /// Returns a response that has this error for each partition.
    fn refusal(topic: &Self::Topic, error: i16) -> Self::TopicResponse;

    /// Returns the request to send for a view, with no topic yet, or `None` if views refuse the API.
    fn for_view(&self) -> Option<Self> {
        None
    }
}

/// Returns the response to a request, or `None` if that names no view.
pub async fn respond<R: ByTopic>(
    upstream: &mut Upstream<'_>,
    reader: &mut ViewReader,
    header: RequestHeader,
    frame: &Bytes,
) -> Result<Option<Bytes>> {
    let views = &upstream.listener.proxy.views;
    let (client_id, mut request): (_, R) = decode_request(header, frame).malformed_by(Peer::Client)?;
    let origin = Origin { header, client_id: &client_id };
    let of_views: Vec<_> = request.topics().extract_if(.., |topic| views.contains(R::name(topic))).collect();
    if of_views.is_empty() {
        return Ok(None);
    }
    let mut response = R::Response::default();
    if !request.topics().is_empty() {
        let others = reader.call(upstream, ReadAs::Client, origin, &request).await?;
        response = others.map(|(response, _)| response).unwrap_or_default();
        request.topics().clear();
    }
    for mut topic in of_views {
        let Some((view, state)) = views.get(R::name(&mut topic)) else { continue };
        let result = match request.for_view() {
            Some(mut own) => {
                own.topics().push(topic.clone());
                read(upstream, reader, origin, view, state, own).await?
            }
            None => Err(code::INVALID_TOPIC),
        };
        let mut result = result.unwrap_or_else(|error| R::refusal(&topic, error));
        *R::response_name(&mut result) = topic_name(&view.name);
        R::responses(&mut response).push(result);
    }
    encode_response(header, &response).map(Some).malformed_by(Peer::Broker)
}

/// Sends a request whose one topic is a view to the topic that holds its records.
async fn read<R: ByTopic>(
    upstream: &mut Upstream<'_>,
    reader: &mut ViewReader,
    origin: Origin<'_>,
    view: &View,
    state: ViewState,
    mut request: R,
) -> Result<OrErrorCode<R::TopicResponse>> {
    let binding = match reader.open(upstream, view, state, Right::Describe).await? {
        Ok(binding) => binding,
        Err(error) => return Ok(Err(error)),
    };
    *R::name(&mut request.topics()[0]) = topic_name(&view.topic);
    let response = reader.call(upstream, view.read_as, origin, &request).await?;
    let result = response.and_then(|(mut response, _)| R::responses(&mut response).pop());
    Ok(reader.confirm_topic(upstream, view, &binding).await?.and(result.ok_or(UNAVAILABLE)))
}

/// Implements the accessors, which differ only in the field that has a topic's name.
macro_rules! accessors {
    ($name:ident) => {
        fn topics(&mut self) -> &mut Vec<Self::Topic> {
            &mut self.topics
        }

        fn name(topic: &mut Self::Topic) -> &mut TopicName {
            &mut topic.$name
        }

        fn responses(response: &mut Self::Response) -> &mut Vec<Self::TopicResponse> {
            &mut response.topics
        }

        fn response_name(response: &mut Self::TopicResponse) -> &mut TopicName {
            &mut response.$name
        }
    };
}

impl ByTopic for ListOffsetsRequest {
    type Topic = ListOffsetsTopic;
    type TopicResponse = ListOffsetsTopicResponse;
    accessors!(name);

    fn refusal(topic: &Self::Topic, error: i16) -> Self::TopicResponse {
        let refused = ListOffsetsPartitionResponse::default().with_error_code(error);
        let partitions = topic.partitions.iter().map(|it| refused.clone().with_partition_index(it.partition_index));
        Self::TopicResponse::default().with_partitions(partitions.collect())
    }

    fn for_view(&self) -> Option<Self> {
        Some(self.clone().with_replica_id(CONSUMER.into()))
    }
}

impl ByTopic for OffsetForLeaderEpochRequest {
    type Topic = OffsetForLeaderTopic;
    type TopicResponse = OffsetForLeaderTopicResult;
    accessors!(topic);

    fn refusal(topic: &Self::Topic, error: i16) -> Self::TopicResponse {
        let refused = EpochEndOffset::default().with_error_code(error);
        let partitions = topic.partitions.iter().map(|it| refused.clone().with_partition(it.partition));
        Self::TopicResponse::default().with_partitions(partitions.collect())
    }

    fn for_view(&self) -> Option<Self> {
        Some(self.clone().with_replica_id(CONSUMER.into()))
    }
}

impl ByTopic for DeleteRecordsRequest {
    type Topic = DeleteRecordsTopic;
    type TopicResponse = DeleteRecordsTopicResult;
    accessors!(name);

    fn refusal(topic: &Self::Topic, error: i16) -> Self::TopicResponse {
        let refused = DeleteRecordsPartitionResult::default().with_error_code(error).with_low_watermark(-1);
        let partitions = topic.partitions.iter().map(|it| refused.clone().with_partition_index(it.partition_index));
        Self::TopicResponse::default().with_partitions(partitions.collect())
    }
}

impl ByTopic for DescribeProducersRequest {
    type Topic = TopicRequest;
    type TopicResponse = TopicResponse;
    accessors!(name);

    fn refusal(topic: &Self::Topic, error: i16) -> Self::TopicResponse {
        let refused = PartitionResponse::default().with_error_code(error);
        let partitions = topic.partition_indexes.iter().map(|index| refused.clone().with_partition_index(*index));
        Self::TopicResponse::default().with_partitions(partitions.collect())
    }
}

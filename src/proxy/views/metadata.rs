//! Metadata and DescribeTopicPartitions, in which a view has the leaders, epochs and replicas of its topic.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::{DescribeTopicPartitionsResponse, MetadataRequest, MetadataResponse};
use uuid::Uuid;

use crate::kafka::rpc::{decode_request, decode_response, encode_request, encode_response};
use crate::views::{Binding, ViewProblem, Views};
use crate::wire::api::{self, RequestHeader};
use crate::wire::code::OrErrorCode;
use crate::wire::writer::Frame;
use crate::wire::{self, code};

/// The first version of Metadata that can forbid the creation of topics.
const FIRST_WITH_AUTO_CREATION_FLAG: i16 = 4;

/// Keeps a request from creating a view's topic, which would get the cluster's default number of partitions.
pub fn without_auto_creation(views: &Views, header: RequestHeader, frame: Bytes) -> wire::Result<Frame> {
    let (client_id, request): (_, MetadataRequest) = decode_request(header, &frame)?;
    let mut names = request.topics.iter().flatten().filter_map(|topic| topic.name.as_ref());
    let may_be_absent = names.any(|name| views.get(name).is_some_and(|(_, state)| state.is_err()));
    if !may_be_absent || header.api_version < FIRST_WITH_AUTO_CREATION_FLAG {
        return Ok(frame.into());
    }
    encode_request(header, &client_id, &request.with_allow_auto_topic_creation(false))
}

/// Returns a response in which each view has its topic's partitions.
pub async fn show_partitions(views: &Views, header: RequestHeader, frame: Bytes) -> wire::Result<Bytes> {
    if !views.may_be_named_in(&frame) {
        return Ok(frame);
    }
    // A client asks because a leader has moved, so an old result will not do.
    views.refresh().await;
    if header.api_key == api::METADATA {
        in_metadata(views, header, &frame)
    } else {
        in_description(views, header, &frame)
    }
}

/// Returns the binding to show for a topic of a response, or its error. Returns `None` for any topic that stays as it is.
fn binding_for(views: &Views, name: &str, id: Uuid, error: i16) -> Option<OrErrorCode<Arc<Binding>>> {
    let (_, state) = views.get(name).filter(|_| error != code::TOPIC_AUTHORIZATION_FAILED)?;
    Some(match state {
        Ok(binding) if error == code::NONE && (id.is_nil() || id == binding.view_id) => Ok(binding),
        Err(ViewProblem::NoTopic) => Err(code::UNKNOWN_TOPIC_OR_PARTITION),
        // A consumer that saw the view's own empty log would go back to offset 0, and commit that.
        _ => Err(code::LEADER_NOT_AVAILABLE),
    })
}

fn in_metadata(views: &Views, header: RequestHeader, frame: &Bytes) -> wire::Result<Bytes> {
    let mut response: MetadataResponse = decode_response(header, frame)?;
    for topic in &mut response.topics {
        let name = topic.name.as_ref().map_or("", |name| name.as_str());
        match binding_for(views, name, topic.topic_id, topic.error_code) {
            None => {}
            Some(Ok(binding)) => topic.partitions.clone_from(&binding.partitions),
            Some(Err(error)) => {
                topic.error_code = error;
                topic.partitions.clear();
            }
        }
    }
    encode_response(header, &response)
}

fn in_description(views: &Views, header: RequestHeader, frame: &Bytes) -> wire::Result<Bytes> {
    let mut response: DescribeTopicPartitionsResponse = decode_response(header, frame)?;
    for topic in &mut response.topics {
        let name = topic.name.as_ref().map_or("", |name| name.as_str());
        match binding_for(views, name, topic.topic_id, topic.error_code) {
            None => {}
            // The response is one page, so it keeps the partitions that it has.
            Some(Ok(binding)) => topic.partitions.retain_mut(|partition| {
                let Some(shown) = binding.partitions.get(partition.partition_index as usize) else { return false };
                partition.error_code = shown.error_code;
                partition.leader_id = shown.leader_id;
                partition.leader_epoch = shown.leader_epoch;
                partition.replica_nodes.clone_from(&shown.replica_nodes);
                partition.isr_nodes.clone_from(&shown.isr_nodes);
                partition.offline_replicas.clone_from(&shown.offline_replicas);
                partition.eligible_leader_replicas = Some(Vec::new());
                partition.last_known_elr = Some(Vec::new());
                true
            }),
            Some(Err(error)) => {
                topic.error_code = error;
                topic.partitions.clear();
            }
        }
    }
    encode_response(header, &response)
}

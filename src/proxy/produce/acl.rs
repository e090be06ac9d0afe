//! Whether a client may write a topic, as the broker says on the client's own connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::proxy::close::{MalformedBy, Peer, Result};
use crate::proxy::upstream::Upstream;
use crate::wire::code::OrErrorCode;
use crate::wire::{api, code, metadata, produce};

/// How long a grant is remembered. The broker still checks every batch that it gets, so this only bounds how long a
/// client whose right was revoked can cause dead letters.
const GRANT_TTL: Duration = Duration::from_secs(10);

/// The topics that a connection may write.
#[derive(Default)]
pub struct Permissions(HashMap<Arc<str>, Grant>);

struct Grant {
    partitions: i32,
    /// Whether the broker has said that the client may write. It is false if Metadata did not say, and no proof was
    /// needed.
    is_proven: bool,
    at: Instant,
}

impl Permissions {
    /// Returns the topic's partition count, if the client may write it. A `highest` partition beyond the count that is
    /// remembered may have been added since. `needs_proof` is for a batch that weir may act on without forwarding it.
    pub(super) async fn writable_partitions(
        &mut self,
        upstream: &mut Upstream<'_>,
        topic: &Arc<str>,
        highest: i32,
        needs_proof: bool,
    ) -> Result<OrErrorCode<i32>> {
        let suffices = |grant: &&Grant| {
            highest < grant.partitions && (grant.is_proven || !needs_proof) && grant.at.elapsed() < GRANT_TTL
        };
        if let Some(grant) = self.0.get(topic).filter(suffices) {
            return Ok(Ok(grant.partitions));
        }
        let version = upstream.required_version(api::METADATA, metadata::AUTHORIZED_OPERATIONS_VERSIONS).await?;
        let (header, request) = metadata::authorized_operations_request(version, topic);
        let response = upstream.request(header, request).await?;
        let topics = metadata::Response::parse(header, &response)
            .and_then(metadata::Response::topics)
            .malformed_by(Peer::Broker)?;
        let Some(found) = topics.first() else { return Ok(Err(code::TRY_AGAIN)) };
        let may_write = match found.may_write() {
            None if found.error_code == code::NONE && needs_proof => Some(may_produce_nothing(upstream, topic).await?),
            reported => reported,
        };
        Ok(match (found.error_code, may_write) {
            (_, Some(false)) | (code::TOPIC_AUTHORIZATION_FAILED, _) => {
                let message = format!("refused a batch, as the broker does not let the client write {topic:?}");
                upstream.listener.audit.report_refusal(upstream.client, "acl", &message);
                Err(code::TOPIC_AUTHORIZATION_FAILED)
            }
            (code::NONE, _) => {
                self.0.retain(|_, grant| grant.at.elapsed() < GRANT_TTL);
                let partitions = found.leaders.len() as i32;
                let grant = Grant { partitions, is_proven: may_write.is_some(), at: Instant::now() };
                self.0.insert(topic.clone(), grant);
                Ok(partitions)
            }
            (error @ (code::UNKNOWN_TOPIC_OR_PARTITION | code::INVALID_TOPIC), _) => Err(error),
            _ => Err(code::TRY_AGAIN),
        })
    }
}

/// Tests the right to write with an empty Produce request, for a broker that reports no authorised operations. The
/// broker checks that right before it finds that there is no batch.
async fn may_produce_nothing(upstream: &mut Upstream<'_>, topic: &Arc<str>) -> Result<bool> {
    let version = upstream.required_version(api::PRODUCE, produce::EMPTY_VERSIONS).await?;
    let (header, request) = produce::empty_request(version, topic);
    let response = upstream.request(header, request).await?;
    let response = produce::Response::parse(header, &response).malformed_by(Peer::Broker)?;
    let mut errors =
        response.topics.iter().flat_map(|(_, partitions)| partitions).map(|partition| partition.error_code);
    Ok(errors
        .next()
        .is_some_and(|error| !matches!(error, code::TOPIC_AUTHORIZATION_FAILED | code::CLUSTER_AUTHORIZATION_FAILED)))
}

//! Whether a client may write a topic, asked of the broker on the client's own connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::proxy::closed::{Blame, Flow, Peer};
use crate::proxy::requests::Requests;
use crate::wire::producers::Coded;
use crate::wire::{api, code, metadata, produce};

/// The broker still checks every batch that it gets. This bounds how long a client whose right was
/// revoked can cause dead letters.
const GRANT_HOLDS: Duration = Duration::from_secs(10);

/// The topics that a connection may write.
#[derive(Default)]
pub struct Permissions(HashMap<Arc<str>, Grant>);

struct Grant {
    partitions: i32,
    /// False if the broker has not said whether the client may write, and was not pressed.
    is_proven: bool,
    at: Instant,
}

impl Requests<'_> {
    /// The topic's partition count, if the client may write it. A `highest` partition beyond the
    /// count that is remembered may have been added since. `needs_proof` is for a batch that weir
    /// may act on without forwarding it.
    pub(super) async fn writable_partitions(
        &mut self,
        topic: &Arc<str>,
        highest: i32,
        needs_proof: bool,
    ) -> Flow<Coded<i32>> {
        let serves = |grant: &&Grant| {
            highest < grant.partitions && (grant.is_proven || !needs_proof) && grant.at.elapsed() < GRANT_HOLDS
        };
        if let Some(grant) = self.permissions.0.get(topic).filter(serves) {
            return Ok(Ok(grant.partitions));
        }
        let version = self.uplink.required_version(api::METADATA, metadata::FOR_OPERATIONS).await?;
        let (call, request) = metadata::ask_operations(version, topic);
        let answer = self.uplink.ask(call, request).await?;
        let topics =
            metadata::Response::parse(call, &answer).and_then(metadata::Response::topics).blame(Peer::Broker)?;
        let Some(found) = topics.first() else { return Ok(Err(code::TRY_AGAIN)) };
        let may_write = match found.may_write() {
            None if found.error == code::NONE && needs_proof => Some(self.may_produce_nothing(topic).await?),
            reported => reported,
        };
        Ok(match (found.error, may_write) {
            (_, Some(false)) | (code::TOPIC_AUTHORIZATION_FAILED, _) => {
                let (client, principal) = (self.session.client, self.session.login.principal.as_deref());
                let message = format!("refused a batch, as the broker does not let the client write {topic:?}");
                self.listener.report_refusal(client, principal, "acl", &message);
                Err(code::TOPIC_AUTHORIZATION_FAILED)
            }
            (code::NONE, _) => {
                self.permissions.0.retain(|_, grant| grant.at.elapsed() < GRANT_HOLDS);
                let partitions = found.leaders.len() as i32;
                let grant = Grant { partitions, is_proven: may_write.is_some(), at: Instant::now() };
                self.permissions.0.insert(topic.clone(), grant);
                Ok(partitions)
            }
            (error @ (code::UNKNOWN_TOPIC_OR_PARTITION | code::INVALID_TOPIC), _) => Err(error),
            _ => Err(code::TRY_AGAIN),
        })
    }

    /// For a broker that reports no authorised operations. It checks the right to write before it finds no batch.
    async fn may_produce_nothing(&mut self, topic: &Arc<str>) -> Flow<bool> {
        let version = self.uplink.required_version(api::PRODUCE, produce::EMPTY_VERSIONS).await?;
        let (call, request) = produce::empty_request(version, topic);
        let response = produce::Response::parse(call, &self.uplink.ask(call, request).await?).blame(Peer::Broker)?;
        let mut errors = response.topics.iter().flat_map(|(_, answers)| answers).map(|answer| answer.error);
        Ok(errors.next().is_some_and(|error| {
            !matches!(error, code::TOPIC_AUTHORIZATION_FAILED | code::CLUSTER_AUTHORIZATION_FAILED)
        }))
    }
}

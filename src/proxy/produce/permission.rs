//! Whether a client may write a topic, asked of the broker on the client's own connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::proxy::closed::{Blame, Flow, Peer};
use crate::proxy::requests::Requests;
use crate::wire::producers::Coded;
use crate::wire::{code, metadata};

/// The broker still checks every batch that it gets. This bounds how long a client whose right was
/// revoked can cause dead letters.
const GRANT_HOLDS: Duration = Duration::from_secs(10);

/// The topics that a connection may write, their partition counts, and when the broker said so.
#[derive(Default)]
pub struct Permissions(HashMap<Arc<str>, (i32, Instant)>);

impl Requests<'_> {
    /// The topic's partition count, if the client may write it. A `highest` partition beyond the
    /// count that is remembered may have been added since.
    pub(super) async fn writable_partitions(&mut self, topic: &Arc<str>, highest: i32) -> Flow<Coded<i32>> {
        if let Some((count, _)) =
            self.permissions.0.get(topic).filter(|(count, granted)| highest < *count && granted.elapsed() < GRANT_HOLDS)
        {
            return Ok(Ok(*count));
        }
        let (call, request) = metadata::ask_operations(topic);
        let answer = self.uplink.ask(call, request).await?;
        let topics =
            metadata::Response::parse(call, &answer).and_then(metadata::Response::topics).blame(Peer::Broker)?;
        Ok(match topics.first().map(|topic| (topic.error, topic.may_write())) {
            Some((_, Some(false)) | (code::TOPIC_AUTHORIZATION_FAILED, _)) => {
                let (client, principal) = (self.session.client, self.session.login.principal.as_deref());
                let message = format!("refused a batch, as the broker does not let the client write {topic:?}");
                self.listener.report_refusal(client, principal, "acl", &message);
                Err(code::TOPIC_AUTHORIZATION_FAILED)
            }
            // Servers that have no ACLs may not report operations at all.
            Some((code::NONE, _)) => {
                self.permissions.0.retain(|_, (_, granted)| granted.elapsed() < GRANT_HOLDS);
                let count = topics[0].leaders.len() as i32;
                self.permissions.0.insert(topic.clone(), (count, Instant::now()));
                Ok(count)
            }
            Some((error @ (code::UNKNOWN_TOPIC_OR_PARTITION | code::INVALID_TOPIC), _)) => Err(error),
            _ => Err(code::TRY_AGAIN),
        })
    }
}

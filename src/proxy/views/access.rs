//! What a client may do with a view, as the broker says on the client's own connection.
//!
//! The broker never sees a view's name in a read, so it checks no right on the view by itself.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::config::ReadAs;
use crate::proxy::close::{MalformedBy, Peer, Result};
use crate::proxy::upstream::Upstream;
use crate::views::View;
use crate::wire::code::OrErrorCode;
use crate::wire::{api, code, metadata};

/// How long the broker's response is remembered.
const RIGHTS_TTL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    Describe,
    Read,
}

/// The greatest right that one client has on each view, and when the broker said so.
#[derive(Default)]
pub struct Rights(HashMap<String, (Option<Right>, Instant)>);

impl Rights {
    pub async fn check(&mut self, upstream: &mut Upstream<'_>, view: &View, needed: Right) -> Result<OrErrorCode<()>> {
        let granted = match self.0.get(&view.name) {
            Some((granted, at)) if at.elapsed() < RIGHTS_TTL => *granted,
            _ => {
                let at = Instant::now();
                let granted = match request_right(upstream, view).await? {
                    Ok(granted) => granted,
                    Err(error) => return Ok(Err(error)),
                };
                self.0.insert(view.name.clone(), (granted, at));
                granted
            }
        };
        if granted < Some(needed) {
            let message =
                format!("refused a read, as the broker does not let the client read the view {:?}", view.name);
            upstream.listener.audit.report_refusal(upstream.client, "acl", &message);
            return Ok(Err(code::TOPIC_AUTHORIZATION_FAILED));
        }
        Ok(Ok(()))
    }
}

async fn request_right(upstream: &mut Upstream<'_>, view: &View) -> Result<OrErrorCode<Option<Right>>> {
    let version = upstream.required_version(api::METADATA, metadata::AUTHORIZED_OPERATIONS_VERSIONS).await?;
    let (header, request) = metadata::authorized_operations_request(version, &view.name);
    let response = upstream.request(header, request).await?;
    let topics = metadata::Response::parse(header, &response).and_then(metadata::Response::topics);
    Ok(match topics.malformed_by(Peer::Broker)?.first() {
        Some(topic) if topic.error_code == code::TOPIC_AUTHORIZATION_FAILED => Ok(None),
        Some(topic) if topic.error_code == code::NONE => {
            // Where the broker reports no operations, only its own check of the client's read is left.
            let may_read = topic.may_read().unwrap_or(view.read_as == ReadAs::Client);
            Ok(Some(if may_read { Right::Read } else { Right::Describe }))
        }
        _ => Err(code::NOT_LEADER_OR_FOLLOWER),
    })
}

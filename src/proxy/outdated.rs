//! Answers to fetches that were asked under pipelines which have since been replaced.
//!
//! A broker can hold a fetch for long, and then answer with records written after the change. So the
//! answer goes out without its records, and the client asks for them again.

use super::closed::{Blame, Flow, Peer};
use super::responses::Responses;
use crate::wire::api::{self, Call};
use crate::wire::endpoints::{self, Advertise};
use crate::wire::writer::{Frame, Patcher};
use crate::wire::{self, fetch, share};

impl Responses<'_> {
    pub(super) async fn withhold_all(&mut self, call: Call) -> Flow {
        let held = self.hold(call, false).await?;
        let answer = without_records(call, &held.bytes, self.listener).blame(Peer::Broker)?;
        self.outlet.send(&answer).await
    }
}

fn without_records(call: Call, frame: &bytes::Bytes, names: &impl Advertise) -> wire::Result<Frame> {
    if call.key == api::SHARE_FETCH {
        let mut response = share::Response::parse(call, frame)?;
        for partition in response.topics.iter_mut().flat_map(|(_, partitions)| partitions) {
            partition.batches.clear();
            partition.acquired.clear();
        }
        let mut patcher = response.rewritten(frame);
        endpoints::replace_list(call.response_body(frame)?.starting_at(response.endpoints_at), &mut patcher, names)?;
        return Ok(patcher.finish());
    }
    let mut patcher = Patcher::new(frame.clone(), call.is_flexible());
    let response = fetch::Response::parse(call, frame)?;
    let partitions = response.topics.iter().flat_map(|(_, partitions)| partitions);
    for partition in partitions.filter(|partition| !partition.records.is_empty()) {
        partition.replace(&mut patcher, partition.error, &[]);
    }
    if endpoints::carries_addresses(call) {
        endpoints::replace_hints(frame, response.tags_at, &mut patcher, names)?;
    }
    Ok(patcher.finish())
}

//! Responses to fetches that were sent under pipelines which have since been replaced.
//!
//! A broker can hold a fetch for long, and then respond with records written after the change. So the response goes out
//! without its records, and the client fetches them again.

use crate::wire::api::{self, RequestHeader};
use crate::wire::endpoints::{self, Advertise};
use crate::wire::writer::{Frame, Patcher};
use crate::wire::{self, fetch, share};

/// Returns a Fetch or ShareFetch response with every record taken out.
pub fn without_records(header: RequestHeader, frame: &bytes::Bytes, addresses: &impl Advertise) -> wire::Result<Frame> {
    if header.api_key == api::SHARE_FETCH {
        let mut response = share::Response::parse(header, frame)?;
        for partition in response.topics.iter_mut().flat_map(|(_, partitions)| partitions) {
            partition.batches.clear();
            partition.acquired.clear();
        }
        let mut patcher = response.rewritten(frame);
        endpoints::replace_node_endpoints(
            header.response_body(frame)?.starting_at(response.endpoints_at),
            &mut patcher,
            addresses,
        )?;
        return Ok(patcher.finish());
    }
    let mut patcher = Patcher::new(frame.clone(), header.is_flexible());
    let response = fetch::Response::parse(header, frame)?;
    let partitions = response.topics.iter().flat_map(|(_, partitions)| partitions);
    for partition in partitions.filter(|partition| !partition.records.is_empty()) {
        partition.replace(&mut patcher, partition.error_code, &[]);
    }
    if endpoints::carries_addresses(header) {
        endpoints::replace_hints(frame, response.tags_at, &mut patcher, addresses)?;
    }
    Ok(patcher.finish())
}

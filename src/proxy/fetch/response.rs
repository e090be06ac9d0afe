//! Runs the records of a Fetch response through the pipelines.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;

use super::assemble::{Delivery, Layout};
use super::stall::{STALL_DELAY, StallReason, report_stall};
use crate::proxy::close::{MalformedBy, Peer, Result};
use crate::proxy::inflight::{InFlightFetch, WantedPartition};
use crate::proxy::io::{BufferedFrame, FrameWriter};
use crate::proxy::listener::Listener;
use crate::proxy::quirks::marker_form;
use crate::proxy::rewriter::FrameRewriter;
use crate::proxy::route::Route;
use crate::proxy::state::{Proxy, SideOutputResult};
use crate::rewrite::{BatchInput, Chain, SideRecord};
use crate::wire::fetch::{FetchPartition, FetchedPartition, Response};
use crate::wire::writer::Patcher;
use crate::wire::{code, endpoints};

/// The state of one response while its partitions are rewritten.
struct FetchRewriter<'a> {
    proxy: &'a Proxy,
    rewriter: FrameRewriter<'a>,
    patcher: Patcher,
    request: &'a InFlightFetch,
    /// The bytes that the response may still take. Records can grow, and clients have a hard limit on frames.
    bytes_left: usize,
    has_data: bool,
    has_stall: bool,
}

/// Rewrites the broker's response to `request`, and writes it to the client. Returns whether a partition was withheld.
pub async fn handle_response(
    listener: &Listener,
    request: &InFlightFetch,
    buffered: BufferedFrame,
    writer: &mut FrameWriter,
) -> Result<bool> {
    let header = request.header;
    let proxy = &listener.proxy;
    let frame = buffered.bytes.clone();
    let parsed = Response::parse(header, &frame).malformed_by(Peer::Broker)?;
    let mut fetch = FetchRewriter {
        proxy,
        rewriter: FrameRewriter::new(proxy, buffered, request.client_id.clone()),
        patcher: Patcher::new(frame.clone(), header.is_flexible()),
        request,
        bytes_left: request.max_bytes.max(frame.len()),
        has_data: false,
        has_stall: false,
    };
    for (topic, mut partitions) in parsed.topics {
        partitions.retain(|partition| !partition.records.is_empty());
        match request.wanted.topics.get(&topic).map(|topic| (&topic.route, &topic.partitions)) {
            Some((Route::Plain(_), _)) => fetch.has_data |= !partitions.is_empty(),
            Some((Route::Through(chain), wanted)) => fetch.rewrite_topic(chain, partitions, wanted).await?,
            Some((Route::Unknown(error), _)) => fetch.withhold_all(&partitions, *error),
            Some((Route::ReadOnly(_), _)) | None => fetch.withhold_all(&partitions, code::NONE),
        }
    }
    let FetchRewriter { mut patcher, rewriter, has_data, has_stall, .. } = fetch;
    if endpoints::carries_addresses(header) {
        endpoints::replace_hints(&frame, parsed.tags_at, &mut patcher, listener).malformed_by(Peer::Broker)?;
    }
    let response = patcher.finish();
    if has_stall && !has_data {
        let response = response.detached();
        drop((rewriter, frame));
        tokio::time::sleep(STALL_DELAY).await;
        writer.send(&response).await?;
    } else {
        writer.send(&response).await?;
    }
    Ok(has_stall)
}

impl FetchRewriter<'_> {
    /// Takes a partition's records out of the response, and gives it this error code.
    fn withhold(&mut self, partition: &FetchedPartition, error: i16) {
        partition.replace(&mut self.patcher, error, &[]);
        self.has_stall = true;
    }

    fn withhold_all(&mut self, partitions: &[FetchedPartition], error: i16) {
        for partition in partitions {
            self.withhold(partition, error);
        }
    }

    async fn rewrite_topic(
        &mut self,
        chain: &Arc<Chain>,
        partitions: Vec<FetchedPartition>,
        wanted: &HashMap<i32, WantedPartition>,
    ) -> Result {
        let mut inputs = Vec::new();
        let mut layouts = Vec::new();
        for partition in &partitions {
            // A partition that was not requested gets an offset past all its records.
            let wanted = match wanted.get(&partition.index) {
                Some(WantedPartition { listed, is_held: false }) => *listed,
                Some(WantedPartition { listed, is_held: true }) => FetchPartition { max_bytes: 0, ..*listed },
                None => FetchPartition::new(partition.index, i64::MAX, 0),
            };
            let aborted = if self.request.read_committed { &partition.aborted_transactions[..] } else { &[] };
            let marker =
                marker_form(self.request.header.api_version, wanted.current_leader_epoch, &self.request.client_id);
            layouts.push(Layout::new(partition.records.clone(), aborted, wanted, marker, &mut inputs));
        }
        let mut results = self.rewriter.rewrite(chain, &inputs).await?.into_iter();
        for (partition, layout) in partitions.iter().zip(layouts) {
            let own = results.by_ref().take(layout.inputs.len()).collect();
            let delivery = layout.assemble(own, self.bytes_left, !self.has_data);
            let delivery =
                self.write_dead_letters(chain, delivery, &layout, &mut inputs[layout.inputs.clone()]).await?;
            self.deliver(chain, partition, layout.wanted.fetch_offset, delivery);
        }
        Ok(())
    }

    /// Writes a delivery's dead letters, and returns what may be delivered after that.
    async fn write_dead_letters(
        &mut self,
        chain: &Arc<Chain>,
        delivery: Delivery,
        layout: &Layout,
        inputs: &mut [BatchInput],
    ) -> Result<Delivery> {
        let dead_letters: Vec<&SideRecord> = delivery.used.iter().flat_map(|rewritten| &rewritten.side).collect();
        // A consumer stalls at an unwritable dead letter and fetches it again and again. With that one tried alone
        // first, those behind it are not written each time.
        let (first, rest) = dead_letters.split_at(dead_letters.len().min(1));
        let mut written = self.rewriter.write_side_outputs(first).await;
        if matches!(written, SideOutputResult::All) {
            written = self.rewriter.write_side_outputs(rest).await;
        }
        match written {
            SideOutputResult::All => Ok(delivery),
            SideOutputResult::NotYet(_) => Ok(Delivery::stalled(StallReason::Unwritten)),
            SideOutputResult::Except(blocked) => {
                drop(delivery);
                self.rewriter.discard_results();
                if let Some(first) = blocked.first() {
                    for input in inputs.iter_mut() {
                        input.unwritable.push(first.position);
                    }
                }
                Ok(layout.assemble(self.rewriter.rewrite(chain, inputs).await?, self.bytes_left, !self.has_data))
            }
        }
    }

    fn deliver(&mut self, chain: &Chain, partition: &FetchedPartition, offset: i64, delivery: Delivery) {
        for rewritten in &delivery.used {
            chain.count(&rewritten.counts);
        }
        let Some(stall_reason) = delivery.stall_reason.filter(|_| delivery.batches.is_empty()) else {
            let batches: Vec<_> = delivery.batches.into_iter().map(|batch| batch.bytes).collect();
            self.bytes_left = self.bytes_left.saturating_sub(batches.iter().map(Bytes::len).sum());
            self.has_data |= !batches.is_empty();
            return partition.replace(&mut self.patcher, partition.error_code, &batches);
        };
        let error = report_stall(self.proxy, chain, partition.index, offset, &stall_reason);
        if error == code::NONE {
            self.proxy.consumers.waiting_fetches.entry((chain.topic().clone(), partition.index, offset)).or_insert(());
        }
        self.withhold(partition, error);
    }
}

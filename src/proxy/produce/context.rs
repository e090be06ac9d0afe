//! What the handling of one Produce request needs at each step.

use std::sync::Arc;

use super::acl::Permissions;
use crate::proxy::close::Result;
use crate::proxy::quirks::ProducerQuirks;
use crate::proxy::rewriter::FrameRewriter;
use crate::proxy::sequence::RetryGate;
use crate::proxy::state::{Producers, SizeLimit};
use crate::proxy::upstream::Upstream;
use crate::rewrite::Chain;
use crate::wire::produce::Request;
use crate::wire::{TopicRef, describe_configs};

/// A Produce request whose batches are being rewritten, and the connection that it came on.
pub struct ProduceContext<'a, 'connection> {
    pub upstream: &'a mut Upstream<'connection>,
    pub permissions: &'a mut Permissions,
    pub retry_gate: &'a mut RetryGate,
    pub producers: &'a Producers,
    /// The request, without its topics.
    pub request: Request,
    pub rewriter: FrameRewriter<'a>,
    pub quirks: ProducerQuirks,
    /// The longest throttle time that the broker has given in its response to a part of a split batch.
    pub throttle_time: i32,
    /// How many more bad records the response may name.
    pub record_errors_left: usize,
}

/// The partition that a batch is for, and the pipelines that run on it.
#[derive(Clone, Copy)]
pub struct TopicPartition<'a> {
    /// The topic as the request names it.
    pub topic: &'a TopicRef,
    pub chain: &'a Arc<Chain>,
    pub index: i32,
}

impl ProduceContext<'_, '_> {
    /// Returns what is known of a topic's limit, describing the topic if that is too old for a batch of `size` bytes.
    pub async fn size_limit(&mut self, topic: &Arc<str>, size: usize) -> Result<SizeLimit> {
        let limits = &self.producers.size_limits;
        let known = limits.get(topic);
        if let Some(limit) = known.filter(|limit| limit.is_fresh_for(size)) {
            return Ok(limit);
        }
        let config = self
            .upstream
            .describe_configs(|version| describe_configs::request(version, topic), describe_configs::topic_config)
            .await?;
        Ok(limits.note_described(topic, known, config))
    }

    pub fn report_bad_batch(&self, TopicPartition { chain, index, .. }: TopicPartition, cause: &str) {
        let message = format!("refused a batch for {} partition {index}: {cause}", chain.topic());
        self.upstream.listener.audit.report_refusal(self.upstream.client, "bad_batch", &message);
    }
}

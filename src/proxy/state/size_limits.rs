//! How large a batch each topic takes, from DescribeConfigs if the client may send that, and from Produce responses.

use std::sync::Arc;
use std::time::{Duration, Instant};

use moka::sync::Cache;

use crate::wire::describe_configs::TopicConfig;

const DESCRIBE_AFTER: Duration = Duration::from_secs(10);

/// The shorter lifetime of a limit that a batch exceeds. Somebody may just have raised it for that batch.
const DESCRIBE_AFTER_IF_EXCEEDED: Duration = Duration::from_secs(1);

/// The longer wait after a refused DescribeConfigs. Each refusal is a line in the broker's authorizer log.
const DESCRIBE_AFTER_REFUSAL: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy)]
pub struct SizeLimit {
    pub config: Option<TopicConfig>,
    /// The largest size that the topic is known to take.
    pub accepted: usize,
    /// The smallest size that it is known to refuse.
    pub refused: usize,
    described_at: Instant,
}

impl SizeLimit {
    fn of(config: Option<TopicConfig>) -> Self {
        let mut limit = Self { config, accepted: 0, refused: usize::MAX, described_at: Instant::now() };
        if let Some(config) = config {
            limit.refused = config.max_message_bytes + 1;
            limit.note_accepted(config.max_message_bytes);
        }
        limit
    }

    pub fn note_accepted(&mut self, size: usize) {
        // In another codec, a batch of the same size may be larger.
        if size < self.refused && !self.config.is_some_and(|config| config.recompresses) {
            self.accepted = self.accepted.max(size);
        }
    }

    pub fn note_refused(&mut self, size: usize) {
        self.refused = self.refused.min(size);
        if self.accepted >= size {
            self.accepted = 0;
        }
    }

    /// Returns the size to cut parts to.
    pub fn target(&self) -> usize {
        self.accepted.max(self.refused / 2)
    }

    /// Returns whether the limit can be applied to a batch of `size` bytes without describing the topic again.
    pub fn is_fresh_for(&self, size: usize) -> bool {
        let lifetime = match self.config {
            None => DESCRIBE_AFTER_REFUSAL,
            Some(_) if size >= self.refused => DESCRIBE_AFTER_IF_EXCEEDED,
            Some(_) => DESCRIBE_AFTER,
        };
        self.described_at.elapsed() < lifetime
    }
}

#[derive(Clone)]
pub struct SizeLimits(Cache<Arc<str>, SizeLimit>);

impl SizeLimits {
    pub fn new(topics: u64) -> Self {
        Self(Cache::new(topics))
    }

    pub fn get(&self, topic: &Arc<str>) -> Option<SizeLimit> {
        self.0.get(topic)
    }

    /// Stores the result of a DescribeConfigs request, and returns the new limit. `known` is the limit before it.
    pub fn note_described(&self, topic: &Arc<str>, known: Option<SizeLimit>, config: Option<TopicConfig>) -> SizeLimit {
        let limit = match known {
            // A broker may refuse less than its config says, so what its responses have shown is kept.
            Some(known) if config.is_some() && config == known.config => {
                SizeLimit { described_at: Instant::now(), ..known }
            }
            _ => SizeLimit::of(config),
        };
        self.0.insert(topic.clone(), limit);
        limit
    }

    pub fn update(&self, topic: &Arc<str>, change: impl FnOnce(&mut SizeLimit)) {
        if let Some(mut limit) = self.0.get(topic) {
            change(&mut limit);
            self.0.insert(topic.clone(), limit);
        }
    }
}

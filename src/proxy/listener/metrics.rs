//! A listener's metric series, looked up once.

use std::sync::OnceLock;
use std::time::Duration;

use prometheus::{Histogram, IntCounter, IntCounterVec, IntGauge};

use crate::metrics::Metrics;
use crate::wire::api;

pub struct ListenerMetrics {
    pub open: IntGauge,
    pub from_clients: IntCounter,
    pub from_brokers: IntCounter,
    name: String,
    requests: IntCounterVec,
    by_api: [OnceLock<IntCounter>; api::KEYS],
    /// The series for Produce, Fetch and ShareFetch.
    added_latency: [Histogram; 3],
}

impl ListenerMetrics {
    pub fn new(name: &str, metrics: &Metrics) -> Self {
        Self {
            open: metrics.connections.with_label_values(&[name]),
            from_clients: metrics.bytes.with_label_values(&[name, "client"]),
            from_brokers: metrics.bytes.with_label_values(&[name, "broker"]),
            name: name.to_owned(),
            requests: metrics.requests.clone(),
            by_api: [const { OnceLock::new() }; api::KEYS],
            added_latency: [api::PRODUCE, api::FETCH, api::SHARE_FETCH]
                .map(|key| metrics.added_latency.with_label_values(&[name, api::name(key)])),
        }
    }

    pub fn count_request(&self, key: i16) {
        if let Some(counter) = self.by_api.get(key as usize) {
            counter.get_or_init(|| self.requests.with_label_values(&[&self.name, api::name(key)])).inc();
        }
    }

    /// Records how long a frame with records spent in weir.
    pub fn observe_added_latency(&self, key: i16, latency: Duration) {
        let [produce, fetch, share_fetch] = &self.added_latency;
        let histogram = match key {
            api::PRODUCE => produce,
            api::FETCH => fetch,
            _ => share_fetch,
        };
        histogram.observe(latency.as_secs_f64());
    }
}

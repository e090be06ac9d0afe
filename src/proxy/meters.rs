//! A listener's series, looked up once.

use std::sync::OnceLock;
use std::time::Duration;

use prometheus::{Histogram, IntCounter, IntCounterVec, IntGauge};

use crate::metrics::Metrics;
use crate::wire::api;

pub struct Meters {
    pub open: IntGauge,
    pub from_clients: IntCounter,
    pub from_brokers: IntCounter,
    name: String,
    requests: IntCounterVec,
    by_api: [OnceLock<IntCounter>; api::KEYS],
    /// Produce, Fetch and ShareFetch.
    added_latency: [Histogram; 3],
}

impl Meters {
    pub fn new(name: &str, metrics: &Metrics) -> Self {
        // A series that begins at 1 shows no increase, and so raises no alert.
        for outcome in ["accepted", "failed"] {
            metrics.logins.with_label_values(&[name, outcome]);
        }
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

    /// Notes how long a frame with records stayed in weir.
    pub fn note_stay(&self, key: i16, stay: Duration) {
        let [produce, fetch, share_fetch] = &self.added_latency;
        let histogram = match key {
            api::PRODUCE => produce,
            api::FETCH => fetch,
            _ => share_fetch,
        };
        histogram.observe(stay.as_secs_f64());
    }
}

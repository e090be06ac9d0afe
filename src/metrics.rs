//! The Prometheus families. Labels take only names from the config, members' ids, and words from fixed sets.

use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};

const SECONDS: [f64; 14] = [25e-6, 1e-4, 25e-5, 5e-4, 1e-3, 25e-4, 5e-3, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0];

/// The metric families of one server. Clones share their series.
#[derive(Clone)]
pub struct Metrics {
    registry: Registry,
    pub records: IntCounterVec,
    pub step_records: IntCounterVec,
    pub hidden_values: IntCounterVec,
    pub connections: IntGaugeVec,
    pub connections_closed: IntCounterVec,
    pub bytes: IntCounterVec,
    pub memory_used: IntGaugeVec,
    pub memory_limit: IntGaugeVec,
    pub registry_requests: IntCounterVec,
    pub producer_resets: IntCounterVec,
    pub journal_failing: IntGaugeVec,
    pub split_batches: IntCounterVec,
    pub fetch_stalls: IntCounterVec,
    pub requests: IntCounterVec,
    pub added_latency: HistogramVec,
    pub logins: IntCounterVec,
    pub refusals: IntCounterVec,
    pub reloads: IntCounterVec,
    pub config_stale: IntGaugeVec,
    pub config_info: IntGaugeVec,
    pub registry_time: HistogramVec,
    pub key_requests: IntCounterVec,
    pub person_keys: IntGaugeVec,
    pub view_problem: IntGaugeVec,
    pub table_rows: IntGaugeVec,
    pub table_bytes: IntGaugeVec,
    pub table_current: IntGaugeVec,
    pub lease_events: IntCounterVec,
    pub commit_time: HistogramVec,
    pub topology_records: IntCounterVec,
    pub topology_gaps: IntCounterVec,
    pub windows_closed_early: IntCounterVec,
    pub topology_owner: IntGaugeVec,
    pub topology_lag: IntGaugeVec,
    pub topology_state_bytes: IntGaugeVec,
    pub topology_state_disk_bytes: IntGaugeVec,
    pub topology_state_keys: IntGaugeVec,
    pub topology_stalled: IntGaugeVec,
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let counter = |name, help, labels| register(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauge = |name, help, labels| register(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let histogram = |name, help, labels| {
            register(&registry, HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.to_vec()), labels))
        };
        gauge("weir_build_info", "The running version.", &["version"])
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        Self {
            records: counter(
                "weir_records_total",
                "Records that entered a pipeline, by what became of them.",
                &["pipeline", "outcome"],
            ),
            step_records: counter(
                "weir_step_records_total",
                "Records that a step took out.",
                &["pipeline", "step", "outcome"],
            ),
            hidden_values: counter(
                "weir_hidden_values_total",
                "Values that a mask, drop or encrypt has found, by the config's own paths and tags.",
                &["pipeline", "step", "column"],
            ),
            connections: gauge("weir_connections", "Open client connections.", &["listener"]),
            connections_closed: counter(
                "weir_connections_closed_total",
                "Client connections that ended.",
                &["listener", "reason"],
            ),
            bytes: counter(
                "weir_received_bytes_total",
                "Bytes read from clients and from brokers.",
                &["listener", "from"],
            ),
            memory_used: gauge("weir_memory_used_bytes", "What is held against each memory budget.", &["budget"]),
            memory_limit: gauge("weir_memory_limit_bytes", "The size of each memory budget.", &["budget"]),
            registry_requests: counter(
                "weir_registry_requests_total",
                "HTTP requests to the schema registry.",
                &["outcome"],
            ),
            producer_resets: counter(
                "weir_producer_resets_total",
                "Times that a producer's numbering began anew.",
                &["reason"],
            ),
            journal_failing: gauge("weir_journal_failing", "1 while the journal in data_dir cannot be written.", &[]),
            split_batches: counter("weir_split_batches_total", "Batches that grew and were written in parts.", &[]),
            fetch_stalls: counter(
                "weir_fetch_stalls_total",
                "Fetches of a partition that could not move on.",
                &["reason"],
            ),
            requests: counter("weir_requests_total", "Requests from clients.", &["listener", "api"]),
            added_latency: histogram(
                "weir_added_latency_seconds",
                "From reading the end of a frame with records to writing it on.",
                &["listener", "api"],
            ),
            logins: counter("weir_logins_total", "Logins, by how they ended.", &["listener", "outcome"]),
            refusals: counter("weir_refusals_total", "What weir refused a client.", &["listener", "reason"]),
            reloads: counter("weir_config_reloads_total", "Changes of the config, by how they ended.", &["outcome"]),
            config_stale: gauge("weir_config_stale", "1 while the config on disk is not all in force.", &[]),
            config_info: gauge(
                "weir_config_info",
                "The hashes of the config in force, and of its policy files.",
                &["hash", "policy"],
            ),
            registry_time: histogram(
                "weir_registry_request_duration_seconds",
                "How long an HTTP request to the schema registry took.",
                &[],
            ),
            key_requests: counter("weir_key_requests_total", "Requests to a key service.", &["key", "outcome"]),
            person_keys: gauge("weir_person_keys", "Data keys of people in a key topic.", &["key", "state"]),
            view_problem: gauge("weir_view_problem", "1 while a view is not served, or lacks partitions.", &["view"]),
            table_rows: gauge("weir_table_rows", "Rows of a table in memory.", &["table"]),
            table_bytes: gauge("weir_table_bytes", "Bytes that a table takes in memory.", &["table"]),
            table_current: gauge("weir_table_current", "1 while a table is read to its end.", &["table"]),
            lease_events: counter(
                "weir_lease_events_total",
                "What happened to this member's leases.",
                &["topology", "event"],
            ),
            commit_time: histogram(
                "weir_topology_commit_duration_seconds",
                "How long a slot's commit took.",
                &["topology"],
            ),
            topology_records: counter(
                "weir_topology_records_total",
                "Records and rows at a node of a topology, once committed.",
                &["topology", "node", "outcome"],
            ),
            topology_gaps: counter(
                "weir_topology_offset_gaps_total",
                "Times that a partition's next offset was not there.",
                &["topology"],
            ),
            windows_closed_early: counter(
                "weir_topology_windows_closed_early_total",
                "Windows that a slot closed before their grace was over, to stay under max_state.",
                &["topology", "node"],
            ),
            topology_owner: gauge(
                "weir_topology_slot_owner",
                "1 for the member that holds a slot's lease.",
                &["topology", "slot", "member"],
            ),
            topology_lag: gauge(
                "weir_topology_lag_records",
                "Offsets that a slot of this member has yet to read.",
                &["topology", "slot"],
            ),
            topology_state_bytes: gauge(
                "weir_topology_state_bytes",
                "What a slot's state counts against max_state.",
                &["topology", "slot"],
            ),
            topology_state_disk_bytes: gauge(
                "weir_topology_state_disk_bytes",
                "The size of a slot's state on disk, or 0 while it fits into state_cache.",
                &["topology", "slot"],
            ),
            topology_state_keys: gauge("weir_topology_state_keys", "Entries in a slot's state.", &["topology", "slot"]),
            topology_stalled: gauge(
                "weir_topology_stalled",
                "Partitions and slots that cannot move on, or 1 if the topology cannot start.",
                &["topology"],
            ),
            registry,
        }
    }
}

impl Metrics {
    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, family: prometheus::Result<C>) -> C {
    let family = family.expect("the names above are valid");
    registry.register(Box::new(family.clone())).expect("the names above differ");
    family
}

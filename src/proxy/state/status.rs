//! The proxy's part of `/status`. None of it comes from inside a record.

use prometheus::core::Collector;
use prometheus::proto::Metric;
use serde::{Deserialize, Serialize};

use super::Proxy;
use crate::config::{Direction, ListenerConfig, PipelineConfig};
use crate::table::TableStatus;
use crate::views::ViewStatus;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ProxyStatus {
    pub listeners: Vec<ListenerStatus>,
    pub brokers: Vec<BrokerStatus>,
    pub pipelines: Vec<PipelineStatus>,
    #[serde(default)]
    pub views: Vec<ViewStatus>,
    #[serde(default)]
    pub tables: Vec<TableStatus>,
    pub stalled: Vec<Stall>,
    /// Why the journal cannot be written.
    pub journal_problem: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListenerStatus {
    pub name: String,
    pub address: String,
    pub tls: bool,
    pub client_certificates: bool,
    pub auth: String,
    pub connections: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BrokerStatus {
    pub id: i32,
    pub address: String,
    /// The address that the clients of each listener are given.
    pub advertised: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PipelineStatus {
    pub name: String,
    pub on: String,
    pub observe: bool,
    pub kept: u64,
    pub steps: Vec<StepStatus>,
}

/// The records that a step took out.
#[derive(Debug, Serialize, Deserialize)]
pub struct StepStatus {
    pub name: String,
    pub dropped: u64,
    pub diverted: u64,
    pub skipped: u64,
    pub dead_lettered: u64,
    pub failed: u64,
}

/// A partition at which a consumer has lately had to stop.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stall {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub why: String,
}

impl ProxyStatus {
    pub fn of(proxy: &Proxy, listeners: &[ListenerConfig]) -> Self {
        let broker = |(id, address)| {
            let advertised = listeners.iter().filter_map(|listener| advertised(proxy, listener, id)).collect();
            BrokerStatus { id, address, advertised }
        };
        let families = proxy.metrics.step_records.collect();
        let counts: Vec<_> = families.iter().flat_map(|family| family.get_metric()).collect();
        let mut stalled: Vec<_> = proxy.consumers.stalls.iter().map(|(_, stall)| stall).collect();
        stalled.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        Self {
            listeners: listeners.iter().map(|listener| listener_status(proxy, listener)).collect(),
            brokers: proxy.brokers.cluster.addresses.live_brokers().into_iter().map(broker).collect(),
            pipelines: proxy
                .pipelines
                .iter()
                .map(|pipeline| pipeline_status(proxy, &pipeline.config, &counts))
                .collect(),
            views: proxy.views.status(),
            tables: proxy.tables.iter().filter_map(|table| table.status()).collect(),
            stalled,
            journal_problem: proxy.producers.sequences.problem(),
        }
    }
}

fn listener_status(proxy: &Proxy, ListenerConfig { name, bind, admission, .. }: &ListenerConfig) -> ListenerStatus {
    ListenerStatus {
        name: name.clone(),
        address: bind.to_string(),
        tls: admission.tls,
        client_certificates: admission.client_certificates,
        auth: if admission.is_proxy_auth { "proxy" } else { "passthrough" }.to_owned(),
        connections: proxy.metrics.connections.with_label_values(&[name]).get(),
    }
}

fn advertised(proxy: &Proxy, listener: &ListenerConfig, broker: i32) -> Option<String> {
    Some(match &listener.broker_hosts {
        Some(hosts) => format!("{}:{}", hosts.host(broker), hosts.port.unwrap_or(listener.bind.port())),
        None => {
            format!("{}:{}", listener.advertised_host, proxy.brokers.cluster.addresses.port_of(&listener.name, broker)?)
        }
    })
}

fn pipeline_status(proxy: &Proxy, config: &PipelineConfig, counts: &[&Metric]) -> PipelineStatus {
    let count = |step: &str, outcome: &str| {
        let wanted = [("pipeline", config.name.as_str()), ("step", step), ("outcome", outcome)];
        let is_wanted =
            |series: &&&Metric| series.get_label().iter().all(|label| wanted.contains(&(label.name(), label.value())));
        counts.iter().find(is_wanted).map(|series| series.get_counter().get_value() as u64)
    };
    let step = |name: &str| {
        Some(StepStatus {
            name: name.to_owned(),
            dropped: count(name, "dropped")?,
            diverted: count(name, "diverted")?,
            skipped: count(name, "skipped")?,
            dead_lettered: count(name, "dead_lettered")?,
            failed: count(name, "failed")?,
        })
    };
    PipelineStatus {
        name: config.name.clone(),
        on: if config.direction == Direction::Produce { "produce" } else { "fetch" }.to_owned(),
        observe: config.observe,
        kept: proxy.metrics.records.with_label_values(&[&config.name, "kept"]).get(),
        steps: crate::rewrite::step_names(config).filter_map(step).collect(),
    }
}

//! The JSON of `/status`, and its tables for people.

use serde::{Deserialize, Serialize};

use crate::config::Hashes;
use crate::proxy::ProxyStatus;
use crate::topology;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    /// Why `/readyz` fails.
    pub unready: Option<String>,
    /// Why the config on disk is not all in force.
    pub stale_config: Option<String>,
    #[serde(default)]
    pub hashes: Hashes,
    #[serde(flatten)]
    pub proxy: ProxyStatus,
    #[serde(flatten)]
    pub topologies: topology::Status,
}

/// A heading with a table, as the status page and `weir status` show it.
#[derive(Default)]
pub struct Section {
    pub title: String,
    pub columns: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
    /// What needs somebody's attention.
    pub problems: Vec<String>,
}

macro_rules! row {
    ($($cell:expr),*) => { vec![$($cell.to_string()),*] };
}

impl Status {
    pub fn sections(&self) -> Vec<Section> {
        let mut problems = Vec::new();
        if let Some(why) = &self.unready {
            problems.push(format!("not ready: {why}"));
        }
        if let Some(why) = &self.stale_config {
            problems.push(format!("the config on disk is not all in force: {why}"));
        }
        if let Some(why) = &self.proxy.journal_problem {
            problems.push(format!("the journal in data_dir cannot be written, so renumbered producers wait: {why}"));
        }
        let state = if self.unready.is_some() { "not ready" } else { "ready" };
        let title = format!("weir {}, {state}", self.version);
        let mut sections = vec![Section { title, problems, ..Section::default() }];
        sections.extend(self.proxy_sections().filter(|section| !section.rows.is_empty()));
        let member = self.topologies.member.as_ref();
        let title = member.map_or("This weir runs no topology.".to_owned(), |member| format!("member {member}"));
        sections.push(Section { title, ..Section::default() });
        sections.extend(self.topology_sections());
        sections
    }

    fn proxy_sections(&self) -> impl Iterator<Item = Section> {
        let ProxyStatus { listeners, brokers, pipelines, views, tables, stalled, .. } = &self.proxy;
        let table = |title: &str, columns, rows| Section { title: title.to_owned(), columns, rows, problems: vec![] };
        let listeners = listeners.iter().map(|listener| {
            let tls = match (listener.tls, listener.client_certificates) {
                (false, _) => "off",
                (true, false) => "on",
                (true, true) => "mutual",
            };
            row![listener.name, listener.address, tls, listener.auth, listener.connections]
        });
        let brokers = brokers.iter().map(|broker| row![broker.id, broker.address, broker.advertised.join(", ")]);
        let stalled = stalled.iter().map(|stall| row![stall.topic, stall.partition, stall.offset, stall.why]);
        let view_rows = views.iter().map(|view| row![view.name, view.topic, view.read_as, view.partitions]);
        let view_problems = views.iter().filter_map(|view| Some(format!("{}: {}", view.name, view.problem.as_ref()?)));
        let table_rows = tables.iter().map(|table| row![table.name, table.rows, table.bytes]);
        let table_problems = tables.iter().filter_map(|it| Some(format!("{}: {}", it.name, it.problem.as_ref()?)));
        let pipelines = pipelines.iter().map(move |pipeline| {
            let kind = if views.iter().any(|view| view.name == pipeline.name) { "view" } else { "pipeline" };
            let mode = if pipeline.observe { ", observing" } else { "" };
            let steps = pipeline.steps.iter().map(|step| {
                row![step.name, step.dropped, step.diverted, step.skipped, step.dead_lettered, step.failed]
            });
            table(
                &format!("{kind} {}, on {}{mode}: {} kept", pipeline.name, pipeline.on, pipeline.kept),
                &["step", "dropped", "diverted", "skipped", "dead-lettered", "failed"],
                steps.collect(),
            )
        });
        [
            table("listeners", &["name", "address", "tls", "auth", "connections"], listeners.collect()),
            table("brokers", &["id", "address", "advertised as"], brokers.collect()),
            Section {
                problems: view_problems.collect(),
                ..table("views", &["name", "topic", "read as", "partitions"], view_rows.collect())
            },
            Section {
                problems: table_problems.collect(),
                ..table("tables", &["name", "rows", "bytes"], table_rows.collect())
            },
            table("stalled partitions", &["topic", "partition", "offset", "why"], stalled.collect()),
        ]
        .into_iter()
        .chain(pipelines)
    }

    fn topology_sections(&self) -> Vec<Section> {
        let mut sections = Vec::new();
        for topology in &self.topologies.topologies {
            let mut problems = Vec::new();
            if let Some(problem) = &topology.problem {
                problems.push(format!("not running here: {problem}"));
            }
            let late = topology.totals.late_rows;
            if late > 0 {
                let handling =
                    topology.late_topic.as_ref().map_or("skipped".to_owned(), |topic| format!("written to {topic}"));
                problems.push(format!("late rows: {late}, {handling}"));
            }
            let early = topology.totals.windows_closed_early;
            if early > 0 {
                problems.push(format!("windows closed early to stay under max_state: {early}"));
            }
            let mut rows = Vec::new();
            for slot in &topology.slots {
                let held = slot.held.as_ref();
                let figures = held.map(|held| {
                    [held.lag, held.shuffle_lag, Some(held.state_keys as i64), Some(held.state_bytes as i64)]
                });
                let cell = |figure: Option<i64>| figure.map_or("-".to_owned(), |figure| figure.to_string());
                let [lag, shuffle, keys, bytes] = figures.unwrap_or_default().map(cell);
                let owner = slot.owner.as_deref().unwrap_or("(none)");
                rows.push(row![slot.slot, owner, lag, shuffle, keys, bytes]);
                if let Some(why) = &slot.problem {
                    problems.push(format!("slot {} halted: {why}", slot.slot));
                }
                for stalled in held.iter().flat_map(|held| &held.stalled) {
                    problems.push(format!(
                        "{} partition {} is stalled: {}",
                        stalled.topic, stalled.partition, stalled.reason
                    ));
                }
            }
            sections.push(Section {
                title: format!("topology {}", topology.name),
                columns: &["slot", "owner", "lag", "shuffle lag", "state keys", "state bytes"],
                rows,
                problems,
            });
        }
        sections
    }
}

//! Puts another config in force: build, swap, retire.

use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio::time::Instant;
use tracing::{info, warn};

use super::{Server, wait_for_topologies};
use crate::config::hiding;
use crate::config::{Config, ListenerConfig, NodeConfig};
use crate::engine::effects::Guard;
use crate::erasure::Access;
use crate::followers::{self, Followers};
use crate::proxy::{AUDIT, Listener};
use crate::topology::Topologies;

impl Server {
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// Puts `config` in force, and returns the settings that wait for a restart. After an error, the old config is
    /// still in force.
    pub(crate) async fn reload(&mut self, mut config: Config) -> anyhow::Result<Vec<&'static str>> {
        let waiting = keep_fixed_settings(&self.config, &mut config)?;
        let changed = self.config.sources.changes(&config.sources).join(", ");
        let less_hidden = hiding::less_hidden(&self.config.dataflow(), &config.dataflow());
        if !self.config.sources.differ_in(&config.sources, &["table"]) {
            config.table_rows.clone_from(&self.config.table_rows);
        }
        let before = self.view.read().clone();
        let proxy = Arc::new(before.proxy.successor(&self.config, &config)?);
        if !Arc::ptr_eq(&proxy.views, &before.proxy.views) {
            proxy.views.start().await?;
        }
        let with_bound_ports = |(new, bound): (&ListenerConfig, &ListenerConfig)| ListenerConfig {
            bind: bound.bind,
            broker_ports: bound.broker_ports.clone(),
            ..new.clone()
        };
        let bound: Vec<_> = config.listeners.iter().zip(&before.listeners).map(with_bound_ports).collect();
        let listeners = bound.iter().map(|listener| Listener::new(listener.clone(), proxy.clone()));
        let listeners = listeners.collect::<Result<Vec<_>, _>>()?;

        let affects_topologies = ["topology", "lease", "kafka", "registry", "keys", "rules", "table"];
        if self.config.sources.differ_in(&config.sources, &affects_topologies)
            || guards(&self.config) != guards(&config)
        {
            // Both would be one member, so the old ones commit and resign first.
            before.topologies.begin_stop();
            wait_for_topologies(&before.topologies, Instant::now() + config.drain_timeout).await;
            let started = Topologies::start(&config, &proxy.metrics, proxy.registry.clone());
            let (topologies, outcome) = match started {
                Ok(topologies) => (topologies, Ok(())),
                Err(cause) => {
                    (Topologies::start(&self.config, &proxy.metrics, before.proxy.registry.clone())?, Err(cause))
                }
            };
            self.view.write().topologies = Arc::new(topologies);
            outcome.context("the topologies cannot start")?;
        }

        if self.config.sources.differ_in(&config.sources, followers::SECTIONS) {
            self.followers.stop().await;
            self.followers = Followers::start(&config, &proxy.brokers.connector, &proxy.metrics, Access::ReadWrite);
        }
        followers::preload(&config);
        for (current, listener) in self.listeners.iter().zip(listeners) {
            current.replace(listener);
        }
        before.proxy.retire(&proxy);
        let mut view = self.view.write();
        view.proxy = proxy;
        view.listeners = bound;
        view.hashes = config.sources.hashes();
        view.report_hashes();
        self.config = config;
        // Whoever sees this reload counted must not see the last one's failure.
        view.stale_config.take_if(|_| waiting.is_empty());
        view.proxy.metrics.reloads.with_label_values(&["applied"]).inc();
        info!(target: AUDIT, event = "config_reloaded", changed, "reloaded the config");
        for change in less_hidden {
            warn!(target: AUDIT, event = "config_hides_less", column = change.column, owner = change.owner, place = change.destination, "a column that was hidden now comes out");
        }
        Ok(waiting)
    }

    /// Logs how the last change of the file has fared, and shows that in `/status`.
    pub(crate) fn report_reload(&self, outcome: &anyhow::Result<Vec<&str>>) {
        let mut view = self.view.write();
        view.stale_config = match outcome {
            Ok(waiting) if waiting.is_empty() => None,
            Ok(waiting) => {
                let settings = waiting.join(", ");
                warn!(target: AUDIT, event = "config_needs_restart", settings, "some settings take effect only after a restart");
                Some(format!("it takes a restart to change {settings}"))
            }
            Err(cause) => {
                view.proxy.metrics.reloads.with_label_values(&["failed"]).inc();
                warn!(target: AUDIT, event = "config_refused", "the old config stays in force: {cause:#}");
                // The cause may quote the file, and anyone who can reach the admin port reads this.
                Some("it was refused, and the log says why".to_owned())
            }
        };
    }
}

/// Returns the guards of the topologies' sources and tables, which follow from the pipelines too.
fn guards(config: &Config) -> Vec<&[Guard]> {
    let sources = config.topologies.iter().flat_map(|topology| &topology.nodes).filter_map(NodeConfig::source);
    let inputs = sources.map(|source| &source.input).chain(config.tables.iter().map(|table| &table.input));
    inputs.map(|input| &input.guards[..]).collect()
}

/// Undoes the changes that need a restart, and names them. Some make the whole config unfit: its pipelines
/// would be meant for other listeners, its credentials for another cluster, or its topologies for other topics.
fn keep_fixed_settings(running: &Config, config: &mut Config) -> anyhow::Result<Vec<&'static str>> {
    let sockets = |config: &Config| -> Vec<_> {
        config
            .listeners
            .iter()
            .map(|listener| (listener.name.clone(), listener.bind, listener.broker_ports.clone()))
            .collect()
    };
    ensure!(
        sockets(running) == sockets(config),
        "it takes a restart to add or remove a listener, or to change its name, bind or broker_ports"
    );
    ensure!(
        running.kafka.bootstrap_servers == config.kafka.bootstrap_servers,
        "it takes a restart to change kafka.bootstrap_servers"
    );
    ensure!(running.namespace == config.namespace, "it takes a restart to change namespace");
    fn keep<T: Clone + PartialEq>(name: &'static str, running: &T, new: &mut T) -> Option<&'static str> {
        (std::mem::replace(new, running.clone()) != *running).then_some(name)
    }
    let waiting = [
        keep("data_dir", &running.data_dir, &mut config.data_dir),
        keep("admin.bind", &running.admin, &mut config.admin),
        keep("limits", &running.limits, &mut config.limits),
    ];
    Ok(waiting.into_iter().flatten().collect())
}

//! Runs letters through the pipelines that they have yet to pass.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};

use super::chain::{self, Producer};
use super::letter::Letter;
use super::outcome::Settled;
use crate::cli::common::sample::SampledRecord;
use crate::cli::common::{DryRunCatalog, dry_run_as};
use crate::config::Config;
use crate::engine::context::RequestContext;
use crate::erasure::Access;
use crate::followers::Followers;
use crate::kafka::{Admin, Connector};
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::rewrite::Pipelines;
use crate::rewrite::trace::{Trace, Tracer};
use crate::schema::Catalog;

/// How long one letter waits for the registry, a key service, or a key topic or table that is being read.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Judge<'j> {
    config: &'j Config,
    producer: &'j Producer,
    /// Whether the results are written, and so need their schemas registered and their keys stored.
    is_real: bool,
    pipelines: Pipelines,
    /// The indexes of the letters' own pipeline and of those that follow it.
    remaining: Vec<usize>,
    tracers: HashMap<String, Tracer>,
    partition_counts: HashMap<String, Option<i32>>,
    admin: &'j Admin,
    registry: Option<Registry>,
    catalog: DryRunCatalog,
    metrics: Metrics,
    _followers: Followers,
}

impl<'j> Judge<'j> {
    pub fn new(
        config: &'j Config,
        remaining: Vec<usize>,
        producer: &'j Producer,
        admin: &'j Admin,
        is_real: bool,
    ) -> Result<Self> {
        let metrics = Metrics::default();
        // The letters' own pipeline has run for their producer, whoever that was.
        let mut widened = config.clone();
        widened.pipelines[remaining[0]].principals = None;
        widened.pipelines[remaining[0]].except_principals.clear();
        let access = if is_real { Access::ReadWrite } else { Access::ReadOnly };
        Ok(Self {
            pipelines: Pipelines::new(&widened, &metrics)?,
            _followers: Followers::start(config, &Connector::new(&config.kafka)?, &metrics, access),
            remaining,
            registry: config.registry.as_ref().map(|registry| Registry::new(registry, &metrics)).transpose()?,
            tracers: HashMap::new(),
            partition_counts: HashMap::new(),
            catalog: DryRunCatalog::default(),
            config,
            producer,
            is_real,
            admin,
            metrics,
        })
    }

    /// Returns what the letter has become, or why it still fails. The outer error ends the replay.
    pub async fn judge(&mut self, letter: Letter) -> Result<Result<Settled, String>> {
        let Letter { id, topic, partition, record } = letter;
        // Whoever can write to the dead-letter topic can name any topic.
        if !self.config.pipelines[self.remaining[0]].has_topic(&topic, &self.config.own_topics) {
            return Ok(Err("the letter names a topic that the pipeline does not have".to_owned()));
        }
        let Trace { passed, side, stop } = self.trace(&topic, SampledRecord { partition, offset: 0, record }).await?;
        let mut settled = match (stop, side) {
            (Some(stop), _) if stop.is_error() => {
                return Ok(Err(format!("pipeline {}, step {}: {}", stop.pipeline, stop.step, stop.why)));
            }
            (_, Some((topic, record))) => {
                Settled { id, topic: topic.to_string(), partition: None, records: vec![record] }
            }
            _ => Settled { id, topic, partition: Some(partition), records: passed },
        };
        if !self.partition_counts.contains_key(&settled.topic) {
            self.partition_counts.insert(settled.topic.clone(), self.admin.partition_count(&settled.topic)?);
        }
        let Some(count) = self.partition_counts[&settled.topic] else {
            return Ok(Err(format!("the topic {} does not exist", settled.topic)));
        };
        settled.partition = settled.partition.filter(|partition| (0..count).contains(partition));
        Ok(Ok(settled))
    }

    async fn trace(&mut self, topic: &str, letter: SampledRecord) -> Result<Trace> {
        if !self.tracers.contains_key(topic) {
            self.tracers.insert(topic.to_owned(), self.tracer(topic)?);
        }
        let tracer = &self.tracers[topic];
        let client_id = self.producer.client_id.as_deref().unwrap_or_default().as_bytes();
        let registry = self.registry.as_ref();
        if !self.is_real {
            return dry_run_as(client_id, tracer, &letter, &mut self.catalog, registry, &self.metrics).await;
        }
        let started = Instant::now();
        loop {
            let catalog = registry.map_or(&self.catalog as &dyn Catalog, |registry| registry);
            let now = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as i64;
            let request = RequestContext { catalog, client_id, now };
            let lookup = match tracer.trace(&letter.record, (letter.partition, 0), request, |_| false) {
                Ok(trace) => return Ok(trace),
                Err(lookup) => lookup,
            };
            ensure!(started.elapsed() < LOOKUP_TIMEOUT, "{}; run the command again to go on", lookup.wait_reason());
            if registry.is_none() && lookup.is_for_registry() {
                self.catalog.resolve(lookup, None).await?;
            } else if !crate::lookup::resolve(registry, &self.metrics, &[lookup], false).await {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    fn tracer(&self, topic: &str) -> Result<Tracer> {
        let principal = self.producer.principal.as_deref();
        let remaining = || self.remaining.iter().filter_map(|index| self.pipelines.iter().nth(*index));
        for pipeline in remaining().filter(|pipeline| self.pipelines.applies(pipeline, topic, principal)) {
            chain::check_inputs(&pipeline.config, self.producer)?;
        }
        let chain = self.pipelines.chain_of(remaining(), &topic.into(), principal.map(Into::into).as_ref());
        Ok(Tracer::new(chain, &self.config.limits))
    }
}

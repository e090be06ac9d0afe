//! `weir preview`.

mod output;

use anyhow::Result;
use clap::Args;

use self::output::Entry;
use super::common::{DryRunCatalog, Options, dry_run, print};
use crate::cli::common::sample::{SampledRecord, Sampler};
use crate::config::{Config, Direction};
use crate::document::problem::ConfigError;
use crate::document::suggest;
use crate::engine::record::OwnedRecord;
use crate::erasure::Access;
use crate::followers::Followers;
use crate::framing::{Framing, Part};
use crate::glob::Glob;
use crate::kafka::Connector;
use crate::metrics::Metrics;
use crate::registry::Registry;
use crate::rewrite::Pipelines;
use crate::rewrite::trace::Tracer;
use crate::schema::{Lookup, SchemaRef};
use crate::testing::decode;
use crate::testing::json::Json;

#[derive(Args)]
pub struct Preview {
    /// The name of the pipeline or view
    pipeline: String,
    /// The topic to read, which need not be one of the pipeline's. A view has its own
    #[arg(long)]
    topic: Option<String>,
    /// How many records to show
    #[arg(short = 'n', long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Take the topic's first records instead of its latest
    #[arg(long)]
    from_beginning: bool,
    /// Read only this partition
    #[arg(long, value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// The client's login [default: an unknown one]
    #[arg(long, value_name = "NAME")]
    principal: Option<String>,
    /// Print one JSON object for each record
    #[arg(long)]
    json: bool,
}

impl Preview {
    pub async fn run(self, options: &Options) -> Result<()> {
        let mut config = options.load()?;
        let metrics = Metrics::default();
        let (tracer, topic) = self.tracer(&mut config, &metrics)?;
        let registry = config.registry.as_ref().map(|registry| Registry::new(registry, &metrics)).transpose()?;
        let _followers = Followers::start(&config, &Connector::new(&config.kafka)?, &metrics, Access::ReadOnly);
        let mut catalog = DryRunCatalog::default();
        let mut entries = Vec::new();
        let pipeline = config.pipelines.iter().find(|pipeline| pipeline.name == self.pipeline);
        let strategy =
            pipeline.map(|pipeline| &pipeline.input.subject_strategy).filter(|strategy| !strategy.needs_record());
        let lookup = |schema, part: Part| {
            let subject = match part {
                Part::Key => Some(format!("{topic}-key")),
                Part::Value => strategy.map(|strategy| strategy.subject(&topic, "")),
            };
            Lookup::Schema(schema, subject.map(Into::into))
        };
        let Self { limit, from_beginning, partition, .. } = self;
        let sampler = Sampler { topic: &topic, limit, from_beginning, partition };
        for sampled in sampler.sample(&config).await? {
            let trace = dry_run(&tracer, &sampled, &mut catalog, registry.as_ref(), &metrics).await?;
            let SampledRecord { partition, offset, record } = sampled;
            let before = decode_rows(config.framing, &[record], &lookup, &mut catalog, registry.as_ref()).await?;
            let after = decode_rows(config.framing, &trace.passed, &lookup, &mut catalog, registry.as_ref()).await?;
            entries.push(Entry {
                partition,
                offset,
                before,
                after,
                stop: trace.stop,
                side_output_topic: trace.side.map(|(topic, _)| topic),
            });
        }
        if entries.is_empty() {
            eprintln!("note: {topic} holds no committed records");
            return Ok(());
        }
        print(if self.json { output::json_lines(entries) } else { output::table(&entries) })
    }

    /// Returns a tracer for the pipeline as it would be if it had the topic and were enforced, and that topic.
    fn tracer(&self, config: &mut Config, metrics: &Metrics) -> Result<(Tracer, String), ConfigError> {
        let name = &self.pipeline;
        let refuse = |message, remedy: &str| ConfigError::about("weir preview", message, remedy);
        let Some(index) = config.pipelines.iter().position(|pipeline| pipeline.name == *name) else {
            let names = config.pipelines.iter().map(|pipeline| pipeline.name.as_str());
            let remedy = suggest(name, names).unwrap_or_else(|| "name a [[pipeline]] of the config".to_owned());
            return Err(refuse(format!("no pipeline is named `{name}`"), &remedy));
        };
        let principal = self.principal.as_deref().map(Into::into);
        if let Some(view) = &config.pipelines[index].view {
            if self.topic.as_ref().is_some_and(|topic| *topic != view.topic && topic != name) {
                return Err(refuse(format!("view `{name}` shows only the topic {}", view.topic), "leave --topic out"));
            }
            let all = Pipelines::new(config, metrics)?;
            let on_fetch = all.on(config.first_listener(), Direction::Fetch);
            let chain = all.chain_of(on_fetch, &name.as_str().into(), principal.as_ref());
            return Ok((Tracer::new(chain, &config.limits), view.topic.clone()));
        }
        let topic = self.topic.as_ref().ok_or_else(|| refuse("no topic is named".to_owned(), "add --topic TOPIC"))?;
        if std::mem::take(&mut config.pipelines[index].observe) {
            eprintln!("note: {name} only observes; this is what it would do if it were enforced");
        }
        config.pipelines[index].topics.push(Glob::name(topic));
        let all = Pipelines::new(config, metrics)?;
        let chain = all.chain_of(all.iter().nth(index).into_iter(), &topic.as_str().into(), principal.as_ref());
        let tracer = Some(Tracer::new(chain, &config.limits)).filter(Tracer::applies);
        tracer.map(|tracer| (tracer, topic.clone())).ok_or_else(|| {
            let client = self.principal.as_deref().unwrap_or("an unknown principal");
            refuse(format!("pipeline `{name}` does not apply to {client}"), "name one that it is for with --principal")
        })
    }
}

/// Looks up the records' schemas, and decodes the records to rows of JSON.
async fn decode_rows(
    framing: Framing,
    records: &[OwnedRecord],
    lookup: &impl Fn(SchemaRef, Part) -> Lookup,
    catalog: &mut DryRunCatalog,
    registry: Option<&Registry>,
) -> Result<Vec<Json>> {
    for (schema, part) in records.iter().flat_map(|record| decode::schemas(framing, record)) {
        catalog.resolve(lookup(schema, part), registry).await?;
    }
    let find = |schema, part: Part| catalog.found(&lookup(schema, part));
    Ok(records.iter().flat_map(|record| decode::rows(framing, record, &find)).collect())
}

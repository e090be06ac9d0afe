//! `weir demo`.

mod table;
mod topology;

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::Args;

use self::table::Outcome;
use crate::Server;
use crate::cli::common::{Options, StopSignals};
use crate::config::{Config, Direction, Overrides};
use crate::glob::Glob;
use crate::kafka::{AsyncAdmin, AsyncConsumer, AsyncProducer, ClientErrorKind, ClientSettings, MockCluster};
use crate::testing::MemoryRegistry;
use crate::testing::orders::{self, OrderSerde};

const EXAMPLE_CONFIG: &str = include_str!("../../../proxy.toml");
const ORDERS: u64 = 8;
const TIMEOUT: Duration = Duration::from_secs(60);
const ANY_PORT: &str = "127.0.0.1:0";

#[derive(Args)]
pub struct Demo {
    /// Leave the proxy and the registry running afterwards, until interrupted
    #[arg(long)]
    keep_running: bool,
}

impl Demo {
    pub async fn run(self, options: &Options) -> Result<()> {
        let mut signals = StopSignals::listen()?;
        let registry = MemoryRegistry::start().await?;
        let data_dir = tempfile::tempdir()?;
        let embedded = options.bootstrap_servers.is_none().then(|| MockCluster::new(1)).transpose()?;
        let given = options.overrides()?;
        let overrides = Overrides {
            bootstrap_servers: embedded.as_ref().map(MockCluster::bootstrap_servers).or(given.bootstrap_servers),
            schema_registry_url: Some(registry.url()),
            include: given.include,
            listen: given.listen.or(Some(ANY_PORT.to_owned())),
            admin: given.admin.or(Some(ANY_PORT.to_owned())),
            data_dir: Some(data_dir.path().to_owned()),
            kafka_properties: given.kafka_properties,
            extensions: given.extensions,
        };
        let mut config = match &options.config {
            Some(path) => Config::load_for_demo(path, &overrides, embedded.is_some())?,
            None => Config::parse(EXAMPLE_CONFIG, "proxy.toml", &overrides)?,
        };
        let topic = format!("{}-demo-orders-{:x}", config.namespace, SystemTime::UNIX_EPOCH.elapsed()?.as_millis());
        retarget(&mut config, &topic);
        if embedded.is_some() && !std::mem::take(&mut config.topologies).is_empty() {
            println!("Note:     topologies need transactions, so they run only on a real cluster");
        }
        let mut created = topology::retarget(&mut config, &topic);
        created.push(topic.clone());

        let mut admin = AsyncAdmin::new(&config)?;
        if let Some(embedded) = &embedded {
            println!(
                "Kafka:    the embedded broker (librdkafka's, in this process); --bootstrap-servers uses a real one"
            );
            embedded.create_topic(&topic, 1, 1)?;
        } else {
            println!("Kafka:    {}", config.kafka.bootstrap_servers.join(","));
            admin.create_topic(&topic).await.with_context(|| format!("cannot create the topic {topic}"))?;
        }
        println!("Registry: in memory, at {}", registry.url());
        let serde = OrderSerde::new(registry.register(&format!("{topic}-value"), orders::SCHEMA));

        let shown = tokio::select! {
            shown = self.show(config, &topic, &serde, &registry) => shown,
            () = signals.next() => Ok(()),
        };
        if embedded.is_none() {
            admin.try_delete_topics(&created).await;
        }
        shown
    }

    async fn show(&self, config: Config, topic: &str, serde: &OrderSerde, registry: &MemoryRegistry) -> Result<()> {
        let server = Server::start(config.clone()).await?;
        let proxy = server.bootstrap_address(&config.listeners[0].name).context("the listener has no address")?;
        let pipelines: Vec<_> = config.pipelines.iter().map(|pipeline| pipeline.name.as_str()).collect();
        println!("weir:     {proxy}, with the pipeline {} on the topic {topic}\n", pipelines.join(", "));

        let outcomes = tokio::time::timeout(TIMEOUT, round_trip(&config, proxy, topic, serde, registry))
            .await
            .context("the orders did not come back in time")??;
        let from_topic = config.pipelines.iter().all(|pipeline| pipeline.direction == Direction::Produce);
        let heading = if from_topic { "After: what the topic holds" } else { "After: what a consumer gets" };
        print!("{}", table::render(&outcomes, heading));
        topology::show(&config, registry).await?;
        if self.keep_running {
            println!("\nStill running; Ctrl-C stops it. Try:\n");
            println!("  kcat -b {proxy} -C -t {topic} -e");
            println!("      (a kcat built with Avro decodes them with: -s value=avro -r {})", registry.url());
            println!("  curl -s http://{}/metrics | grep weir_records", server.admin_address());
            std::future::pending::<()>().await;
        }
        server.stop().await;
        Ok(())
    }
}

/// Points the pipelines at the demo's topic, and keeps them from writing any other of the cluster's.
fn retarget(config: &mut Config, topic: &str) {
    config.listeners.truncate(1);
    config.drop_key_topics();
    config.pipelines.retain(|pipeline| pipeline.view.is_none());
    for pipeline in config.pipelines.extract_if(.., |pipeline| pipeline.looks_up()) {
        println!("Note:     {} is left out, as the demo has no tables", pipeline.name);
    }
    for pipeline in &mut config.pipelines {
        pipeline.topics.push(Glob::name(topic));
        pipeline.listeners = None;
        if pipeline.output.converts() {
            println!("Note:     here, the output of {} stays Avro", pipeline.name);
        }
        pipeline.discard_formats();
        if pipeline.side_topics().next().is_some() {
            println!("Note:     here, {} drops what it would divert or send as a dead letter", pipeline.name);
            pipeline.discard_side_outputs();
        }
    }
}

/// Produces the orders and consumes them again, as an application would: through weir.
async fn round_trip(
    config: &Config,
    proxy: SocketAddr,
    topic: &str,
    serde: &OrderSerde,
    registry: &MemoryRegistry,
) -> Result<Vec<(apache_avro::types::Value, Outcome)>> {
    // These clients need the security of the listener, which may have less than the brokers.
    let listener = &config.listeners[0];
    let mut of_client = config.clone();
    of_client.kafka.tls.take_if(|_| listener.tls.is_none());
    of_client.kafka.sasl.take_if(|_| listener.admission.is_proxy_auth);
    let settings = |defaults: &[(&str, &str)]| {
        let mut settings = ClientSettings::new(&of_client, defaults);
        settings.set("bootstrap.servers", proxy.to_string());
        settings
    };
    // Errors that the client gets over by itself, as on a broker that has just started, are noise here.
    let producer = AsyncProducer::new(&settings(&[("enable.idempotence", "true"), ("log_level", "3")]))?;
    let mut outcomes = Vec::new();
    for id in 1..=ORDERS {
        let order = orders::order(id);
        let value = serde.encode(&order)?;
        let outcome = match producer.send(topic, id.to_string().as_bytes(), &value, TIMEOUT).await {
            // It counts as dropped until it comes back.
            Ok(()) => Outcome::Dropped,
            Err(error) => Outcome::Refused(error.to_string()),
        };
        outcomes.push((order, outcome));
    }

    let defaults = [
        ("group.id", topic),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "true"),
        ("fetch.wait.max.ms", "10"),
    ];
    let consumer = AsyncConsumer::new(&settings(&defaults), topic)?;
    loop {
        let record = match consumer.receive().await {
            Err(error) if matches!(error.kind(), ClientErrorKind::EndOfPartition(_)) => return Ok(outcomes),
            received => received?,
        };
        let id: usize = str::from_utf8(record.key().unwrap_or_default())?.parse()?;
        let (_, outcome) = outcomes.get_mut(id.wrapping_sub(1)).context("an order came back that was never sent")?;
        *outcome = Outcome::Kept(decode(record.value().unwrap_or_default(), registry)?);
    }
}

/// Decodes a value by its schema prefix, as a step may have given the order another schema.
fn decode(value: &[u8], registry: &MemoryRegistry) -> Result<apache_avro::types::Value> {
    let ([_, id @ ..], mut datum) = value.split_first_chunk::<5>().context("an order came back with no frame")?;
    let text = registry.schema_text(u32::from_be_bytes(*id)).context("an order came back with an unknown schema")?;
    let schema = apache_avro::Schema::parse_str(&text)?;
    Ok(apache_avro::reader::datum::GenericDatumReader::builder(&schema).build()?.read_value(&mut datum)?)
}

//! `weir demo`.

mod table;
mod topology;

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use clap::Args;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::KafkaError;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use self::table::Fate;
use super::{Options, StopSignals};
use crate::config::{Config, Direction, Overrides};
use crate::glob::Glob;
use crate::testing::MemoryRegistry;
use crate::testing::orders::{self, Serde};
use crate::{Server, kafka};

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
        let (registry, data_dir) = (MemoryRegistry::start().await?, tempfile::tempdir()?);
        let embedded = options.bootstrap_servers.is_none().then(|| MockCluster::new(1)).transpose()?;
        let given = options.overrides()?;
        let overrides = Overrides {
            bootstrap_servers: embedded.as_ref().map(MockCluster::bootstrap_servers).or(given.bootstrap_servers),
            schema_registry_url: Some(registry.url()),
            listen: given.listen.or(Some(ANY_PORT.to_owned())),
            admin: given.admin.or(Some(ANY_PORT.to_owned())),
            data_dir: Some(data_dir.path().to_owned()),
            kafka_properties: given.kafka_properties,
        };
        let mut config = match &options.config {
            Some(path) => Config::load(path, &overrides)?,
            None => Config::parse(EXAMPLE_CONFIG, "proxy.toml", &overrides)?,
        };
        let topic = format!("{}-demo-orders-{:x}", config.namespace, SystemTime::UNIX_EPOCH.elapsed()?.as_millis());
        retarget(&mut config, &topic);
        if embedded.is_some() && !std::mem::take(&mut config.topologies).is_empty() {
            println!("Note:     topologies need transactions, so they run only on a real cluster");
        }
        let mut made = topology::retarget(&mut config, &topic);
        made.push(topic.clone());

        let admin: AdminClient<DefaultClientContext> = kafka::client_config(&config, &[]).create()?;
        if let Some(embedded) = &embedded {
            println!(
                "Kafka:    the embedded broker (librdkafka's, in this process); --bootstrap-servers uses a real one"
            );
            embedded.create_topic(&topic, 1, 1)?;
        } else {
            println!("Kafka:    {}", config.kafka.bootstrap_servers.join(","));
            create_topic(&admin, &topic).await.with_context(|| format!("cannot create the topic {topic}"))?;
        }
        println!("Registry: in memory, at {}", registry.url());
        let serde = Serde::new(registry.register(&format!("{topic}-value"), orders::SCHEMA));

        let shown = tokio::select! {
            shown = self.show(config, &topic, &serde, &registry) => shown,
            () = signals.next() => Ok(()),
        };
        if embedded.is_none() {
            admin
                .delete_topics(
                    &Vec::from_iter(made.iter().map(String::as_str)),
                    &AdminOptions::new().request_timeout(Some(Duration::from_secs(3))),
                )
                .await
                .ok();
        }
        shown
    }

    async fn show(&self, config: Config, topic: &str, serde: &Serde, registry: &MemoryRegistry) -> Result<()> {
        let server = Server::start(config.clone()).await?;
        let proxy = server.bootstrap_address(&config.listeners[0].name).context("the listener has no address")?;
        let pipelines: Vec<_> = config.pipelines.iter().map(|pipeline| pipeline.name.as_str()).collect();
        println!("weir:     {proxy}, with the pipeline {} on the topic {topic}\n", pipelines.join(", "));

        let fates = tokio::time::timeout(TIMEOUT, round_trip(&config, proxy, topic, serde, registry))
            .await
            .context("the orders did not come back in time")??;
        let from_topic = config.pipelines.iter().all(|pipeline| pipeline.direction == Direction::Produce);
        print!(
            "{}",
            table::render(
                &fates,
                if from_topic { "After: what the topic holds" } else { "After: what a consumer gets" }
            )
        );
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
    for pipeline in &mut config.pipelines {
        pipeline.topics.push(Glob::name(topic));
        pipeline.listeners = None;
        if pipeline.output.converts() {
            println!("Note:     here, the output of {} stays Avro", pipeline.name);
        }
        pipeline.discard_formats();
        if pipeline.side_topics().next().is_some() {
            println!("Note:     here, {} drops what it would divert or send as a dead letter", pipeline.name);
            pipeline.discard_side_records();
        }
    }
}

async fn create_topic(admin: &AdminClient<DefaultClientContext>, topic: &str) -> Result<()> {
    let options = AdminOptions::new()
        .request_timeout(Some(Duration::from_secs(20)))
        .operation_timeout(Some(Duration::from_secs(15)));
    for result in admin.create_topics(&[NewTopic::new(topic, 1, TopicReplication::Fixed(-1))], &options).await? {
        result.map_err(|(_, error)| error)?;
    }
    Ok(())
}

/// Produces the orders and consumes them again, as an application would: through weir.
async fn round_trip(
    config: &Config,
    proxy: SocketAddr,
    topic: &str,
    serde: &Serde,
    registry: &MemoryRegistry,
) -> Result<Vec<(apache_avro::types::Value, Fate)>> {
    let client = |settings: &[(&str, &str)]| -> ClientConfig {
        kafka::client_config(config, settings).set("bootstrap.servers", proxy.to_string()).clone()
    };
    // Errors that the client gets over by itself, as on a broker that has just started, are noise here.
    let producer: FutureProducer = client(&[("enable.idempotence", "true"), ("log_level", "3")]).create()?;
    let mut fates = Vec::new();
    for id in 1..=ORDERS {
        let order = orders::order(id);
        let (key, value) = (id.to_string(), serde.encode(&order)?);
        let sent = producer.send(FutureRecord::to(topic).partition(0).key(&key).payload(&value), TIMEOUT).await;
        fates.push((order, sent.map_or_else(|(error, _)| Fate::Refused(error.to_string()), |_| Fate::Dropped)));
    }

    let consumer: StreamConsumer = client(&[
        ("group.id", topic),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "true"),
        ("fetch.wait.max.ms", "10"),
    ])
    .create()?;
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(topic, 0, Offset::Beginning)?;
    consumer.assign(&partitions)?;
    loop {
        let message = match consumer.recv().await {
            Err(KafkaError::PartitionEOF(_)) => return Ok(fates),
            received => received?,
        };
        let id: usize = str::from_utf8(message.key().unwrap_or_default())?.parse()?;
        let (_, fate) = fates.get_mut(id.wrapping_sub(1)).context("an order came back that was never sent")?;
        *fate = Fate::Kept(decode(message.payload().unwrap_or_default(), registry)?);
    }
}

/// A step may have given the order another schema.
fn decode(value: &[u8], registry: &MemoryRegistry) -> Result<apache_avro::types::Value> {
    let ([_, id @ ..], mut datum) = value.split_first_chunk::<5>().context("an order came back with no frame")?;
    let text = registry.text(u32::from_be_bytes(*id)).context("an order came back with an unknown schema")?;
    let schema = apache_avro::Schema::parse_str(&text)?;
    Ok(apache_avro::reader::datum::GenericDatumReader::builder(&schema).build()?.read_value(&mut datum)?)
}

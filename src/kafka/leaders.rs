//! Asks any one broker about topics, on a connection of weir's own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr;

use super::Connector;
use crate::config::KafkaConfig;
use crate::wire::api::Call;
use crate::wire::{code, consume, metadata};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Holds the partitions of the largest topics many times over.
const MAX_ANSWER: usize = 100 << 20;

/// The broker to read a partition from.
#[derive(Clone, Copy)]
pub struct Route {
    pub broker: i32,
    pub leader_epoch: i32,
}

#[derive(Default)]
pub struct Leaders {
    pub addresses: HashMap<i32, String>,
    /// Only of partitions that have a leader.
    pub routes: HashMap<(Arc<str>, i32), Route>,
    /// Why a topic has none.
    pub errors: HashMap<Arc<str>, i16>,
}

impl Leaders {
    /// `None` if the broker is too old for weir's own fetches.
    pub async fn ask(connector: &Connector, address: &str, topics: &[Arc<str>]) -> Result<Option<Self>> {
        let answer = describe(connector, address, &[consume::LEADERS, consume::FETCH], topics).await?;
        let Some(answer) = answer else { return Ok(None) };
        let (response, mut leaders) = (metadata::Response::parse(consume::LEADERS, &answer)?, Self::default());
        leaders.addresses.extend(response.brokers.iter().map(|broker| (broker.id, broker.address())));
        for topic in response.topics()? {
            let name: Arc<str> = topic.name.into();
            for leader in topic.leaders.iter().filter(|leader| leaders.addresses.contains_key(&leader.broker)) {
                let route = Route { broker: leader.broker, leader_epoch: leader.epoch };
                leaders.routes.insert((name.clone(), leader.partition), route);
            }
            leaders.errors.extend((topic.error != code::NONE).then_some((name, topic.error)));
        }
        Ok(Some(leaders))
    }
}

/// In hex. `None` if only librdkafka can reach the cluster, or if that has no topic ids.
pub async fn topic_id(config: &KafkaConfig, topic: &str) -> Result<Option<String>> {
    if config.is_secured_by_properties() {
        return Ok(None);
    }
    let (connector, mut found) = (Connector::new(config)?, Ok(None));
    for address in &config.bootstrap_servers {
        found = async {
            let Some(answer) = describe(&connector, address, &[consume::TOPIC_IDS], &[topic]).await? else {
                return Ok(None);
            };
            match metadata::Response::parse(consume::TOPIC_IDS, &answer)?
                .topics()?
                .pop()
                .context("it names no topic")?
            {
                found if found.error == code::NONE => Ok(found.id.filter(|id| *id != [0; 16]).map(hex::encode)),
                found => bail!(explain(found.error)),
            }
        }
        .await;
        if found.is_ok() {
            break;
        }
    }
    found.with_context(|| format!("cannot look up the id of topic {topic}"))
}

pub fn explain(error: i16) -> String {
    RDKafkaRespErr::try_from(i32::from(error))
        .map_or_else(|_| format!("error {error}"), |known| RDKafkaErrorCode::from(known).to_string())
}

/// Makes the first of the calls, if the broker offers them all.
async fn describe(
    connector: &Connector,
    address: &str,
    calls: &[Call],
    topics: &[impl AsRef<str>],
) -> Result<Option<Bytes>> {
    let exchange = async {
        let mut connection = connector.connect(address).await?;
        connection.allow(MAX_ANSWER);
        let versions = connection.ask(consume::VERSIONS, consume::VERSIONS.start_request().into_frame()).await?;
        if !consume::offers(&versions, calls)? {
            return Ok(None);
        }
        connection.ask(calls[0], consume::ask_topics(calls[0], topics)).await.map(Some)
    };
    let answer = tokio::time::timeout(TIMEOUT, exchange).await.context("no answer in 5 s").flatten();
    answer.with_context(|| format!("broker {address}"))
}

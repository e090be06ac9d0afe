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
use crate::wire::{TopicId, code, consume, metadata};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Holds the partitions of the largest topics many times over.
const MAX_ANSWER: usize = 100 << 20;

const NO_ID: TopicId = [0; 16];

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
    /// Empty unless the brokers can be fetched from by id.
    pub ids: HashMap<Arc<str>, TopicId>,
    /// Why a topic has none.
    pub errors: HashMap<Arc<str>, i16>,
}

impl Leaders {
    /// `None` if the broker is too old for weir's own fetches.
    pub async fn ask(connector: &Connector, address: &str, topics: &[Arc<str>]) -> Result<Option<Self>> {
        let choices: [&[Call]; 2] = [&[consume::TOPIC_IDS, consume::FETCH_BY_ID], &[consume::LEADERS, consume::FETCH]];
        let Some((call, answer)) = describe(connector, address, &choices, topics).await? else { return Ok(None) };
        let (response, mut leaders) = (metadata::Response::parse(call, &answer)?, Self::default());
        leaders.addresses.extend(response.brokers.iter().map(|broker| (broker.id, broker.address())));
        for topic in response.topics()? {
            let name: Arc<str> = topic.name.into();
            for leader in topic.leaders.iter().filter(|leader| leaders.addresses.contains_key(&leader.broker)) {
                let route = Route { broker: leader.broker, leader_epoch: leader.epoch };
                leaders.routes.insert((name.clone(), leader.partition), route);
            }
            leaders.ids.extend(topic.id.filter(|id| *id != NO_ID).map(|id| (name.clone(), id)));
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
            let Some((_, answer)) = describe(&connector, address, &[&[consume::TOPIC_IDS]], &[topic]).await? else {
                return Ok(None);
            };
            match metadata::Response::parse(consume::TOPIC_IDS, &answer)?
                .topics()?
                .pop()
                .context("it names no topic")?
            {
                found if found.error == code::NONE => Ok(found.id.filter(|id| *id != NO_ID).map(hex::encode)),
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

/// Makes the first call of the first of the `choices` whose calls the broker offers all.
async fn describe(
    connector: &Connector,
    address: &str,
    choices: &[&[Call]],
    topics: &[impl AsRef<str>],
) -> Result<Option<(Call, Bytes)>> {
    let exchange = async {
        let mut connection = connector.connect(address).await?;
        connection.allow(MAX_ANSWER);
        let supported = connection.versions().await?;
        let offered = choices.iter().find(|calls| calls.iter().all(|call| supported.supports(*call)));
        let Some(call) = offered.map(|calls| calls[0]) else { return Ok(None) };
        connection.ask(call, consume::ask_topics(call, topics)).await.map(|answer| Some((call, answer)))
    };
    let answer = tokio::time::timeout(TIMEOUT, exchange).await.context("no answer in 5 s").flatten();
    answer.with_context(|| format!("broker {address}"))
}

//! `weir forget`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use kafka_protocol::ResponseError;
use tracing::warn;

use super::common::Options;
use crate::document::problem::{ConfigError, printable};
use crate::document::suggest;
use crate::erasure::{KeyReader, KeyWriter};
use crate::kafka::Connector;
use crate::kafka::rpc::ErrorCode;
use crate::kms::{KeyId, Keyring, MAX_STALENESS, Person};
use crate::metrics::Metrics;
use crate::proxy::AUDIT;

/// How often a failed request is tried, and the pause between the tries. A new leader is elected within that time.
const ATTEMPTS: usize = 10;
const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Forget {
    /// The name of the [keys.NAME] table
    key: String,
    /// The person, exactly as the text that `per` gives
    #[arg(required_unless_present = "key_id", allow_negative_numbers = true)]
    person: Option<String>,
    /// Give up the key with this id, which a log line says is lost, so that its records no longer wait
    #[arg(long, conflicts_with = "person", value_name = "HEX", value_parser = parse_key_id)]
    key_id: Option<KeyId>,
    /// Destroy the key. Without this, only say what would happen
    #[arg(long)]
    yes: bool,
}

fn parse_key_id(text: &str) -> Result<KeyId, &'static str> {
    hex::decode(text).ok().and_then(|bytes| bytes.try_into().ok()).ok_or("a key's id is 32 hexadecimal digits")
}

impl Forget {
    pub async fn run(self, options: &Options) -> Result<()> {
        let config = options.load()?;
        let name = &self.key;
        let Some(keyring) = config.keys.iter().find(|key| key.name == *name).map(Keyring::shared) else {
            let remedy = suggest(name, config.keys.iter().map(|key| key.name.as_str()));
            let remedy = remedy.as_deref().unwrap_or("name a [keys.NAME] table of the config");
            return Err(
                ConfigError::about("weir forget", format!("no key is named `{}`", printable(name)), remedy).into()
            );
        };
        let topic = keyring.config().topic.as_deref().context("the key has no topic")?;
        let connector = Connector::new(&config.kafka)?;
        let metrics = Metrics::default();
        let mut reader = KeyReader::new(&config, &connector, &metrics, keyring.clone(), topic);
        read_to_end(&mut reader).await.with_context(|| format!("the key topic {topic} cannot be read"))?;

        let ids = match &self.person {
            Some(person) => keyring.people.table.read().ids_of(Person::named(person)),
            None => Vec::from_iter(self.key_id),
        };
        let listed = Vec::from_iter(ids.iter().map(hex::encode)).join(", ");
        if ids.is_empty() {
            println!("This person has no key in {topic}: they are erased already, or `per` has never given this text.");
        } else if !self.yes {
            println!("This would destroy {} key(s) in {topic}: {listed}", ids.len());
            println!("No weir could then decrypt what they have encrypted. That cannot be undone. Add --yes to do it.");
        } else {
            let mut writer = KeyWriter::new(&config, &connector, &metrics, keyring.clone(), topic);
            retry(async || writer.erase(&ids).await).await.with_context(|| format!("{topic} cannot be written"))?;
            warn!(target: AUDIT, event = "forget", key = name, topic, key_ids = listed, "destroyed a person's keys");
            // By then a weir has either read the erasure, or stopped decrypting.
            tokio::time::sleep(MAX_STALENESS).await;
            println!("Destroyed {} key(s) in {topic}: {listed}", ids.len());
            println!("No weir can decrypt their values any more. The brokers delete them when they compact the topic.");
        }
        let unreadable = if self.person.is_some() { reader.unreadable() } else { 0 };
        ensure!(
            unreadable == 0,
            "{unreadable} key(s) in {topic} cannot be unwrapped, and may be this person's too; \
             list every key that [keys.{name}] has had, and run this again"
        );
        Ok(())
    }
}

async fn read_to_end(reader: &mut KeyReader) -> Result<()> {
    loop {
        match retry(async || reader.advance(&mut |_, _| {}).await).await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(cause) if ErrorCode::is(&cause, ResponseError::UnknownTopicOrPartition) => {
                bail!("it does not exist, so no weir with this namespace and key has encrypted with `per`")
            }
            Err(cause) => return Err(cause),
        }
    }
}

async fn retry<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(cause) if is_retriable(&cause) => tokio::time::sleep(RETRY_AFTER).await,
            result => return result,
        }
    }
    attempt().await
}

fn is_retriable(cause: &anyhow::Error) -> bool {
    let error = cause.downcast_ref::<ErrorCode>().map(|code| code.error);
    error.is_none_or(|error| error.is_retriable() && error != ResponseError::UnknownTopicOrPartition)
}

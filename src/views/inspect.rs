//! Compares each view's empty topic with the topic that it shows, and creates or grows it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use parking_lot::Mutex;
use tracing::warn;
use uuid::Uuid;

use super::binding::{Binding, View, ViewProblem, ViewState};
use crate::kafka::rpc::{ClusterClient, ErrorCode, NewTopic};
use crate::wire::code;

/// The setting in which an empty topic names the topic that it was made for. Kafka has no settings of a user's own, and
/// this one has no effect on a topic that is not compacted. It is created with the topic, and goes with it.
const MARK_SETTING: &str = "max.compaction.lag.ms";

/// The top four bits of a mark, which are the version of this format. No duration that somebody means has them.
const MARK_VERSION_1: u64 = 0x4 << 60;
const VERSION_BITS: u64 = 0xf << 60;

/// The marks that are known, by the name and the id of the empty topic. They outlast a reload, as weir may lack the right
/// to store them.
static MARKS: Mutex<BTreeMap<(String, Uuid), u64>> = Mutex::new(BTreeMap::new());

/// Returns the mark of a topic, which has the last 60 bits of its id.
pub(super) fn mark_of(topic_id: Uuid) -> u64 {
    MARK_VERSION_1 | topic_id.as_u64_pair().1 & !VERSION_BITS
}

pub struct Inspector {
    cluster: ClusterClient,
}

/// Returns a topic's metadata, or `None` if it does not exist.
fn existing(topic: Option<&MetadataResponseTopic>) -> Result<Option<&MetadataResponseTopic>> {
    let topic = topic.context("the broker has left a topic out")?;
    if topic.error_code == code::UNKNOWN_TOPIC_OR_PARTITION {
        return Ok(None);
    }
    ErrorCode::check(topic.error_code, None)?;
    Ok(Some(topic))
}

impl Inspector {
    pub fn new(cluster: ClusterClient) -> Self {
        Self { cluster }
    }

    /// Returns the state of each view. With `may_write`, it also starts what would mend one.
    pub async fn check(&mut self, views: &[View], may_write: bool) -> Result<Vec<ViewState>> {
        let names: BTreeSet<_> = views.iter().flat_map(|view| [view.name.as_str(), &view.topic]).collect();
        let topics = self.cluster.metadata(&Vec::from_iter(names)).await?;
        let mut states = Vec::new();
        for view in views {
            let state = async {
                let own = existing(topics.get(&view.name))?;
                let shown = existing(topics.get(&view.topic))?;
                self.check_view(view, own, shown, may_write).await
            };
            states.push(state.await.unwrap_or_else(|cause| Err(ViewProblem::Unchecked(format!("{cause:#}")))));
        }
        Ok(states)
    }

    async fn check_view(
        &mut self,
        view: &View,
        own: Option<&MetadataResponseTopic>,
        shown: Option<&MetadataResponseTopic>,
        may_write: bool,
    ) -> Result<ViewState> {
        let Some(own) = own else {
            return Ok(Err(match shown {
                None => ViewProblem::NoTopic,
                Some(shown) if may_write => self.create(view, shown).await,
                Some(_) => ViewProblem::NotMade,
            }));
        };
        let key = (view.name.clone(), own.topic_id);
        let known = MARKS.lock().get(&key).copied();
        let mark = if known.is_some() { known } else { self.stored_mark(view).await? };
        // A marked topic may hold the markers of transactions that tried to write to it.
        if mark.is_none() && self.cluster.was_written(own).await? {
            return Ok(Err(ViewProblem::HasRecords));
        }
        let Some(shown) = shown else { return Ok(Err(ViewProblem::NoTopic)) };
        let wanted = mark_of(shown.topic_id);
        if may_write {
            if mark.is_none() {
                self.store_mark(view, wanted).await?;
            }
            MARKS.lock().insert(key, mark.unwrap_or(wanted));
        }
        if mark.is_some_and(|mark| mark != wanted) {
            return Ok(Err(ViewProblem::OtherTopic));
        }
        let Some(partitions) = shown.partitions.get(..own.partitions.len()) else {
            return Ok(Err(ViewProblem::TooManyPartitions));
        };
        let mut shortfall = None;
        if may_write && partitions.len() < shown.partitions.len() {
            let grown = self.cluster.grow_topic(&view.name, shown.partitions.len()).await;
            shortfall = grown.err().map(|cause| ViewProblem::CannotGrow(format!("{cause:#}")));
        }
        let partitions = partitions.to_vec();
        Ok(Ok(Arc::new(Binding { view_id: own.topic_id, topic_id: shown.topic_id, partitions, shortfall })))
    }

    /// Creates a view's topic, and returns why the view is not served yet.
    async fn create(&mut self, view: &View, shown: &MetadataResponseTopic) -> ViewProblem {
        let mark = mark_of(shown.topic_id).to_string();
        // No batch is this small, so a producer that goes round weir is refused too.
        let settings = [("max.message.bytes", "1"), ("cleanup.policy", "delete"), (MARK_SETTING, &mark)];
        let topic =
            NewTopic { name: &view.name, partitions: shown.partitions.len(), replication: -1, settings: &settings };
        match self.cluster.create_topic(&topic).await {
            Ok(()) => ViewProblem::NotMade,
            Err(cause) => ViewProblem::CannotCreate(format!("{cause:#}")),
        }
    }

    async fn stored_mark(&mut self, view: &View) -> Result<Option<u64>> {
        let settings = self.cluster.topic_settings(&view.name).await?;
        let value = settings.and_then(|settings| settings.get(MARK_SETTING)?.parse::<u64>().ok());
        Ok(value.filter(|value| value & VERSION_BITS == MARK_VERSION_1))
    }

    /// Marks an empty topic that somebody else has created.
    async fn store_mark(&mut self, view: &View, mark: u64) -> Result<()> {
        match self.cluster.set_topic_setting(&view.name, MARK_SETTING, &mark.to_string()).await {
            Err(cause) if cause.is::<ErrorCode>() => {
                let effect = "so weir cannot tell if the topic is made again while no weir runs";
                warn!(view = view.name, "{MARK_SETTING} cannot be set on the view, {effect}: {cause}");
                Ok(())
            }
            other => other,
        }
    }
}

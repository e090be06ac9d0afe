//! A view, and how it stands in the cluster.

use std::sync::Arc;

use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use uuid::Uuid;

use crate::config::{Config, PipelineConfig, ReadAs};

pub struct View {
    /// The name of the view, and of its empty topic.
    pub name: String,
    /// The topic that holds the records.
    pub topic: String,
    pub read_as: ReadAs,
}

impl View {
    pub(super) fn all_of(config: &Config) -> Vec<Self> {
        let view = |pipeline: &PipelineConfig| {
            let view = pipeline.view.as_ref()?;
            Some(Self { name: pipeline.name.clone(), topic: view.topic.clone(), read_as: view.read_as })
        };
        config.pipelines.iter().filter_map(view).collect()
    }
}

pub type ViewState = Result<Arc<Binding>, ViewProblem>;

/// A view's empty topic, and the one topic whose offsets its consumers have.
pub struct Binding {
    pub view_id: Uuid,
    pub topic_id: Uuid,
    /// The topic's partitions in order, as far as the view has them too. A commit on any other would be refused.
    pub partitions: Vec<MetadataResponsePartition>,
    /// Why the view has fewer partitions than its topic.
    pub shortfall: Option<ViewProblem>,
}

/// The reason why a view is not served, or not whole.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ViewProblem {
    #[error("its topics cannot be checked: {0}")]
    Unchecked(String),
    #[error("the topic that it shows does not exist")]
    NoTopic,
    #[error("its own empty topic is not there yet")]
    NotMade,
    #[error("its own empty topic cannot be created: {0}")]
    CannotCreate(String),
    #[error("its own topic has fewer partitions than the one that it shows, and cannot be grown: {0}")]
    CannotGrow(String),
    #[error("its name belongs to a topic that has records")]
    HasRecords,
    #[error("its consumers' offsets are those of another topic, or of one that has been deleted and made again")]
    OtherTopic,
    #[error("its own topic has more partitions than the one that it shows")]
    TooManyPartitions,
}

impl ViewProblem {
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Unchecked(_) => "weir's own login needs DESCRIBE on the view and on its topic",
            Self::NoTopic => "create it",
            Self::NotMade => "weir creates it",
            Self::CannotCreate(_) => "give weir's own login CREATE on the view, or create the empty topic",
            Self::CannotGrow(_) => "give weir's own login ALTER on the view, or add the partitions",
            Self::HasRecords => "give the view a name that no topic has",
            Self::OtherTopic | Self::TooManyPartitions => {
                "delete the empty topic of the view's name, which drops those offsets, and weir makes it again"
            }
        }
    }
}

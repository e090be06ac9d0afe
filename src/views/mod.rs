//! Keeps each view's empty topic in step with the topic that holds its records.
//!
//! The brokers keep a view's groups, offsets and ACLs on that empty topic. Only reads of the log go to the other one.

mod binding;
mod inspect;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use binding::{Binding, View, ViewProblem, ViewState};
use inspect::Inspector;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use crate::config::{Config, ReadAs};
use crate::document::problem::ConfigError;
use crate::kafka::Connector;
use crate::kafka::rpc::ClusterClient;

/// How often the topics are checked when no client asks for their metadata.
const CHECK_EVERY: Duration = Duration::from_secs(2);

/// For this long, one check serves every Metadata response.
const FRESH_FOR: Duration = Duration::from_millis(100);

/// How long a Metadata response waits for a check, before it takes the result of the last one.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a start or a reload waits for the views' topics to be made.
const START_TIMEOUT: Duration = Duration::from_secs(5);

/// The views of one config.
pub struct Views {
    all: Vec<View>,
    /// The state of each of `all`.
    states: RwLock<Vec<ViewState>>,
    /// The inspector, and when its last check ended.
    inspector: tokio::sync::Mutex<(Inspector, Option<Instant>)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ViewStatus {
    pub name: String,
    pub topic: String,
    pub read_as: String,
    /// The partitions that consumers can read, which are none while the view is not served.
    pub partitions: usize,
    /// Why the view is not served, or not whole.
    pub problem: Option<String>,
}

impl Views {
    pub fn new(config: &Config, connector: &Connector) -> Arc<Self> {
        let all = View::all_of(config);
        let states = RwLock::new(vec![Err(ViewProblem::NotMade); all.len()]);
        let inspector = Inspector::new(ClusterClient::new(config, connector));
        Arc::new(Self { all, states, inspector: (inspector, None).into() })
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Returns the view of this name, and how it stands.
    pub fn get(&self, name: &str) -> Option<(&View, ViewState)> {
        let index = self.all.iter().position(|view| view.name == name)?;
        Some((&self.all[index], self.states.read()[index].clone()))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.all.iter().any(|view| view.name == name)
    }

    /// Returns false if a message cannot name a view, and so need not be decoded.
    pub fn may_be_named_in(&self, frame: &[u8]) -> bool {
        self.all.iter().any(|view| memchr::memmem::find(frame, view.name.as_bytes()).is_some())
    }

    pub fn are_all_served(&self) -> bool {
        self.states.read().iter().all(Result::is_ok)
    }

    /// Makes the views' topics, and keeps them in step for as long as the views are in use. It does not wait long for
    /// brokers that cannot be reached.
    pub async fn start(self: &Arc<Self>) -> Result<(), ConfigError> {
        if self.is_empty() {
            return Ok(());
        }
        // A config with one wrong name must make no topic.
        for (view, state) in timeout(START_TIMEOUT, self.inspect()).await.unwrap_or_default() {
            if let Err(problem @ ViewProblem::HasRecords) = state {
                return Err(ConfigError::about(&format!("view {}", view.name), problem.to_string(), problem.remedy()));
            }
        }
        let make_topics = async {
            self.check().await;
            while self.states.read().iter().any(|state| matches!(state, Err(ViewProblem::NotMade))) {
                sleep(FRESH_FOR).await;
                self.check().await;
            }
        };
        timeout(START_TIMEOUT, make_topics).await.ok();
        let views = Arc::downgrade(self);
        tokio::spawn(async move {
            loop {
                sleep(CHECK_EVERY).await;
                let Some(views) = views.upgrade() else { return };
                views.check().await;
            }
        });
        Ok(())
    }

    /// Returns how each view stands, and changes nothing in the cluster.
    pub async fn inspect(&self) -> Vec<(&View, ViewState)> {
        let (inspector, _) = &mut *self.inspector.lock().await;
        let states = inspector.check(&self.all, false).await;
        let unchecked = |cause| vec![Err(ViewProblem::Unchecked(format!("{cause:#}"))); self.all.len()];
        self.all.iter().zip(states.unwrap_or_else(unchecked)).collect()
    }

    /// Brings the leaders of the views' partitions up to date, if that can be done soon.
    pub async fn refresh(&self) {
        timeout(CHECK_TIMEOUT, self.check()).await.ok();
    }

    async fn check(&self) {
        let (inspector, checked_at) = &mut *self.inspector.lock().await;
        if checked_at.is_some_and(|at| at.elapsed() < FRESH_FOR) {
            return;
        }
        let checked = inspector.check(&self.all, true).await;
        *checked_at = Some(Instant::now());
        let mut states = self.states.write();
        for (index, (view, state)) in self.all.iter().zip(states.iter_mut()).enumerate() {
            let next = match &checked {
                Ok(checked) => checked[index].clone(),
                // Each read is checked against the topic's id, so an old binding gives no wrong record.
                Err(_) if state.is_ok() => continue,
                Err(cause) => Err(ViewProblem::Unchecked(format!("{cause:#}"))),
            };
            log_change(view, state, &next);
            *state = next;
        }
    }

    pub fn status(&self) -> Vec<ViewStatus> {
        let status = |(view, state): (&View, &ViewState)| ViewStatus {
            name: view.name.clone(),
            topic: view.topic.clone(),
            read_as: if view.read_as == ReadAs::Weir { "weir" } else { "client" }.to_owned(),
            partitions: state.as_ref().map_or(0, |binding| binding.partitions.len()),
            problem: problem_of(state).map(|problem| format!("{problem}; {}", problem.remedy())),
        };
        self.all.iter().zip(self.states.read().iter()).map(status).collect()
    }
}

fn problem_of(state: &ViewState) -> Option<&ViewProblem> {
    state.as_ref().map_or_else(Some, |binding| binding.shortfall.as_ref())
}

fn log_change(View { name: view, topic, .. }: &View, before: &ViewState, after: &ViewState) {
    let kind = |state| problem_of(state).map(std::mem::discriminant);
    match problem_of(after) {
        _ if kind(before) == kind(after) => {}
        None => info!(view, topic, "the view is served"),
        Some(ViewProblem::NotMade) => debug!(view, topic, "the view's topic is being made"),
        Some(problem) => warn!(view, topic, "the view's consumers wait: {problem}; {}", problem.remedy()),
    }
}

//! A share group's own dead-letter queue (KIP-1191), to which the broker can copy a record as it is stored.
//!
//! A consumer has a record copied there by rejecting it. So a group whose queue would show what a pipeline
//! hides gets no records.

use std::time::{Duration, Instant};

use super::Routes;
use super::session::ShareSession;
use crate::config::Direction;
use crate::pipeline::Chain;
use crate::proxy::closed::{Blame, Flow, Peer};
use crate::proxy::fetch::{Stop, report_stall};
use crate::proxy::requests::Requests;
use crate::proxy::routes::Route;
use crate::wire::{TopicRef, api, configs};

const DESCRIBE_AFTER: Duration = Duration::from_secs(5);

/// Each refusal is a line in the broker's authorizer log.
const DESCRIBE_AFTER_REFUSAL: Duration = Duration::from_secs(300);

/// The topic that the broker copies a group's records to, as last described.
#[derive(Default)]
pub struct BrokerCopies {
    topic: Option<TopicRef>,
    holds_until: Option<Instant>,
}

impl Requests<'_> {
    /// Whether the group's queue lacks a pipeline that hides something on one of the session's topics. It reports that.
    pub(super) async fn is_copied_in_the_clear(&mut self, session: &mut ShareSession, routes: &Routes) -> Flow<bool> {
        let chains =
            routes.values().filter_map(|route| if let Route::Through(chain) = route { Some(chain) } else { None });
        let hiding: Vec<_> = chains.filter(|chain| chain.hiding().next().is_some()).collect();
        if hiding.is_empty() {
            return Ok(false);
        }
        if session.copies.holds_until.is_none_or(|until| until <= Instant::now()) {
            session.copies = self.describe_copies(session.member.group()).await?;
        }
        let Some(queue @ TopicRef::Name(name)) = &session.copies.topic else { return Ok(false) };
        let on_queue = self.route(Direction::Fetch, &[queue]).await?.pop();
        let runs_on_queue = |pipeline: &str| match &on_queue {
            Some(Route::Through(chain)) => chain.hiding().any(|own| own == pipeline),
            _ => false,
        };
        let exposed = |chain: &Chain| chain.hiding().find(|pipeline| !runs_on_queue(pipeline)).map(str::to_owned);
        let Some((chain, pipeline)) = hiding.into_iter().find_map(|chain| Some((chain, exposed(chain)?))) else {
            return Ok(false);
        };
        report_stall(&self.listener.proxy, chain, -1, -1, &Stop::CopiedInTheClear { queue: name.clone(), pipeline });
        Ok(true)
    }

    async fn describe_copies(&mut self, group: &str) -> Flow<BrokerCopies> {
        let mut described = None;
        if let Some(version) = self.uplink.version(api::DESCRIBE_CONFIGS, configs::VERSIONS).await? {
            let (call, request) = configs::group_request(version, group);
            described = configs::copied_to(call, &self.uplink.ask(call, request).await?).blame(Peer::Broker)?;
        }
        let holds = if described.is_some() { DESCRIBE_AFTER } else { DESCRIBE_AFTER_REFUSAL };
        Ok(BrokerCopies { topic: described.flatten().map(TopicRef::Name), holds_until: Some(Instant::now() + holds) })
    }
}

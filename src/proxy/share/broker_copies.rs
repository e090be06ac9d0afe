//! A share group's own dead-letter queue (KIP-1191), to which the broker can copy a record as it is stored.
//!
//! A consumer has a record copied there by rejecting it. So a group whose queue would show what a pipeline
//! hides gets no records.

use std::time::{Duration, Instant};

use super::SessionRoutes;
use super::session::ShareSession;
use crate::config::Direction;
use crate::proxy::close::Result;
use crate::proxy::fetch::{StallReason, report_stall};
use crate::proxy::route::Route;
use crate::proxy::upstream::{Routes, Upstream};
use crate::rewrite::Chain;
use crate::wire::{TopicRef, describe_configs};

const DESCRIBE_AFTER: Duration = Duration::from_secs(5);

/// The longer wait after a refused DescribeConfigs. Each refusal is a line in the broker's authorizer log.
const DESCRIBE_AFTER_REFUSAL: Duration = Duration::from_secs(300);

/// The topic that the broker copies a group's records to, as last described.
#[derive(Default)]
pub struct BrokerCopies {
    topic: Option<TopicRef>,
    expires: Option<Instant>,
}

/// Returns whether the group's queue lacks a pipeline that hides something on one of the session's topics, and reports
/// a stall if so.
pub async fn is_copied_in_the_clear(
    upstream: &mut Upstream<'_>,
    route_cache: &mut Routes,
    session: &mut ShareSession,
    routes: &SessionRoutes,
) -> Result<bool> {
    let chains = routes.values().filter_map(|route| if let Route::Through(chain) = route { Some(chain) } else { None });
    let hiding: Vec<_> = chains.filter(|chain| chain.hiding().next().is_some()).collect();
    if hiding.is_empty() {
        return Ok(false);
    }
    if session.copies.expires.is_none_or(|until| until <= Instant::now()) {
        session.copies = describe_copies(upstream, session.member.group()).await?;
    }
    let Some(queue @ TopicRef::Name(name)) = &session.copies.topic else { return Ok(false) };
    let on_queue = route_cache.resolve(upstream, Direction::Fetch, &[queue]).await?.pop();
    let runs_on_queue = |pipeline: &str| match &on_queue {
        Some(Route::Through(chain)) => chain.hiding().any(|own| own == pipeline),
        _ => false,
    };
    let exposed = |chain: &Chain| chain.hiding().find(|pipeline| !runs_on_queue(pipeline)).map(str::to_owned);
    let Some((chain, pipeline)) = hiding.into_iter().find_map(|chain| Some((chain, exposed(chain)?))) else {
        return Ok(false);
    };
    report_stall(
        &upstream.listener.proxy,
        chain,
        -1,
        -1,
        &StallReason::CopiedInTheClear { queue: name.clone(), pipeline },
    );
    Ok(true)
}

async fn describe_copies(upstream: &mut Upstream<'_>, group: &str) -> Result<BrokerCopies> {
    let described = upstream
        .describe_configs(
            |version| describe_configs::group_request(version, group),
            describe_configs::dead_letter_topic,
        )
        .await?;
    let lifetime = if described.is_some() { DESCRIBE_AFTER } else { DESCRIBE_AFTER_REFUSAL };
    Ok(BrokerCopies { topic: described.flatten().map(TopicRef::Name), expires: Some(Instant::now() + lifetime) })
}
